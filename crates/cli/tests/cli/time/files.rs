//! Stored recordings of each version of the file, which every release must open, and their gaps in each output.

use crate::sandbox::{Sandbox, Stacks};
use serde_json::{Value, json};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const SYSTEM_TIME: &str = "[unsampled: system time]";
const INFERRED: &str = "inferred the outer frames";

/// `version-2.calor` is an ordinary user's `--offcpu` recording of `clocks phases` and `clocks threads`, at 200 Hz.
/// The first printed that its thread was in the kernel between these times, and then it slept.
const PHASES_TID: u32 = 27628;
const IN_KERNEL: [u64; 2] = [1_140_630_691_000, 1_140_913_709_000];
/// The second printed these CPU times of its workers.
const WORKERS: [(u32, u64); 4] =
    [(27686, 60_054_000), (27687, 100_060_000), (27688, 140_068_000), (27689, 180_044_000)];

fn sandbox_with(fixture: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::copy(format!("{FIXTURES}/{fixture}.calor"), sandbox.path("profile.calor")).unwrap();
    sandbox
}

/// Asserts that a fixture has the stacks that it had when it was made. Returns the warnings.
fn assert_opens_whole(sandbox: &Sandbox, fixture: &str) -> String {
    let (folded, said) = sandbox.run("calor export --format folded --threads --event cpu-clock");
    assert_eq!(folded, std::fs::read_to_string(format!("{FIXTURES}/{fixture}.folded")).unwrap());
    said
}

#[test]
fn version_1_opens_whole_and_says_which_frames_were_inferred() {
    let sandbox = sandbox_with("version-1");
    let said = assert_opens_whole(&sandbox, "version-1");
    assert!(said.lines().count() == 1 && said.contains(INFERRED), "{said}");

    sandbox.run("calor export --format perf-data -o copy.data");
    for command in ["calor report", "calor info", "calor info copy.data"] {
        let text = sandbox.run(command).0;
        assert!(text.contains(INFERRED) && text.contains("69.7% with inferred outer frames"), "{text}");
    }
}

#[test]
fn the_unsampled_time_of_version_1_is_on_no_cpu_and_at_no_one_moment() {
    let sandbox = sandbox_with("version-1");
    let by_cpu = sandbox.run("calor report --csv --sort cpu --focus unsampled").0;
    assert_eq!(by_cpu.lines().skip(1).collect::<Vec<_>>(), [",cpu-clock,0,6945696"]);
    let half = sandbox.info()["duration_ns"].as_u64().unwrap() / 2;
    let early = sandbox.folded(&format!("--time ,{half}ns --focus unsampled")).total();
    assert!(early.abs_diff(6_945_696 / 2) < 500_000, "{early}");
}

#[test]
fn version_2_opens_whole() {
    let sandbox = sandbox_with("version-2");
    assert_eq!(assert_opens_whole(&sandbox, "version-2"), "");
    let info = sandbox.info();
    assert_eq!([&info["cpu_time_ns"], &info["events"][0]["weight"]], [834_267_223; 2]);
    assert_eq!([&info["events"][0]["samples"], &info["events"][1]["samples"]], [55, 583]);
    assert_eq!(
        info["events"][0]["unsampled"],
        json!({ "[unsampled: shorter than a period]": 17_712_963, SYSTEM_TIME: 541_554_260 })
    );
}

#[test]
fn version_2_keeps_the_fields_of_tracepoints() {
    // The shell wrote "one\n" and "three\n".
    let script = sandbox_with("version-2-fields").run("calor export --format perf-script").0;
    let counts: Vec<_> = script.lines().filter_map(|line| Some(line.split_once("count: ")?.1)).collect();
    assert_eq!(counts, ["0x00000004", "0x00000006"]);
}

#[test]
fn filters_find_gaps_with_their_thread_and_at_their_time() {
    let sandbox = sandbox_with("version-2");
    for (tid, clock_ns) in WORKERS {
        let weight = sandbox.folded(&format!("--tids {tid}")).total();
        assert!(weight.abs_diff(clock_ns) < clock_ns / 100, "{weight} for {clock_ns}");
    }
    let start = sandbox.info()["start_ns"].as_u64().unwrap();
    let [entered, left] = IN_KERNEL.map(|time| time - start);
    let system = |range: &str| sandbox.folded(&format!("--tids {PHASES_TID} {range}")).under(SYSTEM_TIME);
    let (inside, all) = (system(&format!("--time {entered}ns,{left}ns")), system(""));
    assert!(inside as f64 > 0.9 * all as f64, "{inside} of {all}");
    let asleep = format!("--time {}ns,{}ns --event wall", left + 30_000_000, left + 140_000_000);
    assert_eq!(system(&asleep), 0);
}

#[test]
fn every_export_has_the_weight_of_the_gaps() {
    let sandbox = sandbox_with("version-2");
    let system = sandbox.folded("").under(SYSTEM_TIME);
    for format in ["pprof", "firefox", "speedscope", "chrome-trace", "perf-script", "perf-data"] {
        sandbox.run(&format!("calor export --event cpu-clock --format {format} -o out.{format}"));
        let back = Stacks::parse(&sandbox.run(&format!("calor export --format folded out.{format}")).0);
        // A trace has whole microseconds.
        assert!(back.under(SYSTEM_TIME).abs_diff(system) < 100_000, "{format}\n{back}");
    }
}

#[test]
fn a_trace_draws_a_gap_at_its_time() {
    let sandbox = sandbox_with("version-2");
    let line = format!("calor export --format chrome-trace --event cpu-clock --tids {PHASES_TID}");
    let trace: Value = serde_json::from_str(&sandbox.run(&line).0).unwrap();
    let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == SYSTEM_TIME);
    // The thread had half a CPU, so spans that lay end to end would be over long before it left the kernel.
    let ends = spans.map(|span| 1000 * (span["ts"].as_u64().unwrap() + span["dur"].as_u64().unwrap()));
    let last = ends.filter(|&end| end < IN_KERNEL[1] + 20_000_000).max().unwrap();
    assert!(last > IN_KERNEL[1] - 20_000_000, "{last}");
}
