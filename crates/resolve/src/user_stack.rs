//! The user frames of one sample. They come from the sample's own snapshot, and from nowhere else.

use crate::module::{ModuleKey, ModuleOffset};
use crate::walk::{UnwoundFrame, Walker};
use crate::{Snapshot, UserStack};
use calor_profile::StackEnd;
use calor_runtime::Regions;
use calor_unwind::{Memory, Pc, ProcessAddress, StackCopy};

/// How the walk of a sample went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Walk {
    pub end: StackEnd,
    /// How many bytes from the stack pointer upwards hold all that the walk asked for, found or not. It may
    /// be enormous if the walk crossed to another stack.
    pub reach: u64,
    /// See [`ShortCopy::has_crossed`](crate::ShortCopy::has_crossed).
    pub has_crossed: bool,
}

impl Walk {
    pub fn without_memory(end: StackEnd) -> Self {
        Self { end, reach: 0, has_crossed: false }
    }
}

/// The regions of a snapshot, which take note of how far a walk reaches.
struct SnapshotMemory<'a> {
    snapshot: &'a Snapshot<'a>,
    others: Regions<'a>,
    sp: u64,
    reach: u64,
}

impl Memory for SnapshotMemory<'_> {
    #[inline]
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        self.reach = self.reach.max(address.wrapping_sub(self.sp).saturating_add(len as u64));
        let stack = StackCopy { start: self.sp, bytes: &self.snapshot.stack };
        stack.part(address, len).or_else(|| self.others.part(address, len))
    }
}

/// Whether a sample in the kernel after `execve` still has the registers of the old program.
pub(crate) fn predates_program(walker: &Walker<'_>, user: &UserStack<'_>) -> bool {
    let pc = match user {
        UserStack::Snapshot(snapshot) if !snapshot.stack.is_empty() => Some(snapshot.registers.pc),
        UserStack::Walked { frames, .. } => frames.first().copied(),
        _ => None,
    };
    pc.is_none_or(|pc| walker.space.range_of(ProcessAddress(pc)).is_none())
}

/// Appends the frames to `unwound`, from the inside out. `last_frames` holds the stack pointers of the thread's
/// last stack, and is brought up to date.
pub(crate) fn unwind(
    walker: &mut Walker<'_>,
    user: &UserStack<'_>,
    last_frames: &mut Vec<u64>,
    unwound: &mut Vec<UnwoundFrame>,
) -> Walk {
    let snapshot = match user {
        UserStack::Snapshot(snapshot) => snapshot,
        UserStack::Walked { frames, end } => {
            take_as_given(walker, frames, unwound);
            return Walk::without_memory(*end);
        }
        UserStack::Unreadable => return Walk::without_memory(StackEnd::Unreadable),
    };
    let arch = walker.modules.arch;
    let Some(sp) = snapshot.registers.get(arch.sp()) else {
        take_as_given(walker, &[snapshot.registers.pc], unwound);
        return Walk::without_memory(StackEnd::NoRegisters);
    };
    prefetch(StackCopy { start: sp, bytes: &snapshot.stack }, last_frames);
    let mut memory = SnapshotMemory { snapshot, others: Regions::new(&snapshot.others), sp, reach: 0 };
    walker.runtimes.has_crossed = false;
    let mut end = walker.walk(&snapshot.registers, Some(snapshot), &mut memory, unwound);
    if end == StackEnd::CopyEnded && snapshot.shortened {
        end = StackEnd::Pressure;
    }
    last_frames.clear();
    last_frames.extend(unwound.iter().map(|frame| frame.sp));
    Walk { end, reach: memory.reach, has_crossed: walker.runtimes.has_crossed }
}

pub(crate) fn take_as_given(walker: &Walker<'_>, frames: &[u64], unwound: &mut Vec<UnwoundFrame>) {
    for (depth, &frame) in frames.iter().enumerate() {
        let pc = if depth == 0 { Pc::Instruction } else { Pc::ReturnAddress }(ProcessAddress(frame));
        unwound.push(UnwoundFrame::without_sp(
            walker.space.offset_of(pc.inside()).unwrap_or(ModuleOffset::only(ModuleKey::UNMAPPED)),
        ));
    }
    // Code without frame pointers ends the kernel's walk with words that are no addresses.
    let known = unwound.iter().rposition(|frame| frame.at.module != ModuleKey::UNMAPPED);
    unwound.truncate(known.map_or(1, |last| last + 1));
}

/// The copy was written by another CPU, so each frame of the walk would wait for memory in turn. Most
/// are where they were last time, and loads that do not depend on each other wait together.
fn prefetch(copy: StackCopy<'_>, last_frames: &[u64]) {
    let above = last_frames.iter().skip_while(|&&sp| sp <= copy.start);
    let bytes = above.map_while(|sp| copy.bytes.get((sp.wrapping_sub(copy.start) as usize).wrapping_sub(1)));
    std::hint::black_box(bytes.fold(0, |sum, byte| sum ^ byte));
}
