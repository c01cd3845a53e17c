//! Writes a finished recording in the format that its file's name asks for.

use calor_output::{Output, is_perf_data};
use calor_profile::Profile;
use flate2::{Compression, write::GzEncoder};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

fn buffered(file: &File, gzip: bool, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if !gzip {
        let mut out = BufWriter::new(file);
        return write(&mut out).and_then(|()| out.flush());
    }
    let mut out = BufWriter::new(GzEncoder::new(file, Compression::fast()));
    write(&mut out)?;
    out.into_inner()?.finish().map(drop)
}

/// Writes `profile` into `file`, as perf.data if `name` says so. `gzip` is for perf.data, as a `.calor` file is
/// always compressed.
pub fn write_profile(file: &File, name: &Path, profile: &Profile, gzip: bool) -> io::Result<()> {
    if is_perf_data(name) {
        buffered(file, gzip, |mut out| calor_perf_data::write(profile, &mut out))
    } else {
        calor_store::write(file, profile).map(drop)
    }
}

/// Compresses a raw recording in its place.
pub fn gzip_recording(output: &Output) -> io::Result<()> {
    let mut plain = File::open(output.path())?;
    output.rewrite(|file| buffered(file, true, |out| io::copy(&mut plain, out).map(drop)))
}
