//! What the kernel's resource accounting knows, for events that this user may not count.
//!
//! For a command that has ended it is exact. Of threads that are still running it is read from `/proc`, and
//! a thread that ends takes with it what it did since the last look.

use calor_perf_event::{Code, Count, Task, abi::event_type::SOFTWARE};
use calor_target::{Running, proc};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use std::collections::{BTreeMap, HashSet};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ResourceUsage {
    cpu_ns: u64,
    minor_faults: u64,
    major_faults: u64,
    switches: u64,
}

impl ResourceUsage {
    fn of_thread(task: Task) -> Option<(Self, String)> {
        let proc::Stat { name, faults: proc::Faults { minor: minor_faults, major: major_faults }, .. } =
            proc::Stat::of_thread(task)?;
        Some((
            Self {
                cpu_ns: proc::cpu_time_ns(task)?,
                minor_faults,
                major_faults,
                switches: proc::switches(task.tid)?,
            },
            name,
        ))
    }

    fn of_reaped_children() -> Self {
        getrusage(UsageWho::RUSAGE_CHILDREN).map_or(Self::default(), |usage| Self {
            cpu_ns: (usage.user_time() + usage.system_time()).num_nanoseconds() as u64,
            minor_faults: usage.minor_page_faults() as u64,
            major_faults: usage.major_page_faults() as u64,
            switches: (usage.voluntary_context_switches() + usage.involuntary_context_switches()) as u64,
        })
    }

    /// `None` for an event that accounting knows nothing of.
    pub fn count(&self, code: Code) -> Option<Count> {
        let value = match (code.kind, code.config[0]) {
            (SOFTWARE, 0 | 1) => self.cpu_ns,
            (SOFTWARE, 2) => self.minor_faults + self.major_faults,
            (SOFTWARE, 3) => self.switches,
            (SOFTWARE, 5) => self.minor_faults,
            (SOFTWARE, 6) => self.major_faults,
            _ => return None,
        };
        Some(Count { value, ..Count::of_time(self.cpu_ns) })
    }
}

/// What a thread had used when the count began, and when it was last seen.
#[derive(Default)]
struct ThreadUsage {
    first: ResourceUsage,
    last: ResourceUsage,
}

pub(super) struct Accounting {
    target: Running,
    /// If new children belong, the processes that have been considered.
    considered: Option<HashSet<u32>>,
    threads: BTreeMap<Task, ThreadUsage>,
    reaped_at_start: ResourceUsage,
}

impl Accounting {
    /// Starts from what the threads have used by now.
    pub fn new(target: Running, new_children: bool) -> Self {
        let mut threads = BTreeMap::new();
        for task in target.threads() {
            if let Some((usage, _)) = ResourceUsage::of_thread(task) {
                threads.insert(task, ThreadUsage { first: usage, last: usage });
            }
        }
        let considered = new_children.then(|| proc::processes().collect());
        Self { threads, target, considered, reaped_at_start: ResourceUsage::of_reaped_children() }
    }

    pub fn poll(&mut self, names: &mut BTreeMap<Task, String>) {
        if let Some(considered) = &mut self.considered {
            let present: Vec<_> = proc::processes().collect();
            for &pid in present.iter().filter(|pid| !considered.contains(pid)) {
                let is_child =
                    proc::Stat::of_process(pid).is_some_and(|stat| self.target.pids.contains(&stat.parent));
                if is_child {
                    self.target.pids.push(pid);
                }
            }
            *considered = present.into_iter().collect();
            self.target.pids.retain(|pid| considered.contains(pid));
        }
        for task in self.target.threads() {
            if let Some((usage, name)) = ResourceUsage::of_thread(task) {
                self.threads.entry(task).or_default().last = usage;
                names.insert(task, name);
            }
        }
    }

    pub fn by_thread(&self, code: Code) -> impl Iterator<Item = (Task, Count)> {
        self.threads.iter().filter_map(move |(&task, ThreadUsage { first, last })| {
            Some((task, last.count(code)?.since(first.count(code)?)))
        })
    }

    /// The total of a command that has been waited for, less what it used before it was the command.
    pub fn of_reaped(&self, code: Code) -> Option<Count> {
        let before: Count = self.threads.values().filter_map(|thread| thread.first.count(code)).sum();
        Some(
            ResourceUsage::of_reaped_children()
                .count(code)?
                .since(self.reaped_at_start.count(code)?)
                .since(before),
        )
    }
}
