//! Recognises the code that a program, a thread or a fiber starts in, which has no caller.

use crate::Analysis;
use crate::analysis::Returns;
use crate::instruction::{Effect, Flow};
use crate::state::State;
use calor_unwind::{Arch, LinkAddress, Pc};

/// How far past a program's entry point its start-up code may reach.
const START_BYTES: u64 = 128;
/// How far before its call of a thread's function `clone` makes its system call. Go's does the most between.
const CLONE_BYTES: usize = 160;
/// How many instructions after that call it takes to end the thread.
const EXIT_INSTRUCTIONS: usize = 8;

/// A fiber's last return address leads to a call of `_exit` within this many instructions.
const FINISH_INSTRUCTIONS: usize = 3;

struct SystemCalls {
    exit: i32,
    exit_group: i32,
    rt_sigreturn: i32,
    clone: i32,
    instruction: &'static [u8],
}

const CLONE3: i32 = 435;

fn system_calls(arch: Arch) -> SystemCalls {
    match arch {
        Arch::X86_64 => {
            SystemCalls { exit: 60, exit_group: 231, rt_sigreturn: 15, clone: 56, instruction: &[0x0f, 0x05] }
        }
        Arch::Aarch64 => SystemCalls {
            exit: 93,
            exit_group: 94,
            rt_sigreturn: 139,
            clone: 220,
            instruction: &[1, 0, 0, 0xd4],
        },
    }
}

pub(crate) fn never_returns(arch: Arch, number: Option<i32>) -> bool {
    let SystemCalls { exit, exit_group, rt_sigreturn, .. } = system_calls(arch);
    number.is_some_and(|number| [exit, exit_group, rt_sigreturn].contains(&number))
}

/// Whether the system call may return on another stack.
pub(crate) fn is_clone(arch: Arch, number: Option<i32>) -> bool {
    number == Some(system_calls(arch).clone) || number == Some(CLONE3)
}

impl Analysis<'_> {
    /// Whether `pc` is in the code that runs straight on from a program's entry point.
    pub fn starts_program(&mut self, LinkAddress(entry): LinkAddress, pc: Pc) -> bool {
        if pc.inside().0.wrapping_sub(entry) >= START_BYTES {
            return false;
        }
        let (mut address, mut callee) = (entry, None);
        // The next function may follow a call that does not return, with nothing but padding between.
        while Some(address) != callee && address.wrapping_sub(entry) < START_BYTES {
            let instruction = self.instruction(address);
            address = instruction.end(address);
            if pc.inside().0 < address {
                return true;
            }
            match instruction.flow {
                Flow::Call(_) if self.instruction(address).flow == Flow::Padding => return false,
                Flow::Call(target) if self.returns(target) == Returns::Never => return false,
                Flow::Call(target) => callee = target,
                flow if !flow.may_reach_next() => return false,
                _ => {}
            }
        }
        false
    }

    /// Whether a return address that no call has made leads straight to the end of the program, as the one does that
    /// Boost.Context puts at the start of a fiber's stack.
    pub fn finishes_fiber(&mut self, LinkAddress(mut address): LinkAddress) -> bool {
        for _ in 0..FINISH_INSTRUCTIONS {
            let instruction = self.instruction(address);
            match instruction.flow {
                Flow::Next
                    if instruction
                        .effects
                        .iter()
                        .flatten()
                        .all(|it| matches!(it, Effect::Constant { value: 0, .. })) =>
                {
                    address = instruction.end(address)
                }
                Flow::Call(Some(callee)) => return self.symbols.exits_at_once(LinkAddress(callee)),
                _ => return false,
            }
        }
        false
    }

    /// Whether the call before `return_address` is the one with which `clone` runs a new thread's function:
    /// it is indirect, comes soon after a system call, and is followed at once by the thread's exit.
    pub fn starts_thread(&mut self, LinkAddress(return_address): LinkAddress) -> bool {
        let calls = system_calls(self.arch);
        let Some((before, _)) = self.text.split_at(return_address) else { return false };
        let nearby = &before[before.len().saturating_sub(CLONE_BYTES)..];
        if self.direct_callee(return_address).is_some()
            || !nearby.windows(calls.instruction.len()).any(|bytes| bytes == calls.instruction)
        {
            return false;
        }
        let (mut address, mut state) = (return_address, State::new(self.arch));
        for _ in 0..EXIT_INSTRUCTIONS {
            let instruction = self.instruction(address);
            if instruction.flow != Flow::Next {
                return instruction.flow == Flow::SystemCall && state.system_call() == Some(calls.exit);
            }
            state.execute(&instruction);
            address = instruction.end(address);
        }
        false
    }
}
