//! Events by name, as hiperf and perf spell them.
//!
//! A [`Catalog`] turns text such as `{cycles:u,cpu/event=0x3c/},sched:sched_switch` into [`Group`]s of
//! [`Selector`]s. A selector has a [`Variant`] for each kind of core, since each has a PMU of its own.

mod arm;
mod catalog;
mod generic;
mod parse;
mod pmu;
mod tracefs;

pub use catalog::{Catalog, Class};
pub use parse::{branch_filter, parse_cpus};

use crate::abi::event_type::{HARDWARE, HW_CACHE, SOFTWARE, TRACEPOINT};

/// Text that names no event, or no way to sample one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NameError(String);

/// The kernel's numbers for an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    /// The attribute `type`.
    pub kind: u32,
    /// The attributes `config`, `config1` and `config2`.
    pub config: [u64; 3],
}

#[allow(missing_docs, reason = "they are perf's names")]
impl Code {
    pub const CYCLES: Self = Self::new(HARDWARE, 0);
    pub const CPU_CLOCK: Self = Self::new(SOFTWARE, 0);
    pub const TASK_CLOCK: Self = Self::new(SOFTWARE, 1);
    pub const CONTEXT_SWITCHES: Self = Self::new(SOFTWARE, 3);
    pub const MINOR_FAULTS: Self = Self::new(SOFTWARE, 5);
    pub const DUMMY: Self = Self::new(SOFTWARE, 9);
    pub const BPF_OUTPUT: Self = Self::new(SOFTWARE, 10);
}

impl Code {
    /// An event that `config` alone describes.
    pub const fn new(kind: u32, config: u64) -> Self {
        Self { kind, config: [config, 0, 0] }
    }

    /// The same event without the choice of a kind of core.
    pub fn on_any_core(self) -> Self {
        match self.kind {
            HARDWARE | HW_CACHE => Self::new(self.kind, self.config[0] & u64::from(u32::MAX)),
            _ => self,
        }
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(self) -> bool {
        self == Self::CPU_CLOCK || self == Self::TASK_CLOCK
    }

    /// Whether the kernel counts it by itself, and so never has to share a counter.
    pub fn is_software(self) -> bool {
        matches!(self.kind, SOFTWARE | TRACEPOINT)
    }

    /// Whether it happens in the scheduler, and so never in a program's own code.
    pub fn is_scheduling(self) -> bool {
        self.kind == SOFTWARE && matches!(self.config[0], 3 | 4 | 11)
    }

    /// perf's name for it, if it is one of the events that every machine has a name for.
    pub fn generic_name(self) -> Option<String> {
        generic::name_of(self.on_any_core())
    }
}

/// Where and how an event counts. The first six are the opposites of the attributes `exclude_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modifiers {
    /// Whether it counts in programs.
    pub user: bool,
    /// Whether it counts in the kernel.
    pub kernel: bool,
    /// Whether it counts in the hypervisor.
    pub hypervisor: bool,
    /// Whether it counts in virtual machines.
    pub guest: bool,
    /// Whether it counts outside virtual machines.
    pub host: bool,
    /// Whether it counts while the CPU is idle.
    pub idle: bool,
    /// `precise_ip`: how exact a sample's address must be, from 0 to 3.
    pub precise: u8,
    /// Whether less precision will do, as with the modifier `P`.
    pub or_less_precise: bool,
    /// Whether it keeps its counter to itself.
    pub pinned: bool,
}

impl Default for Modifiers {
    fn default() -> Self {
        Self {
            user: true,
            kernel: true,
            hypervisor: true,
            guest: true,
            host: true,
            idle: true,
            precise: 0,
            or_less_precise: false,
            pinned: false,
        }
    }
}

impl Modifiers {
    /// What an ordinary user may ask for.
    pub fn without_kernel(self) -> Self {
        Self { kernel: false, hypervisor: false, ..self }
    }

    /// These, and then each lesser form that a kernel or a user's rights may call for.
    pub fn with_fallbacks(self) -> impl Iterator<Item = Self> {
        let levels = [self].into_iter().chain((self.user && self.kernel).then(|| self.without_kernel()));
        let least = if self.or_less_precise { 0 } else { self.precise };
        levels
            .flat_map(move |level| (least..=self.precise).rev().map(move |precise| Self { precise, ..level }))
    }
}

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// About this many times a second.
    Frequency(u64),
    /// Once in this many occurrences.
    Period(u64),
}

/// An event as one PMU counts it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variant {
    /// The kernel's numbers for it.
    pub code: Code,
    /// The CPUs to open it on, if not all.
    pub cpus: Option<Vec<u32>>,
}

/// An event that the user named.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    /// As it was typed, or as its `name` term says.
    pub name: String,
    /// Empty if this machine has no such event.
    pub variants: Vec<Variant>,
    /// Where it counts.
    pub modifiers: Modifiers,
    /// Its own `period` or `freq` term.
    pub rate: Option<Rate>,
    /// What to multiply its count by, and the unit of the result, where sysfs gives one.
    pub scale: Option<(f64, String)>,
}

/// Events that count at the same times. Most are alone.
pub type Group = Vec<Selector>;

impl Selector {
    /// An event with the same numbers on every CPU.
    pub fn new(name: &str, code: Code) -> Self {
        Self { variants: vec![Variant { code, cpus: None }], ..Self::absent(name) }
    }

    /// An event that the kernel cannot be asked for.
    pub fn absent(name: &str) -> Self {
        Self {
            name: name.into(),
            variants: Vec::new(),
            modifiers: Modifiers::default(),
            rate: None,
            scale: None,
        }
    }

    /// What it counts, whichever the core.
    pub fn code(&self) -> Option<Code> {
        self.variants.first().map(|variant| variant.code.on_any_core())
    }

    /// Its numbers on one CPU, if it counts there.
    pub fn code_on(&self, cpu: u32) -> Option<Code> {
        let has_cpu = |variant: &&Variant| variant.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
        self.variants.iter().find(has_cpu).map(|variant| variant.code)
    }
}
