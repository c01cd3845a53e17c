//! The sinks of a recording that is one file.

use super::{SavedProfile, SegmentSink, cannot_write, has_news};
use calor_output::Output;
use calor_profile::Profile;
use calor_store::Writer;
use std::fs::File;
use std::io::{self, Seek};

/// Writes one profile to a `.calor` file as it is made.
///
/// The old file gives way once the first segment has been written, so a full disk leaves it in its place.
pub struct FileSink {
    output: Output,
    open: Option<OpenFile>,
}

struct OpenFile {
    writer: Writer<File>,
    /// The writer's file, for its position.
    file: File,
}

impl FileSink {
    /// Leaves `output` as it is until the first segment comes.
    pub fn new(output: Output) -> Self {
        Self { output, open: None }
    }

    fn write(&mut self, segment: &Profile) -> io::Result<()> {
        let is_first = self.open.is_none();
        let mut open = match self.open.take() {
            Some(open) => open,
            None => OpenFile { writer: Writer::new(self.output.begin()?)?, file: self.output.begin()? },
        };
        if is_first || segment.run.finished || has_news(segment) {
            open.writer.append(segment)?;
        }
        if segment.run.finished {
            open.writer.finish()?;
            return self.output.publish();
        }
        if is_first {
            // A failure is reported at the end, when this is tried again.
            self.output.publish().ok();
        }
        self.open = Some(open);
        Ok(())
    }
}

impl SegmentSink for FileSink {
    fn add(&mut self, segment: &Profile) -> io::Result<Option<SavedProfile>> {
        if let Err(cause) = self.write(segment) {
            let error = cannot_write(self.output.path(), &cause);
            if self.output.is_published() {
                return Err(io::Error::other(format!("{error}. It holds what was recorded until then")));
            }
            return Err(error);
        }
        Ok(segment.run.finished.then(|| SavedProfile::of(self.output.clone())))
    }

    fn size(&self) -> u64 {
        self.open.as_ref().and_then(|open| (&open.file).stream_position().ok()).unwrap_or(0)
    }
}

/// Puts the file of a [raw recording](crate::Recording::raw_output) in its place when the profile begins.
pub struct RawSink(pub Output);

impl SegmentSink for RawSink {
    fn add(&mut self, segment: &Profile) -> io::Result<Option<SavedProfile>> {
        let published = self.0.publish();
        if !segment.run.finished {
            return Ok(None);
        }
        published.map_err(|cause| cannot_write(self.0.path(), &cause))?;
        Ok(Some(SavedProfile::of(self.0.clone())))
    }
}
