//! `calor diff`

use crate::lab::{Lab, assert_one_line_failure, text};
use serde_json::Value;

fn diff(lab: &Lab, arguments: &str) -> Value {
    serde_json::from_str(&lab.run(&format!("calor diff --json {arguments}")).0).unwrap()
}

fn write(lab: &Lab, name: &str, folded: &str) {
    std::fs::create_dir_all(lab.path(name).parent().unwrap()).unwrap();
    std::fs::write(lab.path(name), folded).unwrap();
}

#[test]
fn a_doubled_function_comes_first_across_a_rebuild_and_a_new_name() {
    let lab = Lab::new();
    // The functions take turns in each of a fixed number of rounds, so a busy machine slows them all alike.
    lab.setup(
        r#"sed 's/while (clock_us(CLOCK_THREAD_CPUTIME_ID) < us)/while (us-- > 0)/; s/1000 \* (argc/(argc/' "$PROGRAMS/split.c" >old.c
        sed 's/count_down(3000000)/count_down(6000000)/' old.c >new.c
        for name in old new; do gcc -O2 -falign-loops=64 -I"$PROGRAMS" $name.c -o $name && mkdir -m 777 of-$name; done"#,
    );
    for run in 0..3 {
        lab.run(&format!("calor record -o of-old/{run} -e cpu-clock ./old 100 && calor record -o of-new/{run} -e cpu-clock ./new 100"));
    }
    lab.setup("cp of-old/0 before && cp of-new/0 after");
    let found = diff(&lab, "of-old of-new");
    let row =
        |name: &str| found["functions"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    let growth = |name| row(name)["after"].as_f64().unwrap() / row(name)["before"].as_f64().unwrap();
    assert!(
        found["functions"][0]["name"] == "thirty" && (growth("thirty") / growth("sixty") - 2.0).abs() < 0.3,
        "{found}"
    );
    assert!((0.6..1.6).contains(&growth("sixty")), "{found}");
    assert_eq!(lab.run("calor report -i before --diff after").0, lab.run("calor diff before after").0);
}

#[test]
fn a_change_is_noise_by_its_sample_counts_or_by_the_spread_of_the_runs() {
    let lab = Lab::new();
    write(&lab, "a", "main;big 10000\nmain;few 10\nmain;work.constprop.0 5000\nmain;gone 300\n");
    write(&lab, "b", "main;big 11000\nmain;few 20\nmain;work.constprop.3 5010\nmain;new 200\n");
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
        ("big", 1000.0, true),
        ("gone", -300.0, true),
        ("new", 200.0, true),
        ("few", 10.0, false),
        ("work", 10.0, false),
    ];
    assert_eq!(
        rows(diff(&lab, "a b")),
        expected.map(|(name, change, is_real)| (name.to_owned(), change, is_real))
    );
    assert_eq!(rows(diff(&lab, "a b --limit-percent 1.5")).len(), 2);

    for (run, noise) in [-2000, -1000, 0, 1000, 2000].into_iter().enumerate() {
        write(&lab, &format!("before/{run}"), &format!("main;big {}\nmain;calm 5000\n", 10_000 + noise));
        write(&lab, &format!("after/{run}"), &format!("main;big {}\nmain;calm 5500\n", 11_000 - noise));
    }
    assert_eq!(
        rows(diff(&lab, "before after")),
        [("big".into(), 1000.0, false), ("calm".into(), 500.0, true)]
    );
    assert_eq!(diff(&lab, "--before before/* --after after/*"), diff(&lab, "before after"));
    assert_eq!(lab.output("calor diff --fail-above 5 before after").status.code(), Some(0));
}

#[test]
fn the_status_says_whether_the_total_has_grown_too_much() {
    let lab = Lab::new();
    write(&lab, "a", "main 10000\n");
    write(&lab, "b", "main 12000\n");
    for (arguments, status) in
        [("a b --fail-above 10", 1), ("a b --fail-above 25", 0), ("b a --fail-above 0", 0), ("a b", 0)]
    {
        let output = lab.output(&format!("calor diff {arguments}"));
        assert!(output.status.code() == Some(status) && text(&output.stdout).contains("main"), "{arguments}");
    }
    lab.run("calor record -e cpu-clock true");
    assert_one_line_failure(&lab.output("calor diff a profile.calor"), "no event in common");
    assert_one_line_failure(&lab.output("calor diff a"), "two sides");
    assert_one_line_failure(&lab.output("calor diff a b -o b"), "one of the profiles");
}

#[test]
fn names_stay_text_in_markdown_and_in_the_graph_where_growth_is_red() {
    let lab = Lab::new();
    write(&lab, "a", "main;<script>|`x 1000\nmain;shrinks 3000\n");
    write(&lab, "b", "main;<script>|`x 3000\nmain;shrinks 1000\n");
    let markdown = lab.run("calor diff a b --markdown").0;
    assert!(
        markdown.contains("| +200.0% | 1,000 | 3,000 | 25.0% → 75.0% | more | `` <script>\\|`x `` |\n"),
        "{markdown}"
    );
    let graph = lab.run("calor diff a b --svg").0;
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
