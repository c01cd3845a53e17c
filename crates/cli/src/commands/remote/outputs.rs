//! What becomes of a remote result on this machine.

use crate::commands::ending::{Cancel, Ending, Presentation, ProfileOrigin, Saved};
use crate::commands::symbolize;
use crate::console::Console;
use crate::files::outputs::{Guard, Outputs};
use crate::files::{self, DEFAULT_PROFILE, cannot_write};
use crate::text::say;
use anyhow::{Context, Result, ensure};
use calor_formats::{Detail, InputFormat};
use calor_output::{FileKind, Output, ScratchDir, is_perf_data};
use calor_remote::Link;
use calor_resolve::Renamer;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf, absolute};

#[derive(Serialize, Deserialize)]
pub struct RemoteOutputs {
    pub output: Option<PathBuf>,
    pub result: RemoteResult,
}

#[derive(Serialize, Deserialize)]
pub enum RemoteResult {
    /// It is printed, and there is no file.
    Text,
    Counts {
        append: bool,
        #[serde(default)]
        force: bool,
    },
    Profile(ProfileOutputs),
}

#[derive(Serialize, Deserialize)]
pub struct ProfileOutputs {
    pub html: Option<PathBuf>,
    pub report: bool,
    pub quiet: bool,
    /// It holds stack bytes.
    pub is_raw: bool,
    pub libraries: Vec<PathBuf>,
    #[serde(default)]
    pub force: bool,
    /// The files, while this process waits for the result.
    #[serde(skip)]
    pub reserved: Option<Outputs>,
}

impl RemoteOutputs {
    /// Fails if the files cannot be written. With `is_for_later`, the paths hold in any folder.
    pub(super) fn checked(mut self, is_for_later: bool) -> Result<Self> {
        if let (Some(output), &RemoteResult::Counts { append, force }) = (&self.output, &self.result) {
            Output::check(output, FileKind::Counts, force || append)?;
        }
        let mut paths: Vec<&mut PathBuf> = Vec::new();
        if let RemoteResult::Profile(profile) = &mut self.result {
            let output = self.output.get_or_insert(DEFAULT_PROFILE.into());
            ensure!(
                output != "-" && (output.is_file() || !output.exists()),
                "with --remote, -o must be a regular file"
            );
            let reserved = profile.reserve(output)?;
            profile.reserved = (!is_for_later).then_some(reserved);
            paths.extend(profile.html.iter_mut().chain(&mut profile.libraries));
        }
        for path in paths.into_iter().chain(&mut self.output).filter(|_| is_for_later) {
            *path = absolute(&*path)?;
        }
        Ok(self)
    }

    /// What the remote side is to call its file. Calor goes by that for the format.
    pub(super) fn remote_file_name(&self, is_device: bool) -> Option<&'static str> {
        self.output.as_deref().map(|output| match self.result {
            RemoteResult::Profile(_) if is_device || is_perf_data(output) => "perf.data",
            RemoteResult::Profile(_) => DEFAULT_PROFILE,
            _ => "counts.txt",
        })
    }

    /// What is at the output stays there until all of the file has come.
    pub(super) fn fetch(&self, link: &dyn Link, file: &str, is_device: bool) -> Result<()> {
        let Some(output) = &self.output else { return Ok(()) };
        let folder = ScratchDir::new().context("cannot make a temporary folder")?;
        let fetched = folder.path().join("result");
        link.fetch(file, &fetched).context("cannot fetch the result")?;
        match &self.result {
            RemoteResult::Profile(wanted) => wanted.save(&fetched, output, is_device),
            RemoteResult::Text => Ok(()),
            &RemoteResult::Counts { append, force } => {
                let copied = if append {
                    files::open_to_append(output).and_then(|file| copy(&fetched, &file))
                } else {
                    Output::reserve(output, FileKind::Counts, force)?.write(|file| copy(&fetched, file))
                };
                copied.with_context(|| cannot_write(output))?;
                say(&format!("the counts have come to {}", output.display()));
                Ok(())
            }
        }
    }
}

fn copy(from: &Path, mut to: &File) -> io::Result<()> {
    io::copy(&mut File::open(from)?, &mut to).map(drop)
}

impl ProfileOutputs {
    fn reserve(&self, output: &Path) -> Result<Outputs> {
        Outputs::reserve(output, self.html.as_deref(), Guard::without_command(self.force))
    }

    fn save(&self, fetched: &Path, output: &Path, is_device: bool) -> Result<()> {
        let outputs = self.reserved.clone().map_or_else(|| self.reserve(output), Ok)?;
        let locator = files::locator(&self.libraries)?;
        let mut renamer = Renamer::new(locator.clone(), None).only_from_folders(true);
        let is_converted = is_device && !is_perf_data(output) && !self.is_raw;
        let mut saved = Saved::new(output, outputs.page.clone());
        if is_converted {
            let mut profile = files::read_with(fetched, &locator, Detail::Samples)?;
            renamer.rename(&mut profile);
            saved = Saved::write(&outputs, profile)?;
        } else {
            outputs.profile.write(|file| copy(fetched, file)).with_context(|| cannot_write(output))?;
        }
        if !is_converted && locator.has_build_ids() {
            if files::open(output)?.format == InputFormat::Calor {
                symbolize::rewrite(output, output, &mut renamer)?;
            } else if !self.quiet || self.html.is_some() {
                // perf.data stays as it came, and only what is shown of it gets the names.
                let mut profile = files::read_with(output, &locator, Detail::Samples)?;
                renamer.rename(&mut profile);
                saved.profile = Some(profile);
            }
        }
        let origin = if self.is_raw { ProfileOrigin::Raw } else { ProfileOrigin::Elsewhere };
        let presentation = Presentation { summary: !self.quiet, report: self.report };
        Ending::new(Console::Stderr, locator, origin, presentation)
            .finish(&mut saved, Cancel::ByInterrupt)
            .map(drop)
    }
}
