//! Looks at each new thread's stack at once, without waiting for a walk of it to fail.
//!
//! The resolver is busy opening files just when a program starts its threads, so it tells of short copies tens of
//! samples late. Both causes of a short copy can be seen without it:
//!
//! - The kernel's copy stops at the first page that the program has never touched, such as one inside a large array.
//!   A read from outside maps that page.
//! - A stack pointer that is further from the end of its stack than the copy reaches belongs to a deep thread.

use crate::engine::memory::{Mappings, touch_pages};
use crate::system::now;
use calor_perf_event::Task;
use calor_resolve::{Record, UnresolvedSample, UserStack};
use calor_target::proc;
use calor_unwind::Arch;
use std::collections::HashMap;

/// Looking at stacks may take this long at a stretch, and then one part in `BUDGET_DIVISOR` of the time.
const MAX_BUDGET_NS: u64 = 3_000_000;
const BUDGET_DIVISOR: u64 = 200;
/// A stack pointer that has gone further down than this is on another stack, such as a coroutine's.
const MAX_GROWTH: u64 = 8 << 20;

pub(super) struct NewStacks {
    arch: Arch,
    /// The bytes that every full copy has.
    copy_bytes: u64,
    stacks: HashMap<Task, Stack>,
    /// The threads to look at, with their stack pointers if a sample has shown them.
    due: HashMap<Task, Option<u64>>,
    has_seen_exec: bool,
    budget_ns: u64,
    budget_at: u64,
}

#[derive(Default)]
struct Stack {
    /// The stack pointer around which its pages were last touched.
    touched_at: Option<u64>,
    end: End,
}

#[derive(Clone, Copy, Default)]
enum End {
    #[default]
    Unknown,
    At(u64),
    /// It cannot be found, or the thread has been reported as deep.
    OfNoUse,
}

/// A thread that seems to be too deep for the kernel's copy. The end of a stack also holds thread-local variables or
/// the environment, so only a walk can be sure.
pub(super) struct SeemsDeep {
    pub task: Task,
    pub sp: u64,
    pub bytes: u64,
}

impl NewStacks {
    pub fn new(arch: Arch, copy_bytes: u64) -> Self {
        let (stacks, due) = Default::default();
        Self {
            arch,
            copy_bytes,
            stacks,
            due,
            has_seen_exec: false,
            budget_ns: MAX_BUDGET_NS,
            budget_at: now(),
        }
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        match record {
            // A sample inside `execve` has the old program's registers, and no stack.
            Record::Sample(UnresolvedSample { task, user: UserStack::Snapshot(snapshot), .. })
                if !snapshot.stack.is_empty() =>
            {
                let Some(sp) = snapshot.registers.get(self.arch.sp()) else { return };
                let stack = self.stacks.entry(*task).or_default();
                let is_full = snapshot.stack.len() as u64 >= self.copy_bytes;
                if stack.needs_touch(sp, self.copy_bytes) || is_full && stack.may_be_deep(sp, self.copy_bytes)
                {
                    self.due.insert(*task, Some(sp));
                }
            }
            Record::Fork { task, .. } if task.tid != task.pid => {
                self.due.insert(*task, None);
            }
            Record::Name { task, exec: true, .. } => {
                self.forget(*task);
                self.has_seen_exec = true;
            }
            Record::Exit(task) => self.forget(*task),
            _ => {}
        }
    }

    fn forget(&mut self, task: Task) {
        self.stacks.remove(&task);
        self.due.remove(&task);
    }

    /// Whether a program has begun since the last call. It may start threads at any moment.
    pub fn take_exec(&mut self) -> bool {
        std::mem::take(&mut self.has_seen_exec)
    }

    /// Looks at the stacks that are due, as far as the budget goes. Depths are judged only if `is_resolver_behind`.
    pub fn look(&mut self, is_resolver_behind: bool) -> Vec<SeemsDeep> {
        let mut deep = Vec::new();
        if self.due.is_empty() {
            return deep;
        }
        let start = now();
        let budget_ns = MAX_BUDGET_NS.min(self.budget_ns + (start - self.budget_at) / BUDGET_DIVISOR);
        for (task, sampled_sp) in self.due.drain() {
            if now() - start >= budget_ns {
                break;
            }
            // A new thread that is neither blocked nor sampled yet is due again at its first sample.
            let Some(sp) = sampled_sp.or_else(|| Some(proc::blocked_at(task).ok()??.sp)) else { continue };
            let stack = self.stacks.entry(task).or_default();
            let mut readable = self.copy_bytes;
            if stack.needs_touch(sp, self.copy_bytes) {
                readable = touch_pages(task, sp, self.copy_bytes as usize) as u64;
                stack.touched_at = Some(sp);
            }
            if is_resolver_behind && readable >= self.copy_bytes {
                deep.extend(stack.judge_depth(task, sp, self.copy_bytes));
            }
        }
        self.budget_at = now();
        self.budget_ns = budget_ns.saturating_sub(self.budget_at - start);
        deep
    }

    /// Leaves the stacks that are due to the resolver.
    pub fn skip(&mut self) {
        self.due.clear();
    }
}

impl Stack {
    fn needs_touch(&self, sp: u64, copy_bytes: u64) -> bool {
        self.touched_at.is_none_or(|earlier| (copy_bytes..MAX_GROWTH).contains(&earlier.wrapping_sub(sp)))
    }

    fn may_be_deep(&self, sp: u64, copy_bytes: u64) -> bool {
        match self.end {
            End::Unknown => true,
            End::At(end) => (copy_bytes..MAX_GROWTH).contains(&end.wrapping_sub(sp)),
            End::OfNoUse => false,
        }
    }

    fn judge_depth(&mut self, task: Task, sp: u64, copy_bytes: u64) -> Option<SeemsDeep> {
        if let End::Unknown = self.end {
            let mappings = Mappings(proc::areas(task).unwrap_or_default());
            self.end = mappings.end_of_stack(sp).map_or(End::OfNoUse, End::At);
        }
        let End::At(end) = self.end else { return None };
        if !self.may_be_deep(sp, copy_bytes) {
            return None;
        }
        self.end = End::OfNoUse;
        Some(SeemsDeep { task, sp, bytes: end - sp })
    }
}
