//! Lets others see the segments that go to a sink.

use super::{FileSink, SavedProfile, SegmentSink};
use calor_profile::Profile;
use calor_target::{OrderError, SavePath, StopReason};
use std::io;

/// Looks at each segment, as for a summary.
pub trait SegmentObserver: Send {
    /// Is called once the sink has the segment. `is_saved` says that it has completed a file. An error ends the recording.
    fn observe(&mut self, segment: &Profile, is_saved: bool) -> io::Result<()>;
}

/// A sink with an observer, which is a sink again.
pub struct Observed<S: ?Sized, O> {
    /// It sees each segment after `sink` has taken it.
    pub observer: O,
    /// It gets every call.
    pub sink: Box<S>,
}

impl<S: SegmentSink + ?Sized, O: SegmentObserver> SegmentSink for Observed<S, O> {
    fn add(&mut self, segment: &Profile) -> io::Result<Option<SavedProfile>> {
        let saved = self.sink.add(segment)?;
        self.observer.observe(segment, saved.is_some())?;
        Ok(saved)
    }

    fn save(&mut self, path: Option<&SavePath>) -> Result<SavedProfile, OrderError> {
        self.sink.save(path)
    }

    fn finish(&mut self, reason: StopReason) -> io::Result<Option<SavedProfile>> {
        self.sink.finish(reason)
    }

    fn size(&self) -> u64 {
        self.sink.size()
    }
}

/// Writes a second file. If its disk is full, the recording goes on without it.
pub struct FileCopy {
    file: Option<FileSink>,
    /// Why the copy is not whole, if it is not.
    pub error: Option<io::Error>,
}

impl FileCopy {
    /// Without a file it does nothing.
    pub fn new(file: Option<FileSink>) -> Self {
        Self { file, error: None }
    }
}

impl SegmentObserver for FileCopy {
    fn observe(&mut self, segment: &Profile, _: bool) -> io::Result<()> {
        if let Some(file) = &mut self.file
            && let Err(cause) = file.add(segment)
        {
            (self.file, self.error) = (None, Some(cause));
        }
        Ok(())
    }
}
