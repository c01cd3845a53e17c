//! The processes that Calor records or counts.
//!
//! A [`Target`] says which they are. A [`Supervisor`] owns the command that Calor launches, and the signals that
//! Calor is sent meanwhile. [`proc`] reads `/proc`, and [`perf_access`] finds out which perf events this user gets.
#![cfg(target_os = "linux")]

mod app_search;
mod cgroup;
mod child;
mod control;
mod error;
mod identity;
mod inherited;
mod launcher;
pub mod perf_access;
pub mod proc;
mod signals;
mod supervisor;
mod target;
mod usage;
mod witness;

pub use app_search::AppSearch;
pub use cgroup::Cgroup;
pub use child::Child;
pub use control::{Control, Order, OrderError, Reply, SavePath};
pub use error::{Error, PerfRefusal, RefusalReason};
pub use identity::ProcessIdentity;
pub use inherited::{inherit_signals, was_ignored_at_start};
pub use launcher::{Launcher, SuspendedChild};
pub use supervisor::{SignalPolicy, StopReason, Supervisor};
pub use target::{Liveness, Running, Scope, Target};
pub use usage::{CommandUsage, CpuTimes, reaped_cpu};
