//! Stacks merged by function, from the root down, with inlined functions as nodes of their own.

use crate::names::FunctionNames;
use calor_profile::{FunctionId, Id, Profile, Sample, StackId};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::cmp::Reverse;

/// A function under one path of callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// What is called at this place in the tree.
    pub function: FunctionId,
    /// Its caller's position, which is before its own.
    pub parent: Option<u32>,
    /// The number of its callers.
    pub depth: u32,
    /// The weight of the function itself.
    pub self_weight: u64,
    /// Its weight with that of its callees.
    pub total: u64,
    /// Whether every call here was inlined.
    pub inlined: bool,
}

/// The nodes in the order of a depth-first walk that takes heavier callees first.
#[derive(Clone, Debug, Default)]
pub struct CallTree {
    /// The nodes that have weight.
    pub nodes: Vec<Node>,
    /// The weight of them all.
    pub total: u64,
}

impl CallTree {
    /// The tree under the `chosen` functions, whoever called them. A sample starts at the outermost call, so
    /// that recursion counts once and every callee is on its path.
    pub fn callees_of(&self, chosen: impl Fn(FunctionId) -> bool) -> CallTree {
        let mut merged = MergedNodes::default();
        let (mut path, mut top_depth) = (Vec::new(), 0);
        for node in &self.nodes {
            path.truncate(node.depth.saturating_sub(top_depth) as usize);
            if path.is_empty() {
                top_depth = node.depth;
            }
            if !path.is_empty() || chosen(node.function) {
                let place = merged.callee(path.last().copied(), node.function, node.inlined);
                merged.nodes[place as usize].self_weight += node.self_weight;
                path.push(place);
            }
        }
        in_walking_order(merged.nodes)
    }
}

/// Nodes in the order of their arrival, one for each path of functions.
#[derive(Default)]
struct MergedNodes {
    nodes: Vec<Node>,
    callees: FxHashMap<(Option<u32>, FunctionId), u32>,
}

impl MergedNodes {
    fn callee(&mut self, parent: Option<u32>, function: FunctionId, inlined: bool) -> u32 {
        let place = *self.callees.entry((parent, function)).or_insert_with(|| {
            self.nodes.push(Node { function, parent, depth: 0, self_weight: 0, total: 0, inlined });
            self.nodes.len() as u32 - 1
        });
        self.nodes[place as usize].inlined &= inlined;
        place
    }
}

/// The call tree of all a profile's stacks, with no weights. It is built once, and [`weigh`](Self::weigh) then
/// gives the tree of any selection without looking at a frame again.
pub struct TreeShape {
    merged: MergedNodes,
    /// `None` for a stack whose frames have no names.
    node_of_stack: Vec<Option<u32>>,
    /// For each node, its position in the tree that is being weighed. Between two calls all are `None`, so that a
    /// small selection takes little time, however large the shape.
    positions: RefCell<Vec<Option<u32>>>,
}

impl TreeShape {
    /// Functions of the same name in different modules stay apart.
    pub fn of(profile: &Profile) -> Self {
        Self::with_aliases(profile, |function| function)
    }

    /// Functions that a report gives the same name are one.
    pub fn by_name(profile: &Profile) -> Self {
        let (names, mut first) = (FunctionNames::of(profile), FxHashMap::default());
        let aliases: Vec<_> =
            profile.functions.iter().map(|(id, _)| *first.entry(names.get(id)).or_insert(id)).collect();
        Self::with_aliases(profile, |function| aliases[function.index()])
    }

    fn with_aliases(profile: &Profile, alias: impl Fn(FunctionId) -> FunctionId) -> Self {
        let mut merged = MergedNodes::default();
        let mut node_of_stack: Vec<Option<u32>> = Vec::with_capacity(profile.stacks.len());
        for stack in profile.stacks.values() {
            let mut node = stack.caller.and_then(|caller| node_of_stack[caller.index()]);
            for (level, at) in profile.frames[stack.frame].locations.iter().enumerate() {
                node = Some(merged.callee(node, alias(at.function), level > 0));
            }
            node_of_stack.push(node);
        }
        Self { positions: vec![None; merged.nodes.len()].into(), merged, node_of_stack }
    }

    /// The node in which a stack ends.
    pub(crate) fn node_of(&self, stack: StackId) -> Option<u32> {
        self.node_of_stack[stack.index()]
    }

    /// The node at the end of a path of functions from a root.
    pub(crate) fn find(&self, path: impl IntoIterator<Item = FunctionId>) -> Option<u32> {
        let mut node = None;
        for function in path {
            node = Some(*self.merged.callees.get(&(node, function))?);
        }
        node
    }

    /// The tree of `samples`, which should be of one event.
    pub fn weigh<'s>(&self, samples: impl IntoIterator<Item = &'s Sample>) -> CallTree {
        let (shape, mut positions) = (&self.merged.nodes, self.positions.borrow_mut());
        let (mut nodes, mut reached) = (Vec::<Node>::new(), Vec::new());
        for sample in samples.into_iter().filter(|sample| sample.weight > 0) {
            let Some(leaf) = self.node_of(sample.stack) else { continue };
            let known = reached.len();
            let mut outer = Some(leaf);
            while let Some(node) = outer.filter(|&node| positions[node as usize].is_none()) {
                reached.push(node as usize);
                outer = shape[node as usize].parent;
            }
            let mut position = outer.and_then(|node| positions[node as usize]);
            for &node in reached[known..].iter().rev() {
                nodes.push(Node { parent: position, ..shape[node] });
                position = Some(nodes.len() as u32 - 1);
                positions[node] = position;
            }
            if let Some(leaf) = position {
                nodes[leaf as usize].self_weight += sample.weight;
            }
        }
        for node in reached {
            positions[node] = None;
        }
        in_walking_order(nodes)
    }
}

/// Sums and reorders nodes that come after their parents, with no recursion.
fn in_walking_order(mut nodes: Vec<Node>) -> CallTree {
    let mut sizes = vec![1u32; nodes.len()];
    let mut total = 0;
    for index in (0..nodes.len()).rev() {
        nodes[index].total += nodes[index].self_weight;
        total += nodes[index].self_weight;
        if let Some(parent) = nodes[index].parent {
            nodes[parent as usize].total += nodes[index].total;
            sizes[parent as usize] += sizes[index];
        }
    }
    // By parent, so that a node has its place before its callees get theirs, one after the other.
    let mut order: Vec<_> =
        nodes.iter().zip(0u32..).map(|(node, index)| (node.parent, Reverse(node.total), index)).collect();
    order.sort_unstable();
    let mut places = vec![0u32; nodes.len()];
    let mut sorted = nodes.clone();
    for siblings in order.chunk_by(|a, b| a.0 == b.0) {
        let parent = siblings[0].0.map(|parent| places[parent as usize]);
        let (mut place, depth) =
            parent.map_or((0, 0), |parent| (parent + 1, sorted[parent as usize].depth + 1));
        for &(_, _, index) in siblings {
            places[index as usize] = place;
            sorted[place as usize] = Node { parent, depth, ..nodes[index as usize] };
            place += sizes[index as usize];
        }
    }
    CallTree { nodes: sorted, total }
}
