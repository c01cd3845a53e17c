//! Applies each record to its process, and sends the stacks on to the resolver.

use super::agents::AgentRing;
use super::blocks::Block;
use super::faults::Stream;
use super::huge_pages::Fault;
use super::installation::LIBRARY_NAME;
use super::process::Process;
use super::report::{Allocated, AsyncCall, Report, SampleId};
use crate::engine::RecordSink;
use calor_heap_agent::protocol::{CONTEXT_CUT, CONTEXT_ROOT};
use calor_heap_agent::ring::{Allocation, Entry, EntryKind, Span};
use calor_heap_agent::sys::SAVED_REGISTERS;
use calor_perf_event::{FileIdentity, Mapping, PerfSample, Task};
use calor_profile::{NO_CPU, StackEnd};
use calor_resolve::{MemoryRegion, Record, Snapshot, UnresolvedSample, UserStack};
use calor_target::proc;
use calor_unwind::{Arch, Registers};
use std::ops::Range;

/// No allocation is larger, and sums of such weights cannot overflow. The program may have scribbled on its ring.
const MAX_WEIGHT: u64 = 1 << 46;
const MAX_MAPS_BYTES: usize = 32 << 20;
/// A larger page, of which there are only reserved ones, counts as this much. The rest of it is unexplained.
const MAX_PAGE_SIZE: u64 = 1 << 30;

/// Where records take effect, apart from their own process.
pub(super) struct Dispatcher<S> {
    pub arch: Arch,
    pub sink: S,
    /// That of the segment in progress.
    pub report: Report,
    pub last_sample: SampleId,
    pub is_paused: bool,
    pub longest_interval: u64,
    /// When a huge page was last touched.
    pub last_huge_fault: u64,
}

/// The text before the first zero.
pub(super) fn unpadded(name: &[u8]) -> String {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn range_of(span: Span) -> Range<u64> {
    span.start..span.start.saturating_add(span.len)
}

fn send_stack(sink: &mut impl RecordSink, id: SampleId, sample: UnresolvedSample<'_>) {
    sink.push(Record::Sample(UnresolvedSample { event: 0, weight: id.0, ..sample }));
}

/// The regions of memory at the start of `payload`, and the rest of it.
fn split_regions<'a>(allocation: &Allocation, payload: &'a [u8]) -> Option<(Vec<MemoryRegion>, &'a [u8])> {
    let (mut copies, rest) = payload.split_at_checked(allocation.regions_len as usize)?;
    let spans_len = (allocation.region_count as usize).checked_mul(size_of::<Span>())?;
    let (spans, rest) = rest.split_at_checked(spans_len)?;
    let mut regions = Vec::with_capacity(allocation.region_count as usize);
    for &[start, len] in spans.as_chunks().0.as_chunks().0 {
        let bytes = copies.split_off(..u64::from_ne_bytes(len) as usize)?;
        regions.push(MemoryRegion { start: u64::from_ne_bytes(start), bytes: bytes.into() });
    }
    Some((regions, rest))
}

impl<S: RecordSink> Dispatcher<S> {
    fn send_stack(&mut self, id: SampleId, sample: UnresolvedSample<'_>) {
        send_stack(&mut self.sink, id, sample);
    }

    /// Takes in the mapping of code.
    pub fn map_code(&mut self, process: &mut Process, task: Task, mapping: Mapping) {
        if mapping.file_path().ends_with(LIBRARY_NAME.as_bytes()) {
            process.agent_code = mapping.start..mapping.end;
        }
        self.sink.push(Record::Map { task, mapping, seen_at: None });
    }

