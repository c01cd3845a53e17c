//! A block's columns back into a profile. Nothing in them is trusted.

mod code;
mod columns;
mod legacy;

pub(crate) use columns::Chunks;

use crate::block::Block;
use crate::chunks::{Header, SampleColumn, StoredGap, StoredMarker, StoredProcess, StoredWaitCause, Tag};
use calor_profile::{
    Detail, EventId, Fields, Gap, Marker, NO_CPU, Process, Profile, Sample, StackEnd, StackId, ThreadId,
    Totals, Tracepoint, Unsampled, WaitCause, WaitKind, Waker,
};
use code::RowIds;
use columns::pick;
use std::sync::Arc;

/// The profile in a block, with its gaps in their own table. `None` if the block is not valid.
pub(crate) fn decode_block(block: &Block, version: u32, detail: Detail) -> Option<Profile> {
    decode(&Chunks::split(&block.unpack()?)?, version, detail)
}

pub(crate) fn decode(chunks: &Chunks<'_>, version: u32, detail: Detail) -> Option<Profile> {
    let header: Header = serde_json::from_slice(chunks.bytes(Tag::Header)).ok()?;
    let mut profile =
        Profile { run: header.run.into_owned(), account: header.account.into_owned(), ..Profile::default() };
    let modules: Vec<_> =
        header.modules.into_iter().map(|it| profile.modules.intern(it.into_owned())).collect();
    let ids = Ids {
        events: header.events.into_iter().map(|it| profile.events.intern(it.into_owned())).collect(),
        threads: header.threads.into_iter().map(|it| profile.threads.intern(it.into_owned())).collect(),
        stacks: code::read_code(chunks, &modules, detail, &mut profile)?,
        time_step: header.time_step,
    };

    profile.samples = match detail {
        Detail::Samples => ids.samples(chunks, Tag::Samples)?,
        Detail::Totals | Detail::Functions | Detail::Summary => ids.totals(chunks, Tag::Samples, detail)?,
    };
    if chunks.has(Tag::Branches) {
        profile.branches = ids.samples(chunks, Tag::Branches)?;
    }
    if chunks.has(Tag::Provisional) {
        profile.provisional = ids.samples(chunks, Tag::Provisional)?;
    }
    if detail == Detail::Samples {
        if chunks.has(Tag::SampleFields) {
            add_fields(chunks, &mut profile)?;
        }
        profile.wait_causes = ids.wait_causes(chunks.optional(Tag::WaitCauses)?)?;
        if chunks.has(Tag::WaitKinds) {
            add_wait_kinds(chunks, &mut profile.wait_causes)?;
        }
    }
    profile.markers = ids.markers(chunks.optional(Tag::Markers)?)?;
    profile.gaps = ids.gaps(chunks.optional(Tag::Gaps)?)?;
    for StoredProcess { pid, start, end, parent, command, title } in chunks.optional(Tag::Processes)? {
        let (command, title) = (command.into_iter().map(String::from).collect(), title.map(String::from));
        profile.processes.add(Process { pid, start, end, parent, command, title });
    }
    legacy::upgrade(&mut profile, version);
    Some(profile)
}

/// What the numbers in a segment's rows stand for.
struct Ids {
    events: Vec<EventId>,
    threads: Vec<ThreadId>,
    stacks: RowIds<StackId>,
    time_step: u64,
}

impl Ids {
    fn samples(&self, chunks: &Chunks<'_>, list: Tag) -> Option<Vec<Sample>> {
        let mut samples = Vec::with_capacity(chunks.numbers(list as usize)?.len);
        self.for_each_sample(chunks, list, |sample| samples.push(sample))?;
        Some(samples)
    }

    fn totals(&self, chunks: &Chunks<'_>, list: Tag, detail: Detail) -> Option<Vec<Sample>> {
        let mut totals = Totals::default();
        self.for_each_sample(chunks, list, |sample| {
            totals.add(if detail <= Detail::Functions { Sample { cpu: NO_CPU, ..sample } } else { sample });
        })?;
        Some(totals.into_rows())
    }

