//! What `calor hotspot` leaves when it does not get to its report.

use super::info;
use crate::sandbox::{Running, Sandbox, wait_until};
use nix::sys::signal::Signal;

#[test]
fn a_killed_recorder_leaves_its_profile() {
    let sandbox = Sandbox::with("phases");
    let program = Running::when_ready(&mut sandbox.sh("./phases"));
    for (flags, file) in [("", "profile.calor"), ("--package", "hotspot.tar.tmp")] {
        let calor =
            Running(sandbox.sh(&format!("calor hotspot {flags} -p {}", program.pid())).spawn().unwrap());
        wait_until("samples are on disk", || {
            crate::sandbox::text(&sandbox.output(&format!("calor report {file}")).stdout).contains("first")
        });
        drop(calor);
        assert!(
            info(&sandbox, file)["finished"] == false && sandbox.folded(file).under("first") > 0,
            "{flags}"
        );
    }
}

#[test]
fn cancelling_puts_the_old_profile_back() {
    let sandbox = Sandbox::new();
    sandbox.run("calor record true");
    let old = std::fs::read(sandbox.path("profile.calor")).unwrap();
    let mut calor = Running(sandbox.sh("calor hotspot sleep 60 2>said").spawn().unwrap());
    wait_until("the new one is in its place", || sandbox.path("profile.calor.old").exists());
    calor.signal(Signal::SIGQUIT);
    assert_eq!(calor.0.wait().unwrap().code(), Some(131));
    assert_eq!(std::fs::read(sandbox.path("profile.calor")).unwrap(), old);
    assert_eq!(sandbox.setup("ls -A | grep profile"), "profile.calor\n");
}
