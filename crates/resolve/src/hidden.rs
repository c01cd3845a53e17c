//! Walks on where the frame pointer is needed and not known.
//!
//! Of a waiting thread, an ordinary user sees only the stack pointer and the program counter. That is enough
//! until the walk meets a function whose tables go by the frame pointer, and no callee has saved it. But
//! such a function's prologue says how large its frame is, give or take the registers that it pushes:
//!
//! ```text
//! sp ─▶ locals │ pushed registers │ caller's frame pointer ◀─ fp │ return address
//! ```
//!
//! A guess holds if the word after it is a return address whose call can have led here.

use crate::walk::{Cursor, Link, Walker};
use calor_profile::StackEnd;
use calor_unwind::Memory;

const LONGEST_PROLOGUE: u64 = 256;
/// Five preserved registers, and a few arguments.
const MOST_PUSHED: u64 = 9;

/// Goes on from the last of `links`, at which the cursor has stopped.
pub(crate) fn walk_on(
    walker: &mut Walker<'_>,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
    links: &mut Vec<Link>,
) -> StackEnd {
    let arch = walker.codes.arch;
    let (Some(&last), None) = (links.last(), cursor.registers.get(arch.fp())) else {
        return StackEnd::NoUnwindInfo;
    };
    let depth = u64::from(walker.codes.site(last.place, cursor.is_return).depth);
    let start = last.place.offset.wrapping_sub(depth);
    let prologue =
        walker.codes.get(last.place.code).bytes(start, start.wrapping_add(depth.min(LONGEST_PROLOGUE)));
    let guesses = arch
        .size_of_locals(prologue)
        .into_iter()
        .flat_map(|size| (0..=MOST_PUSHED).map(move |pushed| size + 8 * pushed));
    for distance in guesses {
        let (mut trial, mut frames) = (cursor.clone(), Vec::new());
        trial.registers.set(arch.fp(), last.sp.wrapping_add(distance));
        let end = walker.walk(&mut trial, memory, &mut frames);
        if let ([_, caller, ..], StackEnd::Root | StackEnd::CopyEnded) = (&frames[..], end)
            && walker.follows_call(caller.place)
            && walker.may_have_called(caller.place, last.place, cursor.is_return)
        {
            links.extend(&frames[1..]);
            *cursor = trial;
            return end;
        }
    }
    StackEnd::HiddenRegister
}
