//! A comparison as text, Markdown and JSON.

use calor_analysis::{Change, Diff, duration, grouped, short_name};
use calor_profile::{Unit, printable};
use serde_json::{Value, json};
use std::io::{self, Write};

const HEADINGS: [&str; 8] =
    ["Change", "Margin", "Relative", "Before", "After", "Share", "Verdict", "Function"];

fn quantity(diff: &Diff, value: f64) -> String {
    let size = value.abs().round() as u64;
    if diff.event.unit == Unit::Nanoseconds { duration(size) } else { grouped(size) }
}

fn signed(diff: &Diff, value: f64) -> String {
    format!("{}{}", if value < 0.0 { '-' } else { '+' }, quantity(diff, value))
}

fn relative(change: &Change) -> String {
    change.relative().map_or("new".into(), |relative| format!("{:+.1}%", 100.0 * relative))
}

fn verdict(diff: &Diff, change: &Change) -> &'static str {
    match (
        change.is_significant(),
        change.difference() > 0.0,
        matches!(diff.event.unit, Unit::Nanoseconds | Unit::Cycles),
    ) {
        (false, ..) => "within noise",
        (_, true, true) => "slower",
        (_, false, true) => "faster",
        (_, true, false) => "more",
        (_, false, false) => "fewer",
    }
}

fn shares(diff: &Diff, change: &Change) -> [f64; 2] {
    [(change.before, diff.total.before), (change.after, diff.total.after)]
        .map(|(part, whole)| if whole > 0.0 { part / whole } else { 0.0 })
}

pub(super) fn cells(diff: &Diff, change: &Change) -> [String; 8] {
    let [before, after] = shares(diff, change).map(|share| 100.0 * share);
    [
        signed(diff, change.difference()),
        format!("±{}", quantity(diff, change.margin)),
        relative(change),
        quantity(diff, change.before),
        quantity(diff, change.after),
        format!("{before:.1}% → {after:.1}%"),
        verdict(diff, change).into(),
        printable(&short_name(&change.name)).into(),
    ]
}

/// The verdict on the total, after the event's name.
pub(super) fn headline(diff: &Diff) -> String {
    let [change, margin, relative, before, after, _, verdict, _] = cells(diff, &diff.total);
    format!("{before} → {after}, {change} {margin} ({relative}): {verdict}")
}

pub(super) fn method(diff: &Diff) -> String {
    let runs = format!("Runs: {} before, {} after.", diff.runs[0], diff.runs[1]);
    match diff.runs.contains(&1) {
        true => {
            runs + " A lone run's margin allows only for sampling, not for a noisy machine; give several a side."
        }
        false => runs + " Weights are self weights and means. The margins hold together with 95% confidence.",
    }
}

pub(super) fn text(out: &mut impl Write, diff: &Diff, shown: usize) -> io::Result<()> {
    writeln!(out, "{}: {}\n", printable(&diff.event.name), headline(diff))?;
    let rows: Vec<_> = [HEADINGS.map(String::from)]
        .into_iter()
        .chain(diff.functions[..shown].iter().map(|it| cells(diff, it)))
        .collect();
    let widths: Vec<_> =
        (0..7).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    for row in &rows {
        row.iter().zip(&widths[..6]).try_for_each(|(cell, width)| write!(out, "{cell:>width$}  "))?;
        writeln!(out, "{:1$}  {2}", row[6], widths[6], row[7])?;
    }
    if shown < diff.functions.len() {
        writeln!(out, "and {} smaller changes; --limit-percent 0 shows all", diff.functions.len() - shown)?;
    }
    writeln!(out, "\n{}", method(diff))
}

/// A name as code, which nothing in it can end. Even there, a bar would end its cell.
fn code(name: &str) -> String {
    let fence = "`".repeat(name.split(|letter| letter != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{padding}{}{padding}{fence}", name.replace("\\|", "\\ |").replace('|', "\\|"))
}

pub(super) fn markdown(out: &mut impl Write, diff: &Diff, shown: usize) -> io::Result<()> {
    writeln!(out, "{}: **{}**\n", code(&printable(&diff.event.name)), headline(diff))?;
    writeln!(out, "| {} |\n|{}---|---|", HEADINGS.join(" | "), "--:|".repeat(6))?;
    for row in diff.functions[..shown].iter().map(|change| cells(diff, change)) {
        writeln!(out, "| {} | {} |", row[..7].join(" | "), code(&row[7]))?;
    }
    writeln!(out, "\n{}", method(diff))
}

pub(super) fn json(out: &mut impl Write, diff: &Diff, shown: usize) -> io::Result<()> {
    let change = |change: &Change| {
        let (difference, [share_before, share_after]) = (change.difference(), shares(diff, change));
        json!({
            "name": change.name,
            "before": change.before,
            "after": change.after,
            "change": difference,
            "relative_change": change.relative(),
            "interval": [difference - change.margin, difference + change.margin],
            "share_before": share_before,
            "share_after": share_after,
            "significant": change.is_significant(),
        })
    };
    let all = json!({
        "event": diff.event.name,
        "unit": diff.event.unit,
        "runs": { "before": diff.runs[0], "after": diff.runs[1] },
        "total": change(&diff.total),
        "functions": diff.functions[..shown].iter().map(change).collect::<Value>(),
    });
    writeln!(out, "{all:#}")
}
