//! Self and total weight by function.

use crate::CallTree;
use calor_profile::{FunctionId, Id, Profile};
use std::cmp::Reverse;

/// What a function costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionCost {
    /// The function.
    pub function: FunctionId,
    /// The weight of the samples in which it was running.
    pub own: u64,
    /// The weight of the samples that have it on their stack, once each however deep it recurses.
    pub total: u64,
}

/// The functions of a tree, by falling self weight and then total weight.
pub fn function_costs(profile: &Profile, tree: &CallTree) -> Vec<FunctionCost> {
    let mut costs: Vec<_> =
        profile.functions.iter().map(|(function, _)| FunctionCost { function, own: 0, total: 0 }).collect();
    let mut path: Vec<usize> = Vec::new();
    let mut times_on_path = vec![0u32; costs.len()];
    for node in &tree.nodes {
        path.drain(node.depth as usize..).for_each(|left| times_on_path[left] -= 1);
        let index = node.function.index();
        costs[index].own += node.own;
        costs[index].total += if times_on_path[index] == 0 { node.total } else { 0 };
        times_on_path[index] += 1;
        path.push(index);
    }
    costs.retain(|cost| cost.total > 0);
    costs.sort_by_key(|cost| Reverse((cost.own, cost.total)));
    costs
}
