//! A program that is traced for its stacks behaves as it does alone.

use super::Way;
use crate::sandbox::{
    Running, Sandbox, assert_one_line_failure, is_root, skipped_unless, succeed, text, wait_until,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

pub(super) fn is_traced(pid: &str) -> bool {
    !std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("TracerPid:\t0\n")
}

/// Whether a process uses no CPU time for a while.
fn stands_still(pid: &str) -> bool {
    let figures = || std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
    let before = figures();
    std::thread::sleep(Duration::from_millis(300));
    figures() == before
}

#[test]
fn no_call_is_cut_short_fails_or_takes_longer() {
    let sandbox = Sandbox::with("unaware");
    for way in Way::tracing(&sandbox) {
        for case in [
            "polling",
            "timing",
            "timing-signals",
            "timing-socket",
            "timing-part",
            "timing-sibling",
            "reading",
            "piping",
            "sending",
            "rarer",
            "splicing",
            "sending-messages",
            "receiving",
            "resetting",
            "typing",
            "pausing",
            "collecting",
            "handling",
            "blocking",
            "awaiting",
        ] {
            println!("{way:?} {case}");
            way.run(&sandbox, &format!("./unaware {case}"));
            // It has been traced, or these stacks would be cut.
            let stacks = sandbox.folded("");
            let whole = stacks.weight(|stack| stack.contains(";main;deep;") && stack.contains(";work"));
            assert!(whole * 2 > stacks.under("work"), "{stacks}");
        }
    }
}

#[test]
fn the_rest_of_a_transfer_is_on_the_same_file_by_an_allowed_call_and_loses_nothing() {
    let sandbox = Sandbox::with("unaware_writer");
    for way in Way::tracing(&sandbox) {
        for case in [
            "replaced-late",
            "replaced-early",
            "cancelled",
            "cancelled-confined",
            "confined",
            "discarding",
            "opening-fast",
            "reset-file",
            "peeking",
            "passing-descriptor",
        ] {
            println!("{way:?} {case}");
            way.run(&sandbox, &format!("./unaware_writer {case}"));
        }
    }
}

#[test]
fn a_thread_that_gets_many_signals_does_not_stop_for_each() {
    let sandbox = Sandbox::with("unaware");
    for way in Way::tracing(&sandbox) {
        let stops_in_1000: u32 = way.run(&sandbox, "./unaware signalling").trim().parse().unwrap();
        assert!(stops_in_1000 < 50, "{way:?}: {stops_in_1000}");
    }
}

#[test]
fn among_threads_that_keep_stopping_none_is_left_stopped_and_no_transfer_is_short() {
    let sandbox = Sandbox::with("busy_writers");
    assert_eq!(sandbox.run("timeout 60 calor record --engine ptrace ./busy_writers").0, "done\n");
}

#[test]
fn a_guarded_threads_call_that_ends_early_by_nature_is_not_taken_up_again() {
    let sandbox = Sandbox::with("unaware_sibling");
    for case in ["stopped", "expiring", "urgent", "closing"] {
        sandbox.run(&format!("calor record --engine ptrace ./unaware_sibling {case}"));
    }
}

/// Records a program from outside while its second thread rests, and returns what Calor said.
fn record_beside(sandbox: &Sandbox, case: &str, flags: &str) -> String {
    let mut program =
        Running::when_ready(sandbox.sh(&format!("./resting_sibling {case}")).stdin(Stdio::piped()));
    let said =
        sandbox.run(&format!("timeout 30 calor record --engine ptrace {flags} -d 1 -p {}", program.pid())).1;
    assert!(program.0.wait().unwrap().success());
    said
}

#[test]
fn the_first_thread_is_not_stopped_beside_a_stalled_write_that_cannot_be_guarded() {
    let sandbox = Sandbox::with("resting_sibling");
    let said = record_beside(&sandbox, "writing", "");
    assert!(said.contains("stuck in a large write") && !said.contains("Waiting for the program"), "{said}");
    let stacks = sandbox.folded("");
    assert!(stacks.total() > 0 && stacks.under("work") == 0, "{stacks}");
}

#[test]
fn a_guard_does_not_make_a_read_again_whose_descriptor_may_be_another_files() {
    let sandbox = Sandbox::with("resting_sibling");
    record_beside(&sandbox, "reading", "");
    assert!(sandbox.folded("").share_under("work") > 0.9);
}

#[test]
fn a_sleep_that_a_guard_has_broken_off_is_still_an_idle_threads_sleep() {
    let sandbox = Sandbox::with("resting_sibling");
    record_beside(&sandbox, "sleeping", "--offcpu");
    assert!(sandbox.folded("--event cpu-clock").share_under("work") > 0.9);
    let report = sandbox.read("report --waits");
    let idle = report.split_once("Idle threads").unwrap_or_else(|| panic!("{report}")).1;
    assert!(idle.lines().any(|row| row.contains("sleep  ") && row.contains("nap")), "{report}");
}

#[test]
fn a_wait_in_io_uring_ends_neither_early_nor_late() {
    let sandbox = Sandbox::with("unaware");
    if skipped_unless(sandbox.run("./unaware completing").0.is_empty(), "io_uring") {
        return;
    }
    for way in Way::tracing(&sandbox) {
        for case in ["timing-ring", "completing", "completing-two", "completing-timed", "delegating"] {
            println!("{way:?} {case}");
            way.run(&sandbox, &format!("./unaware {case}"));
        }
    }
}

#[test]
fn a_write_is_finished_even_if_its_thread_needs_no_stops_any_more() {
    let sandbox = Sandbox::with("unaware");
    for way in Way::tracing(&sandbox) {
        way.run(&sandbox, "./unaware stalling");
    }
}

/// A program whose write stalls until its standard input is closed, and a recorder that has outlasted its duration for that.
fn stalled_write(sandbox: &Sandbox) -> (Running, Running) {
    let program = Running::when_ready(sandbox.sh("./unaware stalling-attached").stdin(Stdio::piped()));
    let mut record = sandbox.sh(&format!("calor record -d 2 -p {}", program.pid()));
    let mut calor = Running(record.stderr(Stdio::piped()).spawn().unwrap());
    let mut said = BufReader::new(calor.0.stderr.as_mut().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("Waiting for the program to finish a read or write")));
    assert!(sandbox.stacks().under("work") > 0);
    (program, calor)
}

