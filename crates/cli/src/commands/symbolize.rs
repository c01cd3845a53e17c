//! `calor symbolize`

use crate::files::{self, cannot_read, cannot_write};
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_formats::{Detail, Format};
use calor_output::Kind;
use calor_profile::Profile;
use calor_resolve::Renamer;
use calor_store::{Reader, Writer};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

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
    if !files::is_same_file(input, output) && !Kind::Profile.may_replace_file(output) {
        bail!("{} is not a profile, and is left as it is; give -o another name", output.display());
    }
    let locator = files::locator(&args.symbol_dir)?;
    let mut renamer = Renamer::new(locator.clone(), super::debuginfod::with_progress());
    if files::open(input)?.format == Format::Calor {
        rewrite(input, output, &mut renamer)?;
    } else if files::is_same_file(input, output) {
        bail!(
            "{} is another tool's file, and is left as it is; give -o a name for a .calor file",
            input.display()
        );
    } else {
        let mut profile = files::read_with(input, &locator, Detail::Samples)?;
        renamer.rename(&mut profile);
        renamer.notes.iter().for_each(|note| say(note));
        Draft::new(output)?.finish(&profile, input)?;
    }
    renamer.improved.iter().for_each(|path| say(&format!("found better names for {path}")));
    if renamer.improved.is_empty() {
        say("found no better names than the profile has");
    }
    Ok(())
}

/// Renames a segment at a time into a new file.
pub fn rewrite(input: &Path, output: &Path, renamer: &mut Renamer) -> Result<()> {
    let mut reader = Reader::new(files::open(input)?.stream).with_context(|| cannot_read(input))?;
    let mut draft = Draft::new(output)?;

    // The last segment is held back, to say what damage was left out.
    let (mut last, mut next) = (None, Profile::default());
    while reader.append_next(&mut next) {
        renamer.rename(&mut next);
        calor_output::redact(&mut next);
        if let Some(segment) = last.replace(std::mem::take(&mut next)) {
            draft.writer.append(&segment).with_context(|| cannot_write(output))?;
        }
    }
    let damage = reader.finish().with_context(|| cannot_read(input))?;
    for note in renamer.notes.iter().map(ToString::to_string).chain(damage.map(|it| it.to_string())) {
        say(&note);
    }
    if renamer.improved.is_empty() && files::is_same_file(input, output) {
        return Ok(());
    }
    let mut last = last.unwrap_or_default();
    if let Some(damage) = damage {
        damage.add_to(&mut last.account);
    }
    draft.finish(&last, input)
}

/// A new profile, which takes the place of `output` only once it is whole.
struct Draft<'a> {
    output: &'a Path,
    target: PathBuf,
    writer: Writer<NamedTempFile>,
}

impl<'a> Draft<'a> {
    fn new(output: &'a Path) -> Result<Self> {
        let target = output.canonicalize().unwrap_or_else(|_| output.into());
        if target.exists() && !target.is_file() {
            bail!("{}: not a regular file", cannot_write(output));
        }
        let folder = files::folder_of(&target);
        let writer =
            NamedTempFile::new_in(folder).and_then(Writer::new).with_context(|| cannot_write(output))?;
        Ok(Self { output, target, writer })
    }

    /// Adds the last segment. The file gets the permissions of `input`, less any that the old `output` lacked.
    fn finish(self, last: &Profile, input: &Path) -> Result<()> {
        let Self { output, target, mut writer } = self;
        let replace = || {
            writer.append(last)?;
            let file = writer.into_inner();
            file.as_file().set_permissions(fs::metadata(input)?.permissions())?;
            calor_output::narrow_to(file.as_file(), &target)?;
            file.as_file().sync_all()?;
            file.persist(&target).map(drop).map_err(std::io::Error::from)
        };
        replace().with_context(|| cannot_write(output))
    }
}
