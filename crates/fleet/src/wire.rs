//! ClickHouse's RowBinary format: values one after another, little-endian, with a LEB128 length before
//! each string and array.

use crate::Error;

pub(crate) trait RowBinary: Sized {
    fn put(&self, out: &mut Vec<u8>);
    /// Takes a value off the front of `bytes`.
    fn take(bytes: &mut &[u8]) -> Option<Self>;
}

pub(crate) fn encoded<'a, T: RowBinary + 'a>(rows: impl IntoIterator<Item = &'a T>) -> Vec<u8> {
    let mut out = Vec::new();
    for row in rows {
        row.put(&mut out);
    }
    out
}

pub(crate) fn decoded<T: RowBinary>(mut bytes: &[u8]) -> Result<Vec<T>, Error> {
    let mut rows = Vec::new();
    while !bytes.is_empty() {
        rows.push(T::take(&mut bytes).ok_or(Error::Garbled)?);
    }
    Ok(rows)
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl RowBinary for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                bytes.split_off(..size_of::<Self>())?.try_into().ok().map(Self::from_le_bytes)
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, u128);

impl RowBinary for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        u8::take(bytes).map(|byte| byte != 0)
    }
}

fn put_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let last = bytes.iter().take(5).position(|&byte| byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rfold(0, |length, &byte| length << 7 | usize::from(byte & 0x7f)))
}

impl RowBinary for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_length(self.len(), out);
        out.extend(self.as_bytes());
    }
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let length = take_length(bytes)?;
        Some(String::from_utf8_lossy(bytes.split_off(..length)?).into())
    }
}

impl<T: RowBinary> RowBinary for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_length(self.len(), out);
        for item in self {
            item.put(out);
        }
    }
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        (0..take_length(bytes)?).map(|_| T::take(bytes)).collect()
    }
}

impl<A: RowBinary, B: RowBinary> RowBinary for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some((A::take(bytes)?, B::take(bytes)?))
    }
}

/// A row of a table or of a result.
pub(crate) trait Row: RowBinary {
    /// The name of each field, and its SQL: a column's type, or a result's expression.
    const FIELDS: &[(&str, &str)];

    fn names() -> String {
        Self::FIELDS.iter().map(|field| field.0).collect::<Vec<_>>().join(", ")
    }

    fn expressions() -> String {
        Self::FIELDS.iter().map(|field| field.1).collect::<Vec<_>>().join(", ")
    }
}

/// Defines a [`Row`], with each field's SQL beside it so that the two cannot get out of order.
macro_rules! row {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty = $sql:expr,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub(crate) struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $crate::wire::RowBinary for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::wire::RowBinary::put(&self.$field, out);)*
            }
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::wire::RowBinary::take(bytes)?,)* })
            }
        }

        impl $crate::wire::Row for $name {
            const FIELDS: &[(&str, &str)] = &[$((stringify!($field), $sql),)*];
        }
    };
}

pub(crate) use row;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_the_bytes_of_the_format_and_a_part_of_one_is_refused() {
        let row = (vec![0x0102_u16], "x".repeat(300));
        let bytes = [&[1, 2, 1, 0xac, 2][..], &[b'x'; 300]].concat();
        assert_eq!((encoded([&row]), decoded(&bytes).unwrap()), (bytes.clone(), vec![row]));
        assert!((1..bytes.len()).all(|length| decoded::<(Vec<u16>, String)>(&bytes[..length]).is_err()));
        assert!(decoded::<Vec<u64>>(&[0xff, 0xff, 0xff, 0xff, 0x7f]).is_err());
    }
}
