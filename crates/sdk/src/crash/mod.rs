//! Writes a report when the process crashes, with data that the program has named for the occasion.
//!
//! The first use installs handlers for SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP and SIGSYS. After
//! the report the signal goes to the handler that it had before, or ends the process as it would have.

mod arena;
mod handler;
mod report;

use crate::Error;
use crate::sys::local;
use std::ffi::CStr;

/// A handle has the address in these bits, and the kind above them.
const ADDRESS: u64 = (1 << 56) - 1;

/// What lies at an object's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    /// Text that ends in a zero.
    Text,
    Bytes64,
    Bytes256,
    Bytes1024,
    Bytes2048,
    Bytes4096,
}

impl Kind {
    /// The kind that HiDebug has this number for.
    pub fn from_number(number: u64) -> Option<Self> {
        use Kind::*;
        [Text, Bytes64, Bytes256, Bytes1024, Bytes2048, Bytes4096].get(number as usize).copied()
    }

    /// How many bytes a report shows at most.
    fn len(self) -> usize {
        [65_536, 64, 256, 1024, 2048, 4096][self as usize]
    }
}

/// Installs the handlers, and gives the calling thread a stack on which they can report its overflow.
pub fn install() -> Result<(), Error> {
    handler::install()
}

/// Names the calling thread's object, and returns a handle of the one before it, or 0. Only the address
/// is kept. If nothing is there by the time of a crash, the report says so.
pub fn set(kind: Kind, address: usize) -> u64 {
    install().ok();
    local().crash_object.replace((kind as u64) << 56 | address as u64 & ADDRESS)
}

/// Goes back to the object of a handle from [`set`].
pub fn reset(handle: u64) {
    local().crash_object.set(handle);
}

/// The kind and the address of the calling thread's object.
fn current() -> Option<(Kind, u64)> {
    let handle = local().crash_object.get();
    Kind::from_number(handle >> 56).zip(Some(handle & ADDRESS).filter(|&address| address != 0))
}

fn with<R>(kind: Kind, address: *const u8, work: impl FnOnce() -> R) -> R {
    struct Reset(u64);
    impl Drop for Reset {
        fn drop(&mut self) {
            reset(self.0);
        }
    }
    let _before = Reset(set(kind, std::hint::black_box(address) as usize));
    work()
}

/// If this thread crashes during `work`, the report has `text`.
pub fn with_text<R>(text: &CStr, work: impl FnOnce() -> R) -> R {
    with(Kind::Text, text.as_ptr().cast(), work)
}

/// If this thread crashes during `work`, the report has `bytes`: 64, 256, 1024, 2048 or 4096 of them.
pub fn with_bytes<const N: usize, R>(bytes: &[u8; N], work: impl FnOnce() -> R) -> R {
    let kind = const {
        match N {
            64 => Kind::Bytes64,
            256 => Kind::Bytes256,
            1024 => Kind::Bytes1024,
            2048 => Kind::Bytes2048,
            4096 => Kind::Bytes4096,
            _ => panic!("a crash object has 64, 256, 1024, 2048 or 4096 bytes"),
        }
    };
    with(kind, bytes.as_ptr(), work)
}
