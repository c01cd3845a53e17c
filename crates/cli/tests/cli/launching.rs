//! The command is run as if Calor were not there, and leaves a profile however it ends.

use crate::sandbox::{Running, Sandbox, assert_one_line_failure, text};
use nix::sys::signal::Signal;
use std::io::Write;
use std::process::Stdio;

const ENGINES: [&str; 2] = ["auto", "ptrace"];

#[test]
fn the_command_keeps_its_input_its_output_and_its_status() {
    let sandbox = Sandbox::new();
    for engine in ENGINES {
        let mut command =
            sandbox.sh(&format!("calor record --engine {engine} -- sh -c 'tr a-z A-Z; exit 7'"));
        let mut calor =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        calor.stdin.take().unwrap().write_all(b"hello").unwrap();
        let output = calor.wait_with_output().unwrap();
        assert_eq!((text(&output.stdout), output.status.code()), ("HELLO".into(), Some(7)));
        assert_eq!(sandbox.info()["exit_status"], 7);
    }
}

#[test]
fn the_command_inherits_signals_limits_and_descriptors_from_the_caller() {
    let sandbox = Sandbox::new();
    for program in
        ["grep -E '^Sig(Blk|Ign)|open files' /proc/self/status /proc/self/limits", "ls /proc/self/fd"]
    {
        let run = |before: &str| {
            sandbox.run(&format!("ulimit -Sn 200 && trap '' HUP USR1 && {before} {program}")).0
        };
        for engine in ENGINES {
            assert_eq!(run(&format!("calor record --engine {engine}")), run(""));
        }
    }
}

#[test]
fn options_end_at_the_commands_name() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("calor record -f 99 echo -f -o --html").0, "-f -o --html\n");
    assert_eq!(sandbox.info()["frequency"], 99);
}

#[test]
fn the_end_shows_the_hottest_function_the_account_and_the_next_command() {
    let sandbox = Sandbox::with("split");
    let (_, said) = sandbox.run("calor record -o 'my profile' --html page.html ./split");
    let first_row = said.lines().skip_while(|line| !line.contains("Self")).nth(1).unwrap();
    assert!(first_row.ends_with("sixty"), "{said}");
    assert!(said.contains("reach the root") && said.contains("calor report -i 'my profile'"), "{said}");
    assert!(!said.contains(['\x1b', '\r']));
    assert!(std::fs::read_to_string(sandbox.path("page.html")).unwrap().contains("\"round_of_work\""));
}

#[test]
fn a_crash_leaves_a_whole_profile() {
    let sandbox = Sandbox::with("hard");
    for engine in ENGINES {
        assert_eq!(
            sandbox.output(&format!("calor record --engine {engine} ./hard crash")).status.code(),
            Some(128 + 11)
        );
        sandbox.stacks().assert_exact("main;plain;leaf");
        assert_eq!(sandbox.info()["finished"], true);
    }
}

#[test]
fn a_signal_to_calor_reaches_the_command_and_leaves_a_whole_profile() {
    for (engine, signal) in [("auto", Signal::SIGINT), ("auto", Signal::SIGTERM), ("ptrace", Signal::SIGTERM)]
    {
        let sandbox = Sandbox::with("threads");
        // Whoever started the tests may have had SIGINT ignored.
        let line = format!("env --default-signal calor record --engine {engine} ./threads serve");
        let mut calor = Running::when_ready(sandbox.sh(&line).stderr(Stdio::null()));
        sandbox.wait_for_samples();
        calor.signal(signal);
        assert_eq!(calor.0.wait().unwrap().code(), Some(128 + signal as i32));
        sandbox.stacks().assert_exact("main;steady");
        assert_eq!(sandbox.info()["finished"], true);
    }
}

