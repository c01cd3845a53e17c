//! Walks a stack of this process by its unwind tables, or else by frame pointers. A walk takes no lock,
//! does not call `malloc`, and reads only memory that is there.

use super::{ARCH, Loaded, Start};
use crate::sys::{Map, OwnMemory, PageVec};
use calor_profile::{MAX_STACK_DEPTH, StackEnd};
use calor_unwind::{
    CompactRule, Memory, Pc, ProcessAddress, Registers, Rule, Scratch, Stop, choose_step, frame_pointer_step,
    signal_step,
};
use std::num::NonZeroU64;

/// Leaves room within the model's limit for async contexts.
const MAX_FRAMES: usize = 60_000;
/// Bounds each of the two generations of the cache of steps at about 7 MB.
const MAX_CACHED_STEPS: usize = 65_000;
/// How far past its entry point a program's start-up code may reach without a table, as ld.so's does.
const ENTRY_BYTES: u64 = 128;
/// A longer step may have led to another stack.
const ORDINARY_FRAME: u64 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    /// An instruction. In a caller it is the last byte of the call.
    Code {
        /// The [key](Loaded::key) of its file, if it has one.
        file: Option<NonZeroU64>,
        address: u64,
    },
    /// Stands for callers that are missing.
    Cut,
    /// Lies between the stack that acquired an async context and the work that was done under it.
    Async,
}

impl Frame {
    /// A number that differs from those of other frames.
    pub fn digest(self) -> u64 {
        match self {
            Self::Code { file, address } => address ^ file.map_or(0, |key| key.get().rotate_left(17)),
            Self::Cut => 1,
            Self::Async => 2,
        }
    }
}

#[derive(Clone, Copy)]
enum Step {
    Table(Rule),
    /// It is the outermost frame of a thread, and not of a coroutine.
    ThreadStart,
    /// Through the registers that the kernel saved for a signal handler.
    Signal,
    FramePointer,
    /// The address is not that of any code.
    InvalidReturn,
}

pub(crate) struct Walker {
    scratch: Scratch,
    /// The steps that were used lately, and those of the generation before.
    steps: Map<Step>,
    older_steps: Map<Step>,
    frames: PageVec<Frame>,
}

impl Walker {
    /// Unlike a walk, this calls `malloc`.
    pub fn new() -> Option<Self> {
        let frames = PageVec::with_capacity(MAX_STACK_DEPTH)?;
        Some(Self { scratch: Scratch::default(), steps: Map::default(), older_steps: Map::default(), frames })
    }

    /// The frames of the last walk, from its leaf.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Adds a caller to the last walk.
    #[inline]
    pub fn push(&mut self, frame: Frame) {
        if self.frames.len() < MAX_STACK_DEPTH {
            self.frames.push(frame);
        }
    }

    /// Walks at most `max_frames` frames. A stack that does not reach its root ends in [`Frame::Cut`].
    #[inline(never)]
    pub fn walk(&mut self, start: Start<'_>, max_frames: usize) -> StackEnd {
        let (mut registers, own_frames) = start.registers();
        self.frames.truncate(0);
        let end = self.follow(&mut registers, own_frames, max_frames.min(MAX_FRAMES));
        if end.is_cut() || self.frames.is_empty() {
            self.push(Frame::Cut);
        }
        end
    }

