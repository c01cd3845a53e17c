//! The user frames of one sample: a walk in the kernel's copy, and a join where that ends early.

use crate::code::{CodeId, Place};
use crate::join::{Joiner, SHORT_COPY};
use crate::walk::{Cursor, Link, Walker};
use crate::{Processes, Unwinding, hidden, live};
use calor_perf_event::Sample;
use calor_profile::StackEnd;
use calor_unwind::{Registers, StackCopy};

/// How much the outer frames of deep stacks have been changing, which tells an engine how to sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Steadiness {
    /// How many deep stacks in a row a copy of [`SHORT_COPY`] bytes would have been enough for.
    pub streak: u64,
    /// The time of the last sample whose outer frames were past the copy, and new or unknown. The sooner
    /// such samples arrive, the more of them can be completed.
    pub last_doubtful_join: u64,
}

pub(crate) struct UserStack<'a> {
    pub walker: Walker<'a>,
    pub joiner: &'a mut Joiner,
    pub unwinding: Unwinding,
    /// Where the frames go, from the inside out.
    pub links: &'a mut Vec<Link>,
}

impl UserStack<'_> {
    fn registers(&self, sample: &Sample<'_>) -> Registers {
        self.walker.codes.arch.perf_registers(sample.register_mask, &sample.registers)
    }

    /// Whether a sample after `execve` still has the registers of the old program.
    pub fn predates_program(&self, sample: &Sample<'_>) -> bool {
        let pc = match sample.user_chain().next() {
            _ if !sample.in_kernel => return false,
            None if sample.stack.is_empty() => return sample.register_mask != 0,
            pc => pc.unwrap_or_else(|| self.registers(sample).pc),
        };
        self.walker.space.region_of(pc).is_none()
    }

    /// Takes the callers that the sample lists, if any, or else its own instruction.
    fn take_as_given(&mut self, sample: &Sample<'_>) {
        let space = self.walker.space;
        let link = |address| Link::alone(space.place_of(address).unwrap_or(Place::only(CodeId::UNMAPPED)));
        let mut chain = sample.user_chain();
        // A precise event's instruction is a little earlier than the first in the chain.
        let leaf = (!sample.in_kernel).then_some(sample.ip).or(chain.next());
        self.links.extend(leaf.into_iter().chain(chain.map(|address| address.wrapping_sub(1))).map(link));
        // Code without frame pointers ends the kernel's walk with words that are no addresses.
        let known = self.links.iter().rposition(|link| link.place.code != CodeId::UNMAPPED);
        self.links.truncate(known.map_or(1, |last| last + 1));
    }

    /// Returns why the stack ends, and how many of its frames were joined on.
    pub fn unwind(
        &mut self,
        sample: &Sample<'_>,
        system: &dyn Processes,
        steadiness: &mut Steadiness,
    ) -> (StackEnd, usize) {
        let arch = self.walker.codes.arch;
        let mut cursor = Cursor::new(self.registers(sample));
        let start = cursor.registers.get(arch.sp()).filter(|_| self.unwinding != Unwinding::Off);
        let Some(start) = start else {
            self.take_as_given(sample);
            let end = match sample.register_mask {
                _ if sample.user_chain().next().is_some() => StackEnd::Unchecked,
                _ if sample.kernel_only => StackEnd::Root,
                1.. if sample.registers.is_empty() => StackEnd::NoRegisters,
                0 if !sample.callchain.is_empty() => StackEnd::Unchecked,
                _ => StackEnd::LeafOnly,
            };
            return (end, 0);
        };
        let mut copy = StackCopy { start, bytes: &sample.stack };
        self.warm(copy);
        let mut end = self.walker.walk(&mut cursor, &mut copy, self.links);
        if end == StackEnd::NoUnwindInfo && sample.register_mask == arch.perf_mask_of_sp_and_pc() {
            end = hidden::walk_on(&mut self.walker, &mut cursor, &mut copy, self.links);
        }
        match end {
            StackEnd::Root => {
                let streak = steadiness.streak + u64::from(sample.stack.len() > 2 * SHORT_COPY);
                steadiness.streak = if self.joiner.saw_whole(self.links, sample.time) { streak } else { 0 };
                (StackEnd::Root, 0)
            }
            StackEnd::CopyEnded if sample.shortened => (StackEnd::Pressure, 0),
            StackEnd::CopyEnded if self.unwinding == Unwinding::Joined => {
                let function = self.walker.function_key(&cursor, self.links);
                let read_live =
                    |known: [&[Link]; 2]| live::callers(system, sample, &mut self.walker, cursor, known);
                let result = self.joiner.join(self.links, sample.time, function, read_live);
                *steadiness = match result {
                    Ok((_, true)) => Steadiness { streak: steadiness.streak + 1, ..*steadiness },
                    _ => Steadiness { streak: 0, last_doubtful_join: sample.time },
                };
                result.map_or_else(|end| (end, 0), |(joined, _)| (StackEnd::Root, joined))
            }
            end => (end, 0),
        }
    }

    /// The copy was written by another CPU, so each frame of the walk would wait for memory in turn. Most
    /// are where they were last time, and loads that do not depend on each other wait together.
    fn warm(&self, copy: StackCopy<'_>) {
        let below = self.joiner.recent_frames().skip_while(|&sp| sp <= copy.start);
        let bytes =
            below.map_while(|sp| copy.bytes.get((sp.wrapping_sub(copy.start) as usize).wrapping_sub(1)));
        std::hint::black_box(bytes.fold(0, |sum, byte| sum ^ byte));
    }
}
