//! The tables, trees and schemas of `calor report`.

use crate::fixtures::{APP, Fixtures};
use serde_json::{Value, json};

/// The lines of the first event's report, from its heading to the first empty line.
fn table(fixtures: &Fixtures, arguments: &str) -> Vec<String> {
    let report = fixtures.run(&format!("calor report {arguments}"));
    report.lines().skip(3).take_while(|line| !line.is_empty()).map(String::from).collect()
}

#[test]
fn sort_keys_choose_the_columns_and_a_total_counts_each_sample_once() {
    let fixtures = Fixtures::new();
    let by_module = [
        "   Self    Total    Time  pid  dso",
        " 40.00%   40.00%  4.0 ms  20   /opt/my app",
        " 30.00%   60.00%  3.0 ms  10   /opt/my app",
        " 30.00%   30.00%  3.0 ms  10   [kernel.kallsyms]",
        "  0.00%   30.00%    0 µs  10   /usr/lib/libc.so.6",
    ];
    assert_eq!(table(&fixtures, &format!("{APP} --sort pid,dso")), by_module);
    let by_thread = ["   Self  comm    cpu", " 40.00%  helper  0", " 30.00%  pool 1  1"];
    assert_eq!(table(&fixtures, &format!("{APP} --sort comm,cpu --hide_count"))[..3], by_thread);
    assert_eq!(
        table(&fixtures, &format!("{APP} --sort srcline --limit-percent 40"))[1],
        " 50.00%   50.00%  5.0 ms  hash.c:7"
    );
    fixtures.assert_fails(&format!("calor report {APP} --sort pid,pid"), "twice");
}

#[test]
fn a_row_without_a_function_has_its_functions_in_its_tree() {
    let lines = table(
        &Fixtures::new(),
        &format!("{APP} --sort comm --comms 'my app' -s --call-stack-limit-percent 40"),
    );
    let lines: Vec<_> = lines[1..].iter().map(|line| line.trim()).collect();
    assert_eq!(lines, ["100.00%  3.0 ms  my app", "|-  66.7% mix", "hash", "load(int, char)", "main"]);
}

#[test]
fn trees_go_down_from_the_roots_or_up_from_the_running_functions() {
    let fixtures = Fixtures::new();
    let down = [
        "  Total     Self  Count  Function and its callees",
        " 92.86%    0.00%     13  main",
        " 78.57%   14.29%     11    walk",
        " 64.29%    0.00%      9      walk",
        " 64.29%   64.29%      9        hash",
        "Branches under 20% are left out.",
    ];
    assert_eq!(table(&fixtures, "app.folded --top-down --call-stack-limit-percent 20"), down);
    let up =
        [" 64.29%  hash", " 64.29%    walk", " 64.29%      walk", " 64.29%        main", " 14.29%  größe"];
    assert_eq!(table(&fixtures, "app.folded --bottom-up --hide-count")[1..6], up);
}

#[test]
fn callers_and_callees_count_recursion_once_and_show_every_call() {
    let fixtures = Fixtures::new();
    fixtures.put("circle", "a;f;b;f;c 6\nd;f;c 3\nd;f 1\nd 10\n");
    let callers = [" 50.00%  f", " 30.00%    b", " 30.00%      f", " 30.00%        a", " 20.00%    d"];
    assert_eq!(table(&fixtures, "circle --callers f --hide_count")[1..], callers);
    let callees = [
        " 50.00%    5.00%  f",
        " 30.00%    0.00%    b",
        " 30.00%    0.00%      f",
        " 30.00%   30.00%        c",
        " 15.00%   15.00%    c",
    ];
    assert_eq!(table(&fixtures, "circle --callees f --hide_count")[1..], callees);
    assert_eq!(table(&fixtures, "app.folded --callees load --hide_count")[2], " 14.29%   14.29%    größe");
    let (report, said) = fixtures.both("calor report app.folded --callers has");
    assert!(
        report == fixtures.run("calor report app.folded --callers hash") && said.contains("has matches hash")
    );
    fixtures.assert_fails("calor report app.folded --callers absent", "no function absent");
}

#[test]
fn csv_has_the_keys_and_each_events_figures() {
    let csv = "comm,tid,event,samples,weight\nhelper,20,cpu-clock,1,4000000\nmy app,10,page-faults,1,5\n";
    assert_eq!(
        Fixtures::new().run(&format!("calor report {APP} --csv --sort comm,tid --limit-percent 35")),
        csv
    );
}

