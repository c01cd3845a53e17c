//! A path that one recording has to itself.
//!
//! ```text
//! reserve: NAME is checked and locked   begin: a hidden draft is made   publish: NAME ─▶ NAME.old, draft ─▶ NAME
//! ```
//!
//! Until `publish`, whatever happens leaves NAME as it was found.

use crate::file::{
    self, folder_of, hidden_path, is_at, is_being_recorded, lock, narrow, narrow_to, private, resolved,
};
use crate::{Error, FileKind};
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A reserved path. Clones share the reservation, which lasts until the last of them is dropped.
#[derive(Clone, Debug)]
pub struct Output {
    path: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    /// The path without symbolic links.
    target: PathBuf,
    /// What is at the path. A regular file is locked.
    current: File,
    method: Method,
    draft: Option<File>,
    /// Whether `current` was made only to hold the lock.
    is_placeholder: bool,
    is_published: bool,
    /// Whether the draft could not be put in place, and the user has been told where it is.
    keeps_draft: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    /// A pipe or a device is written as it is.
    Stream,
    /// The file is emptied and written. Whoever made an empty one may be waiting to read it.
    InPlace,
    /// A draft takes its place.
    Replace { keeps_old: bool },
}

impl Output {
    /// Checks that `path` can be written, that no other recording has it, and, unless `force` is set, that
    /// nothing but an empty file or one of this `kind` would be lost. A FIFO blocks until it has a reader.
    pub fn reserve(path: &Path, kind: FileKind, force: bool) -> Result<Self, Error> {
        let failed = |cause| Error::Io { path: path.into(), cause };
        let state = if path.metadata().is_ok_and(|found| !found.is_file()) {
            State::new(path, File::options().write(true).open(path).map_err(failed)?, Method::Stream)
        } else {
            reserve_file(path, kind, force)?
        };
        Ok(Self { path: path.into(), state: Arc::new(Mutex::new(state)) })
    }

    /// Fails where [`reserve`](Self::reserve) would, and leaves nothing.
    /// A FIFO is not opened, which its reader would take for the end.
    pub fn check(path: &Path, kind: FileKind, force: bool) -> Result<(), Error> {
        if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            return Ok(());
        }
        Self::reserve(path, kind, force).map(drop)
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False for a pipe or a device.
    pub fn is_file(&self) -> bool {
        self.state().method != Method::Stream
    }

    /// Whether the new contents have taken the place of the old.
    pub fn is_published(&self) -> bool {
        self.state().is_published
    }

    /// The file for the new contents, which only its owner can read.
    pub fn begin(&self) -> io::Result<File> {
        self.state().begin()
    }

    /// Like [`begin`](Self::begin), but always a new file. Another user may have opened an existing one while its
    /// mode allowed that, and could still read from it.
    pub fn begin_private(&self) -> io::Result<File> {
        let mut state = self.state();
        if state.method == Method::InPlace && !state.is_placeholder && state.draft.is_none() {
            state.method = Method::Replace { keeps_old: false };
        }
        state.begin()
    }

    /// Puts the new contents in the place of the old. They may be written before this, after it, or both.
    pub fn publish(&self) -> io::Result<()> {
        self.state().publish()
    }

    /// Writes the whole file. If that fails, the path is left as it was.
    pub fn write(&self, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let file = self.begin()?;
        write(&file)?;
        if self.is_file() {
            // Some file systems tell of a full disk only now.
            file.sync_data()?;
        }
        self.publish()
    }

