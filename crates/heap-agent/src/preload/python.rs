//! Copies the calling thread's Python frames, with the code objects that name them.
//!
//! They are on the heap, and will have been reused by the time that the recorder looks. The agent copies what a stop
//! of the thread would, and understands no more of it than it needs to find the next object. The recorder checks the
//! frames against the C stack. No function of the interpreter is called, since it may be anywhere in its own work.

#[path = "../../../runtime/src/cpython/layout.rs"]
#[allow(dead_code, reason = "the recorder reads more of each object")]
mod layout;

use super::regions::{Mark, Region, Regions};
use crate::elf::DynamicSymbols;
use crate::imports;
use crate::sys::MIN_PAGE_SIZE;
use core::cell::Cell;
use core::ops::Range;
use layout::{Chain, Layout, MAX_STRING, REFERENCE_TAGS, THREAD_STATE_SLOT, Version};

/// The room that an entry has for the copies. What they do not need goes back to the ring.
pub(super) const ROOM: usize = 576 << 10;
/// These also end a chain of stale pointers that runs in a circle.
const MAX_FRAMES: usize = 8192;
const MAX_STATES: usize = 4096;
/// How many different functions a stack may have.
const MAX_CODES: usize = 768;
/// From 3.11 a frame's callers lie just below it, so this much more is copied.
const CALLERS_BYTES: u64 = 2048;

unsafe extern "C" {
    safe fn pthread_self() -> usize;
}

/// Where the thread's state was found last. That is only where to look first.
struct Hint {
    state: Cell<u64>,
    /// Its interpreter, if that was the only one. A new one becomes the first in the list.
    only_interpreter: Cell<u64>,
}

crate::initial_exec_thread_local!(fn hint() -> Hint, "calor_heap_python_hint");

pub(super) struct Python {
    layout: Layout,
    /// The addresses of `_PyRuntime`, and of the `PyCode_Type` that is in use.
    runtime: u64,
    code_type: u64,
    /// The interpreter's machine code.
    text: Range<u64>,
}

impl Python {
    /// The interpreter among the files that the program has started with, if its version is known.
    pub fn find() -> Option<Self> {
        let (mut python, mut code_type) = (None, None);
        imports::each_file(|file, _| {
            // A program that embeds libpython may have a copy of the type, which is then the one in use.
            code_type = code_type.or_else(|| file.variable(c"PyCode_Type"));
            if python.is_none() {
                python = code_type.and_then(|code_type| Self::of(file, code_type));
            }
        });
        python
    }

    fn of(file: &DynamicSymbols, code_type: u64) -> Option<Self> {
        let evaluator = imports::function_in(file, c"_PyEval_EvalFrameDefault")?;
        let runtime = file.variable(c"_PyRuntime")?;
        let number = file.variable(c"Py_Version").and_then(|address| file.image.bytes_from(address));
        let version = Version::of(number, |name| file.defines(name))?;
        Some(Self {
            layout: Layout::of(version, file.image.bytes_from(runtime)?)?,
            runtime,
            code_type,
            text: file.image.segment_of(evaluator as u64)?.range,
        })
    }

    /// Whether the thread may be in the interpreter. One that is not is spared the search, and the room in the ring.
    ///
    /// # Safety
    /// As for [`copy_frames`](Self::copy_frames).
    pub unsafe fn may_be_on(&self, stack: Range<usize>) -> bool {
        // SAFETY: the caller vouches for the stack, whose pointer is aligned.
        let word = |index: usize| unsafe { (stack.start as *const u64).add(index).read_volatile() };
        stack.is_empty() || (0..stack.len() / 8).any(|index| self.text.contains(&word(index)))
    }

