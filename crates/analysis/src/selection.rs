//! Some of a profile's samples, without a copy of the profile.

use calor_profile::{Account, Event, EventId, FunctionId, Profile, Run, Sample, Table};
use std::borrow::Cow;

/// The samples of a borrowed profile that count, and what each counts for. [`Filter::select`](crate::Filter::select)
/// makes one, and the profile stays whole for the next.
#[derive(Clone, Debug)]
pub struct Selection<'a> {
    pub(crate) run: &'a Run,
    pub(crate) tables: Cow<'a, Profile>,
    pub(crate) events: Cow<'a, Table<EventId, Event>>,
    pub(crate) account: Cow<'a, Account>,
    pub(crate) samples: Cow<'a, [Sample]>,
    /// For each sample, what its own frame was calling. Empty unless samples are charged to own code.
    pub(crate) callees: Vec<Option<FunctionId>>,
}

impl<'a> Selection<'a> {
    /// Every sample, as it is.
    pub fn all(profile: &'a Profile) -> Self {
        Self {
            run: &profile.run,
            tables: Cow::Borrowed(profile),
            events: Cow::Borrowed(&profile.events),
            account: Cow::Borrowed(&profile.account),
            samples: Cow::Borrowed(&profile.samples),
            callees: Vec::new(),
        }
    }

    /// What was recorded.
    pub fn run(&self) -> &'a Run {
        self.run
    }

    /// Where to look up the samples' threads and stacks, and the code of those. Take nothing else from it: where
    /// frames are hidden, it is a profile that has only those tables.
    pub fn tables(&self) -> &Profile {
        &self.tables
    }

    /// The events of the samples.
    pub fn events(&self) -> &Table<EventId, Event> {
        &self.events
    }

    /// What the recording missed, and how much of it is selected.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// The samples, with the weights that they count for.
    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }

    /// Those of one event.
    pub fn samples_of(&self, event: EventId) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |sample| sample.event == event)
    }

    /// What the own frame of the sample at `index` was calling, if samples are charged to own code.
    pub fn callee(&self, index: usize) -> Option<FunctionId> {
        *self.callees.get(index)?
    }
}
