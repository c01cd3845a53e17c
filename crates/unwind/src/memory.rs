//! Where a walk reads the stack.

/// Some of a thread's memory.
pub trait Memory {
    /// Exactly `len` bytes from `address`, if all of them are to be had.
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]>;

    /// The 64-bit word at `address`.
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.read(address, 8)?.first_chunk()?))
    }
}

impl<M: Memory + ?Sized> Memory for &mut M {
    #[inline]
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        (**self).read(address, len)
    }
}

/// The bytes from a stack pointer upwards.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    /// The address of the first byte.
    pub start: u64,
    /// What the memory held, from `start` on.
    pub bytes: &'a [u8],
}

impl<'a> StackCopy<'a> {
    /// Exactly `len` bytes from `address`, if the copy has them all.
    #[inline]
    pub fn part(self, address: u64, len: usize) -> Option<&'a [u8]> {
        self.bytes.get(usize::try_from(address.wrapping_sub(self.start)).ok()?..)?.get(..len)
    }
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        self.part(address, len)
    }
}
