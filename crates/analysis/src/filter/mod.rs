//! The part of a profile that a user asks for.

mod compiled;
mod events;
mod hide;
mod matching;
mod spec;
#[cfg(test)]
mod tests;
mod time_range;
mod trim;
mod waits;

pub use events::FilterError;
pub use spec::{Filter, Pattern};
pub use time_range::TimeRange;

use crate::selection::Selection;
use calor_profile::{Id, Profile, Sample};
use compiled::{CompiledFilter, Kept};
use std::borrow::Cow;

impl Filter {
    /// What it keeps of `profile`, which stays as it is.
    pub fn select<'a>(&self, profile: &'a Profile) -> Result<Selection<'a>, FilterError> {
        if self.is_empty() {
            return Ok(Selection::all(profile));
        }
        let filter = CompiledFilter::new(self, profile)?;
        let recorded = if self.branches { &profile.branches } else { &profile.samples };
        let mut tally = Kept::default();
        let mut samples: Vec<_> =
            recorded.iter().filter_map(|sample| filter.pass(sample, &mut tally)).collect();
        let account = filter.account(profile, tally);

        let (mut tables, mut callees) = (Cow::Borrowed(profile), Vec::new());
        if let Some(hidden) = filter.hidden {
            for sample in &mut samples {
                callees.extend(hidden.callees.get(sample.stack.index()));
                sample.stack = hidden.stacks[sample.stack.index()];
            }
            tables = Cow::Owned(hidden.tables);
        }
        Ok(Selection {
            run: &profile.run,
            tables,
            events: Cow::Owned(filter.events.events),
            account: Cow::Owned(account),
            samples: Cow::Owned(samples),
            callees,
        })
    }

    /// The same samples as a profile of their own, for an export. They are filtered where they lie, so a large
    /// profile needs no more memory.
    pub fn apply(&self, mut profile: Profile) -> Result<Profile, FilterError> {
        if self.is_empty() {
            return Ok(profile);
        }
        let filter = CompiledFilter::new(self, &profile)?;
        waits::retain_causes(&mut profile, &filter);
        if self.branches {
            profile.samples = std::mem::take(&mut profile.branches);
        } else if filter.events.is_wall_time {
            profile.branches.clear();
        }
        let tally = retain(&mut profile.samples, &filter);
        retain(&mut profile.branches, &filter);
        profile.markers.retain_mut(|marker| filter.pass_marker(marker));
        profile.account = filter.account(&profile, tally);
        profile.events = filter.events.events;

        if let Some(hidden) = filter.hidden {
            for stack in profile.stack_ids_mut() {
                *stack = hidden.stacks[stack.index()];
            }
            let Profile { modules, functions, frames, stacks, .. } = hidden.tables;
            profile = Profile { modules, functions, frames, stacks, ..profile };
        }
        Ok(profile)
    }
}

fn retain(samples: &mut Vec<Sample>, filter: &CompiledFilter) -> Kept {
    let mut tally = Kept::default();
    samples.retain_mut(|sample| {
        let Some(kept) = filter.pass(sample, &mut tally) else { return false };
        *sample = kept;
        true
    });
    tally
}
