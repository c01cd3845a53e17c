use super::converted_unit;
use super::messages::{self as wire, Field, Fields};
use crate::builder::{Builder, module_kind, sample};
use crate::error::check_limit;
use crate::limited::read_whole;
use crate::limits::{MAX_EVENTS, MAX_NAMES, MAX_RECORD};
use crate::{Detail, Error};
use calor_profile::{EventId, FrameId, Location, Module, ModuleId, NO_CPU, Profile, Sample, ThreadId};
use prost::Message;
use regex::Regex;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::io::Read;

/// Reads a profile. Each sample type is an event, and each record a row of every event.
pub fn read(input: impl Read, detail: Detail) -> Result<Profile, Error> {
    // The strings and the locations may come after the samples that use them.
    let bytes = read_whole(input)?;
    let tables = Tables::read(&bytes)?;
    let mut builder = Builder::new("pprof", detail);
    let run = &mut builder.profile.run;
    (run.started_at, run.duration_ns) = (tables.numbers[TIME] / 1_000_000_000, tables.numbers[DURATION]);
    let columns = tables.columns(&mut builder)?;
    let read_locations = tables.read_locations(&mut builder)?;
    let mut frames = Vec::new();
    for field in Fields(&bytes).flatten() {
        let (2, Field::Bytes(record)) = field else { continue };
        let record: wire::Sample = decode(record)?;
        if record.values.len() != columns.len() {
            let (values, types) = (record.values.len(), columns.len());
            return Err(Error::Invalid(format!(
                "a pprof sample has {values} values for {types} sample types"
            )));
        }
        frames.clear();
        let mut has_kept_frame = false;
        for id in record.locations.iter().rev() {
            let location = read_locations.get(id).ok_or_else(|| missing("location", *id))?;
            // As in pprof, frames to drop are spared at the root, or nothing would be left.
            if let Some(before_drop) = location.before_drop.filter(|_| has_kept_frame) {
                frames.extend(before_drop);
                break;
            }
            has_kept_frame |= location.before_drop.is_none();
            frames.push(location.frame);
        }
        let stack = builder.stack(frames.iter().copied())?;
        let (thread, cpu) = tables.thread_and_cpu(&record.labels, &mut builder)?;
        let value = |index: usize| {
            let negative = "a pprof sample has a negative value, as in a difference of two profiles";
            u64::try_from(record.values[index]).map_err(|_| Error::invalid(negative))
        };
        for (index, column) in columns.iter().enumerate() {
            let weight = value(index)?.checked_mul(column.factor).ok_or(calor_store::Error::Overflow)?;
            let count = match column.counted_by {
                Some(counts) => value(counts)?.try_into().unwrap_or(u32::MAX),
                None => 1,
            };
            if weight > 0 || count > 0 {
                builder.add(Sample { cpu, count, ..sample(column.event, thread, stack, weight) })?;
            }
        }
    }
    Ok(builder.finish())
}

fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T, Error> {
    check_limit(bytes.len(), MAX_RECORD, "bytes in a record")?;
    T::decode(bytes).map_err(|cause| Error::Invalid(format!("the pprof profile is damaged: {cause}")))
}

fn missing(what: &str, id: u64) -> Error {
    Error::Invalid(format!("the pprof profile refers to {what} {id}, which it does not have"))
}

/// The numbers of a profile's fields that are plain numbers.
const DROP_FRAMES: usize = 7;
const KEEP_FRAMES: usize = 8;
const TIME: usize = 9;
const DURATION: usize = 10;
const DEFAULT_SAMPLE_TYPE: usize = 14;

/// What the values of one sample type become.
struct Column {
    event: EventId,
    /// How many of the event's unit one of the file's is.
    factor: u64,
    /// The sample type that says how many samples a record is the sum of.
    counted_by: Option<usize>,
}

/// The names that the count of a type's samples goes by: simpleperf's and perf_to_profile's, which have one for
/// each event, and then Go's.
fn counting_types(name: &str) -> [String; 3] {
    let event =
        ["_samples", "_sample", "_event"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    [format!("{event}_samples"), format!("{event}_sample"), "samples".into()]
}

/// What a location of pprof's becomes.
struct ReadLocation {
    frame: FrameId,
    /// Set if `drop_frames` matches one of its functions: the frame of those outside that one, if any are.
    before_drop: Option<Option<FrameId>>,
}

/// Everything but the samples.
#[derive(Default)]
struct Tables<'a> {
    types: Vec<wire::ValueType>,
    mappings: Vec<wire::Mapping>,
    locations: Vec<&'a [u8]>,
    functions: FxHashMap<u64, wire::Function>,
    strings: Vec<&'a [u8]>,
    /// By name, the id of the one function that has a first line, or `None` if several have different ones.
    definitions: FxHashMap<u64, Option<u64>>,
    numbers: [u64; DEFAULT_SAMPLE_TYPE + 1],
}

