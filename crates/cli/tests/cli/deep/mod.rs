//! Stacks that the kernel's copy does not hold, and what reading them does to the program.

mod bpf;
mod true_frames;
mod unnoticed;

use crate::sandbox::{Sandbox, Stacks, is_root, succeed};
use std::process::Command;

/// The ways in which a recording can come about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    User,
    Root,
    RootWithoutBpf,
    WithoutPerf,
}

impl Way {
    /// Those that are possible here.
    fn all(sandbox: &Sandbox) -> Vec<Self> {
        sandbox.cc("without_perf.c", "without_perf", "");
        sandbox.cc("without_perf.c", "without_bpf", "-DREFUSED=SYS_bpf");
        let has_perf = !sandbox.lacks_perf_events();
        let is_root = has_perf && is_root();
        let ways = [
            (Self::User, has_perf),
            (Self::Root, is_root),
            (Self::RootWithoutBpf, is_root),
            (Self::WithoutPerf, true),
        ];
        ways.into_iter().filter_map(|(way, is_possible)| is_possible.then_some(way)).collect()
    }

    /// Those in which a deep thread is traced on any kernel.
    fn tracing(sandbox: &Sandbox) -> Vec<Self> {
        Self::all(sandbox).into_iter().filter(|&way| way != Self::Root).collect()
    }

    /// `calor record ARGUMENTS`. Root's profile is for root alone, so the last one is removed.
    fn record(self, sandbox: &Sandbox, arguments: &str) -> Command {
        sandbox.setup("rm -f profile.calor profile.calor.old");
        match self {
            Self::User => sandbox.sh(&format!("calor record {arguments}")),
            Self::Root => sandbox.as_anyone(&format!("calor record {arguments}")),
            Self::RootWithoutBpf => sandbox.as_anyone(&format!("./without_bpf calor record {arguments}")),
            Self::WithoutPerf => sandbox.sh(&format!("./without_perf calor record {arguments}")),
        }
    }

    /// The stacks of three recordings together. A traced thread is stopped about 100 times in one, which leaves a
    /// share with a standard error of 5 points.
    fn three_runs(self, sandbox: &Sandbox, arguments: &str) -> Stacks {
        let files = ["1.calor", "2.calor", "3.calor"];
        for file in files {
            self.run(sandbox, arguments);
            sandbox.setup(&format!("mv -f profile.calor {file} && chmod a+r {file}"));
        }
        sandbox.folded(&files.join(" "))
    }

    /// Records a command that must succeed, and returns its output.
    fn run(self, sandbox: &Sandbox, arguments: &str) -> String {
        succeed(&mut self.record(sandbox, arguments)).0
    }
}
