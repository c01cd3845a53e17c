//! The steps on single files that outputs and temporary folders are made of.

use same_file::Handle;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

/// Whether two paths lead to one regular file, by any links. `-` stands for standard input.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    regular_file(one).is_some_and(|one| regular_file(other).is_some_and(|other| one == other))
}

/// Opens nothing but regular files, since opening a FIFO would block.
fn regular_file(path: &Path) -> Option<Handle> {
    if path == "-" {
        return Handle::stdin().ok();
    } else if !path.is_file() {
        return None;
    }
    Handle::from_path(path).ok()
}

/// Whether a recording holds the file at `path`.
pub fn is_being_recorded(path: &Path) -> bool {
    path.is_file()
        && File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A new file that takes the place of a path once it is whole. Dropping it leaves the path as it was.
///
/// A symbolic link is followed. The file is for its owner alone, unless the caller sets another mode, and it
/// never gets a right that the old one lacked.
#[derive(Debug)]
pub struct Replacement {
    draft: NamedTempFile,
    target: PathBuf,
}

impl Replacement {
    /// Makes the new file beside `path`, which must be a regular file if it exists.
    pub fn new(path: &Path) -> io::Result<Self> {
        let target = resolved(path);
        if target.exists() && !target.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self { draft: NamedTempFile::new_in(folder_of(&target))?, target })
    }

    /// The file to write the new contents to.
    pub fn file(&self) -> &File {
        self.draft.as_file()
    }

    /// Puts the new file in the place of the old one.
    pub fn commit(self) -> io::Result<File> {
        narrow_to(self.file(), &self.target)?;
        // A full disk may only show now, and the old file must not go for one that is not there.
        self.file().sync_data()?;
        Ok(self.draft.persist(self.target)?)
    }
}

/// Writes a [`Replacement`] for `path`, and commits it unless `write` fails.
pub fn replace(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<File> {
    let replacement = Replacement::new(path)?;
    write(replacement.file())?;
    replacement.commit()
}

/// The file that `path` leads to, so that replacing it leaves a symbolic link in place.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// A hidden name beside `target`, for whoever has its lock. It is always the same, so that the next holder clears away
/// what a killed one has left.
pub(crate) fn hidden_path(target: &Path, purpose: &str) -> PathBuf {
    const MAX_NAME_BYTES: usize = 200;
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    target.with_file_name(format!(".{name}.calor-{purpose}"))
}

/// Options that make a new file for its owner alone.
pub(crate) fn private() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Takes the lock that marks a file as one recording's. False if another has it. On a file system without locks
/// there is no telling, and on Windows a lock would keep Calor itself from reading the file.
pub(crate) fn lock(file: &File) -> bool {
    cfg!(not(unix)) || !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

/// Whether `path` still leads to the open `file`.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    file.try_clone().and_then(Handle::from_file).is_ok_and(|open| regular_file(path) == Some(open))
}

#[cfg(unix)]
pub(crate) fn mode(metadata: &fs::Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o777
}

#[cfg(not(unix))]
pub(crate) fn mode(_: &fs::Metadata) -> u32 {
    0o600
}

/// Takes from `file` every right that the file at `path` lacks, if there is one.
pub fn narrow_to(file: &File, path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(old) => narrow(file, mode(&old)),
        Err(_) => Ok(()),
    }
}

/// Takes from `file` every right that is not in `allowed`.
pub(crate) fn narrow(file: &File, allowed: u32) -> io::Result<()> {
    let now = mode(&file.metadata()?);
    if now & !allowed != 0 {
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(now & allowed))?;
    }
    Ok(())
}