    /// Takes in the oldest entry of an agent's ring. False if there is none.
    pub fn take_entry(&mut self, process: &mut Process, agent: &mut AgentRing, has_ended: bool) -> bool {
        let ring = agent.ring;
        let Some(entry) = ring.peek(has_ended) else { return false };
        process.last_seen = process.last_seen.max(entry.time);
        process.has_news = true;
        let freed = &mut self.report.freed;
        match (entry.kind, entry.contents::<Span>()) {
            (EntryKind::Allocated | EntryKind::Mapped, _) => self.allocate(process, agent, &entry),
            (EntryKind::Freed, Some((span, _))) => process.blocks.free(span.start, entry.time, freed),
            (EntryKind::Unmapped, Some((span, _))) => {
                let range = range_of(span);
                process.known_code.retain(|code| code.end <= range.start || range.end <= code.start);
                process.blocks.unmap(range, entry.time, freed);
            }
            (EntryKind::Executable, Some((span, _))) => self.add_anonymous_code(process, range_of(span)),
            (EntryKind::Maps, _) => {
                self.add_maps(process, agent, entry.contents::<()>().unwrap_or_default().1)
            }
            _ => {}
        }
        if entry.kind != EntryKind::Void {
            process.heap_track.note(entry.time, process.blocks.live_bytes());
        }
        agent.ring.consume(entry.end);
        true
    }

    fn allocate(&mut self, process: &mut Process, agent: &AgentRing, entry: &Entry<'_>) {
        let Some((allocation, payload)) = entry.contents::<Allocation>() else { return };
        let Some((context, payload)) = payload.split_at_checked(allocation.context_len as usize) else {
            return;
        };
        let Some((others, stack)) = split_regions(&allocation, payload) else { return };
        let Allocation { span, weight, interval, thread_name, .. } = allocation;
        if self.is_paused || weight.bytes > MAX_WEIGHT || !(0.0..=MAX_WEIGHT as f64).contains(&weight.blocks)
        {
            return;
        }
        let tid = if agent.has_own_thread_ids { allocation.tid as u32 } else { process.pid };
        let task = Task { pid: process.pid, tid };
        if thread_name[0] != 0
            && agent.has_own_thread_ids
            && process.thread_names.insert(tid, thread_name) != Some(thread_name)
        {
            if tid == process.pid {
                process.name = unpadded(&thread_name);
            }
            self.sink.push(Record::Name { task, name: unpadded(&thread_name), exec: false });
        }

        let mut registers = Registers::default();
        registers.pc = allocation.registers.pc;
        for (number, value) in SAVED_REGISTERS.into_iter().zip(allocation.registers.values) {
            registers.set(number, value);
        }
        // The agent sends no stack when the recorder has stood still.
        let snapshot = Snapshot { others, shortened: stack.is_empty(), ..Snapshot::new(registers, stack) };
        let (sample, time, user) = (self.last_sample.advance(), entry.time, UserStack::Snapshot(snapshot));
        self.send_stack(
            sample,
            UnresolvedSample { task, time, cpu: NO_CPU, user, ..UnresolvedSample::default() },
        );
        self.send_context(sample, task, time, context);

        let (block, freed) = (Block { sample, time, weight }, &mut self.report.freed);
        if entry.kind == EntryKind::Mapped {
            process.blocks.map(range_of(span), block, freed);
        } else {
            process.blocks.note_use(range_of(span));
            process.blocks.allocate(span.start, block, freed);
        }
        self.report.allocated.push(Allocated { sample, weight });
        if weight.bytes != span.len {
            self.longest_interval = self.longest_interval.max(interval.min(MAX_WEIGHT));
        }
    }

    /// Sends the stacks of the async context that an allocation was made under.
    fn send_context(&mut self, allocation: SampleId, task: Task, time: u64, context: &[u8]) {
        let (mut callee, mut frames) = (allocation, Vec::new());
        for word in context.as_chunks().0.iter().copied().map(u64::from_ne_bytes) {
            let end = match word {
                CONTEXT_ROOT => StackEnd::Root,
                CONTEXT_CUT => StackEnd::Other,
                // The sdk gives the last byte of each call, and the resolver takes return addresses for callers.
                _ => {
                    frames.push(word.wrapping_add(u64::from(!frames.is_empty())));
                    continue;
                }
            };
            let (caller, user) =
                (self.last_sample.advance(), UserStack::Walked { frames: std::mem::take(&mut frames), end });
            self.send_stack(
                caller,
                UnresolvedSample { task, time, cpu: NO_CPU, user, ..UnresolvedSample::default() },
            );
            self.report
                .async_calls
                .push(AsyncCall { caller, callee: std::mem::replace(&mut callee, caller) });
        }
    }

