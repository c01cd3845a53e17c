//! Retpolines, which make an indirect jump or a return by calling themselves and changing the return address.
//!
//! gcc's and clang's tables are wrong inside them, each in its own way, but hold at the call that leads in.

use crate::{Address, Arch, Memory, Pc, Rule, Tables};

const CALL_BYTES: u64 = 5;
/// `pause; lfence; jmp` back. It follows the call, and only speculation gets there.
const TRAP: [u8; 7] = [0xf3, 0x90, 0x0f, 0xae, 0xe8, 0xeb, 0xf9];
/// clang aligns what follows the trap.
const MAX_PADDING: u8 = 15;
/// lld pads with `int3`, in a retpoline that all entries of its PLT call.
const BREAKPOINT: u8 = 0xcc;
/// The call with which gcc enters a retpoline that it has put just before, in the middle of a function.
const CALL_BACK: [u8; 5] = [0xe8, 0xea, 0xff, 0xff, 0xff];

/// The last two instructions of a retpoline, which its own call leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetpolineEnd {
    /// `mov %reg, (%rsp); ret`
    Jump,
    /// `lea 8(%rsp), %rsp; ret`
    Return,
}

impl RetpolineEnd {
    /// `None` unless this x86-64 code begins with them.
    pub fn at_start_of(code: &[u8]) -> Option<Self> {
        match code {
            [0x48 | 0x4c, 0x89, modrm, 0x24, 0xc3, ..] if modrm & 0xc7 == 4 => Some(Self::Jump),
            [0x48, 0x8d, 0x64, 0x24, 0x08, 0xc3, ..] => Some(Self::Return),
            _ => None,
        }
    }
}

/// The call that has led to an instruction inside a retpoline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetpolineCall {
    /// From that instruction to the call.
    pub distance: i8,
    /// How far the stack pointer has gone down since.
    pub pushed_bytes: u8,
}

impl RetpolineCall {
    /// `None` unless the instruction at `address` is inside a retpoline.
    pub fn leading_to(arch: Arch, address: u64, code: &mut impl Memory) -> Option<Self> {
        if arch != Arch::X86_64 {
            return None;
        }
        let first_byte = *code.read(address, 1)?.first()?;
        let (call, pushed_bytes) = match first_byte {
            0xe8 => (call_of_inline_retpoline(address, code)?, 8),
            0x48 | 0x4c if is_store_and_return(address, code) || is_drop_and_return(address, code) => {
                (call_over_trap(address, code)?, 8)
            }
            0xc3 if is_store_and_return(address.wrapping_sub(4), code) => {
                (call_over_trap(address - 4, code)?, 8)
            }
            0xc3 if is_drop_and_return(address.wrapping_sub(5), code) => {
                (call_over_trap(address - 5, code)?, 0)
            }
            _ => return None,
        };
        Some(Self { distance: call.wrapping_sub(address) as i8, pushed_bytes })
    }
}

/// Whether `rule` may be left over from a retpoline earlier in the function. gcc's table says there that the frame has
/// two words, and does not take that back.
pub fn may_be_rule_of_retpoline<B: AsRef<[u8]>, A: Address>(
    arch: Arch,
    pc: Pc<A>,
    rule: Rule,
    tables: &Tables<B, A>,
    code: &mut impl Memory,
) -> bool {
    let has_two_words = matches!(rule, Rule::Compact(rule) if rule.frame_bytes(arch) == Some(16));
    if arch != Arch::X86_64 || !has_two_words {
        return false;
    }
    let Some(function) = tables.function_at(pc.inside()) else { return false };
    let before = code.read(function.start.get(), (pc.inside().get() - function.start.get()) as usize);
    before.is_some_and(|before| memchr::memmem::find(before, &TRAP).is_some())
}

fn is_store_and_return(address: u64, code: &mut impl Memory) -> bool {
    code.read(address, 5).and_then(RetpolineEnd::at_start_of) == Some(RetpolineEnd::Jump)
}

fn is_drop_and_return(address: u64, code: &mut impl Memory) -> bool {
    code.read(address, 6).and_then(RetpolineEnd::at_start_of) == Some(RetpolineEnd::Return)
}

/// The address of the call that goes over a trap to `target`.
fn call_over_trap(target: u64, code: &mut impl Memory) -> Option<u64> {
    (0..=MAX_PADDING).find_map(|padding| {
        let skipped = TRAP.len() as u8 + padding;
        let call = target.checked_sub(CALL_BYTES + u64::from(skipped))?;
        let (instruction, rest) = code.read(call, (target - call) as usize)?.split_at(CALL_BYTES as usize);
        let is_it = instruction == [0xe8, skipped, 0, 0, 0] && rest.starts_with(&TRAP);
        (is_it && rest.get(TRAP.len()) != Some(&BREAKPOINT)).then_some(call)
    })
}

/// The address of the [`CALL_BACK`] to a retpoline that begins at `start`.
fn call_of_inline_retpoline(start: u64, code: &mut impl Memory) -> Option<u64> {
    let store = start.wrapping_add(CALL_BYTES + TRAP.len() as u64);
    let call = store.wrapping_add(5);
    let is_it = code.read(call, CALL_BACK.len()) == Some(&CALL_BACK)
        && is_store_and_return(store, code)
        && call_over_trap(store, code) == Some(start);
    is_it.then_some(call)
}
