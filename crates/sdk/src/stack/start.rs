//! The registers that a walk starts from.
#![allow(unsafe_code)]

use super::ARCH;
use crate::sys::OwnMemory;
use calor_unwind::{Registers, signal_step};
use std::arch::asm;

/// A local variable of the library's outermost function. Its frame and those that it calls are left out
/// of a stack, however the compiler has inlined them.
#[derive(Default)]
pub struct Boundary(#[expect(dead_code, reason = "it only takes up a place on the stack")] u8);

#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// At the caller of the function that owns this.
    Above(&'a Boundary),
    /// The same, with [`registers`](Self::registers) taken already, since the walk runs on another stack.
    Saved(&'a (Registers, u64)),
    /// At the instruction that a signal interrupted. This is the address of its `ucontext_t`.
    Interrupted(u64),
}

impl Start<'_> {
    /// The registers, and the highest stack pointer of the frames to leave out. The function that this is
    /// inlined into must not return during the walk.
    #[inline(always)]
    pub fn registers(self) -> (Registers, u64) {
        let mut registers = Registers::default();
        match self {
            Self::Above(boundary) => {
                let mut words = [0u64; 1 + SAVED.len()];
                save(&mut words);
                registers.pc = words[0];
                SAVED.iter().zip(&words[1..]).for_each(|(&number, &value)| registers.set(number, value));
                (registers, &raw const *boundary as u64)
            }
            Self::Saved(saved) => saved.clone(),
            Self::Interrupted(context) => {
                // The kernel's frame starts with the context, on aarch64 after the `siginfo_t`.
                let before = if cfg!(target_arch = "aarch64") { size_of::<libc::siginfo_t>() } else { 0 };
                registers.set(ARCH.sp(), context.wrapping_sub(before as u64));
                signal_step(ARCH, &mut registers, &mut OwnMemory::default()).ok();
                (registers, 0)
            }
        }
    }
}

/// The DWARF numbers of the stack pointer and of what a callee preserves.
#[cfg(target_arch = "x86_64")]
const SAVED: [u16; 7] = [7, 6, 3, 12, 13, 14, 15];
#[cfg(target_arch = "aarch64")]
const SAVED: [u16; 13] = [31, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30];

/// Stores the program counter, and then those.
#[inline(always)]
fn save(words: &mut [u64; 1 + SAVED.len()]) {
    // SAFETY: it writes only to `words` and to the registers that it names.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "lea rax, [rip]",
            "mov [rdi], rax",
            "mov [rdi + 8], rsp",
            "mov [rdi + 16], rbp",
            "mov [rdi + 24], rbx",
            "mov [rdi + 32], r12",
            "mov [rdi + 40], r13",
            "mov [rdi + 48], r14",
            "mov [rdi + 56], r15",
            in("rdi") words.as_mut_ptr(),
            out("rax") _,
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adr x1, .",
            "mov x2, sp",
            "stp x1, x2, [x0]",
            "stp x19, x20, [x0, 16]",
            "stp x21, x22, [x0, 32]",
            "stp x23, x24, [x0, 48]",
            "stp x25, x26, [x0, 64]",
            "stp x27, x28, [x0, 80]",
            "stp x29, x30, [x0, 96]",
            in("x0") words.as_mut_ptr(),
            out("x1") _,
            out("x2") _,
        );
    }
}
