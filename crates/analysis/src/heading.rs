//! What to say above a profile, of which another tool's file may tell very little.

use crate::run_title;
use calor_profile::Run;

/// What was recorded, or else what kind of file it came in.
pub fn title(run: &Run) -> String {
    let title = run_title(run);
    if title.is_empty() { format!("{} profile", run.engine).trim_start().into() } else { title }
}

/// The host, its kernel and its architecture, as far as they are known.
pub fn machine(run: &Run) -> String {
    let kernel = if run.kernel.is_empty() { String::new() } else { format!("Linux {}", run.kernel) };
    let known: Vec<_> =
        [&*run.host, &kernel, &run.arch].into_iter().filter(|part| !part.is_empty()).collect();
    known.join(", ")
}
