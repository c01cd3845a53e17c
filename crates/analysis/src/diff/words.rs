//! A comparison in words, the same in a terminal, in Markdown and on the page.

use super::change::{Change, Diff, Verdict};
use super::costs::is_cpu_time;
use super::report::Report;
use super::sequential::is_waiting;
use super::sides::{Design, SeriesEnd};
use super::totals::{Figure, allowed_factor};
use crate::names::short_name;
use crate::units::{amount, duration, grouped};
use calor_profile::{Unit, printable};

/// The titles of a table's [`cells`].
pub const HEADINGS: [&str; 8] =
    ["Change", "Margin", "Relative", "Before", "After", "Share", "Verdict", "Function"];

/// A weight without its sign. One that was divided by the work done can be a fraction.
fn quantity(value: f64, unit: Unit) -> String {
    let size = value.abs();
    match unit {
        Unit::Nanoseconds if size > 0.0 && size < 10.0 => format!("{size:.2} ns"),
        Unit::Nanoseconds if size > 0.0 && size < 1e3 => format!("{size:.0} ns"),
        Unit::Nanoseconds if size > 0.0 && size < 1e5 => format!("{:.1} µs", size / 1e3),
        Unit::Nanoseconds => duration(size.round() as u64),
        _ if size < 0.1 && size > 0.0 => format!("{size:.1e}"),
        _ if size < 10.0 && size.fract() != 0.0 => format!("{size:.2}"),
        Unit::Bytes => amount(size.round() as u64, unit),
        _ => grouped(size.round() as u64),
    }
}

fn megabytes(value: f64, _: Unit) -> String {
    format!("{:.1} MB", value.abs() / 1e6)
}

fn sign(change: &Change) -> char {
    if change.difference() < 0.0 { '-' } else { '+' }
}

fn relative(change: &Change) -> String {
    match change.relative() {
        Some(relative) => format!("{:+.1}%", 100.0 * relative),
        None if change.after > 0.0 => "new".into(),
        None => "+0.0%".into(),
    }
}

/// A verdict on weights of this unit.
pub fn verdict(verdict: Verdict, unit: Unit) -> &'static str {
    let is_time = matches!(unit, Unit::Nanoseconds | Unit::Cycles);
    match verdict {
        Verdict::Grown if is_time => "slower",
        Verdict::Shrunk if is_time => "faster",
        Verdict::Grown => "more",
        Verdict::Shrunk => "fewer",
        Verdict::WithinNoise => "within noise",
        Verdict::CannotTell => "cannot tell",
        Verdict::NoEvidence => "no evidence",
    }
}

/// A function's share of the total before, and of that after.
pub fn shares(diff: &Diff, change: &Change) -> [f64; 2] {
    [(change.before, diff.total.before), (change.after, diff.total.after)]
        .map(|(part, whole)| if whole > 0.0 { part / whole } else { 0.0 })
}

/// A function's row of a table.
pub fn cells(diff: &Diff, change: &Change) -> [String; 8] {
    let unit = diff.event.unit;
    let [before, after] = shares(diff, change).map(|share| 100.0 * share);
    [
        format!("{}{}", sign(change), quantity(change.difference(), unit)),
        format!("±{}", quantity(change.margin(), unit)),
        relative(change),
        quantity(change.before, unit),
        quantity(change.after, unit),
        format!("{before:.1}% → {after:.1}%"),
        verdict(change.verdict, unit).into(),
        printable(&short_name(&change.name)).into(),
    ]
}

/// The functions in the order of a table: the significant changes first, and then by size.
pub fn ranked(diff: &Diff) -> Vec<&Change> {
    let mut changes: Vec<_> = diff.functions.iter().collect();
    changes.sort_by_key(|change| !change.is_significant());
    changes
}

fn headline(change: &Change, unit: Unit, amount: fn(f64, Unit) -> String, verdict: &str) -> String {
    let [before, after, difference, margin] =
        [change.before, change.after, change.difference(), change.margin()].map(|value| amount(value, unit));
    format!("{before} → {after}, {}{difference} ±{margin} ({}): {verdict}", sign(change), relative(change))
}

