//! The start of a function that Sparkplug, V8's first compiler, has compiled for x86-64.
//!
//! It leaves the making of its frame to a builtin, so its own instructions do not show that it has none yet:
//!
//! ```text
//!  0  mov ebx, FRAME_SIZE
//!  5  mov r12, BYTECODES
//! 15  call BaselineOutOfLinePrologue
//! 20
//! ```

use crate::LiveMemory;
use calor_unwind::{Pc, ProcessAddress};

/// Every function begins at a multiple of this.
const ALIGNMENT: u64 = 32;
const OPCODES: [(usize, &[u8]); 3] = [(0, &[0xbb]), (5, &[0x49, 0xbc]), (15, &[0xe8])];
const LEN: usize = 20;

/// The builtin has made the frame within this many bytes.
const PROLOGUE_BYTES: u64 = 128;

/// Whether `pc` is one of those instructions, or the return address of that call while the thread is at `leaf` in it.
pub(super) fn is_at_start(pc: Pc<ProcessAddress>, leaf: u64, code: &dyn LiveMemory) -> bool {
    let ProcessAddress(address) = pc.address();
    let offset = (address % ALIGNMENT) as usize;
    let may_be = if pc.is_return() { offset == LEN } else { OPCODES.iter().any(|&(at, _)| at == offset) };
    let mut bytes = [0; LEN];
    may_be
        && code.read(ProcessAddress(address - offset as u64), &mut bytes) == LEN
        && OPCODES.iter().all(|&(at, opcode)| bytes[at..].starts_with(opcode))
        && (!pc.is_return() || leaf.wrapping_sub(call_target(address, bytes)) < PROLOGUE_BYTES)
}

fn call_target(return_address: u64, [.., a, b, c, d]: [u8; LEN]) -> u64 {
    return_address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_three_instructions_and_their_return_address_are_at_the_start() {
        let start = [
            0xbb, 8, 0, 0, 0, 0x49, 0xbc, 0x21, 0x2f, 0x8e, 0xab, 0xaf, 0x14, 0, 0, 0xe8, 0xec, 0x97, 0xe4,
            0x1f,
        ];
        let code = |address: ProcessAddress, buffer: &mut [u8]| {
            buffer.copy_from_slice(if address.0 == 64 { &start } else { &[0x50; LEN] });
            LEN
        };
        let found = |pc: fn(ProcessAddress) -> Pc<ProcessAddress>, leaf| {
            (0..128)
                .filter(|&address| is_at_start(pc(ProcessAddress(address)), leaf, &code))
                .collect::<Vec<_>>()
        };
        let builtin = 84 + 0x1fe4_97ec;
        assert_eq!(found(Pc::Instruction, 0), [64, 69, 79]);
        assert_eq!(
            (found(Pc::ReturnAddress, builtin + 8), found(Pc::ReturnAddress, builtin - 8)),
            (vec![84], vec![])
        );
    }
}
