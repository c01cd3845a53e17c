//! The self weight and the total weight of each function, which is all that a plain report shows.
//!
//! They take the form of a profile. A row whose stack is one frame holds self weight. A row whose stack is a function
//! and then `[callees]` holds the rest of that function's total.

use calor_profile::{
    Category, EventId, Frame, FunctionId, Id, Location, NO_CPU, Profile, Sample, StackEnd, StackId,
    StackNode, Synthetic, Totals,
};
use rustc_hash::FxHashMap;

/// Each event takes a pass over the stacks. A file with more gets no such table.
const MAX_EVENTS: usize = 16;

/// The flat form of `profile`. `None` if it has too many events, or weights that 64 bits do not hold.
pub(crate) fn flatten(mut profile: Profile) -> Option<Profile> {
    if profile.events.len() > MAX_EVENTS {
        return None;
    }
    profile.samples.iter().try_fold(0u64, |total, row| total.checked_add(row.weight))?;
    let totals: Vec<_> = profile.events.iter().map(|(event, _)| function_totals(&profile, event)).collect();
    let tags = innermost_tags(&profile);
    let leaves: Vec<_> = profile.samples.iter().map(|row| profile.leaf(row.stack)).collect::<Option<_>>()?;
    let rows = std::mem::take(&mut profile.samples);
    let mut flat =
        Profile { frames: Default::default(), stacks: Default::default(), markers: Vec::new(), ..profile };

    let (mut sums, mut known, mut callee_weights) = (Totals::default(), FxHashMap::default(), totals);
    for (row, function) in rows.iter().zip(leaves) {
        let tag = tags[row.stack.index()];
        let stack = *known.entry((function, tag)).or_insert_with(|| stack_of(&mut flat, function, tag));
        sums.add(Sample { stack, ..*row });
        callee_weights[row.event.index()][function.index()] -= row.weight;
    }
    let callees = flat.synthetic_frame(Synthetic::Callees);
    for (event, weights) in callee_weights.into_iter().enumerate() {
        for (function, weight) in weights.into_iter().enumerate().filter(|&(_, weight)| weight > 0) {
            let caller = Some(stack_of(&mut flat, FunctionId::at(function), None));
            let stack = flat.stacks.intern(StackNode { caller, frame: callees });
            let (event, end) = (EventId::at(event), StackEnd::Root);
            sums.add(Sample {
                event,
                stack,
                weight,
                count: 0,
                joined: 0,
                cpu: NO_CPU,
                end,
                ..*rows.first()?
            });
        }
    }
    flat.samples = sums.into_rows();
    Some(flat)
}

fn stack_of(flat: &mut Profile, function: FunctionId, tag: Option<Category>) -> StackId {
    let (module, locations) =
        (flat.functions[function].module, [Location { function, file: None, line: 0 }].into());
    let frame = flat.frames.intern(Frame { module, offset: 0, locations, tag });
    flat.stacks.intern(StackNode { caller: None, frame })
}

/// For each stack, the tag that its samples count under.
fn innermost_tags(profile: &Profile) -> Vec<Option<Category>> {
    let mut tags: Vec<Option<Category>> = Vec::with_capacity(profile.stacks.len());
    for node in profile.stacks.values() {
        tags.push(profile.frames[node.frame].tag.or_else(|| tags[node.caller?.index()]));
    }
    tags
}

/// For each function, the weight of the stacks that have it, once each however deep they recurse.
fn function_totals(profile: &Profile, event: EventId) -> Vec<u64> {
    // The weight at and under each stack, and the stacks that have any, as lists of callees.
    let mut weights = vec![0; profile.stacks.len()];
    for row in profile.samples.iter().filter(|row| row.event == event) {
        weights[row.stack.index()] += row.weight;
    }
    let (mut first_callees, mut next_siblings) = (vec![None; weights.len()], vec![None; weights.len()]);
    let mut first_root = None;
    for (id, node) in profile.stacks.iter().rev() {
        if weights[id.index()] == 0 {
            continue;
        }
        let mut first = &mut first_root;
        if let Some(caller) = node.caller {
            weights[caller.index()] += weights[id.index()];
            first = &mut first_callees[caller.index()];
        }
        next_siblings[id.index()] = first.replace(id);
    }

    let functions_of = |stack: StackId| profile.frames[profile.stacks[stack].frame].locations.iter();
    let mut totals = vec![0; profile.functions.len()];
    let mut times_on_path = vec![0u32; profile.functions.len()];
    let (mut next, mut path) = (first_root, Vec::new());
    loop {
        if let Some(stack) = next {
            for at in functions_of(stack) {
                if times_on_path[at.function.index()] == 0 {
                    totals[at.function.index()] += weights[stack.index()];
                }
                times_on_path[at.function.index()] += 1;
            }
            path.push(stack);
            next = first_callees[stack.index()];
        } else if let Some(stack) = path.pop() {
            for at in functions_of(stack) {
                times_on_path[at.function.index()] -= 1;
            }
            next = next_siblings[stack.index()];
        } else {
            return totals;
        }
    }
}
