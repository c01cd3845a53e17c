//! Documents into a profile: their nodes into stacks, and their times into weights.
//!
//! Samples are put in the order of their times, and each weighs the time until the next. V8 misses ticks and
//! takes extra samples, so counting them would give wrong shares.

use super::ROOT;
use super::document::{Document, Node};
use super::values::Number;
use crate::builder::{Builder, sample};
use crate::error::within;
use crate::limits::MAX_NAMES;
use crate::{Detail, Error};
use calor_binary::jit::placed_name;
use calor_profile::{Category, Frame, FrameId, MAX_STACK_DEPTH, Profile, Sample, StackId, StackNode, Unit};
use rustc_hash::FxHashMap;

/// The module of the engine's own nodes and of native functions.
const NO_SCRIPT: &str = "[no script]";
/// ArkTS gives functions with these tags the place of their caller.
const NATIVE_TAGS: [Category; 3] = [Category::Builtin, Category::Napi, Category::ArkUiEngine];

/// The profile of one thread.
pub(crate) struct Track<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a str,
    pub process: &'a str,
    pub document: Document,
}

/// Samples of one node. Times are nanoseconds.
struct Tick {
    node: usize,
    time: i128,
    count: u32,
    length: i128,
}

pub(crate) fn convert(format: &str, tracks: &[Track], detail: Detail) -> Result<Profile, Error> {
    let mut builder = Builder::new(format, detail);
    let places = Places::new(tracks);
    // The thread, the start and the end of each profile that has times.
    let mut spans = Vec::new();
    for Track { pid, tid, name, process, document } in tracks {
        // Calor's own totals say no more than its nodes do.
        for (tag, time) in
            document.totals.iter().filter(|_| document.nodes.iter().all(|it| it.own_tag.is_none()))
        {
            builder.profile.account.state(tag.label(), time.nanoseconds().clamp(0, u64::MAX.into()) as u64);
        }
        let mut tree = Tree::new(document, &places);
        let ticks = if document.samples.is_empty() { hits(document)? } else { ticks(document, &tree)? };
        let is_timed = ticks.iter().any(|tick| tick.length > 0);
        if ticks.is_empty() && tracks.len() > 1 {
            continue;
        }
        let (event, unit) = if is_timed { ("time", Unit::Nanoseconds) } else { ("samples", Unit::Count) };
        let (event, thread) = (builder.event(event, unit)?, builder.thread(*pid, *tid, name, process));
        let mut span: Option<(u64, u64)> = None;
        for tick in ticks.into_iter().filter(|tick| !document.nodes[tick.node].is_gap) {
            let stack = tree.stack(tick.node, &mut builder)?;
            let weight = if is_timed { tick.length } else { tick.count.into() };
            let weight = u64::try_from(weight).map_err(|_| calor_store::Error::Overflow)?;
            let time = tick.time.clamp(0, u64::MAX.into()) as u64;
            builder.add(Sample { time, count: tick.count, ..sample(event, thread, stack, weight) })?;
            if is_timed && !document.samples.is_empty() {
                let (start, end) = span.unwrap_or((u64::MAX, 0));
                span = Some((start.min(time), end.max(time.saturating_add(weight))));
            }
        }
        spans.extend(span.map(|(start, end)| (thread, start, end)));
    }
    spans.sort_unstable();
    if spans.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[1].1 < pair[0].2) {
        let note = "Several profilers ran on one thread at once, so that time is counted once for each.";
        builder.profile.account.note(note);
    }
    if let Some((start, end)) =
        spans.iter().map(|span| span.1).min().zip(spans.iter().map(|span| span.2).max())
    {
        (builder.profile.run.start_ns, builder.profile.run.duration_ns) = (start, end - start);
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
        Tick { node, time: 0, count, length: length * before / all - start }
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
        ticks.push(Tick { node: tree.position(id.id())?, time, count: 1, length: 0 });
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

/// Where each name is defined in each script, or `None` if in more than one place.
struct Places<'a>(FxHashMap<(&'a str, &'a str), Option<(u32, u32)>>);

impl<'a> Places<'a> {
    fn new(tracks: &'a [Track]) -> Self {
        let mut places = FxHashMap::default();
        for node @ Node { call, .. } in tracks.iter().flat_map(|track| &track.document.nodes) {
            let here = Some((call.line, call.column));
            let place = places.entry((&*call.url, node.function().0)).or_insert(here);
            *place = place.filter(|_| *place == here);
        }
        Self(places)
    }

    /// A name that another function of the script does or might have gets the function's place.
    fn name(&self, node: &Node) -> String {
        let (call, (given, tag)) = (&node.call, node.function());
        let name = if given.is_empty() { "(anonymous)" } else { given };
        let is_shared = ["(anonymous)", "anonymous"].contains(&name)
            || self.0[&(&*call.url, given)].is_none() && !tag.is_some_and(|tag| NATIVE_TAGS.contains(&tag));
        if is_shared { placed_name(name, &call.url, call.line, call.column) } else { name.into() }
    }
}

/// Makes the stacks of the nodes that samples ask for.
struct Tree<'a> {
    document: &'a Document,
    places: &'a Places<'a>,
    /// `None` for an id that different functions have.
    positions: FxHashMap<i64, Option<usize>>,
    /// The node that lists each id among its children.
    listed_by: FxHashMap<i64, usize>,
    /// Each node's stack and its depth, once known.
    stacks: Vec<Option<(StackId, usize)>>,
}

