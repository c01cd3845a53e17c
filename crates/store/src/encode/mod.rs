//! A profile as columns of small numbers, ordered so that they compress well.

mod code;
mod columns;
mod part;

pub(crate) use columns::Columns;
pub(crate) use part::Part;

use crate::chunks::{
    Header, SampleColumn, StoredGap, StoredMarker, StoredProcess, StoredWaitCause, StoredWaker, Tag,
};
use calor_profile::{Fields, Gap, Id, Process, Run, Sample, StackId, Tracepoint};
use columns::{Numbering, difference};
use std::borrow::Cow;
use std::collections::HashMap;
use std::io;

/// The chunks of a part. It gets all events, threads and modules, and of the larger tables what it uses.
pub(crate) fn encode(part: Part<'_>) -> io::Result<Columns> {
    let rows = || part.samples.iter().chain(part.branches).chain(part.provisional());
    let time_step = if rows().all(|row| row.time % 1000 == 0) { 1000 } else { 1 };
    let mut out = Columns::default();
    out.put_bytes(Tag::Header as usize, &[&serde_json::to_vec(&header(part, time_step))?]);

    let wakers = part.wait_causes.iter().filter_map(|cause| Some(cause.waker?.stack));
    let mut stacks = code::put_stacks(&mut out, part.profile, rows().map(|row| row.stack).chain(wakers))?;
    put_samples(&mut out, Tag::Samples, part.samples, &mut stacks, time_step);
    for (tag, list) in [(Tag::Branches, part.branches), (Tag::Provisional, part.provisional())] {
        if !list.is_empty() {
            put_samples(&mut out, tag, list, &mut stacks, time_step);
        }
    }
    if part.samples.iter().any(|sample| sample.fields.is_some()) {
        put_fields(&mut out, part)?;
    }
    out.put_optional(Tag::Markers, markers(part))?;
    out.put_optional(Tag::Gaps, gaps(part.gaps))?;
    out.put_optional(Tag::WaitCauses, wait_causes(part, &mut stacks))?;
    if part.wait_causes.iter().any(|cause| cause.kind.is_some()) {
        let kinds = part.wait_causes.iter().map(|cause| cause.kind.map_or(0, |kind| kind as u64 + 1));
        out.put_numbers(Tag::WaitKinds as usize, kinds);
    }
    if part.is_last {
        out.put_optional(Tag::Processes, part.profile.processes.iter().map(process).collect())?;
    }
    Ok(out)
}

fn header(Part { profile, is_last, .. }: Part<'_>, time_step: u64) -> Header<'_> {
    Header {
        run: Cow::Owned(Run { finished: profile.run.finished && is_last, ..profile.run.clone() }),
        account: if is_last { Cow::Borrowed(&profile.account) } else { Cow::default() },
        events: profile.events.values().map(Cow::Borrowed).collect(),
        threads: profile.threads.values().map(Cow::Borrowed).collect(),
        modules: profile.modules.values().map(Cow::Borrowed).collect(),
        time_step,
    }
}

fn put_samples(
    out: &mut Columns,
    list: Tag,
    samples: &[Sample],
    stacks: &mut Numbering<StackId>,
    time_step: u64,
) {
    let (tag, rows) = (|column: SampleColumn| column.tag_in(list), || samples.iter());
    out.put_differences(tag(SampleColumn::Time), rows().map(|row| row.time / time_step));
    out.put_differences(tag(SampleColumn::Weight), rows().map(|row| row.weight));
    out.put_numbers(tag(SampleColumn::Event), rows().map(|row| row.event.index() as u64));
    out.put_numbers(tag(SampleColumn::Thread), rows().map(|row| row.thread.index() as u64));
    // A new stack lies a few nodes past the newest one so far. An old one keeps its number, which
    // repeats if the stack is hot.
    let mut newest = 0;
    let codes = rows().map(|row| {
        let stack = stacks.number(row.stack);
        if stack <= newest { stack * 2 } else { (stack - std::mem::replace(&mut newest, stack)) * 2 - 1 }
    });
    out.put_numbers(tag(SampleColumn::Stack), codes);
    out.put_numbers(tag(SampleColumn::Cpu), rows().map(|row| row.cpu.into()));
    out.put_numbers(tag(SampleColumn::Count), rows().map(|row| row.count.into()));
    out.put_numbers(tag(SampleColumn::Joined), rows().map(|row| row.joined.into()));
    out.put_numbers(tag(SampleColumn::End), rows().map(|row| row.end as u64));
}

fn put_fields(out: &mut Columns, Part { profile, samples, .. }: Part<'_>) -> io::Result<()> {
    let mut rows = Numbering::new(profile.fields.len());
    let numbers = samples.iter().map(|sample| sample.fields.map_or(0, |id| rows.number(id) + 1));
    out.put_numbers(Tag::SampleFields as usize, numbers);

    let mut tracepoints: Vec<(&str, &str)> = Vec::new();
    let mut known: HashMap<&Tracepoint, usize> = HashMap::new();
    let mut fields = Vec::with_capacity(rows.used.len());
    for &id in &rows.used {
        fields.push(match &profile.fields[id] {
            Fields::Printed(text) => (0, text.as_bytes()),
            Fields::Raw { tracepoint, bytes } => {
                let number = known.entry(tracepoint).or_insert_with(|| {
                    tracepoints.push((&tracepoint.system, &tracepoint.format));
                    tracepoints.len()
                });
                (*number, &**bytes)
            }
        });
    }
    out.put_value(Tag::Fields, &fields)?;
    out.put_value(Tag::Tracepoints, &tracepoints)
}

fn markers(part: Part<'_>) -> Vec<StoredMarker<'_>> {
    let stored = part.markers.iter().map(|marker| StoredMarker {
        thread: marker.thread.index() as u64,
        name: &marker.name,
        time: marker.time,
        kind: marker.kind,
    });
    stored.collect()
}

fn gaps(gaps: &[Gap]) -> Vec<StoredGap> {
    let mut last_start = 0;
    let stored = gaps.iter().map(|gap| StoredGap {
        event: gap.event.index() as u64,
        thread: gap.thread.index() as u64,
        reason: gap.reason as u64,
        cpu: gap.cpu.wrapping_add(1),
        start: difference(&mut last_start, gap.from),
        length: gap.to - gap.from,
        weight: gap.weight,
    });
    stored.collect()
}

fn wait_causes(part: Part<'_>, stacks: &mut Numbering<StackId>) -> Vec<StoredWaitCause> {
    let mut last_time = 0;
    let stored = part.wait_causes.iter().map(|cause| StoredWaitCause {
        thread: cause.thread.index() as u64,
        time: difference(&mut last_time, cause.time),
        address: cause.address,
        waker: cause.waker.map(|waker| StoredWaker {
            thread: waker.thread.index() as u64,
            stack: stacks.number(waker.stack),
        }),
    });
    stored.collect()
}

fn process(process: &Process) -> StoredProcess<'_> {
    let Process { pid, start, end, parent, .. } = *process;
    let command = process.command.iter().map(String::as_str).collect();
    StoredProcess { pid, start, end, parent, command, title: process.title.as_deref() }
}
