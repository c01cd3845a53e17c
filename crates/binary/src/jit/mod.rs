//! Code that runtimes make while they run: their logs of it, and what the labels there mean.
//!
//! ```text
//! perf map, jitdump ─▶ Log ─(changes, in time order)─▶ CodeMap ─▶ label ─▶ Label ─▶ SourceMaps
//! ```

mod dump;
mod inlined;
mod label;
mod log;
mod map;
mod perf_map;
mod source_map;

pub use label::{Label, placed_name, script_path};
pub use log::{Format, Log};
pub use map::{Code, CodeMap};
pub use perf_map::{PerfMapLine, perf_map_of};
pub use source_map::{Original, SourceMaps};

/// Longer labels are cut. V8's have at most 4,096 bytes.
const MAX_LABEL: usize = 16 << 10;

/// What a log says has happened.
#[derive(Debug, PartialEq)]
enum Change {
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

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LABEL)]).into_owned()
}
