use super::{opens_a_group, sandbox_with};
use crate::guest::guest;
use crate::sandbox::{Sandbox, assert_one_line_failure, text};
use crate::{control, waiting};

fn samples(sandbox: &Sandbox, event: usize) -> f64 {
    sandbox.info()["events"][event]["samples"].as_f64().unwrap()
}

/// `-f`, `--period`
#[test]
fn the_rate_decides_the_number_of_samples_and_not_their_weight() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    for (rate, expected) in [("-f 200", 100.0), ("-F 2000", 1000.0), ("--period 1000000", 500.0)] {
        sandbox.record(&format!("-e sw-cpu-clock {rate} ./split 500"));
        assert!((0.5..2.0).contains(&(samples(&sandbox, 0) / expected)), "{rate}: {}", sandbox.info());
        let sampled = sandbox.folded("").weight(|stack| !stack.contains("[unsampled"));
        assert!(
            (sampled as f64 / samples(&sandbox, 0) * expected / 0.5e9 - 1.0).abs() < 0.01,
            "{rate}: {}",
            sandbox.info()
        );
    }
}

/// `-e`, `-g`
#[test]
fn each_event_has_its_own_samples_alone_or_in_a_group() {
    let Some(sandbox) = sandbox_with(&["faults"]) else { return };
    for events in ["-e sw-page-faults/period=20/,task-clock", "-g page-faults/period=20/,sw-task-clock"] {
        sandbox.run(&format!("calor record {events} ./faults 20000"));
        let faults = sandbox.folded("");
        assert!(
            (20_000..21_000).contains(&faults.total()) && (faults.share_under("most") - 0.75).abs() < 0.1,
            "{faults}"
        );
        let info = sandbox.info();
        assert_eq!([&info["events"][0]["unit"], &info["events"][1]["unit"]], ["count", "nanoseconds"]);
        assert!(samples(&sandbox, 1) > 20.0 && info["cpu_time_covered"].is_null(), "{info}");
    }
    assert!(opens_a_group(&sandbox, "record -g") && !opens_a_group(&sandbox, "record -e"));
}

/// Perf's ways to ask for callers.
#[test]
fn perfs_g_and_call_graph_dwarf_change_nothing() {
    let Some(sandbox) = sandbox_with(&["faults"]) else { return };
    for flags in ["", "-g --", "-g -F 999 --", "--call-graph dwarf"] {
        sandbox.record(&format!("{flags} ./faults 20000")).assert_exact("main;most");
    }
}

/// `--offcpu`
#[test]
fn waiting_and_computing_stand_as_three_to_one() {
    waiting::check_quarter(|sandbox, line| sandbox.sh(line), "perf");
}

/// `-j`
#[test]
fn branches_are_recorded_or_refused_with_the_reason() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    let output = sandbox.output("calor record -j any,u ./split 100");
    if output.status.success() {
        assert!(sandbox.info()["branches"].as_u64() > Some(0));
    } else {
        assert_one_line_failure(&output, "branches needs a hardware event");
    }
    guest().inspect(|guest| assert!(guest.said("branches").contains("branches needs a hardware event")));
}

/// `--clockid`
#[test]
fn samples_are_timed_by_the_chosen_clock() {
    use nix::time::ClockId;
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    for (name, clock) in [
        ("monotonic_raw", ClockId::CLOCK_MONOTONIC_RAW),
        ("realtime", ClockId::CLOCK_REALTIME),
        ("boottime", ClockId::CLOCK_BOOTTIME),
    ] {
        let now = || std::time::Duration::from(clock.now().unwrap()).as_nanos();
        let before = now();
        sandbox.record(&format!("--clockid {name} ./split 100")).assert_exact("main;round_of_work;sixty");
        let (dump, after) = (sandbox.run("calor dump -d").0, now());
        // A gap has a start and an end.
        let mut times = dump
            .lines()
            .filter_map(|line| line.strip_prefix("  time "))
            .flat_map(|times| times.split(" to "));
        assert!(times.all(|time| (before..after).contains(&time.parse().unwrap())));
        assert_eq!(sandbox.info()["clock"], name);
    }
}

