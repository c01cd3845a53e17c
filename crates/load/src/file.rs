//! One file of any format.

use crate::error::{Cause, Error};
use calor_annotate::{SourcesAndCode, package};
use calor_binary::{Locator, map_file};
use calor_formats::{InputFormat, Opened};
use calor_perf_data::LookupContext;
use calor_profile::{Detail, Profile};
use calor_store::Reader;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The folder that `calor symbols` fills, in the current one.
pub const BINARY_CACHE: &str = "binary_cache";

/// Looks for binaries and debug files under these folders, and in [`BINARY_CACHE`].
pub fn locator(folders: &[PathBuf]) -> io::Result<Locator> {
    let cache = Some(PathBuf::from(BINARY_CACHE)).filter(|cache| cache.is_dir());
    Locator::new(&folders.iter().cloned().chain(cache).collect::<Vec<_>>())
}

/// Opens a file, or standard input for `-`, takes off any gzip, and tells the format.
pub fn open(path: &Path) -> Result<Opened<'static>, Error> {
    let opened = if path == "-" {
        calor_formats::open(io::stdin())
    } else {
        match File::open(path) {
            Ok(file) => calor_formats::open(file),
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && path.is_file() => {
                return Err(Error::NotOwner(path.into(), cause));
            }
            Err(cause) => return Err(Error::reading(path, cause)),
        }
    };
    opened.map_err(|cause| Error::reading(path, cause))
}

/// Reads one file of any format, with its gaps shown and its secrets taken out. `locator` finds the binaries of a
/// perf.data file.
pub fn read(path: &Path, locator: &Locator, detail: Detail) -> Result<Profile, Error> {
    let part = Wanted { detail, range: None };
    ProfileFile::open(path, locator, &mut SourcesAndCode::default())?.read(path, part)
}

/// How much of a file is needed.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub detail: Detail,
    /// In nanoseconds from the start of the run. The reader may leave out what lies outside.
    pub range: Option<Range<u64>>,
}

/// A file that is ready for the reader of its format.
pub(crate) enum ProfileFile {
    /// A `.calor` file, or the one in a package.
    Calor(Reader),
    PerfData(File, LookupContext),
    Other(Opened<'static>),
}

impl ProfileFile {
    /// Also adds a package's code and sources to `material`.
    pub fn open(path: &Path, locator: &Locator, material: &mut SourcesAndCode) -> Result<Self, Error> {
        let opened = open(path)?;
        Self::prepare(path, opened, locator, material).map_err(|cause| Error::reading(path, cause))
    }

    fn prepare(
        path: &Path,
        opened: Opened<'static>,
        locator: &Locator,
        material: &mut SourcesAndCode,
    ) -> Result<Self, Cause> {
        Ok(match opened.format {
            InputFormat::Calor => match mapped_calor_file(path) {
                Some(reader) => Self::Calor(reader),
                None => Self::Calor(Reader::new(opened.stream)?),
            },
            InputFormat::PerfData => {
                let (file, context) = open_perf_data(path, opened, locator)?;
                Self::PerfData(file, context)
            }
            InputFormat::Package => {
                let (profile, packed) = package::read(opened.stream)?;
                material.bodies.extend(packed.bodies);
                material.sources.extend(packed.sources);
                Self::Calor(Reader::from_bytes(profile.into())?)
            }
            _ => Self::Other(opened),
        })
    }

    pub fn read(self, path: &Path, wanted: Wanted) -> Result<Profile, Error> {
        let mut profile = self.decode(wanted).map_err(|cause| Error::reading(path, cause))?;
        // Other tools' files and Calor's earlier ones have what a page, an export or a push must not pass on.
        calor_output::redact(&mut profile);
        Ok(profile)
    }

    fn decode(self, Wanted { detail, range }: Wanted) -> Result<Profile, Cause> {
        Ok(match (self, range) {
            (Self::Calor(reader), Some(range)) => reader.read_range(range)?,
            (Self::Calor(reader), None) => reader.read_all(detail)?,
            (Self::PerfData(file, context), _) => calor_perf_data::read(file, &context, detail)?,
            (Self::Other(opened), _) => opened.read(detail)?,
        })
    }
}

/// The `.calor` file at `path`, if it is one that can be mapped.
pub(crate) fn mapped_calor_file(path: &Path) -> Option<Reader> {
    Reader::from_bytes(map_file(&plain_file(path).ok()??).ok()?).ok()
}

/// The file at `path`, if it is a regular one that is not gzipped.
fn plain_file(path: &Path) -> io::Result<Option<File>> {
    const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
    if path == "-" || !path.is_file() {
        return Ok(None);
    }
    let (mut file, mut magic) = (File::open(path)?, [0; 2]);
    file.read_exact(&mut magic)?;
    file.rewind()?;
    Ok((magic != GZIP_MAGIC).then_some(file))
}

/// perf.data has its index at the end, and so cannot be read as a stream. This gives the file itself if it is a
/// plain one, and otherwise a copy that has no name and no other reader.
pub fn open_perf_data(
    path: &Path,
    mut opened: Opened<'_>,
    locator: &Locator,
) -> io::Result<(File, LookupContext)> {
    let metadata = path.metadata().ok().filter(|metadata| path != "-" && metadata.is_file());
    let written_at = metadata.and_then(|metadata| metadata.modified().ok());
    let context = LookupContext { locator: locator.clone(), written_at };
    if let Some(file) = plain_file(path)? {
        return Ok((file, context));
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut opened.stream, &mut copy)?;
    Ok((copy, context))
}
