//! Spares a walk the outer frames that the thread's last whole stack had too.
//!
//! Nothing is taken on trust. A step by a table's usual rule depends only on the code at the pc, on the stack pointer,
//! perhaps on the frame pointer, and on the words that it reads. Where all of those are the same in this very
//! snapshot, so is the caller. Comparing them needs no lookup of a rule, and no other register.

use super::{MAX_FRAMES, UnwoundFrame};
use crate::module::ModuleOffset;
use crate::space::{AddressSpace, CodeRange};
use calor_unwind::{Arch, FrameLinks, Memory, ProcessAddress};

/// A frame that a call has left, and that is left by a table's usual rule or is the root.
#[derive(Clone, Copy)]
struct PlainFrame {
    return_address: u64,
    frame: UnwoundFrame,
    /// `None` for the root.
    links: Option<FrameLinks>,
}

/// One thread's.
#[derive(Default)]
pub(crate) struct OuterFrames {
    /// The unbroken run of plain frames that its last whole stack began with, from the root inwards.
    known: Vec<PlainFrame>,
    /// How many of those the walk in progress may yet come to.
    ahead: usize,
    /// The plain frames that it has passed since the last of another kind, from the inside out.
    passed: Vec<PlainFrame>,
}

impl OuterFrames {
    pub(super) fn start_walk(&mut self) {
        self.ahead = self.known.len();
        self.passed.clear();
    }

    #[inline]
    pub(super) fn pass(&mut self, return_address: u64, frame: UnwoundFrame, links: FrameLinks) {
        self.passed.push(PlainFrame { return_address, frame, links: Some(links) });
    }

    #[inline]
    pub(super) fn pass_other(&mut self) {
        self.passed.clear();
    }

    pub(super) fn reach_root(&mut self, return_address: u64, frame: UnwoundFrame) {
        self.known.clear();
        self.known.push(PlainFrame { return_address, frame, links: None });
        self.known.extend(self.passed.drain(..).rev());
    }

    /// Whether the last whole stack had a frame with this return address and stack pointer. Frames are to be asked for
    /// from the inside out.
    #[inline]
    pub(super) fn had(&mut self, return_address: u64, sp: u64) -> bool {
        while let Some(next) = self.known[..self.ahead].last() {
            if next.frame.sp >= sp {
                return next.frame.sp == sp && next.return_address == return_address;
            }
            self.ahead -= 1;
        }
        false
    }

    /// Appends the frame that [`had`](Self::had) has just found and all its callers, unless one of them has changed. `fp`
    /// is that frame's frame pointer.
    pub(super) fn finish_walk(
        &mut self,
        (arch, space): (Arch, &AddressSpace),
        mut fp: Option<u64>,
        memory: &mut impl Memory,
        frames: &mut Vec<UnwoundFrame>,
    ) -> bool {
        let (outer, mut range) = (&self.known[..self.ahead], CodeRange::EMPTY);
        let changed = (0..outer.len()).rev().find(|&depth| {
            let PlainFrame { return_address, frame, links } = outer[depth];
            place_of_call(return_address, space, &mut range) != Some(frame.at)
                || links.is_some_and(|it| {
                    it.follow(arch, &mut fp, memory) != Some(outer[depth - 1].return_address)
                })
        });
        if let Some(depth) = changed {
            // The walk would find the same change from each frame up to that one.
            self.ahead = depth;
            return false;
        }
        if frames.len() + outer.len() > MAX_FRAMES {
            self.ahead = 0;
            return false;
        }
        frames.extend(outer.iter().rev().map(|plain| plain.frame));
        self.known.truncate(self.ahead);
        self.known.extend(self.passed.drain(..).rev());
        true
    }
}

/// Other code may have been mapped at the address meanwhile. `range` is the one that was found last.
#[inline]
fn place_of_call(return_address: u64, space: &AddressSpace, range: &mut CodeRange) -> Option<ModuleOffset> {
    let call = ProcessAddress(return_address.wrapping_sub(1));
    if !range.contains(call) {
        *range = space.range_of(call)?;
    }
    Some(range.offset_of(call))
}
