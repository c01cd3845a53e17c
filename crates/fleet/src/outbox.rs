//! Profiles that wait on disk for the server.
//!
//! Each has a hidden file beside it until it has been sent. That file holds the labels that it was recorded
//! under, because by then the recorder may have been restarted for the next release.

use crate::ProfileLabel;
use std::path::{Path, PathBuf};
use std::{fs, io};

const ENDING: &str = ".unsent";

fn label_file(profile: &Path) -> PathBuf {
    profile.with_file_name(format!(".{}{ENDING}", profile.file_name().unwrap_or_default().display()))
}

/// Notes that a profile, which need not be there yet, is to be sent with these labels.
pub fn add(profile: &Path, labels: &[ProfileLabel]) -> io::Result<()> {
    fs::write(
        label_file(profile),
        serde_json::to_vec(&Vec::from_iter(labels.iter().map(ProfileLabel::to_string)))?,
    )
}

/// Takes a profile off the list. False if it was not on it.
pub fn remove(profile: &Path) -> bool {
    fs::remove_file(label_file(profile)).is_ok()
}

/// The labels that a profile is to be sent with. One that is not waiting has none.
pub fn labels(profile: &Path) -> io::Result<Vec<ProfileLabel>> {
    let label_file = label_file(profile);
    if !label_file.is_file() {
        return Ok(Vec::new());
    }
    read_labels(&label_file).map_err(|cause| {
        io::Error::other(format!("cannot read the labels in {}: {cause}", label_file.display()))
    })
}

fn read_labels(label_file: &Path) -> io::Result<Vec<ProfileLabel>> {
    let texts: Vec<String> = serde_json::from_slice(&fs::read(label_file)?)?;
    texts.iter().map(|text| text.parse().map_err(io::Error::other)).collect()
}

/// The profiles in a folder that are waiting, in the order of their names.
pub fn waiting(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut profiles = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let profile = name.to_str().and_then(|name| name.strip_prefix('.')?.strip_suffix(ENDING));
        profiles.extend(profile.map(|name| folder.join(name)).filter(|path| path.is_file()));
    }
    profiles.sort();
    Ok(profiles)
}
