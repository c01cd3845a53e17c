//! The expected lines have the columns of perf 6.1, and figures worked out from the counts.

use calor_perf_event::{Count, Task};
use calor_stat::{Counter, Printer, Reading, RowKey, Style, Summary};

const SECOND: u64 = 1_000_000_000;

fn reading(counts: &[(&str, Option<Count>)]) -> Reading {
    let counter = |&(name, _): &(&str, _)| Counter {
        name: name.into(),
        generic_name: Some(name.into()),
        counts_user: true,
        counts_kernel: true,
        scale: (name == "task-clock").then(|| (1e-6, "msec".into())),
        cgroup: None,
    };
    Reading {
        counters: counts.iter().map(counter).collect(),
        rows: counts
            .iter()
            .enumerate()
            .map(|(number, &(_, count))| ((number, RowKey::default()), count))
            .collect(),
        elapsed_ns: 4 * SECOND,
        ..Reading::default()
    }
}

fn counted(value: u64) -> Option<Count> {
    Some(Count { value, ..Count::of_time(2 * SECOND) })
}

fn printed(style: Style, runs: &[Reading]) -> Vec<String> {
    let mut out = Vec::new();
    Printer::new(&mut out, style).total("'job'", &Summary::of(runs)).unwrap();
    String::from_utf8(out)
        .unwrap()
        .lines()
        .map(|line| line.trim_end().into())
        .filter(|line: &String| !line.is_empty())
        .collect()
}

fn busy() -> Reading {
    reading(&[
        ("task-clock", counted(2 * SECOND)),
        ("page-faults", counted(3000)),
        // It had a counter for a quarter of the time.
        (
            "cycles",
            Some(Count { value: 1_500_000_000, running_ns: SECOND / 2, ..Count::of_time(2 * SECOND) }),
        ),
        ("stalled-cycles-backend", counted(1_500_000_000)),
        ("instructions", counted(3_000_000_000)),
        ("branches", counted(400_000_000)),
        ("branch-misses", counted(10_000_000)),
        ("cache-misses", Some(Count { enabled_ns: SECOND, ..Count::default() })),
        ("bus-cycles", None),
    ])
}

#[test]
fn the_table_scales_shared_counters_and_derives_perfs_figures() {
    assert_eq!(
        printed(Style::Table { grouped: true }, &[busy()]),
        [
            " Performance counter stats for 'job':",
            "          2,000.00 msec task-clock                       #    0.500 CPUs utilized",
            "             3,000      page-faults                      #    1.500 K/sec",
            "     6,000,000,000      cycles                           #    3.000 GHz                      (25.00%)",
            "     1,500,000,000      stalled-cycles-backend           #   25.00% backend cycles idle",
            "     3,000,000,000      instructions                     #    0.50  insn per cycle",
            "                                                         #    0.50  stalled cycles per insn",
            "       400,000,000      branches                         #  200.000 M/sec",
            "        10,000,000      branch-misses                    #    2.50% of all branches",
            "     <not counted>      cache-misses                                                         (0.00%)",
            "   <not supported>      bus-cycles",
            "       4.000000000 seconds time elapsed",
        ]
    );
}

#[test]
fn separated_fields_are_in_perfs_order() {
    let lines = printed(Style::Separated(",".into()), &[busy()]);
    assert_eq!(lines[0], "2000.00,msec,task-clock,2000000000,100.00,0.500,CPUs utilized");
    assert_eq!(lines[2], "6000000000,,cycles,500000000,25.00,3.000,GHz");
    assert_eq!(lines[5], ",,,,,0.50,stalled cycles per insn");
    assert_eq!(
        lines[8..],
        ["<not counted>,,cache-misses,0,0.00,,", "<not supported>,,bus-cycles,0,100.00,,"]
    );
}

#[test]
fn the_spread_is_the_standard_error_of_the_mean() {
    // The deviation is 10, and 10 / √3 is 5.77% of 100.
    let runs = [90, 100, 110].map(|value| reading(&[("page-faults", counted(value))]));
    assert_eq!(printed(Style::Separated(";".into()), &runs), ["100;;page-faults;5.77%;2000000000;100.00;;"]);
    assert!(printed(Style::Table { grouped: false }, &runs)[1].ends_with("( +-  5.77% )"));
}

#[test]
fn a_threads_name_stays_one_inert_field() {
    let (mut run, task) = (reading(&[("page-faults", counted(5))]), Task { pid: 7, tid: 8 });
    run.rows = [((0, RowKey { thread: Some(task), cpu: Some(1) }), counted(5))].into();
    run.names.insert(task, "=1,\"\x1b".into());
    let runs = [run];
    assert_eq!(
        printed(Style::Separated(",".into()), &runs),
        ["'=1__\\u{1b}-8,CPU1,5,,page-faults,2000000000,100.00,,"]
    );
    let json: serde_json::Value = serde_json::from_str(&printed(Style::Json, &runs)[0]).unwrap();
    assert_eq!([&json["thread"], &json["cpu"], &json["counter-value"]], ["=1,\"\x1b-8", "1", "5.000000"]);
}
