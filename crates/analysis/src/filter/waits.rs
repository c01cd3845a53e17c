//! What a filter keeps of waits and of their causes.

use super::compiled::{CompiledFilter, Kept};
use super::{Filter, FilterError};
use crate::own::OwnCode;
use crate::waits::{WaitDigest, WaitReport, wait_kinds};
use calor_profile::{Profile, Role, Sample, WaitCause, WaitKind};
use rustc_hash::FxHashMap;

impl Filter {
    /// Why threads waited, in what it keeps of `profile`. That must have each of its samples.
    pub fn waits(&self, profile: &Profile) -> Result<WaitReport, FilterError> {
        let filter = CompiledFilter::new(self, profile)?;
        let own = self.own_code_of(profile).unwrap_or_else(|| OwnCode::of(profile));
        let (mut digest, mut tally) = (WaitDigest::default(), Kept::default());
        digest.add(profile, &own, |sample| filter.pass(sample, &mut tally));
        Ok(digest.report())
    }
}

/// Drops the causes of the waits that will be dropped. A wait that is cut begins later, and its cause goes with it.
pub(super) fn retain_causes(profile: &mut Profile, filter: &CompiledFilter) {
    if filter.hidden.is_some() {
        state_kinds(profile);
    }
    if profile.wait_causes.is_empty() {
        return;
    }
    let (mut times, mut tally) = (FxHashMap::default(), Kept::default());
    for sample in profile.samples.iter().filter(|sample| profile.events[sample.event].role == Role::Wait) {
        times.extend(filter.pass(sample, &mut tally).map(|kept| ((sample.thread, sample.time), kept.time)));
    }
    profile.wait_causes.retain_mut(|cause| {
        let Some(&time) = times.get(&(cause.thread, cause.time)) else { return false };
        cause.time = time;
        true
    });
}

/// Puts each wait's kind in its cause, before the frames that tell it are taken out.
fn state_kinds(profile: &mut Profile) {
    let kinds = wait_kinds(profile);
    let Profile { samples, wait_causes, .. } = profile;
    let positions: FxHashMap<_, _> = wait_causes
        .iter()
        .enumerate()
        .map(|(position, cause)| ((cause.thread, cause.time), position))
        .collect();
    for (&Sample { thread, time, .. }, kind) in samples.iter().zip(kinds) {
        if kind.is_none_or(|kind| matches!(kind, WaitKind::Cpu | WaitKind::Stopped | WaitKind::Unknown)) {
            continue;
        }
        match positions.get(&(thread, time)) {
            Some(&position) => wait_causes[position].kind = kind,
            None => wait_causes.push(WaitCause { thread, time, kind, address: None, waker: None }),
        }
    }
}
