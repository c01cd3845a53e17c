//! What a comparison needs of one run. It is far smaller than the run's profile.

use super::names::{is_linked_library, is_same_event, plain_name, stable_name};
use calor_profile::WALL;
use calor_profile::{Category, Event, EventId, FrameId, Id, ModuleKind, OFF_CPU, Profile, Unit, Unsampled};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A wait that is this long has a stack for certain, so its length does not add to the sampling error.
const EXACT_WAIT_NS: f64 = 1e6;
/// Heap profilers keep every block of this size.
const EXACT_BLOCK_BYTES: f64 = 512.0 * 1024.0;

/// One run of one side.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// What messages call it, such as the name of its file.
    pub name: String,
    /// Its wall time, if that is to be judged.
    pub wall_ns: Option<u64>,
    /// Its CPU time, if that was measured beside a profile of something else.
    pub cpu_ns: Option<u64>,
    /// Its peak of resident memory, if that was measured.
    pub peak_bytes: Option<u64>,
    /// How many samples the whole recording has, before any filter. Its losses are weighed against these.
    pub samples: u64,
    pub(super) facts: calor_profile::Run,
    /// How many were lost or throttled.
    pub(super) missed: u64,
    pub(super) is_damaged: bool,
    pub(super) events: Vec<Costs>,
}

/// What an event's weights depend on, which decides how they are judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The speed of the machine, as CPU time and cycles do.
    Time,
    /// The length of waits, which is measured and not sampled.
    Wait,
    /// Little but the program and its input, as allocations and instructions do.
    Work,
}

impl Kind {
    pub fn of(event: &Event) -> Self {
        const WORK: [&str; 7] = ["alloc", "objects", "instructions", "faults", "fds", "threads", "branches"];
        let is_counted_work = event.unit == Unit::Count && WORK.iter().any(|word| event.name.contains(word));
        if event.name == OFF_CPU || event.name == WALL {
            Self::Wait
        } else if event.unit == Unit::Bytes || is_counted_work {
            Self::Work
        } else {
            Self::Time
        }
    }
}

/// A sum of weights, and the variance that sampling gives it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sum {
    pub weight: f64,
    pub variance: f64,
    /// The part of the weight that was spent in the kernel.
    pub kernel: f64,
}

impl Sum {
    pub fn add(&mut self, other: Sum) {
        self.weight += other.weight;
        self.variance += other.variance;
        self.kernel += other.kernel;
    }

    /// The sum for one unit of `work`.
    pub fn per(self, work: f64) -> Sum {
        Sum {
            weight: self.weight / work,
            variance: self.variance / (work * work),
            kernel: self.kernel / work,
        }
    }

    /// The weight of a typical sample in it.
    pub fn period(self) -> f64 {
        if self.weight > 0.0 { self.variance / self.weight } else { 0.0 }
    }
}

/// The weights of one event in one run.
#[derive(Clone, Debug)]
pub(super) struct Costs {
    pub event: Event,
    pub total: Sum,
    /// Whether the total was read from a clock, so that it has no sampling error.
    pub is_total_measured: bool,
    pub functions: Vec<Cost>,
}

/// The weights of one function in one run.
#[derive(Clone, Debug)]
pub(super) struct Cost {
    pub name: Arc<str>,
    pub own: Sum,
    pub with_callees: Sum,
    /// That of its outermost call.
    pub place: Place,
}

/// Where a call is. The greater of two places says more about a change that shows in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    origin: Origin,
    /// The number of its callers.
    depth: u32,
}

/// Whose code a frame runs, from the least likely to be the user's own to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    #[default]
    System,
    Program,
    Script,
}

impl Origin {
    fn of(profile: &Profile, frame: FrameId, name: &str) -> Self {
        let path = &profile.modules[profile.frames[frame].module].path;
        let is_installed = ["/lib", "/usr/lib", "/system/", "["].iter().any(|start| path.starts_with(start));
        match profile.category(frame) {
            category if category.is_script() => Self::Script,
            Category::Kernel | Category::Builtin | Category::Runtime | Category::Gc => Self::System,
            Category::Library if is_installed => Self::System,
            _ if is_linked_library(name) => Self::System,
            _ => Self::Program,
        }
    }
}

