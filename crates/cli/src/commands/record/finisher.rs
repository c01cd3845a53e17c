//! Takes each profile that a sink has saved through the [ending](crate::commands::ending).

use super::destination::{Destination, FilePlan, Reserved, Unwinding};
use super::latest::LatestProfiles;
use crate::commands::ending::{Cancel, Ending, Saved, numbered};
use crate::commands::push;
use crate::files::server::counted;
use crate::files::{self, cannot_write};
use crate::hints;
use anyhow::{Context, Result};
use calor_analysis::Digest;
use calor_fleet::{PushEvent, PushWorker, outbox};
use calor_formats::Detail;
use calor_output::{FileKind, Output, is_perf_data};
use calor_profile::Note;
use calor_record::sink::SavedProfile;
use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};

/// At the end, this many of the latest profiles that lack names get another try.
const MAX_REVISITS: usize = 100;

pub struct Finisher<'a> {
    pub ending: Ending,
    plan: &'a FilePlan,
    reserved: Reserved,
    /// Sends a folder's profiles, for as long as the recording lasts.
    push_worker: Option<PushWorker>,
    revisits: VecDeque<Revisit>,
    /// The profiles whose names have improved since they were handed on.
    renamed: Vec<PathBuf>,
    latest: LatestProfiles,
    /// Whether a folder gets a summary. That comes once, so that a recorder that is left on keeps its log short.
    summarises_folder: bool,
    /// How many profiles have been saved.
    pub count: u64,
    /// Whether something has gone wrong with a profile while the recording went on.
    pub has_failed: bool,
    /// Whether the latest profile has kernel frames, where that is known.
    pub has_kernel_frames: Option<bool>,
}

/// A profile whose names may come only when its program ends, or whose download was cut short.
struct Revisit {
    path: PathBuf,
    /// Its own page, if it has one.
    page: Option<PathBuf>,
}

impl<'a> Finisher<'a> {
    pub fn new(mut ending: Ending, plan: &'a FilePlan, reserved: Reserved) -> Self {
        let summarises_folder = reserved.folder.is_some() && std::mem::take(&mut ending.presentation.summary);
        let mut push_worker = None;
        if let Some(push) = plan.push.as_ref().filter(|_| reserved.folder.is_some()) {
            let console = ending.console.clone();
            let read = |path: &Path| files::read(path).map_err(|cause| format!("{cause:#}"));
            let report = move |event: PushEvent| {
                if event.is_routine() {
                    log::info!(target: "Push", "{event}");
                } else {
                    console.say(&event.to_string());
                }
            };
            push_worker = Some(PushWorker::new(push.target.clone(), &plan.path, read, report));
        }
        Self {
            ending,
            plan,
            reserved,
            push_worker,
            revisits: VecDeque::new(),
            renamed: Vec::new(),
            latest: LatestProfiles::default(),
            summarises_folder,
            count: 0,
            has_failed: false,
            has_kernel_frames: None,
        }
    }

    /// Must wait until the signals are blocked, as they must be in every thread.
    pub fn start_pushing(&mut self) {
        if let Some(worker) = &mut self.push_worker {
            worker.start();
        }
    }

    /// Finishes a profile while the recording goes on, which a failure here does not end.
    pub fn finish_meanwhile(&mut self, profile: SavedProfile, has_ended: &dyn Fn() -> bool) {
        let path = profile.path.clone();
        let finished = self.finish(profile, Cancel::When(has_ended));
        // A folder's limit may have had it deleted first.
        if let Err(error) = finished
            && path.exists()
        {
            self.ending.console.say(&hints::explain(&error));
            self.has_failed = true;
        }
    }

    /// Finishes the last profile, if there is one, and what is left of the earlier ones. Returns its path.
    pub fn finish_all(&mut self, last: Option<SavedProfile>) -> Result<Option<PathBuf>> {
        let revisited = self.revisit();
        let finished = last.map(|last| self.finish(last, Cancel::ByInterrupt)).transpose();
        let presented = self.present_folder();
        if let Some(worker) = self.push_worker.take() {
            worker.finish();
        }
        self.push_renamed();
        let last = finished?;
        presented?;
        let path = last.as_ref().map(|saved| saved.path.clone());
        // Freeing a large profile takes a while, and the process is about to end.
        std::mem::forget(last.and_then(|saved| saved.profile));
        revisited.map(|()| path)
    }

