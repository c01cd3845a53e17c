//! The code under analysis, and the order in which the ways to a rule are tried.

use crate::instruction::{Flow, Instruction};
use crate::{FrameRule, aarch64, x86_64};
use calor_binary::BoundedCache;
use calor_unwind::{Arch, LinkAddress, Pc};
use iced_x86::InstructionInfoFactory;
use std::ops::Range;
use std::sync::Arc;

/// Bounds a module's decoded instructions at about 5 MB.
const MAX_INSTRUCTIONS: usize = 56_000;
const MAX_FUNCTIONS: usize = 14_000;

/// Machine code, such as a binary's executable segment.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    /// The address of the first byte.
    pub address: LinkAddress,
    /// The machine code that starts at `address`.
    pub bytes: &'a [u8],
}

impl<'a> Text<'a> {
    /// The bytes before `address` and those from it on, if it lies in the text or at its end.
    pub(crate) fn split_at(&self, address: u64) -> Option<(&'a [u8], &'a [u8])> {
        self.bytes.split_at_checked(usize::try_from(address.checked_sub(self.address.0)?).ok()?)
    }
}

/// What a binary says about its code.
pub trait Symbols {
    /// The function that holds `address`, if it is entered at its start. The cold part of one is not.
    fn function_at(&self, address: LinkAddress) -> Option<Range<LinkAddress>>;

    /// Whether `address` is a stub for a function of another module that never returns.
    fn never_returns(&self, address: LinkAddress) -> bool;

    /// Whether `address` is a stub for `_exit`.
    fn exits_at_once(&self, _address: LinkAddress) -> bool {
        false
    }
}

/// Says nothing, as for generated code.
pub struct NoSymbols;

impl Symbols for NoSymbols {
    fn function_at(&self, _: LinkAddress) -> Option<Range<LinkAddress>> {
        None
    }

    fn never_returns(&self, _: LinkAddress) -> bool {
        false
    }
}

/// Whether a function returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Returns {
    Never,
    /// It goes through code that cannot be read, or it is like `error`, whose arguments decide.
    Perhaps,
    /// It has a path to a return on which it saves no register, as the helpers of assembly code have.
    Surely,
}

/// The code that can run in the frame of a call: the callee's, and that of the functions that it jumps to.
pub(crate) enum Reach {
    Anywhere,
    /// In the order of their starts, and without overlap.
    Only(Vec<Range<u64>>),
}

/// Remembers what has been learnt about the code of one module.
pub struct Analyzer {
    arch: Arch,
    info: InstructionInfoFactory,
    instructions: BoundedCache<u64, Instruction>,
    pub(crate) returns: BoundedCache<u64, Returns>,
    pub(crate) reaches: BoundedCache<u64, Arc<Reach>>,
}

impl Analyzer {
    /// An analyzer that has seen no code.
    pub fn new(arch: Arch) -> Self {
        Self {
            arch,
            info: InstructionInfoFactory::new(),
            instructions: BoundedCache::new(MAX_INSTRUCTIONS),
            returns: BoundedCache::new(MAX_FUNCTIONS),
            reaches: BoundedCache::new(MAX_FUNCTIONS),
        }
    }

    /// Starts on `text`, which must be of the same module each time.
    pub fn analyze<'a>(&'a mut self, text: Text<'a>, symbols: &'a dyn Symbols) -> Analysis<'a> {
        Analysis { arch: self.arch, known: self, text, symbols }
    }
}

/// Answers questions about some code.
pub struct Analysis<'a> {
    pub(crate) arch: Arch,
    pub(crate) known: &'a mut Analyzer,
    pub(crate) text: Text<'a>,
    pub(crate) symbols: &'a dyn Symbols,
}

impl Analysis<'_> {
    /// The rule at `pc`, if the instructions give one.
    pub fn rule_at(&mut self, pc: Pc) -> Option<FrameRule> {
        let exits = self.run_to_exit(pc, false);
        exits.certain.or_else(|| self.rule_by_prologue(pc)).or(exits.by_indirect_jump)
    }

    /// A rule at `pc` that needs no register but the stack pointer. A frame of varying size has none.
    pub fn rule_by_stack_pointer(&mut self, pc: Pc) -> Option<FrameRule> {
        let arch = self.arch;
        let by_epilogue = self.run_to_exit(pc, false).certain.filter(|rule| rule.needs_only_sp(arch));
        by_epilogue.or_else(|| self.rule_by_prologue(pc).filter(|rule| rule.needs_only_sp(arch)))
    }

    /// The rule at `address`, where the text is a short piece of generated code. It is found if the function
    /// returns, or finishes its frame record, within that piece.
    pub fn rule_in_fragment(&mut self, address: LinkAddress) -> Option<FrameRule> {
        self.run_to_exit(Pc::Instruction(address), true).certain
    }

    #[inline]
    pub(crate) fn instruction(&mut self, address: u64) -> Instruction {
        if let Some(instruction) = self.known.instructions.get(address) {
            return instruction;
        }
        let Some((_, code)) = self.text.split_at(address) else { return Instruction::new(1, Flow::Trap) };
        let instruction = match self.arch {
            Arch::X86_64 => {
                x86_64::through_retpoline(x86_64::decode(code, address, &mut self.known.info), self.text)
            }
            Arch::Aarch64 => aarch64::decode(code, address),
        };
        self.known.instructions.insert(address, instruction);
        instruction
    }

    /// The target of the call before `return_address`, if it is a direct one.
    pub(crate) fn direct_callee(&self, return_address: u64) -> Option<u64> {
        let (before, _) = self.text.split_at(return_address)?;
        let target = return_address.wrapping_add_signed(self.arch.direct_call_distance(before)?);
        // The end of an indirect call can look like a direct one, but then it leads far away.
        self.text.split_at(target).map(|_| target)
    }
}
