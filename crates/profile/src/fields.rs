//! What a tracepoint says about one of its hits.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

/// The fields of one sample of a tracepoint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fields {
    /// As the kernel wrote them.
    Raw {
        /// What the bytes mean.
        tracepoint: Arc<Tracepoint>,
        /// `PERF_SAMPLE_RAW`'s data.
        bytes: Box<[u8]>,
    },
    /// As another tool printed them.
    Printed(Box<str>),
}

/// A tracepoint, as the kernel that had it describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracepoint {
    /// The first half of its name, such as `sched`.
    pub system: String,
    /// Its `format` file in tracefs.
    pub format: String,
}

impl Tracepoint {
    /// Its number in that kernel, which is its event's `config`.
    pub fn id(&self) -> Option<u64> {
        self.format.lines().find_map(|line| line.strip_prefix("ID:"))?.trim().parse().ok()
    }
}

/// A line of a tracepoint's format: what a field is, and where it lies in a hit's bytes.
#[derive(Clone, Copy, Debug)]
pub struct Declaration<'a> {
    /// The field's name.
    pub name: &'a str,
    /// Its type in C, without a fixed array's length.
    pub kind: &'a str,
    /// Whether it is a number or an array.
    pub shape: Shape,
    /// Where it starts.
    pub offset: usize,
    /// How many bytes it takes there.
    pub size: usize,
    /// Whether it, or each of its items, has a sign.
    pub is_signed: bool,
}

/// How a field is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One value.
    Number,
    /// Of this many items, if the declaration says. One of no size takes the rest of the hit.
    Array(Option<usize>),
    /// `__data_loc`: a 16-bit offset from the start of the hit, and a 16-bit length.
    Dynamic,
    /// `__rel_loc`: the same, with an offset from the end of this field.
    Relative,
}

impl<'a> Declaration<'a> {
    /// Reads `field:DECLARATION; offset:N; size:N; signed:N;`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (declaration, rest) = line.trim_start().strip_prefix("field:")?.split_once(';')?;
        let number =
            |key| rest.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse::<u16>().ok());
        let array = declaration.strip_suffix(']').and_then(|it| it.rsplit_once('['));
        let start = array.map_or(declaration, |(start, _)| start);
        let (kind, name) = start.split_at(start.rfind([' ', '*'])? + 1);
        let shape = match array {
            _ if kind.starts_with("__data_loc") => Shape::Dynamic,
            _ if kind.starts_with("__rel_loc") => Shape::Relative,
            Some((_, length)) => Shape::Array(length.parse().ok()),
            None => Shape::Number,
        };
        let (offset, size) = (number("offset:")?.into(), number("size:")?.into());
        Some(Self { name, kind, shape, offset, size, is_signed: number("signed:") == Some(1) })
    }

    /// Whether it, or each of its items, is a pointer.
    pub fn is_pointer(&self) -> bool {
        self.kind.contains('*')
    }

    /// Whether it is made of characters.
    pub fn is_text(&self) -> bool {
        self.kind.contains("char") && !self.kind.contains("unsigned") && !self.is_pointer()
    }

    /// The place of its value, or `None` if the hit is too short.
    pub fn range(&self, hit: &[u8]) -> Option<Range<usize>> {
        let own = self.offset..self.offset + self.size;
        let bytes = hit.get(own.clone())?;
        let elsewhere = |base: usize| {
            let word = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
            let start = base + (word & 0xffff);
            Some(start..start + (word >> 16)).filter(|range| range.end <= hit.len())
        };
        match self.shape {
            Shape::Array(_) if self.size == 0 => Some(self.offset..hit.len()),
            Shape::Number | Shape::Array(_) => Some(own),
            Shape::Dynamic => elsewhere(0),
            Shape::Relative => elsewhere(own.end),
        }
    }
}

/// Every hit is hashed, and a format takes kilobytes.
impl Hash for Tracepoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.system, self.format.len()).hash(state);
    }
}
