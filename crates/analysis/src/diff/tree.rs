//! The call trees of two sides as one.

use super::names::{is_same_event, stable_name};
use crate::tree::TreeShape;
use calor_profile::{Event, Profile};
use std::collections::BTreeMap;

/// A function under one path of callers.
#[derive(Clone, Debug)]
pub struct DiffNode {
    /// Its name.
    pub name: String,
    /// The number of its callers.
    pub depth: u32,
    /// Its mean weight with that of its callees, before and after.
    pub totals: [f64; 2],
}

/// The nodes in the order of a depth-first walk that takes callees by name.
#[derive(Clone, Debug)]
pub struct DiffTree(pub Vec<DiffNode>);

#[derive(Default)]
struct MergedNode {
    totals: [f64; 2],
    callees: BTreeMap<String, usize>,
}

impl DiffTree {
    /// The tree of one event, with each side's weights divided by its `work`.
    pub fn of(event: &Event, sides: [&[Profile]; 2], work: [f64; 2]) -> Self {
        // The first is the root, which is no function.
        let mut nodes = vec![MergedNode::default()];
        for (side, profiles) in sides.into_iter().enumerate() {
            for profile in profiles {
                let id =
                    profile.events.iter().find(|(_, other)| is_same_event(other, event)).map(|(id, _)| id);
                let tree =
                    TreeShape::of(profile).weigh(profile.samples.iter().filter(|it| Some(it.event) == id));
                let mut places = Vec::with_capacity(tree.nodes.len());
                for node in &tree.nodes {
                    let (parent, next) =
                        (node.parent.map_or(0, |parent| places[parent as usize]), nodes.len());
                    let place =
                        *nodes[parent].callees.entry(stable_name(profile, node.function)).or_insert(next);
                    nodes.resize_with(nodes.len().max(place + 1), MergedNode::default);
                    nodes[place].totals[side] += node.total as f64 / profiles.len() as f64 / work[side];
                    places.push(place);
                }
            }
        }
        let callees = |place: usize, depth: u32| {
            nodes[place].callees.iter().rev().map(move |(name, &callee)| (name, callee, depth))
        };
        let (mut pending, mut walk): (Vec<_>, _) = (callees(0, 0).collect(), Vec::new());
        while let Some((name, place, depth)) = pending.pop() {
            walk.push(DiffNode { name: name.clone(), depth, totals: nodes[place].totals });
            pending.extend(callees(place, depth + 1));
        }
        Self(walk)
    }
}
