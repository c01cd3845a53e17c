//! What there is to know about unwinding from one address. It is worked out once.

use crate::code::Code;
use crate::runtimes;
use calor_unwind::{Arch, CompactRule, Rule, Scratch};

/// The longest call instruction.
const CALL_BYTES: usize = 8;
/// How far past a program's entry point its start-up code may reach without an unwind table, as ld.so's does.
const ENTRY_BYTES: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// As the unwind tables say.
    Table(Rule),
    /// Through the registers that the kernel saved for a signal handler.
    Signal,
    /// By the frame pointer, for want of a table.
    FramePointer,
    /// The same, from a frame of V8's interpreter.
    Interpreter,

    /// No call made this return address. It is the start of a function, put there by whoever made the
    /// stack: `makecontext`, a coroutine library, Go's scheduler. Whatever lies beyond is no caller.
    Planted,
    /// No call made it, and it is not a function's start either. The walk has gone astray.
    Astray,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub step: Step,
    /// How far the address is into its function, or 0 if that is not known.
    pub depth: u32,
}

impl Site {
    pub const UNKNOWN: Self = Self { step: Step::FramePointer, depth: 0 };

    /// For a return address, `offset` is that of the byte before it.
    pub fn examine(arch: Arch, code: &Code, offset: u64, is_return: bool, scratch: &mut Scratch) -> Self {
        let Some((binary, address)) = code.binary.as_ref().zip(code.module.address_of(offset)) else {
            return Self::UNKNOWN;
        };
        let only = |step| Self { step, depth: 0 };
        let found = binary.tables.as_ref().and_then(|tables| tables.rule_at(address, scratch));
        // Looking at the code costs a page fault, which most leaves can be spared.
        let (before, after) = code.around(offset + u64::from(is_return));
        if (is_return || found.is_none()) && arch.is_signal_return(after) {
            return only(Step::Signal);
        }
        if is_return && found.is_none() && runtimes::is_v8_interpreter(arch, after) {
            return only(Step::Interpreter);
        }
        let [reach_before, reach_after] = runtimes::DISPATCH_LOOP;
        let mut nearby = offset.saturating_sub(reach_after)..=offset + reach_before;
        if !is_return
            && found.is_none()
            && nearby.any(|at| runtimes::is_v8_interpreter(arch, code.around(at).1))
        {
            return only(Step::Interpreter);
        }
        if is_return
            && !arch.ends_in_call(before)
            && !matches!(found, Some((Rule::FullSignal | Rule::Root, _)))
        {
            // Go plants the address one instruction into `runtime.goexit`.
            let function =
                binary.tables.as_ref().and_then(|tables| tables.function_at(address.wrapping_add(1)));
            return only(match function {
                Some(function) if address.wrapping_add(1) - function.start <= 4 => Step::Planted,
                Some(_) => Step::Astray,
                None => Step::FramePointer,
            });
        }
        match found {
            Some((rule, start)) => {
                Self { step: Step::Table(rule), depth: address.wrapping_sub(start) as u32 }
            }
            None if address.wrapping_sub(binary.elf.entry()) < ENTRY_BYTES => only(Step::Table(Rule::Root)),
            // Only GNU ld writes tables for its stubs.
            None if binary.elf.plt_around(address).is_some() => {
                only(Step::Table(Rule::Compact(CompactRule::at_entry(arch, 0))))
            }
            None => Self::UNKNOWN,
        }
    }
}

impl Code {
    /// The file's bytes in a range of offsets, as far as it has them.
    pub fn bytes(&self, from: u64, to: u64) -> &[u8] {
        let file = self.binary.as_ref().map_or(&[][..], |binary| binary.elf.bytes());
        file.get(from as usize..file.len().min(to as usize)).unwrap_or_default()
    }

    /// Room for one instruction before `offset`, and for two from it on.
    pub fn around(&self, offset: u64) -> (&[u8], &[u8]) {
        (
            self.bytes(offset.saturating_sub(CALL_BYTES as u64), offset),
            self.bytes(offset, offset.saturating_add(16)),
        )
    }
}
