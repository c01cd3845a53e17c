//! A frame's registers, by their DWARF numbers.

/// aarch64 has the most: x0 to x30, and sp.
const COUNT: usize = 32;

/// The registers of one frame.
///
/// In a caller, those that a call may clobber keep the callee's values. That is right wherever a rule
/// needs one: hand-written code keeps its frame's address in such a register only across calls of
/// functions that leave it alone.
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

    /// Makes a register unknown.
    #[inline]
    pub fn forget(&mut self, number: u16) {
        self.known &= !1u32.checked_shl(number.into()).unwrap_or(0);
    }
}
