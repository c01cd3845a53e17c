//! Reads the records of all rings in the order of their times.

use super::dispatch::Dispatcher;
use super::events::{Events, MappedRing};
use super::plan::RingKind;
use super::read_ahead::{self, Entry, RingToRead};
use super::stopper::TimedRecord;
use crate::engine::losses::Losses;
use crate::engine::sink::{ProcessEvent, RecordSink};
use crate::system::now;
use calor_perf_event::{PerfRecord, PerfSample};
use nix::poll::{PollFd, PollFlags, ppoll};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// The kernel lifts a throttle at its next tick, but says so only when the thread runs again.
const MAX_TICK_NS: u64 = 10_000_000;

/// How far the reading of one ring has come.
#[derive(Default)]
struct Position {
    /// Copies of records that have left the ring, and are due before those that are still in it.
    ahead: VecDeque<Entry<'static>>,
    /// Records before this were there at the last reading.
    seen: u64,
    throttled_since: Option<u64>,
    /// Whether the ring's first thread has ended, after which `poll` would not wait.
    hung_up: bool,
}

/// How a merge went.
#[derive(Clone, Copy)]
pub(super) struct Merged {
    pub had_records: bool,
    /// False if it gave up at its deadline.
    pub is_complete: bool,
}

pub(super) struct RingMerger {
    pub events: Events,
    pub losses: Losses,
    /// The records of stops, until the rings have been read up to their times.
    pub stops: VecDeque<TimedRecord>,
    /// One for each ring.
    positions: Vec<Position>,
    /// The full frequency of the first event.
    frequency: u64,
    /// How many merges in a row have ended with a ring that had filled up again meanwhile.
    refills: u32,
}

impl RingMerger {
    pub fn new(events: Events, frequency: u64) -> Self {
        let positions = events.rings.iter().map(|_| Position::default()).collect();
        Self { events, losses: Losses::default(), stops: VecDeque::new(), positions, frequency, refills: 0 }
    }

    /// Sleeps until a ring passes its watermark or the time is up. Returns true if `signals` may be readable.
    pub fn wait(&mut self, signals: BorrowedFd<'_>, timeout_ns: u64) -> bool {
        let rings = self.events.owners().zip(&mut self.positions).filter(|(_, position)| !position.hung_up);
        let (mut fds, positions): (Vec<_>, Vec<_>) =
            rings.map(|(event, position)| (PollFd::new(event.as_fd(), PollFlags::POLLIN), position)).unzip();
        fds.push(PollFd::new(signals, PollFlags::POLLIN));
        ppoll(&mut fds, Some(Duration::from_nanos(timeout_ns).into()), None).ok();
        for (fd, position) in fds.iter().zip(positions) {
            position.hung_up = fd.revents().is_some_and(|flags| flags.contains(PollFlags::POLLHUP));
        }
        fds.last().and_then(PollFd::any).unwrap_or(true)
    }

    /// The unread share of the fullest ring of samples, from 0 to 1.
    pub fn fullness(&self) -> f64 {
        let rings = self.events.rings.iter().filter(|mapped| mapped.kind == RingKind::Samples);
        rings.map(|mapped| mapped.ring.fullness()).fold(0.0, f64::max)
    }

    /// Whether the rings fill faster than they are read.
    pub fn is_overrun(&self) -> bool {
        self.refills >= 2
    }

    /// Hands over the records of all rings up to `until`, oldest first, but gives up at `deadline`. A record that
    /// another depends on, such as a mapping, is in its ring before the other happens, so none is overtaken.
    pub fn merge(
        &mut self,
        until: u64,
        deadline: Option<u64>,
        dispatcher: &mut Dispatcher,
        sink: &mut dyn RecordSink,
    ) -> Merged {
        let heads: Vec<_> = self.events.rings.iter_mut().map(|mapped| mapped.ring.refresh()).collect();
        if deadline.is_none() {
            self.read_ahead(until, sink.feedback().unwinders);
        }
        for mapped in &self.events.rings {
            mapped.ring.prefetch(64);
        }
        let mut queue: BinaryHeap<_> =
            (0..heads.len()).filter_map(|index| self.next_due(index, until)).collect();
        let had_records = !queue.is_empty();
        while let Some(Reverse((time, index))) = queue.pop() {
            self.take_stops(time, sink);
            self.take(index, dispatcher, sink);
            if deadline.is_some_and(|deadline| now() > deadline) {
                return Merged { had_records, is_complete: false };
            }
            queue.extend(self.next_due(index, until));
        }
        self.take_stops(until, sink);
        // The last merge has no limit, and vouches for nothing that comes after it.
        if until != u64::MAX {
            sink.follow(ProcessEvent::CaughtUp(until));
        }
        self.refills = if self.fullness() > 0.9 { self.refills.saturating_add(1) } else { 0 };
        for (position, head) in self.positions.iter_mut().zip(heads) {
            position.seen = head;
        }
        Merged { had_records, is_complete: true }
    }

