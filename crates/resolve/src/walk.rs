//! Walks a stack, choosing for each frame between unwind tables and the frame pointer.

use crate::code::{CodeId, Codes, Place};
use crate::site::{Site, Step};
use crate::space::{AddressSpace, Region};
use crate::{Processes, runtimes};
use calor_perf_event::Task;
use calor_profile::StackEnd;
use calor_unwind::{
    Arch, CompactRule, Evidence, Memory, Registers, Rule, Stop, frame_pointer_step, signal_step,
};

/// The most user frames in a walk. With the kernel's frames they fit the model's limit.
pub(crate) const MAX_FRAMES: usize = 64_000;
/// How far into a function with no table it is worth looking for the lack of a prologue.
const FRAMELESS_BYTES: u64 = 4096;

/// One frame of a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    pub place: Place,
    /// Its stack pointer.
    pub sp: u64,
}

impl Link {
    /// A frame of which only the code is known.
    pub fn alone(place: Place) -> Self {
        Self { place, sp: 0 }
    }
}

/// Where a walk stands.
#[derive(Clone)]
pub(crate) struct Cursor {
    pub registers: Registers,
    /// Whether the pc is a return address, and not an instruction that was interrupted.
    pub is_return: bool,
    /// Whether the step to this frame followed the frame pointer.
    pub by_frame_pointer: bool,
}

impl Cursor {
    pub fn new(registers: Registers) -> Self {
        Self { registers, is_return: false, by_frame_pointer: false }
    }
}

pub(crate) struct Walker<'a> {
    pub codes: &'a mut Codes,
    pub space: &'a AddressSpace,
    #[expect(dead_code, reason = "for code that has no file")]
    pub system: &'a dyn Processes,
    #[expect(dead_code, reason = "for code that has no file")]
    pub task: Task,
}

