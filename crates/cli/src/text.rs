//! Text that several commands print.

use calor_analysis::{
    Column, Digest, EventDigest, TextTable, amount, percent, quality_lines, share, short_name,
};
use calor_profile::{Role, printable};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

pub const MAX_MODULE_WIDTH: usize = 36;
/// For a function's name that has more columns to its right.
pub const MAX_FUNCTION_WIDTH: usize = 56;
/// An own function with less than this share is not worth a row of the summary.
const MIN_OWN_SHARE: f64 = 0.01;
/// Where no own function has this share, the summary names the large parts of the program first.
const STANDS_OUT: f64 = 0.1;
const MAX_PARTS: usize = 3;
/// Own code with less than this share in all is not where the answer is.
const MIN_ALL_OWN_SHARE: f64 = 0.05;

/// Says one line on standard error. If that is closed, there is no one to tell.
pub fn say(message: &str) {
    writeln!(io::stderr(), "calor: {}", printable(message)).ok();
}

/// The same, unless it has been said before. The runs of a comparison mostly have the same warnings.
pub fn say_once(message: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(message.into()) {
        say(message);
    }
}

/// Topics in one column and their sentences in the next.
pub fn write_topics(out: &mut impl Write, lines: &[(&str, String)]) -> io::Result<()> {
    let mut last = "";
    for &(topic, ref sentence) in lines {
        writeln!(out, "{:<9} {}", if topic == last { "" } else { topic }, printable(sentence))?;
        last = topic;
    }
    Ok(())
}

pub fn write_quality(out: &mut impl Write, digest: &Digest) -> io::Result<()> {
    write_topics(out, &quality_lines(digest))
}

/// A column of percentages.
pub fn share_column(heading: &str) -> Column {
    Column::right(heading).min_width("100.00%".len())
}

/// The tables of a recording's summary: for each event, own code and then the functions that were running.
/// Waits have a table of their own.
pub fn write_hot_functions(out: &mut impl Write, digest: &Digest) -> io::Result<()> {
    let (secondary, events): (Vec<_>, Vec<_>) =
        digest.leading_events().into_iter().partition(|it| it.is_secondary());
    // All of it should fit on a screen.
    let max_rows = if events.len() > 2 { 3 } else { 5 };
    for event in events.into_iter().filter(|it| it.event.role != Role::Wait) {
        if digest.events.len() > 1 || event.is_memory() {
            writeln!(out, "{}: {}", printable(&event.event.name), amount(event.weight, event.event.unit))?;
        }
        let has_own_table = write_own_code(out, event, max_rows)?;
        // The function that called the allocator says less than the own code above it.
        if has_own_table && event.is_memory() && event.unsampled.values().sum::<u64>() < event.weight / 2 {
            continue;
        }
        let mut table = TextTable::new([
            share_column("Self"),
            Column::left("Module").max_width(MAX_MODULE_WIDTH),
            Column::left("Function"),
        ]);
        for hot in event.hottest().iter().take(if has_own_table { max_rows } else { max_rows + 3 }) {
            table.push([
                &*percent(share(hot.weight, event.weight)),
                hot.module.name(),
                &short_name(&hot.name),
            ]);
        }
        table.write(out)?;
        writeln!(out)?;
    }
    let total = |it: &&EventDigest| format!("{} {}", it.event.name, amount(it.weight, it.event.unit));
    if !secondary.is_empty() {
        write_topics(out, &[("Also", secondary.iter().map(total).collect::<Vec<_>>().join(", "))])?;
    }
    Ok(())
}

/// The first rows of `report --own`. Returns whether there was enough own code for a table.
pub fn write_own_code(out: &mut impl Write, event: &EventDigest, max_rows: usize) -> io::Result<bool> {
    let part = |weight| share(weight, event.weight);
    let functions = event.own_functions();
    if part(functions.iter().map(|own| own.function.weight).sum()) < MIN_ALL_OWN_SHARE {
        return Ok(false);
    }
    if part(functions[0].function.weight) < STANDS_OUT {
        write_largest_parts(out, event)?;
    }

    let count =
        functions.partition_point(|own| part(own.function.weight) >= MIN_OWN_SHARE).clamp(1, max_rows);
    let shown = &functions[..count];
    let has_lines = shown.iter().any(|own| own.details.line().is_some());
    let has_callees = shown.iter().any(|own| own.details.callee().is_some());
    let mut table = TextTable::new([
        share_column("Own"),
        Column::left("Own function").max_width(MAX_FUNCTION_WIDTH),
        Column::left(if has_lines { "Line" } else { "Module" }).max_width(MAX_MODULE_WIDTH),
        Column::left(if has_callees { "Mostly calling" } else { "" }),
    ]);
    for own in shown {
        let place = own.details.line().unwrap_or_else(|| own.function.module.name().into());
        let name = short_name(&own.function.name).into_owned();
        table.push([percent(part(own.function.weight)), name, place, own.details.callee_cell()]);
    }
    if part(event.without_own_code()) >= STANDS_OUT {
        table.push([&*percent(part(event.without_own_code())), "[no own code]"]);
    }
    table.write(out)?;
    if let Some(hint) = shown[0].debug_info_hint() {
        writeln!(out, "{:9}For source lines, {hint}.", "")?;
    }
    writeln!(out)?;
    Ok(true)
}

fn write_largest_parts(out: &mut impl Write, event: &EventDigest) -> io::Result<()> {
    let parts = event.largest_parts();
    if parts.is_empty() {
        return Ok(());
    }
    let mut table =
        TextTable::new([share_column("Total"), Column::left("Part of the program, with all that it calls")]);
    for part in parts.iter().take(MAX_PARTS) {
        table.push([&*percent(share(part.weight, event.weight)), &short_name(&part.name)]);
    }
    table.write(out)?;
    writeln!(out)
}
