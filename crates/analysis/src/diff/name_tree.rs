//! A profile's stacks merged by names that last through a rebuild.

use super::costs::{CallRank, Cost, Costs, NoiseKind, Sum};
use super::names::stable_name;
use crate::names::file_name;
use crate::own::OwnCode;
use calor_profile::{EventId, Id, ModuleKind, Profile, Role, Synthetic, Unit, Unsampled};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// A wait that is this long has a stack for certain, so its length does not add to the sampling error.
const EXACT_WAIT_NS: f64 = 1e6;
/// Heap profilers keep every block of this size.
const EXACT_BLOCK_BYTES: f64 = 512.0 * 1024.0;
/// The position of the root, which is no function.
const ROOT: usize = 0;

/// The tree is the same at any level of detail, so the page, which reads each sample, gets the margins of the
/// command, which reads totals.
pub(super) struct NameTree {
    /// Each function, with no weights.
    functions: Vec<Cost>,
    /// A caller comes before its callees.
    nodes: Vec<NameNode>,
    node_of_stack: Vec<usize>,
}

#[derive(Default)]
struct NameNode {
    function: usize,
    caller: usize,
    rank: CallRank,
    /// The innermost function of own code here or among the callers.
    charged_to: Option<usize>,
    /// Whether its function is among its callers too, so that its weight is counted there already.
    is_recursive: bool,
}

/// The samples that end in one node.
#[derive(Clone, Copy, Default)]
struct LeafSamples {
    weight: f64,
    count: f64,
    kernel: f64,
}

impl NameTree {
    pub fn of(profile: &Profile) -> Self {
        let (mut functions, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut number_of_function = Vec::with_capacity(profile.functions.len());
        for (id, function) in profile.functions.iter() {
            let name: Arc<str> = stable_name(profile, id).into();
            let file = function.source.as_ref().map(|source| file_name(&source.file));
            number_of_function.push(*numbers.entry((name.clone(), file)).or_insert_with(|| {
                // Folded stacks keep only the label of such a frame.
                let synthetic = name.starts_with('[').then(|| Synthetic::from_label(&name));
                let rank = CallRank { is_own: false, depth: u32::MAX };
                functions.push(Cost { name, file: file.map(Arc::from), synthetic, rank, ..Cost::default() });
                functions.len() - 1
            }));
        }

        let own = OwnCode::of(profile);
        let (mut nodes, mut callees) = (vec![NameNode::default()], FxHashMap::default());
        let mut node_of_stack: Vec<usize> = Vec::with_capacity(profile.stacks.len());
        for stack in profile.stacks.values() {
            let mut node = stack.caller.map_or(ROOT, |caller| node_of_stack[caller.index()]);
            let is_synthetic = profile.modules[profile.frames[stack.frame].module].kind.is_synthetic();
            for location in profile.frames[stack.frame].locations.iter() {
                let (caller, function) = (node, number_of_function[location.function.index()]);
                node = *callees.entry((caller, function)).or_insert_with(|| {
                    let rank = CallRank {
                        is_own: own.contains(location.function),
                        depth: nodes[caller].rank.depth + 1,
                    };
                    let charged_to = if rank.is_own { Some(function) } else { nodes[caller].charged_to };
                    let charged_to = charged_to.filter(|_| !is_synthetic);
                    nodes.push(NameNode { function, caller, rank, charged_to, is_recursive: false });
                    nodes.len() - 1
                });
            }
            node_of_stack.push(node);
        }
        let mut tree = Self { functions, nodes, node_of_stack };
        tree.mark_recursion();
        tree
    }

    fn mark_recursion(&mut self) {
        // Each node's callees as a linked list, which the root ends.
        let (mut first_callee, mut next_sibling) =
            (vec![ROOT; self.nodes.len()], vec![ROOT; self.nodes.len()]);
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            next_sibling[index] = std::mem::replace(&mut first_callee[node.caller], index);
        }
        let mut times_on_path = vec![0u32; self.functions.len()];
        let mut current = ROOT;
        loop {
            let callee = first_callee[current];
            if callee != ROOT {
                first_callee[current] = next_sibling[callee];
                let node = &mut self.nodes[callee];
                node.is_recursive = times_on_path[node.function] > 0;
                times_on_path[node.function] += 1;
                current = callee;
            } else if current == ROOT {
                return;
            } else {
                times_on_path[self.nodes[current].function] -= 1;
                current = self.nodes[current].caller;
            }
        }
    }

