//! Stacks with frames taken out: those that are hidden, and those that are not own code.

use super::matching::FrameMatcher;
use super::spec::Filter;
use super::trim::{TrimmedStacks, without_stacks};
use crate::own::OwnCode;
use calor_profile::{Frame, FrameId, FunctionId, Id, Location, Profile, StackId, StackNode, Synthetic};

/// The leaf of a sample that has no own code on its stack.
const NO_OWN_CODE: &str = "[no own code]";

/// New tables for a profile's stacks. Its threads, modules, functions and files keep their ids.
pub(super) struct HiddenFrames {
    /// A profile with no samples.
    pub tables: Profile,
    /// What each of the original stacks has become.
    pub stacks: Vec<StackId>,
    /// For each of those, what its own frame was calling. Empty unless only own code is kept.
    pub callees: Vec<Option<FunctionId>>,
}

impl HiddenFrames {
    /// What `filter` makes of the stacks, if it changes them. They are trimmed first.
    pub fn of(filter: &Filter, profile: &Profile) -> Option<Self> {
        let hidden = (!filter.hide.is_empty()).then(|| FrameMatcher::new(profile, &filter.hide));
        let own = filter.own_code_of(profile);
        if !filter.trims_stacks() {
            return (hidden.is_some() || own.is_some())
                .then(|| Self::new(profile, hidden.as_ref(), own.as_ref()));
        }
        let trimmed = TrimmedStacks::new(profile, &filter.root, &filter.collapse);
        let Self { tables, stacks, callees } = Self::new(&trimmed.tables, hidden.as_ref(), own.as_ref());
        Some(Self {
            tables,
            stacks: trimmed.stacks.iter().map(|stack| stacks[stack.index()]).collect(),
            callees: trimmed.stacks.iter().filter_map(|stack| callees.get(stack.index()).copied()).collect(),
        })
    }

    /// The self weight of a frame that is taken out goes to the nearest caller that is left.
    fn new(profile: &Profile, hidden: Option<&FrameMatcher>, own: Option<&OwnCode>) -> Self {
        let is_hidden = |at: &Location| hidden.is_some_and(|hidden| hidden.matches(at));
        // Calor's own frames stay, so that a cut stack does not look whole, and unsampled time stays apart.
        let is_synthetic =
            |function: FunctionId| profile.modules[profile.functions[function].module].kind.is_synthetic();
        let is_kept = |at: &&Location| {
            !is_hidden(at) && own.is_none_or(|own| own.contains(at.function) || is_synthetic(at.function))
        };
        let mut tables = without_stacks(profile);
        let mut frames: Vec<Option<FrameId>> = Vec::with_capacity(profile.frames.len());
        for frame in profile.frames.values() {
            let locations: Box<[_]> = frame.locations.iter().filter(is_kept).copied().collect();
            frames.push(if locations.is_empty() {
                None
            } else {
                Some(tables.frames.intern(Frame { locations, ..*frame }))
            });
        }
        let mut remains: Vec<Option<StackId>> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            let caller = node.caller.and_then(|caller| remains[caller.index()]);
            remains.push(match frames[node.frame.index()] {
                Some(frame) => Some(tables.stacks.intern(StackNode { caller, frame })),
                None => caller,
            });
        }

        let Some(own) = own else {
            let frame = tables.synthetic_frame(Synthetic::Hidden);
            let nothing = tables.stacks.intern(StackNode { caller: None, frame });
            let stacks = remains.into_iter().map(|stack| stack.unwrap_or(nothing)).collect();
            return Self { tables, stacks, callees: Vec::new() };
        };
        let frame = tables.named_synthetic_frame(Synthetic::Hidden, NO_OWN_CODE);
        let (mut stacks, mut callees) = (Vec::new(), Vec::new());
        for ((id, node), charge) in profile.stacks.iter().zip(own.charges_without(profile, is_hidden)) {
            let ends_in_synthetic =
                profile.leaf(id).is_some_and(is_synthetic) && frames[node.frame.index()].is_some();
            stacks.push(match remains[id.index()] {
                Some(stack) if charge.own.is_some() || ends_in_synthetic => stack,
                caller => tables.stacks.intern(StackNode { caller, frame }),
            });
            callees.push(charge.callee);
        }
        Self { tables, stacks, callees }
    }
}
