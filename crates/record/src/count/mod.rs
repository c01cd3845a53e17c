//! Counts events, as `perf stat` does.

mod accounting;
mod counters;
mod descendants;
mod tally;

use crate::child::{Child, Held, Inheritance};
use crate::signals::Signals;
use crate::system::now;
use crate::{Cgroup, Control, Ending, Error, Order, Scope, Target};
use calor_perf_event::Group;
use calor_stat::Reading;
use nix::poll::{PollFd, PollFlags, ppoll};
use std::os::fd::AsFd;
use std::time::Duration;
use tally::Tally;

pub use counters::is_countable;

/// How often to look for what sends no signal: orders, the end of another's process, records in a ring.
const LOOK_EVERY: u64 = 10_000_000;

/// A count's settings.
#[derive(Debug)]
pub struct CountOptions {
    /// Whom to count.
    pub target: Target,
    /// What to count.
    pub events: Vec<Group>,
    /// For the whole system, the control group that each of those counts in, if any of them has one.
    pub cgroups: Vec<Option<Cgroup>>,
    /// Whether each CPU has rows of its own.
    pub per_cpu: bool,
    /// Whether each thread has.
    pub per_thread: bool,
    /// When to stop, if the target has not.
    pub duration: Option<Duration>,
    /// How often to send [`CountUpdate::Interval`].
    pub interval: Option<Duration>,
    /// Who starts and stops it.
    pub control: Option<Control>,
}

/// News from a count in progress.
#[derive(Clone, Debug)]
pub enum CountUpdate {
    /// It has hold of its target, and takes orders.
    Started,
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
    /// Why it ended. It is [`Ending::Signal`] if one asked for that, even if the command was left to obey.
    pub ending: Ending,
}

/// Counts until the target ends, the time is up or a signal says so. As with [`record`](crate::record), no
/// other thread may be running yet.
pub fn count(options: &CountOptions, mut on_update: impl FnMut(CountUpdate)) -> Result<Counted, Error> {
    let mut signals = Signals::block()?;
    if !options.target.command.is_empty() {
        signals.watch_group();
    }
    let inheritance = Inheritance::new(&signals)?;
    let target = &options.target;
    let held = (!target.command.is_empty()).then(|| Held::fork(&target.command, &inheritance)).transpose()?;
    let scope = match &target.scope {
        Scope::Running(running) => Scope::Running(running.checked()?),
        other => other.clone(),
    };
    let mut tally = Tally::open(options, &scope, held.as_ref().map(Held::pid))?;
    let nanoseconds =
        |duration: Option<Duration>| duration.map_or(u64::MAX, |duration| duration.as_nanos() as u64);
    let (duration, interval) = (nanoseconds(options.duration), nanoseconds(options.interval));
    if !options.control.as_ref().is_some_and(|control| control.paused) {
        tally.start();
    }
    let mut child = held.map(Held::release).transpose()?;
    on_update(CountUpdate::Started);

    let must_look = options.control.is_some() || scope != Scope::Command || tally.needs_looks();
    let (mut next_interval, mut signalled) = (interval, false);
    let ending = loop {
        let wait = next_interval.min(duration).saturating_sub(tally.elapsed_ns(now()));
        let wait = Duration::from_nanos(wait.min(if must_look { LOOK_EVERY } else { u32::MAX.into() }));
        let mut fds = [PollFd::new(signals.as_fd(), PollFlags::POLLIN)];
        let has_signal = ppoll(&mut fds, Some(wait.into()), None) != Ok(0);
        for received in std::iter::from_fn(|| signals.next()) {
            signalled |= received.stopping;
            child.iter_mut().for_each(|child| child.pass_on(received));
        }
        let elapsed = tally.elapsed_ns(now());
        // Before the command is waited for, while it is still in /proc.
        tally.look(has_signal);
        child.iter_mut().for_each(Child::poll);
        let mut ordered = false;
        for (order, reply) in options.control.iter().flat_map(|control| control.orders.try_iter()) {
            let is_possible = matches!(order, Order::Resume | Order::Stop);
            (order == Order::Resume).then(|| tally.start());
            ordered |= order == Order::Stop;
            reply
                .send(if is_possible {
                    Ok(())
                } else {
                    Err("a count can only be started and stopped".into())
                })
                .ok();
        }
        match (&child, &scope) {
            (Some(child), _) if child.status().is_some() => break Ending::Target,
            _ if signalled && child.as_ref().is_none_or(Child::is_unwanted) => break Ending::Signal,
            _ if ordered => break Ending::Ordered,
            _ if elapsed >= duration => break Ending::Duration,
            (_, Scope::Running(running)) if !running.is_alive() => break Ending::Target,
            _ => {}
        }
        if elapsed >= next_interval {
            next_interval = (elapsed / interval + 1) * interval;
            on_update(CountUpdate::Interval(tally.read(false)));
        }
    };
    let exit_status = child.as_ref().and_then(Child::status);
    tally.stop();
    let reading = tally.read(exit_status.is_some());
    child.as_mut().map(Child::terminate);
    Ok(Counted {
        reading,
        details: tally.details(),
        exit_status,
        ending: if signalled { Ending::Signal } else { ending },
    })
}
