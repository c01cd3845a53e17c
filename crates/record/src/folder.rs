//! A folder of profiles that stays within a size.
//!
//! A profile is named for its start, as in `20260301T210000.000Z.calor`. Until it is closed it is hidden, as
//! `.NAME.part`. No file of any other name is counted or touched.

use crate::Error;
use jiff::{SignedDuration, Timestamp, civil};
use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

const NAME: &str = "%Y%m%dT%H%M%S%.3fZ.calor";
/// A file takes up whole blocks.
const BLOCK: u64 = 4096;

/// What happens to a profile in a [`Folder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filing {
    /// It is about to be written.
    Begins,
    /// It is whole, and has its name.
    Closed,
    /// It was the oldest, and its room was needed.
    Deleted,
}

type Watcher = Box<dyn FnMut(Filing, &Path) -> io::Result<()> + Send>;

/// A folder that one recorder has to itself.
pub struct Folder {
    path: PathBuf,
    limit: u64,
    /// The closed profiles with their sizes, oldest first.
    closed: VecDeque<(PathBuf, u64)>,
    closed_size: u64,
    watcher: Watcher,
    _lock: File,
}

impl fmt::Debug for Folder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(out)
    }
}

fn is_profile(name: &str) -> bool {
    civil::DateTime::strptime(NAME, name).is_ok()
}

fn draft(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.part", path.file_name().unwrap_or_default().display()))
}

impl Folder {
    /// Makes the folder if need be, and closes what a recorder that was killed has left open. `limit` is in
    /// bytes. An error of `watcher` ends the recording.
    pub fn open(
        path: &Path,
        limit: u64,
        watcher: impl FnMut(Filing, &Path) -> io::Result<()> + Send + 'static,
    ) -> Result<Self, Error> {
        let open = || {
            if path.exists() && !path.is_dir() {
                return Err(io::Error::other("with --every, -o names a folder"));
            }
            fs::create_dir_all(path)?;
            let lock = File::open(path)?;
            lock.try_lock().map_err(|cause| match cause {
                TryLockError::WouldBlock => io::Error::other("another recorder is using this folder"),
                TryLockError::Error(cause) => cause,
            })?;
            tempfile::tempfile_in(path)?;
            let closed = survey(path)?;
            let closed_size = closed.iter().map(|&(_, size)| size).sum();
            Ok(Self {
                path: path.into(),
                limit,
                closed,
                closed_size,
                watcher: Box::new(watcher),
                _lock: lock,
            })
        };
        open().map_err(|cause| Error::Output { path: path.into(), cause })
    }

    /// A new profile that only its owner can read, and the name that it will have.
    pub(crate) fn begin(&mut self, start: Timestamp) -> io::Result<(PathBuf, File)> {
        let times =
            std::iter::successors(Some(start), |time| time.checked_add(SignedDuration::from_millis(1)).ok());
        let mut names = times.map(|time| self.path.join(time.strftime(NAME).to_string()));
        let path = names.find(|path| !path.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
        (self.watcher)(Filing::Begins, &path)?;
        // A recording of a whole machine shows everyone's commands and kernel addresses.
        let file = File::options().write(true).create_new(true).mode(0o600).open(draft(&path))?;
        Ok((path, file))
    }

    /// Deletes the oldest profiles until there is room for an open one of `size`. True if that has grown so
    /// large that it must be closed, or else the one before it would have to go.
    pub(crate) fn make_room(&mut self, size: u64) -> io::Result<bool> {
        while self.closed_size + size.next_multiple_of(BLOCK) > self.limit
            && let Some((oldest, its_size)) = self.closed.pop_front()
        {
            self.closed_size -= its_size;
            match fs::remove_file(&oldest) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => (self.watcher)(Filing::Deleted, &oldest)?,
            }
        }
        Ok(size > self.limit / 4)
    }

    pub(crate) fn close(&mut self, path: PathBuf, size: u64) -> io::Result<()> {
        fs::rename(draft(&path), &path)?;
        (self.watcher)(Filing::Closed, &path)?;
        self.closed_size += size.next_multiple_of(BLOCK);
        self.closed.push_back((path, size.next_multiple_of(BLOCK)));
        Ok(())
    }
}

/// The profiles that are there, drafts included, with their sizes.
fn survey(folder: &Path) -> io::Result<VecDeque<(PathBuf, u64)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()? {
        let Ok(given) = entry.file_name().into_string() else { continue };
        let name = given.strip_prefix('.').and_then(|name| name.strip_suffix(".part")).unwrap_or(&given);
        if is_profile(name) && entry.file_type()?.is_file() {
            found.push((folder.join(name), entry.metadata()?.len().next_multiple_of(BLOCK)));
            (name != given).then(|| fs::rename(entry.path(), folder.join(name))).transpose()?;
        }
    }
    found.sort();
    Ok(found.into())
}
