//! What there is to say about the way in which a profile was opened.

use calor_analysis::FilterWarning;
use calor_profile::Note;
use std::fmt;

/// Something that the user should hear at once. Unlike a note, it is not about the recording itself.
#[derive(Clone, Debug, PartialEq)]
pub enum LoadWarning {
    /// Folders of symbols were given, and no module has a build id to match their files by.
    NoBuildIds,
    /// A debug file was refused, or could not be fetched.
    Symbols(Note),
    /// A value of the filter matches nothing, or only a part of a name.
    Filter(FilterWarning),
    /// The profile had samples, and the filter has dropped them all.
    NothingPasses,
}

impl fmt::Display for LoadWarning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoBuildIds => {
                out.write_str("the profile has no build ids to check the debug files against")
            }
            Self::Symbols(note) => note.fmt(out),
            Self::Filter(warning) => warning.fmt(out),
            Self::NothingPasses => out.write_str("no sample passes the filters"),
        }
    }
}
