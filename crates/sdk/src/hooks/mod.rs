//! Puts the library between the process and its C library, from the moment that something needs it.
//!
//! Hooks are never taken out again: a thread may be inside one, or have kept its address. When nothing
//! needs them they only pass the call on.

pub(crate) mod descriptors;
pub mod dispatch;
pub(crate) mod heap;
mod imports;
pub(crate) mod threads;
