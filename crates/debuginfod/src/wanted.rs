//! Which of a profile's modules are worth a download.

use calor_profile::{Id, Module, ModuleKind, Profile};
use rustc_hash::FxHashMap;

/// The part of an event's weight that a debug file must tell more about.
const MIN_SHARE: f64 = 0.01;
/// A stack begins with up to this many frames of the C library's start-up code, which no one is looking for.
const START_UP_FRAMES: usize = 3;

/// The modules for which 1% of an event's weight lies in their own code where it has no lines, or under frames
/// of theirs that have no name. The heaviest come first.
pub fn modules_worth_fetching(profile: &Profile) -> Vec<&Module> {
    let mut by_stack = FxHashMap::default();
    let mut totals = vec![0.0; profile.events.len()];
    for sample in &profile.samples {
        *by_stack.entry((sample.event, sample.stack)).or_insert(0.0) += sample.weight as f64;
        totals[sample.event.index()] += sample.weight as f64;
    }

    let mut shares = FxHashMap::default();
    for ((event, stack), weight) in by_stack {
        let nodes =
            std::iter::successors(Some(&profile.stacks[stack]), |node| Some(&profile.stacks[node.caller?]));
        let frames: Vec<_> = nodes.map(|node| &profile.frames[node.frame]).collect();
        let mut lacking = Vec::new();
        if frames[0].locations.iter().all(|location| location.file.is_none()) {
            lacking.push(frames[0].module);
        }
        for frame in &frames[..frames.len().saturating_sub(START_UP_FRAMES)] {
            let is_named = frame.locations.iter().any(|location| profile.functions[location.function].named);
            if !is_named && !lacking.contains(&frame.module) {
                lacking.push(frame.module);
            }
        }
        for module in lacking {
            *shares.entry((module, event)).or_insert(0.0) += weight / totals[event.index()];
        }
    }

    let mut shares: Vec<_> = shares.into_iter().filter(|&(_, share)| share >= MIN_SHARE).collect();
    shares.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let mut modules: Vec<&Module> = Vec::new();
    for ((module, _), _) in shares {
        let module = &profile.modules[module];
        let is_file = matches!(module.kind, ModuleKind::Program | ModuleKind::Library);
        if is_file && !module.build_id.is_empty() && modules.iter().all(|it| it.build_id != module.build_id) {
            modules.push(module);
        }
    }
    modules
}
