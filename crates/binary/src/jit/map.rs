//! Which piece of generated code is where.

use super::inlined::{Functions, Stretches};
use super::{Change, Label};
use calor_profile::Category;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Runtimes do not say when code dies. Past this many pieces, new ones go without a name.
const MAX_PIECES: usize = 2_000_000;
/// What is told of code that is then never loaded is forgotten after this many.
const MAX_AWAITED: usize = 10_000;
/// V8's frames point to the header of an array of bytecodes, and its logs to the first of them.
const BYTECODE_HEADER: u64 = 96;

/// A piece of code.
#[derive(Debug, Default)]
pub struct Code {
    /// What the runtime calls it.
    pub label: String,
    /// The file and the line where it begins, if the log gives them apart from the label.
    pub source: Option<(String, u32)>,
    size: u64,
    positions: Vec<(u32, u32)>,
    inlined: OnceCell<Stretches>,
}

/// The code of one process or isolate at one time.
#[derive(Default)]
pub struct CodeMap {
    pieces: BTreeMap<u64, Rc<Code>>,
    /// What has been told of code before its load.
    awaited: FxHashMap<u64, Code>,
    functions: Functions,
    version: u64,
}

impl CodeMap {
    pub(super) fn apply(&mut self, change: Change) {
        if self.awaited.len() > MAX_AWAITED {
            self.awaited.clear();
        }
        match change {
            Change::Positions { start, pairs } => self.awaited.entry(start).or_default().positions = pairs,
            Change::Source { start, file, line } => {
                self.awaited.entry(start).or_default().source = Some((file, line))
            }
            Change::Load { start, size, label } => {
                let mut code = Code { label, size, ..self.awaited.remove(&start).unwrap_or_default() };
                let label = Label::parse(&code.label);
                if label.tag == Some(Category::Interpreted) {
                    self.functions.add(&label, std::mem::take(&mut code.positions));
                }
                self.insert(start, code.into());
            }
            // The old place stays known, since stacks point to it until the collector has mended them.
            Change::Move { from, to } => {
                self.pieces.get(&from).cloned().into_iter().for_each(|code| self.insert(to, code))
            }
        }
    }

    fn insert(&mut self, start: u64, code: Rc<Code>) {
        let end = start.saturating_add(code.size);
        while let Some((&old, _)) =
            self.pieces.range(..end).next_back().filter(|(old, code)| old.saturating_add(code.size) > start)
        {
            self.pieces.remove(&old);
            self.version += 1;
        }
        if start < end && self.pieces.len() < MAX_PIECES {
            self.pieces.insert(start, code);
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self { version: self.version + 1, ..Self::default() };
    }

    /// Changes whenever an address that had a name loses it.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The code at an address, and how far into it that is.
    pub fn find(&self, address: u64) -> Option<(&Code, u64)> {
        let (start, code) = self.pieces.range(..=address).next_back()?;
        (address - start < code.size).then(|| (&**code, address - start))
    }

    /// The function whose array of bytecodes a frame of V8's interpreter points to.
    pub fn find_bytecode(&self, pointer: u64) -> Option<&Code> {
        self.pieces.range(pointer..pointer.saturating_add(BYTECODE_HEADER)).next().map(|(_, code)| &**code)
    }

    /// The label of the innermost function that was inlined at an offset in `code`.
    pub fn inlined<'a>(&self, code: &'a Code, offset: u64) -> Option<&'a str> {
        let stretches =
            code.inlined.get_or_init(|| self.functions.owners(&Label::parse(&code.label), &code.positions));
        let past = stretches.partition_point(|&(start, _)| u64::from(start) <= offset);
        stretches[..past].last()?.1.as_deref()
    }
}
