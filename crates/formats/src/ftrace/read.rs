use super::line::{self, Line, Mark};
use crate::builder::{Builder, sample};
use crate::error::within;
use crate::limits::{MAX_NAMES, MAX_ROWS};
use crate::lines::{self, complaint};
use crate::{Detail, Error};
use calor_profile::{
    EventId, MAX_STACK_DEPTH, Marker, MarkerKind, Module, ModuleId, ModuleKind, Profile, Sample, StackEnd,
    StackId, StackNode, ThreadId, Unit,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::sync::Arc;

/// The open slices of a thread, from the outermost: each one's marker and stack.
struct Track {
    thread: ThreadId,
    slices: Vec<(usize, StackId)>,
    /// When its innermost slice last changed.
    since: u64,
}

/// What does not add up, and is worth a note.
#[derive(Default)]
struct Oddities {
    never_begun: u64,
    other_events: u64,
}

struct Reader {
    builder: Builder,
    event: EventId,
    module: ModuleId,
    names: FxHashSet<Arc<str>>,
    tracks: BTreeMap<u32, Track>,
    /// The markers of open async spans, by process, name and task.
    spans: FxHashMap<(u32, Arc<str>, i64), VecDeque<usize>>,
    span: Option<(u64, u64)>,
    oddities: Oddities,
}

/// Reads a trace.
pub fn read(input: impl Read, detail: Detail) -> Result<Profile, Error> {
    let mut builder = Builder::new("ftrace", detail);
    let event = builder.event("slice-time", Unit::Nanoseconds)?;
    let module = builder.profile.modules.intern(Module::bare(ModuleKind::Program, "[trace]"));
    let (names, tracks, spans, span, oddities) = Default::default();
    let mut reader = Reader { builder, event, module, names, tracks, spans, span, oddities };
    // A capture that is cut short ends in part of a line. Any other bad line is an error.
    let mut broken = None;
    lines::for_each(input, |number, text| {
        let text = text.trim();
        if text == "# the capture stopped at its size limit" {
            reader.builder.profile.account.note("The capture stopped early, at its size limit.");
        } else if !(text.is_empty()
            || text == "TRACE:"
            || text.starts_with('#') && line::parse(text).is_none())
        {
            if let Some((number, problem)) = broken.take() {
                return Err(Error::Line(number, problem));
            }
            let parsed = line::parse(text).ok_or("expected a thread, a CPU, a time and an event");
            match parsed.and_then(|line| Ok((line.payload.map(line::mark).transpose()?.flatten(), line))) {
                Ok((Some((pid, mark)), line)) => {
                    reader.take(&line, line.pid.or(pid).unwrap_or(line.tid), mark)?
                }
                Ok((None, _)) => reader.oddities.other_events += 1,
                Err(problem) => broken = Some((number, complaint(problem, text))),
            }
        }
        Ok(())
    })?;
    if let Some((number, problem)) = broken {
        reader
            .builder
            .profile
            .account
            .note_damage(format!("The last line, {number}, is left out: {problem}."));
    }
    reader.finish()
}

impl Reader {
    fn take(&mut self, line: &Line<'_>, pid: u32, mark: Mark) -> Result<(), Error> {
        let (time, thread) = (line.time, self.builder.thread(pid, line.tid, line.thread, ""));
        self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        within(self.builder.profile.threads.len(), MAX_NAMES, "threads")?;
        match mark {
            Mark::Begin(name) => {
                self.tracks.entry(line.tid).or_insert(Track { thread, slices: Vec::new(), since: time });
                self.spend(line.tid, time)?;
                let function = self.builder.function(self.module, &name);
                let frame = self.builder.frame_of(function, 0)?;
                let Some(track) = self.tracks.get_mut(&line.tid) else { return Ok(()) };
                // A thread that is renamed within a slice keeps that slice's lane.
                let caller = track.slices.last().map(|&(_, stack)| stack);
                track.thread = if caller.is_some() { track.thread } else { thread };
                let stack = self.builder.profile.stacks.intern(StackNode { caller, frame });
                track.slices.push((self.builder.profile.markers.len(), stack));
                within(track.slices.len(), MAX_STACK_DEPTH, "slices within one another")?;
                let thread = track.thread;
                self.add(thread, &name, time, MarkerKind::Slice { duration: 0 })?;
            }
            Mark::End => {
                self.spend(line.tid, time)?;
                let open = self.tracks.get_mut(&line.tid).and_then(|track| track.slices.pop());
                self.close(open.map(|(marker, _)| marker), time);
            }
            Mark::Start(name, task) => {
                let marker = self.builder.profile.markers.len();
                let name = self.add(thread, &name, time, MarkerKind::Async { duration: 0, task })?;
                self.spans.entry((pid, name, task)).or_default().push_back(marker);
            }
            Mark::Finish(name, task) => {
                let key = (pid, name.into(), task);
                let open = self.spans.get_mut(&key).and_then(VecDeque::pop_front);
                self.spans.get(&key).is_some_and(VecDeque::is_empty).then(|| self.spans.remove(&key));
                self.close(open, time);
            }
            Mark::Count(name, value) => _ = self.add(thread, &name, time, MarkerKind::Counter { value })?,
        }
        Ok(())
    }

    fn add(&mut self, thread: ThreadId, name: &str, time: u64, kind: MarkerKind) -> Result<Arc<str>, Error> {
        let name: Arc<str> = self.names.get(name).cloned().unwrap_or_else(|| name.into());
        self.names.insert(name.clone());
        self.builder.profile.markers.push(Marker { thread, name: name.clone(), time, kind });
        within(self.builder.profile.markers.len(), MAX_ROWS, "markers").map(|()| name)
    }

    fn close(&mut self, marker: Option<usize>, time: u64) {
        match marker.map(|index| &mut self.builder.profile.markers[index]) {
            Some(Marker {
                time: start,
                kind: MarkerKind::Slice { duration } | MarkerKind::Async { duration, .. },
                ..
            }) => {
                *duration = time.saturating_sub(*start);
            }
            _ => self.oddities.never_begun += 1,
        }
    }

    /// Gives the thread's time up to now to its innermost slice.
    fn spend(&mut self, tid: u32, now: u64) -> Result<(), Error> {
        let Some(track) = self.tracks.get_mut(&tid) else { return Ok(()) };
        let time = track.since;
        track.since = now.max(time);
        match track.slices.last() {
            Some(&(_, stack)) if now > time => self.builder.add(Sample {
                time,
                end: StackEnd::Root,
                ..sample(self.event, track.thread, stack, now - time)
            }),
            _ => Ok(()),
        }
    }

    fn finish(mut self) -> Result<Profile, Error> {
        let (first, last) = self.span.unwrap_or_default();
        for tid in self.tracks.keys().copied().collect::<Vec<_>>() {
            self.spend(tid, last)?;
        }
        let slices = self.tracks.values().flat_map(|track| track.slices.iter().map(|&(marker, _)| marker));
        let open: Vec<_> = slices.chain(self.spans.values().flatten().copied()).collect();
        open.iter().for_each(|&marker| self.close(Some(marker), last));

        let profile = &mut self.builder.profile;
        (profile.run.start_ns, profile.run.duration_ns) = (first, last - first);
        profile.run.clock = Some("boottime".into());
        for (count, what) in [
            (open.len() as u64, "Slices and spans that had not ended are shown up to the last marker"),
            (self.oddities.never_begun, "Ends whose beginning is not in the trace are left out"),
            (self.oddities.other_events, "Events that are not markers are left out"),
        ] {
            (count > 0).then(|| profile.account.note(format!("{what}: {count}.")));
        }
        let mut profile = self.builder.finish();
        profile.samples.sort_by_key(|sample| sample.time);
        Ok(profile)
    }
}
