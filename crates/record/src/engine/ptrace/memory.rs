//! A traced process's address space. Nothing reports changes to it, so `/proc` is read again when there
//! may have been one.

use crate::pipeline::Pipeline;
use crate::proc::{self, Area};
use crate::system::{now, read_memory};
use calor_perf_event::Task;
use calor_resolve::Record;

/// A stack is copied whole if its mapping ends within this many bytes.
const WHOLE_STACK: u64 = 2 << 20;
/// Otherwise, as with stacks that lie in a heap, this much is copied, and the rest is joined.
const PART_OF_STACK: u64 = 64 << 10;
/// Reading the list may take one part in this many of the time.
const THRIFT: u64 = 20;

#[derive(Default)]
pub(super) struct Space {
    areas: Vec<Area>,
    /// New code cannot run without a page fault.
    pub has_faulted: bool,
    next_reading: u64,
}

impl Space {
    fn area_of(&self, address: u64) -> Option<&Area> {
        let area = self.areas.get(self.areas.partition_point(|area| area.mapping.end <= address))?;
        (area.mapping.start <= address).then_some(area)
    }

    /// Tells the pipeline of new code, for a thread that is stopped at `pc` and `sp`.
    pub fn update(&mut self, task: Task, pc: u64, sp: u64, pipeline: &mut Pipeline) {
        let start = now();
        let known = self.area_of(pc).is_some_and(|area| area.executable) && self.area_of(sp).is_some();
        if known && !(self.has_faulted && start >= self.next_reading) {
            return;
        }
        let areas = proc::areas(task).unwrap_or_default();
        for area in
            areas.iter().filter(|&area| area.executable && self.area_of(area.mapping.start) != Some(area))
        {
            pipeline.push(Record::Map { task, mapping: area.mapping.clone() });
        }
        *self = Self { areas, has_faulted: false, next_reading: start + (now() - start) * THRIFT };
    }

    /// Up to `most` bytes of the stack from `sp` up, read into `buffer`.
    pub fn copy_stack<'a>(&self, task: Task, sp: u64, most: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let to_end = self.area_of(sp).map(|area| area.mapping.end - sp).filter(|&len| len <= WHOLE_STACK);
        let len = most.min(to_end.unwrap_or(PART_OF_STACK) as usize);
        buffer.resize(buffer.len().max(len), 0);
        let read = read_memory(task, sp, &mut buffer[..len]);
        &buffer[..read]
    }
}
