//! The Gecko format: a process with its threads and its child processes, which are profiles of their own.

use super::convert::{Converter, Frame, SampleTarget, Stack, address};
use super::{Library, Meta, ThreadInfo};
use crate::Error;
use crate::builder::Builder;
use crate::error::check_limit;
use crate::json_values::{List, Number, Parts, Whole, parse, row};
use crate::weights::Measure;
use calor_profile::{Category, Location};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// Firefox puts every child directly under the parent.
const MAX_PROCESS_LEVELS: usize = 8;
/// Before this version, a frame's category is a bit and not a position in the list of categories.
const FIRST_WITH_CATEGORY_LIST: u32 = 11;
/// Before this version, libraries and child processes are JSON inside strings.
const FIRST_WITHOUT_NESTED_TEXT: u32 = 5;

#[derive(Deserialize)]
struct Child<'a> {
    meta: Meta,
    #[serde(borrow)]
    libs: Option<&'a RawValue>,
    threads: &'a RawValue,
    processes: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread<'a> {
    #[serde(default)]
    pid: Value,
    #[serde(default)]
    tid: Value,
    name: Option<String>,
    process_name: Option<String>,
    #[serde(borrow)]
    samples: Table<'a>,
    stack_table: Table<'a>,
    frame_table: Table<'a>,
    string_table: List<String>,
}

/// Rows, and the position of each column in them. A row may stop before its last cells.
#[derive(Deserialize)]
struct Table<'a> {
    schema: FxHashMap<String, Whole<usize>>,
    #[serde(borrow)]
    data: List<&'a RawValue>,
}

impl Table<'_> {
    /// The numbers that each row has in some columns, of which the table must have the first `required`.
    fn rows<const N: usize>(
        &self,
        columns: [&str; N],
        required: usize,
    ) -> Result<impl Iterator<Item = Result<[Option<f64>; N], Error>>, Error> {
        if let Some(name) = columns[..required].iter().find(|&&name| !self.schema.contains_key(name)) {
            return Err(Error::Invalid(format!("a table of the Gecko profile has no column \"{name}\"")));
        }
        let positions = columns.map(|name| self.schema.get(name).map(|position| position.0));
        Ok(self.data.0.iter().map(move |text| {
            let List::<&RawValue>(cells) = parse(text, "a row of the Gecko profile")?;
            let mut numbers = [None; N];
            for (number, position) in numbers.iter_mut().zip(positions) {
                if let Some(cell) = position.and_then(|position| cells.get(position)) {
                    *number = parse::<Option<Number>>(cell, "a row of the Gecko profile")?.map(|it| it.0);
                }
            }
            Ok(numbers)
        }))
    }
}

/// A cell that refers to a row, unless it is empty.
fn index(cell: Option<f64>) -> Option<usize> {
    cell.filter(|&number| number >= 0.0).map(|number| number as usize)
}

fn required(cell: Option<f64>, what: &str) -> Result<usize, Error> {
    index(cell).ok_or_else(|| Error::Invalid(format!("a row of the Gecko profile has no {what}")))
}

pub(super) fn read(parts: &Parts, meta: &Meta, converter: &mut Converter) -> Result<(), Error> {
    let version = meta.gecko_version();
    if version < FIRST_WITHOUT_NESTED_TEXT {
        return Err(Error::Invalid(format!(
            "version {version} of the Gecko format is too old; open it in the Firefox Profiler, and save it from there"
        )));
    }
    let tags = if version >= FIRST_WITH_CATEGORY_LIST { meta.tags() } else { Vec::new() };
    let mut reader = Reader { converter, tags, start_ms: meta.start_ms() };
    let part = |key| parts.get(key).map(|text| &**text);
    reader.take_threads(meta, part("libs"), &parts["threads"])?;
    reader.take_children(part("processes"), 1)
}

struct Reader<'a> {
    converter: &'a mut Converter,
    tags: Vec<Option<Category>>,
    /// When the parent started. Each process counts its times from its own start.
    start_ms: f64,
}

