//! Sampling without perf events. A thread of Calor's, the sampler, looks in `/proc` for threads that are running, stops
//! each for a moment, and copies its registers and its stack. A sample weighs the CPU time that the thread has used
//! since its last. Threads that are blocked are left alone.
//!
//! Between two stops a thread is as a rule not traced, so nothing tells of new threads, programs and mappings. They are
//! found by looking too. [`short_lived`] has the exceptions, and [`fairness`] says which stops may be samples.

mod deadline;
mod engine;
mod fairness;
mod libraries;
mod lineage;
mod lookouts;
mod messages;
mod new_code;
mod new_tasks;
mod nudge;
mod process;
mod process_tree;
mod sampler;
mod short_lived;
mod start;
mod thread;
mod ticks;
mod wakings;
mod wall_time;

pub(super) use start::start;
