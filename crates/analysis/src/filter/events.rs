//! Which events a filter keeps, and what it makes of them.

use crate::units::share;
use calor_profile::{Event, EventId, Id, Profile, Role, Sample, Table, Unit, WALL};

/// Why a filter does not fit a profile.
#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    /// The name that was asked for, and those that there are.
    #[error("the profile has no event {0}; it has: {1}")]
    NoEvent(String, String),
    /// The name that was asked for, and those that it could mean.
    #[error("more than one event is called {0}; choose among: {1}")]
    SeveralEvents(String, String),
    /// Wall time was asked for, and the profile has no waits.
    #[error("wall time needs a recording made with --offcpu")]
    NoWaits,
    /// Wall time was asked for, and the profile has no CPU time.
    #[error("wall time needs a recording of cpu-clock, task-clock or cycles")]
    NoCpuTime,
    /// The profile has no branch records.
    #[error("the profile has no branches; they are recorded with -j, on a processor that remembers them")]
    NoBranches,
}

/// What becomes of the samples of one recorded event.
#[derive(Clone, Copy)]
struct Conversion {
    event: EventId,
    /// The nanoseconds of a cycle, where cycles become time.
    scale: Option<f64>,
}

/// The events after a filter, and how the recorded ones turn into them.
pub(super) struct EventMap {
    pub events: Table<EventId, Event>,
    /// Whether running and waiting have become one event.
    pub is_wall_time: bool,
    /// Whether the CPU time that was measured is still that of the first event.
    pub keeps_cpu_time: bool,
    conversions: Vec<Option<Conversion>>,
}

impl EventMap {
    /// Keeps the event that is `wanted`, or all. For branches, each event becomes a count.
    pub fn new(profile: &Profile, wanted: Option<&str>, for_branches: bool) -> Result<Self, FilterError> {
        let mut map = Self {
            events: Table::default(),
            is_wall_time: false,
            keeps_cpu_time: !for_branches,
            conversions: vec![None; profile.events.len()],
        };
        let kept = match wanted {
            None => profile.events.iter().map(|(id, _)| id).collect(),
            Some(name) => match find_event(profile, name) {
                Ok(id) => vec![id],
                Err(FilterError::NoEvent(..)) if name == WALL && !for_branches => {
                    return map.into_wall_time(profile);
                }
                Err(error) => return Err(error),
            },
        };
        map.keeps_cpu_time &= kept.first().is_none_or(|first| first.is_main());
        for id in kept {
            let event = &profile.events[id];
            let event = if for_branches { Event::new(&event.name, Unit::Count) } else { event.clone() };
            map.conversions[id.index()] = Some(Conversion { event: map.events.intern(event), scale: None });
        }
        Ok(map)
    }

    /// Cycles are turned into time at the mean rate of the whole recording.
    fn into_wall_time(mut self, profile: &Profile) -> Result<Self, FilterError> {
        let find = |role, unit| {
            profile
                .events
                .iter()
                .find(|(_, event)| event.role == role && event.unit == unit)
                .map(|(id, _)| id)
        };
        let waiting = find(Role::Wait, Unit::Nanoseconds).ok_or(FilterError::NoWaits)?;
        let (running, scale) = if let Some(clock) = find(Role::Cpu, Unit::Nanoseconds) {
            (clock, None)
        } else if let (Some(cycles), Some(time)) =
            (find(Role::Cpu, Unit::Cycles), profile.account.cpu_time_ns)
        {
            let read = profile.samples.iter().filter(|it| it.event == cycles).map(|it| it.weight);
            let unread = profile.account.unread.iter().filter(|it| it.event == profile.events[cycles]);
            (cycles, Some(share(time, read.chain(unread.map(|it| it.weight)).sum())))
        } else {
            return Err(FilterError::NoCpuTime);
        };
        let event = self.events.intern(Event::new(WALL, Unit::Nanoseconds));
        self.conversions[running.index()] = Some(Conversion { event, scale });
        self.conversions[waiting.index()] = Some(Conversion { event, scale: None });
        self.is_wall_time = true;
        Ok(self)
    }

    /// What a weight of a recorded event becomes, unless that event is dropped.
    pub fn convert_weight(&self, recorded: EventId, weight: u64) -> Option<(EventId, u64)> {
        let Conversion { event, scale } = self.conversions[recorded.index()]?;
        Some((event, scale.map_or(weight, |scale| (weight as f64 * scale) as u64)))
    }

    /// The same for a whole sample.
    pub fn convert(&self, sample: &Sample) -> Option<Sample> {
        let (event, weight) = self.convert_weight(sample.event, sample.weight)?;
        Some(Sample { event, weight, ..*sample })
    }
}

fn find_event(profile: &Profile, wanted: &str) -> Result<EventId, FilterError> {
    let find = |test: &dyn Fn(&str) -> bool| -> Vec<EventId> {
        profile.events.iter().filter(|(_, event)| test(&event.name)).map(|(id, _)| id).collect()
    };
    let mut found = find(&|name| name == wanted);
    if found.is_empty() {
        // perf appends modifiers to a name, and pprof's events have their unit in it.
        found = find(&|name| name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with([':', '/'])));
    }
    let names =
        |ids: &[EventId]| ids.iter().map(|&id| &*profile.events[id].name).collect::<Vec<_>>().join(", ");
    match found[..] {
        [] => Err(FilterError::NoEvent(wanted.into(), names(&find(&|_| true)))),
        [only] => Ok(only),
        _ => Err(FilterError::SeveralEvents(wanted.into(), names(&found))),
    }
}
