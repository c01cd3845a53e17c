use super::frame::{self, FrameLine};
use super::width::{width_of_architecture, width_of_fields, width_of_frame};
use super::{INLINED, header, is_frame, words};
use crate::builder::{Builder, event_unit, sample};
use crate::error::check_limit;
use crate::lines::{self, quote_line};
use crate::warning::{FormatWarning, LastLine};
use crate::{Detail, Error};
use calor_output::KernelWidth;
use calor_profile::{
    EventId, Fields, FieldsId, FrameId, Location, MAX_STACK_DEPTH, ModuleId, NO_CPU, Profile, Sample,
    StackEnd, ThreadId, Unit,
};
use std::io::Read;
use std::ops::Range;

/// Reads the text a line at a time.
pub fn read(input: impl Read, detail: Detail) -> Result<Profile, Error> {
    let mut reader = Reader {
        builder: Builder::new("perf-script", detail),
        keeps_fields: detail == Detail::Samples,
        layout: None,
        open: None,
        last_thread: None,
        last_event: None,
        in_record: false,
        has_chains: false,
        has_modules: false,
        is_after_blank: false,
        width: KernelWidth::Unknown,
        names: String::new(),
        lines: Vec::new(),
        frames: Vec::new(),
        locations: Vec::new(),
    };
    if let Some((number, line)) = lines::for_each_finished(input, |number, line| reader.take(number, line))? {
        reader.take_unfinished(number, &line).map_err(|cause| lines::at(number, cause))?;
    }
    reader.close()?;
    if matches!(reader.layout, Some(Layout::FramesOnly | Layout::Header { has_event: false, .. })) {
        reader.builder.note(FormatWarning::NoEventNamed);
    }
    let mut profile = reader.builder.finish();
    let width = reader.width.max(width_of_architecture(&profile.run.arch));
    calor_output::redact_32_bit_text(&mut profile, width);
    Ok(profile)
}

/// Which fields the first sample has. A later line that lacks one is no sample.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// Call chains with only empty lines between them.
    FramesOnly,
    Header {
        has_time: bool,
        has_event: bool,
    },
}

/// A sample whose frames are still coming.
struct OpenSample {
    event: EventId,
    thread: ThreadId,
    time: u64,
    cpu: u32,
    weight: u64,
    fields: Option<FieldsId>,
    /// Whether its one frame so far is from its header. If a call chain follows, that was the data's address.
    has_header_frame: bool,
    /// The error to give if no frames follow, for a header that any text could pass for.
    error_unless_frames: Option<Error>,
    /// Whether the text stops within its call chain.
    is_cut: bool,
}

/// A frame's line, with its texts as parts of [`Reader::names`].
struct Line {
    address: u64,
    symbol: Range<usize>,
    module: Option<ModuleId>,
    is_inlined: bool,
    /// Whether the line has nothing but the address.
    is_bare: bool,
    file: Range<usize>,
    line: u32,
}

struct Reader {
    builder: Builder,
    keeps_fields: bool,
    layout: Option<Layout>,
    open: Option<OpenSample>,
    last_thread: Option<ThreadId>,
    last_event: Option<(EventId, bool)>,
    /// Whether indented lines belong to something other than a call chain.
    in_record: bool,
    /// Whether any sample so far had a call chain, and whether any frame had a module.
    has_chains: bool,
    has_modules: bool,
    is_after_blank: bool,
    width: KernelWidth,
    names: String,
    /// The frames of the open sample, innermost first.
    lines: Vec<Line>,
    frames: Vec<FrameId>,
    locations: Vec<Location>,
}

impl Reader {
    fn take(&mut self, number: u64, line: &str) -> Result<(), Error> {
        self.is_after_blank = words(line).next().is_none();
        let Some(first) = words(line).next() else {
            return if self.layout == Some(Layout::FramesOnly) { self.close() } else { Ok(()) };
        };
        self.in_record |= line.trim() == "tracing data:";
        // An editor may have turned the spaces before a command's name into a tab.
        if line.starts_with('\t') && !(line.contains(':') && header::parse(line).has_thread_and_time()) {
            if self.in_record {
                return Ok(());
            } else if let Some(frame) = frame::parse(line) {
                return self.take_frame(&frame, line);
            }
        }
        // Source code, registers and instructions have lines of their own under a call chain.
        let is_extra =
            line.starts_with('|') || ["ABI:", "ilen:", "insn:"].iter().any(|it| first.text.starts_with(it));
        let is_branch_stack = first.text.starts_with("0x") && first.text.contains("/0x");
        if self.open.is_some() && (is_extra || is_branch_stack) {
            return Ok(());
        } else if first.text == "#" {
            self.take_comment(line);
            return Ok(());
        } else if let Some((before, record)) = line.split_once("PERF_RECORD_")
            && !header::parse(before).event.is_some_and(is_tracepoint)
        {
            return self.take_record(record);
        }
        let header = header::parse(line);
        if header.time.is_some() {
            return self.take_header(&header, number, line);
        } else if first.text.starts_with('#') {
            return Ok(());
        }
        // Editors, terminals and web pages change or drop the tab before a frame. A line that lacks a field that
        // the samples have is no sample, however it is indented.
        let (is_timed, has_event) = match self.layout {
            Some(Layout::Header { has_time, has_event }) => (has_time, has_event),
            _ => (false, false),
        };
        let is_no_sample = is_timed || has_event && header.event.is_none();
        if self.in_record && is_no_sample && first.start > 0 {
            return Ok(());
        }
        if let Some(frame) = frame::parse(line).filter(|_| is_no_sample && is_frame(line)) {
            return self.take_frame(&frame, line);
        }
        if let Some((source, last)) = frame::parse_source(line).zip(self.lines.last_mut()) {
            (last.file, last.line) = (keep(&mut self.names, source.file), source.line);
            last.is_inlined |= source.is_inlined;
            return Ok(());
        }
        // perf's own spaces end a command's name at column 16, and the address of a sample with no other field at 17.
        match frame::parse(line) {
            Some(frame) if first.start > 0 && (is_timed || first.width > 17) => self.take_frame(&frame, line),
            _ => self.take_header(&header, number, line),
        }
    }

