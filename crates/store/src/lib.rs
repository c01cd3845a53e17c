//! The `.calor` file, which `docs/file-format.md` specifies.
//!
//! A file is a header and then segments. Each segment is a whole [`Profile`](calor_profile::Profile)
//! with its own names, so losing one costs no other. A large file that was finished also has totals and an
//! index, which only make it quicker to read.
//!
//! ```text
//! header │ segment │ segment │ … │ totals │ functions │ index
//! ```

mod block;
mod chunks;
mod decode;
mod encode;
mod flat;
mod index;
mod parallel;
mod reader;
mod sum;
mod warning;
mod writer;

pub use reader::{Reader, read};
pub use warning::Damage;
pub use writer::{Thresholds, Writer, write};

/// The format version that this release writes. It reads all earlier ones too.
pub const VERSION: u32 = 3;

const FILE_MAGIC: &[u8; 8] = b"\x89CALOR\r\n";
/// The magic and the version.
const FILE_HEADER_SIZE: usize = 12;
/// The most that a block may hold, packed or unpacked. A second of a busy compiler takes about 2 MB.
const MAX_PAYLOAD: usize = 256 << 20;
/// Reports go through the samples once for each event.
const MAX_EVENTS: usize = 4096;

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
