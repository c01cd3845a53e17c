//! The two reports that hiperf writes for other programs.

pub mod json;
pub mod proto;