#[test]
fn a_stalled_write_is_finished_after_the_recording_has_ended_even_if_calor_is_stopped_or_hung_up() {
    let sandbox = Sandbox::with("unaware");
    if sandbox.lacks_perf_events() {
        return;
    }
    let (mut program, mut calor) = stalled_write(&sandbox);
    calor.signal(Signal::SIGHUP);
    calor.signal(Signal::SIGSTOP);
    std::thread::sleep(Duration::from_millis(2500));
    // This closes its standard input.
    assert!(program.0.wait().unwrap().success());
    wait_until("it has ended", || {
        calor.signal(Signal::SIGCONT);
        calor.0.try_wait().unwrap().is_some_and(|status| status.success())
    });
}

#[test]
fn one_more_interrupt_ends_the_wait_for_a_stalled_write() {
    let sandbox = Sandbox::with("unaware");
    if sandbox.lacks_perf_events() {
        return;
    }
    let (mut program, mut calor) = stalled_write(&sandbox);
    calor.signal(Signal::SIGINT);
    assert!(calor.0.wait().unwrap().success());
    assert_eq!(program.0.wait().unwrap().code(), Some(1));
}

#[test]
fn the_end_of_a_child_does_not_wake_another_thread() {
    let sandbox = Sandbox::with("unaware");
    for way in Way::tracing(&sandbox) {
        way.run(&sandbox, "./unaware sibling without-timeout");
        way.run(&sandbox, "./unaware sibling socket");
        way.run(&sandbox, "./unaware sibling");
        let is_cut = sandbox.stacks().share_under("[cut]") > 0.5;
        assert_eq!(is_cut, sandbox.info()["cut_stacks"]["untraceable"].as_u64() > Some(100), "{way:?}");
    }
}

#[test]
fn a_wait_that_began_before_an_attach_ends_on_time() {
    let sandbox = Sandbox::with("unaware");
    let mut process = Running::when_ready(&mut sandbox.sh("./unaware timing-attached"));
    sandbox.run(&format!("calor record --engine ptrace -d 0.5 -p {}", process.pid()));
    assert!(process.0.wait().unwrap().success());
}

#[test]
fn a_timeout_in_memory_ends_on_time_after_the_recording_has_ended() {
    let sandbox = Sandbox::with("unaware");
    let mut process = Running::when_ready(&mut sandbox.sh("./unaware timing-signals-attached"));
    sandbox.run(&format!("calor record -d 1.8 -p {}", process.pid()));
    assert!(process.0.wait().unwrap().success());
}

