//! The data that is embedded in the page. `web/src/data/page.ts` is generated from these types.
//!
//! Times are microseconds from the start of the recording.

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};

/// Makes each type serializable, with names in JavaScript's style, and lists their TypeScript declarations.
macro_rules! page_types {
    ($($(#[$about:meta])* $keyword:ident $name:ident $body:tt)*) => {
        $(
            #[derive(Serialize)]
            #[cfg_attr(test, derive(ts_rs::TS))]
            #[serde(rename_all = "camelCase")]
            $(#[$about])*
            pub(crate) $keyword $name $body
        )*

        #[cfg(test)]
        fn declarations() -> Vec<String> {
            vec![tests::declaration::<Packed>(), $(tests::declaration::<$name>()),*]
        }
    };
}

/// A zlib stream, which a browser can inflate by itself, in base64.
#[cfg_attr(test, derive(ts_rs::TS), ts(type = "string"))]
pub(crate) struct Packed(pub Vec<u8>);

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&Base64Display::new(&self.0, &BASE64_STANDARD))
    }
}

page_types! {
    struct PageData {
        /// One profile, or those before and after.
        pub profiles: Vec<ProfileData>,
        /// JSON of `DiffData[]`, with one for each event that the two profiles share.
        pub diffs: Option<Packed>,
        /// Whether `calor view` is there to be asked for listings.
        pub served: bool,
    }

    struct ProfileData {
        pub title: String,
        /// What was run.
        pub facts: Vec<Fact>,
        /// How complete the profile is.
        pub quality: Vec<Fact>,
        pub events: Vec<EventData>,
        /// One for each name of a thread, and each program that it ran. The busiest come first.
        pub threads: Vec<ThreadData>,
        /// The samples are these series, one after another.
        pub series: Vec<SeriesData>,
        pub modules: Vec<ModuleData>,
        pub categories: Vec<String>,
        /// What people read for each of them.
        pub category_words: Vec<String>,
        /// The categories of a script's own functions. The first names no tier.
        pub script_categories: Vec<usize>,
        /// The name of each function, as reports shorten it.
        pub names: Vec<String>,
        pub has_times: bool,
        pub has_stacks: bool,
        pub duration: u64,
        /// JSON of `Texts`.
        pub texts: Packed,
        pub code: CodeColumns,
        pub samples: SampleColumns,
        /// JSON of a `Listing` for each of the heaviest functions, by its number.
        pub listings: Packed,
    }

    struct Fact {
        pub topic: String,
        pub text: String,
    }

    #[derive(Clone, Copy, PartialEq)]
    enum Unit {
        Nanoseconds,
        Cycles,
        Count,
        Bytes,
    }

    struct EventData {
        pub name: String,
        pub unit: Unit,
        /// The recorded events that it is made of. Only wall time has two.
        pub parts: Vec<EventPart>,
        /// How long a weight of 1 lasts, or 0 if it is no time.
        pub nanoseconds: f64,
        pub is_wait: bool,
        /// Whether a sample begins at its time and lasts for its weight, so that a range cuts it.
        pub is_interval: bool,
        /// Whether the summary opens with it, whichever event is selected.
        pub is_leading: bool,
        pub findings: Vec<Finding>,
    }

    struct EventPart {
        pub event: usize,
        /// What its weights are multiplied by.
        pub scale: f64,
    }

    struct Finding {
        pub title: String,
        pub evidence: String,
        pub advice: String,
    }

    struct ThreadData {
        pub pid: u32,
        pub tid: u32,
        pub name: String,
        pub process: String,
    }

    /// The samples of one event and thread, in the order of time.
    struct SeriesData {
        pub event: usize,
        pub thread: usize,
        pub length: usize,
    }

    struct ModuleData {
        pub name: String,
        /// False for the module of frames that Calor adds.
        pub is_code: bool,
        /// Whether its frame stands at the root of stacks that are cut.
        pub is_cut: bool,
        /// Whether its frames stand for weight that no sample saw. They have the names of threads.
        pub is_unsampled: bool,
    }

    /// Numbers in LEB128.
    struct Column {
        pub length: usize,
        /// Whether each is the difference from the one before, with its sign in the lowest bit.
        pub is_delta: bool,
        pub bytes: Packed,
    }

    /// The tables of functions, frames, locations and stacks.
    struct CodeColumns {
        pub function_module: Column,
        /// 1 for the user's own code, as `--own` finds it.
        pub function_is_own: Column,
        /// The offset in the module's file, or 0 where there is no file.
        pub frame_offset: Column,
        pub frame_category: Column,
        /// 1 where that is a runtime's tag, which also holds for what the frame calls.
        pub frame_is_tagged: Column,
        /// A frame's locations run from its own entry to the next. The last entry is the number of locations.
        pub frame_first_location: Column,
        pub location_function: Column,
        /// 0 for none, and otherwise counted from 1.
        pub location_file: Column,
        pub location_line: Column,
        /// Stacks are in depth-first order, and a root has the depth 0.
        pub stack_depth: Column,
        /// The signed difference from the last frame that the caller's frame called.
        pub stack_frame: Column,
        pub stack_category: Column,
    }

    struct SampleColumns {
        pub stack: Column,
        pub time: Column,
        /// The nanoseconds past that time, for the samples of intervals alone. A range cuts those exactly.
        pub fine_time: Column,
        pub weight: Column,
        pub count: Column,
        /// How many outer frames an old recording inferred.
        pub joined: Column,
    }

    struct Texts {
        /// The full name of each function. It is empty where the short name is the whole name.
        pub full_names: Vec<String>,
        /// In a comparison, the name by which each function is known on both sides. It is empty where that is its full name.
        pub stable_names: Vec<String>,
        pub files: Vec<String>,
        pub marker_names: Vec<String>,
        pub spans: Vec<SpanData>,
        pub counters: Vec<CounterData>,
        pub tracks: TrackData,
    }

    /// What the timeline needs beside samples and markers.
    struct TrackData {
        /// A parent comes before its children.
        pub processes: Vec<ProcessData>,
        pub wakes: Wakes,
        /// The modules whose frames say that a waiting thread could have run.
        pub runnable_modules: Vec<usize>,
        pub allocated_event: Option<usize>,
        pub freed_event: Option<usize>,
        pub resident_event: Option<usize>,
    }

    /// A process, or one of the programs that it ran in turn. Each of those is a child of the one before.
    struct ProcessData {
        pub pid: u32,
        pub parent: Option<usize>,
        pub start: f64,
        /// Until the process ended, whatever it ran later.
        pub length: f64,
        pub program: String,
        /// The command line, shortened for a column.
        pub label: String,
        pub command: String,
        pub threads: Vec<usize>,
    }

    /// The waits that another thread is known to have ended, in the order of the samples.
    #[derive(Default)]
    struct Wakes {
        pub samples: Vec<usize>,
        /// The thread that ended each, and its stack at that moment.
        pub threads: Vec<usize>,
        pub stacks: Vec<u64>,
    }

    struct SpanData {
        pub thread: usize,
        pub name: usize,
        pub start: f64,
        pub length: f64,
        /// The task of an asynchronous span. It is text, since a script's numbers have only 53 bits.
        pub task: Option<String>,
    }

    struct CounterData {
        pub thread: usize,
        pub name: usize,
        /// Whether its values are the bytes that its process holds.
        pub is_memory: bool,
        pub times: Vec<f64>,
        pub values: Vec<i64>,
    }

    /// The text of a function. The page works out what each part of it costs.
    struct Listing {
        pub files: Vec<SourceFile>,
        /// Why a file is not among them.
        pub absence: String,
        pub bodies: Vec<BodyData>,
        /// Why there is no machine code.
        pub trouble: Option<String>,
    }

    struct SourceFile {
        pub path: String,
        /// Whether the file is newer than the binary.
        pub is_newer: bool,
        pub lines: Vec<SourceLine>,
        /// Whether the file goes on after the last of them.
        pub has_more: bool,
    }

    struct SourceLine {
        pub number: u32,
        pub text: String,
    }

    /// One copy of a function's machine code.
    struct BodyData {
        /// The function that it was inlined into, or empty.
        pub host: String,
        pub instructions: Vec<Instruction>,
    }

    struct Instruction {
        /// The offset in the module's file, as a frame's is.
        pub offset: u64,
        pub length: u64,
        pub address: String,
        pub text: String,
        pub file: Option<String>,
        pub line: u32,
        /// The functions that were inlined here.
        pub inlined: String,
    }

    /// What `calor diff` finds for one event, in its own words.
    struct DiffData {
        pub event: String,
        pub unit: Unit,
        /// A line for each total. The event's own comes first.
        pub headlines: Vec<String>,
        pub method: String,
        /// How many runs each side has, and how much work each of its runs did.
        pub runs: [usize; 2],
        pub work: [f64; 2],
        pub rows: Vec<DiffRow>,
        pub names: Vec<DiffName>,
        /// The merged call tree, depth first.
        pub nodes: Vec<DiffNode>,
    }

    struct DiffRow {
        pub name: String,
        /// Its place in the command's tables.
        pub rank: usize,
        pub with_callees: bool,
        pub before: f64,
        pub after: f64,
        pub margin: f64,
        pub is_significant: bool,
        /// The row as the command prints it.
        pub cells: Vec<String>,
    }

    struct DiffName {
        pub full: String,
        pub short: String,
    }

    struct DiffNode {
        pub name: usize,
        pub depth: u32,
        /// Its weight with its callees.
        pub before: f64,
        pub after: f64,
    }
}