    pub fn costs(&self, profile: &Profile, id: EventId) -> Costs {
        let event = profile.events[id].clone();
        let self_sums = self.self_sums(profile, id);
        let mut with_callees = self_sums.clone();
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let sum = with_callees[index];
            with_callees[node.caller].add(sum);
        }

        let (mut functions, mut calls) = (self.functions.clone(), FxHashSet::default());
        for (index, node) in
            self.nodes.iter().enumerate().skip(1).filter(|&(index, _)| with_callees[index].weight > 0.0)
        {
            if let Some(own) = node.charged_to {
                functions[own].charged.add(self_sums[index]);
            }
            if node.caller != ROOT {
                calls.insert((self.nodes[node.caller].function, node.function));
            }
            let cost = &mut functions[node.function];
            cost.self_weight.add(self_sums[index]);
            if !node.is_recursive {
                cost.with_callees.add(with_callees[index]);
                if node.rank.depth < cost.rank.depth {
                    cost.rank = node.rank;
                }
            }
        }
        let name = |function: usize| functions[function].name.clone();
        let calls = calls.into_iter().map(|(caller, callee)| (name(caller), name(callee))).collect();
        functions.retain(|cost| cost.with_callees.weight > 0.0);

        let total = with_callees[ROOT];
        let is_cpu_time =
            |ns: u64| event.unit == Unit::Nanoseconds && (total.weight / ns as f64 - 1.0).abs() < 0.01;
        let is_total_measured =
            event.role == Role::Wait || profile.account.cpu_time_ns.is_some_and(is_cpu_time);
        Costs { event, total, is_total_measured, functions, calls }
    }

    /// The self weight of each node. Its variance is that of a compound Poisson process, so samples may
    /// differ in weight.
    fn self_sums(&self, profile: &Profile, id: EventId) -> Vec<Sum> {
        let mut leaves = vec![LeafSamples::default(); self.nodes.len()];
        let (mut sampled_weight, mut samples) = (0.0, 0.0);
        for sample in profile.samples.iter().filter(|sample| sample.event == id) {
            let leaf = &mut leaves[self.node_of_stack[sample.stack.index()]];
            leaf.weight += sample.weight as f64;
            leaf.count += f64::from(sample.count);
            let module = &profile.modules[profile.frames[profile.stacks[sample.stack].frame].module];
            if module.kind == ModuleKind::Kernel || module.unsampled() == Some(Unsampled::System) {
                leaf.kernel += sample.weight as f64;
            }
            if !sample.is_gap() {
                sampled_weight += sample.weight as f64;
                samples += f64::from(sample.count);
            }
        }
        let event = &profile.events[id];
        let nominal_period_ns =
            if profile.run.frequency > 0 { 1e9 / profile.run.frequency as f64 } else { 0.0 };
        let exact_from = match (NoiseKind::of(event), event.unit) {
            (NoiseKind::Wait, _) => EXACT_WAIT_NS.max(nominal_period_ns),
            (_, Unit::Bytes) => EXACT_BLOCK_BYTES,
            _ => f64::INFINITY,
        };
        let sum = |LeafSamples { weight, count, kernel }| {
            if count > 0.0 {
                return Sum { weight, variance: count * (weight / count).min(exact_from).powi(2), kernel };
            }
            // Weight that no sample saw is judged as if it had been sampled like the rest.
            let period = if samples > 0.0 { sampled_weight / samples } else { weight };
            Sum { weight, variance: weight * period.min(exact_from), kernel }
        };
        leaves.into_iter().map(sum).collect()
    }
}