#[test]
fn a_command_may_take_its_time_over_one_request_to_stop_but_not_over_two() {
    let sandbox = Sandbox::new();
    std::fs::write(
        sandbox.path("slow"),
        "trap 'asked=1' TERM; echo ready; until [ -e stop ]; do :; done; exit 4$asked",
    )
    .unwrap();
    for (impatient, status) in [(true, 128 + 9), (false, 41)] {
        let mut calor = Running::when_ready(sandbox.sh("calor record sh slow").stderr(Stdio::null()));
        calor.signal(Signal::SIGTERM);
        sandbox.setup("sleep 2");
        assert!(calor.0.try_wait().unwrap().is_none());
        if impatient {
            calor.signal(Signal::SIGTERM)
        } else {
            drop(sandbox.setup("touch stop"))
        }
        assert_eq!(calor.0.wait().unwrap().code(), Some(status));
        assert_eq!(sandbox.info()["finished"], true);
    }
}

#[test]
fn a_terminal_gets_a_status_line_and_ctrl_c_goes_to_the_command_once() {
    let sandbox = Sandbox::new();
    let script = "trap 'echo got-$((n += 1))' INT; until [ -e stop ]; do :; done";
    std::fs::write(sandbox.path("counter"), script).unwrap();
    let line =
        "script -qefc 'stty rows 24 cols 100; exec env --default-signal calor record sh counter' screen";
    let mut terminal = Running(sandbox.sh(line).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    let screen = || text(&std::fs::read(sandbox.path("screen")).unwrap_or_default());
    crate::sandbox::wait_until("the status line shows", || screen().matches("calor: recording").count() >= 3);
    terminal.0.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    crate::sandbox::wait_until("the command hears Ctrl-C", || screen().contains("got-1"));
    sandbox.setup("sleep 0.3; touch stop");
    terminal.0.wait().unwrap();
    let screen = screen();
    assert!(!screen.contains("got-2") && screen.contains("reach the root"), "{screen}");
    assert!(
        screen.rfind("\x1b[r") > screen.rfind("calor: recording"),
        "the scrolling region was not restored"
    );
}

#[test]
fn a_duration_ends_the_recording_and_the_command() {
    let sandbox = Sandbox::with("threads");
    for engine in ENGINES {
        // The pipes close only when the command is gone, and it would run for a minute.
        let (_, said) = sandbox.run(&format!("calor record --engine {engine} -d 0.5 ./threads serve"));
        assert!(said.contains("has been terminated"), "{said}");
        assert!((0.5e9..20e9).contains(&sandbox.info()["duration_ns"].as_f64().unwrap()));
        sandbox.stacks().assert_exact("main;steady");
    }
}

#[test]
fn a_recording_that_cannot_start_says_why_and_spares_the_old_profile() {
    let sandbox = Sandbox::with("split");
    sandbox.record("./split 50");
    let old = std::fs::read(sandbox.path("profile.calor")).unwrap();
    for (arguments, cause) in [
        ("", "nothing to record"),
        ("--html new.html no-such-program", "no-such-program: command not found"),
        ("--engine ptrace no-such-program", "no-such-program: command not found"),
        ("/etc/passwd", "Permission denied"),
        ("-p 4194305", "no process with the id 4194305"),
        ("-o /no/such/folder/x touch ran", "cannot write /no/such/folder/x"),
        ("--html /no/such/folder/x touch ran", "cannot write /no/such/folder/x"),
        ("--html profile.calor touch ran", "the same file"),
        ("--symbol-dir nowhere touch ran", "symbol folder nowhere"),
    ] {
        assert_one_line_failure(&sandbox.output(&format!("calor record {arguments}")), cause);
        assert_eq!(std::fs::read(sandbox.path("profile.calor")).unwrap(), old, "{arguments}");
    }
    assert!(!sandbox.path("ran").exists() && !sandbox.path("new.html").exists());
}

#[test]
fn the_file_holds_no_stack_bytes() {
    let sandbox = Sandbox::with("split");
    crate::sandbox::succeed(sandbox.sh("calor record ./split").env("SECRET", "correct-horse-battery"));
    let file = std::fs::read(sandbox.path("profile.calor")).unwrap();
    let profile = calor_store::read(&file[..]).unwrap();
    assert!(!format!("{profile:?}").contains("correct-horse") && !text(&file).contains("correct-horse"));
    assert!(file.len() < 4000 + 20 * profile.samples.len());
}
