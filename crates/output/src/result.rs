//! The file of a command that reads profiles: a report, a page or an export.

use crate::file::{is_being_recorded, mode, narrow};
use crate::{Error, FileKind, Output};
use std::fs::{self, File};
use std::io;
use std::path::Path;

const OWNER_ONLY: u32 = 0o600;
const READABLE_BY_OTHERS: u32 = 0o004;

/// Writes what was made of the profiles in `inputs`, where `-` is standard input.
///
/// Unless `force` is set, only an empty file or one of this `kind` is replaced. A result shows much of its
/// profiles, so it is for its owner alone unless everybody may read them all.
pub fn write_result(
    path: &Path,
    kind: FileKind,
    force: bool,
    inputs: &[&Path],
    write: impl FnOnce(&File) -> io::Result<()>,
) -> Result<(), Error> {
    let failed = |cause| Error::Io { path: path.into(), cause };
    if kind.keeps_old() {
        // The file that is there may be a recording, which cannot be made again.
        return Output::reserve(path, kind, force)?.write(write).map_err(failed);
    }
    if is_being_recorded(path) {
        return Err(Error::Busy(path.into()));
    }
    if !force && !kind.may_replace_file(path) {
        return Err(Error::Foreign { path: path.into(), kind });
    }
    let is_private = !inputs.iter().all(|input| is_public(input));
    write(&create(path, is_private).map_err(failed)?).map_err(failed)
}

/// An existing file is written in place, so that it keeps its owner and its links, and never gains a right.
fn create(path: &Path, is_private: bool) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    if is_private {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, OWNER_ONLY);
    }
    let file = options.write(true).create(true).truncate(true).open(path)?;
    if is_private && file.metadata()?.is_file() {
        // Only its owner can change the mode of a file, and some file systems have none.
        narrow(&file, OWNER_ONLY).ok();
    }
    Ok(file)
}

/// Whether everybody may read a file, or every file in a folder. A URL has no mode to pass on.
fn is_public(input: &Path) -> bool {
    let is_readable = |metadata: fs::Metadata| mode(&metadata) & READABLE_BY_OTHERS != 0;
    if input == "-" {
        return fs::metadata("/dev/stdin").is_ok_and(is_readable);
    }
    match fs::read_dir(input) {
        Ok(entries) => entries.flatten().all(|entry| entry.path().metadata().is_ok_and(is_readable)),
        Err(_) => input.metadata().ok().is_none_or(is_readable),
    }
}
