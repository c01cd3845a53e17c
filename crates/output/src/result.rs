//! The file of a command that reads profiles: a report, a page or an export.

use crate::file::{hidden_path, is_being_recorded, lock, mode, narrow, private, resolved};
use crate::{Error, FileKind, Output};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

const OWNER_ONLY: u32 = 0o600;
const READABLE_BY_OTHERS: u32 = 0o004;

/// Writes what was made of the profiles in `inputs`, where `-` is standard input.
///
/// Unless `force` is set, only an empty file or one of this `kind` is replaced. A result shows much of its
/// profiles, so it is for its owner alone unless everybody may read them all. If `write` fails, the path is left as
/// it was.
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
    let written = match path.metadata() {
        Ok(old) if old.is_file() && old.len() > 0 => write_over(path, is_private, write),
        _ => write_anew(path, is_private, write),
    };
    written.map_err(failed)
}

/// For a path that has nothing to lose. A failure leaves no part of a result, which could pass for the whole.
fn write_anew(path: &Path, is_private: bool, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let is_new = path.symlink_metadata().is_err();
    let mut options = File::options();
    #[cfg(unix)]
    if is_private {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, OWNER_ONLY);
    }
    let file = options.write(true).create(true).truncate(true).open(path)?;
    if !file.metadata()?.is_file() {
        return write(&file);
    }
    if is_private {
        // Only its owner can change the mode of a file, and some file systems have none.
        narrow(&file, OWNER_ONLY).ok();
    }
    let written = write(&file);
    if written.is_err() && is_new {
        fs::remove_file(path).ok();
    } else if written.is_err() {
        file.set_len(0).ok();
    }
    written
}

/// The old file stays as it is until the new contents are whole. It keeps its owner and its links, and never gains
/// a right.
fn write_over(path: &Path, is_private: bool, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let old = File::options().write(true).open(path)?;
    // The lock is what makes the draft's name this command's own.
    if !lock(&old) {
        return Err(io::Error::other("another command is writing it"));
    }
    let target = resolved(path);
    let draft_path = hidden_path(&target, "draft");
    fs::remove_file(&draft_path).ok();
    let Ok(draft) = private().create_new(true).open(&draft_path) else {
        let elsewhere = tempfile::tempfile()?;
        write(&elsewhere)?;
        return copy_over(&elsewhere, &old, is_private);
    };
    let finish = || {
        write(&draft)?;
        // Some file systems tell of a full disk only now.
        draft.sync_data()?;
        // A name such as /dev/stdout stands for a descriptor, whose holder would not see a new file.
        let is_descriptor =
            path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc");
        let has_moved = !is_descriptor
            && take_attributes(&draft, &old, is_private).is_ok()
            && fs::rename(&draft_path, &target).is_ok();
        if has_moved { Ok(true) } else { copy_over(&draft, &old, is_private).map(|()| false) }
    };
    let has_moved = finish();
    if !matches!(has_moved, Ok(true)) {
        fs::remove_file(&draft_path).ok();
    }
    has_moved.map(drop)
}

/// Gives `draft` the owner, the group and the mode of `old`. Fails if it cannot stand in for that file.
#[cfg(unix)]
fn take_attributes(draft: &File, old: &File, is_private: bool) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    let old = old.metadata()?;
    if old.nlink() != 1 {
        return Err(io::Error::other("it has other names"));
    }
    fchown(draft, Some(old.uid()), Some(old.gid()))?;
    let rights = if is_private { mode(&old) & OWNER_ONLY } else { mode(&old) };
    draft.set_permissions(fs::Permissions::from_mode(rights))
}

/// A new file would have the folder's rights, and not those of the old one.
#[cfg(not(unix))]
fn take_attributes(_: &File, _: &File, _: bool) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// For a file that cannot be replaced. It grows first, so that a full disk shows before any old byte is lost.
fn copy_over(mut new: &File, mut old: &File, is_private: bool) -> io::Result<()> {
    if is_private {
        narrow(old, OWNER_ONLY).ok();
    }
    let (old_length, new_length) = (old.metadata()?.len(), new.metadata()?.len());
    new.seek(SeekFrom::Start(old_length))?;
    old.seek(SeekFrom::Start(old_length))?;
    if let Err(cause) = io::copy(&mut new, &mut old).and_then(|_| old.sync_data()) {
        old.set_len(old_length).ok();
        return Err(cause);
    }
    new.rewind()?;
    old.rewind()?;
    io::copy(&mut new.take(old_length), &mut old)?;
    old.set_len(new_length)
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

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use std::io::Write;
    use std::os::unix::fs::{PermissionsExt, symlink};

    fn put(path: &Path, text: &str, is_disk_full: bool) -> Result<(), Error> {
        write_result(path, FileKind::Folded, false, &[], |mut file| {
            file.write_all(text.as_bytes())?;
            if is_disk_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    #[test]
    fn a_failure_leaves_the_path_as_it_was_and_nothing_beside_it() {
        for before in [None, Some(""), Some("old 1\n")] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("out");
            if let Some(text) = before {
                fs::write(&path, text).unwrap();
            }
            assert!(put(&path, "a part 2\n", true).is_err());
            assert_eq!(fs::read_to_string(&path).ok().as_deref(), before);
            assert_eq!(folder.path().read_dir().unwrap().count(), usize::from(before.is_some()));
        }
    }

    #[test]
    fn a_file_keeps_its_mode_and_its_links() {
        let folder = tempfile::tempdir().unwrap();
        let [path, soft, hard] = ["out", "soft", "hard"].map(|name| folder.path().join(name));
        fs::write(&path, "old 1\n").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&path, &soft).unwrap();
        put(&soft, "new 2\n", false).unwrap();
        assert!(soft.is_symlink() && fs::read_to_string(&path).unwrap() == "new 2\n");
        fs::hard_link(&path, &hard).unwrap();
        for text in ["a longer one 3\n", "s 4\n"] {
            put(&path, text, false).unwrap();
            assert_eq!(fs::read_to_string(&hard).unwrap(), text);
        }
        assert_eq!((mode(&path.metadata().unwrap()), folder.path().read_dir().unwrap().count()), (0o640, 3));
    }
}
