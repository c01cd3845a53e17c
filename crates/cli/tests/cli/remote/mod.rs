//! Other machines: a real sshd on loopback, and stand-ins for an OpenHarmony device and a debuginfod server.

mod arkts;
mod arkts_server;
mod debuginfod;
mod hdc;
mod ssh;

use crate::sandbox::{Sandbox, wait_until};

fn wait_for_file(sandbox: &Sandbox, name: &str) -> String {
    let read = || std::fs::read_to_string(sandbox.path(name)).unwrap_or_default();
    wait_until(name, || read().ends_with('\n'));
    read().trim().into()
}

fn wait_for_end(pid: &str) {
    let is_running =
        || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    wait_until("the far process has ended", || !is_running());
}
