//! `report`, `export` and `info` on profiles whose every sample is known.

use crate::sandbox::{Sandbox, assert_one_line_failure};
use calor_profile::{
    Event, Frame, Function, Location, Module, ModuleKind, Profile, Sample, StackEnd, StackNode, Thread, Unit,
};
use serde_json::json;

/// A sandbox whose profile has a sample for each (event, stack, weight).
fn sandbox_with(samples: &[(&str, &[&str], u64)]) -> Sandbox {
    let mut profile = Profile::default();
    profile.run.finished = true;
    let module = profile.modules.intern(Module::bare(ModuleKind::Program, "/opt/app"));
    let thread = profile.threads.intern(Thread { pid: 7, tid: 8, name: "io".into(), process: "app".into() });
    for &(event, names, weight) in samples {
        let unit = if event == "cpu-clock" { Unit::Nanoseconds } else { Unit::Count };
        let event = profile.events.intern(Event::new(event, unit));
        let stack = names.iter().fold(None, |caller, &name| {
            let function = profile.functions.intern(Function::new(module, name, true));
            let locations = Box::new([Location { function, file: None, line: 0 }]);
            let frame = profile.frames.intern(Frame { module, offset: 0, locations, tag: None });
            Some(profile.stacks.intern(StackNode { caller, frame }))
        });
        let end = if names[0] == "[cut]" { StackEnd::CopyEnded } else { StackEnd::Root };
        profile.samples.push(Sample {
            time: 0,
            weight,
            event,
            thread,
            stack: stack.unwrap(),
            cpu: 0,
            count: 1,
            joined: 0,
            fields: None,
            end,
        });
    }
    let sandbox = Sandbox::new();
    calor_store::Writer::new(std::fs::File::create(sandbox.path("profile.calor")).unwrap())
        .unwrap()
        .append(&profile)
        .unwrap();
    sandbox
}

fn example() -> Sandbox {
    sandbox_with(&[
        ("cpu-clock", &["main", "walk", "walk", "walk", "hash"], 500),
        ("cpu-clock", &["main", "walk"], 200),
        ("cpu-clock", &["main", "load", "hash"], 100),
        ("cpu-clock", &["main", "load", "hash"], 100),
        ("cpu-clock", &["[cut]", "load"], 100),
        ("page-faults", &["main", "load"], 3),
    ])
}

fn words(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn first_table(report: &str) -> Vec<String> {
    report
        .lines()
        .skip_while(|line| !line.contains("Self"))
        .skip(1)
        .take_while(|line| !line.is_empty())
        .map(words)
        .collect()
}

#[test]
fn report_gives_self_and_total_and_counts_recursion_once() {
    let sandbox = example();
    let rows = [
        "70.00% 70.00% app hash",
        "20.00% 70.00% app walk",
        "10.00% 30.00% app load",
        "0.00% 90.00% app main",
    ];
    assert_eq!(first_table(&sandbox.run("calor report").0)[..4], rows);
    assert_eq!(
        first_table(&sandbox.run("calor report --limit-percent 15").0)[..3],
        [rows[0], rows[1], "and 3 more; --limit-percent 0 shows all"]
    );
    assert!(sandbox.run("calor report").0.contains("page-faults: 1 samples, 3\n"));
}

#[test]
fn call_trees_show_who_called_and_with_what_share() {
    let tree = [
        "70.00% 70.00% app hash",
        "|- 50.0% walk (x3)",
        "main",
        "|- 20.0% load",
        "main",
        "20.00% 70.00% app walk",
        "main",
    ];
    assert_eq!(first_table(&example().run("calor report -s").0)[..7], tree);
}

#[test]
fn folded_output_is_root_first_and_keeps_events_apart() {
    let sandbox = example();
    let export =
        |arguments| sandbox.run(&format!("calor export -i profile.calor --format folded {arguments}")).0;
    assert_eq!(
        export(""),
        "main;walk 200\nmain;walk;walk;walk;hash 500\nmain;load;hash 200\n[cut];load 100\n"
    );
    assert!(export("--weight samples").contains("main;load;hash 2\n"));
    assert_eq!(export("--event page-faults"), "main;load 3\n");
    assert_eq!(export("--event page-faults --processes --threads"), "app (pid 7);io (tid 8);main;load 3\n");
    assert_eq!(export("--event page-faults -o out"), "");
    assert_eq!(std::fs::read_to_string(sandbox.path("out")).unwrap(), "main;load 3\n");
    assert_one_line_failure(
        &sandbox.output("calor export --format folded --event x"),
        "it has: cpu-clock, page-faults",
    );
}

#[test]
fn info_gives_each_events_totals_and_the_share_of_whole_stacks() {
    let sandbox = example();
    let info = sandbox.info();
    assert_eq!(
        info["events"],
        json!([
            {"name": "cpu-clock", "unit": "nanoseconds", "samples": 5, "weight": 1000, "unsampled": {},
             "complete_weight": 900, "cut_weight": {"copy-ended": 100}},
            {"name": "page-faults", "unit": "count", "samples": 1, "weight": 3, "unsampled": {},
             "complete_weight": 3, "cut_weight": {}},
        ])
    );
    // One stack in five is cut, but it has a tenth of the weight.
    let text = sandbox.run("calor info").0;
    assert!(
        text.contains("cpu-clock: 90.0% reach the root") && text.contains("cpu-clock: 10.0% cut"),
        "{text}"
    );
    assert_eq!((&info["lost_samples"], &info["cut_stacks"]), (&json!(0), &json!({"copy-ended": 1})));
    assert!((info["complete_stacks"].as_f64().unwrap() - 5.0 / 6.0).abs() < 1e-9);
    assert_eq!(sandbox.run("calor info - < profile.calor").0, sandbox.run("calor info profile.calor").0);
}

#[test]
fn names_stay_text_and_one_frame() {
    let sandbox = sandbox_with(&[("cpu-clock", &["a;b", "\x1b[2Jc\nd 9", "</script><!--<script>"], 5)]);
    assert_eq!(
        sandbox.run("calor export --format folded").0,
        "a\u{ff1b}b;\\u{1b}[2Jc\\nd 9;</script><!--<script> 5\n"
    );
    assert!(!sandbox.run("calor report -s").0.contains('\x1b'));
    let page = sandbox.run("calor report --html").0;
    assert_eq!((page.matches("</script>").count(), page.matches("<!--").count()), (2, 0));
}

#[test]
fn what_is_no_profile_gets_one_line() {
    let sandbox = example();
    sandbox.setup("echo hello > text; : > empty; head -c 40 profile.calor > stub; printf '\\211CALOR\\r\\n\\143\\0\\0\\0' > future");
    for (file, cause) in [
        ("missing", "No such file"),
        ("text", "not a Calor profile"),
        ("empty", "not a Calor profile"),
        ("/dev/zero", "not a Calor profile"),
        (".", "Is a directory"),
        ("stub", "cut short or damaged"),
        ("future", "format version 99"),
    ] {
        for command in ["report", "info", "export --format folded", "symbolize -o out"] {
            assert_one_line_failure(&sandbox.output(&format!("calor {command} -i {file}")), cause);
        }
    }
}

#[test]
fn a_result_is_not_written_over_its_profile() {
    let sandbox = example();
    assert_one_line_failure(&sandbox.output("calor report -o ./profile.calor"), "the profile itself");
    assert_one_line_failure(
        &sandbox.output("calor report --html -o /no/such/page"),
        "cannot write /no/such/page",
    );
    assert_eq!(sandbox.info()["events"][0]["samples"], 5);
}
