//! Self and total weight by function.

use crate::{CallTree, Node};
use calor_profile::FunctionId;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// What a function costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionCost {
    /// Whose cost it is.
    pub function: FunctionId,
    /// The weight of the samples in which it was running.
    pub self_weight: u64,
    /// The weight of the samples that have it on their stack, once each however deep it recurses.
    pub total: u64,
}

/// The functions of a tree, by falling self weight and then total weight.
pub fn function_costs(tree: &CallTree) -> Vec<FunctionCost> {
    // Each with the number of times that it is on the path.
    let mut costs = FxHashMap::<FunctionId, (FunctionCost, u32)>::default();
    let mut path: Vec<FunctionId> = Vec::new();
    for &Node { function, depth, self_weight, total, .. } in &tree.nodes {
        for left in path.drain(depth as usize..) {
            costs.entry(left).and_modify(|(_, times_on_path)| *times_on_path -= 1);
        }
        let (cost, times_on_path) =
            costs.entry(function).or_insert((FunctionCost { function, self_weight: 0, total: 0 }, 0));
        cost.self_weight += self_weight;
        cost.total += if *times_on_path == 0 { total } else { 0 };
        *times_on_path += 1;
        path.push(function);
    }
    let mut costs: Vec<_> = costs.into_values().map(|(cost, _)| cost).collect();
    costs.sort_unstable_by_key(|cost| (Reverse((cost.self_weight, cost.total)), cost.function));
    costs
}
