//! `calor symbolize`

use crate::files;
use crate::text::say;
use anyhow::{Result, bail};
use calor_formats::InputFormat;
use calor_output::FileKind;
use calor_resolve::Renamer;
use std::path::{Path, PathBuf};

/// Name a profile again from better symbols
///
/// Binaries and debug files are matched by build id. They are looked for at their recorded paths, in
/// /usr/lib/debug, under --symbol-dir and binary_cache, and on the servers in DEBUGINFOD_URLS if that is set.
#[derive(clap::Args)]
pub struct Args {
    /// The profile to name again [default: profile.calor, else perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The same as -i
    #[arg(value_name = "FILE", conflicts_with = "input")]
    file: Option<PathBuf>,
    /// Look for unstripped binaries and debug files under these folders
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    symbol_dir: Vec<PathBuf>,
    /// Write a new profile, instead of replacing this one. Another tool's file becomes a .calor file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let input = args.input.as_deref().or(args.file.as_deref()).unwrap_or(files::default_input());
    let output = args.output.as_deref().unwrap_or(input);
    if input == "-" || output == "-" {
        bail!("symbolize works on files, not on standard input or output");
    }
    files::refuse_if_being_recorded(output)?;
    if !files::is_same_file(input, output) && !FileKind::Profile.may_replace_file(output) {
        bail!("{} is not a profile, and is left as it is; give -o another name", output.display());
    }
    let locator = files::locator(&args.symbol_dir)?;
    let mut renamer = Renamer::new(locator.clone(), super::debuginfod::with_progress());
    if files::open(input)?.format == InputFormat::Calor {
        rewrite(input, output, &mut renamer)?;
    } else if files::is_same_file(input, output) {
        bail!(
            "{} is another tool's file, and is left as it is; give -o a name for a .calor file",
            input.display()
        );
    } else {
        calor_load::convert(input, output, &locator, &mut renamer)?;
        say_notes(&renamer);
    }
    for path in &renamer.improved {
        say(&format!("found better names for {path}"));
    }
    if renamer.improved.is_empty() {
        say("found no better names than the profile has");
    }
    Ok(())
}

/// Renames the frames of a `.calor` file, and prints what went amiss.
pub fn rewrite(input: &Path, output: &Path, renamer: &mut Renamer) -> Result<()> {
    let damage = calor_load::rewrite(input, output, renamer)?;
    say_notes(renamer);
    if let Some(damage) = damage {
        say(&damage.to_string());
    }
    Ok(())
}

fn say_notes(renamer: &Renamer) {
    for note in &renamer.notes {
        say(note);
    }
}
