//! The open events of a recording, and their rings.

use super::plan::{EventRole, Plan, PlannedEvent, RingKind};
use calor_perf_event::{Count, Layout, PerfEvent, PerfRing, Purpose, Rate, Subject, Task, sample_type};
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

/// The events of one thread, which its descendants inherit, or those of the whole system.
pub(super) struct ThreadEvents {
    pub task: Option<Task>,
    /// One for each item of the plan.
    events: Vec<Arc<PerfEvent>>,
}

pub(super) struct MappedRing {
    pub ring: PerfRing,
    pub layout: Layout,
    pub kind: RingKind,
    /// The first thread's event that has the ring.
    owner: usize,
}

/// What an id in a sample stands for.
pub(super) struct SampleSource {
    pub event: u16,
    pub layout: Layout,
    /// The weight of a sample that does not give its own.
    period: Option<u64>,
    /// The time between the samples of a clock that do.
    tick_ns: Option<u64>,
    /// The ticks that a late timer has merged into its next sample, as on Linux 7.3. The kernel counts them
    /// as lost, but no ring was full and their time is in that sample's weight.
    merged_ticks: u64,
}

impl SampleSource {
    /// The weight of a sample that gives this period. Takes note of the ticks that are merged into it.
    pub fn weigh(&mut self, period: u64) -> u64 {
        let ticks = self.tick_ns.and_then(|tick| period.checked_div(tick));
        self.merged_ticks += ticks.map_or(0, |ticks| ticks.saturating_sub(1));
        self.period.unwrap_or(period)
    }
}

pub(super) struct Events {
    pub plan: Plan,
    pub threads: Vec<ThreadEvents>,
    pub rings: Vec<MappedRing>,
    pub sources: HashMap<u64, SampleSource>,
}