    /// Fills `room` as [`Regions::finish`] does, and also returns the number of system calls that it took.
    ///
    /// # Safety
    /// `stack` must be the calling thread's from its stack pointer on, or be empty.
    #[inline(never)]
    pub unsafe fn copy_frames(&self, tid: usize, stack: Range<usize>, room: &mut [u8]) -> (Mark, u64) {
        // The program's stack may be too small for this list.
        let Some((codes, room)) = room.len().checked_sub(8 * MAX_CODES).map(|at| {
            let (room, codes) = room.split_at_mut(at);
            (codes.as_chunks_mut().0, room)
        }) else {
            return Default::default();
        };
        // SAFETY: the caller vouches for the stack.
        let Some(regions) = (unsafe { Regions::new(tid, stack, room) }) else { return Default::default() };
        let mut copier = Copier { python: self, regions, codes, code_count: 0, bytecode_index: 0 };
        if copier.copy_thread().is_some() {
            copier.copy_codes();
        } else {
            copier.regions.rewind(Mark::default());
        }
        let calls = copier.regions.calls;
        (copier.regions.finish(), calls)
    }
}

/// The work on one sample.
struct Copier<'a> {
    python: &'a Python,
    regions: Regions<'a>,
    /// The addresses of the frames' code objects, each once.
    codes: &'a mut [[u8; 8]],
    code_count: usize,
    /// Which copy of the bytecode the thread runs, where each has its own.
    bytecode_index: u64,
}

