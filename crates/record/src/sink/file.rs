//! The sinks of a recording that is one file.

use super::{SavedProfile, SegmentSink, cannot_write, has_news};
use calor_output::Output;
use calor_profile::Profile;
use calor_store::Writer;
use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

/// Writes one profile to a `.calor` file as it is made.
///
/// The old file gives way once the first segment has been written, so a full disk leaves it in its place.
pub struct FileSink {
    output: Output,
    open: Option<OpenFile>,
    may_rescue: bool,
    /// Set once the profile goes to the temporary folder instead.
    rescue: Option<Rescue>,
}

struct OpenFile {
    writer: Writer<File>,
    /// The writer's file, for its position.
    file: File,
}

impl OpenFile {
    fn begin(file: File, first_segment: &Profile) -> io::Result<Self> {
        let mut writer = Writer::new(file.try_clone()?)?;
        writer.append(first_segment)?;
        Ok(Self { writer, file })
    }
}

struct Rescue {
    path: PathBuf,
    /// Why the output could not be written.
    cause: io::Error,
}

impl FileSink {
    /// Leaves `output` as it is until the first segment comes.
    pub fn new(output: Output) -> Self {
        Self { output, open: None, may_rescue: false, rescue: None }
    }

    /// If the output's disk does not take even the first segment, the profile goes to the temporary folder, which
    /// may be on another disk. Its last segment then gives an error that says where it is.
    pub fn with_rescue(self) -> Self {
        Self { may_rescue: self.output.is_file(), ..self }
    }

    fn begin(&mut self, segment: &Profile) -> io::Result<OpenFile> {
        let cause = match self.output.begin().and_then(|file| OpenFile::begin(file, segment)) {
            Ok(open) => {
                // A failure is reported at the end, when this is tried again.
                self.output.publish().ok();
                return Ok(open);
            }
            Err(cause) if self.may_rescue => cause,
            Err(cause) => return Err(cause),
        };
        let begin_elsewhere = || {
            let file = tempfile::Builder::new().prefix("rescued-").suffix(".calor").tempfile()?;
            let open = OpenFile::begin(file.as_file().try_clone()?, segment)?;
            io::Result::Ok((open, file.keep()?.1))
        };
        let Ok((open, path)) = begin_elsewhere() else { return Err(cause) };
        self.rescue = Some(Rescue { path, cause });
        Ok(open)
    }

    fn write(&mut self, segment: &Profile) -> io::Result<()> {
        let open = match self.open.take() {
            None => self.begin(segment)?,
            Some(mut open) => {
                if segment.run.finished || has_news(segment) {
                    open.writer.append(segment)?;
                }
                open
            }
        };
        if !segment.run.finished {
            self.open = Some(open);
            return Ok(());
        }
        open.writer.finish()?;
        if self.rescue.is_some() { Ok(()) } else { self.output.publish() }
    }
}

impl SegmentSink for FileSink {
    fn add(&mut self, segment: &Profile) -> io::Result<Option<SavedProfile>> {
        let written = self.write(segment);
        if let Some(Rescue { path, cause }) = &self.rescue
            && (segment.run.finished || written.is_err())
        {
            let error = cannot_write(self.output.path(), cause);
            let part = if written.is_ok() { "recording" } else { "start of the recording" };
            return Err(io::Error::other(format!("{error}. The {part} is in {} instead", path.display())));
        }
        if let Err(cause) = written {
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
