//! Walks a stack, frame by frame.
//!
//! Unwind tables are trusted. Any other step is made on a copy of the registers, and counts only if the call
//! before the return address that it finds can have led to the frame that it leaves.

mod ends;
mod frame_chain;
mod generated;
mod handlers;
mod moved_text;
mod no_table;
mod outer_frames;
mod runtime;

pub(crate) use outer_frames::OuterFrames;

use crate::Snapshot;
use crate::module::{ModuleKey, ModuleOffset};
use crate::modules::Modules;
use crate::processes::Processes;
use crate::runtimes::ProcessRuntimes;
use crate::space::{AddressSpace, CodeRange};
use crate::unwind_info::{Method, UnwindInfo};
use calor_process::Task;
use calor_profile::StackEnd;
use calor_runtime::Claim;
use calor_unwind::{FileOffset, Memory, Pc, ProcessAddress, Registers, Rule, Stop, signal_step};

/// The most user frames in a walk. With the kernel's frames they fit the model's limit.
pub(crate) const MAX_FRAMES: usize = 64_000;
/// The kernel's frame for a signal has the processor's state. Code that ran further away was on another stack.
const MAX_SIGNAL_FRAME_BYTES: u64 = 64 << 10;

/// One frame of a finished walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct UnwoundFrame {
    pub at: ModuleOffset,
    /// Its stack pointer, or 0 if only its code is known.
    pub sp: u64,
}

impl UnwoundFrame {
    pub fn without_sp(at: ModuleOffset) -> Self {
        Self { at, sp: 0 }
    }
}

/// Where a walk stands.
#[derive(Clone)]
struct Cursor {
    registers: Registers,
    /// Whether the pc is a return address, and not an instruction that was interrupted.
    is_return: bool,
}

impl Cursor {
    #[inline]
    fn pc(&self) -> Pc<ProcessAddress> {
        let address = ProcessAddress(self.registers.pc);
        if self.is_return { Pc::ReturnAddress(address) } else { Pc::Instruction(address) }
    }
}

/// A pc that has been found in the address space.
#[derive(Clone)]
struct ResolvedPc {
    module: ModuleKey,
    pc: Pc<FileOffset>,
    info: UnwindInfo,
}

impl ResolvedPc {
    /// The instruction, or the last byte of the call.
    #[inline]
    fn inside(&self) -> ModuleOffset {
        ModuleOffset { module: self.module, offset: self.pc.inside().0 }
    }

    /// What a profile shows. A return address that no call made is shown as it is.
    #[inline]
    fn shown(&self) -> ModuleOffset {
        match self.info.method {
            Method::Signal | Method::SyntheticRoot | Method::Table(Rule::FullSignal) => {
                ModuleOffset { module: self.module, offset: self.pc.address().0 }
            }
            _ => self.inside(),
        }
    }
}

/// Walks the stacks of one thread.
pub(crate) struct Walker<'a> {
    pub modules: &'a mut Modules,
    pub space: &'a AddressSpace,
    pub runtimes: &'a mut ProcessRuntimes,
    /// For reading code that is in no file.
    pub system: &'a dyn Processes,
    pub task: Task,
    pub outer_frames: &'a mut OuterFrames,
}

