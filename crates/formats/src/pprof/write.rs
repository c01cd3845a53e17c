use super::UNITS;
use super::messages as wire;
use calor_profile::{Event, FileId, FunctionId, Id, ModuleKind, Profile, StackId, ThreadId};
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, BufWriter, Write};

/// The table of strings, which starts with the empty one.
#[derive(Default)]
struct Strings<'a> {
    indices: FxHashMap<&'a str, u64>,
    all: Vec<String>,
}

impl<'a> Strings<'a> {
    fn index(&mut self, text: &'a str) -> u64 {
        *self.indices.entry(text).or_insert_with(|| {
            self.all.push(text.into());
            self.all.len() as u64 - 1
        })
    }

    fn sample_type(&mut self, event: &'a Event) -> wire::ValueType {
        let unit = UNITS.iter().find(|(unit, _)| *unit == event.unit).map_or("count", |&(_, name)| name);
        // An event that came from pprof has its unit in its name.
        let is_unit = |text: &str| text == unit || text.ends_with("seconds");
        let (name, unit) =
            event.name.rsplit_once('/').filter(|&(_, it)| is_unit(it)).unwrap_or((&event.name, unit));
        wire::ValueType { name: self.index(name), unit: self.index(unit) }
    }
}

/// Writes every event as a sample type, gzipped. A lone event also gets the type `samples`.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut strings = Strings::default();
    strings.index("");
    let mut sample_types: Vec<_> = profile.events.values().map(|event| strings.sample_type(event)).collect();
    let first = sample_types.first().copied();
    let counts = wire::ValueType { name: strings.index("samples"), unit: strings.index("count") };
    let has_counts = matches!(sample_types[..], [only] if only.name != counts.name);
    if has_counts {
        sample_types.insert(0, counts);
    }
    let samples = samples(profile, has_counts, &mut strings)?;
    // Messages in a row are read as one, so the samples, which are most of it, need not be held.
    let mut packer = BufWriter::with_capacity(64 << 10, GzEncoder::new(out, Compression::default()));
    let mut append = |part: wire::Profile| packer.write_all(&part.encode_to_vec());
    append(wire::Profile { sample_types, ..Default::default() })?;
    for sample in samples {
        append(wire::Profile { samples: vec![sample], ..Default::default() })?;
    }
    let (locations, functions) = locations(profile, &mut strings);
    let run = &profile.run;
    let is_time = profile.main_event().is_some_and(|event| event.unit == calor_profile::Unit::Nanoseconds);
    let period = run.period.or(1_000_000_000u64.checked_div(run.frequency).filter(|_| is_time));
    append(wire::Profile {
        mappings: mappings(profile, &mut strings),
        comments: profile.account.notes.iter().map(|note| strings.index(note)).collect(),
        time_nanos: run.started_at.saturating_mul(1_000_000_000),
        duration_nanos: run.duration_ns,
        period_type: first,
        period: period.unwrap_or(0),
        default_sample_type: first.map_or(0, |first| first.name),
        strings: strings.all,
        locations,
        functions,
        ..Default::default()
    })?;
    packer.into_inner()?.finish().map(drop)
}

/// pprof keeps the id 0 for nothing.
fn id(id: impl Id) -> u64 {
    id.index() as u64 + 1
}

/// A record for each thread and stack.
fn samples<'a>(
    profile: &'a Profile,
    has_counts: bool,
    strings: &mut Strings<'a>,
) -> io::Result<impl Iterator<Item = wire::Sample>> {
    let mut sorted: Vec<_> = profile.samples.iter().collect();
    sorted.sort_unstable_by_key(|sample| (sample.thread, sample.stack));
    let first_event = usize::from(has_counts);
    let width = first_event + profile.events.len();
    let (mut rows, mut values) = (Vec::new(), Vec::<i64>::new());
    for alike in sorted.chunk_by(|a, b| (a.thread, a.stack) == (b.thread, b.stack)) {
        values.resize(values.len() + width, 0);
        let row = &mut values[rows.len() * width..];
        rows.push((alike[0].thread, alike[0].stack));
        for sample in alike {
            row[0] += if has_counts { sample.count.into() } else { 0 };
            let total = &mut row[first_event + sample.event.index()];
            *total = total
                .checked_add_unsigned(sample.weight)
                .ok_or_else(|| io::Error::other("a weight is more than pprof's 63 bits hold"))?;
        }
    }
    let categories = profile.stack_categories();
    let record = move |(row, (thread, stack)): (usize, (ThreadId, StackId))| {
        let thread = &profile.threads[thread];
        let all = [
            ("pid", "", thread.pid),
            ("tid", "", thread.tid),
            ("thread", &thread.name, 0),
            ("process", &thread.process, 0),
            ("category", categories[stack.index()].label(), 0),
        ];
        let known = all.into_iter().filter(|&(_, text, number)| !text.is_empty() || number > 0);
        let label = |(key, text, number): (&'a str, &'a str, u32)| wire::Label {
            key: strings.index(key),
            text: strings.index(text),
            number: number.into(),
        };
        wire::Sample {
            locations: profile.walk(stack).map(id).collect(),
            values: values[row * width..][..width].into(),
            labels: known.map(label).collect(),
        }
    };
    Ok(rows.into_iter().enumerate().map(record))
}

/// Each module is mapped whole at 0, so that an address is an offset in its file.
fn mappings<'a>(profile: &'a Profile, strings: &mut Strings<'a>) -> Vec<wire::Mapping> {
    let mut limits = vec![1; profile.modules.len()];
    for frame in profile.frames.values() {
        limits[frame.module.index()] = frame.offset.saturating_add(1).max(limits[frame.module.index()]);
    }
    // The first mapping is taken for the program.
    let mut modules: Vec<_> = profile.modules.iter().collect();
    modules.sort_by_key(|(_, module)| module.kind != ModuleKind::Program);
    let mappings = modules.into_iter().map(|(module_id, module)| wire::Mapping {
        id: id(module_id),
        start: 0,
        limit: limits[module_id.index()],
        file_offset: 0,
        path: strings.index(&module.path),
        build_id: strings.index(&module.build_id),
        has_functions: true,
    });
    mappings.collect()
}

/// A function of pprof's has one source file, so one of Calor's that has lines in several becomes several. Only
/// that of the file which defines it has a first line.
fn locations<'a>(
    profile: &'a Profile,
    strings: &mut Strings<'a>,
) -> (Vec<wire::Location>, Vec<wire::Function>) {
    let mut ids = FxHashMap::<(FunctionId, Option<FileId>), u64>::default();
    let (mut locations, mut functions) = (Vec::new(), Vec::new());
    for (frame_id, frame) in profile.frames.iter() {
        let lines = frame.locations.iter().rev().map(|at| {
            let function = *ids.entry((at.function, at.file)).or_insert_with(|| {
                let id = functions.len() as u64 + 1;
                let function = &profile.functions[at.function];
                let mut file = at.file.map(|file| &*profile.files[file]);
                let mut start_line = 0;
                if let Some(source) = &function.source
                    && *file.get_or_insert(&source.file) == &*source.file
                {
                    start_line = source.line.into();
                }
                let (name, file) = (strings.index(&function.name), strings.index(file.unwrap_or_default()));
                // With a system name like its name, pprof would take the parameters off.
                functions.push(wire::Function { id, name, system_name: 0, file, start_line });
                id
            });
            wire::Line { function, line: at.line.into() }
        });
        let lines = lines.collect();
        locations.push(wire::Location {
            id: id(frame_id),
            mapping: id(frame.module),
            address: frame.offset,
            lines,
        });
    }
    (locations, functions)
}
