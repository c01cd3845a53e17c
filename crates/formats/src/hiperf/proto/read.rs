use super::{CallStackFrame, CallStackSample, HiperfRecord, MAGIC, RecordBody, SymbolTableFile, VERSION};
use crate::builder::{Builder, event_unit, sample};
use crate::error::check_limit;
use crate::limits::{MAX_NAMES, MAX_RECORD};
use crate::warning::FormatWarning;
use crate::{Detail, Error};
use calor_profile::{EventId, FrameId, Id, Profile, Sample, Synthetic, ThreadId};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{BufReader, Read};

/// The records of a file, one at a time.
pub struct Records<R> {
    input: BufReader<R>,
    buffer: Vec<u8>,
    is_over: bool,
    /// Whether the mark at the end of the file has been read.
    pub is_whole: bool,
}

impl<R: Read> Records<R> {
    /// Checks the magic and the version.
    pub fn new(input: R) -> Result<Self, Error> {
        let input = BufReader::with_capacity(1 << 16, input);
        let mut records = Self { input, buffer: Vec::new(), is_over: false, is_whole: false };
        let head =
            records.bytes(MAGIC.len() + 2)?.and_then(|head| head.strip_prefix(MAGIC)?.first_chunk().copied());
        match head.map(u16::from_le_bytes) {
            Some(VERSION) => Ok(records),
            Some(other) => Err(Error::Invalid(format!("version {other} of hiperf's protobuf is not known"))),
            None => Err(Error::invalid("it is not a protobuf report of hiperf's, or is cut short")),
        }
    }

    /// The next `length` bytes, if there are that many.
    fn bytes(&mut self, length: usize) -> Result<Option<&[u8]>, Error> {
        check_limit(length, MAX_RECORD, "bytes in a record")?;
        self.buffer.clear();
        self.input.by_ref().take(length as u64).read_to_end(&mut self.buffer)?;
        Ok(self.buffer.get(..length))
    }

    fn read(&mut self) -> Result<Option<RecordBody>, Error> {
        while let Some(&length) = self.bytes(4)?.and_then(<[u8]>::first_chunk) {
            let length = u32::from_le_bytes(length) as usize;
            self.is_whole = length == 0;
            let Some(bytes) = self.bytes(length)?.filter(|bytes| !bytes.is_empty()) else { break };
            let damaged = |cause| Error::Invalid(format!("hiperf's protobuf is damaged: {cause}"));
            if let Some(record) = HiperfRecord::decode(bytes).map_err(damaged)?.record {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}

impl<R: Read> Iterator for Records<R> {
    type Item = Result<RecordBody, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = if self.is_over { None } else { self.read().transpose() };
        self.is_over = !matches!(next, Some(Ok(_)));
        next
    }
}

/// Reads a report. One that is cut short gives the samples that it holds.
pub fn read(input: impl Read, detail: Detail) -> Result<Profile, Error> {
    let mut records = Records::new(input)?;
    let (events, threads, files, frames) = Default::default();
    let mut reader = Reader { builder: Builder::new("hiperf-proto", detail), events, threads, files, frames };
    for record in &mut records {
        reader.take(record?)?;
    }
    let mut profile = reader.finish()?;
    if !records.is_whole {
        profile.run.finished = false;
        profile.account.note(FormatWarning::FileCutShort);
    }
    Ok(profile)
}

struct Reader {
    builder: Builder,
    events: Vec<EventId>,
    threads: FxHashMap<u32, ThreadId>,
    files: FxHashMap<u32, SymbolTableFile>,
    /// Frames are named at the end, as a file may follow its samples. `None` stands for an empty stack.
    frames: FxHashMap<Option<CallStackFrame>, FrameId>,
}

impl Reader {
    fn take(&mut self, record: RecordBody) -> Result<(), Error> {
        let builder = &mut self.builder;
        match record {
            RecordBody::Sample(sample) => self.take_sample(&sample)?,
            RecordBody::Statistic(totals) => builder.profile.account.lost_samples = totals.lost(),
            RecordBody::File(file) => {
                self.files.insert(file.id(), file);
            }
            RecordBody::Thread(info) => {
                let thread =
                    builder.thread(info.pid(), info.tid(), &String::from_utf8_lossy(info.name()), "");
                self.threads.insert(info.tid(), thread);
            }
            RecordBody::Info(info) => {
                builder.profile.run.command =
                    info.workload_cmd().split_whitespace().map(String::from).collect();
                let events = info.config_name.iter().map(|name| builder.event(name, event_unit(name)));
                self.events = events.collect::<Result<_, _>>()?;
            }
        }
        let largest = self.files.len().max(self.frames.len()).max(self.builder.profile.threads.len());
        check_limit(largest, MAX_NAMES, "files, frames or threads")
    }

    fn take_sample(&mut self, record: &CallStackSample) -> Result<(), Error> {
        let (event, tid) = (record.config_name_id(), record.tid());
        let unnamed =
            || Error::Invalid(format!("a sample is of event {event}, which the report does not name"));
        let event = *self.events.get(event as usize).ok_or_else(unnamed)?;
        let thread = *self.threads.entry(tid).or_insert_with(|| self.builder.thread(tid, tid, "", ""));
        let frames = &record.call_stack_frame;
        let frames = (0..frames.len().max(1)).rev().map(|index| {
            let frame = frames.get(index).map(|frame| CallStackFrame { loaded_vaddr: None, ..*frame });
            let next = FrameId::at(self.frames.len());
            *self.frames.entry(frame).or_insert(next)
        });
        let stack = self.builder.stack(frames)?;
        self.builder.add(Sample { time: record.time(), ..sample(event, thread, stack, record.event_count()) })
    }

    fn finish(mut self) -> Result<Profile, Error> {
        let mut records: Vec<_> = self.frames.into_iter().collect();
        records.sort_unstable_by_key(|&(_, id)| id);
        let mut frames = Vec::with_capacity(records.len());
        for (record, _) in records {
            let builder = &mut self.builder;
            let frame = match record {
                Some(record) => {
                    let file = record.symbols_file_id.and_then(|id| self.files.get(&id));
                    let module = builder.module(file.map_or("", |file| file.path()));
                    let index = record.function_name_id.and_then(|index| usize::try_from(index).ok());
                    let function = match index.and_then(|index| file?.function_name.get(index)) {
                        Some(name) if !name.is_empty() => builder.function(module, name),
                        _ => builder.unnamed(module, record.symbols_vaddr()),
                    };
                    builder.frame_of(function, record.symbols_vaddr())?
                }
                None => builder.profile.synthetic_frame(Synthetic::NoStack),
            };
            frames.push(builder.profile.frames[frame].clone());
        }
        let mut profile = self.builder.finish();
        profile.set_frames(frames);
        Ok(profile)
    }
}
