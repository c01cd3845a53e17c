//! Stacks that the kernel's copy does not hold, and what reading them does to the program.

mod true_frames;
mod unnoticed;

use crate::sandbox::{Sandbox, is_root, succeed};
use std::process::Command;

/// The ways in which a recording can come about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    User,
    Root,
    WithoutPerf,
}

impl Way {
    /// Those that are possible here.
    fn all(sandbox: &Sandbox) -> Vec<Self> {
        sandbox.cc("without_perf.c", "without_perf", "");
        let has_perf = !sandbox.lacks_perf_events();
        let ways = [(Self::User, has_perf), (Self::Root, has_perf && is_root()), (Self::WithoutPerf, true)];
        ways.into_iter().filter_map(|(way, is_possible)| is_possible.then_some(way)).collect()
    }

    /// `calor record ARGUMENTS`. Root's profile is for root alone, so the last one is removed.
    fn record(self, sandbox: &Sandbox, arguments: &str) -> Command {
        sandbox.setup("rm -f profile.calor profile.calor.old");
        match self {
            Self::User => sandbox.sh(&format!("calor record {arguments}")),
            Self::Root => sandbox.as_anyone(&format!("calor record {arguments}")),
            Self::WithoutPerf => sandbox.sh(&format!("./without_perf calor record {arguments}")),
        }
    }

    /// Records a command that must succeed, and returns its output.
    fn run(self, sandbox: &Sandbox, arguments: &str) -> String {
        succeed(&mut self.record(sandbox, arguments)).0
    }
}
