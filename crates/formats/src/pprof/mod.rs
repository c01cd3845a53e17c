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

/// The other spellings that pprof knows, in the singular, with how many of Calor's unit each is.
const MULTIPLES: [(&[&str], Unit, u64); 9] = [
    (&["ns", "nanosecond"], Unit::Nanoseconds, 1),
    (&["us", "µs", "μs", "microsecond"], Unit::Nanoseconds, 1000),
    (&["ms", "millisecond"], Unit::Nanoseconds, 1_000_000),
    (&["s", "sec", "second"], Unit::Nanoseconds, 1_000_000_000),
    (&["hr", "hour"], Unit::Nanoseconds, 3_600_000_000_000),
    (&["b", "byte"], Unit::Bytes, 1),
    (&["kb", "kbyte", "kilobyte"], Unit::Bytes, 1 << 10),
    (&["mb", "mbyte", "megabyte"], Unit::Bytes, 1 << 20),
    (&["gb", "gbyte", "gigabyte"], Unit::Bytes, 1 << 30),
];

/// Calor's unit for one of pprof's, its name, and the factor that takes a value there.
fn converted_unit(given: &str) -> (Unit, &str, u64) {
    let lower = given.to_lowercase();
    let is_spelled = |name: &&str| *name == lower || name.len() > 1 && lower.strip_suffix('s') == Some(name);
    let multiple = MULTIPLES.iter().find(|(names, ..)| names.iter().any(is_spelled));
    for (unit, name) in UNITS {
        match multiple {
            Some(&(_, of, factor)) if of == unit => return (unit, name, factor),
            None if name == given => return (unit, name, 1),
            _ => {}
        }
    }
    (Unit::Count, given, 1)
}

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
