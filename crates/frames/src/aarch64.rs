//! Decodes 64-bit Arm, by the classes of the architecture manual's "A64 instruction set encoding".
//!
//! The class alone tells which general registers an instruction writes, also for extensions that a
//! disassembler does not know.

use crate::instruction::{CallOperand, Effect, Flow, Instruction};

const LINK: u8 = 30;
/// Number 31 is the stack pointer in some operands, and the zero register in the others.
const SP: u8 = 31;
const ZERO: u8 = 31;
const NEXT: Instruction = Instruction { len: 4, flow: Flow::Next, effects: [None; 3], clobbers: 0 };

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn field(self, low: u32, width: u32) -> u32 {
        self.0 >> low & ((1 << width) - 1)
    }

    fn signed(self, low: u32, width: u32) -> i32 {
        (self.0 << (32 - low - width)) as i32 >> (32 - width)
    }

    fn bit(self, at: u32) -> bool {
        self.field(at, 1) == 1
    }

    fn register(self, low: u32) -> u8 {
        self.field(low, 5) as u8
    }

    fn matches(self, mask: u32, bits: u32) -> bool {
        self.0 & mask == bits
    }
}

pub(crate) fn decode(code: &[u8], address: u64) -> Instruction {
    let Some(&bytes) = code.first_chunk() else { return Instruction::new(4, Flow::Trap) };
    let word = Word(u32::from_le_bytes(bytes));
    match word.field(25, 4) {
        0b1000 | 0b1001 => with_immediate(word),
        0b1010 | 0b1011 => control(word, address),
        0b0101 | 0b1101 => with_registers(word),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => load_or_store(word),
        0b0111 | 0b1111 => floating_point(word),
        0b0010 => scalable_vector(word),
        // Matrix instructions.
        0b0000 if word.bit(31) => NEXT,
        _ => Instruction::new(4, Flow::Trap),
    }
}

/// The operand of the `blr` that `code` ends in, if it does.
pub(crate) fn call_operand(code: &[u8]) -> Option<CallOperand> {
    let word = Word(u32::from_le_bytes(*code.last_chunk()?));
    word.matches(0xffff_fc1f, 0xd63f_0000).then(|| CallOperand::Register(word.register(5)))
}

/// Adds a write to an operand in which 31 is the zero register.
fn writing(instruction: Instruction, register: u8) -> Instruction {
    if register == ZERO { instruction } else { instruction.clobbering(register) }
}

fn with_immediate(word: Word) -> Instruction {
    let (to, is_wide) = (word.register(0), word.bit(31));
    match word.field(23, 3) {
        // add and sub
        0b010 if word.bit(29) && to == ZERO => NEXT,
        0b010 if is_wide => {
            let amount = (word.field(10, 12) << (12 * word.field(22, 1))) as i32;
            let offset = if word.bit(30) { -amount } else { amount };
            NEXT.with(Effect::Offset { to, from: word.register(5), offset })
        }
        // and, orr and eor can write the stack pointer, and ands cannot.
        0b100 if word.field(29, 2) != 0b11 => NEXT.clobbering(to),
        // movz and movk, as far as the size of a frame can need them
        0b101 if to != ZERO && word.field(21, 2) < 2 && word.bit(30) => {
            let shift = 16 * word.field(21, 2);
            let bits = word.field(5, 16) << shift;
            match i32::try_from(bits) {
                Ok(_) if word.bit(29) => NEXT.with(Effect::Insert { to, mask: 0xffff << shift, bits }),
                Ok(value) => NEXT.with(Effect::Constant { to, value }),
                Err(_) => NEXT.clobbering(to),
            }
        }
        _ => writing(NEXT, to),
    }
}

