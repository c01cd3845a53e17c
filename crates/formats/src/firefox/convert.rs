//! The frames, stacks and samples that both formats come down to, into a profile.

use super::{Meta, ThreadInfo};
use crate::builder::{Builder, sample};
use crate::error::check_limit;
use crate::json_values::row;
use crate::limits::{MAX_NAMES, MAX_ROWS};
use crate::weights::{Measure, WeightConverter};
use crate::{Detail, Error};
use calor_profile::{
    Category, EventId, Location, MAX_STACK_DEPTH, Profile, Sample, StackId, StackNode, ThreadId,
};
use serde_json::Value;

/// A row of the table of frames.
pub(super) struct Frame {
    pub location: Location,
    pub tag: Option<Category>,
    /// Whether it was inlined into the frame above it.
    pub is_inlined: bool,
}

/// A row of the table of stacks, once it is in the profile.
#[derive(Clone, Copy)]
pub(super) struct Stack {
    id: StackId,
    depth: usize,
}

/// Where the samples of one table go.
#[derive(Clone, Copy)]
pub(super) struct SampleTarget {
    pub event: EventId,
    pub measure: Measure,
    pub thread: ThreadId,
}

pub(super) struct Converter {
    pub builder: Builder,
    weights: WeightConverter,
    /// A profile of a file's size has offsets where others have times.
    has_times: bool,
    /// Whether Calor wrote the file, so that its functions have their final names.
    pub is_own_export: bool,
    threads: u32,
}

impl Converter {
    pub fn new(meta: &Meta, detail: Detail) -> Self {
        let mut builder = Builder::new("firefox", detail);
        builder.profile.run.started_at = (meta.start_ms() / 1e3) as u64;
        let has_times = meta.sample_units.as_ref().is_none_or(|units| units.time.as_deref() != Some("bytes"));
        Self {
            builder,
            weights: WeightConverter::default(),
            has_times,
            is_own_export: meta.calor_event.is_some(),
            threads: 0,
        }
    }

    /// A thread that has no id gets its position in the file.
    pub fn thread(&mut self, info: ThreadInfo) -> Result<ThreadId, Error> {
        self.threads += 1;
        check_limit(self.threads as usize, MAX_NAMES, "threads")?;
        let (pid, tid) = (id(info.pid).unwrap_or(0), id(info.tid).unwrap_or(self.threads));
        Ok(self.builder.thread(pid, tid, info.name.unwrap_or_default(), info.process.unwrap_or_default()))
    }

    /// Adds a row to `stacks`. Its caller is always an earlier row.
    pub fn push_stack(
        &mut self,
        stacks: &mut Vec<Stack>,
        caller: Option<usize>,
        frame: &Frame,
    ) -> Result<(), Error> {
        let caller = match caller {
            Some(index) if index >= stacks.len() => {
                return Err(Error::Invalid(format!(
                    "stack {} comes before its caller, {index}",
                    stacks.len()
                )));
            }
            Some(index) => Some(stacks[index]),
            None => None,
        };
        let (node, depth) = match caller {
            Some(outer) if frame.is_inlined => {
                let node = self.builder.profile.stacks[outer.id];
                let machine = &self.builder.profile.frames[node.frame];
                let (locations, tag) = ([&machine.locations[..], &[frame.location]].concat(), machine.tag);
                let frame = self.builder.tagged_frame(&locations, frame.tag.or(tag))?;
                (StackNode { frame, ..node }, outer.depth)
            }
            _ => {
                let frame = self.builder.tagged_frame(&[frame.location], frame.tag)?;
                (StackNode { caller: caller.map(|it| it.id), frame }, caller.map_or(1, |it| it.depth + 1))
            }
        };
        check_limit(depth, MAX_STACK_DEPTH, "frames in a stack")?;
        stacks.push(Stack { id: self.builder.profile.stacks.intern(node), depth });
        check_limit(self.builder.profile.stacks.len(), MAX_ROWS, "frames in all stacks")
    }

    /// The stack that a sample refers to. It may have none.
    pub fn stack(&mut self, stacks: &[Stack], index: Option<usize>) -> Result<StackId, Error> {
        match index {
            Some(index) => Ok(row(stacks, index, "stack")?.id),
            None => self.builder.stack(std::iter::empty()),
        }
    }

    pub fn add(
        &mut self,
        target: SampleTarget,
        stack: StackId,
        milliseconds: f64,
        weight: f64,
    ) -> Result<(), Error> {
        let time = if self.has_times { (milliseconds * 1e6).round() as u64 } else { 0 };
        let sample = Sample { time, ..sample(target.event, target.thread, stack, 0) };
        self.weights.add(&mut self.builder, sample, weight, target.measure)
    }

    pub fn finish(mut self) -> Result<Profile, Error> {
        self.weights.finish(&mut self.builder)?;
        Ok(self.builder.finish())
    }
}

/// An id is a number or a string. samply writes `"7.1"` for the second thread that had the id 7.
fn id(value: &Value) -> Option<u32> {
    match value {
        Value::Number(number) => (number.as_f64()? as i64).try_into().ok(),
        Value::String(text) => text.split('.').next()?.parse().ok(),
        _ => None,
    }
}

/// The address in the name of a function that has not been symbolicated.
pub(super) fn address(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix("0x")?, 16).ok()
}
