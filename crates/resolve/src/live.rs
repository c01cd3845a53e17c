//! Walks on from the end of a stack copy in the memory of the running thread.

use crate::Processes;
use crate::walk::{Cursor, Link, Walker};
use calor_perf_event::{Sample, Task};
use calor_profile::StackEnd;
use calor_unwind::Memory;

/// How much is read at a time. A read costs about as much as copying 16 KB.
const WINDOW: usize = 16 << 10;
/// The most that the kernel copies.
const FULL_COPY: usize = 64 << 10;

struct LiveMemory<'a> {
    system: &'a dyn Processes,
    task: Task,
    start: u64,
    bytes: Vec<u8>,
}

impl LiveMemory<'_> {
    fn load(&mut self, address: u64, len: usize) {
        self.bytes.resize(len, 0);
        let read = self.system.read(self.task, address, &mut self.bytes);
        self.bytes.truncate(read);
        self.start = address;
    }
}

impl Memory for LiveMemory<'_> {
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        if address.wrapping_sub(self.start).saturating_add(len as u64) > self.bytes.len() as u64 {
            self.load(address, WINDOW);
        }
        self.bytes.get((address - self.start) as usize..)?.get(..len)
    }
}

/// The cursor's frame and its callers as they are now, and the time. An error unless the frame seems to
/// be still there and the walk reaches the root.
pub(crate) fn callers(
    system: &dyn Processes,
    sample: &Sample<'_>,
    walker: &mut Walker<'_>,
    mut cursor: Cursor,
    known: [&[Link]; 2],
) -> Result<(Vec<Link>, u64), StackEnd> {
    let time = system.now();
    let mut memory = LiveMemory { system, task: sample.task, start: 0, bytes: Vec::new() };
    let sp = cursor.registers.get(walker.codes.arch.sp()).ok_or(StackEnd::NoRegisters)?;
    if sp.wrapping_add(sample.stack.len() as u64) % 4096 == 0 {
        // The copy may have stopped at a page that was never touched. Reading it maps the kernel's page
        // of zeros there, at no cost in memory, and later copies go straight through.
        memory.load(sp, FULL_COPY);
    }
    // Where nothing on this stack vouches for the frame, its caller's code has to.
    let same_call = cursor.evidence.holds_in(&mut memory);
    let unvouched = !same_call || !cursor.is_return;
    if !same_call {
        cursor.evidence.fingerprint ^= u64::MAX;
    }
    let is_return = cursor.is_return;
    let mut links = Vec::with_capacity(1024);
    let end = walker.walk(&mut cursor, &mut memory, &mut links);
    known.into_iter().for_each(|known| mend(&mut links, known, walker, is_return));
    let plausible = match links[..] {
        [callee, caller, ..] if unvouched => walker.may_have_called(caller.place, callee.place, is_return),
        _ => true,
    };
    match end {
        StackEnd::Root if plausible => Ok((links, time)),
        StackEnd::TooDeep => Err(end),
        _ => Err(StackEnd::CopyEnded),
    }
}

/// A function that has gone on to call something else has overwritten its return address, but the frames of
/// its earlier callee may still lie below. Such a call cannot have led to them, and is no sign that the
/// callers change, so the call that a `known` stack has in the same frame takes its place.
fn mend(links: &mut [Link], known: &[Link], walker: &mut Walker<'_>, first_is_return: bool) {
    for (index, old) in (1..links.len()).rev().zip(known.iter().rev()) {
        let (link, callee) = (links[index], links[index - 1].place);
        if link.position != old.position {
            return;
        }
        let is_return = index > 1 || first_is_return;
        if link.place != old.place
            && !walker.may_have_called(link.place, callee, is_return)
            && walker.may_have_called(old.place, callee, is_return)
        {
            links[index] = *old;
        }
    }
}
