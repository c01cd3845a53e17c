//! The entries of a log, whichever format it has.

/// Longer labels are cut. V8's have at most 4,096 bytes.
const MAX_LABEL: usize = 16 << 10;

/// What a log says has happened.
#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Load {
        start: u64,
        size: u64,
        label: String,
    },
    Move {
        from: u64,
        to: u64,
    },
    /// Offsets in the code that is next loaded at `start`, each with an offset in a script.
    Positions {
        start: u64,
        pairs: Vec<(u32, u32)>,
    },
    /// The file and the line at which that code begins.
    Source {
        start: u64,
        file: String,
        line: u32,
    },
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LABEL)]).into_owned()
}
