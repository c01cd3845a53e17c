//! What follows once a profile has been saved, however it was recorded.
//!
//! In order: the names that a JIT has logged late, the page and the summary, the debug files from debuginfod with
//! the page and the summary once more, and the report.

mod debug_files;
mod page;
mod programs;
mod summary;

pub use debug_files::Cancel;

use crate::commands::symbolize;
use crate::console::Console;
use crate::files::{self, outputs};
use anyhow::Result;
use calor_analysis::{Digest, share};
use calor_binary::Locator;
use calor_formats::Detail;
use calor_output::{Output, is_perf_data};
use calor_profile::{ModuleKind, Note, Profile};
use calor_resolve::{JitLogs, Renamer};
use debug_files::DebugFiles;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The share of an event in generated code without names that is worth a second pass over the file.
const MIN_UNNAMED_JIT_SHARE: f64 = 0.005;

/// The name of one of a series of files, as in `profile_1.calor`.
pub fn numbered(path: &Path, number: u32) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("_{number}"));
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}

/// `FILE.tmp`, or `FILE.2.tmp` and so on if that is taken. It is removed later, so it must be new.
pub fn unused_temporary_name(path: &Path) -> PathBuf {
    let (mut name, mut number) = (path.with_added_extension("tmp"), 1);
    while name.symlink_metadata().is_ok() {
        number += 1;
        name = path.with_added_extension(format!("{number}.tmp"));
    }
    name
}

/// Prints the report of a profile on standard output. A service in the background has its next client do so.
pub fn print_report(console: &Console, path: &Path) -> Result<()> {
    match console {
        #[cfg(target_os = "linux")]
        Console::Background(mailbox) => {
            mailbox.add_report(std::path::absolute(path)?);
            Ok(())
        }
        Console::Stderr | Console::Silent => {
            files::unless_pipe_closed(super::report::print_with_call_stacks(path))
        }
    }
}

/// A profile that has been saved.
pub struct Saved {
    pub path: PathBuf,
    /// The file for its page, if one is wanted.
    pub page: Option<Output>,
    /// Its totals, if they are known without reading it.
    pub digest: Option<Digest>,
    /// All of it, if it is in memory. A pipe cannot be read back.
    pub profile: Option<Profile>,
}

impl Saved {
    pub fn new(path: &Path, page: Option<Output>) -> Self {
        Self { path: path.into(), page, digest: None, profile: None }
    }

    /// Writes a profile that was made in memory to its file.
    pub fn write(outputs: &outputs::Outputs, profile: Profile) -> Result<Self> {
        outputs.save(&profile)?;
        Ok(Self { profile: Some(profile), ..Self::new(outputs.profile.path(), outputs.page.clone()) })
    }

    pub fn profile(&mut self, locator: &Locator) -> Result<&Profile> {
        let profile = match self.profile.take() {
            Some(profile) => profile,
            None => files::read_with(&self.path, locator, Detail::Samples)?,
        };
        Ok(self.profile.insert(profile))
    }

    fn digest(&mut self, locator: &Locator) -> Result<&mut Digest> {
        let digest = match self.digest.take() {
            Some(digest) => digest,
            None => Digest::of(self.profile(locator)?),
        };
        Ok(self.digest.insert(digest))
    }
}

/// Where a profile comes from, which decides where better names may be found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProfileOrigin {
    /// Calor has just recorded it here. `gzip` is whether a perf.data file is compressed.
    ThisMachine { gzip: bool },
    /// Another machine or a debugger has.
    Elsewhere,
    /// It holds stack bytes, and gets its names whenever it is read.
    Raw,
}

/// What the user wants to see of each profile.
#[derive(Clone, Copy, Default)]
pub struct Presentation {
    pub summary: bool,
    pub report: bool,
}

/// Finishes the profiles of one recording.
pub struct Ending {
    pub console: Console,
    pub locator: Locator,
    pub presentation: Presentation,
    origin: ProfileOrigin,
    debug_files: DebugFiles,
    /// The notes that the user has been told already, which a summary leaves out.
    pub said: Vec<Note>,
    /// The notes that a summary follows with a flag to give.
    pub hints: Vec<(Note, &'static str)>,
}

impl Ending {
    pub fn new(
        console: Console,
        locator: Locator,
        origin: ProfileOrigin,
        presentation: Presentation,
    ) -> Self {
        Self {
            console,
            locator,
            presentation,
            origin,
            debug_files: DebugFiles::default(),
            said: Vec::new(),
            hints: Vec::new(),
        }
    }

    /// Takes all the steps. True if [`improve`](Self::improve) may find more names later.
    pub fn finish(&mut self, saved: &mut Saved, cancel: Cancel<'_>) -> Result<bool> {
        self.add_late_jit_names(saved)?;
        self.apply_debug_files(saved);
        self.present(saved)?;
        if self.fetch_debug_files(saved, cancel) && self.apply_debug_files(saved) {
            if self.presentation.summary {
                self.console.say("with the debug files, the profile reads as follows");
            }
            self.present(saved)?;
        }
        if self.presentation.report {
            print_report(&self.console, &saved.path)?;
        }
        let lacks_jit_names =
            saved.digest.as_ref().is_some_and(|digest| self.late_jit_renamer(digest).is_some());
        Ok(lacks_jit_names || self.debug_files.was_skipped)
    }

