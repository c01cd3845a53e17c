//! Tells the command's orphans from strangers.
//!
//! A daemon's parents are often gone within a millisecond, before any look has seen them. Adopting it would change its
//! parent, and tracing every fork would break debuggers. So the command gets a mark that all its descendants inherit:
//! a random, enormous value of `RLIMIT_LOCKS`. Linux has ignored that limit since 2.4.25.

use calor_target::proc;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

#[derive(Clone, Copy)]
pub(super) struct LineageMark(u64);

impl LineageMark {
    /// Marks a child that is about to become the command. A hard limit leaves no room for a mark.
    pub fn place(pid: u32) -> Option<Self> {
        if getrlimit(Resource::Locks).maximum.is_some() {
            return None;
        }
        let value = fastrand::u64(1 << 61..1 << 62);
        let limit = Rlimit { current: Some(value), maximum: None };
        prlimit(Some(Pid::from_raw(pid as i32)?), Resource::Locks, limit).ok()?;
        Some(Self(value))
    }

    pub fn is_on(self, pid: u32) -> bool {
        proc::lock_limit(pid) == Some(self.0)
    }
}
