//! The page of a profile that has just been saved.

use crate::commands::sources::is_recorded_here;
use crate::files::outputs::write_page;
use anyhow::Result;
use calor_load::Query;
use calor_output::Output;
use calor_profile::{Profile, Run};
use calor_viewer::{CodeFinder, Page, ProfilePacker, Side};
use std::path::Path;

/// For a profile that is in memory, and has been saved at `path`.
pub(super) fn write_of_profile(page: &Output, path: &Path, profile: &Profile) -> Result<()> {
    let code = code_finder(path, &profile.run);
    write_page(page, |out| Page::of(Side::new(profile)).write(Some(&code), out))
}

/// For a `.calor` file, whose samples are then never all in memory.
pub(super) fn write_of_file(page: &Output, path: &Path) -> Result<()> {
    let mut packer = ProfilePacker::default();
    let outline = calor_load::for_each_segment(&[path], &Query::default(), |segment| packer.add(segment))?;
    let code = code_finder(path, &outline.profile.run);
    let packed = packer.finish(outline.profile.run, outline.profile.account);
    write_page(page, |out| Page::of(Side::packed(&packed)).write(Some(&code), out))
}

/// It finds the same sources as `calor report --html` does.
fn code_finder(path: &Path, run: &Run) -> CodeFinder {
    let mut code = CodeFinder::default();
    code.finder.trusts_profile = is_recorded_here(path, run);
    code
}