    fn add_maps(&mut self, process: &mut Process, agent: &mut AgentRing, part: &[u8]) {
        if !part.is_empty() {
            if agent.maps.len() < MAX_MAPS_BYTES {
                agent.maps.extend(part);
            }
            return;
        }
        let areas = proc::parse_areas(&std::mem::take(&mut agent.maps));
        let task = Task { pid: process.pid, tid: process.pid };
        process.known_code.clear();
        for area in proc::code_areas(&areas) {
            process.known_code.push(area.mapping.start..area.mapping.end);
            self.map_code(process, task, area.mapping.clone());
        }
    }

    /// A JIT changes the protection of its pages over and over, and a program may do so to patch a file's code.
    fn add_anonymous_code(&mut self, process: &mut Process, range: Range<u64>) {
        if process.known_code.iter().rev().any(|code| code.start <= range.start && range.end <= code.end) {
            return;
        }
        let (Range { start, end }, path) = (range.clone(), b"//anon".into());
        let mapping = Mapping { start, end, offset: 0, path, identity: FileIdentity::Unknown };
        process.known_code.push(range);
        self.map_code(process, Task { pid: process.pid, tid: process.pid }, mapping);
    }

    /// Takes in a page fault.
    pub fn take_fault(&mut self, process: &mut Process, stream: Stream, fault: PerfSample<'_>) {
        let base_size = rustix::param::page_size() as u64;
        let size = fault.page_size.clamp(base_size, MAX_PAGE_SIZE);
        if size == base_size && stream == Stream::HugePageStacks {
            return;
        }
        let start = fault.address - fault.address % size;
        if process.agent_code.contains(&fault.ip) {
            process.agent_pages.insert(start);
            return;
        }
        process.last_seen = process.last_seen.max(fault.time);
        process.has_news = true;
        let (thread, pages) =
            (process.faults.entry(fault.task.tid).or_default(), start..start.saturating_add(size));
        let (ip, time) = (fault.ip, fault.time);
        let with_stack = |fault| Fault {
            ip,
            page: pages.clone(),
            sample: calor_perf_data::sample_to_input(self.arch, fault),
        };
        let send = &mut |id, sample: UnresolvedSample<'_>| send_stack(&mut self.sink, id, sample);
        if size > base_size {
            self.last_huge_fault = time;
            let sample = thread.huge.take(stream, with_stack(fault), &mut self.last_sample, send);
            if stream == Stream::Addresses {
                process.resident.touch(pages, sample);
            }
        } else if stream == Stream::Addresses {
            thread.huge.take_ordinary(ip, send);
            let sample = *thread.next_sample.get_or_insert_with(|| self.last_sample.advance());
            process.resident.touch(pages, sample);
        } else if stream == Stream::Stacks {
            let fault = with_stack(fault);
            if let Some(id) = thread.next_sample.take() {
                send(id, fault.sample.clone());
            }
            thread.huge.take_ordinary_stack(fault, send);
        }
    }

    /// Sends the stacks that the huge pages of a process's threads have so far, or those of one thread.
    pub fn flush_huge_faults(&mut self, process: &mut Process, only_tid: Option<u32>) {
        for (&tid, thread) in &mut process.faults {
            if only_tid.is_none_or(|only| only == tid) {
                thread.huge.flush(&mut |id, sample| self.send_stack(id, sample));
            }
        }
    }
}