impl Events {
    /// Opens the first thread by the first plan whose rings fit. `Ok(None)` if none do.
    pub fn open(
        plans: impl Iterator<Item = Plan>,
        subject: Subject<'_>,
        task: Option<Task>,
    ) -> io::Result<Option<Self>> {
        for plan in plans {
            let mut events = Self { plan, threads: Vec::new(), rings: Vec::new(), sources: HashMap::new() };
            let thread = events.open_on(subject, task)?;
            match events.map_rings(&thread) {
                Ok(()) => return events.adopt(thread).map(|()| Some(events)),
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(None)
    }

    /// Opens the events of another thread.
    pub fn add(&mut self, task: Task) -> io::Result<()> {
        self.adopt(self.open_on(Subject::Thread(task.tid), Some(task))?)
    }

    fn open_on(&self, subject: Subject<'_>, task: Option<Task>) -> io::Result<ThreadEvents> {
        let (mut events, mut leader) = (Vec::new(), 0);
        for item in &self.plan.items {
            // A process may have mapped its code before it joins a control group.
            let subject =
                if task.is_none() && item.role == EventRole::Changes { Subject::Everyone } else { subject };
            leader = if item.follows { leader } else { events.len() };
            let event =
                PerfEvent::open(&item.attributes, subject, item.cpu, events.get(leader).map(Arc::as_ref))?;
            events.push(Arc::new(event));
        }
        Ok(ThreadEvents { task, events })
    }

    fn ring_of(&self, item: &PlannedEvent) -> Option<&MappedRing> {
        self.rings
            .iter()
            .find(|it| Some(it.kind) == item.role.ring_kind() && self.plan.items[it.owner].cpu == item.cpu)
    }

    fn map_rings(&mut self, thread: &ThreadEvents) -> io::Result<()> {
        for (owner, (item, event)) in self.plan.items.iter().zip(&thread.events).enumerate() {
            if let Some(kind) = item.role.ring_kind().filter(|_| self.ring_of(item).is_none()) {
                let ring = PerfRing::map(event, self.plan.size_of(kind))?;
                self.rings.push(MappedRing { ring, layout: event.layout(), kind, owner });
            }
        }
        Ok(())
    }

    fn adopt(&mut self, thread: ThreadEvents) -> io::Result<()> {
        let first = self.threads.first().unwrap_or(&thread);
        for (item, event) in self.plan.items.iter().zip(&thread.events) {
            if let Some(mapped) = self.ring_of(item)
                && !Arc::ptr_eq(&first.events[mapped.owner], event)
            {
                event.share_ring_of(&first.events[mapped.owner])?;
            }
            if let (Some(position), Purpose::Samples(sampling)) = (item.role.event(), item.attributes.purpose)
            {
                let (period, tick_ns) = match sampling.rate {
                    Rate::Period(_) if event.layout().sample_type & sample_type::PERIOD != 0 => (None, None),
                    Rate::Period(period) => (Some(period), None),
                    Rate::Frequency(rate) => {
                        (None, 1_000_000_000u64.checked_div(rate).filter(|_| item.attributes.code.is_clock()))
                    }
                };
                let source = SampleSource {
                    event: position as u16,
                    layout: event.layout(),
                    period,
                    tick_ns,
                    merged_ticks: 0,
                };
                self.sources.insert(event.id()?, source);
            }
        }
        self.threads.push(thread);
        Ok(())
    }

    /// The events that have the rings, in the order of the rings.
    pub fn owners(&self) -> impl Iterator<Item = &PerfEvent> {
        self.rings.iter().map(|mapped| &*self.threads[0].events[mapped.owner])
    }

    /// The total of one thread's events that have a wanted role.
    pub fn total_of(&self, thread: &ThreadEvents, wanted: impl Fn(EventRole) -> bool) -> Count {
        let events = self.plan.items.iter().zip(&thread.events).filter(|(item, _)| wanted(item.role));
        events.filter_map(|(_, event)| event.count().ok()).sum()
    }

    /// The same, of all threads. Merged ticks do not count as lost.
    pub fn total(&self, wanted: impl Fn(EventRole) -> bool) -> Count {
        let total: Count = self.threads.iter().map(|thread| self.total_of(thread, &wanted)).sum();
        let sources = self.sources.values().filter(|source| wanted(EventRole::Sampler(source.event.into())));
        Count { lost: total.lost.saturating_sub(sources.map(|source| source.merged_ticks).sum()), ..total }
    }

    /// Turns sampling on at one level of the rate, or off. Records of changes and of switches never stop.
    pub fn set_sampling(&self, on: bool, level: usize) {
        let wanted = |role| match role {
            EventRole::Changes | EventRole::Switches | EventRole::Turns => None,
            EventRole::Sampler(_) => Some(on && level == 0),
            EventRole::SlowSampler(its) => Some(on && level == its),
            EventRole::SwitchSampler(_)
            | EventRole::Wakeups(_)
            | EventRole::Timer
            | EventRole::Totals
            | EventRole::OwnTotal => Some(on),
        };
        for thread in &self.threads {
            for state in [false, true] {
                let events = self.plan.items.iter().zip(&thread.events);
                for (_, event) in events.filter(|(item, _)| !item.follows && wanted(item.role) == Some(state))
                {
                    if state { event.enable() } else { event.disable() }.ok();
                }
            }
        }
    }

    /// Turns off the events that have this role.
    pub fn disable(&self, role: EventRole) {
        for event in self.with_role(|its| its == role) {
            event.disable().ok();
        }
    }

    pub fn with_role(&self, is_wanted: impl Fn(EventRole) -> bool) -> impl Iterator<Item = &PerfEvent> {
        let all = self.threads.iter().flat_map(|thread| self.plan.items.iter().zip(&thread.events));
        all.filter(move |(item, _)| is_wanted(item.role)).map(|(_, event)| &**event)
    }

    pub fn levels(&self) -> Levels {
        let events_of = |level| {
            let role = if level == 0 { EventRole::Sampler(0) } else { EventRole::SlowSampler(level) };
            let all = self.threads.iter().flat_map(|thread| self.plan.items.iter().zip(&thread.events));
            all.filter(|(item, _)| item.role == role).map(|(_, event)| event.clone()).collect()
        };
        Levels((0..self.plan.levels.len()).map(events_of).collect())
    }
}

/// The samplers of each level of the rate.
pub(super) struct Levels(Vec<Vec<Arc<PerfEvent>>>);

impl Levels {
    /// Goes from one level to another. It does no more than it must, since each call goes through all threads while the rings fill.
    pub fn change(&self, from: usize, to: usize) {
        for (old, new) in self.0[from].iter().zip(&self.0[to]) {
            old.disable().and_then(|()| new.enable()).ok();
        }
    }
}