impl Walker<'_> {
    /// Appends the frame that has these registers, and then its callers, to `frames`. `snapshot` is what both they and
    /// `memory` are from. Without it, no runtime can cross to another stack.
    pub fn walk(
        &mut self,
        registers: &Registers,
        snapshot: Option<&Snapshot<'_>>,
        memory: &mut impl Memory,
        frames: &mut Vec<UnwoundFrame>,
    ) -> StackEnd {
        let known = frames.len();
        let end = self.walk_once(registers, snapshot, memory, frames);
        let mut is_wanted_again = false;
        for (_, instance) in &mut self.runtimes.instances {
            is_wanted_again |= instance.wants_second_walk(end == StackEnd::Root);
        }
        if !is_wanted_again {
            return end;
        }
        frames.truncate(known);
        self.walk_once(registers, snapshot, memory, frames)
    }

    fn walk_once(
        &mut self,
        registers: &Registers,
        snapshot: Option<&Snapshot<'_>>,
        memory: &mut impl Memory,
        frames: &mut Vec<UnwoundFrame>,
    ) -> StackEnd {
        for (_, instance) in &mut self.runtimes.instances {
            instance.start_walk();
        }
        let lacks_fp = registers.get(self.modules.arch.fp()).is_none();
        let mut leaf = Cursor { registers: registers.clone(), is_return: false };
        if let Some(call) = self.signal_return_call(registers) {
            leaf.registers.pc = call;
        }
        let end = self.walk_from(leaf.clone(), lacks_fp, snapshot, memory, frames);
        if end == StackEnd::BadAddress
            && frames.len() == 1
            // A runtime may have hidden the leaf.
            && Some(frames[0].sp) == registers.get(self.modules.arch.sp())
            && self.step_despite_table(&mut leaf, memory).is_ok()
        {
            return self.walk_from(Cursor { is_return: true, ..leaf }, lacks_fp, snapshot, memory, frames);
        }
        end
    }

    /// `lacks_fp` says that the sample has no frame pointer, as that of a waiting thread has none.
    fn walk_from(
        &mut self,
        mut cursor: Cursor,
        mut lacks_fp: bool,
        snapshot: Option<&Snapshot<'_>>,
        memory: &mut impl Memory,
        frames: &mut Vec<UnwoundFrame>,
    ) -> StackEnd {
        let arch = self.modules.arch;
        let mut range = CodeRange::EMPTY;
        let mut callee: Option<ResolvedPc> = None;
        let mut callee_pc = None;
        self.outer_frames.start_walk();
        while frames.len() < MAX_FRAMES {
            let (pc, sp) = (cursor.pc(), cursor.registers.get(arch.sp()).unwrap_or(0));
            if cursor.is_return
                && self.outer_frames.had(cursor.registers.pc, sp)
                && self.outer_frames.finish_walk(
                    (arch, self.space),
                    cursor.registers.get(arch.fp()),
                    memory,
                    frames,
                )
            {
                return StackEnd::Root;
            }
            if !range.contains(pc.inside()) {
                let Some(found) = self.range_of(pc.inside()) else {
                    if callee.is_some_and(|callee| self.starts_fiber(&callee, &cursor.registers)) {
                        return StackEnd::Root;
                    }
                    return self.end_outside_code(&cursor, frames);
                };
                range = found;
            }
            let inside = range.offset_of(pc.inside());
            let in_file = pc.translated(inside.in_file());
            let frame = match &callee {
                // Recursion returns to the same place many times in a row.
                Some(callee) if callee.pc == in_file && callee.module == inside.module => callee.clone(),
                _ => ResolvedPc {
                    module: inside.module,
                    pc: in_file,
                    info: self.modules.unwind_info(inside.module, in_file),
                },
            };
            if matches!(frame.info.method, Method::InvalidReturn)
                || matches!(frame.info.method, Method::SyntheticRoot)
                    && callee.as_ref().is_some_and(|callee| self.may_jump_by_return(callee, &frame))
            {
                return self.end_outside_code(&cursor, frames);
            }

            self.note_in_outer_frames(&frame, &cursor, sp);
            let stepped = if matches!(frame.info.method, Method::Switch) {
                frames.push(UnwoundFrame { at: frame.shown(), sp });
                self.runtimes.has_crossed = true;
                self.cross(&frame, callee_pc, &mut cursor, snapshot, memory, frames)
            } else if self.may_expand(&frame) {
                self.step_and_expand(&frame, callee.as_ref(), &mut cursor, lacks_fp, memory, frames)
            } else {
                frames.push(UnwoundFrame { at: frame.shown(), sp });
                self.step(&frame, callee.as_ref(), &mut cursor, lacks_fp, memory)
            };
            if let Err(end) = stepped {
                return end;
            }
            lacks_fp |= matches!(frame.info.method, Method::EnteringHandler);
            if matches!(frame.info.method, Method::Signal | Method::Table(Rule::FullSignal)) {
                let frame_bytes = cursor.registers.get(arch.sp()).unwrap_or(0).wrapping_sub(sp);
                self.runtimes.has_crossed |= frame_bytes > MAX_SIGNAL_FRAME_BYTES;
            }
            // The kernel starts a program with nothing in its link register.
            if cursor.registers.pc == 0 && !cursor.is_return && arch.link().is_some() {
                return StackEnd::Root;
            }
            cursor.is_return = match frame.info.method {
                Method::Signal | Method::Table(Rule::FullSignal) => false,
                Method::Switch => cursor.is_return,
                _ => true,
            };
            if cursor.registers.pc == pc.address().0 && cursor.registers.get(arch.sp()) == Some(sp) {
                return StackEnd::BadAddress;
            }
            (callee, callee_pc) = (Some(frame), Some(pc));
        }
        StackEnd::TooDeep
    }

    /// To be called before the step from a frame.
    #[inline(always)]
    fn note_in_outer_frames(&mut self, frame: &ResolvedPc, cursor: &Cursor, sp: u64) {
        let (pc, shown) = (cursor.registers.pc, UnwoundFrame { at: frame.inside(), sp });
        match &frame.info.method {
            _ if !cursor.is_return || frame.info.claim.is_some() => self.outer_frames.pass_other(),
            Method::Table(Rule::Compact(rule)) => match rule.links(self.modules.arch, &cursor.registers) {
                Some(links) => self.outer_frames.pass(pc, shown, links),
                None => self.outer_frames.pass_other(),
            },
            Method::Table(Rule::Root) => self.outer_frames.reach_root(pc, shown),
            _ => self.outer_frames.pass_other(),
        }
    }

    /// Gives the cursor the registers of the frame's caller, or says why the walk ends.
    #[inline(always)]
    fn step(
        &mut self,
        frame: &ResolvedPc,
        callee: Option<&ResolvedPc>,
        cursor: &mut Cursor,
        lacks_fp: bool,
        memory: &mut impl Memory,
    ) -> Result<(), StackEnd> {
        let arch = self.modules.arch;
        let stepped = match &frame.info.method {
            Method::Table(Rule::Compact(rule)) => rule.step(arch, &mut cursor.registers, memory),
            Method::Table(Rule::Full | Rule::FullSignal) => {
                self.step_by_full_table(frame, &mut cursor.registers, memory)
            }
            Method::EnteringHandler => self.step_from_unwinder(frame, &mut cursor.registers, memory),
            &Method::Retpoline(call) => return self.step_from_retpoline(call, cursor, lacks_fp, memory),
            Method::Table(Rule::Root) | Method::SyntheticRoot => return Err(StackEnd::Root),
            Method::InvalidReturn => return Err(StackEnd::BadAddress),
            Method::Switch => return Err(StackEnd::NoUnwindInfo),
            Method::Signal => signal_step(arch, &mut cursor.registers, memory),
            Method::Runtime => {
                self.step_by_runtime(frame, callee, cursor, memory).unwrap_or(Err(Stop::Broken))
            }
            Method::Generated => match self.step_by_runtime(frame, callee, cursor, memory) {
                Some(stepped) => stepped,
                None => self.step_generated(frame, cursor, memory),
            },
            Method::Instructions(_) | Method::Unknown => {
                self.step_without_table(frame, callee, cursor, memory)
            }
        };
        match stepped {
            Ok(()) => Ok(()),
            Err(Stop::Broken)
                if lacks_fp && !matches!(frame.info.method, Method::Unknown | Method::EnteringHandler) =>
            {
                self.step_without_fp(frame, cursor, memory)
            }
            Err(stop) => Err(end_at(stop)),
        }
    }

    fn step_by_full_table(
        &mut self,
        frame: &ResolvedPc,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let module = self.modules.get(frame.module).clone();
        let tables = module.binary.as_ref().and_then(|binary| binary.tables.as_ref());
        let (tables, address) = tables.zip(module.link_address(frame.pc.inside())).ok_or(Stop::Broken)?;
        tables.step(address, registers, memory, &mut self.modules.unwind.scratch)
    }

    /// Finds a pc outside the walk's own loop, such as that of a caller which is only a guess so far.
    fn resolve(&mut self, pc: Pc<ProcessAddress>) -> Option<ResolvedPc> {
        let inside = self.offset_of(pc.inside())?;
        let pc = pc.translated(inside.in_file());
        Some(ResolvedPc { module: inside.module, pc, info: self.modules.unwind_info(inside.module, pc) })
    }

    /// Makes a step from `frame`, unless the caller that it gives cannot be the true one.
    fn checked(
        &mut self,
        frame: &ResolvedPc,
        registers: &mut Registers,
        step: impl FnOnce(&mut Registers) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let mut caller = registers.clone();
        step(&mut caller)?;
        if !self.is_end_of_chain(&caller) && !self.may_return_to(frame.inside(), ProcessAddress(caller.pc)) {
            return Err(Stop::Broken);
        }
        *registers = caller;
        Ok(())
    }

    /// Whether the frame at `callee` can have this return address.
    fn may_return_to(&mut self, callee: ModuleOffset, return_address: ProcessAddress) -> bool {
        let Some(caller) = self.resolve(Pc::ReturnAddress(return_address)) else { return false };
        match caller.info.method {
            Method::InvalidReturn | Method::Retpoline(_) => false,
            Method::Signal
            | Method::Table(Rule::FullSignal)
            | Method::SyntheticRoot
            | Method::Runtime
            | Method::Switch
            | Method::Generated => true,
            Method::Table(_) | Method::EnteringHandler | Method::Instructions(_) | Method::Unknown => {
                let module = self.modules.get(caller.module).clone();
                self.modules.unwind.may_lead_to(&module, caller.pc.inside(), callee)
            }
        }
    }

    /// Whether a runtime is to be asked what the frame stands for.
    #[inline]
    fn may_expand(&self, frame: &ResolvedPc) -> bool {
        !self.runtimes.instances.is_empty()
            && (frame.module == ModuleKey::ANONYMOUS
                || matches!(frame.info.claim, Some((_, Claim::Managed | Claim::Evaluator)))
                || !frame.pc.is_return() && frame.info.is_claimed_as(Claim::Stub))
    }

    /// On Arm, start-up code may clear the link register and the frame pointer and then jump to a function,
    /// as musl's does.
    fn is_end_of_chain(&self, caller: &Registers) -> bool {
        let arch = self.modules.arch;
        arch.link().is_some() && caller.pc == 0 && caller.get(arch.fp()) == Some(0)
    }

    /// Why a walk ends at a pc that is no code. The frame is left out, unless it is the only one.
    fn end_outside_code(&self, cursor: &Cursor, frames: &mut Vec<UnwoundFrame>) -> StackEnd {
        if frames.is_empty() {
            frames.push(UnwoundFrame::without_sp(ModuleOffset::only(ModuleKey::UNMAPPED)));
        } else if self.is_end_of_chain(&cursor.registers) {
            return StackEnd::Root;
        }
        StackEnd::BadAddress
    }
}

fn end_at(stop: Stop) -> StackEnd {
    match stop {
        Stop::Memory => StackEnd::CopyEnded,
        Stop::Broken => StackEnd::NoUnwindInfo,
    }
}
