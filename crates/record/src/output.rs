//! A file that is known to be writable, and whose old contents are kept until there are new ones.

use crate::Error;
use std::fs::{self, File};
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
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.remove {
            fs::remove_file(&self.path).ok();
        }
    }
}
