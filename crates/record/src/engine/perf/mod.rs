//! Sampling by perf events: the kernel interrupts the program, and copies its registers and its stack.
//!
//! ```text
//! probe ─▶ plan ─▶ events ─▶ merge ─▶ dispatch ─▶ sink
//!                    ▲         ▲
//!                   rate      deep ◀── stopper ◀── trigger
//!                              ╰─▶ bpf
//! ```

mod anchors;
mod attach;
mod bpf;
mod brake;
mod deep;
mod dispatch;
mod engine;
mod events;
mod followed;
mod governor;
mod merge;
mod new_stacks;
mod occupancy;
mod plan;
mod polling;
pub(crate) mod probe;
mod rate;
mod read_ahead;
mod short_threads;
mod start;
mod stop_rate;
mod stopper;
mod totals;
mod trigger;
mod turns;
mod wakeups;

pub(super) use start::start;
