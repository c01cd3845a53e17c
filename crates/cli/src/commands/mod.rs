//! One module for each subcommand.

pub mod export;
pub mod info;
#[cfg(target_os = "linux")]
pub mod record;
pub mod report;
pub mod symbolize;
