//! What a comparison needs of one run. It is far smaller than the run's profile.

use super::costs::{Costs, is_cpu_time};
use super::name_tree::NameTree;
use super::names::is_same_event;
use calor_profile::{Event, Profile, Role};

/// One run of one side.
#[derive(Clone, Debug, Default)]
pub struct RunSummary {
    /// What messages call it, such as the name of its file.
    pub name: String,
    /// Its wall time, if that is to be judged.
    pub wall_ns: Option<u64>,
    /// Its CPU time, if that was measured beside a profile of something else.
    pub cpu_ns: Option<u64>,
    /// Its peak of resident memory, if that was measured.
    pub peak_bytes: Option<u64>,
    /// How many samples the whole recording has, before any filter. Its losses are weighed against these.
    pub samples: u64,
    pub(super) facts: calor_profile::Run,
    /// How many were lost or throttled.
    pub(super) missed: u64,
    pub(super) is_damaged: bool,
    pub(super) events: Vec<Costs>,
}

impl RunSummary {
    /// Sums up a profile. If it has waits, wall time will be judged too. That is the time from start to end,
    /// unless the profile `is_part` of a recording: then it is the time that the part's threads ran or waited.
    pub fn of(name: &str, profile: &Profile, is_part: bool) -> Self {
        let tree = NameTree::of(profile);
        let events: Vec<_> = profile.events.iter().map(|(id, _)| tree.costs(profile, id)).collect();
        let mut run = Self {
            name: name.into(),
            facts: profile.run.clone(),
            samples: profile.samples.iter().map(|sample| u64::from(sample.count)).sum(),
            missed: profile.account.lost_samples.saturating_add(profile.account.throttled_samples),
            is_damaged: profile.account.damaged,
            events,
            ..Self::default()
        };
        if run.events.len() > 1
            && let Some(waits) = run.waits()
        {
            let on_cpu = run.events.iter().find(|costs| is_cpu_time(&costs.event));
            run.wall_ns = if is_part || profile.run.duration_ns == 0 {
                on_cpu.map(|on_cpu| (on_cpu.total.weight + waits.total.weight) as u64)
            } else {
                Some(profile.run.duration_ns)
            };
        }
        run
    }

    /// Makes it no flaw that processes outlived its command.
    pub fn forgive_survivors(&mut self) {
        self.facts.survivors = 0;
    }

    /// The events that it has.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().map(|costs| &costs.event)
    }

    pub(super) fn costs(&self, event: &Event) -> Option<&Costs> {
        self.events.iter().find(|costs| is_same_event(&costs.event, event))
    }

    pub(super) fn waits(&self) -> Option<&Costs> {
        self.events.iter().find(|costs| costs.event.role == Role::Wait)
    }
}
