//! What `/proc` says about processes, by `proc(5)`.
//!
//! A process may vanish at any moment, so each answer is optional. `procfs` parses the files that are read seldom and
//! hold only numbers. The others are parsed here, because the engines read them thousands of times a second, or because
//! they hold paths and thread names, which need not be UTF-8.

mod cpus;
mod file;
mod maps;
mod process;
mod stat;
mod status;
mod thread;

pub use cpus::{RunnableThreads, online_cpus};
pub use file::ProcFile;
pub use maps::{Area, areas, code_areas, is_ending, parse_areas};
pub use process::{
    children, is_gone, is_running, lock_limit, processes, program, sysctl, thread_count, threads,
};
pub use stat::{ExecAddresses, Faults, Stat};
pub use status::{SignalSets, code_kb, process_and_parent, sleeps, status_field, switches, task};
pub use thread::{BlockedAt, Schedstat, ThreadFiles, blocked_at, blocked_call, blocked_in, cpu_time_ns};
