//! Reads a profile for the page.

use super::input::Input;
use anyhow::Result;
use calor_annotate::SourcesAndCode;
use calor_viewer::{PackedProfile, ProfilePacker};

/// The profile with its samples packed as they are read, and the code and sources that came in packages.
/// It also prints the profile's warnings.
pub fn read_for_page(input: &Input) -> Result<(PackedProfile, SourcesAndCode)> {
    let mut packer = ProfilePacker::default();
    let loaded = input.for_each_segment(|segment| packer.add(segment))?;
    loaded.warn();
    let mut profile = packer.finish(loaded.profile.run.clone(), loaded.profile.account.clone());
    // A server's URL may hold a password, and is no file.
    let files = input.paths().into_iter().filter(|path| path.is_file());
    profile.file_names = files.filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect();
    Ok((profile, loaded.material))
}
