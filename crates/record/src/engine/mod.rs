//! The ways of taking samples, behind one interface. Each speaks in the resolver's records.

mod clocks;
mod memory;
mod perf;
mod ptrace;
mod tracer;
mod waits;

pub(crate) use perf::probe;

use crate::pipeline::Pipeline;
use crate::{Cgroup, EngineChoice, Error, SamplingConfig, Scope, proc};
use calor_perf_data::Description;
use calor_perf_event::Rate;
use calor_profile::{Account, Event, OFF_CPU, Unit};
use calor_resolve::{Record, Setup};
use calor_target::Error as TargetError;
use calor_target::{Child, Launcher};
use calor_unwind::Arch;
use std::os::fd::BorrowedFd;

const LOST_SWITCHES: &str = "Records of context switches were lost, so the waiting time is too low.";
const UNTRACEABLE: &str = "Some threads could not be sampled without perf events, because they are privileged or \
                           have a debugger. Their time is shown as unsampled.";

pub(crate) trait Engine: Send {
    /// Sleeps until there is work, or for 20 ms at most (90 if unhurried). True if `signals` may be readable.
    fn wait(&mut self, signals: BorrowedFd<'_>, pipeline: &Pipeline) -> bool;

    /// Hands over what has happened, in time order. `child` is given after a signal, and learns if it has ended.
    fn drain(&mut self, pipeline: &mut Pipeline, child: Option<&mut Child>);

    /// Hands over a little of a backlog that is too large for one turn on a crowded CPU. True if there was one.
    fn catch_up(&mut self, _: &mut Pipeline) -> bool {
        false
    }

    /// Takes no more samples for now.
    fn pause(&mut self, pipeline: &mut Pipeline);

    /// Takes samples, if it is not doing so already.
    fn resume(&mut self, pipeline: &mut Pipeline);

    /// Stops sampling, and hands over the rest.
    fn stop(&mut self, pipeline: &mut Pipeline, child: Option<&mut Child>);

    /// How many threads the recorder has to share a CPU with. If any, a call had better come from a rested thread.
    fn rivals(&self) -> u64;

    /// What has been missed so far.
    fn losses(&self) -> Losses;

    /// Tells the ledger what only the engine knows, before a segment ends. If `is_thorough`, a profile ends with
    /// it, and no thread's time may be left for the next.
    fn measure(&mut self, pipeline: &mut Pipeline, is_thorough: bool);

    /// The processes that are followed, and have not been seen to end.
    fn processes(&self) -> Vec<u32>;
}

/// An engine that has hold of its target. After an attach it is still paused.
pub(crate) struct Started {
    pub engine: Box<dyn Engine>,
    pub child: Option<Child>,
    /// What the resolver needs to know before the first sample.
    pub opening: Vec<Record<'static>>,
    pub setup: Setup,
    /// Those of the events, other than waiting time.
    pub descriptions: Vec<Description>,
    pub source: calor_profile::Source,
    /// That of the first event.
    pub rate: Rate,
    pub kernel_frames: bool,
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Losses {
    pub samples: u64,
    pub records: u64,
    pub switches: u64,
    pub throttled: u64,
    /// How often a thread was found to have run while it could not be traced.
    pub untraceable: u64,
    /// The lowest frequency that the engine has gone down to by itself.
    pub lowered_to: Option<u64>,
}

impl Losses {
    pub fn with_dropped(self, samples: u64) -> Self {
        Self { samples: self.samples + samples, ..self }
    }

    /// The account of what has been missed since `self`, which catches up.
    pub fn advance_to(&mut self, later: Losses) -> Account {
        let earlier = std::mem::replace(self, later);
        let mut notes = Vec::new();
        if later.switches > earlier.switches {
            notes.push(LOST_SWITCHES.into());
        }
        if later.untraceable > earlier.untraceable {
            notes.push(UNTRACEABLE.into());
        }
        if let Some(frequency) = later.lowered_to.filter(|_| later.lowered_to != earlier.lowered_to) {
            notes.push(format!(
                "For a while Calor sampled at {frequency} Hz, so as not to lose samples. Each of those weighs more."
            ));
        }
        Account {
            lost_samples: later.samples - earlier.samples,
            lost_records: later.records - earlier.records,
            throttled_samples: later.throttled - earlier.throttled,
            notes: notes.into_iter().map(|note: String| note.into()).collect(),
            ..Account::default()
        }
    }
}

/// Starts the command or attaches, with the best engine that is allowed. The target in `options` becomes
/// the one that is really recorded.
pub(crate) fn start(options: &mut SamplingConfig, launcher: &Launcher) -> Result<Started, Error> {
    let arch = Arch::HOST.ok_or(Error::Architecture)?;
    let mut notices = Vec::new();
    // These record other people's programs, or are left on.
    let is_hands_off = matches!(options.target.scope, Scope::System(_)) || options.low_overhead;
    options.may_trace &= !is_hands_off;
    match &options.target.scope {
        Scope::Running(running) => options.target.scope = Scope::Running(running.checked()?),
        Scope::System(cgroup)
            if options.engine == EngineChoice::Ptrace
                || !calor_target::perf_access::may_see_everyone(&proc::online_cpus()?) =>
        {
            let members = cgroup.as_ref().map(Cgroup::members).filter(|members| !members.pids.is_empty());
            options.target.scope = Scope::Running(members.ok_or(Error::Target(TargetError::SystemWide))?);
            notices.push("Recording the cgroup's present processes and what they start. Only root sees those that join later.".into());
        }
        _ => {}
    }
    let by_ptrace = || ptrace::start(arch, options, launcher);
    let mut started = match (options.engine, calor_target::perf_access::check_allowed()) {
        (EngineChoice::Ptrace, _) => by_ptrace()?,
        (EngineChoice::Auto, Err(refusal)) if is_hands_off => {
            let cure = "-G and --every trace a program only if you give --engine ptrace";
            return Err(Error::System(std::io::Error::other(format!("{refusal}. {cure}"))));
        }
        (EngineChoice::Auto, Err(refusal)) => {
            let mut started = by_ptrace().map_err(|error| match error {
                Error::NoPtrace(_) | Error::NeedsPerfEvents(_) => {
                    Error::System(std::io::Error::other(format!("{refusal}. And {error}")))
                }
                other => other,
            })?;
            started.notices.push(format!("Sampling with ptrace, which slows the program more: {refusal}."));
            started
        }
        (_, allowed) => allowed
            .map_err(|refusal| Error::Target(refusal.into()))
            .and_then(|()| perf::start(arch, options, launcher))?,
    };
    started.notices.append(&mut notices);
    Ok(started)
}

/// Whether all the CPU time of a thread that begins during the recording is recorded.
pub(crate) fn sees_all_time(options: &SamplingConfig) -> bool {
    let is_whole = !matches!(&options.target.scope, Scope::Running(running) if !running.tids.is_empty());
    is_whole && options.target.cpus.is_empty() && options.target.inherit && !options.may_pause
}

/// What both engines tell the resolver.
fn setup(arch: Arch, options: &SamplingConfig, mut events: Vec<Event>) -> Setup {
    let waits = options.off_cpu.then_some(events.len());
    events.extend(waits.map(|_| Event::new(OFF_CPU, Unit::Nanoseconds)));
    Setup {
        waits,
        kernel_frames: options.kernel_frames,
        excluded: options.excluded.clone(),
        ..Setup::new(arch, events)
    }
}

/// From half of `interval` to one and a half, so that looks cannot keep step with a program's own rhythm.
fn jittered(interval: u64) -> u64 {
    interval / 2 + fastrand::u64(..=interval)
}
