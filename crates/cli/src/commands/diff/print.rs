//! A comparison as text, Markdown and JSON.

use calor_analysis::diff::words::{self, HEADINGS};
use calor_analysis::diff::{Change, Diff, Figure, Report};
use calor_profile::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

/// How many rows the first table and each later one get where room is short.
const SCREENFUL: [usize; 2] = [20, 8];
/// How many of the largest changes are shown where the total has changed and no one function clearly has.
const LIKELIEST: usize = 5;

/// Which functions are shown.
#[derive(Clone, Copy)]
pub(super) enum Rows {
    All,
    Screenful,
    /// A screenful of those that have changed by more than noise.
    Significant,
    /// Those that have changed by at least this share of the total before.
    AtLeast(f64),
}

impl Rows {
    fn select<'a>(self, diff: &Diff, mut changes: Vec<&'a Change>, screenful: usize) -> Vec<&'a Change> {
        match self {
            Self::All => {}
            Self::Screenful => changes.truncate(screenful),
            Self::Significant
                if diff.total.is_significant() && !changes.iter().any(|it| it.is_significant()) =>
            {
                changes.truncate(LIKELIEST)
            }
            Self::Significant => {
                changes.retain(|change| change.is_significant());
                changes.truncate(screenful);
            }
            Self::AtLeast(share) => {
                changes.retain(|change| change.difference().abs() >= share * diff.total.before)
            }
        }
        changes
    }
}

struct Table {
    /// The first table, of self weights, has none.
    title: Option<&'static str>,
    rows: Vec<[String; 8]>,
    /// What stands under it, if rows were left out.
    foot: Option<String>,
}

fn tables(report: &Report, rows: Rows) -> Vec<Table> {
    let mut lists = vec![
        (None, &report.main, words::ranked(&report.main)),
        (Some("With callees"), &report.main, report.main.with_callees.iter().collect()),
    ];
    if let Some(waits) = &report.waits {
        lists.push((Some("Waits"), waits, waits.functions.iter().filter(|it| it.is_significant()).collect()));
        lists.push((Some("Waits, with callees"), waits, waits.with_callees.iter().collect()));
    }
    let mut tables = Vec::new();
    for (title, diff, changes) in lists {
        let count = changes.len();
        let is_any_significant = changes.iter().any(|change| change.is_significant());
        let shown = rows.select(diff, changes, SCREENFUL[usize::from(title.is_some())]);
        if shown.is_empty() && title.is_some() {
            continue;
        }
        let foot = if shown.len() == count {
            None
        } else if shown.is_empty() && !is_any_significant {
            Some(
                "No function's self weight has changed by more than noise; --limit-percent 0 shows all"
                    .into(),
            )
        } else {
            Some(format!("and {} more; --limit-percent 0 shows all", count - shown.len()))
        };
        tables.push(Table { title, rows: shown.iter().map(|it| words::cells(diff, it)).collect(), foot });
    }
    tables
}

pub(super) fn text(out: &mut impl Write, report: &Report, rows: Rows) -> io::Result<()> {
    let headlines = words::headlines(report);
    let name_width = headlines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    for (name, line) in &headlines {
        writeln!(out, "{:1$} {line}", format!("{name}:"), name_width + 1)?;
    }
    let (tables, headings) = (tables(report, rows), HEADINGS.map(String::from));
    let all_rows = || tables.iter().flat_map(|table| &table.rows).chain([&headings]);
    let widths: Vec<_> =
        (0..7).map(|column| all_rows().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    for table in &tables {
        writeln!(out)?;
        if let Some(title) = table.title {
            writeln!(out, "{title}:")?;
        }
        if !table.rows.is_empty() {
            for row in [&headings].into_iter().chain(&table.rows) {
                for (cell, width) in row.iter().zip(&widths[..6]) {
                    write!(out, "{cell:>width$}  ")?;
                }
                writeln!(out, "{:1$}  {2}", row[6], widths[6], row[7])?;
            }
        }
        if let Some(foot) = &table.foot {
            writeln!(out, "{foot}")?;
        }
    }
    writeln!(out, "\n{}", words::method(report))
}

/// A name as code, which nothing in it can end. Even there, a bar would end its cell.
fn code(name: &str) -> String {
    let fence = "`".repeat(name.split(|letter| letter != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{padding}{}{padding}{fence}", name.replace("\\|", "\\ |").replace('|', "\\|"))
}

pub(super) fn markdown(out: &mut impl Write, report: &Report, rows: Rows) -> io::Result<()> {
    for (name, line) in words::headlines(report) {
        writeln!(out, "{}: **{line}**\n", code(&name))?;
    }
    for table in tables(report, rows) {
        if let Some(title) = table.title {
            writeln!(out, "{title}:\n")?;
        }
        if !table.rows.is_empty() {
            writeln!(out, "| {} |\n|{}---|---|", HEADINGS.join(" | "), "--:|".repeat(6))?;
            for row in &table.rows {
                writeln!(out, "| {} | {} |", row[..7].join(" | "), code(&row[7]))?;
            }
            writeln!(out)?;
        }
        if let Some(foot) = table.foot {
            writeln!(out, "{foot}\n")?;
        }
    }
    // A flaw names a file, which must not become markup.
    let method = words::method(report);
    writeln!(out, "{}", if report.flaws.is_empty() { method } else { code(&method) })
}

fn change_json(change: &Change, verdict: &str) -> Value {
    json!({
        "name": change.name,
        "before": change.before,
        "after": change.after,
        "change": change.difference(),
        "relative_change": change.relative(),
        "interval": change.interval,
        "significant": change.is_significant(),
        "verdict": verdict,
    })
}

fn diff_json(diff: &Diff, rows: Rows) -> Value {
    let with_shares = |change: &Change| {
        let mut value = change_json(change, words::verdict(change.verdict, diff.event.unit));
        let [before, after] = words::shares(diff, change);
        value["share_before"] = before.into();
        value["share_after"] = after.into();
        value
    };
    let list = |changes: &[Change]| -> Value {
        rows.select(diff, changes.iter().collect(), usize::MAX).into_iter().map(with_shares).collect()
    };
    json!({
        "event": diff.event.name,
        "unit": diff.event.unit,
        "total": with_shares(&diff.total),
        "functions": list(&diff.functions),
        "with_callees": list(&diff.with_callees),
    })
}

pub(super) fn json(out: &mut impl Write, report: &Report, rows: Rows) -> io::Result<()> {
    let mut all = diff_json(&report.main, rows);
    all["runs"] = json!({ "before": report.runs[0], "after": report.runs[1] });
    all["work"] = json!({ "before": report.work[0], "after": report.work[1] });
    all["no_evidence"] = report.flaws.iter().map(|flaw| printable(&flaw.to_string()).into_owned()).collect();
    if let Some(waits) = &report.waits {
        all["waits"] = diff_json(waits, rows);
    }
    for measure in &report.measures {
        let key = match measure.figure {
            Figure::CpuTime => "cpu_time",
            Figure::WallTime => "wall_time",
            Figure::PeakMemory => "peak_memory",
        };
        all[key] =
            change_json(&measure.change, words::measure_verdict(&measure.change, measure.figure.unit()));
    }
    writeln!(out, "{all:#}")
}
