//! A file that is known to be writable, and whose old contents are kept until there are new ones.

use crate::Error;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// An output file that has been opened but not yet emptied. If it is dropped unused, the path is left
/// as it was found.
#[derive(Debug)]
pub struct Output {
    file: File,
    path: PathBuf,
    remove: bool,
}

impl Output {
    /// Checks that `path` can be written.
    pub fn reserve(path: &Path) -> Result<Self, Error> {
        let remove = path.symlink_metadata().is_err();
        let opened = File::options().write(true).create(true).truncate(false).open(path);
        let file = opened.map_err(|cause| Error::Output { path: path.into(), cause })?;
        Ok(Self { file, path: path.into(), remove })
    }

    /// Empties the file for writing.
    pub fn begin(mut self) -> std::io::Result<File> {
        self.remove = false;
        if self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        self.file.try_clone()
    }

    /// Puts an empty file in its place that only its owner can read, and that no one else has open.
    pub(crate) fn begin_private(mut self) -> std::io::Result<File> {
        self.remove = false;
        replace(&self.path, 0o600, |_| Ok(()))
    }
}

/// Writes a new file that takes the place of `path` once it is whole. The umask applies to `mode`.
pub(crate) fn replace(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&File) -> std::io::Result<()>,
) -> std::io::Result<File> {
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    if target.exists() && !target.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    let folder = target.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(mode)).tempfile_in(folder)?;
    write(draft.as_file())?;
    Ok(draft.persist(target)?)
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.remove {
            fs::remove_file(&self.path).ok();
        }
    }
}
