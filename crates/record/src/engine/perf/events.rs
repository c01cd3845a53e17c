//! The open events of a recording, and their rings.

use super::plan::{Item, Lane, Plan, Role};
use calor_perf_event::{Count, Event, Layout, Purpose, Rate, Ring, Subject, Task, sample_type};
use std::collections::HashMap;
use std::io;

/// The events of one thread, which its descendants inherit, or those of the whole system.
pub(super) struct Family {
    pub task: Option<Task>,
    /// One for each item of the plan.
    events: Vec<Event>,
}

pub(super) struct Channel {
    pub ring: Ring,
    pub layout: Layout,
    pub lane: Lane,
    /// The first family's event that has the ring.
    owner: usize,
}

/// What an id in a sample stands for.
pub(super) struct Source {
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

impl Source {
    /// The weight of a sample that gives this period. Takes note of the ticks that are merged into it.
    pub fn weigh(&mut self, period: u64) -> u64 {
        let ticks = self.tick_ns.and_then(|tick| period.checked_div(tick));
        self.merged_ticks += ticks.map_or(0, |ticks| ticks.saturating_sub(1));
        self.period.unwrap_or(period)
    }
}

pub(super) struct Events {
    pub plan: Plan,
    pub families: Vec<Family>,
    pub channels: Vec<Channel>,
    pub sources: HashMap<u64, Source>,
}

impl Events {
    /// Opens the first family by the first plan whose rings fit. `Ok(None)` if none do.
    pub fn open(
        plans: impl Iterator<Item = Plan>,
        subject: Subject<'_>,
        task: Option<Task>,
    ) -> io::Result<Option<Self>> {
        for plan in plans {
            let mut events =
                Self { plan, families: Vec::new(), channels: Vec::new(), sources: HashMap::new() };
            let family = events.open_family(subject, task)?;
            match events.map_rings(&family) {
                Ok(()) => return events.adopt(family).map(|()| Some(events)),
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(None)
    }

    /// Opens the events of another thread.
    pub fn add(&mut self, task: Task) -> io::Result<()> {
        self.adopt(self.open_family(Subject::Thread(task.tid), Some(task))?)
    }

    fn open_family(&self, subject: Subject<'_>, task: Option<Task>) -> io::Result<Family> {
        let (mut events, mut leader) = (Vec::new(), 0);
        for item in &self.plan.items {
            // A process may have mapped its code before it joins a control group.
            let subject =
                if task.is_none() && item.role == Role::Changes { Subject::Everyone } else { subject };
            leader = if item.follows { leader } else { events.len() };
            events.push(Event::open(&item.attributes, subject, item.cpu, events.get(leader))?);
        }
        Ok(Family { task, events })
    }

    fn channel_of(&self, item: &Item) -> Option<&Channel> {
        self.channels
            .iter()
            .find(|it| Some(it.lane) == item.role.lane() && self.plan.items[it.owner].cpu == item.cpu)
    }

    fn map_rings(&mut self, family: &Family) -> io::Result<()> {
        for (owner, (item, event)) in self.plan.items.iter().zip(&family.events).enumerate() {
            if let Some(lane) = item.role.lane().filter(|_| self.channel_of(item).is_none()) {
                let ring = Ring::map(event, self.plan.size_of(lane))?;
                self.channels.push(Channel { ring, layout: event.layout(), lane, owner });
            }
        }
        Ok(())
    }

    fn adopt(&mut self, family: Family) -> io::Result<()> {
        let first = self.families.first().unwrap_or(&family);
        for (item, event) in self.plan.items.iter().zip(&family.events) {
            let owner = self.channel_of(item).map(|channel| &first.events[channel.owner]);
            owner
                .filter(|&owner| !std::ptr::eq(owner, event))
                .map(|owner| event.share_ring_of(owner))
                .transpose()?;
            if let (Some(position), Purpose::Samples(sampling)) = (item.role.event(), item.attributes.purpose)
            {
                let (period, tick_ns) = match sampling.rate {
                    Rate::Period(_) if event.layout().sample_type & sample_type::PERIOD != 0 => (None, None),
                    Rate::Period(period) => (Some(period), None),
                    Rate::Frequency(rate) => {
                        (None, 1_000_000_000u64.checked_div(rate).filter(|_| item.attributes.code.is_clock()))
                    }
                };
                let source = Source {
                    event: position as u16,
                    layout: event.layout(),
                    period,
                    tick_ns,
                    merged_ticks: 0,
                };
                self.sources.insert(event.id()?, source);
            }
        }
        self.families.push(family);
        Ok(())
    }

    /// The events that have the rings, in the order of the channels.
    pub fn owners(&self) -> impl Iterator<Item = &Event> {
        self.channels.iter().map(|channel| &self.families[0].events[channel.owner])
    }

    /// The total of one family's events that have a wanted role.
    pub fn total_of(&self, family: &Family, wanted: impl Fn(Role) -> bool) -> Count {
        let events = self.plan.items.iter().zip(&family.events).filter(|(item, _)| wanted(item.role));
        events.filter_map(|(_, event)| event.count().ok()).sum()
    }

    /// The same, of all families. Merged ticks do not count as lost.
    pub fn total(&self, wanted: impl Fn(Role) -> bool) -> Count {
        let total: Count = self.families.iter().map(|family| self.total_of(family, &wanted)).sum();
        let sources = self.sources.values().filter(|source| wanted(Role::Sampler(source.event.into())));
        Count { lost: total.lost.saturating_sub(sources.map(|source| source.merged_ticks).sum()), ..total }
    }

    /// Turns sampling on in one gear, or off. Records of changes and of switches never stop.
    pub fn switch(&self, on: bool, gear: usize) {
        let wanted = |role| match role {
            Role::Changes | Role::Switches => None,
            Role::Sampler(_) => Some(on && gear == 0),
            Role::SlowSampler(its) => Some(on && gear == its),
            Role::SwitchSampler(_) | Role::Timer | Role::Totals | Role::OwnTotal => Some(on),
        };
        for family in &self.families {
            for state in [false, true] {
                let events = self.plan.items.iter().zip(&family.events);
                for (_, event) in events.filter(|(item, _)| !item.follows && wanted(item.role) == Some(state))
                {
                    if state { event.enable() } else { event.disable() }.ok();
                }
            }
        }
    }

    /// Does no more than it must, since each call goes through all threads while the rings fill.
    pub fn change_gear(&self, from: usize, to: usize) {
        let events_of = |gear| {
            let role = if gear == 0 { Role::Sampler(0) } else { Role::SlowSampler(gear) };
            let all = self.families.iter().flat_map(|family| self.plan.items.iter().zip(&family.events));
            all.filter(move |(item, _)| item.role == role).map(|(_, event)| event)
        };
        for (old, new) in events_of(from).zip(events_of(to)) {
            old.disable().and_then(|()| new.enable()).ok();
        }
    }
}
