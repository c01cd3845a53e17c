//! The two formats of the Firefox Profiler. Firefox and some converters write the Gecko format, whose tables
//! are rows. The profiler itself, samply and Calor write the processed format, whose tables are columns.

mod convert;
mod gecko;
mod processed;
mod write;

pub use write::write;

use crate::json_values::{List, Number, Parts, Whole, parse};
use crate::warning::FormatWarning;
use crate::{Detail, Error};
use calor_profile::{Category, Event, Profile};
use convert::Converter;
use serde::Deserialize;
use serde_json::Value;

/// The keys at the top of the file that are read.
pub(crate) const KEYS: [&str; 5] = ["meta", "libs", "threads", "processes", "shared"];

/// The newest versions whose changes are known. A later one may have given a column another meaning.
const NEWEST_GECKO: u32 = 36;
const NEWEST_PROCESSED: u32 = 75;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    version: Option<Whole<u32>>,
    preprocessed_profile_version: Option<Whole<u32>>,
    /// Milliseconds since the Unix epoch. The times of the samples count from here.
    start_time: Option<Number>,
    categories: Option<List<Named>>,
    sample_units: Option<SampleUnits>,
    calor_event: Option<Event>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct SampleUnits {
    time: Option<String>,
}

impl Meta {
    fn gecko_version(&self) -> u32 {
        self.version.map_or(0, |version| version.0)
    }

    fn start_ms(&self) -> f64 {
        self.start_time.map_or(0.0, |time| time.0)
    }

    /// The tag of each of the file's categories.
    fn tags(&self) -> Vec<Option<Category>> {
        let tag = |category: &Named| match &*category.name {
            "Idle" => Some(Category::Idle),
            "JavaScript" => Some(Category::Script),
            "GC / CC" => Some(Category::Gc),
            "Kernel" => Some(Category::Kernel),
            // samply's name for all that is not the kernel. The module says more.
            "User" => None,
            // Layout that a script asked for must not count as the script's, so it needs some tag.
            name => Some(Category::from_label(name).unwrap_or(Category::Other)),
        };
        self.categories.iter().flat_map(|all| &all.0).map(tag).collect()
    }
}

/// A binary. Only in the Gecko format does it say where it was mapped.
#[derive(Deserialize)]
struct Library {
    name: Option<String>,
    path: Option<String>,
    start: Option<Whole<u64>>,
    end: Option<Whole<u64>>,
    /// How far `start` is from the base that its addresses count from.
    offset: Option<Whole<u64>>,
}

impl Library {
    /// Where its addresses count from.
    fn base(&self) -> u64 {
        let [start, offset] = [self.start, self.offset].map(|number| number.map_or(0, |number| number.0));
        start.saturating_sub(offset)
    }

    /// A profile that was cleaned for sharing has only the name.
    fn path(&self) -> &str {
        self.path.as_deref().filter(|path| !path.is_empty()).or(self.name.as_deref()).unwrap_or_default()
    }
}

/// What a thread says of itself, in either format.
struct ThreadInfo<'a> {
    pid: &'a Value,
    tid: &'a Value,
    name: Option<&'a str>,
    process: Option<&'a str>,
}

/// Reads either format.
pub(crate) fn read(parts: &Parts, detail: Detail) -> Result<Profile, Error> {
    let meta: Meta = parse(&parts["meta"], "the Firefox profile's meta")?;
    let mut converter = Converter::new(&meta, detail);
    let (version, newest) = match meta.preprocessed_profile_version {
        Some(Whole(version)) => (version, NEWEST_PROCESSED),
        None => (meta.gecko_version(), NEWEST_GECKO),
    };
    if version > newest {
        converter.builder.note(FormatWarning::NewerVersion { version, newest_known: newest });
    }
    if meta.preprocessed_profile_version.is_some() || processed::has_function_tables(&parts["threads"]) {
        processed::read(parts, &meta, &mut converter)?;
    } else {
        gecko::read(parts, &meta, &mut converter)?;
    }
    converter.finish()
}
