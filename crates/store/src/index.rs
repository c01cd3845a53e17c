//! The last block of a finished file, which says what each segment holds.

use crate::VERSION;
use crate::block::{Block, BlockKind, Blocks};
use crate::chunks::Tag;
use crate::decode::{Chunks, decode};
use crate::encode::{Columns, Part, encode};
use calor_profile::{Detail, Id, Profile, Unread};
use serde::{Deserialize, Serialize};
use std::io;
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Index {
    /// The run, the account, the events and the processes of the whole file.
    pub outline: Profile,
    pub segments: Vec<SegmentEntry>,
    /// Whether the file's blocks of totals together hold all of its segments.
    pub has_totals: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredIndex {
    /// Of the first 16 bytes of each block before the index. It ties the index to exactly those blocks.
    checksum: u32,
    has_totals: bool,
    segments: Vec<SegmentEntry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SegmentEntry {
    /// The earliest moment of its samples, waits, gaps, branches and markers.
    first_time: u64,
    /// The latest.
    last_time: u64,
    events: Vec<EventEntry>,
}

#[derive(Serialize, Deserialize)]
struct EventEntry {
    /// The event's position in the outline.
    event: usize,
    samples: u64,
    weight: u64,
}

impl SegmentEntry {
    fn cover(&mut self, from: u64, to: u64) {
        self.first_time = self.first_time.min(from);
        self.last_time = self.last_time.max(to);
    }

    /// Whether it may hold anything in `range`, which counts from `start_ns`. Whatever is earlier than that counts
    /// as being at the start.
    pub fn may_reach(&self, range: &Range<u64>, start_ns: u64) -> bool {
        let has_no_times = self.first_time == 0 && self.last_time == 0;
        has_no_times
            || self.first_time.saturating_sub(start_ns) < range.end
                && self.last_time.saturating_sub(start_ns) >= range.start
    }
}

impl Index {
    /// Adds the entry of the next segment.
    pub fn add(&mut self, part: Part<'_>) {
        let (profile, outline) = (part.profile, &mut self.outline);
        let events = profile.events.values().map(|event| outline.events.intern(event.clone()).index());
        let events = events.map(|event| EventEntry { event, samples: 0, weight: 0 }).collect();
        let mut entry = SegmentEntry { first_time: u64::MAX, last_time: 0, events };
        for sample in part.samples {
            let duration = if profile.events[sample.event].is_interval { sample.weight } else { 0 };
            entry.cover(sample.time, sample.time.saturating_add(duration));
            let totals = &mut entry.events[sample.event.index()];
            totals.samples += u64::from(sample.count);
            totals.weight = totals.weight.saturating_add(sample.weight);
        }
        for gap in part.gaps {
            // The rows that show a gap have their times in whole microseconds.
            entry.cover(gap.from - gap.from % 1000, gap.to);
            let totals = &mut entry.events[gap.event.index()];
            totals.weight = totals.weight.saturating_add(gap.weight);
        }
        for marker in part.markers {
            entry.cover(marker.time, marker.end());
        }
        for time in part.branches.iter().map(|it| it.time).chain(part.wait_causes.iter().map(|it| it.time)) {
            entry.cover(time, time);
        }
        entry.events.retain(|totals| totals.samples > 0 || totals.weight > 0);
        entry.events.shrink_to_fit();
        self.segments.push(entry);
        if part.is_last {
            outline.run.clone_from(&profile.run);
            outline.account.add(&profile.account);
            outline.processes.add_all(&profile.processes);
        }
    }

    /// How many rows it has, of all kinds that grow with the recording.
    pub fn rows(&self) -> usize {
        self.segments.len() + self.outline.processes.len() + self.outline.account.notes.len()
    }

    /// `checksum` is that of the identities of all blocks so far.
    pub fn encode(self, checksum: u32) -> io::Result<Columns> {
        let mut columns = encode(Part::whole(&self.outline))?;
        let stored = StoredIndex { checksum, has_totals: self.has_totals, segments: self.segments };
        columns.put_value(Tag::Index, &stored)?;
        Ok(columns)
    }

    /// The index of a file that is just as its writer finished it.
    pub fn of(blocks: &Blocks) -> Option<Self> {
        let (last, earlier) = blocks.intact.split_last()?;
        if last.kind != BlockKind::Index || !blocks.are_whole() {
            return None;
        }
        let payload = last.unpack()?;
        let chunks = Chunks::split(&payload)?;
        let StoredIndex { checksum, has_totals, segments } = chunks.value(Tag::Index)?;
        let outline = decode(&chunks, VERSION, Detail::Samples)?;
        let is_segment = |block: &&Block| block.kind == BlockKind::Segment;
        let identities: Vec<u8> = earlier.iter().flat_map(Block::identity).copied().collect();
        let is_valid = checksum == crc32fast::hash(&identities)
            && segments.len() == earlier.iter().filter(is_segment).count()
            && segments.iter().flat_map(|it| &it.events).all(|it| it.event < outline.events.len());
        is_valid.then_some(Self { outline, segments, has_totals })
    }

    /// What the segments that do not reach into `range` hold. `None` if that is more than 64 bits hold.
    pub fn unread(&self, range: &Range<u64>) -> Option<Vec<Unread>> {
        let events = self.outline.events.values();
        let mut unread: Vec<_> =
            events.map(|event| Unread { event: event.clone(), samples: 0, weight: 0 }).collect();
        let skipped = self.segments.iter().filter(|it| !it.may_reach(range, self.outline.run.start_ns));
        for entry in skipped.flat_map(|segment| &segment.events) {
            let sum = &mut unread[entry.event];
            sum.samples = sum.samples.checked_add(entry.samples)?;
            sum.weight = sum.weight.checked_add(entry.weight)?;
        }
        unread.retain(|sum| sum.samples > 0 || sum.weight > 0);
        Some(unread)
    }
}
