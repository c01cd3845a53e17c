//! Executes instructions on symbolic values.

use crate::instruction::{Effect, Instruction};
use calor_unwind::Arch;

/// The most stores that are remembered: the first ones, which are a prologue's, and the latest.
const MAX_STORES: usize = 48;

/// What a value is measured from. Registers and memory are meant as they were when execution began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    Zero,
    Register(u8),
    /// `memory[register + offset]`
    Word {
        register: u8,
        offset: i32,
    },
    /// `memory[memory[register + offset] + then]`
    WordOfWord {
        register: u8,
        offset: i32,
        then: i32,
    },
    /// `sp + amount`, as in assembly that aligns its frame and keeps the size.
    Above(Amount),
    /// `memory[sp + amount + then]`
    WordAbove {
        amount: Amount,
        then: i32,
    },
    /// Something unknown, which is the same wherever the number is.
    Opaque(u32),
}

/// A number that only a sample can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    Register(u8),
    /// `memory[sp + offset]`
    OnStack(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub base: Base,
    pub offset: i32,
}

impl Value {
    pub const UNKNOWN: Self = Self { base: Base::Opaque(0), offset: 0 };

    pub fn of_register(register: u8) -> Self {
        Self { base: Base::Register(register), offset: 0 }
    }

    pub fn plus(self, amount: i32) -> Self {
        self.offset.checked_add(amount).map_or(Self::UNKNOWN, |offset| Self { offset, ..self })
    }

    /// `self - other`, if they are measured from the same base.
    pub fn distance_from(self, other: Self) -> Option<i32> {
        if self.base == other.base { self.offset.checked_sub(other.offset) } else { None }
    }

    pub fn is_known(self) -> bool {
        !matches!(self.base, Base::Opaque(_))
    }

    pub fn constant(self) -> Option<i32> {
        (self.base == Base::Zero).then_some(self.offset)
    }

    /// The word at this address.
    pub fn word(self) -> Option<Self> {
        let base = match self.base {
            Base::Register(register) => Base::Word { register, offset: self.offset },
            Base::Word { register, offset } => Base::WordOfWord { register, offset, then: self.offset },
            Base::Above(amount) => Base::WordAbove { amount, then: self.offset },
            _ => return None,
        };
        Some(Self { base, offset: 0 })
    }

