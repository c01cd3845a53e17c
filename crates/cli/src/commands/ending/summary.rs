//! The summary of a profile that has just been recorded.

use super::programs;
use crate::commands::report::waits::{self, WaitView};
use crate::files::DEFAULT_PROFILE;
use crate::text::{write_hot_functions, write_quality};
use calor_analysis::{Digest, duration, run_title};
use calor_profile::{Role, printable};
use std::io::{self, Write};
use std::path::Path;

pub(super) fn write(
    out: &mut impl Write,
    digest: &Digest,
    file: &Path,
    page: Option<&Path>,
) -> io::Result<()> {
    let title: String = run_title(&digest.run).chars().take(100).collect();
    let (time, name) = (duration(digest.run.duration_ns), file.to_string_lossy());
    writeln!(out, "\ncalor: recorded {} for {time} into {}\n", printable(&title), printable(&name))?;
    programs::write_steps(out, digest)?;
    let has_waits = digest.events.iter().any(|event| event.event.role == Role::Wait);
    if has_waits {
        waits::write(out, &digest.waits.report(), &digest.run, &WaitView::SUMMARY)?;
    }
    write_hot_functions(out, digest)?;
    write_quality(out, digest)?;
    let input = if file.is_dir() {
        format!(" {}*.calor", quoted(&file.join("")))
    } else if file == Path::new(DEFAULT_PROFILE) {
        String::new()
    } else {
        format!(" -i {}", quoted(file))
    };
    programs::write_programs(out, digest, &input)?;
    if has_waits {
        writeln!(out, "Waits     calor report{input} --waits")?;
        writeln!(out, "Wall time calor report{input} --event wall")?;
    }
    match page {
        Some(page) => writeln!(out, "Next      open {}, or run: calor report{input}", quoted(page)),
        None => writeln!(
            out,
            "Next      calor report{input}\n          calor report{input} --html -o profile.html"
        ),
    }
}

/// A path as it can be pasted into a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = printable(&text);
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
}