impl<'a> Tables<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut tables = Self::default();
        for field in Fields(bytes) {
            match field.map_err(Error::invalid)? {
                (1, Field::Bytes(bytes)) => tables.types.push(decode(bytes)?),
                (3, Field::Bytes(bytes)) => tables.mappings.push(decode(bytes)?),
                (4, Field::Bytes(bytes)) => tables.locations.push(bytes),
                (5, Field::Bytes(bytes)) => {
                    let function: wire::Function = decode(bytes)?;
                    tables.functions.insert(function.id, function);
                }
                (6, Field::Bytes(bytes)) => tables.strings.push(bytes),
                (field @ 7..=14, Field::Number(number)) => tables.numbers[field as usize] = number,
                _ => continue,
            }
            let Self { types, mappings, locations, functions, strings, .. } = &tables;
            let longest = types.len().max(mappings.len()).max(locations.len()).max(functions.len());
            check_limit(longest.max(strings.len()), MAX_NAMES, "entries in a table")?;
        }
        for function in tables.functions.values().filter(|function| function.start_line > 0) {
            let only = tables.definitions.entry(function.name_index()).or_insert(Some(function.id));
            let place_of = |function: &wire::Function| (function.file, function.start_line);
            *only = only.filter(|id| place_of(&tables.functions[id]) == place_of(function));
        }
        Ok(tables)
    }

    fn string(&self, index: u64) -> Result<Cow<'a, str>, Error> {
        let bytes = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        bytes.map(|bytes| String::from_utf8_lossy(bytes)).ok_or_else(|| missing("string", index))
    }

    /// A column for each sample type. The event of the one that pprof would show becomes the first.
    fn columns(&self, builder: &mut Builder) -> Result<Vec<Column>, Error> {
        let last =
            self.types.len().checked_sub(1).ok_or(Error::invalid("the pprof profile has no sample types"))?;
        check_limit(self.types.len(), MAX_EVENTS, "events")?;
        let names = self.types.iter().map(|it| self.string(it.name)).collect::<Result<Vec<_>, _>>()?;
        let default = self.string(self.numbers[DEFAULT_SAMPLE_TYPE])?;
        let first = names.iter().position(|name| !default.is_empty() && *name == default).unwrap_or(last);
        let mut counts = FxHashMap::default();
        for (index, (name, kind)) in names.iter().zip(&self.types).enumerate() {
            if ["count", "samples"].contains(&&*self.string(kind.unit)?) {
                counts.insert(&**name, index);
            }
        }
        let mut columns = Vec::new();
        for index in [first].into_iter().chain((0..=last).filter(|&index| index != first)) {
            let given = self.string(self.types[index].unit)?;
            let (unit, unit_name, factor) = converted_unit(&given);
            let name = if given.is_empty() {
                names[index].to_string()
            } else {
                format!("{}/{unit_name}", names[index])
            };
            let counted_by =
                counting_types(&names[index]).iter().find_map(|name| counts.get(&**name).copied());
            columns.push(Column { event: builder.event(&name, unit)?, factor, counted_by });
            if builder.profile.events.len() < columns.len() {
                return Err(Error::Invalid(format!("the pprof profile has two sample types called {name}")));
            }
        }
        columns[..=first].rotate_left(1);
        Ok(columns)
    }

    /// A pattern that must match a whole name.
    fn pattern(&self, field: usize) -> Result<Option<Regex>, Error> {
        let text = self.string(self.numbers[field])?;
        if text.is_empty() {
            return Ok(None);
        }
        Regex::new(&format!("^(?:{text})$"))
            .map(Some)
            .map_err(|_| Error::invalid("the pprof profile's pattern of frames to drop or keep is not valid"))
    }

    fn read_locations(&self, builder: &mut Builder) -> Result<FxHashMap<u64, ReadLocation>, Error> {
        let mut mappings = FxHashMap::default();
        for mapping in &self.mappings {
            let (path, build_id) = (self.string(mapping.path)?, self.string(mapping.build_id)?.into());
            let module = Module { build_id, ..Module::bare(module_kind(&path), &path) };
            let module =
                if path.is_empty() { builder.module("") } else { builder.profile.modules.intern(module) };
            mappings.insert(mapping.id, (module, mapping.file_offset.wrapping_sub(mapping.start)));
        }
        let (drop, keep) = (self.pattern(DROP_FRAMES)?, self.pattern(KEEP_FRAMES)?);
        let is_dropped = |name: &str| {
            let forms = [name, name.split('(').next().unwrap_or(name)];
            let matches =
                |pattern: &Option<Regex>| pattern.iter().any(|it| forms.iter().any(|name| it.is_match(name)));
            matches(&drop) && !matches(&keep)
        };
        let mut functions = FxHashMap::default();
        let mut read_locations = FxHashMap::default();
        for bytes in &self.locations {
            let location: wire::Location = decode(bytes)?;
            let (module, bias) = match location.mapping {
                0 => (builder.module(""), 0),
                id => *mappings.get(&id).ok_or_else(|| missing("mapping", id))?,
            };
            let offset = location.address.wrapping_add(bias);
            let (mut locations, mut kept) = (Vec::new(), None);
            for line in location.lines.iter().rev().filter(|line| line.function != 0) {
                let known = match functions.entry((module, line.function)) {
                    Entry::Occupied(entry) => *entry.get(),
                    Entry::Vacant(entry) => {
                        let found = self.function(builder, module, line.function)?;
                        *entry.insert(
                            found.map(|at| (at, is_dropped(&builder.profile.functions[at.function].name))),
                        )
                    }
                };
                let Some((at, is_dropped)) = known else { continue };
                kept = kept.or(is_dropped.then_some(locations.len()));
                let line = at.file.and(line.line.try_into().ok()).unwrap_or(0);
                locations.push(Location { line, ..at });
            }
            let frame = if locations.is_empty() {
                let function = builder.unnamed(module, offset);
                builder.frame_of(function, offset)?
            } else {
                builder.frame(module, offset, &locations)?
            };
            let before_drop = match kept {
                None => None,
                Some(0) => Some(None),
                Some(kept) => Some(Some(builder.frame(module, offset, &locations[..kept])?)),
            };
            read_locations.insert(location.id, ReadLocation { frame, before_drop });
        }
        Ok(read_locations)
    }

    /// A function with its source file, unless it has no name.
    fn function(&self, builder: &mut Builder, module: ModuleId, id: u64) -> Result<Option<Location>, Error> {
        let function = self.functions.get(&id).ok_or_else(|| missing("function", id))?;
        let name = self.string(function.name_index())?;
        if name.is_empty() {
            return Ok(None);
        }
        // Lines that a function has in another file than its own come as a second function, with no first line.
        let definition = match self.definitions.get(&function.name_index()) {
            Some(Some(only)) => &self.functions[only],
            _ => function,
        };
        let first_line = definition.start_line.try_into().unwrap_or(0);
        let id = builder.function_at(module, &name, &self.string(definition.file)?, first_line);
        Ok(Some(builder.location(id, &self.string(function.file)?, 0)))
    }

    /// Goes by the labels that Calor, perf_to_profile, simpleperf and the continuous profilers write.
    fn thread_and_cpu(
        &self,
        labels: &[wire::Label],
        builder: &mut Builder,
    ) -> Result<(ThreadId, u32), Error> {
        let (mut pid, mut tid, mut cpu, mut name, mut process) =
            (None, None, None, Cow::from(""), Cow::from(""));
        for label in labels {
            let text = self.string(label.text)?;
            let number =
                || if text.is_empty() { label.number.try_into().ok() } else { text.parse::<u32>().ok() };
            match &*self.string(label.key)? {
                "pid" | "process_id" => pid = number(),
                "tid" | "thread_id" | "thread id" => tid = number(),
                "cpu" => cpu = number(),
                "thread" | "thread_name" | "thread name" | "thread_comm" => name = text,
                "process" | "comm" => process = text,
                _ => {}
            }
        }
        let name = if name.is_empty() { &process } else { &name };
        let thread = builder.thread(pid.unwrap_or(0), tid.or(pid).unwrap_or(0), name, &process);
        Ok((thread, cpu.unwrap_or(NO_CPU)))
    }
}
