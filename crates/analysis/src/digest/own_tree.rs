//! The heavy top of the call tree of own code, and the large parts that it divides into.

use crate::own::OwnCode;
use calor_profile::{FunctionId, Id, Profile};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const MAX_DEPTH: usize = 64;
/// With more nodes than this, those with less than one part in `KEPT_PARTS` of the weight are dropped.
const MAX_NODES: usize = 100_000;
const KEPT_PARTS: u64 = 1000;
/// A part has at least this share of own code.
const MIN_PART: f64 = 0.1;
/// A function is divided into its large callees if those have this share of it.
const MIN_DIVIDED: f64 = 0.7;
/// A function is recursive if this share of it is in calls of itself.
const MIN_RECURSIVE: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
struct Node {
    /// The function's number in the digest.
    function: usize,
    /// Its caller's position, which is before its own.
    parent: Option<usize>,
    depth: usize,
    total: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct OwnTree {
    nodes: Vec<Node>,
    children: FxHashMap<(Option<usize>, usize), usize>,
}

impl OwnTree {
    /// Adds a segment, given the self weight of each of its stacks and the number of each function.
    pub fn add(
        &mut self,
        profile: &Profile,
        own: &OwnCode,
        mut weights: Vec<u64>,
        mut number_of: impl FnMut(FunctionId) -> usize,
    ) {
        for (stack, node) in profile.stacks.iter().rev() {
            if let Some(caller) = node.caller {
                weights[caller.index()] += weights[stack.index()];
            }
        }
        // Most stacks lie in light branches, which cannot hold a large part. Leaving them out saves the recorder time.
        let roots = profile.stacks.values().zip(&weights).filter(|(stack, _)| stack.caller.is_none());
        let min_caller_total = roots.map(|(_, total)| total).sum::<u64>() / KEPT_PARTS;
        let mut node_of_stack: Vec<Option<usize>> = Vec::with_capacity(weights.len());
        for (stack, &total) in profile.stacks.values().zip(&weights) {
            let mut node = stack.caller.and_then(|caller| node_of_stack[caller.index()]);
            if total == 0 || stack.caller.is_some_and(|caller| weights[caller.index()] <= min_caller_total) {
                node_of_stack.push(None);
                continue;
            }
            for at in profile.frames[stack.frame].locations.iter() {
                let depth = node.map_or(0, |node| self.nodes[node].depth + 1);
                if depth < MAX_DEPTH && own.contains(at.function) {
                    let child =
                        self.child(Node { function: number_of(at.function), parent: node, depth, total: 0 });
                    self.nodes[child].total += total;
                    node = Some(child);
                }
            }
            node_of_stack.push(node);
        }
        if self.nodes.len() > MAX_NODES {
            self.prune();
        }
    }

    /// The position of the node with this parent and function, which is added if there is none.
    fn child(&mut self, node: Node) -> usize {
        *self.children.entry((node.parent, node.function)).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    fn weight(&self) -> u64 {
        self.nodes.iter().filter(|node| node.parent.is_none()).map(|node| node.total).sum()
    }

    fn prune(&mut self) {
        let whole = self.weight();
        let old = std::mem::take(self).nodes;
        let mut moved = vec![None; old.len()];
        // A caller is at least as heavy as its callee, so it is kept too.
        for (index, node) in old.into_iter().enumerate().filter(|(_, node)| node.total > whole / KEPT_PARTS) {
            moved[index] =
                Some(self.child(Node { parent: node.parent.and_then(|parent| moved[parent]), ..node }));
        }
    }

    /// The function and the total of each part, the heaviest first. From the roots down, a function gives way to
    /// its large callees while they account for most of it. The way ends above a recursion, where the same few
    /// functions do all kinds of work.
    pub fn largest_parts(&self) -> Vec<(usize, u64)> {
        let whole = self.weight();
        let is_large = |node: &Node| node.total as f64 >= MIN_PART * whole as f64;
        let large: Vec<_> = (0..self.nodes.len()).filter(|&index| is_large(&self.nodes[index])).collect();
        let children =
            |parent| large.iter().copied().filter(move |&index| self.nodes[index].parent == parent);
        let recursive = self.recursive_weights();

        let mut parts = FxHashMap::<usize, u64>::default();
        let mut pending: Vec<_> = children(None).collect();
        while let Some(index) = pending.pop() {
            let node = &self.nodes[index];
            let is_plain =
                |&child: &usize| (recursive[child] as f64) < MIN_RECURSIVE * self.nodes[child].total as f64;
            let callees: Vec<_> = children(Some(index)).filter(is_plain).collect();
            let divided: u64 = callees.iter().map(|&child| self.nodes[child].total).sum();
            if divided as f64 >= MIN_DIVIDED * node.total as f64 {
                pending.extend(callees);
            } else {
                *parts.entry(node.function).or_default() += node.total;
            }
        }
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by_key(|&(function, total)| (Reverse(total), function));
        parts
    }

    /// For each node, the weight of the next calls of its function under it.
    fn recursive_weights(&self) -> Vec<u64> {
        let mut weights = vec![0; self.nodes.len()];
        for node in &self.nodes {
            let mut callers = std::iter::successors(node.parent, |&index| self.nodes[index].parent);
            if let Some(outer) = callers.find(|&index| self.nodes[index].function == node.function) {
                weights[outer] += node.total;
            }
        }
        weights
    }
}
