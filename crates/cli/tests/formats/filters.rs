//! The filters that every reading command shares.

use crate::fixtures::{APP, Fixtures, total};
use calor_profile::{Event, OFF_CPU, Sample, StackNode, Unit};

#[test]
fn each_filter_keeps_the_same_samples_in_every_command() {
    let fixtures = Fixtures::new();
    for (filter, milliseconds) in [
        ("--comms 'my app,helper'", 7),
        ("--comms my", 0),
        ("--thread '^pool'", 3),
        ("--pids 10", 6),
        ("--tids 11,20", 7),
        ("--dsos 'my app'", 7),
        ("--dsos '[kernel.kallsyms]' --dsos /usr/lib/libc.so.6", 3),
        ("--funcs 'hash,load(int, char)'", 5),
        ("--time 0.5,2", 5),
        ("--time 600ms,", 7),
        ("--focus 'wal|load'", 3),
        ("--focus 'libc\\.so'", 3),
        ("--focus 'walk\\.c$'", 1),
        ("--focus main --ignore mix", 5),
        ("--hide mix --funcs hash --pids 10", 3),
    ] {
        let (arguments, expected) = (format!("{APP} --event cpu-clock {filter}"), milliseconds * 1_000_000);
        let sum = |lines: Vec<String>| -> u64 {
            lines.iter().map(|line| line.rsplit([',', ' ']).next().unwrap().parse::<u64>().unwrap()).sum()
        };
        let weights = [
            fixtures.totals(&arguments)[0].2,
            sum(fixtures.rows(&arguments)),
            sum(fixtures.folded(&arguments)),
        ];
        assert_eq!(weights, [expected; 3], "{filter}");
    }
}

#[test]
fn hiding_frames_changes_no_total() {
    let stacks = ["[hidden] 3000000", "main 5000000", "main;load(int, char) 2000000"];
    assert_eq!(Fixtures::new().folded(&format!("{APP} --hide '^(hash|mix|walk|work)$|libc|kernel'")), stacks);
}

#[test]
fn a_filtered_report_says_how_much_is_left() {
    let fixtures = Fixtures::new();
    let report = fixtures.run(&format!("calor report {APP} --pids 20"));
    assert!(report.contains("kept 1 of 4 samples of cpu-clock, with 40.0% of its weight"), "{report}");
    assert!(!fixtures.run(&format!("calor report {APP} --event page-faults")).contains("kept"));
    assert!(fixtures.both(&format!("calor report {APP} --pids 1")).1.contains("no sample passes"));
}

#[test]
fn a_filter_that_does_not_fit_the_profile_is_refused() {
    let fixtures = Fixtures::new();
    fixtures.assert_fails("calor report app.folded --time 1,2", "app.folded does not hold");
    fixtures.assert_fails(&format!("calor info {APP} --event cycles"), "it has: cpu-clock, page-faults");
    fixtures.assert_fails(&format!("calor report {APP} --event wall"), "--offcpu");
    fixtures.assert_fails(&format!("calor report {APP} --branch"), "no branches");
}

#[test]
fn wall_time_adds_the_waits_and_a_time_range_cuts_them() {
    let fixtures = Fixtures::new();
    let mut profile = fixtures.load(APP);
    let event = profile.events.intern(Event::new(OFF_CPU, Unit::Nanoseconds));
    profile.samples.push(Sample { event, weight: 1_500_000_000, ..profile.samples[0] });
    fixtures.save("profile.calor", &[profile]);
    assert_eq!(fixtures.totals("--event wall"), [total("wall", 5, 1_510_000_000)]);
    assert_eq!(fixtures.totals("--event wall --time 1,3"), [total("wall", 3, 507_000_000)]);
}

#[test]
fn branches_are_reported_by_their_source_and_their_destination() {
    let fixtures = Fixtures::new();
    let mut profile = fixtures.load(APP);
    let frame = |name: &str| {
        let is_it = |at: &calor_profile::Location| *profile.functions[at.function].name == *name;
        profile.frames.iter().find(|(_, frame)| frame.locations.iter().all(is_it)).unwrap().0
    };
    let jumps =
        [("main", "walk"), ("main", "walk"), ("walk", "hash"), ("work", "copy_page"), ("main", "hash")];
    for (from, to) in jumps.map(|(from, to)| (frame(from), frame(to))) {
        let caller = Some(profile.stacks.intern(StackNode { caller: None, frame: from }));
        let stack = profile.stacks.intern(StackNode { caller, frame: to });
        profile.branches.push(Sample { stack, weight: 1, ..profile.samples[0] });
    }
    fixtures.save("profile.calor", &[profile]);
    assert_eq!(fixtures.rows("--branch")[0], "/opt/my app,main,/opt/my app,walk,cpu-clock,2,2");
    assert_eq!(fixtures.rows("--branch --sort from_func --from_funcs main"), ["main,cpu-clock,3,3"]);
    assert_eq!(
        fixtures.rows("--branch --sort from_func --funcs copy_page --from-dsos 'my app'"),
        ["work,cpu-clock,1,1"]
    );
    assert!(fixtures.run("calor report --branch").contains("cpu-clock: 5 branches"));
    fixtures.assert_fails("calor report --sort from_dso", "needs --branch");
}

#[test]
fn a_symbol_folder_improves_the_names_without_changing_the_file() {
    let fixtures = Fixtures::new();
    fixtures.run(
        "mkdir symbols; gcc -O2 -g -Wl,--build-id $PROGRAMS/split.c -o symbols/app; strip symbols/app -o app",
    );
    fixtures.run("calor record ./app 200; cp profile.calor before");
    let has_name = |arguments| fixtures.folded(arguments).iter().any(|line| line.contains(";sixty"));
    assert_eq!((has_name(""), has_name("--symbol-dir symbols")), (false, true));
    fixtures.run("cmp before profile.calor; calor export --format pprof -o profile.pb.gz");
    assert_eq!((has_name("profile.pb.gz"), has_name("profile.pb.gz --symbol-dir symbols")), (false, true));
    assert!(fixtures.both("calor report app.folded --symbol-dir symbols").1.contains("no build ids"));
}
