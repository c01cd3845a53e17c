//! Documents into a profile: their times into weights.
//!
//! Samples are put in the order of their times, and each weighs the time until the next. V8 misses ticks and
//! takes extra samples, so counting them would give wrong shares.

use super::document::Document;
use super::tree::Tree;
use crate::builder::{Builder, sample};
use crate::json_values::Number;
use crate::warning::FormatWarning;
use crate::{Detail, Error};
use calor_profile::{Profile, Sample, ThreadId, Unit};

/// The profile of one thread.
pub(crate) struct Track<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a str,
    pub process: &'a str,
    pub document: Document,
}

/// When a profile that has times ran.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TrackSpan {
    thread: ThreadId,
    start: u64,
    end: u64,
}

/// Samples of one node. Times are nanoseconds.
struct Tick {
    /// `None` if the document has lost the node.
    node: Option<usize>,
    time: i128,
    count: u32,
    length: i128,
}

pub(crate) fn convert(format: &str, tracks: &[Track], detail: Detail) -> Result<Profile, Error> {
    let mut builder = Builder::new(format, detail);
    let mut spans = Vec::new();
    for Track { pid, tid, name, process, document } in tracks {
        // Calor's own totals say no more than its nodes do.
        if document.nodes.iter().all(|it| it.own_tag.is_none()) {
            for (tag, time) in &document.totals {
                builder
                    .profile
                    .account
                    .state(tag.label(), time.nanoseconds().clamp(0, u64::MAX.into()) as u64);
            }
        }
        let mut tree = Tree::new(document);
        let ticks = if document.samples.is_empty() { hits(document)? } else { ticks(document, &tree)? };
        let is_timed = ticks.iter().any(|tick| tick.length > 0);
        if ticks.is_empty() && tracks.len() > 1 {
            continue;
        }
        let (event, unit) = if is_timed { ("time", Unit::Nanoseconds) } else { ("samples", Unit::Count) };
        let (event, thread) = (builder.event(event, unit)?, builder.thread(*pid, *tid, name, process));
        let mut span: Option<(u64, u64)> = None;
        for tick in ticks {
            if tick.node.is_some_and(|node| document.nodes[node].is_gap) {
                continue;
            }
            let (stack, end) = match tick.count {
                1 => tree.next_stack(tick.node, &mut builder)?,
                _ => tree.stack(tick.node, &mut builder)?,
            };
            let weight = if is_timed { tick.length } else { tick.count.into() };
            let weight = u64::try_from(weight).map_err(|_| calor_store::Error::Overflow)?;
            let time = tick.time.clamp(0, u64::MAX.into()) as u64;
            builder.add(Sample { time, end, count: tick.count, ..sample(event, thread, stack, weight) })?;
            if is_timed && !document.samples.is_empty() {
                let (start, end) = span.unwrap_or((u64::MAX, 0));
                span = Some((start.min(time), end.max(time.saturating_add(weight))));
            }
        }
        spans.extend(span.map(|(start, end)| TrackSpan { thread, start, end }));
    }
    spans.sort_unstable();
    if spans.windows(2).any(|pair| pair[0].thread == pair[1].thread && pair[1].start < pair[0].end) {
        builder.note(FormatWarning::OverlappingProfiles);
    }
    if let Some(start) = spans.iter().map(|span| span.start).min() {
        let end = spans.iter().map(|span| span.end).max().unwrap_or(start);
        builder.profile.run.start_ns = start;
        builder.profile.run.duration_ns = end - start;
    }
    Ok(builder.finish())
}

/// The start, and the length if the document gives one.
fn bounds(document: &Document) -> (i128, i128) {
    let scale = if document.is_nested { 1e6 } else { 1.0 };
    let [start, end] =
        [document.start, document.end].map(|time| time.map(|time| Number(time.0 * scale).nanoseconds()));
    (start.unwrap_or(0), end.zip(start).map_or(0, |(end, start)| (end - start).max(0)))
}

/// With no list of samples, the time is shared out by the nodes' hit counts.
fn hits(document: &Document) -> Result<Vec<Tick>, Error> {
    if !document.nodes.is_empty()
        && document.nodes.iter().all(|node| node.hits.is_none())
        && document.nodes.len() > 1
    {
        return Err(Error::invalid("the CPU profile has neither samples nor hit counts"));
    }
    let counts = document.nodes.iter().map(|node| node.hits.map_or(0, |hits| hits.0 as u32));
    let (all, (_, length)) = (counts.clone().map(i128::from).sum::<i128>(), bounds(document));
    let length = length.min(u64::MAX.into());
    let mut before = 0;
    let tick = |(node, count): (usize, u32)| {
        let start = length * before / all;
        before += i128::from(count);
        Tick { node: Some(node), time: 0, count, length: length * before / all - start }
    };
    Ok(counts.enumerate().filter(|&(_, count)| count > 0).map(tick).collect())
}

fn ticks(document: &Document, tree: &Tree) -> Result<Vec<Tick>, Error> {
    let Document { samples, deltas, timestamps, .. } = document;
    let (start, length) = bounds(document);
    let given = if deltas.is_empty() { timestamps } else { deltas };
    if !given.is_empty() && given.len() < samples.len() {
        let (samples, times) = (samples.len(), given.len());
        return Err(Error::Invalid(format!("the CPU profile has {samples} samples but only {times} times")));
    }
    let (mut ticks, mut time) = (Vec::with_capacity(samples.len()), start);
    for (index, id) in samples.iter().enumerate() {
        time = match given.get(index) {
            Some(delta) if !deltas.is_empty() => time + delta.nanoseconds(),
            Some(timestamp) => timestamp.nanoseconds(),
            None => start + length * index as i128 / samples.len() as i128,
        };
        ticks.push(Tick { node: tree.position(id.0)?, time, count: 1, length: 0 });
    }
    ticks.sort_by_key(|tick| tick.time);
    let (first, last) = (ticks[0].time, ticks[ticks.len() - 1].time);
    // The old form's end is in whole seconds, and a trace may have none.
    let is_coarse = document.is_nested && !given.is_empty();
    let has_end = length > 0 && start + length >= last && !is_coarse;
    let mut next =
        if has_end { start + length } else { last + (last - first) / (ticks.len() as i128 - 1).max(1) };
    for tick in ticks.iter_mut().rev() {
        tick.length = std::mem::replace(&mut next, tick.time) - tick.time;
    }
    Ok(ticks)
}
