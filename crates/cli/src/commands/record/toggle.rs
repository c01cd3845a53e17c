//! `calor record --toggle-signal`: a file for each pair of signals.

use crate::commands::recorded::{how_to_toggle, numbered, write_summary};
use crate::files::cannot_write;
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_analysis::Digest;
use calor_profile::Profile;
use calor_record::{Destination, Options, Output, Update, is_perf_data};
use calor_store::Writer;
use std::fs::File;
use std::path::{Path, PathBuf};

/// Returns the command's status.
pub(super) fn record(options: Options, signal: i32, output: &Path) -> Result<u8> {
    if is_perf_data(output) {
        bail!("--toggle-signal writes .calor files, which `calor export` turns into perf.data");
    }
    drop(Output::reserve(&numbered(output, 1))?);
    let on_update = |update| match update {
        Update::Notice(notice) => say(&notice),
        Update::Started => say(&how_to_toggle(signal)),
        Update::Progress { .. } => {}
    };
    let (mut series, mut has_failed) = (Series { output, count: 0, open: None }, false);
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
    count: u32,
    open: Option<(PathBuf, Writer<File>, Digest)>,
}

impl Series<'_> {
    /// The segments between two profiles have no duration, and the last of a profile is finished.
    fn add(&mut self, segment: &Profile) -> Result<()> {
        if segment.run.duration_ns == 0 {
            return Ok(());
        }
        let (path, mut writer, mut digest) = self.open.take().map_or_else(|| self.next_file(), Ok)?;
        writer.append(segment).with_context(|| cannot_write(&path))?;
        digest.add(segment);
        if segment.run.finished {
            write_summary(&mut std::io::stderr(), &digest, &path, None).ok();
        } else {
            self.open = Some((path, writer, digest));
        }
        Ok(())
    }

    fn next_file(&mut self) -> Result<(PathBuf, Writer<File>, Digest)> {
        let path = numbered(self.output, self.count + 1);
        let writer = File::create(&path).and_then(Writer::new).with_context(|| cannot_write(&path))?;
        self.count += 1;
        Ok((path, writer, Digest::default()))
    }
}