    fn for_each_sample(&self, chunks: &Chunks<'_>, list: Tag, mut visit: impl FnMut(Sample)) -> Option<()> {
        let mut times = chunks.numbers(SampleColumn::Time.tag_in(list))?;
        let len = times.len;
        let column = |column: SampleColumn| chunks.exactly(len, column.tag_in(list));
        let mut weights = column(SampleColumn::Weight)?;
        let mut events = column(SampleColumn::Event)?;
        let mut threads = column(SampleColumn::Thread)?;
        let mut stacks = column(SampleColumn::Stack)?;
        let mut cpus = column(SampleColumn::Cpu)?;
        let mut counts = column(SampleColumn::Count)?;
        let mut joins = column(SampleColumn::Joined)?;
        let mut ends = column(SampleColumn::End)?;
        let mut newest_stack = 0u64;
        for _ in 0..len {
            let code = stacks.next()?;
            let mut stack = code / 2;
            if code % 2 == 1 {
                newest_stack = newest_stack.checked_add(stack + 1)?;
                stack = newest_stack;
            }
            visit(Sample {
                time: times.next_sum()?.checked_mul(self.time_step)?,
                weight: weights.next_sum()?,
                event: pick(&self.events, events.next()?)?,
                thread: pick(&self.threads, threads.next()?)?,
                stack: self.stacks.get(stack)?,
                cpu: cpus.next()?.try_into().ok()?,
                count: counts.next()?.try_into().ok()?,
                joined: joins.next()?.try_into().ok()?,
                fields: None,
                end: StackEnd::from_code(ends.next()?),
            });
        }
        Some(())
    }

    fn markers(&self, stored: Vec<StoredMarker<'_>>) -> Option<Vec<Marker>> {
        let mut markers = Vec::with_capacity(stored.len());
        for StoredMarker { thread, name, time, kind } in stored {
            markers.push(Marker { thread: pick(&self.threads, thread)?, name: name.into(), time, kind });
        }
        Some(markers)
    }

    fn gaps(&self, stored: Vec<StoredGap>) -> Option<Vec<Gap>> {
        let mut gaps = Vec::with_capacity(stored.len());
        let mut from = 0u64;
        for gap in stored {
            from = from.wrapping_add_signed(gap.start);
            gaps.push(Gap {
                event: pick(&self.events, gap.event)?,
                thread: pick(&self.threads, gap.thread)?,
                reason: Unsampled::from_code(gap.reason),
                weight: gap.weight,
                from,
                to: from.checked_add(gap.length)?,
                cpu: gap.cpu.wrapping_sub(1),
            });
        }
        Some(gaps)
    }

    fn wait_causes(&self, stored: Vec<StoredWaitCause>) -> Option<Vec<WaitCause>> {
        let mut causes = Vec::with_capacity(stored.len());
        let mut time = 0u64;
        for cause in stored {
            time = time.wrapping_add_signed(cause.time);
            let waker = match cause.waker {
                Some(it) => {
                    Some(Waker { thread: pick(&self.threads, it.thread)?, stack: self.stacks.get(it.stack)? })
                }
                None => None,
            };
            causes.push(WaitCause {
                thread: pick(&self.threads, cause.thread)?,
                time,
                kind: None,
                address: cause.address,
                waker,
            });
        }
        Some(causes)
    }
}

/// A kind that this release does not know counts as none.
fn add_wait_kinds(chunks: &Chunks<'_>, causes: &mut [WaitCause]) -> Option<()> {
    let mut kinds = chunks.exactly(causes.len(), Tag::WaitKinds as usize)?;
    for cause in causes {
        let code = kinds.next()?;
        cause.kind = WaitKind::ALL.into_iter().find(|&kind| kind as u64 + 1 == code);
    }
    Some(())
}

fn add_fields(chunks: &Chunks<'_>, profile: &mut Profile) -> Option<()> {
    let stored: Vec<(String, String)> = chunks.value(Tag::Tracepoints)?;
    let tracepoints: Vec<_> =
        stored.into_iter().map(|(system, format)| Arc::new(Tracepoint { system, format })).collect();
    let mut rows = Vec::new();
    for (number, bytes) in chunks.value::<Vec<(usize, &[u8])>>(Tag::Fields)? {
        rows.push(profile.fields.intern(match number.checked_sub(1) {
            Some(index) => Fields::Raw { tracepoint: tracepoints.get(index)?.clone(), bytes: bytes.into() },
            None => Fields::Printed(std::str::from_utf8(bytes).ok()?.into()),
        }));
    }
    let mut numbers = chunks.exactly(profile.samples.len(), Tag::SampleFields as usize)?;
    for sample in &mut profile.samples {
        if let Some(row) = numbers.next()?.checked_sub(1) {
            sample.fields = Some(pick(&rows, row)?);
        }
    }
    Some(())
}
