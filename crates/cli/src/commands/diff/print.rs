//! A comparison as text, Markdown and JSON.

use calor_analysis::diff::words::{self, HEADINGS};
use calor_analysis::diff::{Change, ChangeTable, Diff, Figure, Report, RowChoice, tables};
use calor_analysis::{Column, TextTable};
use calor_profile::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

/// How many of the columns hold numbers.
const NUMBER_COLUMNS: usize = 6;

/// What stands under a table, if rows were left out.
fn foot(table: &ChangeTable) -> Option<String> {
    if table.left_out == 0 {
        None
    } else if table.rows.is_empty() && !table.has_significant {
        Some("No function's self weight has changed by more than noise; --limit-percent 0 shows all".into())
    } else {
        Some(format!("and {} more; --limit-percent 0 shows all", table.left_out))
    }
}

pub(super) fn text(out: &mut impl Write, report: &Report, rows: RowChoice) -> io::Result<()> {
    let headlines = words::headlines(report);
    let name_width = headlines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    for (name, line) in &headlines {
        writeln!(out, "{:1$} {line}", format!("{name}:"), name_width + 1)?;
    }
    // The tables share their columns.
    let (numbers, texts) = HEADINGS.split_at(NUMBER_COLUMNS);
    let mut layout = TextTable::new(
        numbers.iter().map(|it| Column::right(it)).chain(texts.iter().map(|it| Column::left(it))),
    );
    let tables = tables(report, rows);
    for row in tables.iter().flat_map(|table| &table.rows) {
        layout.push(row);
    }
    let mut lines = layout.lines();
    for table in &tables {
        writeln!(out)?;
        if let Some(title) = table.title {
            writeln!(out, "{title}:")?;
        }
        if !table.rows.is_empty() {
            writeln!(out, "{}", layout.heading())?;
        }
        for line in lines.by_ref().take(table.rows.len()) {
            writeln!(out, "{line}")?;
        }
        if let Some(foot) = foot(table) {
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

pub(super) fn markdown(out: &mut impl Write, report: &Report, rows: RowChoice) -> io::Result<()> {
    for (name, line) in words::headlines(report) {
        writeln!(out, "{}: **{line}**\n", code(&name))?;
    }
    for table in tables(report, rows) {
        if let Some(title) = table.title {
            writeln!(out, "{title}:\n")?;
        }
        if !table.rows.is_empty() {
            writeln!(out, "| {} |\n|{}---|---|", HEADINGS.join(" | "), "--:|".repeat(NUMBER_COLUMNS))?;
            for row in &table.rows {
                writeln!(out, "| {} | {} |", row[..7].join(" | "), code(&row[7]))?;
            }
            writeln!(out)?;
        }
        if let Some(foot) = foot(&table) {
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
        "interval": [change.interval.low, change.interval.high],
        "significant": change.is_significant(),
        "verdict": verdict,
    })
}

fn diff_json(diff: &Diff, rows: RowChoice) -> Value {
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
        "own_code": list(&diff.own_code),
        "reference_share": diff.reference_share,
    })
}

pub(super) fn json(out: &mut impl Write, report: &Report, rows: RowChoice) -> io::Result<()> {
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
