//! `calor report --waits`, and the first rows of it that lead a summary.

use crate::text::{MAX_FUNCTION_WIDTH, MAX_MODULE_WIDTH, share_column};
use calor_analysis::{
    Column, Lock, LockUse, TextTable, WaitGroup, WaitPlace, WaitReport, duration, percent, share, short_name,
};
use calor_profile::{OFF_CPU, Run, WaitKind, printable};
use std::io::{self, Write};

/// The lines under a row begin at its column of kinds.
const INDENT: usize = 19;
const MAX_THREAD_NAMES: usize = 3;
/// A waker that ended less than this share of a group's time gets no line.
const MIN_WAKER_SHARE: f64 = 0.05;

#[derive(Clone, Copy)]
pub(in crate::commands) struct WaitView {
    pub min_percent: f64,
    pub max_groups: usize,
    pub full_names: bool,
    /// Whether it must leave room for the rest of a summary.
    pub is_brief: bool,
}

impl WaitView {
    pub const SUMMARY: Self = Self { min_percent: 1.0, max_groups: 4, full_names: false, is_brief: true };

    fn name(&self, name: &str) -> String {
        if self.full_names { name.into() } else { short_name(name).into() }
    }

    /// A share that is too small to show still has its row if it is the largest.
    fn shown(&self, weights: impl Iterator<Item = u64>, whole: u64, most: usize) -> usize {
        let large = weights.take_while(|&weight| 100.0 * share(weight, whole) >= self.min_percent);
        large.count().clamp(1, most)
    }
}

fn total(groups: &[WaitGroup]) -> u64 {
    groups.iter().map(|group| group.weight).sum()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(in crate::commands) fn write(
    out: &mut impl Write,
    report: &WaitReport,
    run: &Run,
    view: &WaitView,
) -> io::Result<()> {
    let idle = counted(report.idle_threads, "idle thread");
    write!(out, "{OFF_CPU}: {}", duration(total(&report.waits)))?;
    if !report.idle.is_empty() {
        write!(out, ", and {} more in {idle}", duration(total(&report.idle)))?;
    }
    writeln!(out)?;
    if !view.is_brief {
        writeln!(out)?;
    }
    write_groups(out, &report.waits, view)?;
    if !report.idle.is_empty() {
        if view.is_brief {
            writeln!(out, "{:9}Idle: {}", "", printable(&thread_names(&report.idle)))?;
        } else {
            writeln!(out, "\nIdle threads, which waited for work or hardly ran:\n")?;
            write_groups(out, &report.idle, view)?;
        }
    }
    if let Some(advice) = advice(report, run) {
        writeln!(out, "{}{:9}{advice}", if view.is_brief { "" } else { "\n" }, "")?;
    }
    writeln!(out)
}

/// What a recording with more rights would have.
fn advice(report: &WaitReport, run: &Run) -> Option<&'static str> {
    if report.waits.iter().chain(&report.idle).any(|group| !group.wakers.is_empty()) {
        return None;
    }
    let is_large = |kinds: &[WaitKind]| {
        let groups = report.waits.iter().filter(|group| kinds.contains(&group.kind));
        share(groups.map(|group| group.weight).sum(), total(&report.waits)) >= 0.1
    };
    if is_large(&[WaitKind::Unknown]) && !run.kernel_frames {
        Some("Record as root, with perf events, for the stacks of brief waits and for who ended each wait.")
    } else if is_large(&[WaitKind::Lock, WaitKind::Thread]) && !run.kernel_frames {
        Some("Record as root, with perf events, for the thread and the stack that ended each wait.")
    } else if is_large(&[WaitKind::Lock]) {
        Some("No wait has a waker. Calor records those as root, for the threads that it follows.")
    } else {
        None
    }
}