    /// Looks once more for the names that a finished profile lacks. True if its file has changed.
    pub fn improve(&mut self, saved: &mut Saved) -> Result<bool> {
        let has_jit_names = self.add_late_jit_names(saved)?;
        self.fetch_debug_files(saved, Cancel::ByInterrupt);
        Ok(self.apply_debug_files(saved) || has_jit_names)
    }

    /// Java can write its perf map as it exits, after its frames were named. `None` if that would change little.
    pub fn late_jit_renamer(&self, digest: &Digest) -> Option<Renamer> {
        let lacks_names = digest.events.iter().any(|event| {
            let generated = event.unnamed().into_iter().filter(|it| it.module.kind == ModuleKind::Anonymous);
            share(generated.map(|it| it.weight).sum(), event.weight) >= MIN_UNNAMED_JIT_SHARE
        });
        if !lacks_names || !matches!(self.origin, ProfileOrigin::ThisMachine { .. }) {
            return None;
        }
        let started = SystemTime::UNIX_EPOCH + Duration::from_secs(digest.run.started_at);
        Some(Renamer::new(self.locator.clone(), None).with_jit_logs(Some(JitLogs::since(started))))
    }

    fn add_late_jit_names(&self, saved: &mut Saved) -> Result<bool> {
        // perf.data gets them as it is converted.
        if !matches!(self.origin, ProfileOrigin::ThisMachine { .. })
            || !saved.path.is_file()
            || is_perf_data(&saved.path)
        {
            return Ok(false);
        }
        match self.late_jit_renamer(saved.digest(&self.locator)?) {
            Some(renamer) => self.rename(saved, renamer),
            None => Ok(false),
        }
    }

    /// The profile is good without them, so a failure is only a message. True if one has come.
    fn fetch_debug_files(&mut self, saved: &Saved, cancel: Cancel<'_>) -> bool {
        // Another tool's perf.data would lose what Calor does not read.
        let may_rewrite = match self.origin {
            ProfileOrigin::ThisMachine { .. } => true,
            ProfileOrigin::Elsewhere => !is_perf_data(&saved.path),
            ProfileOrigin::Raw => false,
        };
        if !may_rewrite || !saved.path.is_file() {
            return false;
        }
        let fetched = self.debug_files.fetch(&saved.path, &self.console, cancel);
        self.succeeded(fetched)
    }

    /// Names the profile from the debug files that have come for it, or for an earlier one. True if its file has changed.
    fn apply_debug_files(&self, saved: &mut Saved) -> bool {
        let Some(locator) = self.debug_files.received().filter(|_| saved.path.is_file()) else {
            return false;
        };
        self.succeeded(self.rename(saved, Renamer::new(locator, None).only_from_folders(true)))
    }

    fn succeeded(&self, step: Result<bool>) -> bool {
        step.unwrap_or_else(|cause| {
            self.console.say(&format!("cannot use the debug files: {cause:#}"));
            false
        })
    }

    /// Rewrites the file if `renamer` has better names for it, and returns whether it had.
    fn rename(&self, saved: &mut Saved, mut renamer: Renamer) -> Result<bool> {
        match self.origin {
            #[cfg(target_os = "linux")]
            ProfileOrigin::ThisMachine { gzip } if is_perf_data(&saved.path) => {
                let mut profile = files::read(&saved.path)?;
                renamer.rename(&mut profile);
                let write =
                    |file: &std::fs::File| calor_record::write_profile(file, &saved.path, &profile, gzip);
                calor_output::replace(&saved.path, write)
                    .map_err(|cause| outputs::failure(&saved.path, &cause))?;
            }
            _ => symbolize::rewrite(&saved.path, &saved.path, &mut renamer)?,
        }
        if renamer.improved.is_empty() {
            return Ok(false);
        }
        saved.digest = None;
        saved.profile = None;
        saved.digest(&self.locator)?;
        Ok(true)
    }

    /// Writes the page and the summary, as far as they are wanted.
    pub fn present(&self, saved: &mut Saved) -> Result<()> {
        self.write_page(saved)?;
        if !self.presentation.summary {
            return Ok(());
        }
        let (path, page) = (saved.path.clone(), saved.page.clone());
        let digest = saved.digest(&self.locator)?;
        digest.account.notes.retain(|note| !self.said.contains(note));
        for note in &mut digest.account.notes {
            if let Some((_, hint)) = self.hints.iter().find(|(hinted, _)| hinted == note) {
                note.text = format!("{note} {hint}");
            }
        }
        let mut text = Vec::new();
        summary::write(&mut text, digest, &path, page.as_ref().map(Output::path))?;
        self.console.put(&text);
        Ok(())
    }

    pub fn write_page(&self, saved: &mut Saved) -> Result<()> {
        let Some(page) = saved.page.clone() else { return Ok(()) };
        if saved.profile.is_none() && files::open(&saved.path)?.format == calor_formats::InputFormat::Calor {
            return page::write_of_file(&page, &saved.path);
        }
        let path = saved.path.clone();
        page::write_of_profile(&page, &path, saved.profile(&self.locator)?)
    }
}
