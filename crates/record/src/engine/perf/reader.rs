//! Reads the rings: when, and in what order.

use super::deep::DeepStacks;
use super::events::Events;
use super::followed::Followed;
use super::governor::{GEARS, Governor, Load};
use super::plan::{Lane, Role, Wishes};
use super::stopper::Timed;
use super::totals::Totals;
use crate::engine::waits::Waits;
use crate::engine::{Engine, Losses, jittered};
use crate::pipeline::Pipeline;
use crate::steering::Steering;
use crate::system::now;
use crate::{CallStacks, Clock, Scope, proc};
use calor_perf_data::to_input;
use calor_perf_event::{Record, Sample, Task};
use calor_resolve::Usage;
use calor_target::Child;
use calor_unwind::Arch;
use nix::poll::{PollFd, PollFlags, ppoll};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

const MS: u64 = 1_000_000;
/// How often the rings are read: while a prompt look matters, while samples flow, and while none do.
/// A timer costs the program nothing, whereas a wake-up by the kernel is an interrupt on its CPU.
const PROMPT_INTERVAL: u64 = MS;
const BUSY_INTERVAL: u64 = 8 * MS;
const IDLE_INTERVAL: u64 = 12 * MS;
/// A wake-up costs as much as unwinding several samples, so a recording that is not in a hurry has few.
const UNHURRIED_INTERVAL: u64 = 60 * MS;
/// How long the quicker paces last after their cause.
const LINGER: u64 = 100 * MS;
/// A program's first deep stacks are cut until they have been noticed, which matters most in a short run.
const PROMPT_AT_FIRST: u64 = 1000 * MS;
/// With this many rivals for its CPU, a recorder that overruns its time slice waits for longer than a ring lasts. So
/// it reads a backlog in turns.
const MANY_RIVALS: u64 = 8;
const TURN: u64 = MS / 5;
const MOST_CATCH_UPS: u32 = 16;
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

/// What the engine has besides its events.
pub(super) struct Parts {
    pub totals: Totals,
    pub followed: Followed,
    pub deep: DeepStacks,
    pub waits: Option<Waits>,
}

pub(super) struct PerfEngine {
    arch: Arch,
    events: Events,
    clock: Clock,
    frequency: u64,
    positions: Vec<Position>,
    totals: Totals,
    followed: Followed,
    deep: DeepStacks,
    /// The records of stops, until the rings have been read up to their times.
    stops: VecDeque<Timed>,
    expands: bool,
    /// Until when the rings are read promptly, to learn of short copies.
    prompt_until: u64,
    governor: Option<Governor>,
    gear: usize,
    former_gear: usize,
    /// A fork in the middle of a change of gear may inherit the old state, so it is made twice.
    repeats_gear: bool,
    cpus: u64,
    runnable_per_cpu: u64,
    /// How many turns in a row have gone to a backlog.
    catch_ups: u32,
    losses: Losses,
    steering: Steering,
    waits: Option<Waits>,
    /// Whether a wait has a stack only if it is looked at in time.
    watches_waits: bool,
    low_overhead: bool,
    is_system_wide: bool,
    /// The threads that were there before the recording.
    old_threads: Vec<Task>,
    paused: bool,
    last_record: u64,
    refilled: bool,
}

impl PerfEngine {
    pub fn new(
        arch: Arch,
        events: Events,
        wishes: &Wishes<'_>,
        Parts { totals, followed, deep, waits }: Parts,
        old_threads: Vec<Task>,
    ) -> Self {
        Self {
            arch,
            positions: vec![Position::default(); events.channels.len()],
            frequency: events.plan.frequency(&wishes.events[0]),
            events,
            clock: wishes.options.clock,
            prompt_until: if deep.deep_from().is_some() {
                wishes.options.clock.now() + PROMPT_AT_FIRST
            } else {
                0
            },
            deep,
            stops: VecDeque::new(),
            expands: matches!(wishes.options.call_stacks, CallStacks::Unwound { expand: true, .. }),
            governor: wishes
                .has_gears()
                .then(|| Governor::new(now(), old_threads.len() as u64 / wishes.online.len() as u64)),
            gear: 0,
            former_gear: 0,
            repeats_gear: false,
            cpus: wishes.online.len() as u64,
            runnable_per_cpu: 0,
            catch_ups: 0,
            totals,
            followed,
            losses: Losses::default(),
            steering: Steering::new(),
            watches_waits: waits.is_some() && wishes.switches.is_none(),
            low_overhead: wishes.options.low_overhead,
            is_system_wide: matches!(wishes.options.target.scope, Scope::System(_)),
            waits,
            old_threads,
            paused: wishes.starts_paused(),
            last_record: wishes.options.clock.now(),
            refilled: false,
        }
    }

