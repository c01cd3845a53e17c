//! Walks on where the frame pointer is needed and not known.
//!
//! Of a waiting thread, an ordinary user sees only the stack pointer and the program counter. That is enough
//! until the walk meets a function whose rule goes by the frame pointer, and no callee has saved it. The
//! function's instructions give the size of its frame, unless that varies from call to call.

use crate::code::Place;
use crate::site::{Question, Step};
use crate::walk::{Cursor, Link, Walker};
use calor_profile::StackEnd;
use calor_unwind::{Memory, Stop};

/// Goes on from the last of `links`, at which the cursor has stopped.
pub(crate) fn walk_on(
    walker: &mut Walker<'_>,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
    links: &mut Vec<Link>,
) -> StackEnd {
    let fp = walker.codes.arch.fp();
    while let Some(&last) = links.last()
        && walker.codes.step_at(last.place, cursor.is_return) != Step::Unknown
    {
        match walker.step_by_stack_pointer(last.place, cursor, memory) {
            Ok(()) => {}
            Err(Stop::Memory) => return StackEnd::CopyEnded,
            Err(Stop::Broken) if cursor.registers.get(fp).is_none() => return StackEnd::HiddenRegister,
            Err(Stop::Broken) => break,
        }
        let end = walker.walk(cursor, memory, links);
        if end != StackEnd::NoUnwindInfo {
            return end;
        }
    }
    StackEnd::NoUnwindInfo
}

impl Walker<'_> {
    /// Leaves the frame at `place` with no register but the stack pointer.
    pub fn step_by_stack_pointer(
        &mut self,
        place: Place,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Result<(), Stop> {
        let (arch, code) = (self.codes.arch, self.codes.get(place.code).clone());
        let rule =
            self.codes.sites.other_rule(&code, place.offset, cursor.is_return, Question::ByStackPointer);
        let rule = rule.ok_or(Stop::Broken)?;
        self.checked(place, &mut cursor.registers, |registers| rule.step(arch, registers, memory))?;
        cursor.is_return = true;
        Ok(())
    }
}
