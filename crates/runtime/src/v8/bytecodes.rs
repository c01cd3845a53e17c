//! Gives baseline code the positions of its bytecodes.
//!
//! Baseline code tells only how many bytes of it each bytecode became. To count along, one has to know how long each
//! bytecode is.

use super::positions::{Position, Positions, index_at, take_number};

/// The size of each bytecode, with operands of one, two and four bytes.
pub(super) struct BytecodeSizes([Vec<u8>; 3]);

impl BytecodeSizes {
    /// V8's table has a row for each width. Their length shows in that what grows by one byte in the second row grows
    /// by three in the third.
    pub fn at_start_of(table: &[u8]) -> Option<Self> {
        (128..=256).find_map(|count| {
            let row = |index: usize| table.get(index * count..(index + 1) * count);
            let rows = [row(0)?, row(1)?, row(2)?];
            let fits = |at: usize| {
                let [single, double, quadruple] = rows.map(|row| i32::from(row[at]));
                0 < single && single <= double && quadruple - single == 3 * (double - single)
            };
            (0..count).all(fits).then(|| Self(rows.map(<[u8]>::to_vec)))
        })
    }

    /// The size of the first bytecode, with its prefix.
    fn of_first(&self, bytecodes: &[u8]) -> Option<usize> {
        let (prefix, row) = match bytecodes.first()? {
            0 | 2 => (1, 1),
            1 | 3 => (1, 2),
            _ => (0, 0),
        };
        Some(prefix + usize::from(*self.0[row].get(usize::from(*bytecodes.get(prefix)?))?))
    }

    /// `lengths` has the length of the prologue's code, and then that of each bytecode's. `None` unless it ends
    /// where the bytecodes do.
    pub fn baseline_positions(
        &self,
        mut lengths: &[u8],
        bytecodes: &[u8],
        own: &Positions,
    ) -> Option<Positions> {
        let mut positions = vec![(0, Position::UNKNOWN)];
        let (mut in_code, mut in_bytecodes) = (take_number(&mut lengths)?, 0);
        while !lengths.is_empty() {
            let position = index_at(own, in_bytecodes as u32).map_or(Position::UNKNOWN, |index| own[index].1);
            if positions.last().is_some_and(|&(_, last)| last != position) {
                positions.push((in_code.try_into().ok()?, position));
            }
            in_code = in_code.checked_add(take_number(&mut lengths)?)?;
            in_bytecodes += self.of_first(bytecodes.get(in_bytecodes..)?)?;
        }
        (in_bytecodes == bytecodes.len()).then_some(positions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn baseline_code_gets_the_positions_of_its_bytecodes_or_none() {
        // The bytecode `n` has `n % 3` operands.
        let row = |width: u8| (0..200).map(move |code: u8| 1 + code % 3 * width);
        let table: Vec<_> = row(1).chain(row(2)).chain(row(4)).chain([7; 300]).collect();
        let sizes = BytecodeSizes::at_start_of(&table).unwrap();
        let (first, second) = (Position(20), Position(40));
        let (bytecodes, own) = ([4, 9, 0, 5, 9, 9, 9, 9, 6], vec![(0, first), (8, second)]);
        let found = sizes.baseline_positions(&[30, 5, 0x80, 0x01, 9], &bytecodes, &own);
        assert_eq!(found, Some(vec![(0, Position::UNKNOWN), (30, first), (163, second)]));
        assert_eq!(sizes.baseline_positions(&[30, 5, 9], &bytecodes, &own), None);
    }
}
