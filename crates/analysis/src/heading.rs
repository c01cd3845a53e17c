//! What to say above a profile, of which another tool's file may tell very little.

use calor_profile::Run;

/// What was recorded, in a few words. Empty if the profile does not say.
pub fn run_title(run: &Run) -> String {
    let target = match &run.cgroup {
        Some(name) => format!("cgroup {name}"),
        None if run.system_wide => "the whole system".into(),
        None if run.command.is_empty() => {
            let parts = [listed(&run.pids, "process", "processes"), listed(&run.tids, "thread", "threads")];
            parts.into_iter().flatten().collect::<Vec<_>>().join(" and ")
        }
        None => run.command.join(" "),
    };
    match listed(&run.cpus, "CPU", "CPUs") {
        Some(cpus) => format!("{target} on {cpus}"),
        None => target,
    }
}

/// As in `threads 7, 8`, unless there are no ids.
fn listed(ids: &[u32], singular: &str, plural: &str) -> Option<String> {
    match ids {
        [] => None,
        [only] => Some(format!("{singular} {only}")),
        _ => Some(format!("{plural} {}", ids.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))),
    }
}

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
