//! Gives numbers to the frames that runtimes have named, so that they fit in a stack beside native frames.

use calor_profile::Category;
use calor_runtime::SourceFrame;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A wait keeps its stack from one segment to the next, and each segment uses it. So a frame that several
/// segments have not used is in no stack.
const MAX_IDLE_SEGMENTS: u64 = 4;

/// The function's pointer, which the entry keeps from being reused, and the rest of the frame.
type Identity = (usize, u32, Category);

struct Entry {
    frame: SourceFrame,
    last_segment: u64,
}

#[derive(Default)]
pub(crate) struct SourceFrames {
    keys: FxHashMap<Identity, u64>,
    entries: FxHashMap<u64, Entry>,
    next_key: u64,
    segment: u64,
}

impl SourceFrames {
    pub fn intern(&mut self, frame: SourceFrame) -> u64 {
        let identity = (Arc::as_ptr(&frame.function) as usize, frame.line, frame.category);
        *self.keys.entry(identity).or_insert_with(|| {
            self.next_key += 1;
            self.entries.insert(self.next_key, Entry { frame, last_segment: self.segment });
            self.next_key
        })
    }

    /// The frame of a key, for the segment in progress.
    pub fn get(&mut self, key: u64) -> Option<SourceFrame> {
        let entry = self.entries.get_mut(&key)?;
        entry.last_segment = self.segment;
        Some(entry.frame.clone())
    }

    pub fn end_segment(&mut self) {
        self.segment += 1;
        self.entries.retain(|_, entry| self.segment - entry.last_segment <= MAX_IDLE_SEGMENTS);
        self.keys.retain(|_, key| self.entries.contains_key(key));
    }
}
