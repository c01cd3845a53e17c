//! The weights of one event in one run, by function.

use calor_profile::{Event, Role, Synthetic, Unit};
use std::sync::Arc;

/// What an event's weights depend on, which decides how they are judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NoiseKind {
    /// The speed of the machine, as CPU time and cycles do.
    Time,
    /// The length of waits, which is measured and not sampled.
    Wait,
    /// Little but the program and its input, as allocations and instructions do.
    Work,
}

impl NoiseKind {
    pub fn of(event: &Event) -> Self {
        // Counts have no role that would tell instructions from cache misses.
        const WORK: [&str; 7] = ["alloc", "objects", "instructions", "faults", "fds", "threads", "branches"];
        match event.role {
            Role::Wait | Role::Wall => Self::Wait,
            _ if event.unit == Unit::Bytes => Self::Work,
            Role::Other if WORK.iter().any(|word| event.name.contains(word)) => Self::Work,
            _ => Self::Time,
        }
    }
}

/// Whether an event's weights are nanoseconds on a CPU.
pub(super) fn is_cpu_time(event: &Event) -> bool {
    event.role == Role::Cpu && event.unit == Unit::Nanoseconds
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
    /// The names of each caller and callee that samples were seen to pass between.
    pub calls: Arc<[(Arc<str>, Arc<str>)]>,
}

/// The weights of one function in one run.
#[derive(Clone, Debug, Default)]
pub(super) struct Cost {
    pub name: Arc<str>,
    /// The name of its source file, if that is known. Its line would not last through a change.
    pub file: Option<Arc<str>>,
    /// What it says, if it is one of Calor's own frames.
    pub synthetic: Option<Synthetic>,
    pub self_weight: Sum,
    pub with_callees: Sum,
    /// What is charged to it as own code.
    pub charged: Sum,
    /// The rank of its outermost call.
    pub rank: CallRank,
}

/// The greater of two calls says more about a change that shows in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallRank {
    pub is_own: bool,
    /// The number of its callers.
    pub depth: u32,
}

impl Costs {
    /// The weight of the stacks that have such a frame.
    pub fn weight_under(&self, kind: Synthetic) -> f64 {
        self.functions
            .iter()
            .find(|cost| cost.synthetic == Some(kind))
            .map_or(0.0, |cost| cost.with_callees.weight)
    }
}
