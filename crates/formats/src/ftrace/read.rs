use super::line::{self, Line, Mark};
use crate::builder::{Builder, sample};
use crate::error::check_limit;
use crate::limits::{MAX_NAMES, MAX_ROWS};
use crate::lines::{self, quote_line};
use crate::warning::FormatWarning;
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

/// How many lines of each kind were left out.
#[derive(Default)]
struct LeftOut {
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
    left_out: LeftOut,
}

/// Reads a trace.
pub fn read(input: impl Read, detail: Detail) -> Result<Profile, Error> {
    let mut builder = Builder::new("ftrace", detail);
    let event = builder.event("slice-time", Unit::Nanoseconds)?;
    let module = builder.profile.modules.intern(Module::bare(ModuleKind::Program, "[trace]"));
    let (names, tracks, spans, span, left_out) = Default::default();
    let mut reader = Reader { builder, event, module, names, tracks, spans, span, left_out };
    // A capture that is cut short ends in part of a line. Any other bad line is an error.
    let mut broken = None;
    lines::for_each(input, |number, text| {
        let text = text.trim();
        if text == "# the capture stopped at its size limit" {
            reader.builder.note(FormatWarning::CaptureStoppedEarly);
            return Ok(());
        }
        let parsed = line::parse(text);
        if text.is_empty() || text == "TRACE:" || text.starts_with('#') && parsed.is_none() {
            return Ok(());
        }
        if let Some((number, problem)) = broken.take() {
            return Err(Error::Line(number, problem));
        }
        let Some(line) = parsed else {
            broken = Some((number, quote_line("expected a thread, a CPU, a time and an event", text)));
            return Ok(());
        };
        match line.payload.map_or(Ok(None), line::mark) {
            Ok(Some((pid, mark))) => reader.take(&line, line.pid.or(pid).unwrap_or(line.tid), mark)?,
            Ok(None) => reader.left_out.other_events += 1,
            Err(problem) => broken = Some((number, quote_line(problem, text))),
        }
        Ok(())
    })?;
    if let Some((number, problem)) = broken {
        reader.builder.note_damage(FormatWarning::BrokenLastLine { number, problem });
    }
    reader.finish()
}

impl Reader {
    fn take(&mut self, line: &Line<'_>, pid: u32, mark: Mark) -> Result<(), Error> {
        let (time, thread) = (line.time, self.builder.thread(pid, line.tid, line.thread, ""));
        self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        check_limit(self.builder.profile.threads.len(), MAX_NAMES, "threads")?;
        match mark {
            Mark::Begin(name) => {
                self.tracks.entry(line.tid).or_insert(Track { thread, slices: Vec::new(), since: time });
                self.charge_innermost(line.tid, time)?;
                let function = self.builder.function(self.module, &name);
                let frame = self.builder.frame_of(function, 0)?;
                let Some(track) = self.tracks.get_mut(&line.tid) else { return Ok(()) };
                // A thread that is renamed within a slice keeps that slice's lane.
                let caller = track.slices.last().map(|&(_, stack)| stack);
                track.thread = if caller.is_some() { track.thread } else { thread };
                let stack = self.builder.profile.stacks.intern(StackNode { caller, frame });
                track.slices.push((self.builder.profile.markers.len(), stack));
                check_limit(track.slices.len(), MAX_STACK_DEPTH, "slices within one another")?;
                let thread = track.thread;
                self.add(thread, &name, time, MarkerKind::Slice { duration: 0 })?;
            }
            Mark::End => {
                self.charge_innermost(line.tid, time)?;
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
                if self.spans.get(&key).is_some_and(VecDeque::is_empty) {
                    self.spans.remove(&key);
                }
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
        check_limit(self.builder.profile.markers.len(), MAX_ROWS, "markers")?;
        Ok(name)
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
            _ => self.left_out.never_begun += 1,
        }
    }

    /// Gives the thread's time up to now to its innermost slice.
    fn charge_innermost(&mut self, tid: u32, now: u64) -> Result<(), Error> {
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
            self.charge_innermost(tid, last)?;
        }
        let slices = self.tracks.values().flat_map(|track| track.slices.iter().map(|&(marker, _)| marker));
        let open: Vec<_> = slices.chain(self.spans.values().flatten().copied()).collect();
        for &marker in &open {
            self.close(Some(marker), last);
        }

        let profile = &mut self.builder.profile;
        (profile.run.start_ns, profile.run.duration_ns) = (first, last - first);
        profile.run.clock = Some("boottime".into());
        if !open.is_empty() {
            self.builder.note(FormatWarning::OpenSpans(open.len() as u64));
        }
        if self.left_out.never_begun > 0 {
            self.builder.note(FormatWarning::EndsWithoutBeginning(self.left_out.never_begun));
        }
        if self.left_out.other_events > 0 {
            self.builder.note(FormatWarning::OtherEvents(self.left_out.other_events));
        }
        let mut profile = self.builder.finish();
        profile.samples.sort_by_key(|sample| sample.time);
        Ok(profile)
    }
}
