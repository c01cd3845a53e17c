//! Writes a finished recording in the format that its file's name asks for.

use crate::output::replace;
use calor_profile::Profile;
use flate2::{Compression, write::GzEncoder};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Whether a recording of this name is to be perf.data.
pub fn is_perf_data(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "data")
}

fn buffered(file: &File, gzip: bool, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if !gzip {
        let mut out = BufWriter::new(file);
        return write(&mut out).and_then(|()| out.flush());
    }
    let mut out = BufWriter::new(GzEncoder::new(file, Compression::fast()));
    write(&mut out)?;
    out.into_inner()?.finish().map(drop)
}

/// The file appears whole or not at all. `gzip` is for perf.data, as a `.calor` file is always compressed.
pub fn save(path: &Path, profile: &Profile, gzip: bool) -> io::Result<()> {
    let write = |file: &File| match is_perf_data(path) {
        true => buffered(file, gzip, |mut out| calor_perf_data::write(profile, &mut out)),
        false => calor_store::Writer::new(file)?.append(profile),
    };
    replace(path, 0o666, write).map(drop)
}

/// Compresses a raw recording, which stays its owner's alone.
pub fn gzip_privately(path: &Path) -> io::Result<()> {
    let mut plain = File::open(path)?;
    replace(path, 0o600, |file| buffered(file, true, |out| io::copy(&mut plain, out).map(drop))).map(drop)
}
