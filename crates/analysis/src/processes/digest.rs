//! The heaviest processes and programs of a recording, gathered a segment at a time in bounded memory.

use super::{ProcessIndex, program_name};
use calor_profile::{Process, Profile};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// With more processes than this, the lighter half is kept only in the totals of its programs.
const MAX_PROCESSES: usize = 2048;
const MAX_PROGRAMS: usize = 1024;
/// With this many different commands, the question is which of them was slow.
const MANY_COMMANDS: usize = 3;

/// The weight of a recording's first event, by process.
#[derive(Clone, Debug, Default)]
pub struct ProcessDigest {
    processes: BTreeMap<(Option<u64>, u32), (Process, u64)>,
    /// The weight of the processes that have been dropped, by program.
    dropped: BTreeMap<String, u64>,
}

impl ProcessDigest {
    pub(crate) fn add(&mut self, segment: &Profile) {
        if segment.processes.is_empty() {
            return;
        }
        let index = ProcessIndex::new(&segment.processes);
        let mut weights = vec![0; index.rows.len()];
        let samples = segment.samples.iter().map(|it| (it.event, it.thread, it.time, it.weight));
        let gaps = segment.gaps.iter().map(|it| (it.event, it.thread, it.from.midpoint(it.to), it.weight));
        for (event, thread, time, weight) in samples.chain(gaps) {
            if event.is_main()
                && let Some(position) = index.find(segment.threads[thread].pid, time)
            {
                weights[position] += weight;
            }
        }
        for (&row, weight) in index.rows.iter().zip(weights) {
            let key = (row.start, row.pid);
            let total = weight + self.processes.get(&key).map_or(0, |&(_, earlier)| earlier);
            if total > 0 {
                self.processes.insert(key, (row.clone(), total));
            }
        }
        if self.processes.len() > MAX_PROCESSES {
            self.drop_lightest();
        }
    }

    fn drop_lightest(&mut self) {
        let mut all: Vec<_> = std::mem::take(&mut self.processes).into_iter().collect();
        // A process that still runs may yet become the heaviest.
        all.sort_by_key(|(_, (process, weight))| (process.end.is_some(), Reverse(*weight)));
        for (_, (process, weight)) in all.split_off(MAX_PROCESSES / 2) {
            let name = program_name(&process);
            if self.dropped.len() < MAX_PROGRAMS || self.dropped.contains_key(name) {
                *self.dropped.entry(name.into()).or_default() += weight;
            }
        }
        self.processes = all.into_iter().collect();
    }

    /// The processes by falling weight.
    pub fn heaviest(&self) -> Vec<(&Process, u64)> {
        let mut all: Vec<_> = self.processes.values().map(|(process, weight)| (process, *weight)).collect();
        all.sort_by_key(|&(_, weight)| Reverse(weight));
        all
    }

    /// The programs by falling weight.
    pub fn programs(&self) -> Vec<(&str, u64)> {
        let mut programs: BTreeMap<&str, u64> =
            self.dropped.iter().map(|(name, &it)| (&**name, it)).collect();
        for (process, weight) in self.processes.values() {
            *programs.entry(program_name(process)).or_default() += weight;
        }
        let mut programs: Vec<_> = programs.into_iter().collect();
        programs.sort_by_key(|&(_, weight)| Reverse(weight));
        programs
    }

    /// Whether the work is that of many commands, as in a build, and not of one program with its launchers or its
    /// forked workers.
    pub fn has_many_steps(&self) -> bool {
        let heaviest = self.heaviest();
        let Some(&(first, first_weight)) = heaviest.first() else { return false };
        let programs = self.programs();
        let whole: u64 = programs.iter().map(|&(_, weight)| weight).sum();
        let dominates = first_weight > whole / 2;
        let rivals = heaviest.iter().filter(|(it, _)| !dominates || program_name(it) == program_name(first));
        rivals.map(|(process, _)| &process.command).collect::<BTreeSet<_>>().len() >= MANY_COMMANDS
    }
}
