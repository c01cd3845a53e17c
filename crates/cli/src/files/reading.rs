//! Single files, for the commands that take no filters.

use anyhow::Result;
use calor_binary::Locator;
use calor_formats::Opened;
use calor_profile::{Detail, Profile};
use std::path::Path;

pub const DEFAULT_PROFILE: &str = "profile.calor";
const PERF_DEFAULT: &str = "perf.data";

/// `profile.calor`, unless there is only a `perf.data`.
pub fn default_input() -> &'static Path {
    let all = [DEFAULT_PROFILE, PERF_DEFAULT].map(Path::new);
    all.into_iter().find(|path| path.exists()).unwrap_or(all[0])
}

/// Opens a file, or standard input for `-`, takes off any gzip, and tells the format.
pub fn open(path: &Path) -> Result<Opened<'static>> {
    Ok(calor_load::open(path)?)
}

/// Reads a profile of any format, with each of its samples.
pub fn read(path: &Path) -> Result<Profile> {
    read_with(path, &Locator::default(), Detail::Samples)
}

/// The same, with a say in where binaries are looked for and in how much is kept.
pub fn read_with(path: &Path, locator: &Locator, detail: Detail) -> Result<Profile> {
    Ok(calor_load::read(path, locator, detail)?)
}

pub fn cannot_read(path: &Path) -> String {
    let name = calor_fleet::redacted(&path.to_string_lossy());
    if path == "-" { "cannot read standard input".into() } else { format!("cannot read {name}") }
}
