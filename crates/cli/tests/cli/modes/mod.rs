//! The ways of recording go together, and all of them end alike.

mod combinations;
mod ending;
mod hotspot;
mod untimed;

use crate::sandbox::{Running, Sandbox, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

/// A recorder whose standard error goes to the file `said`, and its standard output to `printed`.
struct Recorder<'a> {
    sandbox: &'a Sandbox,
    process: Running,
}

impl<'a> Recorder<'a> {
    /// Starts a line that has `--toggle-signal USR2`, and returns when it waits for that.
    fn ready(sandbox: &'a Sandbox, line: &str) -> Self {
        sandbox.setup("rm -f said");
        let process = Running(sandbox.sh(&format!("{line} 2>said >printed")).spawn().unwrap());
        let recorder = Self { sandbox, process };
        recorder.wait_for("ready.", 1);
        recorder
    }

    fn wait_for(&self, words: &str, times: usize) {
        let said = || std::fs::read_to_string(self.sandbox.path("said")).unwrap_or_default();
        wait_until(&format!("it says {words:?}"), || said().matches(words).count() >= times);
    }

    fn trigger(&self) {
        self.process.signal(Signal::SIGUSR2);
    }

    fn stop(mut self) {
        self.process.signal(Signal::SIGTERM);
        assert!(self.process.0.wait().unwrap().success(), "{}", self.sandbox.setup("cat said"));
    }
}

fn info(sandbox: &Sandbox, file: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("calor info --json {file}")).0).unwrap()
}

fn files_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    sandbox.setup(&format!("ls -A {folder}")).lines().map(|name| format!("{folder}/{name}")).collect()
}
