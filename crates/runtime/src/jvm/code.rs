//! Machine code that has been read from the process.

use super::read;
use crate::LiveMemory;
use calor_frames::Text;
use calor_unwind::LinkAddress;
use std::ops::Range;

/// A copy of some generated code.
#[derive(Default)]
pub(super) struct CodeCopy {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl CodeCopy {
    pub fn read(addresses: Range<u64>, memory: &dyn LiveMemory) -> Option<Self> {
        Some(Self { start: addresses.start, bytes: read::range(memory, addresses)? })
    }

    pub fn text(&self) -> Text<'_> {
        Text { address: LinkAddress(self.start), bytes: &self.bytes }
    }

    /// The bytes before `address`.
    pub fn before(&self, address: u64) -> &[u8] {
        self.bytes.get(..address.wrapping_sub(self.start) as usize).unwrap_or_default()
    }
}
