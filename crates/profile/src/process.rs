//! The processes that were recorded.

use std::collections::BTreeMap;

/// What is known of a process. A segment holds only what it has learned, and leaves the rest empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// The process id.
    pub pid: u32,
    /// When it began, in nanoseconds of the run's clock, or `None` if that was before the recording. It keeps
    /// apart the processes that had one id in turn, so every segment that mentions the process must give it.
    pub start: Option<u64>,
    /// When it ended.
    pub end: Option<u64>,
    /// The id of the process that started it.
    pub parent: Option<u32>,
    /// The arguments of the last program that it executed, with credentials masked.
    pub command: Vec<String>,
    /// The title that it gave itself later, such as `postgres: checkpointer`.
    pub title: Option<String>,
}

/// Each process once, in the order of their starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessTable(BTreeMap<(Option<u64>, u32), Process>);

impl ProcessTable {
    /// Adds a process, or newer facts about one that is there already.
    pub fn add(&mut self, process: Process) {
        let Process { pid, start, end, parent, command, title } = process;
        let known =
            self.0.entry((start, pid)).or_insert_with(|| Process { pid, start, ..Process::default() });
        known.end = end.or(known.end);
        known.parent = parent.or(known.parent);
        // A title belongs to the program that set it.
        if !command.is_empty() && command != known.command {
            known.command = command;
            known.title = None;
        }
        if title.is_some() {
            known.title = title;
        }
    }

    /// Adds all that a later part of the recording knows.
    pub fn add_all(&mut self, later: &Self) {
        for process in later.iter() {
            self.add(process.clone());
        }
    }

    /// Changes what each process's command line and title say.
    pub fn edit_text(&mut self, mut edit: impl FnMut(&mut Vec<String>, &mut Option<String>)) {
        for process in self.0.values_mut() {
            edit(&mut process.command, &mut process.title);
        }
    }

    /// The processes.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Process> {
        self.0.values()
    }

    /// The number of processes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_facts_complete_a_process_and_a_reused_id_is_another() {
        let bare = Process { pid: 7, start: Some(10), ..Process::default() };
        let first = Process { parent: Some(1), command: vec!["postgres".into()], ..bare.clone() };
        let reused = Process { start: Some(30), ..bare.clone() };
        let mut table = ProcessTable::default();
        table.add(first.clone());
        table.add(reused.clone());
        table.add(Process { title: Some("checkpointer".into()), ..bare.clone() });
        table.add(Process { end: Some(20), ..bare });
        let whole = Process { end: Some(20), title: Some("checkpointer".into()), ..first };
        assert_eq!(table.iter().collect::<Vec<_>>(), [&whole, &reused]);
    }
}
