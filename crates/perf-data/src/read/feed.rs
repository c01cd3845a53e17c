//! Decodes records, makes up for what each writer leaves out, and gives them to the resolver.

use super::kernel::RecordedKernel;
use super::off_cpu::OffCpu;
use super::order::Batch;
use super::rows::Rows;
use super::stack_table::StackTable;
use super::symbols::EmbeddedSymbols;
use crate::attr::{Attr, flag};
use crate::container::Ids;
use crate::convert::{split_chain, to_input};
use crate::features::Features;
use crate::format::{Cursor, feature, header_of, user};
use crate::tracing;
use calor_binary::KernelSymbols;
use calor_perf_event::abi::{event_type, kind, misc};
use calor_perf_event::{FileIdentity, Mapping, PerfRecord, PerfSample, Task, sample_type};
use calor_profile::{Detail, EventId, Id, NO_CPU};
use calor_resolve::{CallChain, CallChainTables, Resolver, UserStack};
use calor_unwind::Arch;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;

/// What the header and the features say that the records need.
pub(super) struct FileFacts {
    pub attrs: Vec<Attr>,
    /// The event that each attribute's samples are of.
    pub events: Vec<u16>,
    /// `None` for an architecture whose registers mean nothing to the unwinder.
    pub arch: Option<Arch>,
    /// The event that holds waiting time, in one of Calor's own raw recordings.
    pub own_waits: Option<usize>,
    pub symbols: BTreeMap<String, EmbeddedSymbols>,
    pub build_ids: HashMap<String, Vec<u8>>,
}

#[derive(Default)]
pub(super) struct RecordCounts {
    pub samples: u64,
    /// From the first sample to the last.
    pub times: Option<Range<u64>>,
    pub unreadable: u64,
    pub throttles: u64,
    /// By `PERF_RECORD_LOST`.
    pub lost_on_the_way: u64,
    /// By `PERF_RECORD_LOST_SAMPLES`.
    pub lost_in_all: u64,
}

pub(super) struct Feed<'a> {
    pub resolver: Resolver,
    pub rows: Rows,
    pub counts: RecordCounts,
    pub kernel: RecordedKernel,
    /// For another tool's off-CPU recording.
    pub off_cpu: Option<OffCpu>,
    facts: &'a FileFacts,
    stack_table: Option<StackTable>,
    keeps_fields: bool,
    /// The last value of each counter that is read with the samples, by id and thread.
    counters: FxHashMap<(u64, u32), u64>,
    /// For a file whose samples have nothing but call chains.
    chain_tables: Option<CallChainTables>,
    kernel_chain: Vec<u64>,
    user_chain: Vec<u64>,
}

impl<'a> Feed<'a> {
    pub fn new(
        resolver: Resolver,
        facts: &'a FileFacts,
        features: &Features,
        kernel: RecordedKernel,
        detail: Detail,
    ) -> Self {
        use sample_type::{BRANCH_STACK, RAW, REGS_USER};
        let (off_cpu, keeps_fields) = (OffCpu::of(features), detail == Detail::Samples);
        let beyond_chains = REGS_USER | BRANCH_STACK | if keeps_fields { RAW } else { 0 };
        let has_only_chains = facts.attrs.iter().all(|attr| attr.layout.sample_type & beyond_chains == 0)
            && features.get(feature::CALOR_ACCOUNT).is_none();
        let mut feed = Self {
            resolver,
            // Waits are worked out from the time of each sample.
            rows: Rows::new(if off_cpu.is_some() { Detail::Samples } else { detail }),
            counts: RecordCounts::default(),
            kernel,
            off_cpu,
            facts,
            stack_table: StackTable::new(features),
            keeps_fields,
            counters: FxHashMap::default(),
            chain_tables: has_only_chains.then(|| CallChainTables::new(detail > Detail::Functions)),
            kernel_chain: Vec::new(),
            user_chain: Vec::new(),
        };
        if let Some(data) = features.get(feature::TRACING_DATA) {
            feed.take_tracing_data(data.0);
        }
        feed
    }

    pub fn take_batch(&mut self, batch: &Batch) -> io::Result<()> {
        for (bytes, attr) in batch.records() {
            match attr {
                Some(position) => self.take(bytes, position, &batch.ids)?,
                None => self.counts.unreadable += 1,
            }
        }
        Ok(())
    }

    /// Takes in the descriptions of tracepoints, from a feature or a record.
    fn take_tracing_data(&mut self, bytes: &[u8]) {
        if !self.keeps_fields {
            return;
        }
        let tracepoints = tracing::read(bytes);
        for (attr, &event) in self.facts.attrs.iter().zip(&self.facts.events) {
            if attr.code.kind == event_type::TRACEPOINT
                && let Some(tracepoint) = tracepoints.get(&attr.code.config[0])
            {
                self.resolver.add_tracepoint(event, tracepoint.clone());
            }
        }
    }