    /// A fork in the middle of a change may inherit the old state, so it is made twice.
    fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        (0..2).for_each(|_| self.events.switch(!paused, self.gear));
    }

    /// Hands over the records of all rings up to `until`, oldest first. A record that another depends
    /// on, such as a mapping, is in its ring before the other happens, so none is overtaken.
    fn merge(&mut self, pipeline: &mut Pipeline, until: u64) {
        self.merge_within(pipeline, until, u64::MAX);
    }

    /// The same, but it gives up at `deadline`. True if it has come to the end.
    fn merge_within(&mut self, pipeline: &mut Pipeline, until: u64, deadline: u64) -> bool {
        let heads: Vec<_> = self.events.channels.iter_mut().map(|channel| channel.ring.refresh()).collect();
        self.events.channels.iter().for_each(|channel| channel.ring.warm(64));
        let mut queue: BinaryHeap<_> =
            (0..heads.len()).filter_map(|index| self.next_due(index, until)).collect();
        self.stops.extend(self.deep.take_records());
        while let Some(Reverse((time, index))) = queue.pop() {
            self.take_stops(time, pipeline);
            self.take(index, time, pipeline);
            self.last_record = until;
            if deadline != u64::MAX && now() > deadline {
                return false;
            }
            queue.extend(self.next_due(index, until));
        }
        self.take_stops(until, pipeline);
        // A ring that fills up again while it is read, twice running, is more than can be kept up with.
        let refilled = self
            .events
            .channels
            .iter()
            .any(|channel| channel.lane == Lane::Samples && channel.ring.fullness() > 0.9);
        pipeline.overrun = std::mem::replace(&mut self.refilled, refilled) && refilled;
        self.positions.iter_mut().zip(heads).for_each(|(position, head)| position.seen = head);
        true
    }

    fn take_stops(&mut self, until: u64, pipeline: &mut Pipeline) {
        while let Some((_, record)) = self.stops.pop_front_if(|(time, _)| *time <= until) {
            pipeline.push(record);
        }
    }

    /// Changes gear if that is due. To be called before the rings are read, which may take a while.
    fn govern(&mut self, pipeline: &mut Pipeline) {
        if !self.low_overhead {
            self.runnable_per_cpu = proc::runnable_threads().unwrap_or(0) / self.cpus;
        }
        let Some(governor) = self.governor.as_mut().filter(|_| !self.paused) else { return };
        let rings = self.events.channels.iter().filter(|channel| channel.lane == Lane::Samples);
        // Other programs' threads are often in another control group, where they take little from the recorder.
        let threads_per_cpu = self.followed.clocks.count() / self.cpus;
        let most = if self.is_system_wide { u64::MAX } else { threads_per_cpu };
        let load = Load {
            fullness: rings.map(|channel| channel.ring.fullness()).fold(pipeline.fullness(), f64::max),
            is_mostly_deep: self.deep.is_mostly_deep(pipeline.samples),
            runnable_per_cpu: self.runnable_per_cpu.min(most),
            threads_per_cpu,
        };
        let change = governor.decide(load, now());
        if let Some(gear) = change {
            self.former_gear = std::mem::replace(&mut self.gear, gear);
        }
        if std::mem::replace(&mut self.repeats_gear, change.is_some()) || change.is_some() {
            self.events.change_gear(self.former_gear, self.gear);
        }
        if change.is_some() {
            let frequency = (self.frequency / GEARS[self.gear]).max(1);
            log::debug!(target: "Record", "sampling at {frequency} Hz, after {load:?}");
            self.deep.set_period(1_000_000_000 / frequency);
            if self.gear > 0 {
                pipeline.account(Usage::OtherTimer { period_ns: 1_000_000_000 / frequency });
            }
            if self.gear > usize::from(load.is_mostly_deep) && self.gear > self.former_gear {
                self.losses.lowered_to =
                    Some(self.losses.lowered_to.map_or(frequency, |it| it.min(frequency)));
            }
        }
    }

    /// Does what will make later copies whole.
    fn mend_short_copies(&mut self, pipeline: &Pipeline) {
        let shorts = pipeline.take_short_copies();
        if shorts.is_empty() || !self.expands || self.paused {
            return;
        }
        if !self.low_overhead {
            self.prompt_until = self.prompt_until.max(self.clock.now() + LINGER);
        }
        self.deep.mend(&shorts);
        if let Some(waits) = &mut self.waits {
            for short in shorts.into_iter().filter(|short| short.is_wait) {
                waits.look_deeper(short);
            }
        }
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
        let lost = match channel.lane {
            Lane::Samples => &mut self.losses.samples,
            Lane::Changes | Lane::Totals => &mut self.losses.records,
            Lane::Switches => &mut self.losses.switches,
            // The wait is still there, with a cut stack.
            Lane::SwitchSamples => &mut 0,
        };
        let record = channel.ring.peek().map(|bytes| {
            let source = channel.layout.id(bytes).ok().and_then(|id| self.events.sources.get_mut(&id));
            let layout = source.as_ref().map_or(channel.layout, |source| source.layout);
            match (source, layout.decode(bytes)) {
                (Some(source), Ok(Record::Sample(sample))) => {
                    let period = source.weigh(sample.period);
                    Ok(Record::Sample(Sample { event: source.event, period, ..sample }))
                }
                (_, other) => other,
            }
        });
        let mut deliver = |record: Record<'_>, pipeline: &mut Pipeline| match (
            to_input(self.arch, record),
            &mut self.waits,
        ) {
            (Some(input), Some(waits)) => waits.push(input, pipeline),
            (Some(input), None) => pipeline.push(input),
            (None, _) => {}
        };
        match record {
            Some(Ok(Record::Lost(count))) => {
                *lost += count;
                if channel.lane == Lane::Switches {
                    self.followed.clocks.lost_switches();
                }
            }
            Some(Ok(Record::Throttle)) => self.positions[index].throttled_since = Some(time),
            Some(Ok(Record::Unthrottle)) => {
                let pause = self.positions[index]
                    .throttled_since
                    .take()
                    .map_or(0, |since| time.saturating_sub(since));
                self.losses.throttled += (pause.min(LONGEST_TICK) * self.frequency).div_ceil(1_000_000_000);
            }
            Some(Ok(Record::Sample(sample))) => {
                if channel.lane == Lane::Samples && sample.task.pid != 0 {
                    self.steering.note_sample_on(sample.cpu);
                }
                deliver(Record::Sample(sample), pipeline);
            }
            Some(Ok(record)) => {
                let record = record.into_owned();
                self.followed.take(record, time, &self.events, pipeline, deliver);
            }
            _ => *lost += 1,
        }
        self.events.channels[index].ring.advance();
    }

    /// Reads the rings, and reports every thread's CPU time up to now.
    fn merge_and_report_all(&mut self, pipeline: &mut Pipeline) {
        let (readings, own_totals) =
            (self.followed.clocks.read_all(), self.followed.read_own_totals(&self.events));
        let time = self.clock.now();
        self.merge(pipeline, time);
        self.followed.clocks.report_all(readings, own_totals, time, pipeline);
    }
}

