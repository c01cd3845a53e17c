//! JSON values as their many writers spell them.

use crate::error::check_limit;
use crate::limits::MAX_ROWS;
use rustc_hash::FxHashMap;
use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::fmt;
use std::marker::PhantomData;

/// The values of the keys of speedscope and of the Firefox Profiler. Their tables may come in any order, and
/// both have a key `shared`, so they are kept as text until the format is known.
pub(crate) type Parts = FxHashMap<String, Box<RawValue>>;

/// A number, which converters also write as a string.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Number(pub f64);

impl Number {
    /// Its nanoseconds if it is microseconds. The whole part is scaled as an integer, since a time since the
    /// epoch has more digits than a float.
    pub fn nanoseconds(self) -> i128 {
        i128::from(self.0.trunc() as i64) * 1000 + (self.0.fract() * 1000.0).round() as i128
    }

    pub fn id(self) -> i64 {
        self.0 as i64
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Any;
        impl Visitor<'_> for Any {
            type Value = f64;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a number")
            }
            fn visit_f64<E>(self, number: f64) -> Result<f64, E> {
                Ok(number)
            }
            fn visit_i64<E>(self, number: i64) -> Result<f64, E> {
                Ok(number as f64)
            }
            fn visit_u64<E>(self, number: u64) -> Result<f64, E> {
                Ok(number as f64)
            }
            fn visit_str<E: Error>(self, text: &str) -> Result<f64, E> {
                let number = if text.is_empty() { Some(0.0) } else { text.parse().ok() };
                number.filter(|number: &f64| number.is_finite()).ok_or(E::custom("expected a number"))
            }
        }
        input.deserialize_any(Any).map(Self)
    }
}

/// A whole number. To JavaScript `3.0` is one, and converters in other languages write it so.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Whole<T>(pub T);

impl<'de, T: TryFrom<i128>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Number(number) = Number::deserialize(input)?;
        let whole = T::try_from(number as i128).ok().filter(|_| number.fract() == 0.0);
        whole
            .map(Self)
            .ok_or_else(|| D::Error::custom(format!("{number} is out of range or not a whole number")))
    }
}

/// A string, which may hold control characters that its writer did not escape.
#[derive(Default)]
pub(crate) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = String;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a string")
            }
            fn visit_str<E>(self, text: &str) -> Result<String, E> {
                Ok(text.into())
            }
            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
                Ok(String::from_utf8_lossy(bytes).into_owned())
            }
        }
        input.deserialize_bytes(Bytes).map(Self)
    }
}

/// An array of no more items than the limit on samples.
pub(crate) struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = Vec<T>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("an array")
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
                let mut all = Vec::new();
                while let Some(item) = items.next_element()? {
                    all.push(item);
                    check_limit(all.len(), MAX_ROWS, "samples or other items in an array")
                        .map_err(Error::custom)?;
                }
                Ok(all)
            }
        }
        input.deserialize_seq(Items(PhantomData)).map(Self)
    }
}

/// Reads a part of a file that was kept as text. `what` names the part in an error.
pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a RawValue, what: &str) -> Result<T, crate::Error> {
    serde_json::from_str(text.get()).map_err(|cause| {
        // The line and the column count from the start of the part, and would mislead.
        let message = cause.to_string();
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        crate::Error::Invalid(format!("in {what}, {problem}"))
    })
}

/// The row of a table that another table refers to.
pub(crate) fn row<'a, T>(table: &'a [T], index: usize, what: &str) -> Result<&'a T, crate::Error> {
    let missing =
        || crate::Error::Invalid(format!("the profile refers to {what} {index}, which it does not have"));
    table.get(index).ok_or_else(missing)
}
