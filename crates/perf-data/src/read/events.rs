//! The events and the run that a file's attributes and features describe.

use crate::attr::{Attr, flag};
use crate::features::Features;
use crate::format::{Cursor, feature};
use calor_perf_event::{Code, Rate};
use calor_profile::{Event, Id, OFF_CPU, Profile, Run, Source, Table, Unit};
use std::collections::HashMap;

/// The events of a file, and for each attribute the position of its event.
pub(super) struct FileEvents {
    pub events: Vec<Event>,
    pub positions: Vec<u16>,
}

/// Two attributes of one name stay apart, except in Calor's own files.
pub(super) fn events_of(attrs: &[Attr], is_own: bool) -> FileEvents {
    let (mut events, mut positions) = (Vec::<Event>::new(), Vec::new());
    let mut first_by_name = HashMap::new();
    for attr in attrs {
        let mut name = attr.name();
        match first_by_name.get(&name) {
            Some(&first) if is_own => {
                positions.push(first);
                continue;
            }
            Some(_) => name = format!("{name} ({})", events.len() + 1),
            None => _ = first_by_name.insert(name.clone(), events.len() as u16),
        }
        let unit = match attr.code.on_any_core() {
            // The second name is perf's, for `perf record --off-cpu`.
            code if code.is_clock() || name == OFF_CPU || name == "offcpu-time" => Unit::Nanoseconds,
            Code::CYCLES => Unit::Cycles,
            _ => Unit::Count,
        };
        let event = Event::new(name, unit);
        let position = events.iter().position(|known| *known == event).unwrap_or(events.len());
        if position == events.len() {
            events.push(event);
        }
        positions.push(position as u16);
    }
    FileEvents { events, positions }
}

pub(super) fn run_of(attrs: &[Attr], features: &Features) -> Run {
    let text = |bit| features.string(bit).unwrap_or_default();
    let sampled = || attrs.iter().filter(|attr| attr.code != Code::DUMMY);
    let mut run = Run {
        command: features.command_line(),
        host: text(feature::HOSTNAME),
        kernel: text(feature::OSRELEASE),
        arch: text(feature::ARCH),
        engine: Source::PerfData,
        kernel_frames: sampled().any(|attr| attr.flags & flag::EXCLUDE_KERNEL == 0),
        started_at: features.meta().get("timestamp").and_then(|seconds| seconds.parse().ok()).unwrap_or(0),
        ..Run::default()
    };
    if run.command.is_empty() {
        let workload = features.get(feature::HIPERF_WORKLOAD).as_mut().and_then(Cursor::string);
        run.command.push(workload.unwrap_or("perf.data".into()));
    }
    match sampled().next().map(|attr| attr.rate) {
        Some(Rate::Frequency(frequency)) => run.frequency = frequency,
        Some(Rate::Period(period)) => run.period = Some(period),
        None => {}
    }
    run
}

/// Drops the events without samples, such as perf's `dummy`. The first stays if none has any.
pub(super) fn drop_unused_events(profile: &mut Profile) {
    let mut is_used = vec![false; profile.events.len()];
    for sample in &profile.samples {
        is_used[sample.event.index()] = true;
    }
    is_used[0] |= profile.samples.is_empty();
    if !is_used.contains(&false) {
        return;
    }
    let (mut kept, mut ids) = (Table::default(), Vec::new());
    for (id, event) in profile.events.iter() {
        ids.push(if is_used[id.index()] { kept.intern(event.clone()) } else { id });
    }
    for sample in profile.samples.iter_mut().chain(&mut profile.branches) {
        sample.event = ids[sample.event.index()];
    }
    profile.events = kept;
}