    /// Takes a last line that has no line end. What is left of a name would pass for another name, so the line
    /// counts only if it has all that the lines before it have.
    fn take_unfinished(&mut self, number: u64, line: &str) -> Result<(), Error> {
        let is_in_chain =
            !self.is_after_blank && self.open.as_ref().is_some_and(|open| !open.has_header_frame);
        if line.trim().is_empty() && !is_in_chain || line.starts_with('#') {
            return self.take(number, line);
        }
        let header = header::parse(line);
        let is_header = !is_in_chain || header.has_thread_and_time();
        let frame = if is_header { frame::after_event(header.rest, false) } else { frame::parse(line) };
        let has_module = frame.is_some_and(|frame| frame.module.starts_with(['/', '[']));
        let is_source = is_in_chain && frame::parse_source(line).is_some();
        let outcome = if is_header && self.has_chains {
            LastLine::SampleLeftOut
        } else if has_module {
            return self.take(number, line);
        } else if !is_header && (self.has_modules && !is_source || line.trim().is_empty()) {
            if let Some(open) = &mut self.open {
                open.is_cut = true;
            }
            LastLine::StackCut
        } else if self.has_modules && !is_source || self.take(number, line).is_err() {
            LastLine::LeftOut
        } else {
            self.builder.note(FormatWarning::UnfinishedLine { number, outcome: LastLine::TakenAsItIs });
            return Ok(());
        };
        self.builder.note_damage(FormatWarning::UnfinishedLine { number, outcome });
        Ok(())
    }

    fn take_comment(&mut self, line: &str) {
        let run = &mut self.builder.profile.run;
        match line.split_once(':').map(|(key, value)| (key.trim_matches(['#', ' ']), value.trim())) {
            Some(("hostname", host)) => run.host = host.into(),
            Some(("os release", kernel)) => run.kernel = kernel.into(),
            Some(("arch", arch)) => run.arch = arch.into(),
            Some(("cmdline", words)) => run.command = words.split(' ').map(String::from).collect(),
            _ => {}
        }
    }

    /// A line that `--show-lost-events` or one of its like adds.
    fn take_record(&mut self, record: &str) -> Result<(), Error> {
        let lost = record.strip_prefix("LOST lost ").and_then(|count| count.trim().parse().ok());
        let account = &mut self.builder.profile.account;
        account.lost_samples = account.lost_samples.saturating_add(lost.unwrap_or(0));
        self.in_record = true;
        self.close()
    }

    fn take_header(&mut self, header: &header::Header, number: u64, line: &str) -> Result<(), Error> {
        self.close()?;
        let wrong = || Error::Line(number, quote_line("neither a sample nor a frame of `perf script`", line));
        let layout = Layout::Header { has_time: header.time.is_some(), has_event: header.event.is_some() };
        match *self.layout.get_or_insert(layout) {
            Layout::FramesOnly => {
                return Err(Error::Line(number, "the frames above belong to no sample".into()));
            }
            first if first != layout => return Err(wrong()),
            _ => {}
        }
        let has_fields = header.event.is_some_and(is_tracepoint);
        let frame = frame::after_event(header.rest, has_fields);
        let fields = if has_fields && self.keeps_fields { frame::fields(header.rest) } else { "" };
        self.width = self.width.max(width_of_fields(fields));
        let is_certain = header.time.is_some()
            || header.event.is_some() && (header.tid.is_some() || header.period.is_some());
        self.open = Some(OpenSample {
            event: self.event(header.event.unwrap_or("samples"), header.period.is_some())?,
            thread: self.thread(header),
            time: header.time.unwrap_or(0),
            cpu: header.cpu.unwrap_or(NO_CPU),
            weight: header.period.unwrap_or(1),
            fields: (!fields.is_empty())
                .then(|| self.builder.profile.fields.intern(Fields::Printed(fields.into()))),
            has_header_frame: frame.is_some(),
            error_unless_frames: (!is_certain).then(wrong),
            is_cut: false,
        });
        self.in_record = false;
        match frame {
            Some(frame) => self.push(&frame),
            None => Ok(()),
        }
    }

