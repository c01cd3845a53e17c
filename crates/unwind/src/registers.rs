//! A frame's registers, by their DWARF numbers.

/// aarch64 has the most: x0 to x30, and sp.
const COUNT: usize = 32;

/// The registers of one frame. Those that a call may clobber are unknown in every caller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// The instruction being run, or in a caller the return address.
    pub pc: u64,
    values: [u64; COUNT],
    known: u32,
}

impl Registers {
    /// The value of a register, if it is known.
    #[inline]
    pub fn get(&self, number: u16) -> Option<u64> {
        let value = *self.values.get(usize::from(number))?;
        (self.known & (1 << number) != 0).then_some(value)
    }

    /// Sets a register. Numbers past the general registers are ignored.
    #[inline]
    pub fn set(&mut self, number: u16, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value;
            self.known |= 1 << number;
        }
    }

    /// Forgets every register whose bit is not in `mask`.
    #[inline]
    pub(crate) fn keep(&mut self, mask: u32) {
        self.known &= mask;
    }
}
