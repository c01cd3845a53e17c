//! The processed format, in all its versions. The columns that a file has tell how to read it:
//!
//! | From version | |
//! |---|---|
//! | 41 | The libraries are the file's, not each thread's. |
//! | 50 | Samples may have `timeDeltas` for `time`. |
//! | 56 | The strings are shared by the threads. |
//! | 58 | A function has a `source` for a `fileName`. |
//! | 60 | All tables but the samples are shared. |
//! | 66 | A stack has a `prefixOffset` for a `prefix`. |
//! | 70 | A frame has its `lib`, not the function's resource. |
//! | 71, 75 | The `flags` of frames, and then of functions, say which cells are empty. |

use super::convert::{Converter, Frame, SampleTarget, Stack, address};
use super::{Library, Meta, ThreadInfo};
use crate::Error;
use crate::json_values::{List, Number, Parts, Whole, parse, row};
use crate::weights::Measure;
use calor_profile::{Category, Location, Unit};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

const FRAME_IS_INLINED: usize = 1;
const FRAME_HAS_ADDRESS: usize = 2;
const FRAME_HAS_CATEGORY: usize = 4;
const FUNCTION_HAS_RESOURCE: usize = 4;
const FUNCTION_HAS_SOURCE: usize = 8;

/// A column of whole numbers. A cell is empty if it is `null` or negative, or if the column is not there.
#[derive(Default, Deserialize)]
struct Column(Option<List<Option<Whole<i64>>>>);

impl Column {
    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |cells| cells.0.len())
    }

    fn get(&self, row: usize) -> Option<usize> {
        (*self.0.as_ref()?.0.get(row)?)?.0.try_into().ok()
    }

    /// A cell that counts only if `flags`, where the table has them, has `flag` in that row.
    fn get_flagged(&self, row: usize, flags: &Column, flag: usize) -> Option<usize> {
        self.get(row).filter(|_| flags.get(row).is_none_or(|flags| flags & flag != 0))
    }

    fn require(&self, row: usize, what: &str) -> Result<usize, Error> {
        self.get(row)
            .ok_or_else(|| Error::Invalid(format!("row {row} of a Firefox profile's table has no {what}")))
    }
}

