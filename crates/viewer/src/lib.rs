//! The viewer: one page that works offline, and a server that adds source code on demand.
//! The page's own source is in `web/`.
//!
//! ```text
//! Profile ─────────────────────────────────────┐
//! segments ─▶ ProfilePacker ─▶ PackedProfile ──┴─▶ Side ─▶ Page ─▶ a file, or Server
//! ```

mod about;
mod comparison;
mod data;
mod excerpt;
mod http;
mod listing;
mod pack;
mod packer;
mod page;
mod processes;
mod series;
mod server;
mod side;
mod tables;
mod timeline;
mod varint;

pub use comparison::Comparison;
pub use listing::CodeFinder;
pub use packer::{PackedProfile, ProfilePacker};
pub use page::Page;
pub use server::Server;
pub use side::Side;

use calor_profile::Profile;
use std::io::{self, Write};

/// Writes the page of a profile, with the code that is found where it was recorded.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    Page::of(Side::new(profile)).write(Some(&CodeFinder::default()), out)
}
