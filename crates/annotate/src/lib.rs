//! A function's cost by source line and by instruction.
//!
//! ```text
//! binaries, sources ─▶ gather ─▶ SourcesAndCode ◀─▶ package (.tar)
//!                                      ╰──── with a Profile ─▶ listing
//! ```

mod code;
mod disassemble;
mod function;
mod gather;
mod listing;
pub mod package;
mod sources;

pub use code::{Body, SourcePlace, SourceText, SourcesAndCode};
pub use disassemble::{Instruction, disassemble};
pub use function::AnnotatedFunction;
pub use gather::gather;
pub use listing::{Views, write_listing};
pub use sources::SourceFinder;
