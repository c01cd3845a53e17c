//! What becomes of a recording's segments.
//!
//! | Sink | Makes |
//! |---|---|
//! | [`FileSink`] | One file, written as the recording goes |
//! | [`RawSink`] | The same of a raw recording, whose file the pipeline writes |
//! | [`SeriesSink`] | A numbered file for each profile |
//! | [`FolderSink`] | A file for each interval, in a folder of bounded size |
//! | [`WindowSink`] | A file of the last seconds, when it is told to |
//!
//! [`Observed`] adds to any of them something that only looks at the segments, as for a summary.

mod file;
mod folder;
mod observed;
mod retention;
mod series;
mod window;

pub use file::{FileSink, RawSink};
pub use folder::FolderSink;
pub use observed::{FileCopy, Observed, SegmentObserver};
pub use retention::{Folder, FolderEvent};
pub use series::{NumberedFiles, SeriesSink};
pub use window::{WindowFiles, WindowSink};

use calor_output::Output;
use calor_profile::{Account, Profile};
use calor_target::{OrderError, SavePath, StopReason};
use std::io;
use std::path::{Path, PathBuf};

/// Takes a recording's segments, on the writer thread. Sampling never waits for it. An error ends the recording.
pub trait SegmentSink: Send {
    /// Takes the next segment, which is named and redacted. A profile begins with the first segment, and ends with
    /// one whose run is finished. Returns the file that this segment has completed, if it has.
    fn add(&mut self, segment: &Profile) -> io::Result<Option<SavedProfile>>;

    /// Writes the segments that it keeps in memory, to `path` or else to its usual place.
    fn save(&mut self, _path: Option<&SavePath>) -> Result<SavedProfile, OrderError> {
        Err(OrderError::NoWindow)
    }

    /// Is called after the last segment. Returns a file that only this has completed.
    fn finish(&mut self, _reason: StopReason) -> io::Result<Option<SavedProfile>> {
        Ok(None)
    }

    /// The bytes in the open profile's file, for [`Schedule::size_limit`](crate::Schedule::size_limit).
    fn size(&self) -> u64 {
        0
    }
}

/// A file that a sink has completed.
#[derive(Debug)]
pub struct SavedProfile {
    /// Its path.
    pub path: PathBuf,
    /// Its reservation, which keeps other recordings away. A file in a [`Folder`] needs none.
    pub output: Option<Output>,
    /// Its number, if it is one of [`NumberedFiles`].
    pub number: Option<u32>,
}

impl SavedProfile {
    fn of(output: Output) -> Self {
        Self { path: output.path().into(), output: Some(output), number: None }
    }
}

/// Whether a segment says more than that time has passed. An idle program's file does not grow.
fn has_news(segment: &Profile) -> bool {
    !segment.samples.is_empty()
        || !segment.gaps.is_empty()
        || !segment.markers.is_empty()
        || !segment.provisional.is_empty()
        || !segment.wait_causes.is_empty()
        || segment.processes != Default::default()
        || segment.account != Account::default()
}

pub(crate) fn cannot_write(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::other(format!("cannot write {}: {cause}", path.display()))
}
