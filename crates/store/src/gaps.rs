//! The table of gaps as a chunk.

use calor_profile::{EventId, Gap, Id, ThreadId, Unsampled};
use serde::{Deserialize, Serialize};

/// A gap as it is stored. Its start is the distance from the start of the one before it.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredGap {
    event: usize,
    thread: usize,
    reason: u64,
    /// The CPU plus 1, or 0.
    cpu: u32,
    start: i64,
    length: u64,
    weight: u64,
}

pub(crate) fn encode(gaps: &[Gap]) -> impl Iterator<Item = StoredGap> {
    let mut last_start = 0;
    gaps.iter().map(move |gap| StoredGap {
        event: gap.event.index(),
        thread: gap.thread.index(),
        reason: gap.reason as u64,
        cpu: gap.cpu.wrapping_add(1),
        start: gap.from.wrapping_sub(std::mem::replace(&mut last_start, gap.from)) as i64,
        length: gap.to - gap.from,
        weight: gap.weight,
    })
}

/// `None` if a gap refers to an event or a thread that is not there, or ends after the end of time.
pub(crate) fn decode(stored: Vec<StoredGap>, events: &[EventId], threads: &[ThreadId]) -> Option<Vec<Gap>> {
    let mut gaps = Vec::with_capacity(stored.len());
    let mut from = 0u64;
    for gap in stored {
        from = from.wrapping_add_signed(gap.start);
        gaps.push(Gap {
            event: *events.get(gap.event)?,
            thread: *threads.get(gap.thread)?,
            reason: Unsampled::from_code(gap.reason),
            weight: gap.weight,
            from,
            to: from.checked_add(gap.length)?,
            cpu: gap.cpu.wrapping_sub(1),
        });
    }
    Some(gaps)
}
