//! Crash reports.

use crate::{line, with_cases};
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// How the case ended, and its reports.
fn crash(how: &str) -> (ExitStatus, Vec<String>) {
    let sandbox = with_cases();
    let status = sandbox.output(&line(&format!("crash {how}"))).status;
    let reports = sandbox.path("out/crash").read_dir().unwrap();
    (status, reports.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()).collect())
}

#[track_caller]
fn assert_dies(how: &str, signal: Signal, parts: &[&str]) {
    let (status, reports) = crash(how);
    assert_eq!((status.signal(), reports.len()), (Some(signal as i32), 1), "{reports:?}");
    let rest = parts.iter().try_fold(&*reports[0], |rest, part| Some(rest.split_once(part)?.1));
    assert!(rest.is_some(), "expected {parts:?} in {:.3000}", reports[0]);
}

#[test]
fn a_fault_is_reported_with_the_threads_text_and_names_and_still_kills() {
    let start = [
        "SIGSEGV, code 1, address 0x0000000000000018\nLastFatalMessage: order 17\\n\\u{1b}[2J\nBacktrace:\n#00 pc ",
    ];
    assert_dies(
        "",
        Signal::SIGSEGV,
        &[start[0], "/hidebug(stumble+", "#01 ", "(crash", "(main+", "(_start+"],
    );
    assert_dies("sent", Signal::SIGBUS, &["SIGBUS", "(crash"]);
    assert_dies("dangling", Signal::SIGSEGV, &["LastFatalMessage: (unreadable)", "(stumble+"]);
}

#[test]
fn an_abort_within_malloc_on_a_damaged_heap_is_still_named() {
    let rows = "):\n+0x000: 1122334455667788 0000000000000002 0000000000000003 0000000000000004\n+0x020: ";
    assert_dies(
        "heap",
        Signal::SIGABRT,
        &["ExtraCrashInfo(Memory start address ", rows, "ff\nBacktrace", "(abort+", "(main+"],
    );
}

#[test]
fn a_stack_overflow_is_reported() {
    assert_dies("overflow", Signal::SIGSEGV, &["order 17", "#1000 ", "(overflow+", "[cut]"]);
}

#[test]
fn an_earlier_handler_still_decides_and_a_fault_that_it_mends_leaves_no_report() {
    let (status, reports) = crash("handled");
    assert!(
        status.code() == Some(42) && reports.len() == 1 && reports[0].contains("(stumble+"),
        "{status} {reports:?}"
    );
    let (status, reports) = crash("survived");
    assert!(status.success() && reports.is_empty(), "{status} {reports:?}");
    assert_dies("later", Signal::SIGSEGV, &["address 0x0000000000000018", "(stumble+"]);
}
