//! Counts events, as `perf stat` does.

mod accounting;
mod collector;
mod counters;
mod descendants;

pub use counters::is_countable;

use crate::Reading;
use calor_perf_event::Group;
use calor_target::{
    Cgroup, Control, Error, Order, OrderError, Scope, SignalPolicy, StopReason, Supervisor, SuspendedChild,
    Target,
};
use collector::Collector;
use std::time::Duration;

/// How often to look for what sends no signal: orders, the end of another's process, records in a ring.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_WAIT: Duration = Duration::from_secs(4);

/// What to count, and for how long.
#[derive(Debug)]
pub struct CountConfig {
    /// The processes to count.
    pub target: Target,
    /// The events to count.
    pub events: Vec<Group>,
    /// For the whole system, the control group that each of those counts in, if any of them has one.
    pub cgroups: Vec<Option<Cgroup>>,
    /// Whether each CPU has rows of its own.
    pub per_cpu: bool,
    /// Whether each thread has rows of its own.
    pub per_thread: bool,
    /// When to stop, if the target has not.
    pub duration: Option<Duration>,
    /// How often to send [`CountUpdate::Interval`].
    pub interval: Option<Duration>,
    /// The orders that start and stop it.
    pub control: Option<Control>,
}

impl CountConfig {
    fn starts_paused(&self) -> bool {
        self.control.as_ref().is_some_and(|control| control.paused)
    }
}

/// News from a count in progress.
#[derive(Clone, Debug)]
pub enum CountUpdate {
    /// The counters run: from the start, or since the order to start.
    Counting,
    /// It has hold of its target, and takes orders.
    Ready,
    /// The counts so far.
    Interval(Reading),
}

/// A finished count.
#[derive(Debug)]
pub struct Counted {
    /// The counts.
    pub reading: Reading,
    /// What the kernel gave for each event that was opened, a line each.
    pub details: Vec<String>,
    /// The command's status as a shell gives it, if it ended by itself.
    pub exit_status: Option<i32>,
    /// Whether a signal asked for an end, even if the command was left to obey.
    pub was_interrupted: bool,
}

/// Counts until the target ends, the time is up or a signal says so. No other thread may be running yet, unless
/// it blocks all signals.
pub fn count(config: &CountConfig, mut on_update: impl FnMut(CountUpdate)) -> Result<Counted, Error> {
    let has_command = !config.target.command.is_empty();
    let mut supervisor = Supervisor::new(SignalPolicy { has_command, ..SignalPolicy::default() })?;
    let suspended =
        if has_command { Some(supervisor.launcher().fork(&config.target.command)?) } else { None };
    let scope = match &config.target.scope {
        Scope::Running(running) => Scope::Running(running.checked()?),
        other => other.clone(),
    };
    let mut collector = Collector::open(config, &scope, suspended.as_ref().map(SuspendedChild::pid))?;
    if !config.starts_paused() {
        collector.start();
    }
    if let Some(suspended) = suspended {
        supervisor.adopt(suspended.release()?);
    }
    if !config.starts_paused() {
        on_update(CountUpdate::Counting);
    }
    on_update(CountUpdate::Ready);

    let reason = run(config, &scope, &mut supervisor, &mut collector, &mut on_update);
    log::info!(target: "Stat", "ending: {reason:?}");
    let exit_status = supervisor.exit_status();
    collector.stop();
    let reading = collector.read(exit_status.is_some());
    supervisor.terminate();
    let was_interrupted = supervisor.has_stop_request() || supervisor.has_hang_up();
    Ok(Counted { reading, details: collector.details(), exit_status, was_interrupted })
}

fn run(
    config: &CountConfig,
    scope: &Scope,
    supervisor: &mut Supervisor,
    collector: &mut Collector<'_>,
    on_update: &mut impl FnMut(CountUpdate),
) -> StopReason {
    let liveness = if let Scope::Running(running) = scope { Some(running.liveness()) } else { None };
    let must_poll = config.control.is_some() || *scope != Scope::Command || collector.needs_polling();
    let max_wait = if must_poll { POLL_INTERVAL } else { MAX_WAIT };
    let duration = config.duration.unwrap_or(Duration::MAX);
    let mut next_interval = config.interval.unwrap_or(Duration::MAX);
    loop {
        let until_due = next_interval.min(duration).saturating_sub(collector.elapsed());
        let has_signal = supervisor.wait(until_due.min(max_wait));
        let elapsed = collector.elapsed();
        // Before the command is reaped, while it is still in /proc.
        collector.poll(has_signal);
        supervisor.reap();
        let is_ordered_to_stop = obey(config, collector, on_update);
        if supervisor.exit_status().is_some() {
            return StopReason::TargetEnded;
        } else if let Some(reason) = supervisor.stop_reason() {
            return reason;
        } else if is_ordered_to_stop {
            return StopReason::Ordered;
        } else if elapsed >= duration {
            return StopReason::Duration;
        } else if liveness.as_ref().is_some_and(|liveness| !liveness.is_alive()) {
            return StopReason::TargetEnded;
        }
        if let Some(interval) = config.interval
            && elapsed >= next_interval
        {
            while next_interval <= elapsed {
                next_interval += interval;
            }
            on_update(CountUpdate::Interval(collector.read(false)));
        }
    }
}

/// Carries out the orders that have come. True if one says to stop.
fn obey(
    config: &CountConfig,
    collector: &mut Collector<'_>,
    on_update: &mut impl FnMut(CountUpdate),
) -> bool {
    let Some(control) = &config.control else { return false };
    let mut must_stop = false;
    for (order, reply) in control.orders.try_iter() {
        let mut result = Ok(());
        match order {
            Order::Resume => {
                collector.start();
                on_update(CountUpdate::Counting);
            }
            Order::Stop => must_stop = true,
            Order::Pause | Order::Save(_) => result = Err(OrderError::NotForCounts),
        }
        reply.send(result).ok();
    }
    must_stop
}
