//! A module for each subcommand, and for each step that several of them share, such as `ending` and `remote`.

pub mod annotate;
#[cfg(target_os = "linux")]
mod background;
#[cfg(target_os = "linux")]
pub mod cargo;
#[cfg(target_os = "linux")]
pub mod compare;
pub mod debuginfod;
pub mod diff;
pub mod doctor;
pub mod dump;
pub mod ending;
pub mod export;
#[cfg(target_os = "linux")]
pub mod hotspot;
pub mod info;
pub mod inspect;
pub mod list;
pub mod manual;
#[cfg(target_os = "linux")]
pub mod memdump;
pub mod push;
pub mod record;
mod remote;
pub mod report;
pub mod sources;
pub mod stat;
pub mod symbolize;
pub mod symbols;
pub mod view;
