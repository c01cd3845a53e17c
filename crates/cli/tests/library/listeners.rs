//! Dump listeners and `calor memdump`.

use crate::sandbox::{Running, assert_one_line_failure, is_root, skipped_unless, succeed, text};
use crate::{line, run, with_cases};

#[test]
fn memdump_calls_the_listeners_and_says_what_went_wrong() {
    let sandbox = with_cases();
    let process = Running::when_ready(&mut sandbox.sh(&line("listeners")));
    let memdump = |options: &str| format!("calor memdump -p {} {options}", process.pid());
    assert_eq!(sandbox.run(&memdump("")).0, "cache: 2 0 \npool\n");
    sandbox.run(&memdump("--listener cache --action gc --arg 'big ones' -o dump"));
    assert_eq!(sandbox.setup("cat dump"), "cache: 1 0 big ones\n");
    assert_eq!(
        succeed(&mut sandbox.as_anyone(&memdump("--action nothing --timeout 100"))).0,
        "cache: 0 0 \npool\n"
    );

    let failed = sandbox.output(&memdump("--arg fail"));
    assert!(!failed.status.success() && text(&failed.stderr).contains("have failed: pool\n"));
    assert_one_line_failure(&sandbox.output(&memdump("--listener gone")), "no dump listener named \"gone\"");
    let other = Running::when_ready(&mut sandbox.sh("echo && sleep 600"));
    assert_one_line_failure(
        &sandbox.output(&format!("calor memdump -p {}", other.pid())),
        "registered no dump listener",
    );
    assert_one_line_failure(&sandbox.output("calor memdump -p 4000000000"), "no such process");
}

#[test]
fn a_closed_pipe_does_not_hide_a_listeners_failure() {
    let sandbox = with_cases();
    let process = Running::when_ready(&mut sandbox.sh(&line("listeners")));
    for (options, expected) in [("", 0), ("--arg fail", 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut memdump = sandbox.sh(&format!("calor memdump -p {} {options}", process.pid()));
        let output = memdump.stdout(writer).output().unwrap();
        let said = text(&output.stderr);
        assert!(output.status.code() == Some(expected) && !said.contains("pipe"), "{options}: {said}");
    }
}

#[test]
fn another_user_is_refused() {
    if skipped_unless(is_root(), "root, to be two users") {
        return;
    }
    let sandbox = with_cases();
    let process = Running::when_ready(&mut sandbox.as_anyone(&line("listeners")));
    assert_one_line_failure(
        &sandbox.output(&format!("calor memdump -p {}", process.pid())),
        "only its own user or root",
    );
}

#[test]
fn memory_pressure_asks_for_a_collection_and_then_for_a_snapshot() {
    let sandbox = with_cases();
    run(&sandbox, "listeners pressure");
    assert_eq!(sandbox.setup("cat out/memdump/hidebug-*-cache.dump"), "cache: 2 0 RLIMIT_RSS\n");
}
