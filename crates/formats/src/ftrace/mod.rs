//! ftrace's text, as Calor's library, hitrace and atrace write it. Its markers go to the timeline, and its
//! slices also become stacks that weigh the time in which they were innermost.

mod line;
mod read;

pub(crate) use line::is_trace;
pub use read::read;
