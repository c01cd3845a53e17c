//! The tables, in DevKit's layout, and the tuning path. Time that no sample stands for is in no table, because
//! which interval it fell in is not known. The account under the last table gives it.

use crate::commands::report::waits::{self, WaitView};
use crate::text::write_own_code;
use calor_analysis::{
    Column, Digest, TextTable, findings, grouped, heaviest_path, percent, share, short_name,
};
use calor_profile::{EventId, Profile, Role, Unit, printable};
use std::io::{self, Write};

/// A longer path loses the functions that pass the most of their weight on.
const MAX_PATH_STEPS: usize = 16;
const MAX_OWN_ROWS: usize = 5;
const MAX_NAME_WIDTH: usize = 70;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub max_rows: usize,
    pub long_names: bool,
}

/// Own code in each event, and the groups of waits. They come before the table of running functions.
pub(super) fn write_own_tables(out: &mut impl Write, digest: &Digest) -> io::Result<()> {
    for event in &digest.events {
        let mut table = Vec::new();
        if event.event.role == Role::Wait {
            waits::write(&mut table, &digest.waits.report(), &digest.run, &WaitView::SUMMARY)?;
            writeln!(out)?;
        } else if write_own_code(&mut table, event, MAX_OWN_ROWS)? {
            writeln!(out, "\nOwn code, by {}", printable(&event.event.name))?;
        } else {
            continue;
        }
        out.write_all(table.trim_ascii_end())?;
        writeln!(out)?;
    }
    Ok(())
}

/// `name` is a number, or ALL.
pub(super) fn write_table(
    out: &mut impl Write,
    name: &str,
    digest: &Digest,
    layout: Layout,
) -> io::Result<()> {
    let Some(event) = digest.main_event() else { return Ok(()) };
    let mut hottest = event.hottest();
    hottest.retain(|hot| !hot.module.kind.is_synthetic());
    let (whole, count) = (hottest.iter().map(|hot| hot.weight).sum(), hottest.len());
    let (measure, unit) =
        if event.event.unit == Unit::Cycles { ("Cycles", "") } else { (&*event.event.name, "(ns)") };
    let max_width = if layout.long_names { usize::MAX } else { MAX_NAME_WIDTH };
    let mut table = TextTable::new([
        Column::left("Function").max_width(max_width),
        Column::right(&format!("{measure}{unit}")),
        Column::left("Module").max_width(max_width),
        Column::right(&format!("{measure}(%)")),
    ]);
    for hot in hottest.iter().take(layout.max_rows) {
        let (function, module) = if layout.long_names {
            ((*hot.name).into(), &*hot.module.path)
        } else {
            (short_name(&hot.name), hot.module.name())
        };
        table.push([
            &*function,
            &grouped(hot.weight),
            module,
            &format!("{:.2}", 100.0 * share(hot.weight, whole)),
        ]);
    }

    let rule = "─".repeat(table.width() + 2);
    let (title, time) =
        (format!("Hotspot Summary Report-{name}"), jiff::Zoned::now().strftime("%Y/%m/%d %H:%M:%S"));
    writeln!(out, "\n{title:56}Time:{time}\n{}", "=".repeat(80))?;
    writeln!(out, "{rule}\n  {}\n{rule}", table.heading())?;
    for line in table.lines() {
        writeln!(out, "  {line}")?;
    }
    if count > layout.max_rows {
        writeln!(out, "  and {} more; -t shows them", count - layout.max_rows)?;
    }
    writeln!(out, "{rule}")
}

pub(super) fn write_tuning_path(
    out: &mut impl Write,
    profile: &Profile,
    faults: Option<u64>,
) -> io::Result<()> {
    let path = heaviest_path(profile, EventId::MAIN);
    if path.is_empty() {
        return writeln!(out, "\nTuning path: there are no samples to go by.");
    }
    writeln!(out, "\nTuning path\n  The heaviest call path:")?;
    let left_behind =
        |depth: usize| path.get(depth + 1).map_or(1.0, |callee| path[depth].share - callee.share);
    let mut shown: Vec<_> = (0..path.len()).rev().collect();
    shown.sort_by(|&a, &b| left_behind(b).total_cmp(&left_behind(a)));
    shown.truncate(MAX_PATH_STEPS);
    for (depth, step) in path.iter().enumerate() {
        if shown.contains(&depth) {
            writeln!(out, "  {:>8}  {}", percent(step.share), printable(&short_name(&step.name)))?;
        } else if depth == 0 || shown.contains(&(depth - 1)) {
            writeln!(out, "{:12}…", "")?;
        }
    }
    for finding in findings(profile, EventId::MAIN, faults) {
        writeln!(out, "  {}: {}.\n    Try: {}", finding.title, printable(&finding.evidence), finding.advice)?;
    }
    Ok(())
}

/// The tuning path is about running code, which is not the place to start in a program that mostly waits.
pub(super) fn write_advice_on_waits(out: &mut impl Write, digest: &Digest) -> io::Result<()> {
    let Some(running) = digest.main_event().filter(|it| it.event.unit == Unit::Nanoseconds) else {
        return Ok(());
    };
    let report = digest.waits.report();
    let Some(group) = report.waits.first().filter(|it| it.weight > running.weight) else { return Ok(()) };
    let Some(function) = group.places.first().and_then(|(place, _)| place.function.as_ref()) else {
        return Ok(());
    };
    writeln!(
        out,
        "  Waiting: {} went to one kind of wait ({}), most of all in {}. That is more than all the CPU time.\n    Try: \
         Start with that wait. The first table has its line and its call.",
        calor_analysis::duration(group.weight),
        group.kind.label(),
        printable(&short_name(function))
    )
}
