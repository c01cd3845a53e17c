//! Reads the virtual machine's structures. None of their sizes or pointers is trusted.

use crate::LiveMemory;
use calor_unwind::ProcessAddress;
use std::ops::Range;

/// No table of one method, and no blob, is larger.
const MAX_BYTES: u64 = 16 << 20;
const MAX_NAME_BYTES: usize = 96;

/// A member of a structure, of up to 8 bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub offset: u64,
    pub size: usize,
}

impl Field {
    /// Its value in a copy of the structure, without a sign.
    pub fn of(self, structure: &[u8]) -> Option<u64> {
        let mut word = [0; 8];
        let bytes = structure.get(usize::try_from(self.offset).ok()?..)?.get(..self.size)?;
        word.get_mut(..self.size)?.copy_from_slice(bytes);
        Some(u64::from_le_bytes(word))
    }

    /// Its value in the structure at `address`.
    pub fn at(self, address: u64, memory: &dyn LiveMemory) -> Option<u64> {
        let mut word = [0; 8];
        let read = memory.read(ProcessAddress(address.wrapping_add(self.offset)), word.get_mut(..self.size)?);
        (read == self.size).then(|| u64::from_le_bytes(word))
    }
}

pub(super) fn word(memory: &dyn LiveMemory, address: u64) -> Option<u64> {
    memory.word(ProcessAddress(address))
}

pub(super) fn bytes(memory: &dyn LiveMemory, address: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; (len <= MAX_BYTES).then_some(len)? as usize];
    (len == 0 || memory.read(ProcessAddress(address), &mut bytes) == bytes.len()).then_some(bytes)
}

pub(super) fn range(memory: &dyn LiveMemory, addresses: Range<u64>) -> Option<Vec<u8>> {
    bytes(memory, addresses.start, addresses.end.checked_sub(addresses.start)?)
}

/// The start of a C string.
pub(super) fn name(memory: &dyn LiveMemory, address: u64) -> Option<String> {
    let mut buffer = [0; MAX_NAME_BYTES];
    let len = memory.read(ProcessAddress(address), &mut buffer);
    let text = buffer[..len].split(|&byte| byte == 0).next().filter(|_| len > 0)?;
    Some(String::from_utf8_lossy(text).into_owned())
}

/// Numbers in the coding that HotSpot calls UNSIGNED5.
pub(super) struct Numbers<'a> {
    pub bytes: &'a [u8],
    /// From JDK 20, 1 is added to each byte, so that none is zero.
    pub excess: u8,
}

impl Numbers<'_> {
    const FIRST_HIGH_BYTE: u8 = 192;

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excess)?) << shift);
            if byte < Self::FIRST_HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        let zigzag = self.unsigned()?;
        Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_both_codings_are_read_and_a_short_one_is_not() {
        let first = |bytes, excess| Numbers { bytes, excess }.unsigned();
        assert_eq!(first(&[191], 0), Some(191));
        assert_eq!(first(&[192 + 40, 12], 0), Some(1000));
        assert_eq!(first(&[191], 1), Some(190));
        assert_eq!(first(&[192 + 41, 13], 1), Some(1000));
        assert_eq!(first(&[200], 0), None);
        assert_eq!(first(&[0], 1), None);
        assert_eq!(Numbers { bytes: &[5], excess: 0 }.signed(), Some(-3));
    }
}
