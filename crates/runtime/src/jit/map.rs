//! Which piece of generated code is where.
//!
//! Runtimes use addresses again. Where a log does not say when each piece was loaded, all that may have been at
//! an address are candidates, and the address has a name only if they agree.

use super::Label;
use super::change::Change;
use super::inlined::{InlinedRanges, Inliner};
use calor_binary::BoundedCache;
use calor_profile::Category;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Runtimes do not say when code dies. Past this many pieces, new ones go without a name.
const MAX_PIECES: usize = 2_000_000;
/// What is told of code that is then never loaded is forgotten after this many.
const MAX_AWAITED: usize = 10_000;
/// V8's frames point to the header of an array of bytecodes, and its logs to the first of them.
const BYTECODE_HEADER: u64 = 96;

/// A piece of generated code.
#[derive(Clone, Debug, Default)]
pub struct JitCode {
    /// What the runtime calls it.
    pub label: String,
    /// The file and the line where it begins, if the log gives them apart from the label.
    pub source: Option<(String, u32)>,
    size: u64,
    positions: Vec<(u32, u32)>,
    inlined: OnceCell<InlinedRanges>,
}

/// Where in its script an instruction comes from.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScriptPosition {
    pub offset: u32,
    /// The offset of the code's first instruction, which is where its outermost function begins.
    pub entry_offset: u32,
}

/// The position of an untimed load in its log.
pub(super) type Sequence = u64;

/// The code of one process or isolate at one time.
pub struct CodeMap {
    /// The pieces that are known to have been loaded by now, by their starts. They do not overlap.
    pieces: BTreeMap<u64, Rc<JitCode>>,
    /// The pieces that may have been, by the bits of their size and then by their starts. The first part of the
    /// key bounds how far before an address a piece that holds it can start.
    untimed: BTreeMap<(u32, u64, Sequence), Rc<JitCode>>,
    next_sequence: Sequence,
    /// What has been told of code before its load.
    awaited: BoundedCache<u64, JitCode>,
    inliner: Inliner,
    version: u64,
    has_times: bool,
}

impl Default for CodeMap {
    fn default() -> Self {
        Self {
            pieces: BTreeMap::new(),
            untimed: BTreeMap::new(),
            next_sequence: 0,
            awaited: BoundedCache::new(2 * MAX_AWAITED),
            inliner: Inliner::default(),
            version: 0,
            has_times: false,
        }
    }
}

impl CodeMap {
    /// Takes in a change that is known to have happened by now.
    pub(super) fn apply(&mut self, change: Change) {
        self.has_times = true;
        if let Some((start, code)) = self.loaded_by(change) {
            self.insert(start, code);
        }
    }

    /// Takes in a change that may or may not have happened yet.
    pub(super) fn apply_untimed(&mut self, change: Change) {
        if let Some((start, code)) = self.loaded_by(change)
            && self.untimed.len() < MAX_PIECES
        {
            self.untimed.insert((u64::BITS - code.size.leading_zeros(), start, self.next_sequence), code);
            self.next_sequence += 1;
            self.version += 1;
        }
    }

    /// Whether its log tells when each change happened.
    pub(super) fn has_times(&self) -> bool {
        self.has_times
    }

    /// What [`settle`](Self::settle) takes to cover all untimed changes so far.
    pub(super) fn next_sequence(&self) -> Sequence {
        self.next_sequence
    }

    /// Takes note that the untimed changes before `end` have all happened by now.
    pub(super) fn settle(&mut self, end: Sequence) {
        let mut settled: Vec<_> =
            self.untimed.extract_if(.., |&(_, _, sequence), _| sequence < end).collect();
        settled.sort_unstable_by_key(|&((_, _, sequence), _)| sequence);
        for ((_, start, _), code) in settled {
            self.insert(start, code);
        }
    }

