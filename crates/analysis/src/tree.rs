//! Stacks merged by function, from the root down, with inlined functions as nodes of their own.

use calor_profile::{FunctionId, Id, Profile, Sample, StackId};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// What a sample counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// Its period, in the event's unit. Unsampled weight is included.
    Period,
    /// One.
    Samples,
}

/// A function under one path of callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// The function.
    pub function: FunctionId,
    /// Its caller's position, which is before its own.
    pub parent: Option<u32>,
    /// The number of its callers.
    pub depth: u32,
    /// The weight of the function itself.
    pub own: u64,
    /// With that of its callees.
    pub total: u64,
    /// Whether every call here was inlined.
    pub inlined: bool,
}

/// The nodes in the order of a depth-first walk that takes heavier callees first.
#[derive(Clone, Debug, Default)]
pub struct CallTree {
    /// The nodes.
    pub nodes: Vec<Node>,
    /// The weight of them all.
    pub total: u64,
}

impl CallTree {
    /// The tree under the `chosen` functions, whoever called them. A sample starts at the outermost call, so
    /// that recursion counts once and every callee is on its path.
    pub fn callees_of(&self, chosen: impl Fn(FunctionId) -> bool) -> CallTree {
        let mut merged = Merged::default();
        let (mut path, mut top_depth) = (Vec::new(), 0);
        for node in &self.nodes {
            path.truncate(node.depth.saturating_sub(top_depth) as usize);
            if path.is_empty() {
                top_depth = node.depth;
            }
            if !path.is_empty() || chosen(node.function) {
                let place = merged.callee(path.last().copied(), node.function, node.inlined);
                merged.nodes[place as usize].own += node.own;
                path.push(place);
            }
        }
        in_walking_order(merged.nodes)
    }
}

/// Nodes in the order of their arrival, one for each path of functions.
#[derive(Default)]
struct Merged {
    nodes: Vec<Node>,
    callees: FxHashMap<(Option<u32>, FunctionId), u32>,
}

impl Merged {
    fn callee(&mut self, parent: Option<u32>, function: FunctionId, inlined: bool) -> u32 {
        let place = *self.callees.entry((parent, function)).or_insert_with(|| {
            self.nodes.push(Node { function, parent, depth: 0, own: 0, total: 0, inlined });
            self.nodes.len() as u32 - 1
        });
        self.nodes[place as usize].inlined &= inlined;
        place
    }
}

/// Builds trees from any number of selections of one profile's samples.
pub struct TreeBuilder<'a> {
    profile: &'a Profile,
    /// The function that stands for each.
    alias: Vec<FunctionId>,
    /// Each stack's node in the tree being built.
    node_of: Vec<Option<u32>>,
}

impl<'a> TreeBuilder<'a> {
    /// Functions of the same name in different modules stay apart.
    pub fn new(profile: &'a Profile) -> Self {
        let alias = profile.functions.iter().map(|(id, _)| id).collect();
        Self { profile, alias, node_of: vec![None; profile.stacks.len()] }
    }

    /// Functions of the same name are one.
    pub fn by_name(profile: &'a Profile) -> Self {
        let mut first = FxHashMap::default();
        let alias = profile.functions.iter().map(|(id, function)| *first.entry(&function.name).or_insert(id));
        Self { alias: alias.collect(), ..Self::new(profile) }
    }

    /// The tree of `samples`, which should be of one event.
    pub fn build<'s>(&mut self, samples: impl IntoIterator<Item = &'s Sample>, weight: Weight) -> CallTree {
        let mut merged = Merged::default();
        let mut visited: Vec<StackId> = Vec::new();
        for sample in samples {
            let weight = if weight == Weight::Period { sample.weight } else { sample.count.into() };
            if weight == 0 {
                continue;
            }
            let known = visited.len();
            let mut outer = Some(sample.stack);
            while let Some(stack) = outer.filter(|stack| self.node_of[stack.index()].is_none()) {
                visited.push(stack);
                outer = self.profile.stacks[stack].caller;
            }
            let mut node = outer.and_then(|stack| self.node_of[stack.index()]);
            for &stack in visited[known..].iter().rev() {
                for (level, at) in
                    self.profile.frames[self.profile.stacks[stack].frame].locations.iter().enumerate()
                {
                    node = Some(merged.callee(node, self.alias[at.function.index()], level > 0));
                }
                self.node_of[stack.index()] = node;
            }
            if let Some(leaf) = node {
                merged.nodes[leaf as usize].own += weight;
            }
        }
        visited.into_iter().for_each(|stack| self.node_of[stack.index()] = None);
        in_walking_order(merged.nodes)
    }
}

/// Sums and reorders nodes that come after their parents, with no recursion.
fn in_walking_order(mut nodes: Vec<Node>) -> CallTree {
    let mut sizes = vec![1u32; nodes.len()];
    let mut total = 0;
    for index in (0..nodes.len()).rev() {
        nodes[index].total += nodes[index].own;
        total += nodes[index].own;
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
