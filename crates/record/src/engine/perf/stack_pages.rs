//! Maps the untouched pages of a thread's stack before they cut a sample.
//!
//! The kernel's copy of a stack stops at the first page that the program has never touched, such as one inside a large
//! array. A read from outside maps that page. Waiting for a walk to fail first costs milliseconds of samples, since the
//! resolver is busy opening files just when a program starts its threads. So each new stack is read at once.

use crate::engine::memory::touch_pages;
use crate::system::now;
use calor_perf_event::Task;
use calor_resolve::{Record, Sample, UserStack};
use calor_target::proc;
use calor_unwind::Arch;
use std::collections::HashMap;

/// Reading stacks may take this long at a stretch, and then one part in `BUDGET_DIVISOR` of the time.
const MAX_BUDGET_NS: u64 = 2_000_000;
const BUDGET_DIVISOR: u64 = 200;
/// A stack pointer that has gone further down than this is on another stack, such as a coroutine's.
const MAX_GROWTH: u64 = 8 << 20;

pub(super) struct StackPages {
    arch: Arch,
    copy_bytes: u64,
    /// The stack pointer around which each thread's stack was last read.
    touched_at: HashMap<Task, u64>,
    /// The threads whose stacks are to be read, with their stack pointers if a sample has shown them.
    due: HashMap<Task, Option<u64>>,
    budget_ns: u64,
    budget_at: u64,
}

impl StackPages {
    pub fn new(arch: Arch, copy_bytes: u64) -> Self {
        let (touched_at, due) = Default::default();
        Self { arch, copy_bytes, touched_at, due, budget_ns: MAX_BUDGET_NS, budget_at: now() }
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        match record {
            // A sample inside `execve` has the old program's registers, and no stack.
            Record::Sample(Sample { task, user: UserStack::Snapshot(snapshot), .. })
                if !snapshot.stack.is_empty() =>
            {
                let Some(sp) = snapshot.registers.get(self.arch.sp()) else { return };
                let has_grown =
                    |&earlier: &u64| (self.copy_bytes..MAX_GROWTH).contains(&earlier.wrapping_sub(sp));
                if self.touched_at.get(task).is_none_or(has_grown) {
                    self.touched_at.insert(*task, sp);
                    self.due.insert(*task, Some(sp));
                }
            }
            Record::Fork { task, .. } if task.tid != task.pid => {
                self.due.insert(*task, None);
            }
            Record::Exit(task) | Record::Name { task, exec: true, .. } => {
                self.touched_at.remove(task);
                self.due.remove(task);
            }
            _ => {}
        }
    }

    /// Reads the stacks that are due, as far as the budget goes. The others are mended once a walk has failed.
    pub fn touch_due(&mut self) {
        if self.due.is_empty() {
            return;
        }
        let start = now();
        let budget_ns = MAX_BUDGET_NS.min(self.budget_ns + (start - self.budget_at) / BUDGET_DIVISOR);
        for (task, sampled_sp) in self.due.drain() {
            if now() - start >= budget_ns {
                break;
            }
            // A new thread that is neither blocked nor sampled yet is due again at its first sample.
            if let Some(sp) = sampled_sp.or_else(|| Some(proc::blocked_at(task).ok()??.sp)) {
                touch_pages(task, sp, self.copy_bytes as usize);
                self.touched_at.insert(task, sp);
            }
        }
        self.budget_at = now();
        self.budget_ns = budget_ns.saturating_sub(self.budget_at - start);
    }

    /// Leaves the stacks that are due alone.
    pub fn skip_due(&mut self) {
        self.due.clear();
    }
}
