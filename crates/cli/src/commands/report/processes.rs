//! `calor report --processes`

use crate::text::share_column;
use calor_analysis::{
    Column, ProcessNode, ProcessTree, Selection, TextTable, amount, command_line, duration, grouped, percent,
    share, short_command_line,
};
use calor_profile::{EventId, Unit};
use std::cmp::Reverse;
use std::io::{self, Write};

/// A step with less than this share of the chain's length gets no row of its own.
const MIN_STEP_SHARE: f64 = 0.05;
const MAX_INDENT: usize = 24;

pub(super) struct ProcessView {
    pub min_percent: f64,
    /// The most rows of the tree. The other tables get a third of that.
    pub max_rows: usize,
    pub full_names: bool,
    /// What `--time` has chosen, or all time.
    pub range: std::ops::Range<u64>,
}

struct Printer<'a> {
    tree: ProcessTree<'a>,
    view: &'a ProcessView,
    unit: Unit,
}

/// A line of an indented table.
enum Line {
    Process(usize),
    /// Siblings that are too small for a line each.
    Others(Vec<usize>),
}

pub(super) fn write(
    out: &mut impl Write,
    selection: &Selection,
    event: EventId,
    view: &ProcessView,
) -> io::Result<()> {
    let printer =
        Printer { tree: ProcessTree::of(selection, event), view, unit: selection.events()[event].unit };
    printer.write_programs(out)?;
    printer.write_chain(out)?;
    printer.write_tree(out)
}

