//! Decodes records, makes up for what each writer leaves out, and gives them to the resolver.

use super::naming::Kernel;
use super::off_cpu::OffCpu;
use super::repeats::Repeats;
use super::stack_table::StackTable;
use super::symbols::Table;
use crate::attr::{Attr, flag};
use crate::container::Ids;
use crate::convert::to_input;
use crate::format::{Cursor, header_of, user};
use crate::tracing;
use calor_binary::KernelSymbols;
use calor_perf_event::abi::{event_type, kind, misc};
use calor_perf_event::{FileIdentity, Record, Sample, sample_type};
use calor_profile::{NO_CPU, Totals};
use calor_resolve::{Resolver, UserStack};
use calor_unwind::Arch;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, HashMap};

pub(super) struct Feed<'a> {
    pub resolver: Resolver,
    pub arch: Arch,
    /// The event that holds waiting time, in one of Calor's own raw recordings.
    pub own_waits: Option<usize>,
    pub attrs: &'a [Attr],
    /// The event that each attribute's samples are of.
    pub events: &'a [u16],
    pub tables: &'a BTreeMap<String, Table>,
    pub build_ids: &'a HashMap<String, Vec<u8>>,
    pub stack_table: Option<StackTable>,
    /// False for an architecture whose registers mean nothing to the unwinder.
    pub unwinds: bool,
    /// False if only totals are wanted.
    pub keeps_fields: bool,
    pub kernel: Kernel,
    /// The last value of each counter that is read with the samples, by id and thread.
    pub counters: FxHashMap<(u64, u32), u64>,
    /// Where the samples go if they need not be kept one by one.
    pub totals: Option<Totals>,
    /// For another tool's off-CPU recording.
    pub off_cpu: Option<OffCpu>,
    pub repeats: Repeats,
    pub tally: Tally,
}

#[derive(Default)]
pub(super) struct Tally {
    pub samples: u64,
    /// Those of the first and the last.
    pub times: Option<(u64, u64)>,
    pub unreadable: u64,
    pub throttles: u64,
    /// perf tells of the same losses in two ways: as they happen, and at the end.
    pub lost: [u64; 2],
}

impl Tally {
    fn note_time(&mut self, time: u64) {
        let (first, last) = self.times.unwrap_or((u64::MAX, 0));
        self.times = Some((first.min(time - time % 1000), last.max(time)));
    }
}

