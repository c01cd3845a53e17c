//! Where commands read their profile and write their result.

use anyhow::{Context, Result, bail};
use calor_profile::Profile;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

pub const DEFAULT_PROFILE: &str = "profile.calor";

#[derive(clap::Args)]
pub struct Input {
    /// The profile to read, or - for standard input [default: profile.calor]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The same as -i
    #[arg(value_name = "FILE", conflicts_with = "input")]
    file: Option<PathBuf>,
}

impl Input {
    pub fn path(&self) -> &Path {
        self.input.as_deref().or(self.file.as_deref()).unwrap_or(Path::new(DEFAULT_PROFILE))
    }

    pub fn read(&self) -> Result<Profile> {
        if self.path() == "-" {
            calor_store::read(io::stdin().lock()).context("cannot read standard input")
        } else {
            read(self.path())
        }
    }

    /// Writes a result to `output`, which must not be the profile itself, or else to standard output.
    pub fn write_result(
        &self,
        output: Option<&Path>,
        write: impl FnOnce(&mut Sink) -> io::Result<()>,
    ) -> Result<()> {
        let Some(path) = output.filter(|&path| path != "-") else {
            return finish(Box::new(io::stdout().lock()), write).context("cannot write to standard output");
        };
        if is_same_file(path, self.path()) {
            bail!("{} is the profile itself; give -o another name", path.display());
        }
        File::create(path).and_then(|file| finish(Box::new(file), write)).with_context(|| cannot_write(path))
    }
}

pub type Sink = BufWriter<Box<dyn Write>>;

pub fn finish(out: Box<dyn Write>, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    write(&mut out)?;
    out.flush()
}

pub fn read(path: &Path) -> Result<Profile> {
    File::open(path).map_err(Into::into).and_then(calor_store::read).with_context(|| cannot_read(path))
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