impl Printer<'_> {
    fn amount(&self, weight: u64) -> String {
        if weight == 0 { "-".into() } else { amount(weight, self.unit) }
    }

    fn passes(&self, weight: u64) -> bool {
        100.0 * share(weight, self.tree.weight) >= self.view.min_percent
    }

    fn command(&self, node: &ProcessNode, depth: usize) -> String {
        let text =
            if self.view.full_names { command_line(node.process) } else { short_command_line(node.process) };
        indented(depth, &text)
    }

    fn write_programs(&self, out: &mut impl Write) -> io::Result<()> {
        let mut table = TextTable::new([
            share_column("Share"),
            Column::right("Self"),
            Column::right("Runs"),
            Column::right("Longest"),
            Column::left("Program"),
        ]);
        let part = |weight| percent(share(weight, self.tree.weight));
        let programs = self.tree.programs(&self.view.range);
        let count = programs.partition_point(|it| self.passes(it.weight)).min(self.view.max_rows / 3);
        for it in &programs[..count] {
            let (runs, longest) = (grouped(it.runs), duration(it.longest_ns));
            table.push([&*part(it.weight), &self.amount(it.weight), &runs, &longest, it.name]);
        }
        if count < programs.len() {
            let weight = programs[count..].iter().map(|it| it.weight).sum();
            table.push([&*part(weight), &self.amount(weight), "", "", &more(programs.len() - count)]);
        }
        let unlisted = self.tree.unlisted_weight;
        if unlisted > 0 {
            table.push([&*part(unlisted), &self.amount(unlisted), "", "", "[process not known]"]);
        }
        table.write(out)?;
        writeln!(out)
    }

    fn write_chain(&self, out: &mut impl Write) -> io::Result<()> {
        let nodes = &self.tree.nodes;
        let Some(&root) = self.tree.roots.first().filter(|&&it| !self.tree.awaited_children(it).is_empty())
        else {
            return Ok(());
        };
        let steps = |parent| {
            let (chain, mut lines) = (self.tree.awaited_children(parent), Vec::new());
            for step in chain {
                let is_long = share(nodes[step].wall_ns(), nodes[root].wall_ns()) >= MIN_STEP_SHARE;
                match lines.last_mut() {
                    _ if is_long => lines.push(Line::Process(step)),
                    Some(Line::Others(steps)) => steps.push(step),
                    _ => lines.push(Line::Others(vec![step])),
                }
            }
            lines
        };
        let mut table = TextTable::new([
            Column::right("Start"),
            Column::right("Wall"),
            Column::left("The chain that set the length, judged by starts and ends"),
        ]);
        for (depth, line) in depth_first(vec![Line::Process(root)], steps) {
            table.push(match line {
                Line::Process(step) => {
                    [start(&nodes[step]), wall(&nodes[step]), self.command(&nodes[step], depth)]
                }
                Line::Others(steps) => {
                    let text = match steps[..] {
                        [only] => self.command(&nodes[only], depth),
                        _ => indented(depth, &format!("({} short steps)", grouped(steps.len() as u64))),
                    };
                    let wall_ns = steps.iter().fold(0u64, |sum, &it| sum.saturating_add(nodes[it].wall_ns()));
                    [start(&nodes[steps[0]]), duration(wall_ns), text]
                }
            });
        }
        table.write(out)?;
        writeln!(out)
    }

    fn write_tree(&self, out: &mut impl Write) -> io::Result<()> {
        let nodes = &self.tree.nodes;
        // A parent weighs at least as much as its child and comes before it, so it is shown if the child is.
        let mut ranked: Vec<usize> = (0..nodes.len()).filter(|&it| self.passes(nodes[it].total)).collect();
        ranked.sort_by_key(|&it| Reverse(nodes[it].total));
        let mut is_shown = vec![false; nodes.len()];
        for &position in ranked.iter().take(self.view.max_rows) {
            is_shown[position] = true;
        }
        let lines = |siblings: &[usize]| {
            let (shown, others): (Vec<usize>, Vec<usize>) = siblings.iter().partition(|&&it| is_shown[it]);
            let others = (!others.is_empty()).then_some(Line::Others(others));
            shown.into_iter().map(Line::Process).chain(others).collect::<Vec<_>>()
        };
        let headings = ["Total", "Self", "Start", "Wall", "Pid"].map(Column::right);
        let mut table = TextTable::new(headings.into_iter().chain([Column::left("Process")]));
        for (depth, line) in depth_first(lines(&self.tree.roots), |parent| lines(&nodes[parent].children)) {
            match line {
                Line::Process(position) => {
                    let node = &nodes[position];
                    let (total, own) = (self.amount(node.total), self.amount(node.self_weight));
                    let pid = node.process.pid.to_string();
                    table.push([total, own, start(node), wall(node), pid, self.command(node, depth)]);
                }
                Line::Others(others) => {
                    let total = self.amount(others.iter().map(|&it| nodes[it].total).sum());
                    table.push([&*total, "", "", "", "", &indented(depth, &more(others.len()))]);
                }
            }
        }
        table.write(out)?;
        writeln!(out)
    }
}

/// Each line with its depth, and after a process the lines that are `below` it.
fn depth_first(top: Vec<Line>, below: impl Fn(usize) -> Vec<Line>) -> Vec<(usize, Line)> {
    let mut pending: Vec<_> = top.into_iter().rev().map(|line| (0, line)).collect();
    let mut lines = Vec::new();
    while let Some((depth, line)) = pending.pop() {
        if let Line::Process(position) = line {
            pending.extend(below(position).into_iter().rev().map(|line| (depth + 1, line)));
        }
        lines.push((depth, line));
    }
    lines
}

fn indented(depth: usize, text: &str) -> String {
    format!("{}{text}", "  ".repeat(depth.min(MAX_INDENT)))
}

fn more(count: usize) -> String {
    format!("(and {} more)", grouped(count as u64))
}

fn start(node: &ProcessNode) -> String {
    if node.process.start.is_some() { format!("{:.3} s", node.from as f64 / 1e9) } else { "before".into() }
}

fn wall(node: &ProcessNode) -> String {
    format!("{}{}", if node.is_whole { "" } else { ">" }, duration(node.wall_ns()))
}
