//! Time that sampling cannot see is shown, not dropped.

use crate::sandbox::{Running, Sandbox, is_root, skipped_unless, wait_until};
use nix::sys::signal::Signal;
use std::process::Stdio;

#[test]
fn threads_shorter_than_a_period_keep_their_share() {
    let sandbox = Sandbox::with("threads");
    for engine in ["auto", "ptrace"] {
        let truth: f64 = sandbox
            .run(&format!("calor record --engine {engine} -f 500 ./threads brief"))
            .0
            .trim()
            .parse()
            .unwrap();
        let weights = sandbox.folded("--threads");
        let share = weights.weight(|stack| stack.starts_with("brief (tid")) as f64 / weights.total() as f64;
        assert!((share - truth).abs() < 0.2, "{engine}: {share} for {truth}\n{weights}");

        let unsampled =
            sandbox.folded("").weight(|stack| stack == "[unsampled: shorter than a period];brief");
        let info = sandbox.info();
        assert_eq!(info["events"][0]["weight"], weights.total());
        assert_eq!(info["events"][0]["samples"], sandbox.stacks().total());
        assert_eq!(sandbox.stacks().weight(|stack| stack.contains("[unsampled")), 0);
        // Threads that share a CPU hand their periods on, and are then sampled after all.
        assert!(unsampled > 0 || info["cpu_time_covered"].as_f64() > Some(0.9), "{weights}");
    }
}

#[test]
fn a_thread_that_calls_exec_is_counted_once() {
    let sandbox = Sandbox::with("threads");
    for engine in ["auto", "ptrace"] {
        sandbox.record(&format!("--engine {engine} ./threads exec"));
        let weights = sandbox.folded("");
        assert!(weights.share_under("replacer") > 0.6, "{engine}\n{weights}");
    }
}

#[test]
fn system_time_without_root_is_an_entry_of_its_own() {
    let sandbox = Sandbox::with("threads");
    if sandbox.lacks_user_only_sampling() {
        return;
    }
    sandbox.record("./threads system");
    let weights = sandbox.folded("");
    let share =
        weights.weight(|stack| stack == "[unsampled: system time];threads") as f64 / weights.total() as f64;
    assert!((share - 0.8).abs() < 0.15, "{weights}");
    assert!((sandbox.info()["cpu_time_covered"].as_f64().unwrap() - 0.2).abs() < 0.15);
    for command in ["calor report", "calor info"] {
        let text = sandbox.run(command).0;
        assert!(text.contains("covered by samples") && text.contains("[unsampled: system time]"), "{text}");
    }
}

#[test]
fn a_program_that_may_not_be_followed_still_has_its_time_shown() {
    let sandbox = Sandbox::with("split");
    if sandbox.lacks_perf_events() || skipped_unless(is_root(), "two users") {
        return;
    }
    // The kernel treats a program that its user cannot read as it does a set-user-id one.
    sandbox.setup("chmod 711 split");
    sandbox.record("sh -c './split 500; true'");
    let weights = sandbox.folded("");
    assert!(weights.share_under("[unsampled: exiting or privileged]") > 0.8, "{weights}");
    assert!(sandbox.info()["cpu_time_ns"].as_f64() > Some(0.4e9));
}

#[test]
fn samples_lost_while_the_recorder_is_stopped_are_counted_and_weighed() {
    let sandbox = Sandbox::with("split");
    if sandbox.lacks_perf_events() {
        return;
    }
    let mut calor = Running(
        sandbox.sh("calor record sh -c './split 4000; touch done'").stderr(Stdio::null()).spawn().unwrap(),
    );
    sandbox.wait_for_samples();
    calor.signal(Signal::SIGSTOP);
    wait_until("the program ends", || sandbox.path("done").exists());
    calor.signal(Signal::SIGCONT);
    assert!(calor.0.wait().unwrap().success());

    let info = sandbox.info();
    let (taken, lost) =
        (info["events"][0]["samples"].as_f64().unwrap(), info["lost_samples"].as_f64().unwrap());
    assert!(lost > 100.0 && ((taken + lost) / 16_000.0 - 1.0).abs() < 0.3, "{info}");
    let share = sandbox.folded("").share_under("[unsampled: lost samples]");
    assert!((share - lost / (taken + lost)).abs() < 0.2, "{info}");
}

#[test]
fn the_rate_goes_down_while_the_recorder_alone_is_kept_from_running() {
    use nix::sys::wait::{WaitPidFlag, waitpid};
    use nix::{sys::ptrace, unistd::Pid};

    let sandbox = Sandbox::with("split");
    if sandbox.lacks_perf_events() {
        return;
    }
    let mut calor = Running(sandbox.sh("calor record ./split 3000").stderr(Stdio::null()).spawn().unwrap());
    sandbox.wait_for_samples();
    let threads = std::fs::read_dir(format!("/proc/{}/task", calor.pid())).unwrap().map(Result::unwrap);
    let recorders: Vec<_> = threads
        .filter(|thread| std::fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"recorder\n"))
        .map(|thread| Pid::from_raw(thread.file_name().to_str().unwrap().parse().unwrap()))
        .collect();
    assert!(!recorders.is_empty());
    for &recorder in &recorders {
        ptrace::seize(recorder, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(recorder)).unwrap();
        waitpid(recorder, Some(WaitPidFlag::__WALL)).unwrap();
    }
    // That is 1200 samples at the full rate, and a ring holds 128.
    std::thread::sleep(std::time::Duration::from_millis(300));
    for recorder in recorders {
        ptrace::detach(recorder, None).unwrap();
    }
    assert!(calor.0.wait().unwrap().success());
    let info = sandbox.info();
    assert!(info["lost_samples"].as_u64().unwrap() < 300, "{info}");
}

#[test]
fn ticks_whose_time_is_in_a_later_sample_are_not_also_lost() {
    let sandbox = Sandbox::with("split");
    if sandbox.lacks_perf_events() {
        return;
    }
    // At this rate the timer is often late.
    sandbox.record("-f 40000 sh -c './split 700 & ./split 700; wait'");
    let (info, sampled) = (sandbox.info(), sandbox.folded("").weight(|stack| !stack.contains("[unsampled")));
    let lost = info["lost_samples"].as_f64().unwrap() * 1e9 / info["frequency"].as_f64().unwrap();
    assert!(sampled as f64 + lost < 1.02 * info["cpu_time_ns"].as_f64().unwrap(), "{sampled} ns: {info}");
}

#[test]
fn threads_that_end_on_one_cpu_do_not_stop_the_samples_of_another() {
    let sandbox = Sandbox::with("threads");
    let stacks = sandbox.record("./threads endings");
    // It runs for 1.5 s.
    assert!(stacks.under("steady") > 4000, "{}\n{stacks}", sandbox.info());
}
