//! Reads the rings: when, and in what order.

use super::copy_size::CopySize;
use super::events::{Events, Family};
use super::totals;
use crate::child::Child;
use crate::engine::{Engine, Losses, jittered};
use crate::pipeline::Pipeline;
use crate::steering::Steering;
use crate::system::now;
use calor_perf_event::{Record, Sampling, Task};
use calor_resolve::Closing;
use nix::poll::{PollFd, PollFlags, ppoll};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

const MS: u64 = 1_000_000;
/// How often the rings are read: while stacks are being joined, while samples flow, and while none do.
/// A timer costs the program nothing, whereas a wake-up by the kernel is an interrupt on its CPU.
const JOINING_INTERVAL: u64 = MS;
const BUSY_INTERVAL: u64 = 8 * MS;
const IDLE_INTERVAL: u64 = 12 * MS;
/// How long the quicker paces last after their cause.
const LINGER: u64 = 100 * MS;
/// The kernel lifts a throttle at its next tick, but says so only when the thread runs again.
const LONGEST_TICK: u64 = 10 * MS;

/// How far the reading of one ring has come.
#[derive(Clone, Copy, Default)]
struct Position {
    /// Records before this were there at the last reading.
    seen: u64,
    throttled_since: Option<u64>,
    /// Whether the ring's first thread has ended, after which `poll` would not wait.
    hung_up: bool,
}

pub(super) struct PerfEngine {
    events: Events,
    sampling: Sampling,
    positions: Vec<Position>,
    opening: Vec<Record<'static>>,
    times: totals::Times,
    losses: Losses,
    steering: Steering,
    copy_size: CopySize,
    last_record: u64,
    refilled: bool,
}

impl PerfEngine {
    /// `opening` goes to the pipeline before anything from the rings.
    pub fn new(
        events: Events,
        sampling: Sampling,
        opening: Vec<Record<'static>>,
        times: totals::Times,
    ) -> Self {
        Self {
            positions: vec![Position::default(); events.channels.len()],
            events,
            sampling,
            opening,
            times,
            losses: Losses::default(),
            steering: Steering::new(),
            copy_size: CopySize::new(),
            last_record: now(),
            refilled: false,
        }
    }

    /// Hands over the records of all rings up to `until`, oldest first. A record that another depends
    /// on, such as a mapping, is in its ring before the other happens, so none is overtaken.
    fn merge(&mut self, pipeline: &mut Pipeline, until: u64) {
        self.opening.drain(..).for_each(|record| pipeline.push(record));
        let heads: Vec<_> = self.events.channels.iter_mut().map(|channel| channel.ring.refresh()).collect();
        self.events.channels.iter().for_each(|channel| channel.ring.warm(64));
        let mut queue: BinaryHeap<_> =
            (0..heads.len()).filter_map(|index| self.next_due(index, until)).collect();
        while let Some(Reverse((time, index))) = queue.pop() {
            self.take(index, time, pipeline);
            self.last_record = until;
            queue.extend(self.next_due(index, until));
        }
        // A ring that fills up again while it is read, twice running, is more than can be kept up with.
        let refilled =
            self.events.channels.iter().any(|channel| channel.has_samples && channel.ring.fullness() > 0.9);
        pipeline.overrun = std::mem::replace(&mut self.refilled, refilled) && refilled;
        self.positions.iter_mut().zip(heads).for_each(|(position, head)| position.seen = head);
    }

    fn next_due(&mut self, index: usize, until: u64) -> Option<Reverse<(u64, usize)>> {
        let channel = &mut self.events.channels[index];
        let time = channel.layout.time(channel.ring.peek()?).unwrap_or(0);
        // In a time namespace our clock may lag the kernel's for good.
        (time <= until || channel.ring.position() < self.positions[index].seen)
            .then_some(Reverse((time, index)))
    }

    fn take(&mut self, index: usize, time: u64, pipeline: &mut Pipeline) {
        let channel = &mut self.events.channels[index];
        let lost = if channel.has_samples { &mut self.losses.samples } else { &mut self.losses.records };
        match channel.ring.peek().map(|bytes| channel.layout.decode(bytes)) {
            Some(Ok(Record::Lost(count))) => *lost += count,
            Some(Ok(Record::Throttle)) => self.positions[index].throttled_since = Some(time),
            Some(Ok(Record::Unthrottle)) => {
                let pause = self.positions[index]
                    .throttled_since
                    .take()
                    .map_or(0, |since| time.saturating_sub(since));
                self.losses.throttled +=
                    (pause.min(LONGEST_TICK) * self.sampling.frequency).div_ceil(1_000_000_000);
            }
            Some(Ok(record)) => {
                if let Record::Sample(sample) = &record {
                    self.steering.note_sample_on(sample.cpu);
                }
                pipeline.push(record);
            }
            _ => *lost += 1,
        }
        channel.ring.advance();
    }
}

impl Engine for PerfEngine {
    fn wait(&mut self, signals: BorrowedFd<'_>, pipeline: &Pipeline) -> bool {
        let time = now();
        let interval = if time.saturating_sub(self.last_record) > LINGER {
            IDLE_INTERVAL
        } else if time.saturating_sub(pipeline.steadiness().last_doubtful_join) > LINGER {
            BUSY_INTERVAL.min(self.events.ring_ns / if self.is_crowded() { 10 } else { 5 })
        } else {
            JOINING_INTERVAL.min(self.events.ring_ns / 5)
        };
        let rings = self.events.families[0].events().zip(&mut self.positions).filter(|(_, at)| !at.hung_up);
        let (mut fds, positions): (Vec<_>, Vec<_>) =
            rings.map(|(event, at)| (PollFd::new(event.as_fd(), PollFlags::POLLIN), at)).unzip();
        fds.push(PollFd::new(signals, PollFlags::POLLIN));
        ppoll(&mut fds, Some(Duration::from_nanos(jittered(interval)).into()), None).ok();
        for (fd, position) in fds.iter().zip(positions) {
            position.hung_up = fd.revents().is_some_and(|flags| flags.contains(PollFlags::POLLHUP));
        }
        fds.last().and_then(PollFd::any).unwrap_or(true)
    }

    fn drain(&mut self, pipeline: &mut Pipeline, child: Option<&mut Child>) {
        child.map(Child::poll);
        self.merge(pipeline, now());
        self.steering.steer();
        if let Some(short) = self.copy_size.decide(pipeline.steadiness()) {
            self.events.use_short_copy(short);
        }
    }

    fn stop(&mut self, pipeline: &mut Pipeline, _: Option<&mut Child>) {
        for family in &self.events.families {
            family.all_samplers().chain([&family.own_total]).for_each(|event| drop(event.disable()));
        }
        self.steering.release();
        self.merge(pipeline, u64::MAX);
        // A ring that stays full never gets the record that says what was lost.
        let families = &self.events.families;
        let lost = |events: &mut dyn Iterator<Item = _>| totals::sum(events).lost;
        self.losses.samples =
            self.losses.samples.max(lost(&mut families.iter().flat_map(Family::all_samplers)));
        self.losses.records =
            self.losses.records.max(lost(&mut families.iter().flat_map(|family| &family.trackers)));
    }

    fn is_crowded(&self) -> bool {
        self.steering.is_crowded()
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn close(&mut self, running: &[Task], losses: Losses) -> Closing {
        let closing = totals::closing(&self.events.families, running, self.sampling, &self.times);
        Closing { lost_samples: losses.samples, throttled_samples: losses.throttled, ..closing }
    }
}