impl Walker<'_> {
    /// Appends the cursor's frame and its callers to `links`. On [`StackEnd::CopyEnded`] the cursor
    /// stands at the last of them, and a walk in other memory can start from there.
    pub fn walk(&mut self, cursor: &mut Cursor, memory: &mut impl Memory, links: &mut Vec<Link>) -> StackEnd {
        let arch = self.codes.arch;
        let mut region = Region { start: 0, end: 0, offset: 0, code: CodeId::UNMAPPED };
        let mut last = (None, Site::UNKNOWN);
        while links.len() < MAX_FRAMES {
            let (pc, sp) = (cursor.registers.pc, cursor.registers.get(arch.sp()).unwrap_or(0));
            let address = pc.wrapping_sub(cursor.is_return.into());
            if !(region.start..region.end).contains(&address) {
                let Some(found) = self.space.region_of(address) else { return astray(cursor, links) };
                region = found;
            }
            let mut place = region.place(address);
            // Recursion returns to the same place many times in a row.
            if last.0 != Some((pc, cursor.is_return)) {
                last = (Some((pc, cursor.is_return)), self.codes.site(place, cursor.is_return));
            }
            let site = last.1;
            match site.step {
                Step::Astray => return astray(cursor, links),
                Step::Signal | Step::Planted | Step::Table(Rule::FullSignal) => place = region.place(pc),
                Step::Interpreter => {
                    let bytecodes = runtimes::v8_bytecodes(arch, &cursor.registers, memory);
                    place = bytecodes.map_or(place, |offset| Place { code: CodeId::BYTECODE, offset });
                }
                _ => {}
            }
            links.push(Link { place, sp });

            let registers = &mut cursor.registers;
            let mut by_frame_pointer = false;
            let stepped = match site.step {
                Step::Table(Rule::Compact(rule)) => rule.step(arch, registers, memory),
                Step::Table(Rule::Full | Rule::FullSignal) => {
                    self.full_step(region.place(address), registers, memory)
                }
                Step::Table(Rule::Root) | Step::Planted | Step::Astray => return StackEnd::Root,
                Step::Signal => signal_step(arch, registers, memory),
                // A chain of frame pointers ends in zero. Elsewhere zero is just a value.
                Step::FramePointer if cursor.by_frame_pointer && registers.get(arch.fp()) == Some(0) => {
                    return StackEnd::Root;
                }
                Step::FramePointer | Step::Interpreter => {
                    let without_frame = match &links[..] {
                        _ if site.step == Step::Interpreter => None,
                        _ if !cursor.is_return => self.frameless(place, registers, memory),
                        [.., callee, _] if place.code == CodeId::ANONYMOUS => {
                            self.trampoline(callee.place, registers)
                        }
                        _ => None,
                    };
                    match without_frame {
                        Some(rule) => rule.step(arch, registers, memory),
                        None => {
                            by_frame_pointer = true;
                            frame_pointer_step(arch, registers, memory)
                        }
                    }
                }
            };
            // The kernel starts a program with nothing in its link register.
            if stepped.is_ok()
                && registers.pc == 0
                && !cursor.is_return
                && !by_frame_pointer
                && arch.link().is_some()
            {
                return StackEnd::Root;
            }
            match stepped {
                Ok(_) => {}
                Err(Stop::Memory) => return StackEnd::CopyEnded,
                Err(Stop::Broken) => return StackEnd::NoUnwindInfo,
            }
            cursor.is_return = !matches!(site.step, Step::Signal | Step::Table(Rule::FullSignal));
            cursor.by_frame_pointer = by_frame_pointer;
            if registers.pc == pc && registers.get(arch.sp()) == Some(sp) {
                return StackEnd::BadAddress;
            }
        }
        StackEnd::TooDeep
    }

    fn full_step(
        &mut self,
        place: Place,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Result<Evidence, Stop> {
        let code = self.codes.get(place.code).clone();
        let tables = code.binary.as_ref().and_then(|binary| binary.tables.as_ref());
        let (tables, address) = tables.zip(code.module.address_of(place.offset)).ok_or(Stop::Broken)?;
        tables.step(address, registers, memory, &mut self.codes.scratch)
    }

    /// A leaf that has set up no frame leaves its caller's in the frame pointer, and following that
    /// would skip the caller. Such a leaf is recognised by a fresh return address whose call leads to
    /// just before the pc, with no prologue on the way.
    fn frameless(&self, leaf: Place, registers: &Registers, memory: &mut impl Memory) -> Option<CompactRule> {
        let arch = self.codes.arch;
        let code = self.codes.get(leaf.code);
        if arch.is_return(code.around(leaf.offset).1) {
            return Some(CompactRule::at_entry(arch, 0));
        }
        let sp = registers.get(arch.sp())?;
        let (pushed, return_address) = match arch.link() {
            Some(link) => (0, registers.get(link)?),
            None if memory.word(sp) == registers.get(arch.fp()) => (1, memory.word(sp.wrapping_add(8))?),
            None => (0, memory.word(sp)?),
        };
        if code.binary.is_some()
            && pushed == 0
            && self.is_called_from_script(return_address, registers, memory)
        {
            return Some(CompactRule::at_entry(arch, 0));
        }
        let length = registers.pc.wrapping_sub(self.direct_callee(return_address)?);
        let body = code.bytes(leaf.offset.checked_sub(length)?, leaf.offset);
        (length < FRAMELESS_BYTES && code.binary.is_some() && !arch.sets_frame_pointer(body))
            .then(|| CompactRule::at_entry(arch, pushed))
    }

    /// V8 calls its stubs through a register, and most of them set up no frame.
    fn is_called_from_script(
        &self,
        return_address: u64,
        registers: &Registers,
        memory: &mut impl Memory,
    ) -> bool {
        let arch = self.codes.arch;
        let Some(place) = self.space.place_of(return_address) else { return false };
        // All interpreted functions return to one address. In compiled code, a second copy of the frame's own
        // return address is a leftover.
        let is_script = match place.code {
            CodeId::ANONYMOUS => {
                registers.get(arch.fp()).and_then(|fp| memory.word(fp.wrapping_add(8)))
                    != Some(return_address)
            }
            code => runtimes::is_v8_interpreter(arch, self.codes.get(code).around(place.offset).1),
        };
        is_script && runtimes::is_in_v8_function(arch, registers, memory)
    }

    /// The rule for generated code that has called CPython and has no frame.
    fn trampoline(&self, callee: Place, registers: &Registers) -> Option<CompactRule> {
        let arch = self.codes.arch;
        let is_trampoline = arch == Arch::X86_64
            && callee.code != CodeId::ANONYMOUS
            && registers.get(arch.fp()) != registers.get(arch.sp())
            && runtimes::may_be_python(self.codes.get(callee.code).module.name());
        is_trampoline.then(|| CompactRule::at_entry(arch, 1))
    }

    /// Where the call before `return_address` went, if it is a direct one.
    fn direct_callee(&self, return_address: u64) -> Option<u64> {
        let place = self.space.region_of(return_address)?.place(return_address);
        let distance =
            self.codes.arch.direct_call_distance(self.codes.get(place.code).around(place.offset).0)?;
        Some(return_address.wrapping_add_signed(distance))
    }

    /// Whether `place` is the last byte of a call.
    pub fn follows_call(&self, place: Place) -> bool {
        self.codes.arch.ends_in_call(self.codes.get(place.code).around(place.offset.wrapping_add(1)).0)
    }

    /// False if the call at `caller` plainly went to another function than the one at `callee`.
    pub fn may_have_called(&mut self, caller: Place, callee: Place, is_return: bool) -> bool {
        let depth = self.codes.site(callee, is_return).depth;
        let code = self.codes.get(caller.code);
        let after_call = caller.offset.wrapping_add(1);
        match self.codes.arch.direct_call_distance(code.around(after_call).0) {
            Some(distance) if caller.code == callee.code && depth != 0 => {
                after_call.wrapping_add_signed(distance) == callee.offset.wrapping_sub(depth.into())
            }
            _ => true,
        }
    }
}

/// Why a walk ends at a pc that is no code. The frame is left out, unless it is the only one.
fn astray(cursor: &Cursor, links: &mut Vec<Link>) -> StackEnd {
    if links.is_empty() {
        links.push(Link::alone(Place::only(CodeId::UNMAPPED)));
    }
    if cursor.by_frame_pointer { StackEnd::NoUnwindInfo } else { StackEnd::BadAddress }
}
