//! Keeps Calor's files apart from the standard output and error that the command inherits.

use anyhow::{Result, bail};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Calor's standard output or error, if it is redirected to the regular file at `path`. What is written through
/// it follows the command's output, and does not overwrite it.
pub fn standard_stream_at(path: &Path) -> Option<File> {
    let wanted = path.metadata().ok().filter(|file| file.is_file())?;
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let mut files = streams.into_iter().flatten().map(File::from);
    files.find(|file| file.metadata().is_ok_and(|it| it.dev() == wanted.dev() && it.ino() == wanted.ino()))
}

/// Fails if `command` would write into the file at `path`, as after `-o f COMMAND >f`. A name such as
/// `/dev/stdout` asks for just that.
pub fn refuse_redirected(path: &Path, command: &[OsString]) -> Result<()> {
    let names_a_stream =
        path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc");
    if !command.is_empty() && !names_a_stream && standard_stream_at(path).is_some() {
        bail!(
            "{} also takes the command's output, and the two would be mixed; choose another name",
            path.display()
        );
    }
    Ok(())
}
