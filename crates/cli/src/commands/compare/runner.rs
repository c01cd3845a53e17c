//! Records one run of one side.

use super::Args;
use super::process::{self, Ended};
use super::shell::words_of;
use super::usage::RunUsage;
use crate::files::{self, cannot_write};
use crate::stop_signals::StopSignals;
use anyhow::{Context, Result, bail};
use calor_analysis::diff::RunSummary;
use calor_binary::Locator;
use calor_profile::Detail;
use calor_profile::Profile;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const SIDES: [&str; 2] = ["before", "after"];

pub struct Runner<'a> {
    args: &'a Args,
    signals: &'a StopSignals,
    calor: PathBuf,
    /// Holds a run's files until its pair is whole. With `-o` it is in that folder, so that they can be renamed.
    scratch: TempDir,
}

/// A run that has been made.
pub struct Recorded {
    pub run: RunSummary,
    pub profile: Profile,
    pub ended: Ended,
}

impl<'a> Runner<'a> {
    pub fn new(args: &'a Args, signals: &'a StopSignals) -> Result<Self> {
        let mut scratch = tempfile::Builder::new();
        scratch.prefix(".calor-compare-");
        let scratch = match &args.output {
            Some(folder) => {
                for side in SIDES.map(|side| folder.join(side)) {
                    if side.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
                        bail!("{} is not empty; remove it, or give -o another folder", side.display());
                    }
                }
                for side in SIDES.map(|side| folder.join(side)) {
                    std::fs::create_dir_all(&side).with_context(|| cannot_write(&side))?;
                }
                scratch.tempdir_in(folder).with_context(|| cannot_write(folder))?
            }
            None => scratch.tempdir().context("cannot make a folder in TMPDIR")?,
        };
        Ok(Self { args, signals, calor: std::env::current_exe()?, scratch })
    }

    fn file_of(&self, side: usize) -> PathBuf {
        self.scratch.path().join(SIDES[side]).with_extension("calor")
    }

    /// Prepares and records a run, and reads its profile. `None` if an interruption has spoilt it.
    pub fn record(&self, side: usize, name: &str, detail: Detail) -> Result<Option<Recorded>> {
        if let Some(line) = &self.args.prepare {
            let [words] = words_of([line]);
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]);
            let ended = process::run(command, self.signals).context("cannot run --prepare")?;
            if self.signals.received().is_some() {
                return Ok(None);
            }
            if !ended.status.success() {
                ended.show_output();
                bail!("--prepare failed with {}", ended.status);
            }
        }

        let (file, usage_file) = (self.file_of(side), self.scratch.path().join("usage"));
        let ended = process::run(self.recorder(side, &file, &usage_file), self.signals)?;
        if self.signals.received().is_some() {
            return Ok(None);
        }
        let Ok(usage) = RunUsage::take(&usage_file) else {
            ended.show_output();
            bail!("{name} could not be recorded");
        };
        let profile = files::read_with(&file, &Locator::default(), detail)?;
        let mut run = RunSummary::of(name, &profile, false);
        run.wall_ns = Some(if self.args.wait_all { profile.run.duration_ns } else { usage.wall_ns });
        run.peak_bytes = Some(usage.peak_bytes);
        // Any other profile has CPU time as its total.
        run.cpu_ns = self.args.heap.then_some(usage.cpu_ns);
        Ok(Some(Recorded { run, profile, ended }))
    }

    fn recorder(&self, side: usize, file: &Path, usage_file: &Path) -> Command {
        let mut command = Command::new(&self.calor);
        command.arg("--usage-file").arg(usage_file).args(["record", "--quiet", "-o"]).arg(file);
        if self.args.heap {
            command.arg("--heap");
        }
        if self.args.wait_all {
            command.arg("--wait-all");
        }
        if self.args.offcpu {
            command.arg("--offcpu");
        }
        if let Some(frequency) = self.args.frequency {
            command.args(["-f", &frequency.to_string()]);
        }
        let words = words_of([&self.args.before, &self.args.after]);
        command.arg("--").args(&words[side]);
        command
    }

    /// Moves the files of the latest pair to the folder of `-o` under this number, or else removes them.
    pub fn clear(&self, number: Option<usize>) -> Result<()> {
        for (side, name) in SIDES.into_iter().enumerate() {
            let file = self.file_of(side);
            match (&self.args.output, number) {
                (Some(folder), Some(number)) => {
                    let kept = folder.join(name).join(format!("{number:04}.calor"));
                    std::fs::rename(&file, &kept).with_context(|| cannot_write(&kept))?;
                }
                _ => std::fs::remove_file(&file).with_context(|| cannot_write(&file))?,
            }
        }
        Ok(())
    }
}
