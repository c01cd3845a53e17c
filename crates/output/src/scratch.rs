//! Temporary folders that are removed even if their owner is killed.
//!
//! Each has a lock file, on which all who use the folder hold a shared lock. The kernel drops a lock however
//! its holder ends, so a folder whose lock is free is abandoned, and the next recording clears it away.

use crate::file::private;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const PREFIX: &str = "calor-";

/// A folder in `TMPDIR`, at first for its owner alone.
#[derive(Debug)]
pub struct ScratchDir {
    path: PathBuf,
    lock: Option<File>,
}

impl ScratchDir {
    /// The name of the lock file. A process that holds a shared lock on it keeps the folder from being removed.
    pub const LOCK: &str = "calor.lock";

    /// Makes one, and removes those of this user that are abandoned.
    pub fn new() -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    /// Makes one in `parent` instead of `TMPDIR`.
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix(PREFIX).tempdir_in(parent)?;
        // The file gets its name only once it is locked, or another Calor could take the folder for abandoned.
        let unnamed = folder.path().join("new");
        let lock = private().create_new(true).open(&unnamed)?;
        if lock.lock_shared().is_ok() {
            fs::rename(unnamed, folder.path().join(Self::LOCK))?;
        }
        let path = folder.path().canonicalize()?;
        drop(folder.keep());
        remove_abandoned_in(parent);
        Ok(Self { path, lock: Some(lock) })
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes this user's abandoned folders from `TMPDIR`, for a recording that needs none of its own.
    pub fn remove_abandoned() {
        remove_abandoned_in(&std::env::temp_dir());
    }
}

fn remove_abandoned_in(parent: &Path) {
    // A new file shows whom this file system takes the user for.
    let Ok(own) = tempfile::tempfile_in(parent).and_then(|file| file.metadata()) else { return };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_scratch = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX))
            && entry.metadata().is_ok_and(|found| found.is_dir() && have_one_owner(&found, &own))
            && entry.path().join(ScratchDir::LOCK).is_file();
        if is_scratch {
            remove_unless_in_use(&entry.path());
        }
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        drop(self.lock.take());
        remove_unless_in_use(&self.path);
    }
}

fn remove_unless_in_use(folder: &Path) {
    let lock = File::options().read(true).write(true).open(folder.join(ScratchDir::LOCK));
    if lock.as_ref().is_ok_and(|lock| lock.try_lock().is_err()) {
        return;
    }
    // The lock is held until the folder is gone, except on Windows, which removes no open file.
    let _held = lock.ok().filter(|_| cfg!(unix));
    fs::remove_dir_all(folder).ok();
}

#[cfg(unix)]
fn have_one_owner(one: &fs::Metadata, other: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    one.uid() == other.uid()
}

/// On Windows each user has a temporary folder of their own.
#[cfg(not(unix))]
fn have_one_owner(_: &fs::Metadata, _: &fs::Metadata) -> bool {
    true
}