/// `-m`
#[test]
fn the_buffers_have_the_pages_given() {
    let Some(sandbox) = sandbox_with(&[]) else { return };
    let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap();
    for pages in [2, 16] {
        let maps =
            sandbox.run(&format!("calor record -m {pages} sh -c 'grep perf_event /proc/$PPID/maps'")).0;
        let size = |line: &str| {
            let ends: Vec<_> =
                line.split([' ', '-']).take(2).map(|end| i64::from_str_radix(end, 16).unwrap()).collect();
            ends[1] - ends[0]
        };
        assert!(maps.lines().any(|line| size(line) == (pages + 1) * page), "{maps}");
    }
}

/// `--cpu-limit`, `--cmdline-size`
#[test]
fn kernel_settings_are_changed_and_put_back() {
    let Some(guest) = guest() else { return };
    let during: Vec<_> = guest.said("settings-during").lines().collect();
    assert!(during[0] == "40" && during[2].parse::<u32>().unwrap() >= 1024, "{during:?}");
    assert_ne!(guest.said("settings-before").lines().last(), during.last().copied());
    assert_eq!(guest.said("settings-before"), guest.said("settings-after"));
    assert_eq!(
        Sandbox::new()
            .run("calor record --cpu-limit 7 --cmdline-size 512 true")
            .1
            .matches("has no effect: only root")
            .count(),
        2
    );
}

/// `--data-limit`, `-o`, `--verbose`
#[test]
fn the_recording_stops_when_the_file_is_large_enough() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    for (flags, least) in [("--data-limit 4k", 4 << 10), ("--data-limit 1M --disable-unwind", 1 << 20)] {
        let said = sandbox.run(&format!("calor record {flags} -o other --verbose ./split 100000")).1;
        let size = sandbox.path("other").metadata().unwrap().len();
        assert!(
            (least..least * 20).contains(&size) && said.contains("Ended     at --data-limit"),
            "{size}: {said}"
        );
        assert!(
            sandbox.run("calor report other").0.contains("sixty") && !sandbox.path("profile.calor").exists()
        );
    }
    assert!(!sandbox.run("calor record --data-limit 4k true").1.contains("Ended  "));
}

/// `-z`
#[test]
fn perf_data_is_gzipped_on_request() {
    let Some(sandbox) = sandbox_with(&["recursion"]) else { return };
    for (flag, show) in [("", "cat"), ("-z", "gzip -dc")] {
        sandbox.run(&format!("calor record {flag} -o perf.data ./recursion 5 16 100"));
        assert!(sandbox.run(&format!("{show} <perf.data")).0.starts_with("PERFILE2"), "{flag}");
        assert!(sandbox.folded("perf.data").under("leaf") > 0);
    }
}

/// `-z`, `--dedup_stack`
#[test]
fn z_and_dedup_stack_change_nothing_since_calors_file_is_always_small() {
    let Some(sandbox) = sandbox_with(&["recursion"]) else { return };
    for flags in ["", "-z --dedup_stack"] {
        // 500 frames a sample would take 4 KB.
        let samples = sandbox.record(&format!("{flags} ./recursion 500 16 200")).total();
        assert!(sandbox.path("profile.calor").metadata().unwrap().len() < 10_000 + 40 * samples, "{flags}");
    }
}

/// `--report`, `--dumpoptions`
#[test]
fn the_options_and_the_report_are_printed_and_the_recording_is_kept() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    let output = sandbox.output("calor record --report --dumpoptions -f 1234 ./split 200");
    assert_eq!(text(&output.stdout), sandbox.run("calor report -s").0);
    assert!(
        text(&output.stderr).starts_with("DumpOptions:\n")
            && text(&output.stderr).contains(" frequency:\t1234\n")
    );
}

/// `--control`
#[test]
fn only_the_time_between_start_and_pause_or_resume_and_stop_is_recorded() {
    control::check_pauses("perf");
}

/// `--backtrack`, `--backtrack-sec`
#[test]
fn a_flight_recorder_writes_its_last_seconds_as_often_as_asked() {
    control::check_flight();
}