impl Copier<'_> {
    /// Finds the state in which the thread runs Python, and copies that and its frames.
    fn copy_thread(&mut self) -> Option<()> {
        let layout = &self.python.layout.threads;
        // SAFETY: the word is in a variable of a file that is never unloaded.
        let first =
            unsafe { ((self.python.runtime + layout.first_interpreter) as *const u64).read_volatile() };
        if first != 0 && first == hint().only_interpreter.get() && self.copy_state(hint().state.get()).is_ok()
        {
            return Some(());
        }
        let (mut interpreter, mut budget) = (first, MAX_STATES);
        while interpreter != 0 {
            budget = budget.checked_sub(1)?;
            let (next, state) = (interpreter + layout.next_interpreter, interpreter + layout.first_thread);
            let next = self.regions.fetch(next, 8).pointer(next)?;
            let mut state = self.regions.fetch(state, 8).pointer(state)?;
            while state != 0 {
                budget = budget.checked_sub(1)?;
                let Err(following) = self.copy_state(state) else {
                    hint().state.set(state);
                    hint().only_interpreter.set(if next == 0 { interpreter } else { 0 });
                    return Some(());
                };
                state = following;
            }
            interpreter = next;
        }
        None
    }

    /// Starts anew with one state. If that is another thread's, or has no frames, the error is the next in its list.
    fn copy_state(&mut self, state: u64) -> Result<(), u64> {
        let layout = &self.python.layout.threads;
        self.regions.rewind(Mark::default());
        (self.code_count, self.bytecode_index) = (0, 0);
        let fields =
            self.regions.fetch(state, layout.pthread.max(layout.current).max(layout.next_thread) + 8);
        let next = fields.pointer(state + layout.next_thread).unwrap_or(0);
        if fields.word(state + layout.pthread) != Some(pthread_self() as u64) {
            return Err(next);
        }
        self.regions.put(THREAD_STATE_SLOT, state).ok_or(next)?;
        let innermost =
            fields.pointer(state + layout.current).and_then(|current| self.innermost_frame(current));
        let frames = self.copy_chain(innermost.unwrap_or(0));
        // A shim alone runs nothing.
        let is_running = frames > usize::from(matches!(self.python.layout.chain, Chain::Shims { .. }));
        if is_running { Ok(()) } else { Err(next) }
    }

    /// The frame that a state's `current` leads to. Any `_PyCFrame` that is not on the stack is copied.
    fn innermost_frame(&mut self, first: u64) -> Option<u64> {
        let Chain::CFrames { current, previous, .. } = self.python.layout.chain else { return Some(first) };
        let (mut cframe, mut innermost) = (first, None);
        for _ in 0..MAX_FRAMES {
            let fields = self.regions.fetch(cframe, current.max(previous) + 8);
            innermost = innermost.or(fields.pointer(cframe + current));
            cframe = fields.pointer(cframe + previous).unwrap_or(0);
            if cframe == 0 {
                break;
            }
        }
        innermost
    }

    /// Copies a frame and its callers, takes note of their code objects, and returns how many frames there are.
    fn copy_chain(&mut self, mut frame: u64) -> usize {
        let Layout { frame: layout, chain, .. } = &self.python.layout;
        let callers_bytes = if matches!(chain, Chain::OnePerCall { .. }) { 0 } else { CALLERS_BYTES };
        // A generator's frame lies apart, and the chain then goes back to the copy before it.
        let (mut recent, mut count) = ([Region::EMPTY; 2], 0);
        while frame != 0 && count < MAX_FRAMES {
            count += 1;
            if let Some(shim) = self.regions.on_stack(frame, layout.locals) {
                frame = shim.pointer(frame + layout.previous).unwrap_or(0);
                continue;
            }
            if !recent[0].has(frame, layout.locals) {
                recent.swap(0, 1);
            }
            if !recent[0].has(frame, layout.locals) {
                let below = callers_bytes.min(frame % MIN_PAGE_SIZE as u64);
                recent[0] = self.regions.fetch(frame - below, below + layout.locals);
            }
            let fields = recent[0];
            if let Some(code) = fields.pointer(frame + layout.code) {
                self.note_code(code & !REFERENCE_TAGS);
            }
            let index = layout.bytecode_index.and_then(|index| fields.int(frame + index));
            self.bytecode_index = self.bytecode_index.max(index.unwrap_or(0).into());
            frame = fields.pointer(frame + layout.previous).unwrap_or(0);
        }
        count
    }

    fn note_code(&mut self, address: u64) {
        let address = address.to_ne_bytes();
        if self.code_count < self.codes.len() && !self.codes[..self.code_count].contains(&address) {
            self.codes[self.code_count] = address;
            self.code_count += 1;
        }
    }

    /// Copies the code objects, then the heads of their line tables and names, and then those in full. Nothing is
    /// remembered for the next sample, by which any of these addresses may hold another object.
    fn copy_codes(&mut self) {
        let (Layout { code, object, .. }, code_type) = (&self.python.layout, self.python.code_type);
        let fields =
            [code.file, code.name, code.line_table, code.first_line, code.bytecode_copies.unwrap_or(0)];
        let (regions, code_len) = (&mut self.regions, fields.into_iter().fold(0, u64::max) + 8);
        let codes = regions.mark();
        for &address in &self.codes[..self.code_count] {
            regions.list(u64::from_ne_bytes(address), code_len);
        }
        regions.copy();

        let heads = regions.mark();
        let list_field = |regions: &mut Regions<'_>, field: u64, len: u64| {
            let mut place = codes;
            while place.regions < heads.regions {
                let copy = regions.next(&mut place);
                if copy.word(copy.start + object.header - 8) == Some(code_type) {
                    regions.list(copy.pointer(copy.start + field).unwrap_or(0), len);
                }
            }
        };
        list_field(regions, code.line_table, object.header + 8);
        let first_string = regions.count();
        for field in [code.name, code.file] {
            list_field(regions, field, object.header + 20);
        }
        regions.copy();

        regions.resize(heads, |number, head| {
            let len = head.pointer(head.start + object.header)?;
            if number < first_string {
                return Some(object.header + 16 + len);
            }
            let form = object.string_form(head.int(head.start + object.header + 16)?)?;
            Some(form.characters? + len.min(MAX_STRING) * form.width)
        });
        // `resize` has left the code objects as they were.
        if let Some(copies) = code.bytecode_copies.filter(|_| self.bytecode_index > 0) {
            list_field(regions, copies, 16 + 8 * self.bytecode_index);
        }
        // By its name the recorder knows a copy of the type for what it is.
        let type_name = code_type + object.header + 8;
        regions.list(type_name, 8);
        // SAFETY: the word is in a variable of a file that is never unloaded.
        regions.list(unsafe { (type_name as *const u64).read_volatile() }, b"code\0".len() as u64);
        regions.copy();
    }
}