/// A thread. What the threads share has the same keys.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Thread {
    pid: Value,
    tid: Value,
    name: Option<String>,
    process_name: Option<String>,
    samples: Samples,
    js_allocations: Option<Samples>,
    native_allocations: Option<Samples>,
    libs: Option<List<Library>>,
    string_array: Option<List<String>>,
    sources: Sources,
    stack_table: Option<Stacks>,
    frame_table: Frames,
    func_table: Functions,
    resource_table: Resources,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Samples {
    stack: Column,
    time: Option<List<Option<Number>>>,
    time_deltas: Option<List<Option<Number>>>,
    weight: Option<List<Number>>,
    weight_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sources {
    filename: Column,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Stacks {
    frame: Column,
    prefix: Column,
    prefix_offset: Column,
    /// Before version 53, some writers gave categories only here.
    category: Column,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Frames {
    flags: Column,
    func: Column,
    lib: Column,
    address: Option<List<Option<Number>>>,
    inline_depth: Column,
    category: Column,
    line: Column,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Functions {
    flags: Column,
    name: Column,
    resource: Column,
    source: Column,
    file_name: Column,
    line_number: Column,
    column_number: Column,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    name: Column,
    lib: Column,
}

/// The first processed files have no version of their own, and differ from Gecko's by this table.
pub(super) fn has_function_tables(threads: &RawValue) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Keys {
        func_table: Option<IgnoredAny>,
    }
    parse::<List<Keys>>(threads, "").is_ok_and(|all| all.0.iter().any(|keys| keys.func_table.is_some()))
}

pub(super) fn read(parts: &Parts, meta: &Meta, converter: &mut Converter) -> Result<(), Error> {
    let mut shared = match parts.get("shared") {
        Some(text) => parse(text, "the Firefox profile's shared tables")?,
        None => Thread::default(),
    };
    if let Some(text) = parts.get("libs") {
        shared.libs = parse(text, "the Firefox profile's libraries")?;
    }
    let tags = meta.tags();
    let shared_stacks = Tables { own: &shared, shared: &shared, tags: &tags }.stacks(converter)?;
    let List::<&RawValue>(threads) = parse(&parts["threads"], "the Firefox profile's threads")?;
    for (index, text) in threads.into_iter().enumerate() {
        let own: Thread = parse(text, &format!("the Firefox profile's thread {index}"))?;
        let own_stacks = Tables { own: &own, shared: &shared, tags: &tags }.stacks(converter)?;
        let stacks = if own.stack_table.is_some() { &own_stacks } else { &shared_stacks };
        let (name, process) = (own.name.as_deref(), own.process_name.as_deref());
        let thread = converter.thread(ThreadInfo { pid: &own.pid, tid: &own.tid, name, process })?;
        if own.samples.stack.len() > 0 {
            let (event, measure) =
                own.samples.measure()?.event(meta.calor_event.as_ref(), &mut converter.builder)?;
            own.samples.add(converter, stacks, SampleTarget { event, measure, thread }, false)?;
        }
        for (name, table) in
            [("js-allocations", &own.js_allocations), ("native-allocations", &own.native_allocations)]
        {
            if let Some(table) = table.as_ref().filter(|table| table.stack.len() > 0) {
                let event = converter.builder.event(name, Unit::Bytes)?;
                table.add(
                    converter,
                    stacks,
                    SampleTarget { event, measure: Measure::Bytes, thread },
                    true,
                )?;
            }
        }
    }
    Ok(())
}

impl Samples {
    fn measure(&self) -> Result<Measure, Error> {
        match self.weight_type.as_deref().unwrap_or("samples") {
            "samples" => Ok(Measure::Plain),
            "tracing-ms" => Ok(Measure::Time(1e6)),
            "bytes" => Ok(Measure::Bytes),
            other => {
                Err(Error::Invalid(format!("the Firefox Profiler has no weights of the type \"{other}\"")))
            }
        }
    }

    /// In a table that `has_frees`, they are the rows with negative weights, and are left out.
    fn add(
        &self,
        converter: &mut Converter,
        stacks: &[Stack],
        target: SampleTarget,
        has_frees: bool,
    ) -> Result<(), Error> {
        let times = self.time.as_ref().or(self.time_deltas.as_ref());
        let mut time = 0.0;
        for index in 0..self.stack.len() {
            if let Some(times) = times {
                let given = row(&times.0, index, "the time of sample")?.map_or(0.0, |time| time.0);
                time = if self.time.is_some() { given } else { time + given };
            }
            let weight = match &self.weight {
                Some(weights) => row(&weights.0, index, "the weight of sample")?.0,
                None => 1.0,
            };
            if weight >= 0.0 || !has_frees {
                let stack = converter.stack(stacks, self.stack.get(index))?;
                converter.add(target, stack, time, weight)?;
            }
        }
        Ok(())
    }
}

/// A table of stacks, with all that it refers to.
struct Tables<'a> {
    own: &'a Thread,
    shared: &'a Thread,
    tags: &'a [Option<Category>],
}

impl Tables<'_> {
    fn stacks(&self, converter: &mut Converter) -> Result<Vec<Stack>, Error> {
        let Some(table) = &self.own.stack_table else { return Ok(Vec::new()) };
        if table.prefix.len().max(table.prefix_offset.len()) < table.frame.len() {
            return Err(Error::invalid("the Firefox profile's table of stacks lacks their callers"));
        }
        let frames = self.frames(converter)?;
        let mut stacks = Vec::new();
        for index in 0..table.frame.len() {
            let caller = match table.prefix_offset.get(index) {
                None => table.prefix.get(index),
                Some(0) => None,
                Some(offset) => Some(index.wrapping_sub(offset)),
            };
            let frame = row(&frames, table.frame.require(index, "frame")?, "frame")?;
            let tag = frame.tag.or(self.tag(table.category.get(index)));
            converter.push_stack(&mut stacks, caller, &Frame { tag, ..*frame })?;
        }
        Ok(stacks)
    }

    fn frames(&self, converter: &mut Converter) -> Result<Vec<Frame>, Error> {
        let table = &self.own.frame_table;
        // A function has a frame for each of its addresses, and its name may be long.
        let mut functions = FxHashMap::default();
        let mut frames = Vec::new();
        for index in 0..table.func.len() {
            let function = table.func.require(index, "function")?;
            let library = table.lib.get_flagged(index, &table.flags, FRAME_HAS_ADDRESS);
            let address = table.address.as_ref().and_then(|all| *all.0.get(index)?).filter(|it| it.0 >= 0.0);
            let mut location = match functions.get(&(function, library)) {
                Some(&known) => known,
                None => {
                    self.function(converter, function, library, address.map(|address| address.0 as u64))?
                }
            };
            functions.insert((function, library), location);
            if let Some(line) = table.line.get(index).filter(|&line| line > 0 && location.file.is_some()) {
                location.line = line as u32;
            }
            let is_inlined = match table.flags.get(index) {
                Some(flags) => flags & FRAME_IS_INLINED != 0,
                None => table.inline_depth.get(index).is_some_and(|depth| depth > 0),
            };
            let tag = self.tag(table.category.get_flagged(index, &table.flags, FRAME_HAS_CATEGORY));
            frames.push(Frame { location, tag, is_inlined });
        }
        Ok(frames)
    }

    /// A function with its file and first line. `library` and `offset` are those of one of its frames.
    fn function(
        &self,
        converter: &mut Converter,
        index: usize,
        library: Option<usize>,
        offset: Option<u64>,
    ) -> Result<Location, Error> {
        let (table, resources) = (&self.own.func_table, &self.own.resource_table);
        let name = self.string(table.name.require(index, "name")?)?;
        let source = table.source.get_flagged(index, &table.flags, FUNCTION_HAS_SOURCE);
        let file =
            source.and_then(|source| self.shared.sources.filename.get(source)).or(table.file_name.get(index));
        let file = file.map_or(Ok(""), |file| self.string(file))?;
        let resource = table.resource.get_flagged(index, &table.flags, FUNCTION_HAS_RESOURCE);
        let library = library.or(resource.and_then(|resource| resources.lib.get(resource)));
        let [line, column] =
            [&table.line_number, &table.column_number].map(|it| it.get(index).unwrap_or(0) as u32);
        // A function that has a first line and no library is a script's. Its resource is a whole site, so the file says more.
        let is_script = library.is_none() && line > 0 && !file.is_empty();
        let path = match (library, resource.and_then(|resource| resources.name.get(resource))) {
            (Some(library), _) => self.library(library)?,
            (None, Some(name)) if !is_script => self.string(name)?,
            (None, _) => file,
        };
        let builder = &mut converter.builder;
        let module = builder.module(path);
        let function = match address(name) {
            Some(address) => {
                builder.bare_address(module, offset.filter(|_| library.is_some()).unwrap_or(address))
            }
            None if is_script && !converter.is_own_export || name.is_empty() => {
                builder.defined_function(module, name, line, column)
            }
            None => builder.function_at(module, name, file, line),
        };
        Ok(builder.location(function, file, line))
    }

    fn string(&self, index: usize) -> Result<&str, Error> {
        let strings = self.own.string_array.as_ref().or(self.shared.string_array.as_ref());
        Ok(row(strings.map_or(&[], |all| &all.0), index, "string")?)
    }

    /// The path of a library.
    fn library(&self, index: usize) -> Result<&str, Error> {
        let libraries = self.own.libs.as_ref().or(self.shared.libs.as_ref());
        Ok(row(libraries.map_or(&[], |all| &all.0), index, "library")?.path())
    }

    fn tag(&self, category: Option<usize>) -> Option<Category> {
        *self.tags.get(category?)?
    }
}
