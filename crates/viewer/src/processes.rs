//! The tree of processes, for the timeline.

use crate::data::ProcessData;
use calor_analysis::{ProcessTree, Selection, command_line, program_name, short_command_line};
use calor_profile::{EventId, Id, MAIN_EVENT, Profile};

/// A linker's command line can have megabytes.
const MAX_COMMAND_LENGTH: usize = 1500;

/// The processes that `report --processes` has. `rows` gives the process of each of the page's threads, by its
/// position in the profile's table.
///
/// A filter leaves that table whole, so those are left out that are neither above nor below one with a thread.
pub(crate) fn processes(profile: &Profile, rows: &[Option<usize>]) -> Vec<ProcessData> {
    if rows.iter().all(Option::is_none) {
        return Vec::new();
    }
    let selection = Selection::all(profile);
    let nodes = ProcessTree::of(&selection, EventId::at(MAIN_EVENT)).nodes;
    let mut threads = vec![Vec::new(); nodes.len()];
    for (thread, row) in rows.iter().enumerate() {
        if let Some(row) = *row {
            threads[row].push(thread);
        }
    }

    let mut parents = vec![None; nodes.len()];
    let mut is_at_or_above: Vec<_> = threads.iter().map(|own| !own.is_empty()).collect();
    let mut is_at_or_below = is_at_or_above.clone();
    for (row, node) in nodes.iter().enumerate().rev() {
        for &child in &node.children {
            parents[child] = Some(row);
            is_at_or_above[row] |= is_at_or_above[child];
        }
    }

    let (mut kept, mut positions) = (Vec::new(), vec![None; nodes.len()]);
    for (row, (node, threads)) in nodes.iter().zip(threads).enumerate() {
        is_at_or_below[row] |= parents[row].is_some_and(|parent| is_at_or_below[parent]);
        if !is_at_or_above[row] && !is_at_or_below[row] {
            continue;
        }
        positions[row] = Some(kept.len());
        kept.push(ProcessData {
            pid: node.process.pid,
            parent: parents[row].and_then(|parent| positions[parent]),
            start: node.from as f64 / 1e3,
            length: node.wall_ns() as f64 / 1e3,
            program: program_name(node.process).into(),
            label: short_command_line(node.process),
            command: truncated(command_line(node.process)),
            threads,
        });
    }
    kept
}

fn truncated(text: String) -> String {
    match text.char_indices().nth(MAX_COMMAND_LENGTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_profile::Process;

    #[test]
    fn a_process_that_a_filter_has_left_without_threads_stays_only_above_or_below_one_with_some() {
        let mut profile = Profile::default();
        for (pid, parent, name) in
            [(1, 0, "make"), (2, 1, "secret"), (3, 1, "cc"), (4, 3, "as"), (5, 0, "cron")]
        {
            let (start, parent, command) = (Some(pid.into()), Some(parent), vec![name.into()]);
            profile.processes.add(Process { pid, start, parent, command, ..Process::default() });
        }
        let kept = processes(&profile, &[None, Some(2)]);
        let tree: Vec<_> = kept.iter().map(|it| (&*it.program, it.parent, &it.threads[..])).collect();
        assert_eq!(tree, [("make", None, &[][..]), ("cc", Some(0), &[1]), ("as", Some(1), &[])]);
    }
}
