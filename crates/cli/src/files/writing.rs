//! The steps that writing a result or a log is made of.

use anyhow::{Context, Result, bail};
use calor_output::{FileKind, Output};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

pub type Sink = BufWriter<Box<dyn Write>>;

pub fn finish(out: Box<dyn Write>, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    write(&mut out)?;
    out.flush()
}

/// The file of `--logpath`, which has no `--force`.
pub fn open_log(path: &Path) -> Result<File> {
    let output = match Output::reserve(path, FileKind::Log, false) {
        Err(calor_output::Error::Foreign { .. }) => {
            bail!(
                "{} is not one of Calor's logs, and is left as it is; give --logpath another name",
                path.display()
            )
        }
        reserved => reserved?,
    };
    let file = output.publish().and_then(|()| output.begin()).with_context(|| cannot_write(path))?;
    // A recorder in the background would keep the lock from the commands that give it orders.
    file.unlock().ok();
    Ok(file)
}

/// A new file is for its owner alone.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

/// For a command that has a status of its own to give: a reader that has seen enough is no error.
pub fn unless_pipe_closed(printed: Result<()>) -> Result<()> {
    let is_closed = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    match printed {
        Err(error) if error.downcast_ref().is_some_and(is_closed) => Ok(()),
        other => other,
    }
}

/// Fails if a recording is writing `path`, the rest of which would be lost if the file were replaced.
pub fn refuse_if_being_recorded(path: &Path) -> Result<()> {
    if calor_output::is_being_recorded(path) {
        return Err(calor_output::Error::Busy(path.into()).into());
    }
    Ok(())
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