#[test]
fn dd_writes_all_its_blocks_without_perf_events() {
    let sandbox = Sandbox::new();
    sandbox.cc("without_perf.c", "without_perf", "");
    Way::WithoutPerf.run(&sandbox, "dd if=/dev/urandom of=blocks bs=1M count=50");
    assert_eq!(sandbox.path("blocks").metadata().unwrap().len(), 50 << 20);
    assert!(sandbox.folded("").share_under("read") > 0.3, "{}", sandbox.folded(""));
}

#[test]
fn a_sanitizer_finds_its_leak() {
    let sandbox = Sandbox::new();
    sandbox.cc("unaware.c", "unaware", "-fsanitize=address");
    for way in Way::tracing(&sandbox) {
        let said = text(&way.record(&sandbox, "./unaware leaking").output().unwrap().stderr);
        assert!(said.contains("77 byte(s) leaked"), "{way:?}: {said}");
    }
}

#[test]
fn a_debugger_that_the_program_starts_or_becomes_can_trace() {
    let sandbox = Sandbox::with("unaware");
    for way in Way::tracing(&sandbox) {
        for case in ["spawning", "becoming"] {
            let line = format!("./unaware {case} strace -e write echo hello");
            let said = succeed(&mut way.record(&sandbox, &line)).1;
            assert!(said.contains("write(1, \"hello"), "{way:?} {case}: {said}");
        }
    }
}

#[test]
fn a_set_user_id_program_has_its_privileges() {
    let sandbox = Sandbox::with("unaware");
    if skipped_unless(is_root(), "root") {
        return;
    }
    sandbox.setup("cp /usr/bin/id privileged; chmod u+s privileged");
    if skipped_unless(
        sandbox.run("./privileged -u").0 == "0\n",
        "a temporary folder that honours set-user-id",
    ) {
        return;
    }
    // A seccomp filter like that of `without_perf` takes the privileges by itself.
    for engine in ["auto", "ptrace"] {
        for case in ["spawning", "becoming", "becoming-by-descriptor"] {
            let said =
                sandbox.run(&format!("calor record --engine {engine} ./unaware {case} ./privileged -u")).0;
            assert_eq!(said, "0\n", "{engine} {case}");
        }
    }
}

#[test]
fn a_stopped_or_killed_recorder_does_not_freeze_the_program() {
    let sandbox = Sandbox::with("unaware");
    for way in Way::tracing(&sandbox) {
        let program = Running::when_ready(&mut sandbox.sh("./unaware serving"));
        let (pid, target) = (program.pid(), Pid::from_raw(program.0.id() as i32));
        let calor = Running(way.record(&sandbox, &format!("-q -p {pid}")).spawn().unwrap());
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            wait_until("it is traced", || (0..1000).any(|_| is_traced(&pid)));
            calor.signal(signal);
            wait_until("it is let go", || !is_traced(&pid) && !stands_still(&pid) && !is_traced(&pid));
            kill(target, Signal::SIGWINCH).unwrap();
            assert!(!stands_still(&pid), "{way:?} {signal}");
            calor.signal(Signal::SIGCONT);
        }
    }
}

#[test]
fn job_control_stops_and_continues_a_thread_that_is_held() {
    let sandbox = Sandbox::with("unaware");
    if sandbox.lacks_perf_events() {
        return;
    }
    let program = Running::when_ready(&mut sandbox.sh("./unaware serving"));
    let _calor = Running(Way::User.record(&sandbox, &format!("-q -p {}", program.pid())).spawn().unwrap());
    wait_until("it is traced", || is_traced(&program.pid()));
    program.signal(Signal::SIGSTOP);
    wait_until("it stops", || stands_still(&program.pid()));
    program.signal(Signal::SIGCONT);
    wait_until("it goes on", || !stands_still(&program.pid()));
}

#[test]
fn a_recording_that_is_left_on_never_traces() {
    let sandbox = Sandbox::with("unaware");
    if sandbox.lacks_perf_events() {
        return;
    }
    sandbox.cc("without_perf.c", "without_perf", "");
    assert_one_line_failure(&sandbox.output("./without_perf calor record --every 1 true"), "--engine ptrace");
    let program = Running::when_ready(&mut sandbox.sh("./unaware serving"));
    let line = format!("calor record --every 1 -f 500 -d 2 -o profiles -p {}", program.pid());
    let mut calor = Running(sandbox.sh(&line).spawn().unwrap());
    wait_until("it ends", || {
        assert!(!is_traced(&program.pid()));
        calor.0.try_wait().unwrap().inspect(|status| assert!(status.success())).is_some()
    });
}
