//! Interning tables and their typed ids.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use std::{hash::Hash, marker::PhantomData, ops::Index};

/// A position in a [`Table`].
pub trait Id: Copy {
    /// The id at a position.
    fn at(index: usize) -> Self;
    /// This id's position, for use with vectors that run beside the table.
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($name:ident $doc:literal),* $(,)?) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);

        impl Id for $name {
            fn at(index: usize) -> Self {
                Self(index as u32)
            }
            fn index(self) -> usize {
                self.0 as usize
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

/// Distinct values in the order of their arrival.
#[derive(Clone, Debug)]
pub struct Table<I, T> {
    values: IndexSet<T, FxBuildHasher>,
    id: PhantomData<I>,
}

impl<I: Id, T: Hash + Eq> Table<I, T> {
    /// The id of `value`, which is added if it is new.
    pub fn intern(&mut self, value: T) -> I {
        I::at(self.values.insert_full(value).0)
    }

    /// Makes room for `more` values.
    pub fn reserve(&mut self, more: usize) {
        self.values.reserve(more);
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
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self { values: IndexSet::default(), id: PhantomData }
    }
}

impl<I, T: PartialEq> PartialEq for Table<I, T> {
    fn eq(&self, other: &Self) -> bool {
        self.values.iter().eq(&other.values)
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.values[id.index()]
    }
}