impl From<calor_profile::Unit> for Unit {
    fn from(unit: calor_profile::Unit) -> Self {
        match unit {
            calor_profile::Unit::Nanoseconds => Self::Nanoseconds,
            calor_profile::Unit::Cycles => Self::Cycles,
            calor_profile::Unit::Count => Self::Count,
            calor_profile::Unit::Bytes => Self::Bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{env, fs};
    use ts_rs::{Config, TS};

    const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web/src/data/page.ts");
    const COMMAND: &str = "UPDATE_PAGE_TYPES=1 cargo test -p calor-viewer";

    pub(super) fn declaration<T: TS>() -> String {
        let declaration = T::decl(&Config::new().with_large_int("number"));
        let lines: Vec<_> = declaration.lines().map(str::trim_end).collect();
        format!("{}export {}\n", T::docs().unwrap_or_default(), lines.join("\n"))
    }

    #[test]
    fn the_pages_types_are_those_of_the_data() {
        let heading =
            format!("// Generated from crates/viewer/src/data.rs. After a change there, run: {COMMAND}");
        let generated = format!("{heading}\n\n{}", super::declarations().join("\n"));
        if env::var_os("UPDATE_PAGE_TYPES").is_some() {
            fs::write(PATH, &generated).unwrap();
        }
        assert!(fs::read_to_string(PATH).unwrap() == generated, "page.ts is out of date; run: {COMMAND}");
    }
}
