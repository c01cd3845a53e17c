//! Where the library's files go, and what they are called.

use crate::Error;
use crate::sys::lock;
use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

static CHOSEN: Mutex<Option<PathBuf>> = Mutex::new(None);

/// A set-user-id program must not let its caller say what it writes where.
#[allow(unsafe_code)]
fn trusts_environment() -> bool {
    // SAFETY: it reads a value that the kernel passed.
    unsafe { libc::getauxval(libc::AT_SECURE) == 0 }
}

/// An environment variable that is set and not empty.
pub fn setting(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty() && trusts_environment())
}

/// Makes later files go to `folder`, whatever `CALOR_OUTPUT_DIR` says.
pub fn set_folder(folder: impl Into<PathBuf>) {
    *lock(&CHOSEN) = Some(folder.into());
}

/// The real path of the folder that files go to, which is made if need be: `CALOR_OUTPUT_DIR`, else
/// `$XDG_STATE_HOME/calor`, else `~/.local/state/calor`.
pub fn folder() -> Result<PathBuf, Error> {
    let account = || Some(nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()??.dir);
    let home = || setting("HOME").map(PathBuf::from).or_else(account).unwrap_or("/".into());
    let state = || setting("XDG_STATE_HOME").map_or_else(|| home().join(".local/state"), PathBuf::from);
    let chosen = lock(&CHOSEN).clone().or_else(|| setting("CALOR_OUTPUT_DIR").map(PathBuf::from));
    prepared(&chosen.unwrap_or_else(|| state().join("calor")))
}

/// A folder within [`folder`], which is made if need be.
pub fn subfolder(name: &str) -> Result<PathBuf, Error> {
    prepared(&folder()?.join(name))
}

fn prepared(folder: &Path) -> Result<PathBuf, Error> {
    let prepare = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        nix::unistd::eaccess(folder, nix::unistd::AccessFlags::W_OK)?;
        folder.canonicalize()
    };
    prepare().map_err(|cause| Error::Folder { folder: folder.into(), cause })
}

/// The name of the program's file, fit to be part of another's.
pub fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_else(|_| "program".into());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let safe = |c: char| if c.is_alphanumeric() || "._+-".contains(c) { c } else { '_' };
    name.trim_end_matches(" (deleted)").chars().take(40).map(safe).collect()
}

/// The local time as `YYYYMMDD_hhmmss`.
pub(crate) fn timestamp() -> String {
    jiff::Zoned::now().strftime("%Y%m%d_%H%M%S").to_string()
}

/// Makes a new file for its owner alone, with a number after `stem` if that name is taken.
pub(crate) fn create(folder: &Path, stem: &str, extension: &str) -> Result<(File, PathBuf), Error> {
    let attempt = |number| {
        let suffix = if number > 1 { format!("_{number}") } else { String::new() };
        let path = folder.join(format!("{stem}{suffix}.{extension}"));
        File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .map(|file| (file, path))
    };
    let is_taken =
        |made: &io::Result<_>| matches!(made, Err(cause) if cause.kind() == ErrorKind::AlreadyExists);
    let made = (1..100_000).map(attempt).find(|made| !is_taken(made));
    made.unwrap_or(Err(ErrorKind::AlreadyExists.into()))
        .map_err(|cause| Error::Folder { folder: folder.into(), cause })
}
