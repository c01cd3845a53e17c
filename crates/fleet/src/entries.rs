//! The rows of schema version 1. Their columns, and how their ids come about, are a stored format.

use crate::wire::{Row, row};
use calor_profile::{Event, Unit};
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_64;

/// The length of a time bucket, in seconds.
pub(crate) const BUCKET_SECONDS: u64 = 60;
/// The most frames in one [`Stack`]. Deeper stacks share their outer parts.
pub(crate) const FRAMES_PER_ROW: usize = 32;
/// The id that stands for no caller and no file.
pub(crate) const NONE: u64 = 0;
/// The entry of [`ProfileRow::notes`] that marks a damaged file, which has no column of its own. These very
/// bytes are stored, and are a sentence so that earlier releases can show them.
pub(crate) const DAMAGED_MARK: &str = "A file was damaged when it was pushed, so samples are missing.";

row! {
    /// The samples of one profile that have the same time bucket, series and stack.
    SampleRow {
        time: u32 = "DateTime",
        /// The attempt that sent it. It counts only if the attempt's [`ProfileRow`] is there.
        batch: u64 = "UInt64",
        series: u64 = "UInt64",
        /// The stack of functions, without addresses and lines.
        stack: u64 = "UInt64",
        /// The stack of the callers with their addresses and lines. The innermost frame is apart, because
        /// each of its addresses would make another stack.
        callers: u64 = "UInt64",
        leaf: u64 = "UInt64",
        count: u64 = "UInt64",
        weight: u64 = "UInt64",
    }
}

row! {
    /// A profile whose rows are all stored.
    ProfileRow {
        id: u128 = "FixedString(16)",
        batch: u64 = "UInt64",
        /// The first and the last of `times`.
        first: u32 = "DateTime",
        last: u32 = "DateTime",
        /// Of each time bucket: its start, its length in nanoseconds, and its number of [`SampleRow`]s.
        times: Vec<u32> = "Array(DateTime)",
        lengths: Vec<u64> = "Array(UInt64)",
        sizes: Vec<u64> = "Array(UInt64)",
        labels: Vec<String> = "Array(String)",
        /// How much it holds. Of the copies of one recording, that with the most counts.
        samples: u64 = "UInt64",
        weight: u64 = "UInt64",
        events: Vec<String> = "Array(String)",
        units: Vec<String> = "Array(String)",
        command: Vec<String> = "Array(String)",
        cgroup: String = "String",
        system_wide: bool = "UInt8",
        host: String = "String",
        kernel: String = "String",
        arch: String = "String",
        engine: String = "String",
        frequency: u64 = "UInt64",
        period: u64 = "UInt64",
        kernel_frames: bool = "UInt8",
        finished: bool = "UInt8",
        has_cpu_time: bool = "UInt8",
        cpu_time: u64 = "UInt64",
        lost_samples: u64 = "UInt64",
        lost_records: u64 = "UInt64",
        throttled_samples: u64 = "UInt64",
        notes: Vec<String> = "Array(String)",
    }
}

row! {
    /// All that tells samples apart besides their time and their stack.
    Series {
        event: String = "String",
        unit: String = "String",
        process: String = "String",
        thread: String = "String",
        /// The number of a [`StackEnd`](calor_profile::StackEnd).
        ending: u8 = "UInt8",
        joined: bool = "UInt8",
        sampled: bool = "UInt8",
        branch: bool = "UInt8",
    }
}

row! {
    Stack {
        /// The stack that this continues.
        caller: u64 = "UInt64",
        /// From the outside in.
        frames: Vec<u64> = "Array(UInt64)",
    }
}

row! {
    /// The arrays describe the machine function, then each function inlined there.
    ///
    /// If any of those functions has a known source, `files` and `lines` are twice as long. Their second half says
    /// where each function is defined. Earlier releases read only the first half.
    Frame {
        module: u64 = "UInt64",
        address: u64 = "UInt64",
        tag: String = "String",
        modules: Vec<u64> = "Array(UInt64)",
        functions: Vec<u64> = "Array(UInt64)",
        named: Vec<bool> = "Array(UInt8)",
        files: Vec<u64> = "Array(UInt64)",
        lines: Vec<u32> = "Array(UInt32)",
    }
}

row! {
    Module {
        kind: String = "String",
        path: String = "String",
        build_id: String = "String",
        /// The offset, size and address of each executable segment.
        segments: Vec<u64> = "Array(UInt64)",
    }
}

row! {
    /// A function's name, or a source file's path.
    Name {
        text: String = "String",
    }
}

/// A row that is stored once, under the hash of what it says.
pub(crate) trait Entry: Row {
    /// Its position in [`DICTIONARIES`].
    const KIND: usize;
}

/// A table of entries.
pub(crate) struct Dictionary {
    pub name: &'static str,
    pub columns: &'static [(&'static str, &'static str)],
}

macro_rules! dictionaries {
    ($($kind:literal $name:literal $type:ty),*) => {
        pub(crate) const DICTIONARIES: [Dictionary; 5] = [$(Dictionary { name: $name, columns: <$type>::FIELDS }),*];
        $(impl Entry for $type {
            const KIND: usize = $kind;
        })*
    };
}

dictionaries!(0 "names" Name, 1 "modules" Module, 2 "frames" Frame, 3 "stacks" Stack, 4 "series" Series);

/// An entry as it is sent.
pub(crate) struct EncodedEntry {
    /// Its table's position in [`DICTIONARIES`].
    pub kind: usize,
    pub bytes: Box<[u8]>,
}

/// The entries that a profile refers to, by id.
#[derive(Default)]
pub(crate) struct Entries(pub FxHashMap<u64, EncodedEntry>);

impl Entries {
    pub fn add<T: Entry>(&mut self, entry: &T) -> u64 {
        let bytes = crate::wire::encoded([entry]);
        let id = XxHash3_64::oneshot_with_seed(T::KIND as u64, &bytes);
        self.0.entry(id).or_insert_with(|| EncodedEntry { kind: T::KIND, bytes: bytes.into() });
        id
    }
}

/// The name that a unit has in `.calor` files and in JSON.
pub(crate) fn unit_name(unit: Unit) -> String {
    serde_json::json!(unit).as_str().unwrap_or_default().into()
}

/// The event that a stored name and unit stand for.
pub(crate) fn stored_event(name: &str, unit: &str) -> Event {
    Event::new(name, serde_json::from_value(unit.into()).unwrap_or(Unit::Count))
}
