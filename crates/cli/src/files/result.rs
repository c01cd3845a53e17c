//! Where a reading command writes its result.

use super::outputs::buffered;
use super::writing::{Sink, finish};
use anyhow::{Context, Result, bail};
use calor_output::{Error, FileKind, is_same_file};
use std::io;
use std::path::Path;

/// What `-o` and `--force` say, and the profiles that the result is made of.
#[derive(Default)]
pub struct ResultFile<'a> {
    /// Without one, or with `-`, the result goes to standard output.
    pub path: Option<&'a Path>,
    /// Whether a file of another kind may be replaced.
    pub force: bool,
    /// None of them is ever replaced, and the result is no more public than they are.
    pub inputs: Vec<&'a Path>,
}

impl ResultFile<'_> {
    pub fn write(&self, kind: FileKind, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
        let Some(path) = self.path.filter(|&path| path != "-") else { return print(write) };
        if self.inputs.iter().any(|input| is_same_file(path, input)) {
            bail!("{} is the profile itself; give -o another name", path.display());
        }
        match calor_output::write_result(path, kind, self.force, &self.inputs, |file| buffered(file, write)) {
            // The caller tells a closed pipe by its cause.
            Err(Error::Io { path, cause }) => Err(cause).with_context(|| super::cannot_write(&path)),
            result => Ok(result?),
        }
    }
}

/// Writes a result to standard output.
pub fn print(write: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    finish(Box::new(io::stdout().lock()), write).context("cannot write to standard output")
}
