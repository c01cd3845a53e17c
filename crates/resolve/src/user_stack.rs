//! The user frames of one sample. They come from the sample's own snapshot, and from nowhere else.

use crate::code::{CodeId, Place};
use crate::walk::{Cursor, Link, Walker};
use crate::{Snapshot, UserStack, hidden};
use calor_profile::StackEnd;
use calor_unwind::{Memory, StackCopy};

/// How the walk of a sample went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Walk {
    pub end: StackEnd,
    /// How many bytes from the stack pointer upwards hold all that the walk asked for, found or not. It is
    /// enormous if the walk crossed to another stack.
    pub reach: u64,
}

impl Walk {
    pub fn without_memory(end: StackEnd) -> Self {
        Self { end, reach: 0 }
    }
}

/// The regions of a snapshot, which take note of how far a walk reaches.
struct Regions<'a> {
    snapshot: &'a Snapshot<'a>,
    sp: u64,
    reach: u64,
}

impl Memory for Regions<'_> {
    #[inline]
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        let part = |start: u64, bytes| StackCopy { start, bytes }.part(address, len);
        self.reach = self.reach.max(address.wrapping_sub(self.sp).saturating_add(len as u64));
        part(self.sp, &self.snapshot.stack)
            .or_else(|| self.snapshot.others.iter().find_map(|region| part(region.start, &region.bytes)))
    }
}

/// Whether a sample in the kernel after `execve` still has the registers of the old program.
pub(crate) fn predates_program(walker: &Walker<'_>, user: &UserStack<'_>) -> bool {
    let pc = match user {
        UserStack::Snapshot(snapshot) if !snapshot.stack.is_empty() => Some(snapshot.registers.pc),
        UserStack::Walked { frames, .. } => frames.first().copied(),
        _ => None,
    };
    pc.is_none_or(|pc| walker.space.region_of(pc).is_none())
}

/// Appends the frames to `links`, from the inside out. `last_frames` holds the stack pointers of the thread's
/// last stack, and is brought up to date.
pub(crate) fn unwind(
    walker: &mut Walker<'_>,
    user: &UserStack<'_>,
    last_frames: &mut Vec<u64>,
    links: &mut Vec<Link>,
) -> Walk {
    let snapshot = match user {
        UserStack::Snapshot(snapshot) => snapshot,
        UserStack::Walked { frames, end } => {
            take_as_given(walker, frames, links);
            return Walk::without_memory(*end);
        }
        UserStack::Unreadable => return Walk::without_memory(StackEnd::Unreadable),
    };
    let arch = walker.codes.arch;
    let Some(sp) = snapshot.registers.get(arch.sp()) else {
        take_as_given(walker, &[snapshot.registers.pc], links);
        return Walk::without_memory(StackEnd::NoRegisters);
    };
    warm(StackCopy { start: sp, bytes: &snapshot.stack }, last_frames);
    let mut cursor = Cursor::new((*snapshot.registers).clone());
    let mut memory = Regions { snapshot, sp, reach: 0 };
    let mut end = walker.walk(&mut cursor, &mut memory, links);
    if end == StackEnd::NoUnwindInfo && snapshot.registers.get(arch.fp()).is_none() {
        end = hidden::walk_on(walker, &mut cursor, &mut memory, links);
    }
    if end == StackEnd::CopyEnded && snapshot.shortened {
        end = StackEnd::Pressure;
    }
    last_frames.clear();
    last_frames.extend(links.iter().map(|link| link.sp));
    Walk { end, reach: memory.reach }
}

pub(crate) fn take_as_given(walker: &Walker<'_>, frames: &[u64], links: &mut Vec<Link>) {
    for (depth, &frame) in frames.iter().enumerate() {
        let address = if depth == 0 { frame } else { frame.wrapping_sub(1) };
        links.push(Link::alone(walker.space.place_of(address).unwrap_or(Place::only(CodeId::UNMAPPED))));
    }
    // Code without frame pointers ends the kernel's walk with words that are no addresses.
    let known = links.iter().rposition(|link| link.place.code != CodeId::UNMAPPED);
    links.truncate(known.map_or(1, |last| last + 1));
}

/// The copy was written by another CPU, so each frame of the walk would wait for memory in turn. Most
/// are where they were last time, and loads that do not depend on each other wait together.
fn warm(copy: StackCopy<'_>, last_frames: &[u64]) {
    let above = last_frames.iter().skip_while(|&&sp| sp <= copy.start);
    let bytes = above.map_while(|sp| copy.bytes.get((sp.wrapping_sub(copy.start) as usize).wrapping_sub(1)));
    std::hint::black_box(bytes.fold(0, |sum, byte| sum ^ byte));
}
