//! A perf.data file as a profile.

mod feed;
pub(crate) mod files;
mod naming;
mod off_cpu;
mod order;
mod repeats;
pub(crate) mod stack_table;
pub(crate) mod symbols;

use crate::Error;
use crate::attr::{Attr, flag};
use crate::container::{Container, Ids};
use crate::features::Features;
use crate::format::{Cursor, KERNEL, feature, header_of, user};
use calor_binary::{Locator, RunningKernel};
use calor_perf_event::{Code, Rate};
use calor_profile::{Detail, Event, Id, OFF_CPU, Profile, Run, Table, Unit};
use calor_resolve::{JitLogs, Namer, Resolver, Setup};
use calor_unwind::Arch;
use feed::{Feed, Tally};
use files::{Files, is_this_machine};
use naming::Kernel;
use off_cpu::OffCpu;
use order::Order;
use std::collections::HashMap;
use std::io::{Read, Seek};
use std::time::SystemTime;

/// They take 5 GB.
const MAX_SAMPLES: u64 = 100_000_000;

/// Samples are added up this many at a time.
const STOCK: usize = 1024;

/// What helps to find a recording's binaries.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// Where to look for them, beside their own paths and perf's cache.
    pub locator: Locator,
    /// When the file was last written. A binary that is newer cannot be the one that ran.
    pub written_at: Option<SystemTime>,
}

/// Reads a file in either mode, unwinds its stack copies, and names its frames. What is missing from it is
/// said in the profile's notes.
pub fn read(input: impl Read + Seek, surroundings: &Surroundings, detail: Detail) -> Result<Profile, Error> {
    let mut file = Container::open(input)?;
    let (attrs, features) = (file.attrs.clone(), std::mem::take(&mut file.features));
    if let Some(profile) = features.get(feature::CALOR_PROFILE) {
        return Ok(calor_store::Reader::new(profile.0)?.read_all(detail)?);
    }
    let mut own = features.get(feature::CALOR_ACCOUNT);
    if let Some(own) = &mut own {
        let _unused = own.bytes(1);
    }
    let own_run = own.as_ref().map(|own| calor_store::read(own.0)).transpose()?.map(|profile| profile.run);
    let run = own_run.clone().unwrap_or_else(|| describe(&attrs, &features));
    let arch = match &*run.arch {
        "" => Arch::HOST,
        "x86_64" => Some(Arch::X86_64),
        other => ["aarch64", "arm64"].contains(&other).then_some(Arch::Aarch64),
    };
    let (events, positions) = events_of(&attrs, own_run.is_some());
    let is_from_here = is_this_machine(&run.host, &run.kernel);
    let setup = Setup {
        jit_logs: is_from_here.then(|| JitLogs::of_file(surroundings.written_at)),
        waits: events.iter().position(|event| event.name == OFF_CPU).filter(|_| own_run.is_some()),
        sees_kernel: run.kernel_frames,
        kernel_frames: own_run.is_none() || run.kernel_frames,
        ..Setup::new(arch.unwrap_or(Arch::X86_64), events)
    };
    let (tables, build_ids) =
        (symbols::tables(&features), features.build_ids().into_iter().collect::<HashMap<_, _>>());

    let is_running_here =
        build_ids.get(KERNEL).map_or(is_from_here, |id| Some(id) == RunningKernel::build_id().as_ref());
    let off_cpu = OffCpu::of(&features);
    let mut feed = Feed {
        arch: setup.arch,
        own_waits: setup.waits,
        resolver: Resolver::new(
            setup,
            Box::new(Files::new(surroundings, is_from_here, tables.keys().cloned().collect())),
        ),
        attrs: &attrs,
        events: &positions,
        tables: &tables,
        build_ids: &build_ids,
        stack_table: stack_table::StackTable::new(&features),
        unwinds: arch.is_some(),
        keeps_fields: detail == Detail::Samples,
        kernel: Kernel { is_running_here, ..Kernel::default() },
        counters: Default::default(),
        totals: (detail < Detail::Samples && off_cpu.is_none()).then(Default::default),
        off_cpu,
        repeats: Default::default(),
        tally: Tally::default(),
    };
    if let Some(data) = features.get(feature::TRACING_DATA) {
        feed.take_tracing_data(data.0);
    }
    let is_whole = feed_in_order(&mut file, &mut feed)?;

    feed.take_stock(true);
    let (first, last) = feed.tally.times.unwrap_or_default();
    let mut unnamed = feed.resolver.finish();
    // They tell whether a perf map can be of this recording.
    (unnamed.profile.run.start_ns, unnamed.profile.run.duration_ns) = (first, last - first);
    let mut profile = Namer::new(RunningKernel::default).complete(unnamed);
    naming::name_frames(&mut profile, &feed.kernel, &tables);
    if !profile.samples.is_sorted_by_key(|sample| sample.time) {
        profile.samples.sort_by_key(|sample| sample.time);
    }
    profile.run =
        Run { start_ns: first, duration_ns: last - first, finished: file.is_finished && is_whole, ..run };
    account_for(&mut profile, &feed.tally);
    if let Some(off_cpu) = feed.off_cpu {
        off_cpu.add_waits(&mut profile);
    }
    match own {
        Some(own) => _ = calor_store::Reader::new(own.0)?.append_next(&mut profile),
        None => drop_unused_events(&mut profile),
    }
    let total = profile.samples.iter().try_fold(0u64, |total, sample| total.checked_add(sample.weight));
    total.map(|_| detail.apply(profile)).ok_or(calor_store::Error::Overflow.into())
}

