//! Which numbers are addresses in the kernel, and what is left of one.

use std::ops::Range;

/// The bits of a kernel address that are kept. The kernel and its modules move by whole pages, so these say
/// nothing of where they are, and with the function's name they still tell one instruction from another.
pub const KERNEL_OFFSET_MASK: u64 = 0xfff;

/// The last 16 MB are at the same place in every boot, and their numbers are mostly errors and other small
/// negative ones.
pub(crate) const KERNEL: Range<u64> = 0xff00_0000_0000_0000..0xffff_ffff_ff00_0000;
/// A pointer may also have a tag in its top byte.
pub(crate) const KERNEL_POINTERS: Range<u64> = 1 << 63..KERNEL.end;
/// A 32-bit kernel's addresses under the usual split of 3 GB and 1 GB, from where Arm has its modules.
pub(crate) const KERNEL_OF_32_BITS: Range<u64> = 0xbf00_0000..0xff00_0000;
/// A 32-bit kernel's addresses under any split.
pub(crate) const KERNEL_POINTERS_OF_32_BITS: Range<u64> = 1 << 30..KERNEL_OF_32_BITS.end;

/// What stands for an address in a tracepoint's field: its place in the second page. In the first one, a pointer
/// to the start of a page would read as null.
pub(crate) fn masked(address: u64) -> u64 {
    0x1000 | address & KERNEL_OFFSET_MASK
}
