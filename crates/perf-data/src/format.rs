//! The numbers of the format, and the reading of its small parts.

use bytes::Buf;

pub(crate) const MAGIC: &[u8; 8] = b"PERFILE2";
pub(crate) const HEADER_SIZE: u64 = 104;
pub(crate) const PIPE_HEADER_SIZE: u64 = 16;
pub(crate) const KERNEL: &str = "[kernel.kallsyms]";

/// Kinds of record that tools make, not the kernel.
pub(crate) mod user {
    pub const FIRST: u32 = 64;
    pub const ATTR: u32 = 64;
    pub const EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
    /// simpleperf's have the upper half of their size in `misc`.
    pub const SIMPLEPERF: std::ops::Range<u32> = 32_769..65_536;
    pub const KERNEL_SYMBOLS: u32 = 32_769;
    pub const SPLIT: u32 = 32_772;
    pub const SPLIT_END: u32 = 32_773;
    pub const EVENT_ID: u32 = 32_774;
    pub const SIMPLEPERF_TRACING_DATA: u32 = 32_777;
}

pub(crate) mod feature {
    pub const TRACING_DATA: u8 = 1;
    pub const BUILD_ID: u8 = 2;
    pub const HOSTNAME: u8 = 3;
    pub const OSRELEASE: u8 = 4;
    pub const ARCH: u8 = 6;
    pub const CMDLINE: u8 = 11;
    pub const EVENT_DESC: u8 = 12;
    pub const DIR_FORMAT: u8 = 24;
    pub const SIMPLEPERF_FILE: u8 = 128;
    pub const SIMPLEPERF_META: u8 = 129;
    pub const SIMPLEPERF_FILE2: u8 = 132;
    pub const HIPERF_SYMBOLS: u8 = 192;
    pub const HIPERF_WORKLOAD: u8 = 193;
    pub const HIPERF_STACKS: u8 = 197;
    /// A `.calor` file with all that the records hold, and what they cannot.
    pub const CALOR_PROFILE: u8 = 250;
    /// For a raw recording: a byte that has no meaning, then a `.calor` file with the run,
    /// its account and the weight that no sample stands for.
    pub const CALOR_ACCOUNT: u8 = 251;
}

/// Takes values off the front of some bytes. Each is `None` if there are too few.
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32_le().ok()
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.0.try_get_u64_le().ok()
    }

    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// A 32-bit length, and that many bytes.
    pub fn sized(&mut self) -> Option<&'a [u8]> {
        self.u32().and_then(|len| self.bytes(len as usize))
    }

    /// The same, as text that ends at the first NUL.
    pub fn string(&mut self) -> Option<String> {
        self.sized().map(text)
    }

    /// Text, and the NUL after it.
    pub fn c_string(&mut self) -> Option<String> {
        self.bytes(self.0.iter().position(|&byte| byte == 0)? + 1).map(text)
    }

    /// A 32-bit count, and that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }

    /// Items for as long as they can be read.
    pub fn all<T>(mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Vec<T> {
        std::iter::from_fn(|| item(&mut self)).collect()
    }
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// A record's kind and its `misc` field. It has at least its header.
#[inline]
pub(crate) fn header_of(record: &[u8]) -> (u32, u16) {
    let word = record.first_chunk().copied().map_or(0, u64::from_le_bytes);
    (word as u32, (word >> 32) as u16)
}