impl<'a> Tree<'a> {
    fn new(document: &'a Document, places: &'a Places) -> Self {
        let (mut positions, mut listed_by) = (FxHashMap::default(), FxHashMap::default());
        for (index, node) in document.nodes.iter().enumerate() {
            if let Some(id) = node.id {
                let position = positions.entry(id).or_insert(Some(index));
                *position = position.filter(|&first| document.nodes[first].call == node.call);
            }
            listed_by.extend(node.children.iter().map(|&child| (child, index)));
        }
        Self { document, places, positions, listed_by, stacks: vec![None; document.nodes.len()] }
    }

    fn position(&self, id: i64) -> Result<usize, Error> {
        let found = self.positions.get(&id).ok_or("does not have").and_then(|it| it.ok_or("has twice"));
        found.map_err(|problem| {
            Error::Invalid(format!("the CPU profile refers to node {id}, which it {problem}"))
        })
    }

    /// The position of a node's caller. The root is no frame, and so no caller.
    fn caller(&self, position: usize) -> Result<Option<usize>, Error> {
        let parent = |position: usize| {
            let node = &self.document.nodes[position];
            let known = node.outer.or_else(|| self.listed_by.get(&node.id?).copied());
            // Some writers give the root the parent 0 or -1.
            let linked = node.parent.filter(|id| position > 0 || self.positions.contains_key(id));
            known.map(Ok).or_else(|| linked.map(|id| self.position(id))).transpose()
        };
        match parent(position)? {
            Some(up) if self.document.nodes[up].call.name == ROOT && parent(up)?.is_none() => Ok(None),
            other => Ok(other),
        }
    }

    fn stack(&mut self, position: usize, builder: &mut Builder) -> Result<StackId, Error> {
        let (mut outer, mut missing) = (Some(position), Vec::new());
        loop {
            if let Some((stack, _)) = self.stacks[position] {
                return Ok(stack);
            }
            while let Some(node) = outer.filter(|&node| self.stacks[node].is_none()) {
                missing.push(node);
                if missing.len() > self.stacks.len() {
                    return Err(Error::invalid("the nodes of the CPU profile call each other in a circle"));
                }
                outer = self.caller(node)?;
            }
            let mut known = outer.and_then(|node| self.stacks[node]);
            for node in missing.drain(..).rev() {
                let (caller, depth) =
                    (known.map(|(stack, _)| stack), known.map_or(1, |(_, depth)| depth + 1));
                within(depth, MAX_STACK_DEPTH, "frames in a stack")?;
                let frame = self.frame(&self.document.nodes[node], builder)?;
                known = Some((builder.profile.stacks.intern(StackNode { caller, frame }), depth));
                self.stacks[node] = known;
            }
        }
    }

    fn frame(&self, node: &Node, builder: &mut Builder) -> Result<FrameId, Error> {
        let url = node.call.url.trim_end_matches('/');
        let module = builder.module(if url.is_empty() { NO_SCRIPT } else { url });
        let function = builder.function(module, &self.places.name(node));
        let location = builder.location(function, url, node.call.line);
        within(builder.profile.frames.len(), MAX_NAMES, "frames")?;
        Ok(builder.profile.frames.intern(Frame {
            module,
            offset: 0,
            locations: [location].into(),
            tag: node.function().1,
        }))
    }
}
