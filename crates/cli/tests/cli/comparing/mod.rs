//! `calor diff` and `calor compare`

mod commands;
mod gate;

use crate::sandbox::{Sandbox, assert_one_line_failure, text};
use serde_json::Value;

fn diff(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("calor diff --json {arguments}")).0).unwrap()
}

/// The names of the changes in a list that are more than noise.
fn significant(changes: &Value) -> Vec<&str> {
    let changes = changes.as_array().unwrap().iter().filter(|change| change["significant"] == true);
    changes.map(|change| change["name"].as_str().unwrap()).collect()
}

fn write(sandbox: &Sandbox, name: &str, folded: &str) {
    std::fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
    std::fs::write(sandbox.path(name), folded).unwrap();
}

#[test]
fn a_doubled_function_comes_first_across_a_rebuild_and_a_new_name() {
    let sandbox = Sandbox::new();
    // The functions take turns in each of a fixed number of rounds, so a busy machine slows them all alike.
    sandbox.setup(
        r#"sed 's/while (clock_us(CLOCK_THREAD_CPUTIME_ID) < us)/while (us-- > 0)/; s/1000 \* (argc/(argc/' "$PROGRAMS/split.c" >old.c
        sed 's/count_down(3000000)/count_down(6000000)/' old.c >new.c
        for name in old new; do gcc -O2 -falign-loops=64 -I"$PROGRAMS" $name.c -o $name && mkdir -m 777 of-$name; done"#,
    );
    for run in 0..3 {
        sandbox.run(&format!("calor record -o of-old/{run} -e cpu-clock ./old 100 && calor record -o of-new/{run} -e cpu-clock ./new 100"));
    }
    sandbox.run("cp of-old/0 before && cp of-new/0 after");
    let found = diff(&sandbox, "of-old of-new");
    let row =
        |name: &str| found["functions"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    let growth = |name| row(name)["after"].as_f64().unwrap() / row(name)["before"].as_f64().unwrap();
    assert!(
        found["functions"][0]["name"] == "thirty" && (growth("thirty") / growth("sixty") - 2.0).abs() < 0.3,
        "{found}"
    );
    assert!((0.6..1.6).contains(&growth("sixty")), "{found}");
    assert_eq!(
        sandbox.run("calor report -i before --diff after").0,
        sandbox.run("calor diff before after").0
    );
}

#[test]
fn a_change_is_noise_by_its_sample_counts_or_by_the_spread_of_the_runs() {
    let sandbox = Sandbox::new();
    write(&sandbox, "a", "main;big 10000\nmain;few 10\nmain;work.constprop.0 5000\nmain;gone 300\n");
    write(&sandbox, "b", "main;big 31000\nmain;few 20\nmain;work.constprop.3 5010\nmain;new 200\n");
    let rows = |found: Value| -> Vec<_> {
        let row = |it: &Value| {
            (
                it["name"].as_str().unwrap().to_owned(),
                it["change"].as_f64().unwrap(),
                it["significant"] == true,
            )
        };
        found["functions"].as_array().unwrap().iter().map(row).collect()
    };
    let expected = [
        ("big", 21000.0, true),
        ("gone", -300.0, true),
        ("new", 200.0, true),
        ("few", 10.0, false),
        ("work", 10.0, false),
    ];
    assert_eq!(
        rows(diff(&sandbox, "a b")),
        expected.map(|(name, change, is_real)| (name.to_owned(), change, is_real))
    );
    assert_eq!(rows(diff(&sandbox, "a b --limit-percent 1.5")).len(), 2);

    for (run, noise) in [-2000, -1000, 0, 1000, 2000].into_iter().enumerate() {
        write(&sandbox, &format!("before/{run}"), &format!("main;big {}\nmain;calm 5000\n", 10_000 + noise));
        write(&sandbox, &format!("after/{run}"), &format!("main;big {}\nmain;calm 5500\n", 11_000 - noise));
    }
    assert_eq!(
        rows(diff(&sandbox, "before after")),
        [("big".into(), 1000.0, false), ("calm".into(), 500.0, true)]
    );
    assert_eq!(diff(&sandbox, "--before before/* --after after/*"), diff(&sandbox, "before after"));
    assert_eq!(sandbox.output("calor diff --fail-above 5 before after").status.code(), Some(0));
}

#[test]
fn the_status_says_whether_the_total_has_grown_too_much() {
    let sandbox = Sandbox::new();
    write(&sandbox, "a", "main 10000\n");
    write(&sandbox, "b", "main 20000\n");
    for (arguments, status) in
        [("a b --fail-above 10", 1), ("a b --fail-above 125", 0), ("b a --fail-above 0", 0), ("a b", 0)]
    {
        let output = sandbox.output(&format!("calor diff {arguments}"));
        assert!(output.status.code() == Some(status) && text(&output.stdout).contains("main"), "{arguments}");
    }
    sandbox.run("calor record -e cpu-clock true");
    assert_one_line_failure(&sandbox.output("calor diff a profile.calor"), "no event in common");
    assert_one_line_failure(&sandbox.output("calor diff a"), "two sides");
    assert_one_line_failure(&sandbox.output("calor diff a b -o b"), "one of the profiles");
}

#[test]
fn names_stay_text_in_markdown_and_in_the_graph_where_growth_is_red() {
    let sandbox = Sandbox::new();
    write(&sandbox, "a", "main;<script>|`x 1000\nmain;shrinks 3000\n");
    write(&sandbox, "b", "main;<script>|`x 3000\nmain;shrinks 1000\n");
    let markdown = sandbox.run("calor diff a b --markdown").0;
    assert!(
        markdown.contains("| +200.0% | 1,000 | 3,000 | 25.0% → 75.0% | more | `` <script>\\|`x `` |\n"),
        "{markdown}"
    );
    let graph = sandbox.run("calor diff a b --svg").0;
    let fill = |name: &str| {
        let colour = graph
            .lines()
            .find(|line| line.contains(&format!("<title>{name}")))
            .unwrap()
            .split_once("fill=\"#")
            .unwrap()
            .1;
        (colour[..2].to_owned(), colour[4..6].to_owned())
    };
    let [(red, blue), (other_red, other_blue), (same_red, same_blue)] =
        ["&lt;script&gt;", "shrinks", "main"].map(fill);
    assert!(
        !graph.contains("<script>") && red > blue && other_red < other_blue && same_red == same_blue,
        "{graph}"
    );
}

#[test]
fn one_run_a_side_tells_a_changed_function_from_a_slower_machine() {
    let sandbox = Sandbox::new();
    let profile = |slowness: f64, parse: f64| {
        let others = (1..=6).map(|number| format!("main;step{number} {}\n", (3000.0 * slowness).round()));
        format!("main;parse {}\n{}", (parse * slowness).round(), others.collect::<String>())
    };
    write(&sandbox, "before", &profile(1.0, 2000.0));
    write(&sandbox, "slow-machine", &profile(1.4, 2000.0));
    write(&sandbox, "changed", &profile(1.1, 5000.0));
    for (after, expected) in [("slow-machine", vec![]), ("changed", vec!["parse"])] {
        let found = diff(&sandbox, &format!("before {after}"));
        assert_eq!(significant(&found["functions"]), expected, "{found}");
        assert!(
            found["total"]["verdict"] == "cannot tell" && found["total"]["significant"] == false,
            "{found}"
        );
    }
}

#[test]
fn a_function_whose_time_is_all_in_its_callees_is_listed_before_its_callers() {
    let sandbox = Sandbox::new();
    for (side, each) in [("before", 400), ("after", 100)] {
        for run in 0..3 {
            let callees =
                (0..10).map(|number| format!("start;main;fixed;fixed;callee{number} {}\n", each + run));
            write(
                &sandbox,
                &format!("{side}/{run}"),
                &format!("start;main;rest 3000\n{}", callees.collect::<String>()),
            );
        }
    }
    let found = diff(&sandbox, "before after");
    assert_eq!(significant(&found["with_callees"]), ["fixed", "main", "start"]);
    assert_eq!(
        (&found["with_callees"][0]["before"], &found["with_callees"][0]["after"]),
        (&4010.0.into(), &1010.0.into())
    );
    assert_eq!(found["functions"].as_array().unwrap().len(), 11);
    let text = sandbox.run("calor diff before after").0;
    let first_caller = text.lines().skip_while(|line| *line != "With callees:").nth(2);
    assert!(first_caller.is_some_and(|row| row.ends_with("  fixed")), "{text}");
}

#[test]
fn a_server_that_did_three_times_the_work_is_judged_by_the_unit_of_work() {
    let sandbox = Sandbox::new();
    write(&sandbox, "a", "serve;query 80000\nserve;reply 20000\n");
    write(&sandbox, "b", "serve;query 78000\nserve;reply 60000\n");
    let found = diff(&sandbox, "a b --work 1000,3000 --fail-above 5");
    let total = &found["total"];
    assert!(total["before"] == 100.0 && total["after"] == 46.0 && total["verdict"] == "fewer", "{found}");
    assert_eq!(significant(&found["functions"]), ["query"]);
    assert!(sandbox.run("calor diff a b --work 1000,3000 --svg").0.contains("query (80 → 26, -67.5%)"));
    for bad in ["3", "0,1", "1,-2", "1,2,3", "nan,1"] {
        assert_eq!(sandbox.output(&format!("calor diff a b --work={bad}")).status.code(), Some(2), "{bad}");
    }
}

#[test]
fn a_profile_that_was_recorded_over_is_not_one_of_a_folders_runs() {
    let sandbox = Sandbox::new();
    for (name, weight) in [("a/1", 100), ("a/1.old", 9000), ("b/1", 100)] {
        write(&sandbox, name, &format!("main {weight}\n"));
    }
    let found = diff(&sandbox, "a b");
    assert!(found["runs"]["before"] == 1 && found["total"]["before"] == 100.0, "{found}");
}

#[test]
fn a_linked_runtime_comes_after_the_callers_own_and_entry_points_are_left_out() {
    let sandbox = Sandbox::new();
    for (stack, expected) in [
        ("runtime.goexit;runtime.main;main.count;runtime.mapassign", ["main.count", "runtime.mapassign"]),
        ("_start;__libc_start_main;app::rank;core::slice::sort", ["app::rank", "core::slice::sort"]),
    ] {
        write(&sandbox, "before", &format!("{stack};leaf 1000\n"));
        write(&sandbox, "after", &format!("{stack};leaf 9000\n"));
        assert_eq!(significant(&diff(&sandbox, "before after")["with_callees"]), expected);
    }
}

#[test]
fn the_innermost_comes_first_of_a_chain_in_which_each_caller_has_a_little_more_of_the_change() {
    let sandbox = Sandbox::new();
    let chain = ["main", "run", "poll", "read", "parse", "handler"];
    for (side, scale) in [("before", 1), ("after", 10)] {
        let callers = (1..chain.len()).map(|depth| format!("{} {}\n", chain[..depth].join(";"), 40 * scale));
        write(
            &sandbox,
            side,
            &format!("{}{};leaf {}\n", callers.collect::<String>(), chain.join(";"), 1000 * scale),
        );
    }
    assert_eq!(significant(&diff(&sandbox, "before after")["with_callees"])[0], "handler");
}