    /// To be called after the last merge. A ring that stays full never gets the record that says what was lost. The
    /// events' own count is only the second choice, because it includes ticks of a late timer that no sample took over.
    pub fn count_hidden_losses(&mut self) {
        let lost_in = |kind| {
            let is_unsure = self.events.rings.iter().any(|it| it.kind == kind && it.ring.may_hide_losses());
            if is_unsure { self.events.total(|role| role.ring_kind() == Some(kind)).lost } else { 0 }
        };
        let Losses { samples, records, switches, .. } = &mut self.losses;
        *samples = lost_in(RingKind::Samples).max(*samples);
        *records = (lost_in(RingKind::Changes) + lost_in(RingKind::Totals)).max(*records);
        *switches = lost_in(RingKind::Switches).max(*switches);
    }

    fn take_stops(&mut self, until: u64, sink: &mut dyn RecordSink) {
        while let Some(stop) = self.stops.pop_front_if(|stop| stop.time <= until) {
            sink.push(stop.record);
        }
    }

    fn read_ahead(&mut self, until: u64, threads: usize) {
        let Events { rings, sources, .. } = &mut self.events;
        let mut to_read = Vec::new();
        for (MappedRing { ring, layout, .. }, position) in rings.iter_mut().zip(&mut self.positions) {
            to_read.push(RingToRead {
                ring,
                layout: *layout,
                seen: position.seen,
                entries: &mut position.ahead,
            });
        }
        read_ahead::read_ahead(&mut to_read, until, threads, &|id| Some(sources.get(&id)?.layout));
    }

    fn next_due(&mut self, index: usize, until: u64) -> Option<Reverse<(u64, usize)>> {
        let (mapped, position) = (&mut self.events.rings[index], &self.positions[index]);
        let time = match position.ahead.front() {
            Some(entry) => entry.time,
            None => read_ahead::next_due(&mut mapped.ring, mapped.layout, position.seen, until)?,
        };
        Some(Reverse((time, index)))
    }

    fn take(&mut self, index: usize, dispatcher: &mut Dispatcher, sink: &mut dyn RecordSink) {
        let Events { rings, sources, .. } = &mut self.events;
        let (MappedRing { ring, layout, kind, .. }, ahead) =
            (&mut rings[index], &mut self.positions[index].ahead);
        let (kind, is_in_ring) = (*kind, ahead.is_empty());
        let entry = ahead
            .pop_front()
            .or_else(|| Some(Entry::decode(ring.peek()?, *layout, |id| Some(sources.get(&id)?.layout))));
        let Some(Entry { time, id, record }) = entry else { return };
        match record {
            Some(PerfRecord::Sample(mut sample)) => {
                if let Some(source) = id.and_then(|id| sources.get_mut(&id)) {
                    sample =
                        PerfSample { event: source.event, period: source.weigh(sample.period), ..sample };
                }
                dispatcher.sample(sample, kind, sink);
            }
            Some(PerfRecord::Lost(count)) => {
                self.count_lost(kind, count);
                if kind == RingKind::Changes {
                    sink.follow(ProcessEvent::Lost);
                } else if kind == RingKind::Switches {
                    dispatcher.followed.clocks.lost_switches();
                }
                if matches!(kind, RingKind::Switches | RingKind::Turns) {
                    dispatcher.followed.turns.lost_switches();
                }
            }
            Some(PerfRecord::Throttle) => self.positions[index].throttled_since = Some(time),
            Some(PerfRecord::Unthrottle) => {
                let since = self.positions[index].throttled_since.take().unwrap_or(time);
                let pause_ns = time.saturating_sub(since).min(MAX_TICK_NS);
                self.losses.throttled += (pause_ns * self.frequency).div_ceil(1_000_000_000);
            }
            Some(record) => {
                let record = record.into_owned();
                dispatcher.other(record, time, &self.events, sink);
            }
            None => self.count_lost(kind, 1),
        }
        if is_in_ring {
            self.events.rings[index].ring.advance();
        }
    }

    fn count_lost(&mut self, kind: RingKind, count: u64) {
        match kind {
            RingKind::Samples => self.losses.samples += count,
            RingKind::Changes | RingKind::Totals => self.losses.records += count,
            RingKind::Switches => self.losses.switches += count,
            // The wait is still there, with a cut stack or without its waker.
            RingKind::SwitchSamples | RingKind::Wakeups => {}
            // The time is still there, under unknown threads.
            RingKind::Turns => {}
        }
    }
}
