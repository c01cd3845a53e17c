//! What Calor leaves behind.
//!
//! An [`Output`] is a path that one recording has to itself, and whose earlier contents are not lost. A
//! [`Scratch`] is a temporary folder that does not outlast a killed recorder for good. [`redact`] takes out
//! of a profile what must not be shared.

mod credentials;
mod fields;
mod file;
mod kind;
mod output;
mod redaction;
mod scratch;

pub use credentials::mask_credentials;
pub use file::{folder_of, is_being_recorded, is_same_file, narrow_to, replace};
pub use kind::Kind;
pub use output::{Error, Output};
pub use redaction::{KERNEL_OFFSET_MASK, redact};
pub use scratch::Scratch;
