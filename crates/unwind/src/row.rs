//! A row of an unwind table, in storage that needs no allocation.

use gimli::{EndianSlice, LittleEndian, Register, RegisterRule, UnwindContextStorage, UnwindTableRow};

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub(crate) type Row = UnwindTableRow<usize, FixedStorage>;

pub(crate) struct FixedStorage;

impl UnwindContextStorage<usize> for FixedStorage {
    type Rules = [(Register, RegisterRule<usize>); 48];
    type Stack = [Row; 4];
}
