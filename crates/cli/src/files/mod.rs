//! Where commands read their profile and write their result.

mod filters;
mod input;
pub mod perf_data;
pub mod server;

pub use input::{Input, Loaded};

use anyhow::{Context, Result};
use calor_annotate::{Material, package};
use calor_binary::Locator;
use calor_formats::{Detail, Format, Opened};
use calor_profile::Profile;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

pub const DEFAULT_PROFILE: &str = "profile.calor";
pub const BINARY_CACHE: &str = "binary_cache";
const PERF_DEFAULT: &str = "perf.data";

/// `profile.calor`, unless there is only a `perf.data`.
pub fn default_input() -> &'static Path {
    let all = [DEFAULT_PROFILE, PERF_DEFAULT].map(Path::new);
    all.into_iter().find(|path| path.exists()).unwrap_or(all[0])
}

/// Looks under these folders, and in the one that `calor symbols` fills.
pub fn locator(folders: &[PathBuf]) -> io::Result<Locator> {
    let cache = Some(PathBuf::from(BINARY_CACHE)).filter(|cache| cache.is_dir());
    Locator::new(&folders.iter().cloned().chain(cache).collect::<Vec<_>>())
}

/// Opens a file, or standard input for `-`, takes off any gzip, and tells the format.
pub fn open(path: &Path) -> Result<Opened<'static>> {
    let opened = match path == "-" {
        true => calor_formats::open(io::stdin()),
        false => File::open(path).map_err(Into::into).and_then(calor_formats::open),
    };
    opened.with_context(|| cannot_read(path))
}

/// Reads a profile of any format, with each of its samples.
pub fn read(path: &Path) -> Result<Profile> {
    read_with(path, &Locator::default(), Detail::Samples)
}

/// The same, with a say in where binaries are looked for and in how much is kept.
pub fn read_with(path: &Path, locator: &Locator, detail: Detail) -> Result<Profile> {
    read_all(path, locator, detail, &mut Material::default())
}

/// The same, and adds a package's code and sources to `material`.
fn read_all(path: &Path, locator: &Locator, detail: Detail, material: &mut Material) -> Result<Profile> {
    let opened = open(path)?;
    let read = || match opened.format {
        Format::PerfData => {
            let (file, surroundings) = perf_data::open(path, opened, locator)?;
            anyhow::Ok(calor_perf_data::read(file, &surroundings, detail)?)
        }
        Format::Package => {
            let (profile, packed) = package::read(opened.stream)?;
            material.bodies.extend(packed.bodies);
            material.sources.extend(packed.sources);
            Ok(calor_store::Reader::new(&profile[..])?.read_all(detail)?)
        }
        _ => Ok(opened.read(detail)?),
    };
    read().with_context(|| cannot_read(path))
}

pub type Sink = BufWriter<Box<dyn Write>>;

pub fn finish(out: Box<dyn Write>, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    write(&mut out)?;
    out.flush()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

pub fn cannot_read(path: &Path) -> String {
    let name = calor_fleet::redacted(&path.to_string_lossy());
    if path == "-" { "cannot read standard input".into() } else { format!("cannot read {name}") }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