    /// The inverse of [`Self::word`].
    pub fn address(self) -> Option<Self> {
        match self.base {
            _ if self.offset != 0 => None,
            Base::Word { register, offset } => Some(Self { base: Base::Register(register), offset }),
            Base::WordOfWord { register, offset, then } => {
                Some(Self { base: Base::Word { register, offset }, offset: then })
            }
            Base::WordAbove { amount, then } => Some(Self { base: Base::Above(amount), offset: then }),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Store {
    pub address: Value,
    pub value: Value,
}

/// The registers and the stack on one path through the code.
#[derive(Clone)]
pub(crate) struct State {
    arch: Arch,
    registers: [Value; 32],
    /// What has been written to the stack. Writes through other pointers are taken to leave alone the
    /// words that matter here, which no correct program overwrites.
    pub stores: Vec<Store>,
    /// What the instruction just executed compared the stack pointer with.
    compared: Option<u8>,
    opaque_values: u32,
}

impl State {
    pub fn new(arch: Arch) -> Self {
        let registers = std::array::from_fn(|number| Value::of_register(number as u8));
        Self { arch, registers, stores: Vec::new(), compared: None, opaque_values: 0 }
    }

    pub fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    pub fn sp(&self) -> Value {
        self.get(self.arch.sp() as u8)
    }

    pub fn fp(&self) -> Value {
        self.get(self.arch.fp() as u8)
    }

    fn set(&mut self, register: u8, value: Value) {
        self.registers[usize::from(register)] = value;
    }

    fn opaque(&mut self) -> Value {
        self.opaque_values += 1;
        Value { base: Base::Opaque(self.opaque_values), offset: 0 }
    }

    pub fn clobber(&mut self, register: u8) {
        let value = self.opaque();
        self.set(register, value);
    }

    /// The word at `address`.
    pub fn load(&self, address: Value) -> Option<Value> {
        match self.stores.iter().find(|store| store.address == address) {
            Some(store) => Some(store.value),
            None => address.word(),
        }
    }

    fn store(&mut self, address: Value, value: Value) {
        if let Some(earlier) = self.stores.iter_mut().find(|store| store.address == address) {
            earlier.value = value;
            return;
        }
        if address.base == self.sp().base || address.base == self.fp().base {
            if self.stores.len() == MAX_STORES {
                self.stores.remove(MAX_STORES / 2);
            }
            self.stores.push(Store { address, value });
        }
    }

    /// Where the function would return to from here.
    pub fn return_address(&self) -> Option<Value> {
        match self.arch.link() {
            Some(link) => Some(self.get(link as u8)),
            None => self.load(self.sp()),
        }
    }

    /// Whether the frame pointer points at a saved copy of its first value.
    pub fn has_frame_record(&self) -> bool {
        let first = Value::of_register(self.arch.fp() as u8);
        self.stores.iter().any(|store| store.address == self.fp() && store.value == first)
    }

    /// The number of the system call that is about to be made.
    pub fn system_call(&self) -> Option<i32> {
        self.get(if self.arch == Arch::X86_64 { 0 } else { 8 }).constant()
    }

    /// A large frame is probed by a loop that lowers the stack pointer until it equals a register. At a
    /// branch on inequality, this goes to the end of such a loop, and says whether there was one.
    pub fn finish_probing(&mut self) -> bool {
        let Some(limit) = self.compared.take() else { return false };
        self.set(self.arch.sp() as u8, self.get(limit));
        true
    }

    /// Applies an instruction's effects, but not those of a function that it calls.
    #[inline]
    pub fn execute(&mut self, instruction: &Instruction) {
        self.compared = None;
        for effect in instruction.effects.iter().map_while(|effect| *effect) {
            self.apply(effect);
        }
        let mut clobbers = instruction.clobbers;
        while clobbers != 0 {
            self.clobber(clobbers.trailing_zeros() as u8);
            clobbers &= clobbers - 1;
        }
    }

    /// The stack pointer after `amount`, which is no constant, has been added to it.
    fn raised_sp(&self, amount: Value) -> Option<Value> {
        let (sp, number) = (self.sp(), self.arch.sp() as u8);
        let base = match amount.base {
            _ if sp.base != Base::Register(number) => return None,
            Base::Register(register) => Base::Above(Amount::Register(register)),
            Base::Word { register, offset } if register == number => Base::Above(Amount::OnStack(offset)),
            _ => return None,
        };
        Some(Value { base, ..sp }.plus(amount.offset))
    }

    fn apply(&mut self, effect: Effect) {
        let constant = |offset| Value { base: Base::Zero, offset };
        let (to, value) = match effect {
            Effect::Offset { to, from, offset } => (to, Some(self.get(from).plus(offset))),
            Effect::Sum { to, left, right, subtract } => {
                let amount = self.get(right).constant();
                let amount = if subtract { amount.and_then(i32::checked_neg) } else { amount };
                let raises_sp = !subtract && to == left && u16::from(to) == self.arch.sp();
                match amount {
                    None if raises_sp => (to, self.raised_sp(self.get(right))),
                    amount => (to, amount.map(|amount| self.get(left).plus(amount))),
                }
            }
            Effect::Constant { to, value } => (to, Some(constant(value))),
            Effect::Insert { to, mask, bits } => {
                let old = self.get(to).constant().and_then(|old| u32::try_from(old).ok());
                (to, old.map(|old| constant((old & !mask | bits) as i32)))
            }
            Effect::Load { to, base, offset } => (to, self.load(self.get(base).plus(offset))),
            Effect::Store { from, base, offset } => {
                let value = match from {
                    Some(from) => self.get(from),
                    None => self.opaque(),
                };
                return self.store(self.get(base).plus(offset), value);
            }
            Effect::CompareStackPointer { with } => {
                self.compared = Some(with);
                return;
            }
        };
        match value {
            Some(value) => self.set(to, value),
            None => self.clobber(to),
        }
    }
}