    /// The piece that a change puts in place, and its start.
    fn loaded_by(&mut self, change: Change) -> Option<(u64, Rc<JitCode>)> {
        match change {
            Change::Positions { start, pairs } => {
                let code = JitCode { positions: pairs, ..self.awaited.remove(&start).unwrap_or_default() };
                self.awaited.insert(start, code);
                None
            }
            Change::Source { start, file, line } => {
                let code =
                    JitCode { source: Some((file, line)), ..self.awaited.remove(&start).unwrap_or_default() };
                self.awaited.insert(start, code);
                None
            }
            Change::Load { start, size, label } => {
                let mut code = JitCode { label, size, ..self.awaited.remove(&start).unwrap_or_default() };
                let label = Label::parse(&code.label);
                if label.tag == Some(Category::Interpreted) {
                    self.inliner.add(&label, std::mem::take(&mut code.positions));
                }
                Some((start, code.into()))
            }
            // The old place stays known, since stacks point to it until the collector has updated them.
            Change::Move { from, to } => {
                let latest = self.untimed_from(|_| from, from).max_by_key(|&(sequence, ..)| sequence);
                Some((to, latest.map(|(.., code)| code).or(self.pieces.get(&from))?.clone()))
            }
        }
    }

    fn insert(&mut self, start: u64, code: Rc<JitCode>) {
        let end = start.saturating_add(code.size);
        while let Some((&old_start, old)) = self.pieces.range(..end).next_back()
            && old_start.saturating_add(old.size) > start
        {
            self.pieces.remove(&old_start);
            self.version += 1;
        }
        if start < end && self.pieces.len() < MAX_PIECES {
            self.pieces.insert(start, code);
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self { version: self.version + 1, ..Self::default() };
    }

    /// Changes whenever an address that had a name may have lost it.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The untimed pieces that start at `last` or before, and not before what `first` gives for their greatest size.
    fn untimed_from(
        &self,
        first: impl Fn(u64) -> u64,
        last: u64,
    ) -> impl Iterator<Item = (Sequence, u64, &Rc<JitCode>)> {
        let most_bits = self.untimed.last_key_value().map_or(0, |(&(bits, ..), _)| bits);
        (1..=most_bits).flat_map(move |bits| {
            let range = (bits, first(u64::MAX >> (u64::BITS - bits)), 0)..=(bits, last, Sequence::MAX);
            self.untimed.range(range).map(|(&(_, start, sequence), code)| (sequence, start, code))
        })
    }

    /// The code at an address, and how far into it that is. `None` too if different functions may have been there.
    pub fn find(&self, address: u64) -> Option<(&JitCode, u64)> {
        let certain = self.pieces.range(..=address).next_back().map(|(&start, code)| (start, code));
        let untimed = self.untimed_from(|size| address.saturating_sub(size), address);
        let candidates = certain.into_iter().chain(untimed.map(|(_, start, code)| (start, code)));
        let (start, code) = agreed(candidates.filter(|(start, code)| address - start < code.size))?;
        Some((code, address - start))
    }

    /// The function whose array of bytecodes a frame of V8's interpreter points to.
    pub fn find_bytecode(&self, pointer: u64) -> Option<&JitCode> {
        let last = pointer.saturating_add(BYTECODE_HEADER - 1);
        let certain = self.pieces.range(pointer..=last).next().map(|(&start, _)| start);
        let untimed = self.untimed_from(|_| pointer, last).map(|(_, start, _)| start);
        Some(self.find(certain.into_iter().chain(untimed).min()?)?.0)
    }

    /// The label of the innermost function that was inlined at an offset in `code`.
    pub fn inlined<'a>(&self, code: &'a JitCode, offset: u64) -> Option<&'a str> {
        let ranges =
            code.inlined.get_or_init(|| self.inliner.owners(&Label::parse(&code.label), &code.positions));
        let past = ranges.partition_point(|&(start, _)| u64::from(start) <= offset);
        ranges[..past].last()?.1.as_deref()
    }

    /// The position of an offset in `code`, in the function that is [`inlined`](Self::inlined) there or else in its own.
    pub(super) fn position(&self, code: &JitCode, offset: u64) -> Option<ScriptPosition> {
        let past = code.positions.partition_point(|&(start, _)| u64::from(start) <= offset);
        let &(_, in_script) = code.positions[..past].last()?;
        let function = Label::parse(self.inlined(code, offset).unwrap_or(&code.label));
        self.inliner.offsets_of(&function)?.binary_search(&in_script).ok()?;
        Some(ScriptPosition { offset: in_script, entry_offset: code.positions[0].1 })
    }
}

/// One of the candidates, if they are all code of one function.
fn agreed<'a>(mut candidates: impl Iterator<Item = (u64, &'a Rc<JitCode>)>) -> Option<(u64, &'a JitCode)> {
    let (start, first) = candidates.next()?;
    if candidates.all(|(_, other)| Label::parse(&other.label).is_same_function(&Label::parse(&first.label))) {
        Some((start, first))
    } else {
        None
    }
}
