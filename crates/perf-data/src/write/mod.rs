//! A profile as a perf.data file with call chains.
//!
//! A profile knows files and offsets, not addresses. So each binary is given an address, the same in every
//! process. A frame with no binary behind it gets a mapping of its own, which is named after its function.

mod encode;
mod events;
mod file;
mod journal;
mod kernel;

pub use journal::{Description, Journal};

use crate::format::{KERNEL, feature, user};
use crate::tracing;
use calor_perf_event::{FileIdentity, Mapping, PerfSample, Task, context};
use calor_profile::{FrameId, Id, ModuleKind, NO_CPU, Profile};
use encode::Encoder;
use events::Events;
use file::{Envelope, KERNEL_TASK};
use kernel::KernelLayout;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::{self, Write};

const PAGE: u64 = 4096;
/// An offset past this is an address of code that has no file.
const MAX_FILE_SIZE: u64 = 1 << 36;
const SAMPLES_A_ROUND: usize = 4096;

/// Writes a file that Linux perf reads. It also holds the profile itself, from which Calor reads back what
/// the records have no place for: names, inlined functions, branches, and weight without samples.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let kernel = KernelLayout::of(profile);
    let layout = Addresses::new(profile, &kernel);
    let events = Events::new(profile);
    let mut envelope = Envelope { attrs: events.attrs.clone(), features: Default::default() };
    if !events.tracepoints.is_empty() {
        envelope.features.insert(feature::TRACING_DATA, tracing::write(events.tracepoints.values()));
    }
    let files = profile
        .modules
        .values()
        .filter_map(|module| Some((&*module.path, hex::decode(&module.build_id).ok()?)));
    envelope.describe(&profile.run, files.chain([(KERNEL, kernel.build_id)]));
    envelope.features.insert(feature::CALOR_PROFILE, calor_store::write(Vec::new(), profile)?);

    // The header has the size of the data, and the output may be a pipe.
    let mut size = 0;
    records(profile, &events, &layout, &kernel.mapping, &mut |bytes| {
        size += bytes.len() as u64;
        Ok(())
    })?;
    let head = envelope.head(size);
    out.write_all(&head)?;
    records(profile, &events, &layout, &kernel.mapping, &mut |bytes| out.write_all(bytes))?;
    out.write_all(&envelope.tail(head.len() as u64 + size))
}

struct Addresses {
    /// With the build ids of their files.
    mappings: Vec<(Mapping, Vec<u8>)>,
    /// For each frame, its address and its mapping. The kernel's have none.
    frames: Vec<(u64, Option<usize>)>,
}

impl Addresses {
    fn new(profile: &Profile, kernel: &KernelLayout) -> Self {
        let mut sizes = vec![0; profile.modules.len()];
        for frame in profile.frames.values() {
            sizes[frame.module.index()] = frame.offset.max(sizes[frame.module.index()]);
        }
        let (mut mappings, mut known, mut next) = (Vec::new(), FxHashMap::default(), 1 << 32);
        let place = |(id, frame): (FrameId, &calor_profile::Frame)| {
            let (module, size) = (&profile.modules[frame.module], sizes[frame.module.index()]);
            if let Some(&address) = kernel.addresses.get(&id) {
                return (address, None);
            }
            let is_file = matches!(module.kind, ModuleKind::Program | ModuleKind::Library)
                && size < MAX_FILE_SIZE
                && (!module.segments.is_empty() || !module.build_id.is_empty());
            let function = frame.locations.last().map(|at| at.function).filter(|_| !is_file);
            let position = *known.entry((frame.module, function)).or_insert_with(|| {
                let name = function.map(|function| {
                    format!("[{}]", profile.functions[function].name.trim_matches(['[', ']']))
                });
                let (start, end) =
                    (next, next + if is_file { size.next_multiple_of(PAGE) } else { 0 } + 2 * PAGE);
                let build_id = hex::decode(&module.build_id).ok().filter(|_| is_file).unwrap_or_default();
                let path = name.unwrap_or_else(|| module.path.clone()).into();
                mappings.push((
                    Mapping { start, end, offset: 0, path, identity: FileIdentity::Unknown },
                    build_id,
                ));
                next = end;
                mappings.len() - 1
            });
            (mappings[position].0.start + if is_file { frame.offset } else { 0 }, Some(position))
        };
        let frames = profile.frames.iter().map(place).collect();
        Self { mappings, frames }
    }
}

fn records(
    profile: &Profile,
    events: &Events<'_>,
    layout: &Addresses,
    kernel: &Mapping,
    put: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut samples: Vec<_> = profile.samples.iter().filter(|sample| !sample.is_gap()).collect();
    samples.sort_by_key(|sample| sample.time);
    let (mut encoder, mut chain) = (Encoder::default(), Vec::new());
    let (mut names, mut mapped) = (FxHashMap::default(), FxHashSet::default());
    put(encoder.mapping(KERNEL_TASK, kernel, None, 0))?;
    for (number, sample) in samples.into_iter().enumerate() {
        let (thread, time) = (&profile.threads[sample.thread], sample.time);
        let task = Task { pid: thread.pid, tid: thread.tid };
        let leader = (task.tid != task.pid && !names.contains_key(&task.pid))
            .then_some((Task { tid: task.pid, ..task }, &thread.process));
        for (task, name) in leader.into_iter().chain([(task, &thread.name)]) {
            if names.insert(task.tid, name) != Some(name) {
                put(encoder
                    .change(&calor_resolve::Record::Name { task, name: name.clone(), exec: false }, time))?;
            }
        }
        chain.clear();
        let (mut mode, mut leaf) = (0, None);
        for frame in profile.walk(sample.stack) {
            let (address, mapping) = layout.frames[frame.index()];
            if let Some((mapping, build_id)) =
                mapping.filter(|&it| mapped.insert((task.pid, it))).map(|it| &layout.mappings[it])
            {
                put(encoder.mapping(task, mapping, Some(build_id), time))?;
            }
            let mark = if mapping.is_some() { context::USER } else { context::KERNEL };
            // The first address after a mark is an instruction, and the others are return addresses.
            if std::mem::replace(&mut mode, mark) != mark {
                chain.extend([mark, address].map(u64::to_le_bytes).as_flattened());
            } else {
                chain.extend(address.wrapping_add(1).to_le_bytes());
            }
            leaf.get_or_insert((address, mapping.is_none()));
        }
        let (ip, in_kernel) = leaf.unwrap_or_default();
        let (position, fields) = events.of(sample);
        let raw = PerfSample {
            task,
            time,
            cpu: if sample.cpu == NO_CPU { 0 } else { sample.cpu },
            ip,
            in_kernel,
            period: sample.weight,
            callchain: chain[..].into(),
            fields: fields.into(),
            ..PerfSample::default()
        };
        put(encoder.sample(&raw, position as u64 + 1, events.attrs[position].layout))?;
        if (number + 1) % SAMPLES_A_ROUND == 0 {
            put(encoder.mark(user::FINISHED_ROUND))?;
        }
    }
    Ok(())
}
