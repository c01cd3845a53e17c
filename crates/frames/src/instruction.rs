//! What an instruction does to the general registers, the stack and the flow of control, on any processor.
//! Registers go by their DWARF numbers.

/// Where execution goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// To the next instruction too. Such no-ops also fill the space between functions.
    Padding,
    Jump(u64),
    /// To the target or to the next instruction.
    Branch(u64),
    /// The same, where the branch is taken if the last comparison found a difference.
    BranchIfUnequal(u64),
    /// A call, and its target if it is a direct one.
    Call(Option<u64>),
    Return,
    /// An indirect jump of a form that only calls of other functions take.
    TailCall,
    /// Any other indirect jump: a `switch`, or a tail call through a pointer.
    IndirectJump,
    SystemCall,
    /// Nowhere: the instruction traps, or is none.
    Trap,
}

impl Flow {
    pub fn may_reach_next(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::Return | Self::TailCall | Self::IndirectJump | Self::Trap)
    }
}

/// Where an indirect call finds its target.
pub(crate) enum CallOperand {
    Register(u8),
    /// This many bytes above the stack pointer.
    OnStack(u32),
}

/// A change whose result can be followed. All registers and words have 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// `to = from + offset`
    Offset { to: u8, from: u8, offset: i32 },
    /// `to = left + right`, or `left - right`
    Sum { to: u8, left: u8, right: u8, subtract: bool },
    /// `to = value`
    Constant { to: u8, value: i32 },
    /// `to = to & !mask | bits`
    Insert { to: u8, mask: u32, bits: u32 },
    /// `to = memory[base + offset]`
    Load { to: u8, base: u8, offset: i32 },
    /// `memory[base + offset] = from`, or something else if there is no `from`
    Store { from: Option<u8>, base: u8, offset: i32 },
    /// Sets the flags by comparing the stack pointer with a register.
    CompareStackPointer { with: u8 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub len: u8,
    pub flow: Flow,
    /// In the order in which they happen.
    pub effects: [Option<Effect>; 3],
    /// The registers that then get values which cannot be followed, a bit each.
    pub clobbers: u32,
}

impl Instruction {
    pub fn new(len: u8, flow: Flow) -> Self {
        Self { len, flow, effects: [None; 3], clobbers: 0 }
    }

    /// Appends an effect.
    pub fn with(mut self, effect: Effect) -> Self {
        if let Some(free) = self.effects.iter_mut().find(|slot| slot.is_none()) {
            *free = Some(effect);
        }
        self
    }

    pub fn clobbering(mut self, register: u8) -> Self {
        self.clobbers |= 1 << register;
        self
    }

    /// The address of the next instruction, if this one is at `address`.
    pub fn end(&self, address: u64) -> u64 {
        address.wrapping_add(self.len.into())
    }
}