    #[inline]
    fn take(&mut self, bytes: &[u8], position: usize, ids: &Ids) -> io::Result<()> {
        let (kind, misc) = header_of(bytes);
        match self.facts.attrs[position].layout.decode(bytes) {
            Ok(PerfRecord::Sample(ref mut sample)) => self.sample(sample, bytes, position, ids),
            Ok(PerfRecord::Map { mapping, .. }) if misc & misc::MODE == misc::KERNEL => {
                self.kernel.add_mapping(mapping)?;
            }
            Ok(PerfRecord::Map { task, mapping }) => self.map(task, mapping),
            Ok(PerfRecord::Lost(count)) => {
                self.counts.lost_on_the_way = self.counts.lost_on_the_way.saturating_add(count);
            }
            Ok(PerfRecord::Throttle) => self.counts.throttles += 1,
            Ok(PerfRecord::Other) if kind == kind::LOST_SAMPLES => {
                let count = Cursor(&bytes[8..]).u64().unwrap_or(0);
                self.counts.lost_in_all = self.counts.lost_in_all.saturating_add(count);
            }
            Ok(PerfRecord::Other) if [user::TRACING_DATA, user::SIMPLEPERF_TRACING_DATA].contains(&kind) => {
                self.take_tracing_data(bytes);
            }
            Ok(PerfRecord::Other) if kind == user::KERNEL_SYMBOLS => {
                self.kernel.listing =
                    Cursor(&bytes[8..]).sized().map(|text| KernelSymbols::parse(text.into()));
            }
            Ok(record) => {
                if let Some(off_cpu) = &mut self.off_cpu {
                    off_cpu.observe(&record, bytes);
                }
                self.accept(record);
            }
            Err(_) => self.counts.unreadable += 1,
        }
        Ok(())
    }

    fn map(&mut self, task: Task, mut mapping: Mapping) {
        let path = String::from_utf8_lossy(&mapping.path);
        let symbols = self.facts.symbols.get(&*path);
        let build_id = self.facts.build_ids.get(&*path).or(symbols.map(|symbols| &symbols.build_id));
        if let Some(id) = build_id.filter(|id| !id.is_empty())
            && matches!(mapping.identity, FileIdentity::Inode(..) | FileIdentity::Unknown)
        {
            mapping.identity = FileIdentity::BuildId(id.clone());
        }
        if path == "[vdso]" {
            // Old kernels gave the vDSO's address for its offset.
            mapping.offset = 0;
        } else if symbols.is_some_and(|symbols| symbols.bias.is_none()) {
            mapping.offset = mapping.start;
        }
        self.accept(PerfRecord::Map { task, mapping });
        // A jitdump says what was at an address at each moment, so samples there cannot be added up yet.
        if self.resolver.has_jitdump() {
            self.rows.stop_adding_up();
        }
    }

    fn accept(&mut self, record: PerfRecord<'_>) {
        let is_unreadable = matches!(&record, PerfRecord::Sample(it) if it.ip == 0 && self.facts.own_waits == Some(it.event.into()));
        let Some(mut input) = to_input(self.facts.arch.unwrap_or(Arch::X86_64), record) else { return };
        if is_unreadable && let calor_resolve::Record::Sample(sample) = &mut input {
            sample.user = UserStack::Unreadable;
        }
        self.resolver.accept(&input);
        for sample in self.resolver.drain_samples() {
            self.rows.add(sample);
        }
    }

    #[inline]
    fn sample(&mut self, sample: &mut PerfSample<'_>, bytes: &[u8], position: usize, ids: &Ids) {
        let attr = &self.facts.attrs[position];
        if let Some(table) = self.stack_table.as_ref().filter(|_| sample.callchain.is_empty()) {
            sample.callchain = table.chain(sample.task.pid, bytes).into();
        }
        // A recorder that has unwound a sample leaves it without registers.
        if sample.register_mask != 0
            && (self.facts.arch.is_none() || sample.stack.is_empty() && sample.user_chain().next().is_some())
        {
            (sample.register_mask, sample.registers) = (0, Default::default());
        }
        sample.event = self.facts.events[position];
        if attr.layout.sample_type & sample_type::CPU == 0 {
            sample.cpu = NO_CPU;
        }
        if attr.layout.sample_type & sample_type::PERIOD == 0 {
            sample.period = attr.period();
        }
        let start = whole_microseconds(sample.time);
        let times = self.counts.times.get_or_insert(start..sample.time);
        *times = times.start.min(start)..times.end.max(sample.time);

        let counts =
            if sample.counts.is_empty() { Ok(Vec::new()) } else { attr.layout.counts(&sample.counts) };
        let counts = counts.unwrap_or_default();
        if counts.iter().all(|count| !ids.contains_key(&count.id)) {
            return self.add_sample(sample);
        }
        // The sample stands for what each counter has gained since the one before.
        for count in counts {
            let thread = if attr.flags & flag::INHERIT != 0 { sample.task.tid } else { 0 };
            let before = self.counters.insert((count.id, thread), count.value).unwrap_or(0);
            if let Some(&position) = ids.get(&count.id).filter(|_| count.value > before) {
                (sample.event, sample.period) = (self.facts.events[position], count.value - before);
                self.add_sample(sample);
            }
        }
    }

    #[inline]
    fn add_sample(&mut self, sample: &PerfSample<'_>) {
        self.counts.samples += 1;
        let Some(tables) = &mut self.chain_tables else {
            return self.accept(PerfRecord::Sample(sample.clone()));
        };
        let end = split_chain(sample, &mut self.kernel_chain, &mut self.user_chain);
        let chain = CallChain { task: sample.task, kernel: &self.kernel_chain, user: &self.user_chain, end };
        let mut kernel_function = |address| self.kernel.representative(address, &self.facts.symbols);
        let Some(found) = self.resolver.intern_call_chain(tables, &chain, &mut kernel_function) else {
            return;
        };
        let row = calor_profile::Sample {
            time: whole_microseconds(sample.time),
            weight: sample.period,
            event: EventId::at(sample.event.into()),
            thread: found.thread,
            stack: found.stack,
            cpu: sample.cpu,
            count: 1,
            joined: 0,
            fields: None,
            end: found.end,
        };
        if found.needs_jit_log {
            self.rows.add(row);
        } else {
            self.rows.add_for_any_process(self.resolver.threads(), row);
        }
    }
}

/// A profile keeps times no finer than this.
fn whole_microseconds(time: u64) -> u64 {
    time - time % 1000
}
