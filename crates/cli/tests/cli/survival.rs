//! What reached the disk opens, whatever happened next.

use crate::sandbox::{Running, Sandbox, text};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

#[test]
fn a_killed_recorder_leaves_a_profile_that_opens_with_a_warning() {
    let sandbox = Sandbox::with("threads");
    let process = Running::when_ready(&mut sandbox.sh("./threads serve"));
    let calor = Running(sandbox.sh(&format!("calor record -p {}", process.pid())).spawn().unwrap());
    sandbox.wait_for_samples();
    drop(calor);
    sandbox.stacks().assert_exact("main;steady");
    assert_eq!(sandbox.info()["finished"], false);
    for command in ["report", "export --format folded", "info --json"] {
        assert!(
            sandbox.run(&format!("calor {command}")).1.contains("warning: The recording was not finished")
        );
    }
}

#[test]
fn a_full_disk_keeps_what_was_written_and_lets_the_command_finish() {
    let sandbox = Sandbox::with("split");
    sandbox.record("./split 2000");
    // Blocks of 512 bytes: room for two segments or so.
    let blocks = std::fs::metadata(sandbox.path("profile.calor")).unwrap().len() / 512;
    let output =
        sandbox.output(&format!("ulimit -f {blocks} && calor record sh -c './split 5000; echo finished'"));
    assert_eq!((text(&output.stdout), output.status.code()), ("finished\n".into(), Some(1)));
    assert!(text(&output.stderr).contains("cannot write profile.calor"), "{}", text(&output.stderr));
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
    assert!(sandbox.run("calor info").0.contains("not finished"));

    let output = sandbox.output("calor record -o /dev/full true");
    assert!(!output.status.success() && text(&output.stderr).contains("No space left"));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let sandbox = Sandbox::with("recursion");
    sandbox.record("./recursion 5000 16 300 1");
    let mut calor = sandbox
        .sh("calor export --format folded")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(calor.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let output = calor.wait_with_output().unwrap();
    assert!(output.status.success() && !text(&output.stderr).contains("pipe"), "{}", text(&output.stderr));
}