    /// Without periods, the weights count samples, whatever the event.
    fn event(&mut self, name: &str, has_period: bool) -> Result<EventId, Error> {
        let events = &self.builder.profile.events;
        let event = match self.last_event.filter(|&(id, had)| had == has_period && events[id].name == name) {
            Some((event, _)) => event,
            None => self.builder.event(name, if has_period { event_unit(name) } else { Unit::Count })?,
        };
        self.last_event = Some((event, has_period));
        Ok(event)
    }

    fn thread(&mut self, header: &header::Header) -> ThreadId {
        let tid = header.tid.unwrap_or(0);
        let pid = header.pid.unwrap_or(tid);
        let same = self.last_thread.filter(|&id| {
            let thread = &self.builder.profile.threads[id];
            (thread.pid, thread.tid, &*thread.name) == (pid, tid, header.comm)
        });
        *self.last_thread.insert(same.unwrap_or_else(|| self.builder.thread(pid, tid, header.comm, "")))
    }

    fn take_frame(&mut self, frame: &FrameLine, line: &str) -> Result<(), Error> {
        match &mut self.open {
            Some(open) if open.has_header_frame => {
                open.has_header_frame = false;
                self.lines.clear();
            }
            Some(_) => {}
            None if *self.layout.get_or_insert(Layout::FramesOnly) == Layout::FramesOnly => {
                let (event, thread) =
                    (self.event("samples", false)?, self.thread(&header::Header::default()));
                self.open = Some(OpenSample {
                    event,
                    thread,
                    time: 0,
                    cpu: NO_CPU,
                    weight: 1,
                    fields: None,
                    has_header_frame: false,
                    error_unless_frames: None,
                    is_cut: false,
                });
            }
            None => return Err(Error::Invalid(quote_line("a frame that belongs to no sample", line))),
        }
        self.has_chains = true;
        self.push(frame)
    }

    fn push(&mut self, frame: &FrameLine) -> Result<(), Error> {
        let is_inlined = frame.module == INLINED;
        let module = (!is_inlined && !frame.module.is_empty()).then(|| self.builder.module(frame.module));
        let kind = module.map(|module| self.builder.profile.modules[module].kind);
        self.width = self.width.max(width_of_frame(frame.address, kind));
        let symbol = keep(&mut self.names, frame.symbol);
        let is_bare = frame.symbol.is_empty() && frame.module.is_empty();
        self.has_modules |= !frame.module.is_empty();
        self.lines.push(Line {
            address: frame.address,
            symbol,
            module,
            is_inlined,
            is_bare,
            file: 0..0,
            line: 0,
        });
        check_limit(self.lines.len(), MAX_STACK_DEPTH, "frames in a stack")
    }

    fn close(&mut self) -> Result<(), Error> {
        let Some(OpenSample {
            event, thread, time, cpu, weight, fields, error_unless_frames, is_cut, ..
        }) = self.open.take()
        else {
            return Ok(());
        };
        if let Some(error_unless_frames) = error_unless_frames.filter(|_| self.lines.is_empty()) {
            return Err(error_unless_frames);
        }
        self.frames.clear();
        // An inlined function has the address of the function that it is in, and comes before it.
        for lines in self.lines.chunk_by(|inner, outer| inner.is_inlined && inner.address == outer.address) {
            let module = lines[lines.len() - 1].module.unwrap_or_else(|| self.builder.module(""));
            self.locations.clear();
            for line in lines.iter().rev() {
                let function = match &self.names[line.symbol.clone()] {
                    "" if line.is_bare => self.builder.bare_address(module, line.address),
                    "" => self.builder.unnamed(module, line.address),
                    symbol => self.builder.function(module, symbol),
                };
                self.locations.push(self.builder.location(
                    function,
                    &self.names[line.file.clone()],
                    line.line,
                ));
            }
            // With no build id an address is of no further use, and leaving it out makes far fewer stacks.
            self.frames.push(self.builder.frame(module, 0, &self.locations)?);
        }
        self.lines.clear();
        self.names.clear();
        let mut end = StackEnd::Unchecked;
        if is_cut {
            self.frames.push(self.builder.cut());
            end = StackEnd::NotInFile;
        }
        let stack = self.builder.stack(self.frames.iter().rev().copied())?;
        self.builder.add(Sample { time, cpu, fields, end, ..sample(event, thread, stack, weight) })
    }
}

fn keep(names: &mut String, text: &str) -> Range<usize> {
    names.push_str(text);
    names.len() - text.len()..names.len()
}

/// Whether a name is like `sched:sched_switch`, and not like `cycles:ppp`.
fn is_tracepoint(event: &str) -> bool {
    event.split(':').nth(1).is_some_and(|part| !part.chars().all(|flag| "ukhIGHpPSDWeb/".contains(flag)))
}
