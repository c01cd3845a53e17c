//! Walks a stack, frame by frame.
//!
//! Unwind tables are trusted. Any other step is made on a copy of the registers, and counts only if the call
//! before the return address that it finds can have led to the frame that it leaves.

mod generated;
mod moved_text;
mod no_table;

use crate::code::{CodeId, Codes, Place};
use crate::site::Step;
use crate::space::{AddressSpace, Region};
use crate::{Processes, runtimes};
use calor_process::Task;
use calor_profile::StackEnd;
use calor_unwind::{Memory, Registers, Rule, Stop, frame_pointer_step, signal_step};

/// The most user frames in a walk. With the kernel's frames they fit the model's limit.
pub(crate) const MAX_FRAMES: usize = 64_000;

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
}

impl Cursor {
    pub fn new(registers: Registers) -> Self {
        Self { registers, is_return: false }
    }
}

pub(crate) struct Walker<'a> {
    pub codes: &'a mut Codes,
    pub space: &'a AddressSpace,
    /// For reading code that is in no file.
    pub system: &'a dyn Processes,
    pub task: Task,
}

impl Walker<'_> {
    /// Appends the cursor's frame and its callers to `links`. If the stack is cut the cursor stands at the
    /// last of them, unless that gave a bad address.
    pub fn walk(&mut self, cursor: &mut Cursor, memory: &mut impl Memory, links: &mut Vec<Link>) -> StackEnd {
        let mut start = cursor.clone();
        let end = self.walk_frames(cursor, memory, links);
        if end == StackEnd::BadAddress
            && !start.is_return
            && let [leaf] = links[..]
            && self.step_despite_table(leaf.place, &mut start.registers, memory).is_ok()
        {
            *cursor = Cursor { is_return: true, ..start };
            return self.walk_frames(cursor, memory, links);
        }
        end
    }

    fn walk_frames(
        &mut self,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
        links: &mut Vec<Link>,
    ) -> StackEnd {
        let arch = self.codes.arch;
        let mut region = Region { start: 0, end: 0, offset: 0, code: CodeId::UNMAPPED };
        let (mut step_for, mut step) = (None, Step::Unknown);
        while links.len() < MAX_FRAMES {
            let (pc, sp) = (cursor.registers.pc, cursor.registers.get(arch.sp()).unwrap_or(0));
            let address = pc.wrapping_sub(cursor.is_return.into());
            if !(region.start..region.end).contains(&address) {
                let Some(found) = self.region_of(address) else {
                    return self.end_outside_code(cursor, links);
                };
                region = found;
            }
            let place = region.place(address);
            // Recursion returns to the same place many times in a row.
            if step_for != Some((pc, cursor.is_return)) {
                (step_for, step) =
                    (Some((pc, cursor.is_return)), self.codes.step_at(place, cursor.is_return));
            }
            let shown = match step {
                Step::Astray => return self.end_outside_code(cursor, links),
                Step::Signal | Step::Planted | Step::Table(Rule::FullSignal) => region.place(pc),
                Step::Interpreter => match runtimes::v8_bytecodes(arch, &cursor.registers, memory) {
                    Some(offset) => Place { code: CodeId::BYTECODE, offset },
                    None => place,
                },
                _ => place,
            };
            let callee = links.last().map(|link| link.place);
            links.push(Link { place: shown, sp });

            let stepped = match &step {
                Step::Table(Rule::Compact(rule)) => rule.step(arch, &mut cursor.registers, memory),
                Step::Table(Rule::Full | Rule::FullSignal) => {
                    self.full_step(place, &mut cursor.registers, memory)
                }
                Step::Table(Rule::Root) | Step::Planted | Step::Astray => return StackEnd::Root,
                Step::Signal => signal_step(arch, &mut cursor.registers, memory),
                Step::Interpreter => self.checked(place, &mut cursor.registers, |registers| {
                    frame_pointer_step(arch, registers, memory)
                }),
                Step::Generated => self.step_generated(place, callee, cursor, memory),
                Step::Instructions(rule) => self.step_without_table(place, Some(rule), cursor, memory),
                Step::Unknown => self.step_without_table(place, None, cursor, memory),
            };
            match stepped {
                Ok(()) => {}
                Err(Stop::Memory) => return StackEnd::CopyEnded,
                Err(Stop::Broken) => return StackEnd::NoUnwindInfo,
            }
            // The kernel starts a program with nothing in its link register.
            if cursor.registers.pc == 0 && !cursor.is_return && arch.link().is_some() {
                return StackEnd::Root;
            }
            cursor.is_return = !matches!(step, Step::Signal | Step::Table(Rule::FullSignal));
            if cursor.registers.pc == pc && cursor.registers.get(arch.sp()) == Some(sp) {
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
    ) -> Result<(), Stop> {
        let code = self.codes.get(place.code).clone();
        let tables = code.binary.as_ref().and_then(|binary| binary.tables.as_ref());
        let (tables, address) = tables.zip(code.module.address_of(place.offset)).ok_or(Stop::Broken)?;
        tables.step(address, registers, memory, &mut self.codes.sites.scratch)
    }

    /// Makes a step from the frame at `place`, unless the caller that it gives cannot be the true one.
    pub fn checked(
        &mut self,
        place: Place,
        registers: &mut Registers,
        step: impl FnOnce(&mut Registers) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let mut caller = registers.clone();
        step(&mut caller)?;
        if !self.is_end_of_chain(&caller) && !self.may_return_to(place, caller.pc) {
            return Err(Stop::Broken);
        }
        *registers = caller;
        Ok(())
    }

    /// Whether the frame at `callee` can have this return address.
    fn may_return_to(&mut self, callee: Place, return_address: u64) -> bool {
        let Some(caller) = self.place_of(return_address.wrapping_sub(1)) else { return false };
        match self.codes.step_at(caller, true) {
            Step::Astray => false,
            Step::Signal
            | Step::Table(Rule::FullSignal)
            | Step::Planted
            | Step::Interpreter
            | Step::Generated => true,
            Step::Table(_) | Step::Instructions(_) | Step::Unknown => {
                let code = self.codes.get(caller.code).clone();
                self.codes.sites.may_lead_to(&code, caller.offset, callee)
            }
        }
    }

    /// On Arm, start-up code may clear the link register and the frame pointer and then jump to a function,
    /// as musl's does.
    fn is_end_of_chain(&self, caller: &Registers) -> bool {
        let arch = self.codes.arch;
        arch.link().is_some() && caller.pc == 0 && caller.get(arch.fp()) == Some(0)
    }

    /// Why a walk ends at a pc that is no code. The frame is left out, unless it is the only one.
    fn end_outside_code(&self, cursor: &Cursor, links: &mut Vec<Link>) -> StackEnd {
        if links.is_empty() {
            links.push(Link::alone(Place::only(CodeId::UNMAPPED)));
        } else if self.is_end_of_chain(&cursor.registers) {
            return StackEnd::Root;
        }
        StackEnd::BadAddress
    }
}
