//! `calor record --toggle-signal`: a file for each pair of signals.

use crate::commands::recorded::{how_to_toggle, numbered, write_summary};
use crate::files::cannot_write;
use crate::files::outputs::Guard;
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_analysis::Digest;
use calor_output::{Error, Kind, Output};
use calor_profile::Profile;
use calor_record::{Destination, Options, Update, is_perf_data};
use calor_store::Writer;
use std::fs::File;
use std::path::Path;

/// Returns the command's status.
pub(super) fn record(options: Options, signal: i32, output: &Path, guard: Guard<'_>) -> Result<u8> {
    if is_perf_data(output) {
        bail!("--toggle-signal writes .calor files, which `calor export` turns into perf.data");
    }
    guard.check(&numbered(output, 1), Kind::Profile)?;
    let on_update = |update| match update {
        Update::Notice(notice) => say(&notice),
        Update::Started => say(&how_to_toggle(signal)),
        Update::Progress { .. } => {}
    };
    let (mut series, mut has_failed) = (Series { output, force: guard.force, count: 0, open: None }, false);
    let outcome = calor_record::record(options, Destination::Caller, on_update, |segment| {
        if let Err(cause) = series.add(segment) {
            say(&format!("{cause:#}"));
            has_failed = true;
        }
    })?;
    if has_failed {
        bail!("not all of the profiles could be written");
    } else if series.count == 0 {
        say("no signal came, so there is no profile");
    }
    Ok(outcome.exit_status.unwrap_or(0) as u8)
}

struct Series<'a> {
    output: &'a Path,
    force: bool,
    /// The number of the last file.
    count: u32,
    open: Option<(Output, Writer<File>, Digest)>,
}

impl Series<'_> {
    /// The segments between two profiles have no duration, and the last of a profile is finished.
    fn add(&mut self, segment: &Profile) -> Result<()> {
        if segment.run.duration_ns == 0 {
            return Ok(());
        }
        let (output, mut writer, mut digest) = self.open.take().map_or_else(|| self.next_file(), Ok)?;
        writer.append(segment).with_context(|| cannot_write(output.path()))?;
        digest.add(segment);
        if segment.run.finished {
            write_summary(&mut std::io::stderr(), &digest, output.path(), None).ok();
        } else {
            self.open = Some((output, writer, digest));
        }
        Ok(())
    }

    /// It is too late to refuse, so a number is passed over if its file may not be replaced.
    fn next_file(&mut self) -> Result<(Output, Writer<File>, Digest)> {
        let output = loop {
            self.count += 1;
            match Output::reserve(&numbered(self.output, self.count), Kind::Profile, self.force) {
                Err(Error::Foreign { .. } | Error::Busy(_)) => {}
                reserved => break reserved?,
            }
        };
        let begun = output.publish().and_then(|()| Writer::new(output.begin()?));
        let writer = begun.with_context(|| cannot_write(output.path()))?;
        Ok((output, writer, Digest::default()))
    }
}