/// The name of each total, and its change with the verdict. The main event's comes first.
pub fn headlines(report: &Report) -> Vec<(String, String)> {
    let Diff { event, total, .. } = &report.main;
    let name = if report.design != Design::Independent && is_cpu_time(event) {
        "CPU time".into()
    } else {
        printable(&event.name).into()
    };
    let mut lines = vec![(name, headline(total, event.unit, quantity, verdict(total.verdict, event.unit)))];
    for measure in &report.measures {
        let (unit, change) = (measure.figure.unit(), &measure.change);
        let amount = if unit == Unit::Bytes { megabytes } else { quantity };
        lines.push((
            measure.figure.name().into(),
            headline(change, unit, amount, measure_verdict(change, unit)),
        ));
    }
    lines
}

/// The verdict on a figure that was measured beside the profile.
pub fn measure_verdict(change: &Change, unit: Unit) -> &'static str {
    if unit == Unit::Bytes && change.verdict == Verdict::Shrunk {
        "less"
    } else {
        verdict(change.verdict, unit)
    }
}

/// What the figures are, and how far they can be trusted.
pub fn method(report: &Report) -> String {
    let [before, after] = report.runs;
    let mut text = format!("Runs: {before} before, {after} after");
    text += match report.design {
        Design::Independent => ".",
        Design::Pairs(SeriesEnd::Planned) => ", in turn.",
        Design::Pairs(SeriesEnd::Early) => ", in turn, stopped early.",
        Design::Pairs(SeriesEnd::OutOfTime) => ", in turn, until the time was up.",
    };
    if let Some(status) = report.failure_status {
        text += &format!(" Every run exited with status {status}, so check that both sides did their work.");
    }
    if report.work != [1.0; 2] {
        text += " Weights are for one unit of work.";
    }
    if let Some(flaw) = report.flaws.first() {
        text += &format!(" {}.", printable(&flaw.to_string()));
    } else if report.runs == [1, 1] {
        let factor = allowed_factor(&report.main.event);
        text += &format!(
            " The total's margin allows for sampling, and for runs that differ by a factor of {factor:.2}. Several \
             runs a side tell smaller changes."
        );
    } else {
        text +=
            " Weights are means. Each total's margin has 95% confidence, as have the functions' together.";
        if report.are_apart {
            text += " The sides did not take turns, so the margins are wider, to allow for a drift of the machine.";
        }
    }
    if let Some(share) = report.main.reference_share.filter(|_| report.flaws.is_empty()) {
        text += &format!(
            " The runs' totals vary too much to tell by themselves, so the verdict takes the {:.0}% of the program \
             that shows no change as the measure of each run's speed.",
            100.0 * share
        );
    }
    if has_unseen_waits(report) {
        text += " CPU time does not explain the change of wall time; --offcpu shows the waits.";
    }
    text
}

/// What a gate at `limit_percent` says of a total that has grown by more than that.
pub fn growth(change: &Change, limit_percent: f64) -> String {
    let growth = change.relative().map_or("from nothing".into(), |it| format!("by {:.1}%", 100.0 * it));
    let conclusion = match change.verdict {
        Verdict::Grown => format!("which is over the limit of {limit_percent}%"),
        Verdict::CannotTell => "but one run a side cannot tell that from a slow machine; give several".into(),
        _ => "but that is within noise; more or longer runs would tell".into(),
    };
    format!("the {} has grown {growth}, {conclusion}", change.name)
}

fn has_unseen_waits(report: &Report) -> bool {
    let Diff { event, total, .. } = &report.main;
    let mut wall = report.measures.iter().filter(|it| it.figure == Figure::WallTime).map(|it| &it.change);
    report.waits.is_none()
        && event.unit == Unit::Nanoseconds
        && wall.any(|wall| wall.is_significant() && is_waiting(wall, total))
}