impl Engine for PerfEngine {
    fn wait(&mut self, signals: BorrowedFd<'_>, _: &Pipeline) -> bool {
        let (time, ring_ns) = (self.clock.now(), self.events.plan.ring_ns.max(MS));
        let is_prompt = self.watches_waits
            || time < self.prompt_until
            || self.waits.as_ref().is_some_and(Waits::has_deep_threads) && !self.low_overhead;
        let ring_ns = ring_ns * GEARS[self.gear];
        let interval = if is_prompt && !self.paused && self.gear == 0 {
            PROMPT_INTERVAL.min(ring_ns / 5)
        } else if self.low_overhead {
            UNHURRIED_INTERVAL.min(ring_ns / 3)
        } else if time.saturating_sub(self.last_record) > LINGER {
            IDLE_INTERVAL
        } else {
            BUSY_INTERVAL.min(ring_ns / if self.rivals() > 0 { 10 } else { 5 })
        };
        let rings = self.events.owners().zip(&mut self.positions).filter(|(_, at)| !at.hung_up);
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
        self.govern(pipeline);
        child.map(Child::poll);
        let (readings, time) = (self.followed.clocks.read_due(), self.clock.now());
        self.merge(pipeline, time);
        self.followed.clocks.report(readings, time, pipeline);
        self.mend_short_copies(pipeline);
        self.followed.anchors.open_wanted();
        self.waits.iter_mut().for_each(|waits| waits.look(pipeline));
        self.steering.steer();
    }

