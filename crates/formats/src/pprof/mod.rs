//! pprof's `profile.proto`, which Go, Parca, Pyroscope and many others write.

mod messages;
mod read;
mod write;

pub use read::read;
pub use write::write;

use calor_profile::Unit;
use messages::{Field, Fields};

/// The units that pprof and Calor both know.
const UNITS: [(Unit, &str); 4] = [
    (Unit::Nanoseconds, "nanoseconds"),
    (Unit::Cycles, "cycles"),
    (Unit::Count, "count"),
    (Unit::Bytes, "bytes"),
];

/// The format has no magic, so this looks for a run of well-formed fields of a profile.
pub(crate) fn is_pprof(head: &[u8]) -> bool {
    let fits = |field: &(u64, Field)| match field {
        (1..=6 | 11 | 13, Field::Bytes(_)) | (7..=15, Field::Number(_)) => true,
        (number, _) => *number > 15,
    };
    let fields: Vec<_> = Fields(head).map_while(Result::ok).take(64).collect();
    // Text can pass for some fields, but has no backspace, which is the key of field 1 of every message.
    let has_message =
        fields.iter().any(|field| matches!(field, (1..=5 | 11, Field::Bytes([0x08 | 0x0a | 0x10, ..]))));
    fields.len() >= 2 && fields[0].0 <= 15 && fields.iter().all(fits) && has_message && head.contains(&0x08)
}
