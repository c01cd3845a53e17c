//! x86-64. DWARF counts rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, then r8 to r15.

use super::{Layout, PC, UNUSED};

const PRESERVED: &[u16] = &[3, 6, 12, 13, 14, 15];

pub(super) const LAYOUT: Layout = Layout {
    sp: 7,
    fp: 6,
    link: None,
    preserved: PRESERVED,
    address_mask: u64::MAX,
    // asm/perf_regs.h: ax, bx, cx, dx, si, di, bp, sp, ip, flags, six segments, r8 to r15.
    perf_mask: 0xff_01ff,
    perf_order: &[
        0, 3, 2, 1, 4, 5, 6, 7, PC, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, 8, 9, 10, 11, 12,
        13, 14, 15,
    ],
    // struct ucontext: flags, link and a stack_t, then struct sigcontext.
    signal_offset: 40,
    signal_order: &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, PC],
    // mov $15, %rax; syscall
    signal_return: &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
    ret: &[0xc3],
};

pub(super) fn direct_call_distance(code: &[u8]) -> Option<i64> {
    let &[0xe8, a, b, c, d] = code.last_chunk()? else { return None };
    Some(i32::from_le_bytes([a, b, c, d]).into())
}

pub(super) fn ends_in_call(code: &[u8]) -> bool {
    let indirect = |len: usize| match code[code.len().saturating_sub(len)..] {
        [0xff, modrm, ref rest @ ..] if modrm >> 3 & 7 == 2 => operand_len(modrm, rest) == rest.len(),
        _ => false,
    };
    direct_call_distance(code).is_some() || (2..=7).any(indirect)
}

/// How many bytes of index and displacement follow a ModRM byte.
fn operand_len(modrm: u8, rest: &[u8]) -> usize {
    let (mode, has_index) = (modrm >> 6, modrm & 7 == 4);
    let base = if has_index { rest.first().map_or(0, |sib| sib & 7) } else { modrm & 7 };
    match mode {
        3 => 0,
        2 => usize::from(has_index) + 4,
        1 => usize::from(has_index) + 1,
        _ => usize::from(has_index) + if base == 5 { 4 } else { 0 },
    }
}