/// Without times on all records, their order in the file is the best that there is.
fn feed_in_order(file: &mut Container<impl Read + Seek>, feed: &mut Feed<'_>) -> Result<bool, Error> {
    let (mut order, mut all_ids) = (Order::default(), Ids::default());
    let is_whole = file.for_each_record(|record, position, ids| {
        if all_ids.len() != ids.len() {
            all_ids.clone_from(ids);
        }
        let (Some(position), (kind, _)) = (position, header_of(record)) else {
            feed.tally.unreadable += 1;
            return Ok(());
        };
        let layout = feed.attrs[position].layout;
        let ends_round = match layout.time(record) {
            Ok(time @ 1..) if time != u64::MAX && layout.trailer && kind < user::FIRST => {
                order.push(time, record, position)
            }
            _ => {
                feed.take(record, position, ids);
                kind == user::FINISHED_ROUND
            }
        };
        if ends_round {
            order.end_round(false, |record, position| feed.take(record, position, ids));
        }
        if feed.resolver.samples().len() >= STOCK {
            feed.take_stock(false);
        }
        if feed.tally.samples > MAX_SAMPLES {
            Err(Error::Invalid("it has more samples than the limit of 100 million"))
        } else {
            Ok(())
        }
    })?;
    order.end_round(true, |record, position| feed.take(record, position, &all_ids));
    Ok(is_whole)
}

/// The events, and the position of each attribute's. Two of one name stay apart, except in Calor's own files.
fn events_of(attrs: &[Attr], is_own: bool) -> (Vec<Event>, Vec<u16>) {
    let mut events: Vec<Event> = Vec::new();
    let mut seen = HashMap::<String, (usize, usize)>::new();
    let position = |attr: &Attr| {
        let (first, times) = seen.entry(attr.name()).or_insert((events.len(), 0));
        *times += 1;
        if is_own && *times > 1 {
            return *first as u16;
        }
        let name = if *times == 1 { attr.name() } else { format!("{} ({})", attr.name(), events.len() + 1) };
        let unit = match attr.code.on_any_core() {
            code if code.is_clock() || name == OFF_CPU || name == "offcpu-time" => Unit::Nanoseconds,
            Code::CYCLES => Unit::Cycles,
            _ => Unit::Count,
        };
        let event = Event::new(name, unit);
        events.iter().position(|known| *known == event).unwrap_or_else(|| {
            events.push(event);
            events.len() - 1
        }) as u16
    };
    let positions = attrs.iter().map(position).collect();
    (events, positions)
}

fn describe(attrs: &[Attr], features: &Features) -> Run {
    let meta = features.meta();
    let text = |bit| features.string(bit).unwrap_or_default();
    let mut run = Run {
        command: features.command_line(),
        host: text(feature::HOSTNAME),
        kernel: text(feature::OSRELEASE),
        arch: text(feature::ARCH),
        engine: calor_profile::Source::PerfData,
        kernel_frames: attrs
            .iter()
            .any(|attr| attr.flags & flag::EXCLUDE_KERNEL == 0 && attr.code != Code::DUMMY),
        started_at: meta.get("timestamp").and_then(|seconds| seconds.parse().ok()).unwrap_or(0),
        ..Run::default()
    };
    if run.command.is_empty() {
        run.command.push(
            features
                .get(feature::HIPERF_WORKLOAD)
                .as_mut()
                .and_then(Cursor::string)
                .unwrap_or("perf.data".into()),
        );
    }
    match attrs.iter().find(|attr| attr.code != Code::DUMMY).map(|attr| attr.rate) {
        Some(Rate::Frequency(frequency)) => run.frequency = frequency,
        Some(Rate::Period(period)) => run.period = Some(period),
        None => {}
    }
    run
}

fn account_for(profile: &mut Profile, tally: &Tally) {
    let account = &mut profile.account;
    account.lost_samples = tally.lost[0].max(tally.lost[1]);
    if !profile.run.finished {
        account.note(
            "The file is not whole: its recorder was killed or is still running, or this copy is damaged or cut \
             short. Everything up to that point is shown.",
        );
    }
    if tally.unreadable > 0 {
        account.note(format!(
            "{} records could not be decoded or belong to no event, and are left out.",
            tally.unreadable
        ));
    }
    if tally.throttles > 0 {
        account.note(format!(
            "The kernel throttled the sampling {} times. How many samples that cost is not known.",
            tally.throttles
        ));
    }
}

/// Such as perf's `dummy`. The first stays if none has samples.
fn drop_unused_events(profile: &mut Profile) {
    let mut is_used = vec![false; profile.events.len()];
    profile.samples.iter().for_each(|sample| is_used[sample.event.index()] = true);
    is_used[0] |= profile.samples.is_empty();
    if is_used.contains(&false) {
        let mut kept = Table::default();
        let ids: Vec<_> = profile
            .events
            .values()
            .zip(is_used)
            .map(|(event, is_used)| is_used.then(|| kept.intern(event.clone())))
            .collect();
        for sample in profile.samples.iter_mut().chain(&mut profile.branches) {
            sample.event = ids[sample.event.index()].unwrap_or(sample.event);
        }
        profile.events = kept;
    }
}
