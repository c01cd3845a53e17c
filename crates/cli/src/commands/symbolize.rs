//! `calor symbolize`

use crate::files::{Input, cannot_read, cannot_write};
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_binary::{Debuginfod, Locator};
use calor_profile::Profile;
use calor_resolve::Renamer;
use calor_store::{Reader, Writer};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// Name a profile again from better symbols
///
/// Binaries and debug files are matched by build id. They are looked for at their recorded paths, in
/// /usr/lib/debug, under --symbol-dir, and on the servers in DEBUGINFOD_URLS if that is set.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Look for unstripped binaries and debug files under these folders
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    symbol_dir: Vec<PathBuf>,
    /// Write a new profile, instead of replacing this one
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let input = args.input.path();
    let output = args.output.as_deref().unwrap_or(input);
    if input == "-" || output == "-" {
        bail!("symbolize works on files, not on standard input or output");
    }
    let mut renamer = Renamer::new(Locator::new(&args.symbol_dir)?, Debuginfod::from_environment());
    rewrite(input, output, &mut renamer)?;
    renamer.improved.iter().for_each(|path| say(&format!("found better names for {path}")));
    if renamer.improved.is_empty() {
        say("found no better names than the profile has");
    }
    Ok(())
}

/// Renames a segment at a time into a new file, which takes the place of `output` only once it is whole.
pub fn rewrite(input: &Path, output: &Path, renamer: &mut Renamer) -> Result<()> {
    let mut reader =
        File::open(input).map_err(Into::into).and_then(Reader::new).with_context(|| cannot_read(input))?;
    let target = output.canonicalize().unwrap_or_else(|_| output.into());
    if target.exists() && !target.is_file() {
        bail!("{}: not a regular file", cannot_write(output));
    }
    let folder = target.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::new_in(folder).and_then(Writer::new);
    let mut writer = draft.with_context(|| cannot_write(output))?;

    // The last segment is held back, to say what damage was left out.
    let (mut last, mut next) = (None, Profile::default());
    while reader.append_next(&mut next) {
        renamer.rename(&mut next);
        if let Some(segment) = last.replace(std::mem::take(&mut next)) {
            writer.append(&segment).with_context(|| cannot_write(output))?;
        }
    }
    let damage = reader.finish().with_context(|| cannot_read(input))?;
    renamer.notes.iter().chain(&damage).for_each(|note| say(note));
    if renamer.improved.is_empty() && crate::files::is_same_file(input, output) {
        return Ok(());
    }
    let mut last = last.unwrap_or_default();
    last.account.notes.extend(damage);
    let replace = || {
        writer.append(&last)?;
        let draft = writer.into_inner();
        draft.as_file().set_permissions(fs::metadata(input)?.permissions())?;
        draft.as_file().sync_all()?;
        draft.persist(&target).map(drop).map_err(std::io::Error::from)
    };
    replace().with_context(|| cannot_write(output))
}
