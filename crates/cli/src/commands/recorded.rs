//! What is written and said about a recording, however it was made.

use crate::files::DEFAULT_PROFILE;
use crate::files::outputs::Outputs;
use crate::text::{module_width, write_quality};
use anyhow::Result;
use calor_analysis::{Digest, amount, duration, percent, run_title, share, short_name};
use calor_profile::{OFF_CPU, Profile, printable};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const HOTTEST: usize = 8;

/// The name of one of a series of profiles, as in `profile_1.calor`.
pub(super) fn numbered(path: &Path, number: u32) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("_{number}"));
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}

pub(super) fn how_to_toggle(signal: i32) -> String {
    format!("ready. `kill -{signal} {}` starts a profile, and ends it.", std::process::id())
}

/// Writes the page and the summary of a profile that has been saved.
pub fn present(profile: &Profile, outputs: &Outputs, is_quiet: bool) -> Result<()> {
    outputs.write_page(profile)?;
    if !is_quiet {
        write_summary(&mut io::stderr(), &Digest::of(profile), outputs.profile.path(), outputs.page_path())
            .ok();
    }
    Ok(())
}

pub(super) fn write_summary(
    out: &mut impl Write,
    digest: &Digest,
    file: &Path,
    page: Option<&Path>,
) -> io::Result<()> {
    let title: String = run_title(&digest.run).chars().take(100).collect();
    let (time, name) = (duration(digest.run.duration_ns), file.to_string_lossy());
    writeln!(out, "\ncalor: recorded {} for {time} into {}\n", printable(&title), printable(&name))?;
    for event in digest.events.iter().filter(|event| event.weight > 0) {
        let mut hottest = event.hottest();
        hottest.truncate(HOTTEST);
        let width = module_width(hottest.iter().map(|hot| hot.module.name()));
        if digest.events.len() > 1 {
            writeln!(out, "{}: {}", printable(&event.event.name), amount(event.weight, event.event.unit))?;
        }
        writeln!(out, "   Self  {:width$}  Function", "Module")?;
        for hot in hottest {
            let (part, module) = (percent(share(hot.weight, event.weight)), printable(hot.module.name()));
            writeln!(out, "{part:>7}  {module:width$}  {}", printable(&short_name(hot.name)))?;
        }
        writeln!(out)?;
    }
    write_quality(out, digest)?;
    let input =
        if file == Path::new(DEFAULT_PROFILE) { String::new() } else { format!(" -i {}", quoted(file)) };
    if digest.events.iter().any(|event| event.event.name == OFF_CPU) {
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
