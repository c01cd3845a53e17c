//! Weight by process: which process a sample is of, the tree of processes, and the steps that a build waited for.

mod digest;
mod names;
#[cfg(test)]
mod tests;
mod tree;

pub use digest::ProcessDigest;
pub(crate) use names::CommandLines;
pub use names::{command_line, program_name, short_command_line};
pub use tree::{ProcessNode, ProcessTree, ProgramTotal};

use calor_profile::{Process, ProcessTable};
use rustc_hash::FxHashMap;

/// Unsampled time can be dated a little outside the life of its process.
const MAX_SKEW_NS: u64 = 1_000_000_000;

/// Finds the process that had an id at a time.
pub struct ProcessIndex<'a> {
    /// In the order of their starts.
    rows: Vec<&'a Process>,
    by_pid: FxHashMap<u32, Vec<usize>>,
}

impl<'a> ProcessIndex<'a> {
    /// Indexes the processes of a profile.
    pub fn new(table: &'a ProcessTable) -> Self {
        let rows: Vec<_> = table.iter().collect();
        let mut by_pid: FxHashMap<u32, Vec<usize>> = FxHashMap::default();
        for (position, row) in rows.iter().enumerate() {
            by_pid.entry(row.pid).or_default().push(position);
        }
        Self { rows, by_pid }
    }

    /// Its position in the table, which is also that of its node in a [`ProcessTree`].
    pub fn find(&self, pid: u32, time: u64) -> Option<usize> {
        let positions = self.by_pid.get(&pid)?;
        let begun = positions.partition_point(|&position| self.rows[position].start <= Some(time));
        let position = positions[begun.saturating_sub(1)];
        let Process { start, end, .. } = *self.rows[position];
        let is_near = start.is_none_or(|start| start.saturating_sub(time) <= MAX_SKEW_NS)
            && end.is_none_or(|end| time.saturating_sub(end) <= MAX_SKEW_NS);
        is_near.then_some(position)
    }

    /// It always comes before its child, so that no file can describe a circle.
    fn parent(&self, child: usize) -> Option<usize> {
        let positions = self.by_pid.get(&self.rows[child].parent?)?;
        positions[..positions.partition_point(|&position| position < child)].last().copied()
    }
}