fn with_registers(word: Word) -> Instruction {
    let (to, left, right) = (word.register(0), word.register(5), word.register(16));
    let (subtract, sets_flags) = (word.bit(30), word.bit(29));
    // mov
    if word.matches(0xffe0_ffe0, 0xaa00_03e0) && to != ZERO {
        return match right {
            ZERO => NEXT.with(Effect::Constant { to, value: 0 }),
            from => NEXT.with(Effect::Offset { to, from, offset: 0 }),
        };
    }
    // add and sub with an extended register, the form that takes the stack pointer
    if word.matches(0x1fe0_0000, 0x0b20_0000) {
        let is_plain = word.bit(31) && word.field(10, 6) == 0b011_000 && right != ZERO;
        return match (sets_flags, is_plain) {
            (true, true) if to == ZERO && left == SP && subtract => {
                NEXT.with(Effect::CompareStackPointer { with: right })
            }
            (true, _) => writing(NEXT, to),
            (false, true) => NEXT.with(Effect::Sum { to, left, right, subtract }),
            (false, false) => NEXT.clobbering(to),
        };
    }
    let is_conditional_compare = word.matches(0x1fe0_0000, 0x1a40_0000);
    // Signing a pointer, or checking it, changes only bits that a step ignores.
    let is_authentication = word.matches(0xffff_0000, 0xdac1_0000);
    if is_conditional_compare || is_authentication { NEXT } else { writing(NEXT, to) }
}

