//! 64-bit Arm. DWARF counts x0 to x30, then sp.

use super::{Layout, PC};

const PRESERVED: &[u16] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29];
/// Perf events and signal frames both hold x0 to x30, sp and pc.
const ALL: &[u16] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
    29, 30, 31, PC,
];

pub(super) const LAYOUT: Layout = Layout {
    sp: 31,
    fp: 29,
    link: Some(30),
    preserved: PRESERVED,
    address_mask: (1 << 48) - 1,
    perf_mask: (1 << 33) - 1,
    perf_order: ALL,
    // struct rt_sigframe: 128 bytes of siginfo, 176 of ucontext, then sigcontext's fault address.
    signal_offset: 128 + 176 + 8,
    signal_order: ALL,
    // mov x8, #139; svc #0
    signal_return: &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4],
    ret: &[0xc0, 0x03, 0x5f, 0xd6],
};

fn last_instruction(code: &[u8]) -> Option<u32> {
    code.last_chunk().copied().map(u32::from_le_bytes)
}

pub(super) fn direct_call_distance(code: &[u8]) -> Option<i64> {
    let bl = last_instruction(code).filter(|word| word >> 26 == 0b10_0101)?;
    Some(i64::from((bl << 6) as i32 >> 4) - 4)
}

pub(super) fn ends_in_call(code: &[u8]) -> bool {
    // blr, and its authenticating forms.
    let indirect = last_instruction(code).is_some_and(|word| word & 0xfeff_f000 == 0xd63f_0000);
    indirect || direct_call_distance(code).is_some()
}
