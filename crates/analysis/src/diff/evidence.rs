//! Whether the runs say anything about the program at all.

use super::run::RunSummary;
use super::sides::Sides;
use crate::units::{percent, share};
use calor_profile::Source;
use std::fmt;

/// A run that lost more of its samples than this may have lost them in one phase of the program.
const MAX_LOST: f64 = 0.1;
/// A shell gives a command that a signal ended this status plus the signal's number.
const SIGNALLED: i32 = 128;
const MAX_SIGNAL: i32 = 64;
const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

/// A run that is no evidence, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Flaw {
    /// The name of the run.
    pub run: String,
    /// What is wrong with it.
    pub reason: Reason,
}

/// Why a run is no evidence.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// Its recorder never wrote the end.
    Unfinished,
    /// A part of its file could not be read.
    Damaged,
    /// A signal with this number ended its command.
    Killed(i32),
    /// Its command had a shell's status for one that cannot be found or run.
    NotRun(i32),
    /// Its command ended with another status than that of other runs.
    Failed {
        /// Its own status.
        status: i32,
        /// That of the others.
        expected: i32,
    },
    /// The recording ended before its command did.
    CutShort,
    /// So many processes went on working after its command and its recording had ended.
    Outlived(u32),
    /// It leaves out its command's children, and another run does not.
    WithoutChildren,
    /// This share of its samples was lost.
    Lost(f64),
    /// It was recorded by another engine or tool than the first run.
    OtherEngine {
        /// Its own engine.
        engine: Source,
        /// That of the first run.
        expected: Source,
    },
}

impl fmt::Display for Flaw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} is no evidence: ", self.run)?;
        match &self.reason {
            Reason::Unfinished => write!(out, "its recording was not finished"),
            Reason::Damaged => write!(out, "its file is damaged or cut short, so samples are missing"),
            Reason::Killed(signal) => write!(out, "its command was killed by signal {signal}"),
            Reason::NotRun(status) => write!(out, "its command could not be found or run (status {status})"),
            Reason::Failed { status, expected } => {
                write!(out, "its command exited with status {status}, and another run's with {expected}")
            }
            Reason::CutShort => write!(
                out,
                "its recording ended before its command, so the work that it did is unknown (--work gives it)"
            ),
            Reason::Outlived(count) => write!(
                out,
                "{count} of its processes outlived its command, so a part of its work may be missing (--wait-all records it)"
            ),
            Reason::WithoutChildren => {
                write!(out, "it was recorded without its command's children, and another run with them")
            }
            Reason::Lost(share) => {
                write!(out, "{} of its samples were lost; a lower -f loses fewer", percent(*share))
            }
            Reason::OtherEngine { engine, expected } => {
                write!(
                    out,
                    "it comes from {engine} and the first run from {expected}, which weigh differently"
                )
            }
        }
    }
}

impl Sides<'_> {
    /// The runs that are no evidence.
    pub fn flaws(&self) -> Vec<Flaw> {
        // A command may fail in every run, as a linter with findings does.
        let mut statuses =
            self.all().filter_map(|run| run.facts.exit_status).filter(|&it| signal_of(it).is_none());
        let expected =
            if statuses.clone().any(|status| status == 0) { 0 } else { statuses.next().unwrap_or(0) };
        let engine = self.all().next().map_or(&Source::Unknown, |run| &run.facts.engine);
        let flaw = |run: &RunSummary| {
            Some(Flaw { run: run.name.clone(), reason: self.reason(run, expected, engine)? })
        };
        self.all().filter_map(flaw).collect()
    }

    pub(super) fn failure_status(&self) -> Option<i32> {
        let status = self.all().next()?.facts.exit_status.filter(|&it| it != 0 && signal_of(it).is_none())?;
        self.all().all(|run| run.facts.exit_status == Some(status)).then_some(status)
    }

    fn reason(&self, run: &RunSummary, expected: i32, engine: &Source) -> Option<Reason> {
        let facts = &run.facts;
        if !facts.finished {
            return Some(Reason::Unfinished);
        } else if run.is_damaged {
            return Some(Reason::Damaged);
        }
        if let Some(status) = facts.exit_status {
            match signal_of(status) {
                // A server ends when it is told to.
                Some(SIGINT | SIGTERM) if self.is_work_known => {}
                Some(signal) => return Some(Reason::Killed(signal)),
                None if status == 126 || status == 127 => return Some(Reason::NotRun(status)),
                None if status != expected => return Some(Reason::Failed { status, expected }),
                None => {}
            }
        } else if !self.is_work_known && !facts.command.is_empty() && tells_status(run) {
            return Some(Reason::CutShort);
        }
        if facts.survivors > 0 && !self.is_work_known {
            return Some(Reason::Outlived(facts.survivors));
        }
        if facts.without_children && self.all().any(|other| !other.facts.without_children) {
            return Some(Reason::WithoutChildren);
        }
        let lost = share(run.missed, run.samples.saturating_add(run.missed));
        if lost > MAX_LOST {
            return Some(Reason::Lost(lost));
        }
        if facts.engine != *engine {
            return Some(Reason::OtherEngine { engine: facts.engine.clone(), expected: engine.clone() });
        }
        None
    }
}

fn signal_of(status: i32) -> Option<i32> {
    Some(status.saturating_sub(SIGNALLED)).filter(|signal| (1..=MAX_SIGNAL).contains(signal))
}

/// Whether the run would have a status had its command ended. Other tools' files name a command and never do.
fn tells_status(run: &RunSummary) -> bool {
    run.facts.engine.is_recorder()
}
