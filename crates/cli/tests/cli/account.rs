//! Time that sampling cannot see is shown, not dropped.

use crate::lab::{Lab, Running, is_root, skipped_unless, wait_until};
use nix::sys::signal::Signal;
use std::process::Stdio;

#[test]
fn threads_shorter_than_a_period_keep_their_share() {
    let lab = Lab::with("threads");
    for engine in ["auto", "ptrace"] {
        let truth: f64 = lab
            .run(&format!("calor record --engine {engine} -f 500 ./threads brief"))
            .0
            .trim()
            .parse()
            .unwrap();
        let weights = lab.folded("--threads");
        // Without perf events, a thread that lives between two looks has no name.
        let may_be_unknown = lab.info()["engine"] == "ptrace";
        let is_brief = |stack: &str| {
            stack.starts_with("brief (tid") || may_be_unknown && stack.starts_with("unknown threads")
        };
        let share = weights.weight(is_brief) as f64 / weights.total() as f64;
        assert!((share - truth).abs() < 0.2, "{engine}: {share} for {truth}\n{weights}");

        let unsampled = lab.folded("").weight(|stack| stack == "[unsampled: shorter than a period];brief");
        let info = lab.info();
        assert_eq!(info["events"][0]["weight"], weights.total());
        assert_eq!(info["events"][0]["samples"], lab.stacks().total());
        assert_eq!(lab.stacks().weight(|stack| stack.contains("[unsampled")), 0);
        // Threads that share a CPU hand their periods on, and are then sampled after all.
        assert!(unsampled > 0 || info["cpu_time_covered"].as_f64() > Some(0.9), "{weights}");
    }
}

#[test]
fn a_thread_that_calls_exec_is_counted_once() {
    let lab = Lab::with("threads");
    for engine in ["auto", "ptrace"] {
        lab.record(&format!("--engine {engine} ./threads exec"));
        let weights = lab.folded("");
        assert!(weights.share_under("replacer") > 0.6, "{engine}\n{weights}");
    }
}

#[test]
fn system_time_without_root_is_an_entry_of_its_own() {
    let lab = Lab::with("threads");
    lab.record("./threads system");
    if skipped_unless(
        lab.info()["engine"] == "perf" && lab.info()["kernel_frames"] == false,
        "perf_event_paranoid=2",
    ) {
        return;
    }
    let weights = lab.folded("");
    let share =
        weights.weight(|stack| stack == "[unsampled: system time];threads") as f64 / weights.total() as f64;
    assert!((share - 0.8).abs() < 0.15, "{weights}");
    assert!((lab.info()["cpu_time_covered"].as_f64().unwrap() - 0.2).abs() < 0.15);
    for command in ["calor report", "calor info"] {
        let text = lab.run(command).0;
        assert!(text.contains("covered by samples") && text.contains("[unsampled: system time]"), "{text}");
    }
}

#[test]
fn a_program_that_may_not_be_followed_still_has_its_time_shown() {
    let lab = Lab::with("split");
    if lab.lacks_perf_events() || skipped_unless(is_root(), "two users") {
        return;
    }
    // The kernel treats a program that its user cannot read as it does a set-user-id one.
    lab.setup("chmod 711 split");
    lab.record("sh -c './split 500; true'");
    let weights = lab.folded("");
    assert!(weights.share_under("[unsampled: exiting or privileged]") > 0.8, "{weights}");
    assert!(lab.info()["cpu_time_ns"].as_f64() > Some(0.4e9));
}

#[test]
fn samples_lost_while_the_recorder_is_stopped_are_counted_and_weighed() {
    let lab = Lab::with("split");
    if lab.lacks_perf_events() {
        return;
    }
    let mut calor = Running(
        lab.sh("calor record sh -c './split 4000; touch done'").stderr(Stdio::null()).spawn().unwrap(),
    );
    lab.wait_for_samples();
    calor.signal(Signal::SIGSTOP);
    wait_until("the program ends", || lab.path("done").exists());
    calor.signal(Signal::SIGCONT);
    assert!(calor.0.wait().unwrap().success());

    let info = lab.info();
    let (taken, lost) =
        (info["events"][0]["samples"].as_f64().unwrap(), info["lost_samples"].as_f64().unwrap());
    assert!(lost > 100.0 && ((taken + lost) / 16_000.0 - 1.0).abs() < 0.3, "{info}");
    let share = lab.folded("").share_under("[unsampled: lost samples]");
    assert!((share - lost / (taken + lost)).abs() < 0.2, "{info}");
}

#[test]
fn ticks_whose_time_is_in_a_later_sample_are_not_also_lost() {
    let lab = Lab::with("split");
    if lab.lacks_perf_events() {
        return;
    }
    // At this rate the timer is often late.
    lab.record("-f 40000 sh -c './split 700 & ./split 700; wait'");
    let (info, sampled) = (lab.info(), lab.folded("").weight(|stack| !stack.contains("[unsampled")));
    let lost = info["lost_samples"].as_f64().unwrap() * 1e9 / info["frequency"].as_f64().unwrap();
    assert!(sampled as f64 + lost < 1.02 * info["cpu_time_ns"].as_f64().unwrap(), "{sampled} ns: {info}");
}

#[test]
fn threads_that_end_on_one_cpu_do_not_stop_the_samples_of_another() {
    let lab = Lab::with("threads");
    let stacks = lab.record("./threads endings");
    // It runs for 1.5 s.
    assert!(stacks.under("steady") > 4000, "{}\n{stacks}", lab.info());
}
