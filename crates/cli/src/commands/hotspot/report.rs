//! The tables, in DevKit's layout, and the tuning path. Time that no sample stands for is in no table, because
//! which interval it fell in is not known. The account under the last table gives it.

use calor_analysis::{Digest, Hot, findings, grouped, heaviest_path, percent, share, short_name};
use calor_profile::{EventId, Id, Profile, Unit, printable};
use std::io::{self, Write};

/// A longer path loses the functions that pass the most of their weight on.
const LONGEST_PATH: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub most_rows: usize,
    pub long_names: bool,
}

/// `name` is a number, or ALL.
pub(super) fn write_table(
    out: &mut impl Write,
    name: &str,
    digest: &Digest,
    layout: Layout,
) -> io::Result<()> {
    let Some(event) = digest.events.first() else { return Ok(()) };
    let mut hottest = event.hottest();
    hottest.retain(|hot| !hot.module.kind.is_synthetic());
    let (whole, count) = (hottest.iter().map(|hot| hot.weight).sum(), hottest.len());
    let (measure, unit) =
        if event.event.unit == Unit::Cycles { ("Cycles", "") } else { (&*event.event.name, "(ns)") };
    let cells = |hot: &Hot<'_>| {
        let (function, module) = if layout.long_names {
            (hot.name.into(), &*hot.module.path)
        } else {
            (short_name(hot.name), hot.module.name())
        };
        [
            printable(&function).into(),
            grouped(hot.weight),
            printable(module).into(),
            format!("{:.2}", 100.0 * share(hot.weight, whole)),
        ]
    };
    let headings = ["Function".into(), format!("{measure}{unit}"), "Module".into(), format!("{measure}(%)")];
    let rows: Vec<[String; 4]> =
        [headings].into_iter().chain(hottest.iter().take(layout.most_rows).map(cells)).collect();
    // One long name does not push every row aside.
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).filter(|&width| width <= 70).max().unwrap_or(0)
    };
    let [function, weight, module, part] = [0, 1, 2, 3].map(width);
    let rule = "─".repeat(function + weight + module + part + 8);

    let time = jiff::Zoned::now().strftime("%Y/%m/%d %H:%M:%S").to_string();
    writeln!(
        out,
        "\n{:56}Time:{time}\n{}\n{rule}",
        format!("Hotspot Summary Report-{name}"),
        "=".repeat(80)
    )?;
    for (number, row) in rows.iter().enumerate() {
        writeln!(out, "  {:function$}  {:>weight$}  {:module$}  {:>part$}", row[0], row[1], row[2], row[3])?;
        (number == 0).then(|| writeln!(out, "{rule}")).transpose()?;
    }
    if count > layout.most_rows {
        writeln!(out, "  and {} more; -t shows them", count - layout.most_rows)?;
    }
    writeln!(out, "{rule}")
}

pub(super) fn write_tuning_path(
    out: &mut impl Write,
    profile: &Profile,
    faults: Option<u64>,
) -> io::Result<()> {
    let path = heaviest_path(profile, EventId::at(0));
    if path.is_empty() {
        return writeln!(out, "\nTuning path: there are no samples to go by.");
    }
    writeln!(out, "\nTuning path\n  The heaviest call path:")?;
    let left_behind = |depth: usize| path.get(depth + 1).map_or(1.0, |callee| path[depth].1 - callee.1);
    let mut shown: Vec<_> = (0..path.len()).rev().collect();
    shown.sort_by(|&a, &b| left_behind(b).total_cmp(&left_behind(a)));
    shown.truncate(LONGEST_PATH);
    for (depth, &(function, share)) in path.iter().enumerate() {
        if shown.contains(&depth) {
            writeln!(
                out,
                "  {:>8}  {}",
                percent(share),
                printable(&short_name(&profile.functions[function].name))
            )?;
        } else if depth == 0 || shown.contains(&(depth - 1)) {
            writeln!(out, "{:12}…", "")?;
        }
    }
    for finding in findings(profile, EventId::at(0), faults) {
        writeln!(out, "  {}: {}.\n    Try: {}", finding.title, printable(&finding.evidence), finding.advice)?;
    }
    Ok(())
}
