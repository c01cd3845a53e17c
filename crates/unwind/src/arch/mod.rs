//! What differs between processors. Registers go by their DWARF numbers.

mod aarch64;
mod x86_64;

use crate::Registers;

/// A processor architecture that can be unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

/// Stands for the program counter in a list of register numbers.
pub(crate) const PC: u16 = u16::MAX;
/// Stands for a register that unwinding has no use for.
const UNUSED: u16 = PC - 1;

pub(crate) struct Layout {
    pub sp: u16,
    pub fp: u16,
    /// The register that a call leaves the return address in, if it does not push it.
    pub link: Option<u16>,
    /// The registers that a callee must give back unchanged.
    pub preserved: &'static [u16],
    /// Clears a pointer's authentication code.
    pub address_mask: u64,
    /// The registers to ask of perf events, and the order in which they come.
    pub perf_mask: u64,
    pub perf_order: &'static [u16],
    /// How far above the trampoline's stack pointer a signal frame has its registers, and their order.
    pub signal_offset: u64,
    pub signal_order: &'static [u16],
    /// The code that the kernel makes a signal handler return to.
    pub signal_return: &'static [u8],
    pub ret: &'static [u8],
}

impl Arch {
    /// The architecture that this code was built for, if it is a supported one.
    pub const HOST: Option<Arch> = if cfg!(target_arch = "x86_64") {
        Some(Arch::X86_64)
    } else if cfg!(target_arch = "aarch64") {
        Some(Arch::Aarch64)
    } else {
        None
    };

    #[inline]
    pub(crate) fn layout(self) -> &'static Layout {
        match self {
            Self::X86_64 => &x86_64::LAYOUT,
            Self::Aarch64 => &aarch64::LAYOUT,
        }
    }

    /// Its name as `uname -m` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// The stack pointer's number.
    #[inline]
    pub fn sp(self) -> u16 {
        self.layout().sp
    }

    /// The frame pointer's number.
    #[inline]
    pub fn fp(self) -> u16 {
        self.layout().fp
    }

    /// The numbers of the registers that a callee must give back unchanged.
    #[inline]
    pub fn preserved(self) -> &'static [u16] {
        self.layout().preserved
    }

    /// A return address without its authentication code.
    #[inline]
    pub fn code_address(self, pointer: u64) -> u64 {
        pointer & self.layout().address_mask
    }

    /// The `sample_regs_user` mask that asks perf events for what unwinding needs.
    pub fn perf_mask(self) -> u64 {
        self.layout().perf_mask
    }

    /// The mask of a sample that has only the stack pointer and then the program counter.
    pub fn perf_mask_of_sp_and_pc(self) -> u64 {
        let bits = self.layout().perf_order.iter().zip(0..);
        bits.filter(|&(&number, _)| number == PC || number == self.sp()).map(|(_, bit)| 1 << bit).sum()
    }

    /// The registers of a perf sample that was taken with `mask`.
    pub fn perf_registers(self, mask: u64, words: &[u8]) -> Registers {
        let order = self.layout().perf_order.iter().enumerate();
        load(order.filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, &number)| number), words)
    }

    /// The words that a perf sample with `mask` would have for these registers. Unknown ones are 0.
    pub fn perf_words(self, mask: u64, registers: &Registers) -> impl Iterator<Item = u64> {
        let order = self.layout().perf_order.iter().enumerate();
        order.filter(move |(bit, _)| mask >> bit & 1 == 1).map(|(_, &number)| match number {
            PC => registers.pc,
            _ => registers.get(number).unwrap_or(0),
        })
    }

    /// How many bytes of the call to `rt_sigreturn` come before its system call instruction.
    pub(crate) fn signal_return_lead_bytes(self) -> u64 {
        let system_call_bytes = if self == Self::X86_64 { 2 } else { 4 };
        self.layout().signal_return.len() as u64 - system_call_bytes
    }

    /// The address of the system call instruction, if the thread is inside `rt_sigreturn`. Nothing follows that call, so its
    /// pc is already in the next function. `before_pc` gives so many bytes of the code.
    pub fn signal_return_call<'a>(
        self,
        registers: &Registers,
        before_pc: impl FnOnce(u64) -> Option<&'a [u8]>,
    ) -> Option<u64> {
        let is_in_call = match self {
            // `syscall` puts its return address in rcx.
            Self::X86_64 => registers.get(2) == Some(registers.pc),
            Self::Aarch64 => registers.get(8) == Some(139),
        };
        let sequence = self.layout().signal_return;
        let len = sequence.len() as u64;
        (is_in_call && before_pc(len)? == sequence)
            .then(|| registers.pc - len + self.signal_return_lead_bytes())
    }

    /// Whether `code` begins with a return, or with a retpoline's store of its target over the return address.
    pub fn is_returning(self, code: &[u8]) -> bool {
        code.starts_with(self.layout().ret)
            || self == Self::X86_64 && matches!(code, [0x48 | 0x4c, 0x89, _, 0x24, 0xc3, ..])
    }

    /// Whether `code` can end in a call, as the code before a true return address does.
    pub fn ends_in_call(self, code: &[u8]) -> bool {
        match self {
            Self::X86_64 => x86_64::ends_in_call(code),
            Self::Aarch64 => aarch64::ends_in_call(code),
        }
    }

    /// Whether `code` starts with a return instruction.
    pub fn is_return(self, code: &[u8]) -> bool {
        code.starts_with(self.layout().ret)
    }

    /// The register in which a call leaves the return address, where it is not pushed.
    pub fn link(self) -> Option<u16> {
        self.layout().link
    }

    /// If `code` ends in a direct call, the distance from its end to the callee.
    pub fn direct_call_distance(self, code: &[u8]) -> Option<i64> {
        match self {
            Self::X86_64 => x86_64::direct_call_distance(code),
            Self::Aarch64 => aarch64::direct_call_distance(code),
        }
    }
}

pub(crate) fn load(order: impl Iterator<Item = u16>, words: &[u8]) -> Registers {
    let mut registers = Registers::default();
    for (number, &word) in order.zip(words.as_chunks().0) {
        match number {
            PC => registers.pc = u64::from_le_bytes(word),
            _ => registers.set(number, u64::from_le_bytes(word)),
        }
    }
    registers
}
