//! The recording of `calor hotspot`, and the reports of its intervals.

use super::args::Args;
use super::report::{self, Layout};
use crate::hints;
use crate::status_line::StatusLine;
use anyhow::Result;
use calor_analysis::Digest;
use calor_output::{FileKind, Output};
use calor_profile::Profile;
use calor_record::sink::{FileCopy, FileSink, Observed, SegmentObserver};
use calor_record::{Outcome, Recording, Update};
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What a recording leaves.
pub(super) struct Recorded {
    pub outcome: Outcome,
    /// Why the copy at the user's path is not whole, if it is not.
    pub copy_error: Option<io::Error>,
    /// The reports of the intervals, which have been printed.
    pub text: Vec<u8>,
}

/// Records into the temporary file at `draft`, from which the report is made. `copy` gets the same as the
/// recording goes, so that a killed recorder leaves its profile where the user will look for it.
pub(super) fn record(
    args: &Args,
    recording: Recording,
    draft: &Path,
    copy: Option<Output>,
    layout: Layout,
) -> Result<Recorded> {
    let file = Box::new(FileSink::new(Output::reserve(draft, FileKind::Profile, false)?));
    let files = Box::new(Observed { sink: file, observer: FileCopy::new(copy.map(FileSink::new)) });
    let reports = IntervalReports {
        interval: args.interval,
        layout,
        part: Digest::default(),
        count: 0,
        text: Vec::new(),
    };
    let mut sink = Observed { sink: files, observer: reports };
    let mut status_line = StatusLine::default();
    let outcome = calor_record::record(recording, &mut sink, |update, _| match update {
        Update::Warning(warning) => {
            status_line.clear();
            args.warn(&hints::with_hint(&warning));
        }
        Update::Progress { samples, .. } if args.shows_progress() => {
            status_line
                .show(&format!("calor: {samples} samples. Ctrl-C stops and analyses, Ctrl-\\ cancels."));
        }
        _ => {}
    })?;
    Ok(Recorded { outcome, copy_error: sink.sink.observer.error, text: sink.observer.text })
}

/// Prints the report of each interval as it ends.
struct IntervalReports {
    interval: Option<Duration>,
    layout: Layout,
    /// The totals of the open interval.
    part: Digest,
    count: u32,
    text: Vec<u8>,
}

impl SegmentObserver for IntervalReports {
    fn observe(&mut self, segment: &Profile, _: bool) -> io::Result<()> {
        let Some(interval) = self.interval else { return Ok(()) };
        self.part.add(segment);
        let is_over = Duration::from_nanos(segment.run.duration_ns) >= interval * (self.count + 1);
        if is_over || segment.run.finished && self.part.samples() > 0 {
            let start = self.text.len();
            self.count += 1;
            report::write_table(
                &mut self.text,
                &self.count.to_string(),
                &std::mem::take(&mut self.part),
                self.layout,
            )?;
            // The files are written all the same if standard output has been closed.
            io::stdout().write_all(&self.text[start..]).ok();
        }
        Ok(())
    }
}

/// What was at a path before the recording, so that cancelling can put it back.
pub(super) struct EarlierFile {
    path: PathBuf,
    found: Option<Metadata>,
}

impl EarlierFile {
    pub fn at(path: &Path) -> Self {
        Self { path: path.into(), found: path.metadata().ok() }
    }

    /// Takes away the profile that has been published there.
    pub fn restore(&self) -> io::Result<()> {
        let path = self.path.canonicalize()?;
        let Some(found) = &self.found else { return fs::remove_file(path) };
        let old = path.with_added_extension("old");
        if old.metadata().is_ok_and(|kept| kept.dev() == found.dev() && kept.ino() == found.ino()) {
            fs::rename(old, path)
        } else if found.is_file() {
            fs::File::options().write(true).open(path)?.set_len(0)
        } else {
            Ok(())
        }
    }
}
