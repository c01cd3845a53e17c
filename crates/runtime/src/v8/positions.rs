//! V8's tables of where in a script each piece of code comes from.

/// How a table packs its flags with each distance in the code.
#[derive(Clone, Copy, Debug)]
pub(super) enum Encoding {
    FlagInSign,
    FlagsInLowBits,
}

/// A place in a script, and in optimised code the call that was inlined to get there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position(pub u64);

impl Position {
    pub const UNKNOWN: Self = Self(0);

    pub fn new(offset: Option<u32>, inlining: Option<usize>) -> Self {
        let offset = offset.map_or(0, |offset| u64::from(offset) + 1) & ((1 << 30) - 1);
        Self(offset << 1 | inlining.map_or(0, |index| index as u64 + 1) << 31)
    }

    /// The offset in the script. Each field is stored as one more than its value, and as 0 if it has none.
    pub fn offset(self) -> Option<u32> {
        let is_in_cpp = self.0 & 1 == 1;
        ((self.0 >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1).filter(|_| !is_in_cpp)
    }

    /// An index in the code's inlined calls.
    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Offsets in code in ascending order, each with the position that holds from there on.
pub(super) type Positions = Vec<(u32, Position)>;

/// Takes a number off the front. It has seven bits in each byte, the lowest first.
pub(super) fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let &byte = bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Each entry is told by how it differs from the one before.
pub(super) fn decode(mut table: &[u8], encoding: Encoding) -> Option<Positions> {
    // A function's entry counts as the offset -1.
    let (mut positions, mut after_entry, mut position) = (Vec::new(), 0_u32, 0_u64);
    while !table.is_empty() {
        let flag_bits = match encoding {
            Encoding::FlagInSign => 1,
            Encoding::FlagsInLowBits => 2,
        };
        after_entry = after_entry.checked_add((take_number(&mut table)? >> flag_bits).try_into().ok()?)?;
        let zigzag = take_number(&mut table)?;
        position = position.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        positions.push((after_entry.saturating_sub(1), Position(position)));
    }
    Some(positions)
}

/// The index of the entry that holds at `offset`.
pub(super) fn index_at(positions: &Positions, offset: u32) -> Option<usize> {
    positions.partition_point(|&(start, _)| start <= offset).checked_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first entries of `function outerfn(n){ let s=0; for(let i=0;i<n;i++) …`, whose `(` is at 57.
    #[test]
    fn the_tables_of_node_18_and_25_give_the_same_places() {
        for (table, encoding) in [
            ([0x01, 0xe8, 0x01, 0x03, 0x00, 0x10, 0x2c, 0x04, 0x34, 0x1b, 0x0f], Encoding::FlagInSign),
            ([0x02, 0xe8, 0x01, 0x06, 0x00, 0x23, 0x2c, 0x0b, 0x34, 0x36, 0x0f], Encoding::FlagsInLowBits),
        ] {
            let positions = decode(&table, encoding).unwrap();
            let places: Vec<_> = positions.iter().map(|(at, it)| (*at, it.offset().unwrap())).collect();
            assert_eq!(places, [(0, 57), (0, 57), (8, 68), (10, 81), (23, 77)]);
            assert_eq!(decode(&table[..2], encoding), None);
        }
    }
}