    fn catch_up(&mut self, pipeline: &mut Pipeline) -> bool {
        if self.rivals() < MANY_RIVALS {
            return false;
        }
        // The rest of the recorder's work has its turn too.
        self.catch_ups += 1;
        let time = self.clock.now();
        let has_more = self.catch_ups < MOST_CATCH_UPS && !self.merge_within(pipeline, time, now() + TURN);
        if !has_more {
            self.catch_ups = 0;
        }
        has_more
    }

    fn pause(&mut self, pipeline: &mut Pipeline) {
        self.set_paused(true);
        self.deep.pause();
        self.merge_and_report_all(pipeline);
        self.followed.clocks.pause(pipeline);
        self.waits.iter_mut().for_each(|waits| waits.pause(pipeline));
    }

    fn resume(&mut self, pipeline: &mut Pipeline) {
        if self.paused {
            self.merge(pipeline, self.clock.now());
            self.followed.clocks.resume();
            self.totals.resume(self.clock.now());
            self.set_paused(false);
            if self.deep.deep_from().is_some() {
                self.prompt_until = self.clock.now() + PROMPT_AT_FIRST;
            }
            let old_threads = std::mem::take(&mut self.old_threads);
            if let Some(waits) = &mut self.waits {
                let time = self.clock.now();
                waits.resume(&old_threads, pipeline);
                self.followed.began_with(old_threads, |task| waits.is_waiting(task), time);
            }
        }
    }

    fn stop(&mut self, pipeline: &mut Pipeline, _: Option<&mut Child>) {
        self.pause(pipeline);
        self.deep.stop();
        self.steering.release();
        self.merge(pipeline, u64::MAX);
        // A ring that stays full never gets the record that says what was lost. The events' own count is
        // only the second choice, because it includes a few ticks of a late timer that no sample took over.
        let Losses { samples, records, switches, .. } = &mut self.losses;
        let lost_in = |lane| {
            let is_unsure =
                self.events.channels.iter().any(|it| it.lane == lane && it.ring.may_hide_losses());
            if is_unsure { self.events.total(|role: Role| role.lane() == Some(lane)).lost } else { 0 }
        };
        *samples = lost_in(Lane::Samples).max(*samples);
        *records = (lost_in(Lane::Changes) + lost_in(Lane::Totals)).max(*records);
        *switches = lost_in(Lane::Switches).max(*switches);
        if let Some(whole) = self.totals.whole(&self.events, self.losses, self.clock.now()) {
            pipeline.account(whole);
        }
    }

    fn rivals(&self) -> u64 {
        self.runnable_per_cpu.saturating_sub(1).max(self.steering.is_crowded().into())
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn measure(&mut self, pipeline: &mut Pipeline, is_thorough: bool) {
        let counts = self.totals.read(&self.events);
        if is_thorough || !self.followed.clocks.reads() {
            self.merge_and_report_all(pipeline);
        } else {
            self.merge(pipeline, self.clock.now());
        }
        let losses = self.losses.with_dropped(pipeline.dropped);
        for usage in self.totals.report(&counts, &self.events, losses, self.clock.now()) {
            pipeline.account(usage);
        }
    }

    fn processes(&self) -> Vec<u32> {
        self.followed.clocks.processes().into_iter().collect()
    }
}