impl Feed<'_> {
    /// Adds up the samples so far, and at the end gives the sums back to the resolver.
    pub fn take_stock(&mut self, is_last: bool) {
        if is_last {
            self.forget_repeats();
        }
        if let Some(totals) = &mut self.totals {
            self.resolver.samples().drain(..).for_each(|sample| totals.add(sample));
        }
        if let Some(totals) = self.totals.take_if(|_| is_last) {
            *self.resolver.samples() = totals.into_rows();
        }
    }

    /// Takes in the descriptions of tracepoints, from a feature or a record.
    pub fn take_tracing_data(&mut self, bytes: &[u8]) {
        if !self.keeps_fields {
            return;
        }
        let tracepoints = tracing::read(bytes);
        for (attr, &event) in self.attrs.iter().zip(self.events) {
            if attr.code.kind == event_type::TRACEPOINT
                && let Some(tracepoint) = tracepoints.get(&attr.code.config[0])
            {
                self.resolver.add_tracepoint(event, tracepoint.clone());
            }
        }
    }

    fn forget_repeats(&mut self) {
        self.resolver.samples().extend(self.repeats.forget());
    }

    #[inline]
    pub fn take(&mut self, bytes: &[u8], position: usize, ids: &Ids) {
        let (attr, (kind, _)) = (&self.attrs[position], header_of(bytes));
        let in_hand =
            (kind == kind::SAMPLE).then(|| self.repeats.take_in_hand(bytes, &attr.layout, position));
        let Some((time, period)) = in_hand.flatten() else {
            if ![kind::SAMPLE, kind::LOST, user::FINISHED_ROUND].contains(&kind) {
                self.forget_repeats();
            }
            return self.decode(bytes, position, ids);
        };
        let Some(earlier) = self.repeats.earlier() else {
            let before = self.resolver.samples().len();
            self.decode(bytes, position, ids);
            if let [sample] = self.resolver.samples()[before..]
                && self.repeats.remember(sample)
            {
                self.forget_repeats();
            }
            return;
        };
        let weight = period.unwrap_or_else(|| attr.period());
        match earlier.weight.checked_add(weight).filter(|_| self.totals.is_some()) {
            Some(sum) => (earlier.weight, earlier.count) = (sum, earlier.count + 1),
            None => self.resolver.samples().push(calor_profile::Sample {
                time: time - time % 1000,
                weight,
                count: 1,
                ..*earlier
            }),
        }
        self.tally.note_time(time);
        self.tally.samples += 1;
    }

    fn decode(&mut self, bytes: &[u8], position: usize, ids: &Ids) {
        let (attr, (kind, misc)) = (&self.attrs[position], header_of(bytes));
        match attr.layout.decode(bytes) {
            Ok(Record::Sample(sample)) => self.sample(sample, bytes, position, ids),
            Ok(Record::Map { mapping, .. }) if misc & misc::MODE == misc::KERNEL => {
                _ = self.kernel.mappings.insert(mapping.start, mapping)
            }
            Ok(Record::Map { task, mut mapping }) => {
                let path = String::from_utf8_lossy(&mapping.path);
                let table = self.tables.get(&*path);
                let build_id = self
                    .build_ids
                    .get(&*path)
                    .or(table.map(|table| &table.build_id))
                    .filter(|id| !id.is_empty());
                if let (Some(id), FileIdentity::Inode(..) | FileIdentity::Unknown) =
                    (build_id, &mapping.identity)
                {
                    mapping.identity = FileIdentity::BuildId(id.clone());
                }
                // Old kernels gave the vDSO's address for its offset.
                if table.is_some_and(|table| table.bias.is_none()) || path == "[vdso]" {
                    mapping.offset = if path == "[vdso]" { 0 } else { mapping.start };
                }
                self.accept(Record::Map { task, mapping });
            }
            Ok(Record::Lost(count)) => self.tally.lost[0] = self.tally.lost[0].saturating_add(count),
            Ok(Record::Throttle) => self.tally.throttles += 1,
            Ok(Record::Other) if kind == kind::LOST_SAMPLES => {
                self.tally.lost[1] =
                    self.tally.lost[1].saturating_add(Cursor(&bytes[8..]).u64().unwrap_or(0));
            }
            Ok(Record::Other) if [user::TRACING_DATA, user::SIMPLEPERF_TRACING_DATA].contains(&kind) => {
                self.take_tracing_data(bytes)
            }
            Ok(Record::Other) if kind == user::KERNEL_SYMBOLS => {
                self.kernel.listing =
                    Cursor(&bytes[8..]).sized().map(|text| KernelSymbols::parse(text.into()));
            }
            Ok(record) => {
                if let Some(off_cpu) = &mut self.off_cpu {
                    off_cpu.observe(&record, bytes);
                }
                self.accept(record);
            }
            Err(_) => self.tally.unreadable += 1,
        }
    }

    fn accept(&mut self, record: Record<'_>) {
        let is_unreadable =
            matches!(&record, Record::Sample(it) if it.ip == 0 && self.own_waits == Some(it.event.into()));
        let Some(mut input) = to_input(self.arch, record) else { return };
        if is_unreadable && let calor_resolve::Record::Sample(sample) = &mut input {
            sample.user = UserStack::Unreadable;
        }
        self.resolver.accept(&input);
    }

    fn sample(&mut self, mut sample: Sample<'_>, bytes: &[u8], position: usize, ids: &Ids) {
        let attr = &self.attrs[position];
        if let Some(table) = self.stack_table.as_ref().filter(|_| sample.callchain.is_empty()) {
            sample.callchain = table.chain(sample.task.pid, bytes).into();
        }
        // A recorder that has unwound a sample leaves it without registers.
        if !self.unwinds || sample.stack.is_empty() && sample.user_chain().next().is_some() {
            (sample.register_mask, sample.registers) = (0, Default::default());
        }
        sample.event = self.events[position];
        sample.cpu = if attr.layout.sample_type & sample_type::CPU == 0 { NO_CPU } else { sample.cpu };
        self.tally.note_time(sample.time);
        if attr.layout.sample_type & sample_type::PERIOD == 0 {
            sample.period = attr.period();
        }
        let counts = if sample.counts.is_empty() {
            Vec::new()
        } else {
            attr.layout.counts(&sample.counts).unwrap_or_default()
        };
        if counts.iter().all(|count| !ids.contains_key(&count.id)) {
            self.tally.samples += 1;
            self.accept(Record::Sample(sample));
            return;
        }
        // The sample stands for what each counter has gained since the one before.
        for count in counts {
            let thread = if attr.flags & flag::INHERIT != 0 { sample.task.tid } else { 0 };
            let gain = count
                .value
                .saturating_sub(self.counters.insert((count.id, thread), count.value).unwrap_or(0));
            if let Some(&position) = ids.get(&count.id).filter(|_| gain > 0) {
                self.tally.samples += 1;
                self.accept(Record::Sample(Sample {
                    event: self.events[position],
                    period: gain,
                    ..sample.clone()
                }));
            }
        }
    }
}
