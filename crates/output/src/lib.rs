//! What Calor leaves behind.
//!
//! | To | Use |
//! |---|---|
//! | Give one recording a path to itself, without losing what was there | [`Output`] |
//! | Write a report or an export | [`write_result`] |
//! | Rewrite a file, so that it is either the old one or the whole new one | [`replace`], [`Replacement`] |
//! | Have a temporary folder that a killed recorder does not leave for good | [`ScratchDir`] |
//! | Take out of a profile what must not be shared | [`redact`] |

mod credentials;
mod error;
mod fields;
mod file;
mod kernel_addresses;
mod kind;
mod output;
mod redaction;
mod result;
mod scratch;

pub use credentials::mask_credentials;
pub use error::Error;
pub use file::{Replacement, folder_of, is_being_recorded, is_same_file, narrow_to, replace};
pub use kernel_addresses::KERNEL_OFFSET_MASK;
pub use kind::{FileKind, is_perf_data};
pub use output::Output;
pub use redaction::{KernelWidth, redact, redact_32_bit_text};
pub use result::write_result;
pub use scratch::ScratchDir;