impl Reader<'_> {
    fn take_children(&mut self, processes: Option<&RawValue>, level: usize) -> Result<(), Error> {
        let Some(processes) = processes else { return Ok(()) };
        check_limit(level, MAX_PROCESS_LEVELS, "levels of processes")?;
        for child in parse::<List<Child>>(processes, "the Gecko profile's processes")?.0 {
            self.take_threads(&child.meta, child.libs, child.threads)?;
            self.take_children(child.processes, level + 1)?;
        }
        Ok(())
    }

    fn take_threads(
        &mut self,
        meta: &Meta,
        libraries: Option<&RawValue>,
        threads: &RawValue,
    ) -> Result<(), Error> {
        let mut libraries = match libraries {
            Some(text) => parse::<List<Library>>(text, "the Gecko profile's libraries")?.0,
            None => Vec::new(),
        };
        libraries.sort_by_key(|library| library.start);
        for text in parse::<List<&RawValue>>(threads, "the Gecko profile's threads")?.0 {
            let thread: Thread = parse(text, "a thread of the Gecko profile")?;
            let stacks = self.stacks(&thread, &libraries)?;
            let (name, process) = (thread.name.as_deref(), thread.process_name.as_deref());
            let id =
                self.converter.thread(ThreadInfo { pid: &thread.pid, tid: &thread.tid, name, process })?;
            let (event, measure) = Measure::Plain.event(None, &mut self.converter.builder)?;
            let shift = meta.start_ms() - self.start_ms;
            for cells in thread.samples.rows(["stack", "time"], 1)? {
                let [stack, time] = cells?;
                let stack = self.converter.stack(&stacks, index(stack))?;
                let time = time.map_or(0.0, |time| time + shift);
                self.converter.add(SampleTarget { event, measure, thread: id }, stack, time, 1.0)?;
            }
        }
        Ok(())
    }

    fn stacks(&mut self, thread: &Thread, libraries: &[Library]) -> Result<Vec<Stack>, Error> {
        let (mut known, mut frames) = (FxHashMap::default(), Vec::new());
        for cells in thread.frame_table.rows(["location", "line", "category"], 1)? {
            let [text, line, category] = cells?;
            let text = required(text, "location")?;
            let mut location = match known.get(&text) {
                Some(&location) => location,
                None => locate(
                    row(&thread.string_table.0, text, "string")?,
                    libraries,
                    &mut self.converter.builder,
                ),
            };
            known.insert(text, location);
            if let Some(line) = index(line).filter(|_| location.file.is_some()) {
                location.line = line as u32;
            }
            let tag = index(category).and_then(|category| *self.tags.get(category)?);
            frames.push(Frame { location, tag, is_inlined: false });
        }
        let mut stacks = Vec::new();
        for cells in thread.stack_table.rows(["prefix", "frame"], 2)? {
            let [caller, frame] = cells?;
            let frame = row(&frames, required(frame, "frame")?, "frame")?;
            self.converter.push_stack(&mut stacks, index(caller), frame)?;
        }
        Ok(stacks)
    }
}

/// Reads a frame's text: an address, a native function, a script's function, or else a label.
fn locate(text: &str, libraries: &[Library], builder: &mut Builder) -> Location {
    if let Some(address) = address(text) {
        let before = libraries.partition_point(|library| library.start <= Some(Whole(address)));
        let library = libraries[..before].last().filter(|library| Some(Whole(address)) < library.end);
        let base = library.map_or(0, Library::base);
        let module = builder.module(library.map_or("", Library::path));
        let function = builder.bare_address(module, address - base);
        builder.location(function, "", 0)
    } else if let Some((name, library, file, line)) = native_function(text) {
        let module = builder.module(library);
        let function = builder.function(module, name);
        builder.location(function, file, line)
    } else if let Some((name, script, line, column)) = script_function(text) {
        let module = builder.module(script);
        let function = builder.defined_function(module, name, line, column);
        builder.location(function, script, line)
    } else {
        let module = builder.module("");
        let function = builder.function(module, text);
        builder.location(function, "", 0)
    }
}

/// Reads `NAME (in LIBRARY)`, which ` + OFFSET` or ` (FILE:LINE)` may follow.
fn native_function(text: &str) -> Option<(&str, &str, &str, u32)> {
    let (name, rest) = text.rsplit_once(" (in ")?;
    let (library, rest) = rest.split_once(')')?;
    let place = rest.strip_prefix(" (").and_then(|place| without_number(place.strip_suffix(')')?));
    let (file, line) = place.unwrap_or_default();
    Some((name, library, file, line))
}

/// Reads `NAME (SCRIPT:LINE:COLUMN)[SOURCE]`. All but the script and the line may be missing.
fn script_function(text: &str) -> Option<(&str, &str, u32, u32)> {
    let text = match text.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        Some((before, source)) if source.parse::<u32>().is_ok() => before,
        _ => text,
    };
    let (name, place) = text.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (")).unwrap_or(("", text));
    let (rest, last) = without_number(place)?;
    let (script, line, column) =
        without_number(rest).map_or((rest, last, 0), |(script, line)| (script, line, last));
    // Firefox names the loaders of a script before it.
    Some((name, script.rsplit(" -> ").next()?, line, column))
}

/// Splits `TEXT:NUMBER`.
fn without_number(text: &str) -> Option<(&str, u32)> {
    let (rest, number) = text.rsplit_once(':')?;
    Some((rest, number.parse().ok()?))
}
