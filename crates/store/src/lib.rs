//! The `.calor` file, which `docs/file-format.md` specifies.
//!
//! A file is a header and then segments. Each segment is a whole [`Profile`](calor_profile::Profile)
//! with its own names, so losing one costs no other.

mod chunks;
mod decode;
mod encode;
mod gaps;
mod reader;
mod writer;

pub use reader::{Reader, read};
pub use writer::Writer;

/// The format version that this release writes. It reads all earlier ones too.
pub const VERSION: u32 = 2;

const FILE_MAGIC: &[u8; 8] = b"\x89CALOR\r\n";
const SEGMENT_MAGIC: &[u8; 8] = b"\x89CALSEG\n";
/// The magic, then the payload's length, the payload's checksum and the checksum of these 16 bytes.
const SEGMENT_HEADER: usize = 20;
/// The most that a segment may hold, packed or unpacked. A second of a busy compiler takes about 2 MB.
const MAX_SEGMENT: usize = 256 << 20;

/// Why a file could not be read at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It does not start as a profile does.
    #[error("not a Calor profile")]
    NotAProfile,
    /// A later release wrote it.
    #[error("format version {0} is not known to this Calor, which reads up to {VERSION}; upgrade Calor")]
    Version(u32),
    /// No segment survived.
    #[error("the profile is cut short or damaged, and no part of it is whole")]
    NothingWhole,
    /// Its totals cannot be represented.
    #[error("the profile's weights add up to more than 64 bits hold")]
    Overflow,
}
