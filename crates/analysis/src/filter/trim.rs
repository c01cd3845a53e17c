//! Stacks without the callers of some frames, or without their callees.

use super::matching::FrameMatcher;
use calor_profile::{Frame, Id, Profile, StackId, StackNode};
use regex::Regex;

/// New tables for a profile's stacks. Its threads, modules, functions and files keep their ids.
pub(super) struct TrimmedStacks {
    /// A profile with no samples.
    pub tables: Profile,
    /// What each of the original stacks has become.
    pub stacks: Vec<StackId>,
}

/// Where a stack ends, in relation to the part that is kept.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    AboveRoot,
    Within,
    Collapsed,
}

impl TrimmedStacks {
    /// A stack begins at its outermost frame that matches one of `roots`, and from there on ends at the first that
    /// matches one of `collapsed`. One with no such root stays whole, and is for the filter to drop.
    pub fn new(profile: &Profile, roots: &[Regex], collapsed: &[Regex]) -> Self {
        let (is_root, is_collapsed) =
            (FrameMatcher::new(profile, roots), FrameMatcher::new(profile, collapsed));
        let mut tables = Profile { frames: profile.frames.clone(), ..without_stacks(profile) };
        let outside = if roots.is_empty() { Reach::Within } else { Reach::AboveRoot };
        let mut trimmed: Vec<(StackId, Reach)> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            let outer = node.caller.map(|caller| trimmed[caller.index()]);
            if let Some(whole @ (_, Reach::Collapsed)) = outer {
                trimmed.push(whole);
                continue;
            }
            let (mut caller, mut reach) =
                outer.map_or((None, outside), |(stack, reach)| (Some(stack), reach));
            let recorded = &profile.frames[node.frame];
            let mut locations = &recorded.locations[..];
            if reach == Reach::AboveRoot
                && let Some(first) = locations.iter().position(|at| is_root.matches(at))
            {
                (locations, caller, reach) = (&locations[first..], None, Reach::Within);
            }
            if reach == Reach::Within
                && let Some(last) = locations.iter().position(|at| is_collapsed.matches(at))
            {
                (locations, reach) = (&locations[..=last], Reach::Collapsed);
            }
            let frame = if locations.len() == recorded.locations.len() {
                node.frame
            } else {
                tables.frames.intern(Frame { locations: locations.into(), ..*recorded })
            };
            trimmed.push((tables.stacks.intern(StackNode { caller, frame }), reach));
        }
        Self { tables, stacks: trimmed.into_iter().map(|(stack, _)| stack).collect() }
    }
}

/// The tables of `profile` that frames and samples refer to.
pub(super) fn without_stacks(profile: &Profile) -> Profile {
    Profile {
        threads: profile.threads.clone(),
        processes: profile.processes.clone(),
        modules: profile.modules.clone(),
        functions: profile.functions.clone(),
        files: profile.files.clone(),
        ..Profile::default()
    }
}
