//! The rows of a report, for a spreadsheet.

use calor_analysis::{Key, Selection, rows};
use calor_profile::{Profile, printable};
use std::io::{self, Write};

/// Writes the keys, `event`, `samples` and `weight` of each row that has at least `min_percent` of its
/// event's weight to itself. Functions that only called others have no row, so each event's rows add up to it.
pub fn write(profile: &Profile, keys: &[Key], min_percent: f64, out: &mut impl Write) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    let mut put = |cells: Vec<String>| {
        table.write_record(cells).map_err(|cause| match cause.into_kind() {
            csv::ErrorKind::Io(cause) => cause,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    put(keys.iter().map(|key| key.name()).chain(["event", "samples", "weight"]).map(String::from).collect())?;
    for (event, rows) in profile.events.values().zip(rows(&Selection::all(profile), keys)) {
        let total = rows.iter().map(|row| row.self_weight).sum();
        let is_heavy = |own| 100.0 * calor_analysis::share(own, total) >= min_percent;
        for row in
            rows.iter().filter(|row| (row.self_weight > 0 || row.samples > 0) && is_heavy(row.self_weight))
        {
            let values = keys.iter().map(|&key| cell(&row.value(profile, key).unwrap_or_default()));
            put(values
                .chain([cell(&event.name), row.samples.to_string(), row.self_weight.to_string()])
                .collect())?;
        }
    }
    table.flush()
}

/// A spreadsheet runs a cell that starts like a formula, even in quotes, unless an apostrophe leads it.
fn cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text != "-1";
    format!("{}{}", if is_formula { "'" } else { "" }, printable(text))
}
