//! One module for each subcommand.

pub mod annotate;
pub mod diff;
pub mod dump;
pub mod export;
#[cfg(target_os = "linux")]
pub mod hotspot;
pub mod info;
pub mod inspect;
#[cfg(target_os = "linux")]
pub mod list;
#[cfg(target_os = "linux")]
pub mod memdump;
pub mod push;
#[cfg(target_os = "linux")]
pub mod record;
mod recorded;
pub mod report;
#[cfg(target_os = "linux")]
pub mod stat;
pub mod symbolize;
pub mod view;
