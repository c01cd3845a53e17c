//! The writer thread, which waits for debug information and for the disk so that the recorder never does.

use crate::processes::SharedLog;
use crate::sink::{SavedProfile, SegmentSink};
use crate::{Message, Update};
use calor_binary::RunningKernel;
use calor_profile::{Account, Note, Profile};
use calor_resolve::{Namer, NewFrames, UnnamedSegment};
use calor_target::{OrderError, Reply, SavePath, StopReason};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender};

/// How much work may wait: about half a minute's.
pub(crate) const QUEUE: usize = 512;

pub(crate) enum Work {
    /// Names these frames ahead of their segment.
    Name(NewFrames),
    /// The next segment. It goes to the sink if a profile is open, and closes that if its run is finished.
    Segment(Box<UnnamedSegment>),
    /// More for the next segment, from an engine that names its own samples.
    Include(Receiver<Profile>),
    /// Opens a profile.
    BeginProfile,
    /// Has the sink save its window. A trigger signal wants no reply.
    Save(Option<SavePath>, Option<Reply>),
    /// Answers an order, now that the sink has all that came before it.
    Confirm(Reply),
    /// The recording's last segment.
    Finish(Box<UnnamedSegment>, StopReason),
}

/// What the session needs to know of the sink while it runs.
#[derive(Default)]
pub(crate) struct SinkProgress {
    size: AtomicU64,
    /// How many profiles have been opened.
    profiles: AtomicU64,
}

impl SinkProgress {
    /// The size of the file of the profile with this number, from 1. It is 0 until the writer has got to it.
    pub fn size_of(&self, profile: u64) -> u64 {
        if self.profiles.load(Ordering::Acquire) == profile { self.size.load(Ordering::Relaxed) } else { 0 }
    }
}

pub(crate) struct Writer<'a> {
    pub sink: &'a mut dyn SegmentSink,
    pub progress: &'a SinkProgress,
    pub messages: Sender<Message>,
    pub processes: Option<Arc<SharedLog>>,
    /// The notes that hold for the whole recording. Each profile begins with them.
    pub standing_notes: Vec<Note>,
    /// For a raw recording, which has no segments: the run, the account and the gaps, to be put at its end.
    pub raw_trailer: Option<&'a mut Profile>,
}

/// Where the recording stands between its profiles.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Closed,
    BeforeFirstSegment,
    Open,
}

/// Waits for the part, and adds it to the segment.
fn with_part(mut segment: Profile, part: Option<Receiver<Profile>>) -> Profile {
    if let Some(part) = part.and_then(|part| part.recv().ok()) {
        segment.absorb(&part);
        segment.account.add(&part.account);
    }
    segment
}

impl Writer<'_> {
    /// Names segments and gives them to the sink, until there are no more or the sink fails. Returns the profile
    /// that the end of the recording has completed.
    pub fn run(mut self, queue: Receiver<Work>, kernel_frames: bool) -> io::Result<Option<SavedProfile>> {
        let kallsyms =
            if kernel_frames { Some(crate::thread("kallsyms").spawn(RunningKernel::load)?) } else { None };
        let mut namer =
            Namer::new(move || kallsyms.and_then(|thread| thread.join().ok()).unwrap_or_default());
        let (mut phase, mut last) = (Phase::Closed, None);
        let mut included = None;
        for work in queue {
            match work {
                Work::Name(frames) => namer.extend(frames),
                Work::Include(part) => included = Some(part),
                Work::BeginProfile => {
                    phase = Phase::BeforeFirstSegment;
                    self.progress.size.store(0, Ordering::Relaxed);
                    self.progress.profiles.fetch_add(1, Ordering::Release);
                }
                Work::Segment(segment) => {
                    if let Some(saved) =
                        self.add(with_part(namer.complete(*segment), included.take()), &mut phase)?
                    {
                        self.messages.send(Message::Update(Update::Saved(saved))).ok();
                    }
                }
                Work::Save(path, reply) => self.save(path.as_ref(), reply)?,
                Work::Confirm(reply) => reply.send(Ok(())).unwrap_or_default(),
                Work::Finish(segment, reason) => {
                    let saved = self.add(with_part(namer.complete(*segment), included.take()), &mut phase)?;
                    last = self.sink.finish(reason)?.or(saved);
                }
            }
        }
        // Freeing parsed DWARF takes longer than all the rest that the user waits for at the end.
        std::mem::forget(namer);
        Ok(last)
    }

    fn add(&mut self, mut segment: Profile, phase: &mut Phase) -> io::Result<Option<SavedProfile>> {
        if let Some(processes) = &self.processes {
            processes.add_rows(&mut segment);
        }
        calor_output::redact(&mut segment);
        log::debug!(target: "Record", "a segment of {} samples and {} frames", segment.samples.len(), segment.frames.len());
        if *phase != Phase::Open {
            // A file that is mapped between two profiles is noted only then.
            let mut standing =
                Account { notes: std::mem::take(&mut self.standing_notes), ..Account::default() };
            for note in std::mem::take(&mut segment.account.notes) {
                standing.note(note);
            }
            self.standing_notes = standing.notes;
            if *phase == Phase::Closed {
                return Ok(None);
            }
            segment.account.notes.clone_from(&self.standing_notes);
        }
        *phase = if segment.run.finished { Phase::Closed } else { Phase::Open };
        let saved = self.sink.add(&segment)?;
        self.progress.size.store(self.sink.size(), Ordering::Relaxed);
        if let Some(trailer) = &mut self.raw_trailer {
            trailer.absorb_gaps(&segment);
            trailer.account.add(&segment.account);
            if segment.run.finished {
                segment.gaps.clear();
                segment.absorb_gaps(trailer);
                segment.account = std::mem::take(&mut trailer.account);
                **trailer = segment;
            }
        }
        Ok(saved)
    }

    /// A failure goes to whoever gave the order. With no one to tell, it ends the recording.
    fn save(&mut self, path: Option<&SavePath>, reply: Option<Reply>) -> io::Result<()> {
        let result = self.sink.save(path).map(|saved| {
            self.messages.send(Message::Update(Update::Saved(saved))).ok();
        });
        match reply {
            Some(reply) => self.messages.send(Message::Reply(reply, result)).unwrap_or_default(),
            None => result.map_err(|cause: OrderError| io::Error::other(cause))?,
        }
        Ok(())
    }
}
