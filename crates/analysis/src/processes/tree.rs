//! The processes of a whole profile as a tree, with their weights and times.

use super::{ProcessIndex, program_name};
use crate::selection::Selection;
use calor_profile::{EventId, Process};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// A step may seem to outlast the start of the next by one part in this many of its length, since a polling engine
/// notices an end late.
const OVERLAP_DIVISOR: u64 = 10;

/// A process, or one of the programs that it ran in turn. Each of those is a child of the one before.
pub struct ProcessNode<'a> {
    /// What was recorded of it.
    pub process: &'a Process,
    /// When it began, or else 0, in nanoseconds from the start of the recording.
    pub from: u64,
    /// When the process ended, or else the recording did.
    pub to: u64,
    /// Whether it began and ended within the recording.
    pub is_whole: bool,
    /// The weight of its own samples.
    pub self_weight: u64,
    /// That with the weight of its descendants.
    pub total: u64,
    /// The positions of its children, by falling total.
    pub children: Vec<usize>,
}

impl ProcessNode<'_> {
    /// For how long it lived within the recording.
    pub fn wall_ns(&self) -> u64 {
        self.to.saturating_sub(self.from)
    }
}

/// All the runs of one program.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ProgramTotal<'a> {
    /// Its name.
    pub name: &'a str,
    /// How many processes ran it.
    pub runs: u64,
    /// Their own weight.
    pub weight: u64,
    /// The longest of their lives.
    pub longest_ns: u64,
}

/// Who started whom.
pub struct ProcessTree<'a> {
    /// A parent comes before its children.
    pub nodes: Vec<ProcessNode<'a>>,
    /// The positions of those with no recorded parent, by falling total.
    pub roots: Vec<usize>,
    /// The weight of the event.
    pub weight: u64,
    /// The part of that whose process has no row.
    pub unlisted_weight: u64,
}

impl<'a> ProcessTree<'a> {
    /// Weighs the processes by one event. The samples must have their times.
    pub fn of(selection: &'a Selection, event: EventId) -> Self {
        let (tables, run) = (selection.tables(), selection.run());
        let index = ProcessIndex::new(&tables.processes);
        let since_start = |time: u64| time.saturating_sub(run.start_ns).min(run.duration_ns);
        let node = |process: &'a Process| ProcessNode {
            process,
            from: process.start.map_or(0, since_start),
            to: process.end.map_or(run.duration_ns, since_start),
            is_whole: process.start >= Some(run.start_ns) && process.end.is_some(),
            self_weight: 0,
            total: 0,
            children: Vec::new(),
        };
        let mut nodes: Vec<_> = index.rows.iter().copied().map(node).collect();
        let (mut weight, mut unlisted_weight) = (0, 0);
        for sample in selection.samples_of(event) {
            weight += sample.weight;
            match index.find(tables.threads[sample.thread].pid, sample.time) {
                Some(position) => nodes[position].self_weight += sample.weight,
                None => unlisted_weight += sample.weight,
            }
        }

        let mut roots = Vec::new();
        for position in (0..nodes.len()).rev() {
            let mut children = std::mem::take(&mut nodes[position].children);
            children.sort_by_key(|&child| (Reverse(nodes[child].total), child));
            let below: u64 = children.iter().map(|&child| nodes[child].total).sum();
            let next_program =
                children.iter().find(|&&child| nodes[child].process.pid == nodes[position].process.pid);
            if let Some(&next) = next_program {
                let (to, has_ended) = (nodes[next].to, nodes[next].is_whole);
                nodes[position].to = to;
                nodes[position].is_whole &= has_ended;
            }
            let node = &mut nodes[position];
            (node.total, node.children) = (node.self_weight + below, children);
            match index.parent(position) {
                Some(parent) => nodes[parent].children.push(position),
                None => roots.push(position),
            }
        }
        roots.sort_by_key(|&root| (Reverse(nodes[root].total), root));
        Self { nodes, roots, weight, unlisted_weight }
    }

    /// The programs by falling weight, of the runs that reach into a range of time.
    pub fn programs(&self, range: &Range<u64>) -> Vec<ProgramTotal<'a>> {
        let mut programs: BTreeMap<&str, ProgramTotal<'a>> = BTreeMap::new();
        let counts =
            |node: &&ProcessNode| node.self_weight > 0 || node.from < range.end && node.to >= range.start;
        for node in self.nodes.iter().filter(counts) {
            let name = program_name(node.process);
            let total = programs.entry(name).or_insert(ProgramTotal { name, ..ProgramTotal::default() });
            total.runs += 1;
            total.weight += node.self_weight;
            total.longest_ns = total.longest_ns.max(node.wall_ns());
        }
        let mut programs: Vec<_> = programs.into_values().collect();
        programs.sort_by_key(|program| Reverse(program.weight));
        programs
    }

    /// The children that a process seems to have waited for, in the order in which they ran: the last to end, before
    /// it the last that had ended when that one began, and so on.
    pub fn awaited_children(&self, parent: usize) -> Vec<usize> {
        let mut children = self.nodes[parent].children.clone();
        children.sort_by_key(|&child| Reverse(self.nodes[child].to));
        let (mut chain, mut time) = (Vec::new(), self.nodes[parent].to);
        for child in children {
            let node = &self.nodes[child];
            let runs_on = node.process.end.is_none() && node.process.pid != self.nodes[parent].process.pid;
            if !runs_on
                && node.from < time
                && node.to.saturating_sub(time) <= node.wall_ns() / OVERLAP_DIVISOR
            {
                chain.push(child);
                time = node.from;
            }
        }
        chain.reverse();
        chain
    }
}
