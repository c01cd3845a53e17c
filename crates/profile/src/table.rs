//! Interning tables and their typed ids.

use crate::hash_index::HashIndex;
use std::{fmt, hash::Hash, marker::PhantomData, num::NonZeroU32, ops::Index};

/// A position in a [`Table`].
pub trait Id: Copy {
    /// The id at a position.
    fn at(index: usize) -> Self;
    /// This id's position, for use with vectors that run beside the table.
    fn index(self) -> usize;
}

// An id holds its position plus 1, so that an `Option` of one takes four bytes too.
macro_rules! ids {
    ($($name:ident $doc:literal),* $(,)?) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(NonZeroU32);

        impl Id for $name {
            #[inline]
            fn at(index: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(index as u32))
            }

            #[inline]
            fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(out, "{}({})", stringify!($name), self.index())
            }
        }
    )*};
}

ids! {
    EventId "An event of a profile.",
    ThreadId "A thread of a profile.",
    ModuleId "A module of a profile.",
    FunctionId "A function of a profile.",
    FileId "A source file of a profile.",
    FrameId "A frame of a profile.",
    FieldsId "The fields of a tracepoint's sample.",
    StackId "A stack of a profile, by its leaf.",
}

/// The position of the main event in any list of events. It is the one that is shown unless another is chosen.
pub const MAIN_EVENT: usize = 0;

impl EventId {
    /// The event at [`MAIN_EVENT`].
    pub const MAIN: Self = Self(NonZeroU32::MIN);

    /// Whether this is the [main event](MAIN_EVENT).
    #[inline]
    pub fn is_main(self) -> bool {
        self == Self::MAIN
    }
}

/// Distinct values in the order of their arrival.
///
/// It is a plain vector until something is [interned](Self::intern), so a table that is only read never hashes.
#[derive(Clone)]
pub struct Table<I, T> {
    values: Vec<T>,
    /// Covers the first values. Those that were pushed since are added when it is next needed.
    index: HashIndex,
    id: PhantomData<I>,
}

impl<I: Id, T: Hash + Eq> Table<I, T> {
    /// The id of `value`, which is added if it is new.
    #[inline]
    pub fn intern(&mut self, value: T) -> I {
        if self.index.len() < self.values.len() {
            self.index_pushed_values();
        }
        let next = self.values.len();
        let position = self.index.find_or_insert(&value, |position| self.values[position] == value, next);
        if position == next {
            self.values.push(value);
        }
        I::at(position)
    }

    #[cold]
    fn index_pushed_values(&mut self) {
        let first = self.index.len();
        self.index.reserve(self.values.len() - first);
        for (position, value) in self.values.iter().enumerate().skip(first) {
            self.index.insert(value, position);
        }
    }

    /// Makes room for interning `more` values.
    pub fn reserve(&mut self, more: usize) {
        self.values.reserve(more);
        self.index.reserve(self.values.len() - self.index.len() + more);
    }
}

impl<I: Id, T> Table<I, T> {
    /// A table of values that are known to differ. Nothing is hashed.
    pub fn from_distinct(values: Vec<T>) -> Self {
        Self { values, ..Self::default() }
    }

    /// Adds a value that is known to be new, without hashing it.
    #[inline]
    pub fn push(&mut self, value: T) -> I {
        self.values.push(value);
        I::at(self.values.len() - 1)
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The values with their ids.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + ExactSizeIterator {
        self.values.iter().enumerate().map(|(index, value)| (I::at(index), value))
    }

    /// The values, in the order of their ids.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator + Clone {
        self.values.iter()
    }

    /// The same, to keep.
    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self { values: Vec::new(), index: HashIndex::default(), id: PhantomData }
    }
}

impl<I, T: fmt::Debug> fmt::Debug for Table<I, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.values.fmt(out)
    }
}

impl<I, T: PartialEq> PartialEq for Table<I, T> {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.values[id.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interning_finds_values_that_were_added_without_hashing() {
        let mut table = Table::<FileId, &str>::from_distinct(vec!["a", "b"]);
        assert_eq!([table.intern("b"), table.intern("c"), table.push("d")].map(Id::index), [1, 2, 3]);
        assert_eq!(["d", "a", "c", "e"].map(|value| table.intern(value).index()), [3, 0, 2, 4]);
        assert_eq!(table.into_values(), ["a", "b", "c", "d", "e"]);
    }
}