impl Costs {
    /// The weight of a function with its callees, or 0.
    pub fn weight_under(&self, name: &str) -> f64 {
        self.functions.iter().find(|cost| &*cost.name == name).map_or(0.0, |cost| cost.with_callees.weight)
    }
}

impl Run {
    /// Sums up a profile. If it has waits, wall time will be judged too. That is the time from start to end,
    /// unless the profile `is_part` of a recording: then it is the time that the part's threads ran or waited.
    pub fn of(name: &str, profile: &Profile, is_part: bool) -> Self {
        let tree = NameTree::of(profile);
        let events: Vec<_> = profile.events.iter().map(|(id, _)| tree.costs(profile, id)).collect();
        let mut run = Self {
            name: name.into(),
            facts: profile.run.clone(),
            samples: profile.samples.iter().map(|sample| u64::from(sample.count)).sum(),
            missed: profile.account.lost_samples.saturating_add(profile.account.throttled_samples),
            is_damaged: profile.account.damaged,
            events,
            ..Self::default()
        };
        if run.events.len() > 1
            && let Some(waits) = run.waits()
        {
            let on_cpu = run.events.iter().find(|costs| plain_name(&costs.event).starts_with("cpu-clock"));
            run.wall_ns = if is_part || profile.run.duration_ns == 0 {
                on_cpu.map(|on_cpu| (on_cpu.total.weight + waits.total.weight) as u64)
            } else {
                Some(profile.run.duration_ns)
            };
        }
        run
    }

    /// The events that it has.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().map(|costs| &costs.event)
    }

    pub(super) fn costs(&self, event: &Event) -> Option<&Costs> {
        self.events.iter().find(|costs| is_same_event(&costs.event, event))
    }

    pub(super) fn waits(&self) -> Option<&Costs> {
        self.events.iter().find(|costs| costs.event.name == OFF_CPU)
    }
}

/// A profile's stacks merged by stable names. It is the same at any level of detail, so the page, which reads
/// each sample, gets the margins of the command, which reads totals.
struct NameTree {
    names: Vec<Arc<str>>,
    /// The first is the root, which is no function. A caller comes before its callees.
    nodes: Vec<NameNode>,
    node_of_stack: Vec<usize>,
}

#[derive(Default)]
struct NameNode {
    name: usize,
    caller: usize,
    place: Place,
    /// Whether its name is among its callers too, so that its weight is counted there already.
    is_recursive: bool,
}

impl NameTree {
    fn of(profile: &Profile) -> Self {
        let (mut names, mut numbers) = (Vec::new(), FxHashMap::<Arc<str>, usize>::default());
        let mut name_of_function = Vec::with_capacity(profile.functions.len());
        for (function, _) in profile.functions.iter() {
            let number = numbers.entry(stable_name(profile, function).into()).or_insert_with_key(|name| {
                names.push(name.clone());
                names.len() - 1
            });
            name_of_function.push(*number);
        }

        let (mut nodes, mut callees) = (vec![NameNode::default()], FxHashMap::default());
        let mut node_of_stack: Vec<usize> = Vec::with_capacity(profile.stacks.len());
        for stack in profile.stacks.values() {
            let mut node = stack.caller.map_or(0, |caller| node_of_stack[caller.index()]);
            for location in &profile.frames[stack.frame].locations {
                let (caller, name) = (node, name_of_function[location.function.index()]);
                node = *callees.entry((caller, name)).or_insert_with(|| {
                    let origin = Origin::of(profile, stack.frame, &names[name]);
                    let depth = nodes[caller].place.depth + 1;
                    nodes.push(NameNode {
                        name,
                        caller,
                        place: Place { origin, depth },
                        is_recursive: false,
                    });
                    nodes.len() - 1
                });
            }
            node_of_stack.push(node);
        }
        let mut tree = Self { names, nodes, node_of_stack };
        tree.mark_recursion();
        tree
    }

