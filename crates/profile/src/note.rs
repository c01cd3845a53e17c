//! What the reader of a profile should know about it.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Deref;

/// A reason for a note. Each crate has an enum of its own, whose `Display` is the one place that words it.
pub trait Warning: fmt::Display {
    /// The path of the module whose names are missing, if that is what the warning says. The note is dropped
    /// when that module gets its names.
    fn unnamed_module(&self) -> Option<&str> {
        None
    }
}

/// A warning as a profile keeps it. It is worded already, so that any release can show it, and whatever code
/// acts on stands in a field beside the words.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredNote", into = "StoredNote")]
pub struct Note {
    /// One or more whole sentences.
    pub text: String,
    /// See [`Warning::unnamed_module`].
    pub unnamed_module: Option<String>,
}

impl Note {
    /// A note that was worded elsewhere: one from ClickHouse, or from another tool's file.
    pub fn worded(text: impl Into<String>) -> Self {
        Self { text: text.into(), unnamed_module: None }
    }
}

impl<W: Warning> From<W> for Note {
    fn from(warning: W) -> Self {
        Self { text: warning.to_string(), unnamed_module: warning.unnamed_module().map(String::from) }
    }
}

impl Deref for Note {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredNote {
    Text(String),
    AboutModule { text: String, unnamed_module: String },
}

impl From<StoredNote> for Note {
    fn from(stored: StoredNote) -> Self {
        match stored {
            StoredNote::Text(text) => Self::worded(text),
            StoredNote::AboutModule { text, unnamed_module } => {
                Self { text, unnamed_module: Some(unnamed_module) }
            }
        }
    }
}

impl From<Note> for StoredNote {
    fn from(note: Note) -> Self {
        match note.unnamed_module {
            Some(unnamed_module) => Self::AboutModule { text: note.text, unnamed_module },
            None => Self::Text(note.text),
        }
    }
}
