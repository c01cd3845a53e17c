//! Where a recording's profiles go, and the sink that takes them there.

use crate::commands::ending::{numbered, unused_temporary_name};
use crate::commands::push::PushPlan;
use crate::console::Console;
use crate::files::cannot_write;
use crate::files::outputs::{Guard, Outputs};
use crate::target::refuse_redirected;
use anyhow::{Context, Result, ensure};
use calor_analysis::Digest;
use calor_fleet::outbox;
use calor_output::{FileKind, Output};
use calor_profile::Profile;
use calor_record::Clock;
use calor_record::sink::{
    FileSink, Folder, FolderEvent, FolderSink, NumberedFiles, Observed, RawSink, SegmentObserver,
    SegmentSink, SeriesSink, WindowFiles, WindowSink,
};
use calor_target::SavePath;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

pub struct FilePlan {
    pub destination: Destination,
    /// The file, the stem of numbered files, or the folder.
    pub path: PathBuf,
    pub page: Option<PathBuf>,
    pub force: bool,
    pub gzip: bool,
    /// The command, whose inputs are never replaced.
    pub command: Vec<OsString>,
    pub push: Option<PushPlan>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// One file.
    File(Unwinding),
    /// A numbered file for each profile.
    Series,
    /// A file for each interval.
    Folder { interval: Duration, limit: u64, max_file_size: Option<u64> },
    /// A file of the last seconds, on request.
    Window { length: Duration, is_numbered: bool },
}

/// When stacks are unwound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unwinding {
    Live,
    /// From a temporary raw file.
    AtTheEnd,
    /// Each time that the raw file is read.
    WhenRead,
}

/// The files that are reserved for as long as the recording lasts.
#[derive(Default)]
pub struct Reserved {
    /// The one file of [`Destination::File`].
    pub profile: Option<Output>,
    /// The page, unless each profile gets a numbered one.
    pub page: Option<Output>,
    /// The file that takes stack bytes.
    pub raw: Option<Output>,
    pub folder: Option<Folder>,
    /// The totals of each profile that was written as it was recorded, in order.
    pub digests: Option<Receiver<Digest>>,
}

impl FilePlan {
    pub fn guard(&self) -> Guard<'_> {
        Guard { force: self.force, command: &self.command }
    }

    fn is_numbered(&self) -> bool {
        matches!(self.destination, Destination::Series | Destination::Window { is_numbered: true, .. })
    }

    /// Fails if the files could not be reserved, and leaves nothing.
    pub fn check(&self) -> Result<()> {
        for path in [&self.path].into_iter().chain(&self.page) {
            refuse_redirected(path, &self.command)?;
        }
        if let Destination::Folder { .. } = self.destination {
            ensure!(self.path.is_dir() || !self.path.exists(), "with --every, -o names a folder");
            self.page.as_ref().map_or(Ok(()), |page| self.guard().check(page, FileKind::Page))
        } else if self.is_numbered() {
            let page = self.page.as_ref().map(|page| numbered(page, 1));
            Outputs::check(&numbered(&self.path, 1), page.as_deref(), self.guard())
        } else {
            Outputs::check(&self.path, self.page.as_deref(), self.guard())
        }
    }

    /// `clock` is that of the samples.
    pub fn open(&self, clock: Clock, console: &Console) -> Result<(Box<dyn SegmentSink>, Reserved)> {
        let mut reserved = Reserved::default();
        if let Some(page) = self.page.as_ref().filter(|_| !self.is_numbered()) {
            reserved.page = Some(self.guard().reserve(page, FileKind::Page)?);
        }
        let sink: Box<dyn SegmentSink> = match self.destination {
            Destination::File(unwinding) => self.open_file(unwinding, &mut reserved)?,
            Destination::Series => Box::new(SeriesSink::new(self.numbered_files())),
            Destination::Folder { interval, limit, max_file_size } => {
                let folder = reserved.folder.insert(self.open_folder(limit, console.clone())?);
                Box::new(FolderSink::new(folder.clone(), interval, max_file_size, clock))
            }
            Destination::Window { length, is_numbered } => {
                let files = if is_numbered {
                    WindowFiles::Numbered(self.numbered_files())
                } else {
                    WindowFiles::Fixed(SavePath { path: self.path.clone(), force: self.force })
                };
                // Most of its segments end up in no file, so there are no totals to keep.
                return Ok((Box::new(WindowSink::new(files, length, self.gzip).reserve()?), reserved));
            }
        };
        let (sender, digests) = mpsc::channel();
        reserved.digests = Some(digests);
        Ok((Box::new(Observed { sink, observer: Summaries { digest: Digest::default(), sender } }), reserved))
    }

    fn open_file(&self, unwinding: Unwinding, reserved: &mut Reserved) -> Result<Box<dyn SegmentSink>> {
        // Two spellings of a new file can be compared only now that the page exists.
        let is_page = self.page.as_ref().is_some_and(|page| calor_output::is_same_file(page, &self.path));
        ensure!(!is_page, "-o and --html name the same file");
        let output = self.guard().reserve(&self.path, FileKind::Profile)?;
        reserved.profile = Some(output.clone());
        let raw = match unwinding {
            Unwinding::Live => return Ok(Box::new(FileSink::new(output).with_rescue())),
            Unwinding::AtTheEnd => {
                Output::reserve(&unused_temporary_name(&self.path), FileKind::Other, false)?
            }
            Unwinding::WhenRead => output,
        };
        // If this fails, it must be before the command has started.
        raw.begin_private().with_context(|| cannot_write(raw.path()))?;
        reserved.raw = Some(raw.clone());
        Ok(Box::new(RawSink(raw)))
    }

    fn numbered_files(&self) -> NumberedFiles {
        let stem = self.path.clone();
        NumberedFiles::new(move |number| numbered(&stem, number), self.force)
    }

    /// A profile that is to be pushed is marked before it is begun, so that a killed recorder's is sent too.
    fn open_folder(&self, limit: u64, console: Console) -> Result<Folder> {
        let labels = self.push.as_ref().map(|push| push.labels.clone());
        let watcher = move |event, profile: &Path| {
            match (event, &labels) {
                (FolderEvent::Begins, Some(labels)) => outbox::add(profile, labels)?,
                (FolderEvent::Deleted, _) if outbox::remove(profile) => {
                    let name = profile.display();
                    console.say(&format!("--folder-limit is reached: {name} is deleted, and was never sent"));
                }
                _ => {}
            }
            Ok(())
        };
        Folder::open(&self.path, limit, watcher).with_context(|| cannot_write(&self.path))
    }
}

/// Adds up the segments of each file, so that its summary needs no second reading.
struct Summaries {
    digest: Digest,
    sender: Sender<Digest>,
}

impl SegmentObserver for Summaries {
    fn observe(&mut self, segment: &Profile, is_saved: bool) -> io::Result<()> {
        self.digest.add(segment);
        if is_saved {
            self.sender.send(std::mem::take(&mut self.digest)).ok();
        }
        Ok(())
    }
}
