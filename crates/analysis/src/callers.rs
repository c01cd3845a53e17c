//! The paths by which weight was reached, from a function outwards.

use crate::CallTree;
use calor_profile::FunctionId;
use rustc_hash::FxHashMap;

/// A node of a tree that has callees above their callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The function that stands here.
    pub function: FunctionId,
    /// How many steps outwards it is.
    pub depth: u32,
    /// The weight that came this way.
    pub weight: u64,
    /// The part of that whose stacks have their root here.
    pub ending: u64,
    /// How many times the paths have forked on the way here.
    forks: usize,
    /// Whether some of the weight above went another way.
    is_branch: bool,
}

/// A line of a compact tree of callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallerLine {
    /// The function that made the call.
    pub function: FunctionId,
    /// How many times the paths have forked on the way here.
    pub forks: usize,
    /// The weight that came this way, if this line starts a branch.
    pub branch_weight: Option<u64>,
    /// How many times in a row the function stands here.
    pub repeats: usize,
}

/// Nodes of a tree, each with the weight that is being traced through it.
type Paths = Vec<(u32, u64)>;

/// Walks a tree upside down, depth first and heavier callers first. The inverted tree can be far larger
/// than the tree, so it is never held whole.
pub struct Callers<'a> {
    tree: &'a CallTree,
    min_weight: u64,
    max_depth: u32,
    pending: Vec<(Caller, Paths)>,
}

impl<'a> Callers<'a> {
    /// Starts at the functions that were running, and leaves out branches that are lighter than `min_weight`.
    pub fn of_leaves(tree: &'a CallTree, min_weight: u64) -> Self {
        let leaves = tree.nodes.iter().zip(0..).filter(|(node, _)| node.self_weight > 0);
        Self::starting_at(tree, leaves.map(|(node, index)| (index, node.self_weight)), min_weight)
    }

    /// Starts at the `chosen` functions, with their total weight. A sample starts at the innermost call, so that
    /// recursion counts once and every caller is on its path.
    pub fn of(tree: &'a CallTree, chosen: impl Fn(FunctionId) -> bool, min_weight: u64) -> Self {
        let mut paths = Paths::new();
        // For each depth on the way down, the entry of the nearest chosen call there or above.
        let mut nearest: Vec<Option<usize>> = Vec::new();
        for (node, index) in tree.nodes.iter().zip(0..) {
            nearest.truncate(node.depth as usize);
            let mut entry = nearest.last().copied().flatten();
            if chosen(node.function) {
                entry = Some(paths.len());
                paths.push((index, 0));
            }
            if let Some(entry) = entry {
                paths[entry].1 += node.self_weight;
            }
            nearest.push(entry);
        }
        Self::starting_at(tree, paths.into_iter().filter(|&(_, weight)| weight > 0), min_weight)
    }

    fn starting_at(tree: &'a CallTree, paths: impl Iterator<Item = (u32, u64)>, min_weight: u64) -> Self {
        let mut callers = Self { tree, min_weight, max_depth: u32::MAX, pending: Vec::new() };
        callers.branch(paths, None);
        callers
    }

    /// Goes no further outwards than `max_depth` nodes. The weight of a last node that is not `ending` came from
    /// callers that are left out.
    pub fn to_depth(self, max_depth: u32) -> Self {
        Self { max_depth, ..self }
    }

    /// Lines that show a weight only where it changes, and a run of one function once.
    pub fn lines(self, first_depth: u32) -> Vec<CallerLine> {
        let mut lines: Vec<CallerLine> = Vec::new();
        for Caller { function, forks, is_branch, weight, .. } in self.filter(|it| it.depth >= first_depth) {
            match lines.last_mut() {
                Some(last) if !is_branch && last.function == function => last.repeats += 1,
                _ => lines.push(CallerLine {
                    function,
                    forks,
                    branch_weight: is_branch.then_some(weight),
                    repeats: 1,
                }),
            }
        }
        lines
    }

    /// Queues a node for each function that `paths` have reached, the lightest first.
    fn branch(&mut self, paths: impl Iterator<Item = (u32, u64)>, above: Option<&Caller>) {
        let nodes = &self.tree.nodes;
        let mut by_function = FxHashMap::<_, (u64, Paths)>::default();
        for (node, weight) in paths {
            let (sum, paths) = by_function.entry(nodes[node as usize].function).or_default();
            *sum += weight;
            paths.push((node, weight));
        }
        let mut branches: Vec<_> =
            by_function.into_iter().filter(|(_, (sum, _))| *sum >= self.min_weight).collect();
        branches.sort_unstable_by_key(|&(function, (weight, _))| (weight, function));
        let forks = above.map_or(0, |above| above.forks) + usize::from(branches.len() > 1);
        let (depth, whole) = above.map_or((0, self.tree.total), |above| (above.depth + 1, above.weight));
        for (function, (weight, paths)) in branches {
            let roots = paths.iter().filter(|&&(node, _)| nodes[node as usize].parent.is_none());
            let ending = roots.map(|&(_, weight)| weight).sum();
            self.pending
                .push((Caller { function, depth, weight, ending, forks, is_branch: weight < whole }, paths));
        }
    }
}

impl Iterator for Callers<'_> {
    type Item = Caller;

    fn next(&mut self) -> Option<Caller> {
        let (caller, paths) = self.pending.pop()?;
        if caller.depth + 1 >= self.max_depth {
            return Some(caller);
        }
        let nodes = &self.tree.nodes;
        let outer =
            paths.into_iter().filter_map(|(node, weight)| Some((nodes[node as usize].parent?, weight)));
        self.branch(outer, Some(&caller));
        Some(caller)
    }
}
