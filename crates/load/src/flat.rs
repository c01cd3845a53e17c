//! The rows of a plain report, from the totals that a finished file keeps for each function.

use crate::file::{locator, mapped_calor_file};
use crate::{Loaded, Query};
use calor_analysis::{FunctionNames, Key, Row, Selection, rows};
use calor_profile::{FunctionId, ModuleKind, Profile, Synthetic};
use rustc_hash::FxHashSet;
use std::path::Path;

/// A profile without callers, and what the callers would have given.
pub struct FlatProfile {
    /// Each stack of its profile has only the innermost function.
    pub loaded: Loaded,
    /// What [`rows`] gives for the whole profile, by module and function.
    pub rows: Vec<Vec<Row>>,
}

/// Reads no stacks, so its time does not grow with the recording. `None` unless the only input is a finished
/// `.calor` file that has those totals, and the query changes nothing. [`load`](crate::load) serves all other cases.
pub fn load_flat(inputs: &[&Path], query: &Query) -> Option<FlatProfile> {
    let &[path] = inputs else { return None };
    if !query.filter.is_empty() || !query.symbol_dirs.is_empty() {
        return None;
    }
    let mut profile = mapped_calor_file(path)?.read_flat()?;
    let functions = profile.functions.len();
    calor_output::redact(&mut profile);
    if profile.functions.len() != functions || has_namesakes(&profile) || locator(&[]).ok()?.has_build_ids() {
        return None;
    }

    let mut rows = rows(&Selection::all(&profile), &[Key::Dso, Key::Func]);
    let mut samples = std::mem::take(&mut profile.samples);
    let is_callees = |function: FunctionId| {
        profile.modules[profile.functions[function].module].kind == ModuleKind::Synthetic(Synthetic::Callees)
    };
    for rows in &mut rows {
        rows.retain(|row| !is_callees(row.at.function));
    }
    samples.retain(|sample| !profile.leaf(sample.stack).is_some_and(is_callees));
    let all_samples = samples.iter().map(|sample| u64::from(sample.count)).sum();
    let input_notes = profile.account.notes.clone();
    let loaded =
        Loaded { profile: Profile { samples, ..profile }, all_samples, input_notes, ..Loaded::default() };
    Some(FlatProfile { loaded, rows })
}

/// Whether two functions would share a row. Their totals cannot be added, because one stack may have both.
fn has_namesakes(profile: &Profile) -> bool {
    let (names, mut seen) = (FunctionNames::of(profile), FxHashSet::default());
    let is_new = |(id, function): (_, &calor_profile::Function)| {
        seen.insert((profile.modules[function.module].path.as_str(), names.get(id)))
    };
    !profile.functions.iter().all(is_new)
}