fn control(word: Word, address: u64) -> Instruction {
    let target = |low, width| address.wrapping_add_signed(4 * i64::from(word.signed(low, width)));
    let flow = match word.0 {
        0xd503_201f => Flow::Padding,
        _ if word.matches(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        _ if word.matches(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
        _ if word.matches(0xff00_001f, 0x5400_0001) => Flow::BranchIfUnequal(target(5, 19)),
        // b.cond, then cbz and cbnz, then tbz and tbnz
        _ if word.matches(0xff00_0000, 0x5400_0000) => Flow::Branch(target(5, 19)),
        _ if word.matches(0x7e00_0000, 0x3400_0000) => Flow::Branch(target(5, 19)),
        _ if word.matches(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        _ if word.matches(0xffe0_001f, 0xd400_0001) => {
            return Instruction::new(4, Flow::SystemCall).clobbering(0);
        }
        // Hints and barriers, and moves to and from system registers.
        _ if word.matches(0xffc0_0000, 0xd500_0000) => {
            return if word.bit(21) { writing(NEXT, word.register(0)) } else { NEXT };
        }
        _ if word.matches(0xfe00_0000, 0xd600_0000) => return through_register(word),
        _ => Flow::Trap,
    };
    Instruction::new(4, flow)
}

/// br, blr and ret, and their authenticating forms.
fn through_register(word: Word) -> Instruction {
    let register = word.register(5);
    let flow = match word.field(21, 3) {
        // PLT stubs and tail calls use these two, which a function's `bti c` accepts.
        0b000 if matches!(register, 16 | 17) => Flow::TailCall,
        0b000 => Flow::IndirectJump,
        0b001 => Flow::Call(None),
        0b010 if register < LINK => {
            return Instruction::new(4, Flow::Return).with(Effect::Offset {
                to: LINK,
                from: register,
                offset: 0,
            });
        }
        0b010 => Flow::Return,
        _ => Flow::Trap,
    };
    Instruction::new(4, flow)
}

/// How a load or a store finds its address.
#[derive(Clone, Copy)]
struct Addressing {
    base: u8,
    /// The distance of the first word from the base, as the base is before the instruction.
    offset: i32,
    /// What is added to the base afterwards.
    writeback: i32,
}

impl Addressing {
    /// For the two bits in which single registers and pairs both have 1 for post-index and 3 for pre-index.
    fn new(base: u8, mode: u32, amount: i32) -> Self {
        Self {
            base,
            offset: if mode == 1 { 0 } else { amount },
            writeback: if mode & 1 == 1 { amount } else { 0 },
        }
    }

    /// Moves the general register `register` to or from the word at `index`.
    fn transfer(self, instruction: Instruction, is_load: bool, register: u8, index: i32) -> Instruction {
        let (base, offset) = (self.base, self.offset + 8 * index);
        match (is_load, register) {
            (true, ZERO) => instruction,
            (true, to) => instruction.with(Effect::Load { to, base, offset }),
            (false, ZERO) => instruction.with(Effect::Store { from: None, base, offset }),
            (false, from) => instruction.with(Effect::Store { from: Some(from), base, offset }),
        }
    }

    fn finish(self, instruction: Instruction) -> Instruction {
        match self.writeback {
            0 => instruction,
            offset => instruction.with(Effect::Offset { to: self.base, from: self.base, offset }),
        }
    }
}

fn load_or_store(word: Word) -> Instruction {
    let is_vector = word.bit(26);
    match word.field(28, 2) {
        0b10 => pair(word),
        0b11 => single(word),
        // ld1, st1 and their kin, which may step their base
        0b00 if is_vector && word.bit(23) => structure(word),
        _ if is_vector => NEXT,
        // Exclusive and ordered accesses may write any of three operands.
        0b00 => writing(writing(writing(NEXT, word.register(0)), word.register(10)), word.register(16)),
        _ => writing(NEXT, word.register(0)),
    }
}

fn structure(word: Word) -> Instruction {
    let base = word.register(5);
    let count = match word.field(12, 4) {
        _ if word.bit(24) || word.register(16) != ZERO => return NEXT.clobbering(base),
        0b0111 => 1,
        0b1000 | 0b1010 => 2,
        0b0100 | 0b0110 => 3,
        _ => 4,
    };
    NEXT.with(Effect::Offset { to: base, from: base, offset: count * (8 << word.field(30, 1)) })
}

fn pair(word: Word) -> Instruction {
    let (size, is_vector, is_load) = (word.field(30, 2), word.bit(26), word.bit(22));
    let scale = if is_vector { 4 << size } else { 4 << (size >> 1) };
    let addressing = Addressing::new(word.register(5), word.field(23, 2), word.signed(15, 7) * scale);
    let mut registers = [(word.register(0), 0), (word.register(10), 1)];
    // The base must not be replaced before the other word has been loaded.
    if is_load && registers[0].0 == addressing.base {
        registers.reverse();
    }
    let mut instruction = NEXT;
    for (register, index) in registers {
        if !is_vector && size == 0b10 {
            instruction = addressing.transfer(instruction, is_load, register, index);
        } else if !is_vector && is_load {
            instruction = writing(instruction, register);
        }
    }
    addressing.finish(instruction)
}

fn single(word: Word) -> Instruction {
    let (size, is_vector, operation) = (word.field(30, 2), word.bit(26), word.field(22, 2));
    let (register, base) = (word.register(0), word.register(5));
    let addressing = if word.bit(24) {
        Addressing { base, offset: (word.field(10, 12) << size) as i32, writeback: 0 }
    } else if !word.bit(21) {
        Addressing::new(base, word.field(10, 2), word.signed(12, 9))
    } else {
        // An index register, or an atomic operation.
        let is_store = word.field(10, 2) == 0b10 && operation == 0;
        return if is_vector || is_store { NEXT } else { writing(NEXT, register) };
    };
    addressing.finish(match (size, operation) {
        _ if is_vector => NEXT,
        (0b11, 0 | 1) => addressing.transfer(NEXT, operation == 1, register, 0),
        // A prefetch, or a narrow store.
        (0b11, _) | (_, 0) => NEXT,
        _ => writing(NEXT, register),
    })
}

fn floating_point(word: Word) -> Instruction {
    let is_conversion = word.matches(0x5f20_fc00, 0x1e20_0000) || word.matches(0x5f20_0000, 0x1e00_0000);
    // scvtf, ucvtf and one direction of fmov read their general register.
    let gives_integer = is_conversion && !matches!(word.field(16, 3), 0b010 | 0b011 | 0b111);
    let is_umov_or_smov = word.matches(0xbfe0_ec00, 0x0e00_2c00);
    if gives_integer || is_umov_or_smov { writing(NEXT, word.register(0)) } else { NEXT }
}

fn scalable_vector(word: Word) -> Instruction {
    // addvl and addpl move the stack pointer by an amount that depends on the processor. The other scalar
    // results are counts of elements, which never stand for a place on the stack.
    if word.matches(0xffa0_f000, 0x0420_5000) { NEXT.clobbering(word.register(0)) } else { NEXT }
}
