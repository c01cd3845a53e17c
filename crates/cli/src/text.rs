//! Text that several commands print.

use calor_analysis::{Digest, quality_lines};
use calor_profile::printable;
use std::io::{self, Write};

/// Says one line on standard error. If that is closed, there is no one to tell.
pub fn say(message: &str) {
    writeln!(io::stderr(), "calor: {}", printable(message)).ok();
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

/// The width of a column of module names. One long name does not push every row aside.
pub fn module_width<'a>(names: impl Iterator<Item = &'a str>) -> usize {
    names.map(|name| name.chars().count()).filter(|&width| width <= 36).max().unwrap_or(0).max("Module".len())
}
