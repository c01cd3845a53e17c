//! The paths by which a function's own weight was reached, from the function outwards.

use crate::CallTree;
use calor_profile::FunctionId;
use rustc_hash::FxHashMap;

/// A line of a tree of callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallerLine {
    /// The caller.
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

/// Finds the callers of any function of one tree.
pub struct Callers<'a> {
    tree: &'a CallTree,
    leaves: FxHashMap<FunctionId, Paths>,
}

impl<'a> Callers<'a> {
    /// Indexes `tree`.
    pub fn new(tree: &'a CallTree) -> Self {
        let mut leaves = FxHashMap::<_, Paths>::default();
        for (node, index) in tree.nodes.iter().zip(0..).filter(|(node, _)| node.own > 0) {
            leaves.entry(node.function).or_default().push((index, node.own));
        }
        Self { tree, leaves }
    }

    /// The callers of `function`, without the branches that are lighter than `least`.
    pub fn of(&self, function: FunctionId, least: u64) -> Vec<CallerLine> {
        let mut lines: Vec<CallerLine> = Vec::new();
        let mut pending = self.branches(self.leaves.get(&function).map_or(&[], Vec::as_slice), 0, least);
        while let Some((line, paths)) = pending.pop() {
            pending.extend(self.branches(&paths, line.forks, least));
            match lines.last_mut() {
                Some(last) if line.branch_weight.is_none() && last.function == line.function => {
                    last.repeats += 1
                }
                _ => lines.push(line),
            }
        }
        lines
    }

    /// One step outwards, the lightest branch first.
    fn branches(&self, paths: &[(u32, u64)], forks: usize, least: u64) -> Vec<(CallerLine, Paths)> {
        let weight = |paths: &[(u32, u64)]| paths.iter().map(|&(_, weight)| weight).sum::<u64>();
        let mut by_caller = FxHashMap::<_, Paths>::default();
        for &(node, weight) in paths {
            if let Some(parent) = self.tree.nodes[node as usize].parent {
                by_caller
                    .entry(self.tree.nodes[parent as usize].function)
                    .or_default()
                    .push((parent, weight));
            }
        }
        let mut branches: Vec<_> =
            by_caller.into_iter().map(|(function, paths)| (weight(&paths), function, paths)).collect();
        branches.retain(|&(weight, ..)| weight >= least);
        branches.sort_unstable_by_key(|&(weight, function, _)| (weight, function));
        let forks = forks + usize::from(branches.len() > 1);
        let whole = weight(paths);
        let line = |weight, function| CallerLine {
            function,
            forks,
            branch_weight: (weight < whole).then_some(weight),
            repeats: 1,
        };
        branches.into_iter().map(|(weight, function, paths)| (line(weight, function), paths)).collect()
    }
}