    fn follow(&mut self, registers: &mut Registers, mut own_frames: u64, max_frames: usize) -> StackEnd {
        let (mut stack, mut memory, mut loaded) =
            (OwnMemory::of_stack(), OwnMemory::default(), None::<Loaded>);
        // Where the present run of ordinary frames began. Such a run lies on one stack.
        let mut run_start = registers.get(ARCH.sp()).unwrap_or(0);
        let (mut is_return, mut by_frame_pointer) = (false, false);
        for _ in 0..MAX_STACK_DEPTH {
            let (pc, sp) = (registers.pc, registers.get(ARCH.sp()).unwrap_or(0));
            let address = pc.wrapping_sub(is_return.into());
            if !loaded.as_ref().is_some_and(|it| it.range.contains(&address)) {
                loaded = Loaded::at(address);
            }
            let step = self.step_at(loaded.as_ref(), address, is_return);
            if matches!(step, Step::InvalidReturn) {
                return if by_frame_pointer { StackEnd::NoUnwindInfo } else { StackEnd::BadAddress };
            } else if sp > own_frames {
                if self.frames.len() >= max_frames {
                    return StackEnd::TooDeep;
                }
                own_frames = 0;
                self.push(Frame::Code { file: loaded.as_ref().map(|it| it.key), address });
            }
            let stepped = match step {
                Step::Table(Rule::Compact(rule)) => rule.step(ARCH, registers, &mut stack),
                Step::Table(Rule::Full | Rule::FullSignal) => {
                    let tables = loaded.as_ref().and_then(Loaded::tables).ok_or(Stop::Broken);
                    tables.and_then(|it| {
                        it.step(ProcessAddress(address), registers, &mut memory, &mut self.scratch)
                    })
                }
                Step::Table(Rule::Root) | Step::InvalidReturn => return StackEnd::Root,
                Step::ThreadStart => {
                    OwnMemory::note_stack(run_start, sp);
                    return StackEnd::Root;
                }
                Step::Signal => signal_step(ARCH, registers, &mut memory),
                // A chain of frame pointers ends in zero. Elsewhere zero is just a value.
                Step::FramePointer if by_frame_pointer && registers.get(ARCH.fp()) == Some(0) => {
                    return StackEnd::Root;
                }
                Step::FramePointer => frame_pointer_step(ARCH, registers, &mut memory),
            };
            if stepped.is_err() {
                return StackEnd::NoUnwindInfo;
            } else if registers.pc == pc && registers.get(ARCH.sp()) == Some(sp) {
                return StackEnd::BadAddress;
            }
            let outer = registers.get(ARCH.sp()).unwrap_or(0);
            if !matches!(step, Step::Table(Rule::Compact(_))) || outer.wrapping_sub(sp) > ORDINARY_FRAME {
                run_start = outer;
            }
            is_return = !matches!(step, Step::Signal | Step::Table(Rule::FullSignal));
            by_frame_pointer = matches!(step, Step::FramePointer);
        }
        StackEnd::TooDeep
    }

    #[inline]
    fn step_at(&mut self, loaded: Option<&Loaded>, address: u64, is_return: bool) -> Step {
        // Code without a file may change at any time.
        let Some(file) = loaded else { return self.examine(None, address, is_return) };
        let key = [file.key.get(), address << 1 | u64::from(is_return)];
        if let Some(step) = self.steps.get(key) {
            return step;
        }
        let step = self.older_steps.get(key).unwrap_or_else(|| self.examine(loaded, address, is_return));
        if self.steps.len() >= MAX_CACHED_STEPS {
            self.older_steps = std::mem::take(&mut self.steps);
        }
        self.steps.insert(key, step);
        step
    }

    #[inline(never)]
    fn examine(&mut self, loaded: Option<&Loaded>, address: u64, is_return: bool) -> Step {
        let (pc, mut memory) = (address.wrapping_add(is_return.into()), OwnMemory::default());
        let no_frame_yet = Step::Table(Rule::Compact(CompactRule::at_entry(ARCH, 0)));
        let after: [u8; 9] = memory.read(pc, 9).and_then(|code| code.try_into().ok()).unwrap_or_default();
        let tables = loaded.and_then(Loaded::tables);
        let follows_call = memory.read(pc.wrapping_sub(8), 8).map(|code| ARCH.ends_in_call(code));
        let at = if is_return { Pc::ReturnAddress } else { Pc::Instruction }(ProcessAddress(pc));
        let rule = match choose_step(ARCH, at, tables.as_ref(), &mut self.scratch, &mut memory) {
            calor_unwind::Step::Table(rule) => Some(rule),
            calor_unwind::Step::NoTable => None,
            calor_unwind::Step::Signal => return Step::Signal,
            calor_unwind::Step::SyntheticRoot => return Step::Table(Rule::Root),
            // Generated code may return to an address that no call made.
            calor_unwind::Step::InvalidReturn => {
                let has_table = tables.is_some_and(|it| it.function_at(at.address()).is_some());
                return if follows_call.is_some() && !has_table {
                    Step::FramePointer
                } else {
                    Step::InvalidReturn
                };
            }
        };
        let entry = loaded.and_then(Loaded::entry);
        // A PLT stub of x86-64 starts with an indirect jump. Only GNU ld writes tables for them.
        let is_stub = cfg!(target_arch = "x86_64") && after.starts_with(&[0xff, 0x25]);
        let is_at_entry = entry.is_some_and(|entry| address.wrapping_sub(entry) < ENTRY_BYTES);
        // `clone` calls a thread's function, while `makecontext` only plants a return address.
        let is_in_clone = || {
            follows_call == Some(true)
                && loaded.zip(Loaded::c_library()).is_some_and(|(it, c)| it.key == c.key)
        };
        match rule {
            Some(Rule::Root) if is_at_entry || is_in_clone() => Step::ThreadStart,
            Some(rule) => Step::Table(rule),
            None if is_at_entry => Step::ThreadStart,
            // The last is a call through a wild pointer.
            None if !is_return && (is_stub || ARCH.is_return(&after) || memory.read(pc, 1).is_none()) => {
                no_frame_yet
            }
            None => Step::FramePointer,
        }
    }
}