    fn mark_recursion(&mut self) {
        // Each node's callees as a linked list, which 0 ends.
        let (mut first_callee, mut next_sibling) = (vec![0; self.nodes.len()], vec![0; self.nodes.len()]);
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            next_sibling[index] = std::mem::replace(&mut first_callee[node.caller], index);
        }
        let mut times_on_path = vec![0u32; self.names.len()];
        let mut current = 0;
        loop {
            let callee = first_callee[current];
            if callee != 0 {
                first_callee[current] = next_sibling[callee];
                let node = &mut self.nodes[callee];
                node.is_recursive = times_on_path[node.name] > 0;
                times_on_path[node.name] += 1;
                current = callee;
            } else if current == 0 {
                return;
            } else {
                times_on_path[self.nodes[current].name] -= 1;
                current = self.nodes[current].caller;
            }
        }
    }

    fn costs(&self, profile: &Profile, id: EventId) -> Costs {
        let event = profile.events[id].clone();
        let own = self.own_sums(profile, id);
        let mut with_callees = own.clone();
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let sum = with_callees[index];
            with_callees[node.caller].add(sum);
        }

        let unseen = |name: &Arc<str>| Cost {
            name: name.clone(),
            own: Sum::default(),
            with_callees: Sum::default(),
            place: Place { origin: Origin::System, depth: u32::MAX },
        };
        let mut functions: Vec<_> = self.names.iter().map(unseen).collect();
        for (index, node) in self.nodes.iter().enumerate().skip(1) {
            let cost = &mut functions[node.name];
            cost.own.add(own[index]);
            if !node.is_recursive && with_callees[index].weight > 0.0 {
                cost.with_callees.add(with_callees[index]);
                if node.place.depth < cost.place.depth {
                    cost.place = node.place;
                }
            }
        }
        functions.retain(|cost| cost.with_callees.weight > 0.0);

        let total = with_callees[0];
        let is_cpu_time =
            |ns: u64| event.unit == Unit::Nanoseconds && (total.weight / ns as f64 - 1.0).abs() < 0.01;
        let is_total_measured = event.name == OFF_CPU || profile.account.cpu_time_ns.is_some_and(is_cpu_time);
        Costs { event, total, is_total_measured, functions }
    }

    /// The self weight of each node. Its variance is that of a compound Poisson process, so samples may
    /// differ in weight.
    fn own_sums(&self, profile: &Profile, id: EventId) -> Vec<Sum> {
        let mut tallies = vec![(0.0, 0.0, 0.0); self.nodes.len()];
        let (mut sampled_weight, mut samples) = (0.0, 0.0);
        for sample in profile.samples.iter().filter(|sample| sample.event == id) {
            let (weight, count, kernel) = &mut tallies[self.node_of_stack[sample.stack.index()]];
            *weight += sample.weight as f64;
            *count += f64::from(sample.count);
            let module = &profile.modules[profile.frames[profile.stacks[sample.stack].frame].module];
            if module.kind == ModuleKind::Kernel || module.path == Unsampled::System.label() {
                *kernel += sample.weight as f64;
            }
            if sample.count > 0 {
                sampled_weight += sample.weight as f64;
                samples += f64::from(sample.count);
            }
        }
        let event = &profile.events[id];
        let nominal_period_ns =
            if profile.run.frequency > 0 { 1e9 / profile.run.frequency as f64 } else { 0.0 };
        let exact_from = match (Kind::of(event), event.unit) {
            (Kind::Wait, _) => EXACT_WAIT_NS.max(nominal_period_ns),
            (_, Unit::Bytes) => EXACT_BLOCK_BYTES,
            _ => f64::INFINITY,
        };
        let sum = |(weight, count, kernel): (f64, f64, f64)| {
            if count > 0.0 {
                return Sum { weight, variance: count * (weight / count).min(exact_from).powi(2), kernel };
            }
            // Weight that no sample saw is judged as if it had been sampled like the rest.
            let period = if samples > 0.0 { sampled_weight / samples } else { weight };
            Sum { weight, variance: weight * period.min(exact_from), kernel }
        };
        tallies.into_iter().map(sum).collect()
    }
}
