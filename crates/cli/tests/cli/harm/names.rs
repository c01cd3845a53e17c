use crate::sandbox::{Running, Sandbox, wait_until};
use std::io::Write;
use std::process::Stdio;

#[test]
fn a_perf_map_from_before_the_process_started_names_nothing() {
    let sandbox = Sandbox::with("generated");
    for (age, is_named) in [(0, true), (30, false)] {
        for flags in ["", "--disable-unwind"] {
            sandbox.setup("rm -f profile.calor");
            let mut process =
                Running::when_ready(sandbox.sh(&format!("./generated {age}")).stdin(Stdio::piped()));
            let line = format!("calor record -q {flags} -p {}", process.pid());
            let mut calor = Running(sandbox.sh(&line).spawn().unwrap());
            wait_until("it records", || {
                sandbox.path("profile.calor").metadata().is_ok_and(|file| file.len() > 0)
            });
            process.0.stdin.take().unwrap().write_all(b"go").unwrap();
            assert!(calor.0.wait().unwrap().success());
            let stacks = sandbox.stacks();
            std::fs::remove_file(format!("/tmp/perf-{}.map", process.pid())).unwrap();
            let expected = if is_named { "named_by_the_map" } else { "[anonymous code]" };
            assert!(stacks.share_under(expected) > 0.5, "{age} {flags}\n{stacks}");
        }
    }
}
