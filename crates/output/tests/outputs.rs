//! An output takes the place of a file only when it is published, and only if little is lost by that.
#![cfg(unix)]

use calor_output::{Error, FileKind, Output, replace};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

fn record(path: &Path, text: &str) -> Result<(), Error> {
    let output = Output::reserve(path, FileKind::Profile, false)?;
    output.write(|mut file| write!(file, "PERFILE2{text}")).unwrap();
    Ok(())
}

/// Each file of a folder, with its contents and mode.
fn listing(folder: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let (text, mode) =
            (fs::read_to_string(&path).unwrap(), path.metadata().unwrap().permissions().mode());
        lines.push(format!("{} {text} {:o}", path.file_name().unwrap().display(), mode & 0o777));
    }
    lines.sort();
    lines
}

#[test]
fn a_write_that_fails_leaves_the_folder_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p");
    for text in ["one", "two", "three"] {
        let before = listing(folder.path());
        let output = Output::reserve(&path, FileKind::Profile, false).unwrap();
        let failing =
            |mut file: &fs::File| file.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into()));
        assert!(output.write(failing).is_err());
        drop(output);
        assert_eq!(listing(folder.path()), before);
        record(&path, text).unwrap();
    }
    assert_eq!(listing(folder.path()), ["p PERFILE2three 600", "p.old PERFILE2two 600"]);
}

#[test]
fn the_path_is_locked_before_and_after_each_step_and_through_a_link() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("p"), folder.path().join("link"));
    record(&path, "one").unwrap();
    symlink("p", &link).unwrap();
    let output = Output::reserve(&link, FileKind::Profile, false).unwrap();
    let is_busy = || matches!(Output::reserve(&path, FileKind::Profile, true), Err(Error::Busy(_)));
    assert!(is_busy());
    output.publish().unwrap();
    assert!(is_busy());
    output.rewrite(|mut file| file.write_all(b"PERFILE2two")).unwrap();
    assert!(is_busy());
    drop(output);
    assert!(!is_busy() && link.is_symlink());
    assert_eq!(
        listing(folder.path()),
        ["link PERFILE2two 600", "p PERFILE2two 600", "p.old PERFILE2one 600"]
    );
}

#[test]
fn a_file_of_the_users_is_not_lost_as_the_old_one_either() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p");
    fs::write(folder.path().join("p.old"), "notes").unwrap();
    record(&path, "one").unwrap();
    assert!(matches!(record(&path, "two"), Err(Error::Foreign { path, .. }) if path.ends_with("p.old")));
}

#[test]
fn a_rewrite_never_widens_a_mode() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p");
    for (old, wanted, expected) in [(0o400, 0o644, "400"), (0o640, 0o644, "640"), (0o666, 0o600, "600")] {
        fs::remove_file(&path).ok();
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(old)).unwrap();
        replace(&path, |file| file.set_permissions(fs::Permissions::from_mode(wanted))).unwrap();
        assert_eq!(listing(folder.path()), [format!("p  {expected}")]);
    }
}