    fn finish(&mut self, profile: SavedProfile, cancel: Cancel<'_>) -> Result<Saved> {
        self.count += 1;
        let mut saved = Saved::new(&profile.path, self.reserved.page.clone());
        saved.digest = self.reserved.digests.as_ref().and_then(|digests| digests.try_recv().ok());
        self.has_kernel_frames = saved.digest.as_ref().map(|digest| digest.run.kernel_frames);
        if self.reserved.folder.is_some() {
            self.latest.add(&profile.path);
        }
        let own_page = match (&self.plan.page, profile.number) {
            (Some(page), Some(number)) => Some(numbered(page, number)),
            // Among numbered windows, one that an order has sent to a file of its own.
            (Some(page), None) if saved.page.is_none() => Some(page.clone()),
            _ => None,
        };
        if let Some(output) = &profile.output {
            self.convert(&mut saved, output)?;
        }
        if let Some(page) = &own_page {
            saved.page = Some(self.plan.guard().reserve(page, FileKind::Page)?);
        }
        let may_improve = self.ending.finish(&mut saved, cancel);
        self.hand_on(&saved.path)?;
        if may_improve? {
            if self.revisits.len() == MAX_REVISITS {
                self.revisits.pop_front();
            }
            self.revisits.push_back(Revisit { path: saved.path.clone(), page: own_page });
        }
        Ok(saved)
    }

    /// Makes the file that was asked for out of the one that was `recorded`.
    fn convert(&self, saved: &mut Saved, recorded: &Output) -> Result<()> {
        let gzip = self.plan.gzip;
        let target = match (self.plan.destination, &self.reserved.profile) {
            (Destination::File(Unwinding::WhenRead), _) => {
                if let Some(digest) = &mut saved.digest {
                    digest.account.note(Note::worded(
                        "The stacks are unwound when the file is read, which needs the same binaries.",
                    ));
                    digest.forget_stack_ends();
                }
                let zipped = if gzip { calor_record::gzip_recording(recorded) } else { Ok(()) };
                return zipped.with_context(|| cannot_write(recorded.path()));
            }
            (Destination::File(Unwinding::AtTheEnd), Some(output)) => output,
            (Destination::File(_) | Destination::Series, _) if is_perf_data(recorded.path()) => recorded,
            _ => return Ok(()),
        };
        let mut profile = files::read_with(recorded.path(), &self.ending.locator, Detail::Samples)?;
        if let Some(mut renamer) =
            saved.digest.as_ref().and_then(|digest| self.ending.late_jit_renamer(digest))
        {
            renamer.rename(&mut profile);
        }
        let write = |file: &File| calor_record::write_profile(file, target.path(), &profile, gzip);
        let is_temporary = target.path() != recorded.path();
        let written = if is_temporary { target.write(write) } else { target.rewrite(write) };
        written.with_context(|| {
            format!("{}; the recording is in {}", cannot_write(target.path()), recorded.path().display())
        })?;
        if is_temporary {
            std::fs::remove_file(recorded.path())?;
        }
        saved.path = target.path().into();
        saved.digest = Some(Digest::of(&profile));
        Ok(())
    }

    /// Lets the folder and the server have a profile, now that it has its names.
    fn hand_on(&self, path: &Path) -> Result<()> {
        if let Some(folder) = &self.reserved.folder {
            folder.note_rewrite(path).with_context(|| cannot_write(path))?;
            if let Some(worker) = &self.push_worker {
                worker.notifier().profile_closed();
            }
        } else if let Some(plan) = &self.plan.push {
            push::send(&[path.into()], &plan.target, &plan.labels)?;
        }
        Ok(())
    }

    fn revisit(&mut self) -> Result<()> {
        for Revisit { path, page } in std::mem::take(&mut self.revisits) {
            let mut saved = Saved::new(&path, None);
            if !self.ending.improve(&mut saved)? {
                continue;
            }
            if let Some(folder) = &self.reserved.folder {
                folder.note_rewrite(&path).with_context(|| cannot_write(&path))?;
            }
            if let Some(page) = page {
                saved.page = Some(self.plan.guard().reserve(&page, FileKind::Page)?);
                self.ending.write_page(&mut saved)?;
            }
            self.ending.console.say(&format!("found more names for {}", path.display()));
            self.renamed.push(path);
        }
        Ok(())
    }

    /// Prints the summary and writes the page of a folder's latest profiles together.
    fn present_folder(&mut self) -> Result<()> {
        let page = self.reserved.page.clone();
        if !self.summarises_folder && page.is_none() {
            return Ok(());
        }
        let detail = if page.is_some() { Detail::Samples } else { Detail::Totals };
        let Some((profile, count)) = self.latest.merge(detail)? else { return Ok(()) };
        if self.summarises_folder && count < self.count {
            self.ending.console.say(&format!("the summary is of the latest {}", counted(count, "profile")));
        }
        self.ending.presentation.summary = self.summarises_folder;
        self.ending.present(&mut Saved { profile: Some(profile), ..Saved::new(&self.plan.path, page) })
    }

    /// Must wait until the push worker has ended. A profile that it has left waiting will be sent as it is now.
    fn push_renamed(&mut self) {
        let Some(plan) = &self.plan.push else { return };
        let waiting = outbox::waiting(&self.plan.path).unwrap_or_default();
        self.renamed.retain(|path| path.exists() && !waiting.contains(path));
        if !self.renamed.is_empty()
            && let Err(cause) = push::send_renamed(&self.renamed, plan)
        {
            self.ending.console.say(&format!("the server has not got the new names: {cause:#}"));
        }
    }
}