fn write_groups(out: &mut impl Write, groups: &[WaitGroup], view: &WaitView) -> io::Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let whole = total(groups);
    let (shown, rest) =
        groups.split_at(view.shown(groups.iter().map(|it| it.weight), whole, view.max_groups));
    let has_lines = shown.iter().flat_map(|group| &group.places).any(|(place, _)| place.line.is_some());
    let limit = |width| if view.full_names { usize::MAX } else { width };
    let mut columns = vec![
        share_column("Waiting"),
        Column::right("Time").min_width("100.0 ms".len()),
        Column::left("Kind"),
        Column::left("Own function").max_width(limit(MAX_FUNCTION_WIDTH)),
    ];
    columns.extend(has_lines.then(|| Column::left("Line").max_width(limit(MAX_MODULE_WIDTH))));
    columns.push(Column::left("Waiting in"));
    let mut table = TextTable::new(columns);
    let place_cells = |place: &WaitPlace| {
        let function = match place {
            WaitPlace { function: Some(name), .. } => view.name(name),
            WaitPlace { call: Some(_), .. } => "[no own code]".into(),
            _ => String::new(),
        };
        let line = has_lines.then(|| place.line.clone().unwrap_or_default());
        [function].into_iter().chain(line).chain(place.call.as_ref().map(|call| view.name(call)))
    };

    // For each row, the lines that follow it.
    let mut details = Vec::new();
    for group in shown {
        let cells = [percent(share(group.weight, whole)), duration(group.weight), group.kind.label().into()];
        if group.kind == WaitKind::Unknown {
            table.push(cells.into_iter().chain(["[no stack]".into()]));
        } else if let [(place, _)] = &group.places[..] {
            table.push(cells.into_iter().chain(place_cells(place)));
        } else {
            table.push(cells.into_iter().chain([format!("from {} places:", group.places.len())]));
            let count = view.shown(group.places.iter().map(|it| it.1), whole, view.max_groups);
            for (place, weight) in &group.places[..count] {
                table.push(
                    [String::new(), duration(*weight), String::new()].into_iter().chain(place_cells(place)),
                );
                details.push(Vec::new());
            }
        }
        details.push(detail_lines(group, view));
    }
    if !rest.is_empty() && !view.is_brief {
        table.push([
            percent(share(total(rest), whole)),
            duration(total(rest)),
            format!("{} more", rest.len()),
        ]);
        details.push(Vec::new());
    }
    writeln!(out, "{}", table.heading())?;
    for (row, lines) in table.lines().zip(details) {
        writeln!(out, "{row}")?;
        for line in lines {
            writeln!(out, "{:INDENT$}{}", "", printable(&line))?;
        }
    }
    Ok(())
}

fn detail_lines(group: &WaitGroup, view: &WaitView) -> Vec<String> {
    let threads = thread_names(std::slice::from_ref(group));
    let mut lines = Vec::from_iter(match group.lock {
        LockUse::One(Lock { pid, address: Some(address) }) => {
            Some(format!("  the lock at {address:#x} in process {pid}, waited for by {threads}"))
        }
        LockUse::One(Lock { pid, address: None }) => {
            Some(format!("  the GIL of process {pid}, waited for by {threads}"))
        }
        LockUse::Several(count) => Some(format!("  {count} or more addresses, waited for by {threads}")),
        LockUse::Unknown if view.is_brief => None,
        LockUse::Unknown => Some(format!("  in {threads}")),
    });
    let (max_wakers, max_frames) = if view.is_brief { (1, 3) } else { (3, usize::MAX) };
    for waker in group.wakers.iter().take(max_wakers) {
        let part = share(waker.weight, group.weight);
        if part < MIN_WAKER_SHARE {
            break;
        }
        let tid = waker.tid.map(|tid| format!(" (tid {tid})")).unwrap_or_default();
        let ended = format!("  {:.0}% ended by {}{tid}", (100.0 * part).floor(), waker.thread);
        let frames = &waker.frames[..waker.frames.len().min(max_frames)];
        if frames.is_empty() {
            lines.push(ended);
        } else if view.is_brief {
            lines.push(format!("{ended} in {}", frames.join(" ← ")));
        } else {
            lines.push(format!("{ended} in"));
            lines.extend(frames.iter().map(|frame| format!("      {frame}")));
        }
    }
    lines
}

/// The names of the threads in some groups, as in `worker ×4, main`. Several groups may share threads, and get no counts.
fn thread_names(groups: &[WaitGroup]) -> String {
    let mut threads: Vec<(&str, usize)> = Vec::new();
    for (name, count) in groups.iter().flat_map(|group| &group.threads) {
        if threads.len() > MAX_THREAD_NAMES {
            break;
        } else if threads.iter().all(|(known, _)| known != name) {
            threads.push((name, if groups.len() == 1 { *count } else { 1 }));
        }
    }
    let shown = threads.iter().take(MAX_THREAD_NAMES);
    let names: Vec<_> = shown
        .map(|&(name, count)| if count > 1 { format!("{name} ×{count}") } else { name.into() })
        .collect();
    if threads.len() > MAX_THREAD_NAMES {
        return format!("{} and others", names.join(", "));
    }
    names.join(", ")
}
