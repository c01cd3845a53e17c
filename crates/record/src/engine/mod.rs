//! The ways of taking samples, behind one interface. Each speaks in the kernel's records.

mod perf;
mod ptrace;

use crate::child::{Child, Inheritance};
use crate::pipeline::Pipeline;
use crate::{EngineChoice, Error, Options, Target, proc};
use calor_perf_event::Task;
use calor_profile::Account;
use calor_resolve::{Closing, Setup};
use calor_unwind::Arch;
use std::os::fd::BorrowedFd;

pub(crate) trait Engine: Send {
    /// Sleeps until there is work, or for 20 ms at most. True if `signals` may be readable.
    fn wait(&mut self, signals: BorrowedFd<'_>, pipeline: &Pipeline) -> bool;

    /// Hands over what has happened, in time order. `child` is given after a signal, and learns if it has ended.
    fn drain(&mut self, pipeline: &mut Pipeline, child: Option<&mut Child>);

    /// Stops sampling, and hands over the rest.
    fn stop(&mut self, pipeline: &mut Pipeline, child: Option<&mut Child>);

    /// Whether the program is using every CPU, so that the next call had better come from a rested thread.
    fn is_crowded(&self) -> bool;

    /// What has been missed so far.
    fn losses(&self) -> Losses;

    /// The final figures, given the threads that have not ended.
    fn close(&mut self, running: &[Task], losses: Losses) -> Closing;
}

/// An engine that is sampling.
pub(crate) struct Started {
    pub engine: Box<dyn Engine>,
    pub child: Option<Child>,
    pub setup: Setup,
    pub name: &'static str,
    pub frequency: u64,
    pub kernel_frames: bool,
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Losses {
    pub samples: u64,
    pub records: u64,
    pub throttled: u64,
}

impl Losses {
    pub fn with_dropped(self, samples: u64) -> Self {
        Self { samples: self.samples + samples, ..self }
    }

    /// The account of what has been missed since `self`, which catches up.
    pub fn advance_to(&mut self, later: Losses) -> Account {
        let earlier = std::mem::replace(self, later);
        Account {
            lost_samples: later.samples - earlier.samples,
            lost_records: later.records - earlier.records,
            throttled_samples: later.throttled - earlier.throttled,
            ..Account::default()
        }
    }
}

/// Starts the command or attaches, with the best engine that is allowed.
pub(crate) fn start(options: &Options, inheritance: &Inheritance<'_>) -> Result<Started, Error> {
    let arch = Arch::HOST.ok_or(Error::Architecture)?;
    let target = match &options.target {
        Target::Processes(ids) => {
            let process = |&id: &u32| {
                proc::task(id).map(|t| t.pid).filter(|&p| proc::is_running(p)).ok_or(Error::NoProcess(id))
            };
            let pids: std::collections::BTreeSet<_> = ids.iter().map(process).collect::<Result<_, _>>()?;
            Target::Processes(pids.into_iter().collect())
        }
        command => command.clone(),
    };
    let by_ptrace = || ptrace::start(arch, &target, options.frequency, inheritance);
    if options.engine == EngineChoice::Ptrace {
        return by_ptrace();
    }
    match perf::start(arch, &target, options.frequency, inheritance) {
        Err(refusal @ Error::Refused { .. }) if options.engine == EngineChoice::Auto => {
            let mut started = by_ptrace().map_err(|error| match error {
                Error::NoPtrace(_) => Error::System(std::io::Error::other(format!("{refusal}. And {error}"))),
                other => other,
            })?;
            started.notices.push(format!("Sampling with ptrace, which slows the program more: {refusal}."));
            Ok(started)
        }
        result => result,
    }
}

/// From half of `interval` to one and a half, so that looks cannot keep step with a program's own rhythm.
fn jittered(interval: u64) -> u64 {
    interval / 2 + fastrand::u64(..=interval)
}
