//! What earlier versions of the format said in another way.

use crate::warning::StoreWarning;
use calor_profile::Profile;
use std::collections::HashSet;

/// A module's path in a note is taken to have fewer spaces than this.
const MAX_SPACES_IN_PATH: usize = 16;

/// Makes a segment of an earlier version look like one of this version.
pub(super) fn upgrade(segment: &mut Profile, version: u32) {
    if version <= 2 {
        find_unnamed_modules(segment);
    }
    if version == 1 {
        if segment.samples.iter().any(|sample| sample.joined > 0) {
            segment.account.note(StoreWarning::InferredFrames);
        }
        segment.gather_gaps(0);
    }
}

/// Notes were plain text. One about a module's missing names began or ended with the module's path.
fn find_unnamed_modules(segment: &mut Profile) {
    let modules = segment.modules.values().filter(|module| !module.kind.is_synthetic());
    let paths: HashSet<&str> = modules.map(|module| &*module.path).collect();
    for note in segment.account.notes.iter_mut().filter(|note| note.unnamed_module.is_none()) {
        let (text, sentence) = (&note.text, note.text.strip_suffix('.').unwrap_or_default());
        let ends = sentence.rmatch_indices(' ').take(MAX_SPACES_IN_PATH).map(|(at, _)| &sentence[at + 1..]);
        let starts = text.match_indices(' ').take(MAX_SPACES_IN_PATH).map(|(at, _)| &text[..at]);
        let found = ends.chain(starts).filter(|words| paths.contains(words)).max_by_key(|path| path.len());
        note.unnamed_module = found.map(String::from);
    }
}
