//! The program, the user's files and the user's secrets are as they would be without Calor.

mod files;
mod heap;
mod names;
mod node;
mod real_programs;
mod secrets;
mod signals;
mod statuses;

use crate::sandbox::Sandbox;
use std::os::unix::fs::PermissionsExt;

/// The ways of running a command under Calor, each as the words before it.
const MODES: [&str; 7] = [
    "calor record --",
    "calor record --engine ptrace --",
    "calor record --heap --",
    "calor record --every 1 --",
    "calor record --toggle-signal RTMIN --",
    "calor hotspot -l 2 --",
    "calor stat --",
];

fn write(sandbox: &Sandbox, name: &str, text: &str) {
    std::fs::write(sandbox.path(name), text).unwrap();
    std::fs::set_permissions(sandbox.path(name), std::fs::Permissions::from_mode(0o777)).unwrap();
}

fn read(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    std::fs::read(sandbox.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
}

fn mode(sandbox: &Sandbox, name: &str) -> u32 {
    sandbox.path(name).metadata().unwrap_or_else(|cause| panic!("{name}: {cause}")).permissions().mode()
        & 0o777
}

/// The command that a profile is of.
fn command_of(sandbox: &Sandbox, profile: &str) -> String {
    let info: serde_json::Value =
        serde_json::from_str(&sandbox.run(&format!("calor info --json {profile}")).0).unwrap();
    info["command"]
        .as_array()
        .unwrap()
        .iter()
        .map(|word| word.as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}
