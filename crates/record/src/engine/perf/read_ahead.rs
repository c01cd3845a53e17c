//! Empties many rings at once, on several threads.
//!
//! Where several threads unwind, each sample has to be copied out of its ring, and that copy is most of what reading it
//! costs. Putting the copies in order is little work.

use calor_perf_event::{Layout, PerfRecord, PerfRing};
use std::collections::VecDeque;

/// Starting a thread takes about as long as copying this much.
const MIN_BYTES_PER_THREAD: u64 = 1 << 20;

/// One record of a ring.
pub(super) struct Entry<'a> {
    pub time: u64,
    /// The id of its event.
    pub id: Option<u64>,
    /// `None` if it is malformed.
    pub record: Option<PerfRecord<'a>>,
}

impl<'a> Entry<'a> {
    /// `layout` is the ring's. `layout_of` gives that of an event which has one of its own.
    pub fn decode(bytes: &'a [u8], layout: Layout, layout_of: impl Fn(u64) -> Option<Layout>) -> Self {
        let id = layout.id(bytes).ok();
        let record = id.and_then(layout_of).unwrap_or(layout).decode(bytes).ok();
        Self { time: layout.time(bytes).unwrap_or(0), id, record }
    }
}

/// A ring, and where the copies of its records go.
pub(super) struct RingToRead<'a> {
    pub ring: &'a mut PerfRing,
    pub layout: Layout,
    /// The records before this position are due, whatever their times.
    pub seen: u64,
    pub entries: &'a mut VecDeque<Entry<'static>>,
}

/// The time of the ring's next record, unless that is to wait for a later reading.
pub(super) fn next_due(ring: &mut PerfRing, layout: Layout, seen: u64, until: u64) -> Option<u64> {
    let time = layout.time(ring.peek()?).unwrap_or(0);
    // In a time namespace our clock may lag the kernel's for good.
    (time <= until || ring.position() < seen).then_some(time)
}

/// Copies the records up to `until` with up to `threads` threads, if there are enough for two. What is not copied stays
/// in its ring.
pub(super) fn read_ahead(
    rings: &mut [RingToRead<'_>],
    until: u64,
    threads: usize,
    layout_of: &(impl Fn(u64) -> Option<Layout> + Sync),
) {
    let bytes: u64 = rings.iter().map(|it| it.ring.unread_bytes()).sum();
    let threads = threads.min(rings.len()).min((bytes / MIN_BYTES_PER_THREAD) as usize);
    if threads < 2 {
        return;
    }
    // Each thread gets some of the full rings, and some of the empty ones.
    rings.sort_by_key(|it| it.ring.unread_bytes());
    let mut shares: Vec<Vec<_>> = (0..threads).map(|_| Vec::new()).collect();
    for (index, ring) in rings.iter_mut().enumerate() {
        shares[index % threads].push(ring);
    }
    std::thread::scope(|scope| {
        for share in shares {
            let read = move || share.into_iter().for_each(|ring| ring.copy_due(until, layout_of));
            crate::thread("reader").spawn_scoped(scope, read).ok();
        }
    });
}

impl RingToRead<'_> {
    fn copy_due(&mut self, until: u64, layout_of: &impl Fn(u64) -> Option<Layout>) {
        while next_due(self.ring, self.layout, self.seen, until).is_some()
            && let Some(bytes) = self.ring.peek()
        {
            let Entry { time, id, record } = Entry::decode(bytes, self.layout, layout_of);
            self.entries.push_back(Entry { time, id, record: record.map(PerfRecord::into_owned) });
            self.ring.advance();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Clock;
    use calor_perf_event::{Attributes, Code, Modifiers, PerfEvent, Purpose, Rate, Sampling, Start, Subject};

    const RING_BYTES: usize = 1 << 20;

    fn sampled_ring() -> Option<(PerfEvent, PerfRing)> {
        let sampling = Sampling {
            rate: Rate::Period(1),
            kernel_chain: false,
            user_chain: false,
            registers: 1,
            stack_bytes: 32 << 10,
            fields: false,
            branches: 0,
        };
        let attributes = Attributes {
            purpose: Purpose::Samples(sampling),
            start: Start::Now,
            clock: libc::CLOCK_MONOTONIC,
            ..Attributes::new(
                Code::MINOR_FAULTS,
                Modifiers { kernel: false, hypervisor: false, ..Modifiers::default() },
            )
        };
        let event = PerfEvent::open(&attributes, Subject::Thread(0), None, None).ok()?;
        let ring = PerfRing::map(&event, RING_BYTES).ok()?;
        Some((event, ring))
    }

    fn fault_in(pages: usize) {
        let mut memory = memmap2::MmapMut::map_anon(pages << 12).unwrap();
        memory.iter_mut().step_by(1 << 12).for_each(|byte| *byte = 1);
    }

    #[test]
    fn each_rings_records_are_copied_in_order_up_to_the_time_and_the_rest_stay() {
        let Some(mut opened) = (0..4).map(|_| sampled_ring()).collect::<Option<Vec<_>>>() else {
            return eprintln!("SKIPPED each_rings_records_are_copied_in_order: it needs perf events");
        };
        fault_in(10);
        let until = Clock::MONOTONIC.now();
        fault_in(100);

        let mut entries: [VecDeque<_>; 4] = Default::default();
        let mut rings = Vec::new();
        for ((event, ring), entries) in opened.iter_mut().zip(&mut entries) {
            ring.refresh();
            rings.push(RingToRead { ring, layout: event.layout(), seen: 0, entries });
        }
        read_ahead(&mut rings, until, 3, &|_| None);
        for RingToRead { ring, layout, entries, .. } in rings {
            assert!(entries.len() >= 10 && entries.iter().is_sorted_by_key(|entry| entry.time));
            assert!(
                entries.iter().all(|it| it.time <= until && matches!(it.record, Some(PerfRecord::Sample(_))))
            );
            assert!(next_due(ring, layout, 0, u64::MAX).unwrap() > until);
        }
    }
}
