//! A folder of profiles that stays within a size.
//!
//! A profile is named for its start, as in `20260301T210000.000Z.calor`. Until it is closed it is hidden, as
//! `.NAME.part`. No file of any other name is counted or touched.

use jiff::{SignedDuration, Timestamp, civil};
use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const NAME: &str = "%Y%m%dT%H%M%S%.3fZ.calor";
/// A file takes up whole blocks.
const BLOCK: u64 = 4096;

/// What happens to a profile in a [`Folder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FolderEvent {
    /// It is about to be written.
    Begins,
    /// It was the oldest, and its room was needed.
    Deleted,
}

type Watcher = Box<dyn FnMut(FolderEvent, &Path) -> io::Result<()> + Send>;

/// A folder that one recorder has to itself. Clones share it.
#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    limit: u64,
    state: Arc<Mutex<State>>,
}

struct State {
    /// Oldest first.
    closed: VecDeque<ClosedProfile>,
    closed_size: u64,
    watcher: Watcher,
    _lock: File,
}

struct ClosedProfile {
    path: PathBuf,
    size: u64,
}

fn draft_path(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.part", path.file_name().unwrap_or_default().display()))
}

impl Folder {
    /// Makes the folder if need be, and closes what a recorder that was killed has left open. `limit` is in
    /// bytes. An error of `watcher` ends the recording.
    pub fn open(
        path: &Path,
        limit: u64,
        watcher: impl FnMut(FolderEvent, &Path) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let lock = File::open(path)?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => io::Error::other("another recorder is using this folder"),
            TryLockError::Error(cause) => cause,
        })?;
        // A folder that takes no file must be known before the command starts.
        tempfile::tempfile_in(path)?;
        let closed = close_and_list(path)?;
        let closed_size = closed.iter().map(|profile| profile.size).sum();
        let state = State { closed, closed_size, watcher: Box::new(watcher), _lock: lock };
        Ok(Self { path: path.into(), limit, state: Arc::new(Mutex::new(state)) })
    }

    /// Takes note that a closed profile may have been rewritten, as with better names. If the limit has had it
    /// deleted meanwhile, the new file goes too.
    pub fn note_rewrite(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        let Some(profile) = state.closed.iter_mut().rfind(|profile| profile.path == path) else {
            return remove_if_there(path);
        };
        let size = path.metadata().map_or(0, |file| file.len().next_multiple_of(BLOCK));
        let old_size = std::mem::replace(&mut profile.size, size);
        state.closed_size = state.closed_size - old_size + size;
        drop(state);
        self.make_room(0)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The size at which an open profile must be closed, or else the one before it would have to go.
    pub(super) fn max_profile_size(&self) -> u64 {
        self.limit / 4
    }

    /// A new profile that only its owner can read, and the name that it will have.
    pub(super) fn begin(&self, mut start: Timestamp) -> io::Result<(PathBuf, File)> {
        let path = loop {
            let path = self.path.join(start.strftime(NAME).to_string());
            if !path.exists() {
                break path;
            }
            start = start.checked_add(SignedDuration::from_millis(1)).map_err(io::Error::other)?;
        };
        (self.state().watcher)(FolderEvent::Begins, &path)?;
        // A recording of a whole machine shows everyone's commands.
        let file = File::options().write(true).create_new(true).mode(0o600).open(draft_path(&path))?;
        Ok((path, file))
    }

    /// Deletes the oldest profiles until there is room for an open one of `size`.
    pub(super) fn make_room(&self, size: u64) -> io::Result<()> {
        let mut state = self.state();
        while state.closed_size + size.next_multiple_of(BLOCK) > self.limit
            && let Some(oldest) = state.closed.pop_front()
        {
            state.closed_size -= oldest.size;
            remove_if_there(&oldest.path)?;
            (state.watcher)(FolderEvent::Deleted, &oldest.path)?;
        }
        Ok(())
    }

    pub(super) fn close(&self, path: &Path, size: u64) -> io::Result<()> {
        fs::rename(draft_path(path), path)?;
        let (mut state, size) = (self.state(), size.next_multiple_of(BLOCK));
        state.closed_size += size;
        state.closed.push_back(ClosedProfile { path: path.into(), size });
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Gives the drafts in `folder` their names, and returns all its profiles, oldest first.
fn close_and_list(folder: &Path) -> io::Result<VecDeque<ClosedProfile>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()? {
        let Ok(file_name) = entry.file_name().into_string() else { continue };
        let draft_of = file_name.strip_prefix('.').and_then(|name| name.strip_suffix(".part"));
        let name = draft_of.unwrap_or(&file_name);
        if civil::DateTime::strptime(NAME, name).is_err() || !entry.file_type()?.is_file() {
            continue;
        }
        let (path, size) = (folder.join(name), entry.metadata()?.len().next_multiple_of(BLOCK));
        if draft_of.is_some() {
            fs::rename(entry.path(), &path)?;
        }
        found.push(ClosedProfile { path, size });
    }
    found.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(found.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewritten_profile_counts_with_its_new_size_and_one_that_was_deleted_stays_so() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::open(root.path(), 3 * BLOCK, |_, _| Ok(())).unwrap();
        let [old, new] = [0, 1].map(|second| {
            let (path, _) = folder.begin(Timestamp::from_second(second).unwrap()).unwrap();
            folder.close(&path, BLOCK).unwrap();
            path
        });
        fs::write(&new, [0; 3 * BLOCK as usize]).unwrap();
        folder.note_rewrite(&new).unwrap();
        assert!(new.exists() && !old.exists());
        fs::write(&old, "late").unwrap();
        folder.note_rewrite(&old).unwrap();
        assert!(new.exists() && !old.exists());
    }
}
