//! Gives numbers to the frames that runtimes have named, so that they fit in a stack beside native frames.

use calor_profile::Category;
use calor_runtime::SourceFrame;
use calor_runtime::jit::ScriptFrame;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A wait keeps its stack from one segment to the next, and each segment uses it. So a frame that several
/// segments have not used is in no stack.
const MAX_IDLE_SEGMENTS: u64 = 4;

/// A frame that a runtime has named.
#[derive(Clone)]
pub(crate) enum NamedFrame {
    Source(SourceFrame),
    Script(Arc<ScriptFrame>),
}

impl From<SourceFrame> for NamedFrame {
    fn from(frame: SourceFrame) -> Self {
        Self::Source(frame)
    }
}

impl From<Arc<ScriptFrame>> for NamedFrame {
    fn from(frame: Arc<ScriptFrame>) -> Self {
        Self::Script(frame)
    }
}

/// A pointer, which the entry keeps from being reused, and what the frame has besides.
type Identity = (usize, Option<(u32, Category)>);

struct Entry {
    frame: NamedFrame,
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
    pub fn intern(&mut self, frame: impl Into<NamedFrame>) -> u64 {
        let frame = frame.into();
        let identity = match &frame {
            NamedFrame::Source(it) => (Arc::as_ptr(&it.function) as usize, Some((it.line, it.category))),
            NamedFrame::Script(it) => (Arc::as_ptr(it) as usize, None),
        };
        *self.keys.entry(identity).or_insert_with(|| {
            self.next_key += 1;
            self.entries.insert(self.next_key, Entry { frame, last_segment: self.segment });
            self.next_key
        })
    }

    /// The frame of a key, for the segment in progress.
    pub fn get(&mut self, key: u64) -> Option<NamedFrame> {
        let entry = self.entries.get_mut(&key)?;
        entry.last_segment = self.segment;
        Some(entry.frame.clone())
    }

    /// The key here of a frame that has `key` in `other`.
    pub fn adopt(&mut self, other: &mut Self, key: u64) -> u64 {
        self.intern(other.get(key).expect("a key lasts to the end of its segment"))
    }

    pub fn end_segment(&mut self) {
        self.segment += 1;
        self.entries.retain(|_, entry| self.segment - entry.last_segment <= MAX_IDLE_SEGMENTS);
        self.keys.retain(|_, key| self.entries.contains_key(key));
    }
}
