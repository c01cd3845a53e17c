//! Tells the BPF program where a process has its frames, and reads what it has copied.

use super::layout::{Chain, Entry, Layout};
use crate::{LiveMemory, MemoryRegion, Regions};
use calor_unwind::{Memory, ProcessAddress, StackCopy};

/// An offset that a layout does not have.
const NONE: u64 = u64::MAX;
/// In 3.11 and 3.12, the last `_PyCFrame` is at the end of the thread's state, which is no longer than this.
const MIN_STATE_BYTES: u64 = 384;

/// `struct python` of `record/bpf/copy.c`. `runtime` is the address of `_PyRuntime`.
pub(super) fn recipe(layout: &Layout, runtime: u64) -> Vec<u64> {
    let Layout { threads, frame, code, object, .. } = *layout;
    let main_thread =
        if let Chain::OnePerCall { main_thread } = layout.chain { runtime + main_thread } else { 0 };
    let (frame_in_cframe, entry) = match layout.chain {
        Chain::OnePerCall { .. } => (NONE, None),
        Chain::CFrames { current, entry, .. } => (current, Some(entry)),
        Chain::Shims { owner } => (NONE, Some(Entry::Shim(owner))),
    };
    let (owner, mark) = match entry {
        Some(Entry::Shim(owner)) => (owner, owner),
        Some(Entry::Flag(flag)) => (NONE, flag),
        None => (NONE, 0),
    };
    let holding = |offsets: &[u64]| offsets.iter().max().map_or(0, |last| last + 8);
    let frame_fields = [
        frame.previous,
        frame.code,
        frame.instruction,
        frame.locals,
        mark,
        frame.bytecode_index.unwrap_or(0),
    ];
    let code_fields =
        [code.file, code.name, code.first_line, code.line_table, code.bytecode_copies.unwrap_or(0)];
    vec![
        runtime + threads.first_interpreter,
        main_thread,
        threads.next_interpreter,
        threads.first_thread,
        threads.next_thread,
        threads.pthread,
        threads.current,
        holding(&[threads.pthread, threads.current]).max(MIN_STATE_BYTES),
        frame_in_cframe,
        frame.previous,
        frame.code,
        owner,
        holding(&frame_fields),
        frame.bytecode_index.unwrap_or(NONE),
        code.name,
        code.file,
        code.line_table,
        code.bytecode_copies.unwrap_or(NONE),
        holding(&code_fields),
        object.header,
        object.kind_shift.into(),
        object.compact,
    ]
}

/// What was copied at a sample.
pub(super) struct Copied<'a> {
    stack: StackCopy<'a>,
    regions: Regions<'a>,
    /// Where to read what the copy lacks. It is set only for things that outlast a sample.
    pub later: Option<&'a dyn LiveMemory>,
    pub read_later: Vec<MemoryRegion>,
}

impl<'a> Copied<'a> {
    pub fn new(stack: StackCopy<'a>, regions: &'a [MemoryRegion]) -> Self {
        Self { stack, regions: Regions::new(regions), later: None, read_later: Vec::new() }
    }
}

impl Memory for Copied<'_> {
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        if let Some(bytes) = self.stack.part(address, len).or_else(|| self.regions.part(address, len)) {
            return Some(bytes);
        }
        let (later, mut bytes) = (self.later?, vec![0; len]);
        if later.read(ProcessAddress(address), &mut bytes) < len {
            return None;
        }
        self.read_later.push(MemoryRegion { start: address, bytes });
        self.read_later.last().map(|region| &region.bytes[..])
    }
}
