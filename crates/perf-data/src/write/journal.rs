//! Writes records as they come, with registers and stack bytes, to be unwound later.

use super::encode::{Encoder, FIELDS};
use super::file::{Envelope, KERNEL_TASK, kernel_mapping};
use crate::attr::{Attr, flag};
use crate::convert::sample_from_input;
use crate::format::{KERNEL, feature, user};
use crate::tracing;
use calor_binary::RunningKernel;
use calor_perf_event::{Code, Layout, Rate, sample_type};
use calor_profile::Profile;
use calor_resolve::{Record, Setup};
use calor_unwind::Arch;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

/// What the kernel was asked to sample.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// The event's type and configuration.
    pub code: Code,
    /// Its frequency or period.
    pub rate: Rate,
    /// The `branch_sample_type`, or 0.
    pub branches: u64,
}

/// A perf.data file in the making. One that is never finished still has its samples.
pub struct Journal {
    out: BufWriter<File>,
    envelope: Envelope,
    encoder: Encoder,
    arch: Arch,
    head_size: u64,
    data_size: u64,
    /// Records that have no time of their own get that of the last that had.
    time: u64,
}

impl Journal {
    /// `descriptions` are those of the events of `setup`, other than waiting time.
    pub fn new(file: File, setup: &Setup, descriptions: &[Description]) -> io::Result<Self> {
        let attr = |name: &str, Description { code, rate, branches }, registers| Attr {
            code,
            rate,
            layout: Layout {
                sample_type: FIELDS
                    | sample_type::REGS_USER
                    | sample_type::STACK_USER
                    | if branches == 0 { 0 } else { sample_type::BRANCH_STACK },
                read_format: 0,
                registers,
                branches,
                trailer: true,
            },
            flags: flag::SAMPLE_ID_ALL
                | flag::EXCLUDE_CALLCHAIN_USER
                | if setup.sees_kernel { 0 } else { flag::EXCLUDE_KERNEL },
            stack_bytes: 65_528,
            ids: Vec::new(),
            name: Some(name.into()),
        };
        let events = setup
            .events
            .iter()
            .zip(descriptions)
            .map(|(event, &it)| attr(&event.name, it, setup.arch.perf_mask()));
        // A wait's stack comes from the kernel with all registers, or from /proc with only two.
        let switch = Description { code: Code::CONTEXT_SWITCHES, rate: Rate::Period(1), branches: 0 };
        let masks = [setup.arch.perf_mask(), setup.arch.perf_mask_of_sp_and_pc()];
        let waits = setup
            .waits
            .into_iter()
            .flat_map(|event| masks.map(|mask| attr(&setup.events[event].name, switch, mask)));
        let mut envelope = Envelope { attrs: events.chain(waits).collect(), features: Default::default() };
        for &event in setup.tracepoints.keys() {
            envelope.attrs[usize::from(event)].layout.sample_type |= sample_type::RAW;
        }
        if !setup.tracepoints.is_empty() {
            let tracepoints = setup.tracepoints.values().map(|tracepoint| &**tracepoint);
            envelope.features.insert(feature::TRACING_DATA, tracing::write(tracepoints));
        }

        let (mut out, head) = (BufWriter::with_capacity(1 << 18, file), envelope.head(0));
        out.write_all(&head)?;
        let mut journal = Self {
            out,
            envelope,
            encoder: Encoder::default(),
            arch: setup.arch,
            head_size: head.len() as u64,
            data_size: 0,
            time: 0,
        };
        let mapping = kernel_mapping(setup.sees_kernel.then(RunningKernel::load).as_ref());
        journal.write(&Record::Map { task: KERNEL_TASK, mapping, seen_at: None }, None)?;
        Ok(journal)
    }

    /// Appends a record. `build_id` is that of a mapping's file.
    pub fn write(&mut self, record: &Record<'_>, build_id: Option<&[u8]>) -> io::Result<()> {
        let bytes = match record {
            Record::Sample(sample) => {
                let sample = &sample_from_input(self.arch, sample);
                self.time = self.time.max(sample.time);
                let first = usize::from(sample.event);
                let is_from_proc = sample.register_mask != 0
                    && sample.register_mask != self.envelope.attrs[first].layout.registers;
                let position = first + usize::from(is_from_proc);
                self.encoder.sample(sample, position as u64 + 1, self.envelope.attrs[position].layout)
            }
            Record::Map { task, mapping, .. } => self.encoder.mapping(*task, mapping, build_id, self.time),
            _ => {
                if let Record::Switch { time, .. } = record {
                    self.time = self.time.max(*time);
                }
                self.encoder.change(record, self.time)
            }
        };
        self.data_size += bytes.len() as u64;
        self.out.write_all(bytes)
    }

    /// Hands what has been written to the system.
    pub fn end_round(&mut self) -> io::Result<()> {
        self.data_size += 8;
        self.out.write_all(self.encoder.mark(user::FINISHED_ROUND))?;
        self.out.flush()
    }

    /// The size of the file so far.
    pub fn size(&self) -> u64 {
        self.head_size + self.data_size
    }

    /// Completes the file with the run, the account and the gaps of `last`.
    pub fn finish(mut self, last: &Profile) -> io::Result<()> {
        let account = Profile { samples: Vec::new(), branches: Vec::new(), ..last.clone() };
        self.envelope.features.insert(feature::CALOR_ACCOUNT, calor_store::write(vec![0], &account)?);
        self.envelope.describe(&last.run, RunningKernel::build_id().map(|id| (KERNEL, id)).into_iter());
        self.out.write_all(&self.envelope.tail(self.size()))?;
        self.out.rewind()?;
        self.out.write_all(&self.envelope.head(self.data_size))?;
        self.out.flush()
    }
}