#[test]
fn json_has_hiperfs_schema() {
    let fixtures = Fixtures::new();
    fixtures.run(&format!("calor report {APP} --json -o perf.json"));
    let report: Value = serde_json::from_str(&fixtures.get("perf.json")).unwrap();
    assert_eq!(
        (&report["deviceType"], &report["totalRecordSamples"]),
        (&json!("box 6.1.0 x86_64"), &json!(5))
    );
    assert_eq!(report["processNameMap"], json!({ "10": "my app", "20": "helper" }));
    assert_eq!(report["threadNameMap"]["11"], "pool 1");
    let event = &report["recordSampleInfo"][0];
    assert_eq!((&event["eventConfigName"], &event["eventCount"]), (&json!("cpu-clock"), &json!(10_000_000)));
    let thread = &event["processes"][0]["threads"][0];
    assert_eq!([&thread["tid"], &thread["eventCount"], &thread["sampleCount"]], [10, 3_000_000, 2]);

    let name = |symbol: &Value| report["SymbolMap"][symbol.to_string()]["symbol"].as_str().unwrap_or("root");
    let library = &thread["libs"][0];
    assert_eq!(report["symbolsFileList"][library["fileId"].as_u64().unwrap() as usize], "/opt/my app");
    let counts = |wanted| {
        &library["functions"].as_array().unwrap().iter().find(|it| name(&it["symbol"]) == wanted).unwrap()["counts"]
    };
    assert_eq!(
        [counts("hash"), counts("walk")],
        [&json!([1, 1_000_000, 3_000_000]), &json!([0, 0, 1_000_000])]
    );
    let heaviest_path = |order: &str| {
        let nodes = std::iter::successors(Some(&thread[order]), |node| node["callStack"].get(0));
        let describe =
            |node: &Value| format!("{} {}/{}", name(&node["symbol"]), node["selfEvents"], node["subEvents"]);
        nodes.map(describe).collect::<Vec<_>>().join(" > ").replace("000000", "")
    };
    assert_eq!(heaviest_path("CallOrder"), "root 0/3 > main 0/3 > load(int, char) 0/2 > hash 0/2 > mix 2/2");
    assert_eq!(
        heaviest_path("CalledOrder"),
        "root 0/3 > mix 0/2 > hash 0/2 > load(int, char) 0/2 > main 2/2"
    );
}

#[test]
fn dumpoptions_prints_the_options_and_then_the_report() {
    let fixtures = Fixtures::new();
    let (report, said) =
        fixtures.both(&format!("calor report -i {APP} --sort pid --pids 10,20 --dumpoptions"));
    assert_eq!(report, fixtures.run(&format!("calor report -i {APP} --sort pid")));
    assert!(said.starts_with(&format!("DumpOptions:\n input:\t{APP}\n")), "{said}");
    assert!(said.contains("\n pids:\t10,20\n") && said.contains("\n sort:\tpid\n"), "{said}");
}

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    let fixtures = Fixtures::new();
    for flags in [
        "--csv -s",
        "--csv --hide_count",
        "--json --sort pid",
        "--json --proto",
        "--html --limit-percent 1",
        "--top-down --sort pid",
        "--top-down --bottom-up",
        "--call-stack-limit-percent 1",
        "--from_funcs main",
        "--sort count",
        "--focus '('",
    ] {
        assert_eq!(fixtures.output(&format!("calor report {APP} {flags}")).status.code(), Some(2), "{flags}");
    }
}

/// Each of 6,000 functions in a chain has time of its own, so the whole tree of callers has 18 million nodes.
#[test]
fn json_grows_no_faster_than_its_input_and_keeps_every_weight() {
    let fixtures = Fixtures::new();
    let node = |id: u32| {
        format!(r#"{{"id":{id},"parent":{},"hitCount":1,"callFrame":{{"functionName":"f{id}"}}}}"#, id - 1)
    };
    fixtures.put("chain", format!("{{\"nodes\":[{}]}}", (1..=6000).map(node).collect::<Vec<_>>().join(",")));
    let (json, said) = fixtures.both("calor report --json chain");
    assert!(json.len() < 40 << 20, "{}", json.len());
    assert!(
        said.contains("CalledOrder stops after") && json.contains(r#""symbol":"[more callers]""#),
        "{said}"
    );
    let (calls, callers) = json.split_once("CalledOrder").unwrap();
    for tree in [calls, callers] {
        let own = tree
            .split("\"selfEvents\":")
            .skip(1)
            .map(|rest| rest[..rest.find(',').unwrap()].parse::<u64>().unwrap());
        assert_eq!(own.sum::<u64>(), 6000);
    }
    assert_eq!(calls.matches("selfEvents").count(), 6001);
    assert!(!fixtures.run(&format!("calor report --json {APP}")).contains("more callers"));
}
