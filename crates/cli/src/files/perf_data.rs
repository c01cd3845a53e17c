//! perf.data has its index at the end, and so cannot be read as a stream.

use anyhow::Result;
use calor_binary::Locator;
use calor_formats::Opened;
use calor_perf_data::Surroundings;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The file itself if it is a plain one, and otherwise a copy that has no name and no other reader.
pub fn open(path: &Path, mut opened: Opened<'_>, locator: &Locator) -> Result<(File, Surroundings)> {
    let original = (path != "-" && path.is_file()).then(|| File::open(path)).transpose()?;
    let written_at = original.as_ref().and_then(|file| file.metadata().ok()?.modified().ok());
    let mut magic = [0; 8];
    let file =
        match original.filter(|file| (&*file).read_exact(&mut magic).is_ok() && &magic == b"PERFILE2") {
            Some(file) => file,
            None => tempfile::tempfile()
                .and_then(|mut copy| io::copy(&mut opened.stream, &mut copy).map(|_| copy))?,
        };
    Ok((file, Surroundings { locator: locator.clone(), written_at }))
}
