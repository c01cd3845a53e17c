//! The attributes of an exported profile, and the tracepoints that they refer to.

use super::encode::FIELDS;
use crate::attr::{Attr, flag};
use calor_perf_event::abi::event_type::{RAW, TRACEPOINT};
use calor_perf_event::{Catalog, Code, Layout, Rate, sample_type};
use calor_profile::{Event, EventId, Fields, Profile, Sample, Tracepoint, Unit};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// An event has one attribute, unless the profile was merged from kernels that describe its tracepoint
/// differently.
pub(super) struct Events<'a> {
    profile: &'a Profile,
    pub attrs: Vec<Attr>,
    /// By the ids that they have in the file.
    pub tracepoints: BTreeMap<u16, Tracepoint>,
    positions: FxHashMap<(EventId, Option<&'a Tracepoint>), usize>,
}

impl<'a> Events<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (attrs, tracepoints, positions) = Default::default();
        let mut events = Self { profile, attrs, tracepoints, positions };
        let mut kinds: FxHashMap<EventId, Vec<Option<&Tracepoint>>> = FxHashMap::default();
        for sample in profile.samples.iter().filter(|sample| !sample.is_gap()) {
            let tracepoint = raw_fields(profile, sample).map(|(tracepoint, _)| tracepoint);
            if events.positions.insert((sample.event, tracepoint), 0).is_none() {
                kinds.entry(sample.event).or_default().push(tracepoint);
            }
        }
        for (id, event) in profile.events.iter() {
            for tracepoint in kinds.remove(&id).unwrap_or(vec![None]) {
                let mut attr = attr(event, profile);
                if let Some(id) = tracepoint.and_then(|tracepoint| events.add_tracepoint(tracepoint)) {
                    attr.code = Code::new(TRACEPOINT, id.into());
                    attr.rate = Rate::Period(1);
                    attr.layout.sample_type |= sample_type::RAW;
                }
                events.positions.insert((id, tracepoint), events.attrs.len());
                events.attrs.push(attr);
            }
        }
        events
    }

    /// Returns its id in the file: its own, unless another has that.
    fn add_tracepoint(&mut self, tracepoint: &Tracepoint) -> Option<u16> {
        let own = u16::try_from(tracepoint.id()?).ok()?;
        let after_highest = || self.tracepoints.last_key_value()?.0.checked_add(1);
        let id = if self.tracepoints.contains_key(&own) { after_highest()? } else { own };
        let format = tracepoint.format.replacen(&format!("ID: {own}"), &format!("ID: {id}"), 1);
        self.tracepoints.insert(id, Tracepoint { system: tracepoint.system.clone(), format });
        Some(id)
    }

    /// The position of a sample's attribute, and its fields as the file has them.
    pub fn of(&self, sample: &Sample) -> (usize, Vec<u8>) {
        let (tracepoint, bytes) = raw_fields(self.profile, sample).unzip();
        let position = self.positions[&(sample.event, tracepoint)];
        let mut bytes = bytes.unwrap_or_default().to_vec();
        // perf finds the format by the id that the fields start with.
        if let Some(id) = bytes.first_chunk_mut() {
            *id = (self.attrs[position].code.config[0] as u16).to_le_bytes();
        }
        (position, bytes)
    }
}

fn raw_fields<'a>(profile: &'a Profile, sample: &Sample) -> Option<(&'a Tracepoint, &'a [u8])> {
    match &profile.fields[sample.fields?] {
        Fields::Raw { tracepoint, bytes } => Some((tracepoint, bytes)),
        Fields::Printed(_) => None,
    }
}

fn attr(event: &Event, profile: &Profile) -> Attr {
    let known = Catalog::at(std::path::Path::new("/dev/null"), false)
        .parse(&event.name)
        .ok()
        .and_then(|groups| groups.concat().first()?.code());
    Attr {
        code: known.unwrap_or(if event.unit == Unit::Nanoseconds {
            Code::CPU_CLOCK
        } else {
            Code::new(RAW, 0)
        }),
        rate: profile.run.period.map_or(Rate::Frequency(profile.run.frequency.max(1)), Rate::Period),
        layout: Layout { sample_type: FIELDS, trailer: true, ..Layout::default() },
        flags: flag::SAMPLE_ID_ALL,
        stack_bytes: 0,
        ids: Vec::new(),
        name: Some(event.name.clone()),
    }
}
