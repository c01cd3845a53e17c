//! Both tools' stacks in one form, so that they are judged by one rule.

use crate::run::{Bench, words};
use anyhow::Result;
use std::time::Duration;

/// Stacks as `root;leaf`, each with its number of samples.
pub struct Stacks(Vec<(String, u64)>);

impl Stacks {
    /// The stacks of Calor's last recording.
    pub fn of_calor(bench: &Bench) -> Result<Self> {
        Ok(Self::parse(&bench.output(&bench.calor(&["export", "--format=folded", "--weight=samples"]))?))
    }

    pub fn parse(folded: &str) -> Self {
        let stack = |line: &str| {
            line.rsplit_once(' ').and_then(|(stack, count)| Some((stack.into(), count.parse().ok()?)))
        };
        Self(folded.lines().filter_map(stack).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(stack, count)| (stack.as_str(), *count))
    }

    /// The stacks of perf's last recording, and how long it took to unwind and print them.
    pub fn of_perf(bench: &Bench) -> Result<(Self, Duration)> {
        let (text, time) = bench.timed(&words(&[
            "perf",
            "script",
            "--no-inline",
            "--max-stack=1024",
            "-F",
            "comm,ip,sym",
        ]))?;
        let stack = |sample: &str| {
            let names = sample.lines().skip(1).filter_map(|line| Some(line.trim().split_once(' ')?.1));
            (names.collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join(";"), 1)
        };
        Ok((Self(text.split_terminator("\n\n").map(stack).collect()), time))
    }

    pub fn count(&self, test: impl Fn(&str) -> bool) -> u64 {
        self.0.iter().filter(|(stack, _)| test(stack)).map(|(_, count)| count).sum()
    }

    /// The percentage of samples that pass a test.
    pub fn percent(&self, test: impl Fn(&str) -> bool) -> f64 {
        100.0 * self.count(test) as f64 / self.count(|_| true) as f64
    }

    /// The percentage that have glibc's start of a program or a thread among their outermost frames. In a
    /// stripped program `_start` itself has no name.
    pub fn percent_whole(&self) -> f64 {
        // perf often stops at `__libc_start_call_main`, which loses nothing of the program's own frames.
        let starts = ["_start", "_dl_start", "__libc_start_", "start_thread", "clone"];
        let is_start = |name: &str| starts.iter().any(|start| name.starts_with(start));
        self.percent(|stack| !stack.starts_with("[cut]") && stack.split(';').take(3).any(is_start))
    }
}
