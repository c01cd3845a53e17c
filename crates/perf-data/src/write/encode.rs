//! Records as bytes. Every record that Calor writes ends in its thread, its time, its CPU and an id.

use calor_perf_event::abi::{kind, misc};
use calor_perf_event::{Layout, Mapping, PerfSample, Switch, Task, sample_type::*};
use calor_resolve::Record;

/// What every sample has.
pub(super) const FIELDS: u64 = IDENTIFIER | IP | TID | TIME | CPU | PERIOD | CALLCHAIN;
/// A record's size is a 16-bit number, and a multiple of 8.
const MAX_RECORD: usize = 65_528;
/// Twice what the kernel allows a tracepoint.
const MAX_FIELDS: usize = 16_384;
const MAX_PATH: usize = 4095;

#[derive(Default)]
pub(super) struct Encoder(Vec<u8>);

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

impl Encoder {
    fn words(&mut self, words: &[u64]) {
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }

    fn text(&mut self, text: &[u8], longest: usize) {
        self.0.extend(text.iter().take(longest).map(|&byte| byte.max(1)));
        self.0.resize((self.0.len() + 1).next_multiple_of(8), 0);
    }

    fn begin(&mut self) {
        self.0.clear();
        self.words(&[0]);
    }

    fn end(&mut self, kind: u32, misc: u16) -> &[u8] {
        let header = pair(kind, u32::from(misc) | (self.0.len() as u32) << 16);
        self.0[..8].copy_from_slice(&header.to_le_bytes());
        &self.0
    }

    fn end_with_trailer(&mut self, kind: u32, misc: u16, task: Task, time: u64) -> &[u8] {
        self.words(&[pair(task.pid, task.tid), time, 0, 1]);
        self.end(kind, misc)
    }

    /// A record with nothing but its kind.
    pub fn mark(&mut self, kind: u32) -> &[u8] {
        self.begin();
        self.end(kind, 0)
    }

    /// A stack copy or a chain that does not fit loses its outer end.
    pub fn sample(&mut self, sample: &PerfSample<'_>, id: u64, layout: Layout) -> &[u8] {
        let fields = &sample.fields[..sample.fields.len().min(MAX_FIELDS)];
        let chain = &sample.callchain[..sample.callchain.len().min((MAX_RECORD - 4096 - fields.len()) & !7)];
        self.begin();
        self.words(&[
            id,
            sample.ip,
            pair(sample.task.pid, sample.task.tid),
            sample.time,
            sample.cpu.into(),
            sample.period,
        ]);
        self.words(&[chain.len() as u64 / 8]);
        self.0.extend(chain);
        if layout.sample_type & RAW != 0 {
            // The size counts the padding, with which it and the data fill whole words.
            let size = (4 + fields.len()).next_multiple_of(8) - 4;
            self.0.extend((size as u32).to_le_bytes().iter().chain(fields));
            self.0.resize(self.0.len().next_multiple_of(8), 0);
        }
        if layout.sample_type & BRANCH_STACK != 0 {
            self.words(&[sample.branches.len() as u64 / 24]);
            self.0.extend(&*sample.branches);
        }
        if layout.sample_type & REGS_USER != 0 {
            let has_registers = !sample.registers.is_empty();
            self.words(&[if has_registers { 2 } else { 0 }]);
            self.0.extend(&*sample.registers);
            let room = if has_registers { (MAX_RECORD - 16).saturating_sub(self.0.len()) } else { 0 };
            let stack = &sample.stack[..sample.stack.len().min(room) & !7];
            self.words(&[stack.len() as u64]);
            if !stack.is_empty() {
                self.0.extend(stack);
                self.words(&[stack.len() as u64]);
            }
        }
        self.end(kind::SAMPLE, if sample.in_kernel { misc::KERNEL } else { misc::USER })
    }

    /// A mapping of the kernel belongs to process -1.
    pub fn mapping(&mut self, task: Task, mapping: &Mapping, build_id: Option<&[u8]>, time: u64) -> &[u8] {
        const READ_EXECUTE: u32 = 5;
        const PRIVATE: u32 = 2;
        let build_id = build_id.filter(|id| (1..=20).contains(&id.len()));
        self.begin();
        self.words(&[pair(task.pid, task.tid), mapping.start, mapping.end - mapping.start, mapping.offset]);
        let start = self.0.len();
        match (build_id, &mapping.identity) {
            (Some(id), _) => self.0.extend([id.len() as u8, 0, 0, 0].iter().chain(id)),
            (_, &calor_perf_event::FileIdentity::Inode(inode, generation)) => {
                self.words(&[0, inode, generation])
            }
            _ => {}
        }
        self.0.resize(start + 24, 0);
        self.words(&[pair(READ_EXECUTE, PRIVATE)]);
        self.text(&mapping.path, MAX_PATH);
        let mode = if task.pid == u32::MAX { misc::KERNEL } else { misc::USER };
        self.end_with_trailer(kind::MMAP2, mode | build_id.map_or(0, |_| misc::MMAP_BUILD_ID), task, time)
    }

    /// A name, a fork, an exit or a switch. Empty for anything else.
    pub fn change(&mut self, record: &Record<'_>, time: u64) -> &[u8] {
        self.begin();
        match *record {
            Record::Name { task, ref name, exec } => {
                self.words(&[pair(task.pid, task.tid)]);
                self.text(name.as_bytes(), 255);
                self.end_with_trailer(kind::COMM, if exec { misc::COMM_EXEC } else { 0 }, task, time)
            }
            Record::Fork { task, parent } => {
                self.words(&[pair(task.pid, parent.pid), pair(task.tid, parent.tid), time]);
                self.end_with_trailer(kind::FORK, 0, parent, time)
            }
            Record::Exit(task) => {
                self.words(&[pair(task.pid, task.pid), pair(task.tid, task.tid), time]);
                self.end_with_trailer(kind::EXIT, 0, task, time)
            }
            Record::Switch { task, time, kind } => {
                let misc = match kind {
                    Switch::In => 0,
                    Switch::Blocked => misc::SWITCH_OUT,
                    Switch::Preempted => misc::SWITCH_OUT | misc::SWITCH_OUT_PREEMPT,
                };
                self.end_with_trailer(kind::SWITCH, misc, task, time)
            }
            _ => &[],
        }
    }
}
