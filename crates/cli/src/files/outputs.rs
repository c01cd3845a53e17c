//! The files of a recording, however it is made.

use super::writing::{Sink, cannot_write, finish};
use anyhow::{Context, Result, anyhow, ensure};
use calor_output::{FileKind, Output, is_same_file};
use calor_profile::Profile;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;

/// What a recording may replace.
#[derive(Clone, Copy)]
pub struct Guard<'a> {
    /// Whether `--force` was given.
    pub force: bool,
    /// The command that is recorded, whose inputs are never replaced.
    pub command: &'a [OsString],
}

impl Guard<'_> {
    /// For a recording that runs no command on this machine.
    pub fn without_command(force: bool) -> Self {
        Self { force, command: &[] }
    }

    pub fn reserve(self, path: &Path, kind: FileKind) -> Result<Output> {
        self.refuse_input(path)?;
        Ok(Output::reserve(path, kind, self.force)?)
    }

    /// Fails where [`reserve`](Self::reserve) would, and leaves nothing.
    pub fn check(self, path: &Path, kind: FileKind) -> Result<()> {
        self.refuse_input(path)?;
        Ok(Output::check(path, kind, self.force)?)
    }

    pub fn refuse_input(self, path: &Path) -> Result<()> {
        if self.command.is_empty() || !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            return Ok(());
        }
        // The file that is there now would take the place of the second.
        for replaced in [path, &path.with_added_extension("old")] {
            let mut inputs = self.command.iter().map(Path::new).chain([Path::new("-")]);
            ensure!(
                !replaced.is_file() || !inputs.any(|input| is_same_file(input, replaced)),
                "{} is an input of the command, and is left as it is; choose another name",
                replaced.display()
            );
        }
        Ok(())
    }
}

/// A profile's file, and that of its page.
#[derive(Clone)]
pub struct Outputs {
    pub profile: Output,
    pub page: Option<Output>,
}

impl Outputs {
    pub fn reserve(profile: &Path, page: Option<&Path>, guard: Guard<'_>) -> Result<Self> {
        refuse_same(profile, page)?;
        let reserved_page = page.map(|page| guard.reserve(page, FileKind::Page)).transpose()?;
        // Two spellings of a new file can be compared only now that it exists.
        refuse_same(profile, page)?;
        Ok(Self { profile: guard.reserve(profile, FileKind::Profile)?, page: reserved_page })
    }

    /// Fails where [`reserve`](Self::reserve) would, and leaves nothing.
    pub fn check(profile: &Path, page: Option<&Path>, guard: Guard<'_>) -> Result<()> {
        refuse_same(profile, page)?;
        guard.check(profile, FileKind::Profile)?;
        page.map_or(Ok(()), |page| guard.check(page, FileKind::Page))
    }

    /// Writes a profile that was made in memory, as a `.calor` file.
    pub fn save(&self, profile: &Profile) -> Result<()> {
        write_or_rescue(&self.profile, |file| calor_store::write(file, profile).map(drop))
    }
}

/// Writes the page, or writes it again.
pub fn write_page(page: &Output, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    let write = |file: &File| buffered(file, write);
    let written = if page.is_published() { page.rewrite(write) } else { page.write(write) };
    written.map_err(|cause| failure(page.path(), &cause))
}

fn refuse_same(profile: &Path, page: Option<&Path>) -> Result<()> {
    let is_same = page.is_some_and(|page| page == profile || is_same_file(page, profile));
    ensure!(!is_same, "-o and --html name the same file");
    Ok(())
}

pub fn buffered(file: &File, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
    finish(Box::new(file.try_clone()?), write)
}

/// A recording whose pipe is closed is lost, so unlike a closed standard output this must not pass quietly.
pub fn failure(path: &Path, cause: &io::Error) -> anyhow::Error {
    anyhow!("{}: {cause}", cannot_write(path))
}

/// Writes what exists nowhere else. If its place takes no more, it goes to the temporary folder, which may be on
/// another disk, and the error says so.
pub fn write_or_rescue(output: &Output, write: impl Fn(&File) -> io::Result<()>) -> Result<()> {
    let Err(cause) = output.write(&write) else { return Ok(()) };
    let rescue = || {
        let mut name = OsString::from("-");
        name.push(output.path().file_name().unwrap_or_default());
        let file = tempfile::Builder::new().prefix("rescued-").suffix(&name).tempfile()?;
        write(file.as_file())?;
        file.keep().map(|(_, path)| path).context("cannot keep it")
    };
    let error = failure(output.path(), &cause);
    match rescue() {
        Ok(path) => Err(anyhow!("{error}. The recording is in {} instead", path.display())),
        Err(_) => Err(error),
    }
}