    /// Turns what has been published into another form, which takes its place once it is whole.
    pub fn rewrite(&self, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let mut state = self.state();
        state.current = file::replace(&state.target, |file| {
            lock(file);
            write(file)
        })?;
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn reserve_file(path: &Path, kind: FileKind, force: bool) -> Result<State, Error> {
    let failed = |cause| Error::Io { path: path.into(), cause };
    let mut state = loop {
        let is_new = !path.exists();
        let file = private().create(true).open(path).map_err(failed)?;
        if !lock(&file) {
            return Err(Error::Busy(path.into()));
        }
        // Another recording may have put its own file there before the lock was taken.
        if is_at(&file, path) {
            let mut state = State::new(path, file, Method::InPlace);
            state.is_placeholder = is_new;
            break state;
        }
    };
    if !force && !kind.may_replace(&mut state.current).map_err(failed)? {
        return Err(Error::Foreign { path: path.into(), kind });
    }
    let found = state.current.metadata().map_err(failed)?;
    let is_empty = found.len() == 0;
    // Only its owner can make a file private, and setting the mode that it has tells whether this is the owner.
    let is_own = state.current.set_permissions(found.permissions()).is_ok();
    if state.is_placeholder || is_empty && is_own {
        return Ok(state);
    }
    let keeps_old = kind.keeps_old() && !is_empty;
    match state.check_movable() {
        Ok(()) => state.method = Method::Replace { keeps_old },
        Err(_) if force || is_own && !keeps_old => return Ok(state),
        Err(cause) => return Err(Error::CannotKeep { path: path.into(), cause }),
    }
    let old = state.old_path();
    if keeps_old && old.symlink_metadata().is_ok() {
        let is_of_kind = old.is_file() && kind.may_replace_file(&old);
        if is_being_recorded(&old) {
            return Err(Error::Busy(old));
        } else if !is_of_kind && (!force || old.is_dir()) {
            return Err(Error::Foreign { path: old, kind });
        }
    }
    Ok(state)
}

impl State {
    fn new(path: &Path, current: File, method: Method) -> Self {
        Self {
            target: resolved(path),
            current,
            method,
            draft: None,
            is_placeholder: false,
            is_published: false,
            keeps_draft: false,
        }
    }

    fn old_path(&self) -> PathBuf {
        self.target.with_added_extension("old")
    }

    /// Fails if the folder takes no new file, or if the target is mounted by itself, as into a container.
    fn check_movable(&self) -> io::Result<()> {
        tempfile::tempfile_in(folder_of(&self.target))?;
        let link = hidden_path(&self.target, "link");
        let linked = fs::hard_link(&self.target, &link);
        fs::remove_file(link).ok();
        match linked {
            Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => Err(cause),
            _ => Ok(()),
        }
    }

    fn begin(&mut self) -> io::Result<File> {
        let draft = match self.draft.take() {
            Some(draft) => draft,
            None => self.open_draft()?,
        };
        self.draft.insert(draft).try_clone()
    }

    fn open_draft(&mut self) -> io::Result<File> {
        match self.method {
            Method::Stream => self.current.try_clone(),
            Method::InPlace => {
                // With --force it may be another user's file, whose mode only they can change.
                narrow(&self.current, 0o600).ok();
                self.current.set_len(0)?;
                self.current.rewind()?;
                self.current.try_clone()
            }
            Method::Replace { .. } => {
                let path = hidden_path(&self.target, "draft");
                fs::remove_file(&path).ok();
                let draft = private().create_new(true).open(&path)?;
                lock(&draft);
                narrow_to(&draft, &self.target)?;
                Ok(draft)
            }
        }
    }

    fn publish(&mut self) -> io::Result<()> {
        if self.is_published {
            return Ok(());
        }
        let draft = self.begin()?;
        if let Method::Replace { keeps_old } = self.method {
            let path = hidden_path(&self.target, "draft");
            // The program may have removed the old file meanwhile.
            let kept = if keeps_old && is_at(&self.current, &self.target) { self.keep_old() } else { Ok(()) };
            if let Err(cause) = kept.and_then(|()| fs::rename(&path, &self.target)) {
                self.keeps_draft = true;
                return Err(io::Error::other(format!("{cause}; the new contents are in {}", path.display())));
            }
            self.current = draft;
        }
        self.is_published = true;
        Ok(())
    }

    /// Moves the old file to `NAME.old`. Where the file system has hard links it uses one, so that the path is
    /// never without a locked file.
    fn keep_old(&self) -> io::Result<()> {
        let link = hidden_path(&self.target, "link");
        fs::remove_file(&link).ok();
        if fs::hard_link(&self.target, &link).is_err() {
            return fs::rename(&self.target, self.old_path());
        }
        let moved = fs::rename(&link, self.old_path());
        // It is still there if that failed, or if NAME.old was a link to the same file.
        fs::remove_file(&link).ok();
        moved
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if self.is_published || self.keeps_draft {
            return;
        }
        match self.method {
            Method::InPlace if self.is_placeholder && is_at(&self.current, &self.target) => {
                fs::remove_file(&self.target).ok();
            }
            Method::InPlace if self.draft.is_some() => {
                self.current.set_len(0).ok();
            }
            Method::Replace { .. } if self.draft.is_some() => {
                fs::remove_file(hidden_path(&self.target, "draft")).ok();
            }
            _ => {}
        }
    }
}
