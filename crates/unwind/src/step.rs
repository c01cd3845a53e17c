//! Chooses how to leave a frame. The recorder and the in-process library both start from this choice.

use crate::{Address, Arch, Memory, Pc, Rule, Scratch, Tables};

/// No call instruction is longer.
const MAX_CALL_BYTES: usize = 8;
/// Some coroutine libraries put one no-op between a function's start and the address that they plant.
const MAX_NO_OP_BYTES: u64 = 4;

/// How to leave the frame at one pc, as far as unwind tables and the instructions beside the pc can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// As the unwind tables say.
    Table(Rule),
    /// Through the registers that the kernel saved for a signal handler. See [`signal_step`](crate::signal_step).
    Signal,
    /// No call made this return address. It is the start of a function, put there by whoever made the stack, as
    /// `makecontext` and coroutine libraries do. What lies beyond is no caller.
    SyntheticRoot,
    /// No call made this return address, and the tables have no function that starts there.
    InvalidReturn,
    /// The pc is plausible, but no table covers it.
    NoTable,
}

/// Chooses the step at `pc`. `code` gives instructions by the same kind of address as `tables`.
///
/// This allocates nothing, so a signal handler may call it. It is slow enough to be worth caching.
pub fn choose_step<B: AsRef<[u8]>, A: Address>(
    arch: Arch,
    pc: Pc<A>,
    tables: Option<&Tables<B, A>>,
    scratch: &mut Scratch,
    code: &mut impl Memory,
) -> Step {
    let rule = tables.and_then(|tables| tables.rule_at(pc.inside(), scratch));
    let address = pc.address().get();
    match (pc, rule) {
        // Looking at the code costs a page fault, which most leaves can be spared.
        (Pc::Instruction(_), Some(rule)) => return Step::Table(rule),
        (Pc::Instruction(_), None) => {
            let sequence_start = address.wrapping_sub(arch.signal_return_lead_bytes());
            if is_signal_return(arch, address, code) || is_signal_return(arch, sequence_start, code) {
                return Step::Signal;
            }
        }
        (Pc::ReturnAddress(_), _) if is_signal_return(arch, address, code) => return Step::Signal,
        (Pc::ReturnAddress(_), Some(Rule::FullSignal | Rule::Root)) => {}
        (Pc::ReturnAddress(return_address), _) => {
            if !follows_call(arch, address, code) {
                return match tables.and_then(|tables| tables.function_at(return_address)) {
                    Some(function) if address - function.start.get() <= MAX_NO_OP_BYTES => {
                        Step::SyntheticRoot
                    }
                    _ => Step::InvalidReturn,
                };
            }
        }
    }
    rule.map_or(Step::NoTable, Step::Table)
}

fn is_signal_return(arch: Arch, address: u64, code: &mut impl Memory) -> bool {
    let sequence = arch.layout().signal_return;
    code.read(address, sequence.len()) == Some(sequence)
}

fn follows_call(arch: Arch, address: u64, code: &mut impl Memory) -> bool {
    // At the very start of the code there are fewer bytes to be had.
    for len in (1..=MAX_CALL_BYTES).rev() {
        if let Some(before) = code.read(address.wrapping_sub(len as u64), len) {
            return arch.ends_in_call(before);
        }
    }
    false
}
