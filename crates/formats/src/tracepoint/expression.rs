//! The arguments of a `print fmt`, and their values.

use super::field::{FieldLayout, integer, narrowed};
use super::value::Value;
use super::{MAX_TEXT, hex};
use std::borrow::Cow;

pub(super) enum Expression {
    Number(i64),
    Text(String),
    Field(FieldLayout),
    /// A name that only the kernel knows.
    Unknown,
    Cast {
        bits: u32,
        is_signed: bool,
        of: Box<Self>,
    },
    Binary(&'static str, Box<[Self; 2]>),
    /// `CONDITION ? THEN : ELSE`
    Choice(Box<[Self; 3]>),
    /// An entry of a table of names, `{ NUMBER, "NAME" }`.
    Entry(i64, String),
    /// One of the kernel's helpers, such as `__print_flags`.
    Call(String, Vec<Self>),
}

impl Expression {
    /// `None` if it needs what the hit does not have.
    pub fn value<'a>(&'a self, hit: &'a [u8]) -> Option<Value<'a>> {
        Some(match self {
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Bytes(text.as_bytes().into()),
            Self::Field(layout) => layout.value(hit)?,
            Self::Unknown | Self::Entry(..) => return None,
            Self::Cast { bits, is_signed, of } => match of.value(hit)? {
                Value::Number(number) => Value::Number(narrowed(number, *bits, *is_signed)),
                array => array,
            },
            Self::Binary(operator, operands) => {
                Value::Number(apply(operator, operands[0].number(hit)?, operands[1].number(hit)?)?)
            }
            Self::Choice(parts) => parts[if parts[0].number(hit)? != 0 { 1 } else { 2 }].value(hit)?,
            Self::Call(name, arguments) => call(name, arguments, hit)?,
        })
    }

    fn number(&self, hit: &[u8]) -> Option<i64> {
        self.value(hit)?.number()
    }

    fn bytes<'a>(&'a self, hit: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        if let Value::Bytes(bytes) = self.value(hit)? { Some(bytes) } else { None }
    }
}

pub(super) fn apply(operator: &str, left: i64, right: i64) -> Option<i64> {
    Some(match operator {
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right)?,
        "%" => left.checked_rem(right)?,
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "<<" => left.checked_shl(right.try_into().ok()?)?,
        ">>" => (left as u64).checked_shr(right.try_into().ok()?)? as i64,
        "<" => (left < right).into(),
        ">" => (left > right).into(),
        "<=" => (left <= right).into(),
        ">=" => (left >= right).into(),
        "==" => (left == right).into(),
        "!=" => (left != right).into(),
        "&" => left & right,
        "^" => left ^ right,
        "|" => left | right,
        "&&" => (left != 0 && right != 0).into(),
        "||" => (left != 0 || right != 0).into(),
        _ => return None,
    })
}

/// The helpers of `include/trace/stages/stage3_trace_output.h`.
fn call<'a>(name: &str, arguments: &'a [Expression], hit: &'a [u8]) -> Option<Value<'a>> {
    let text = match (name, arguments) {
        ("__get_str" | "__get_rel_str" | "__get_dynamic_array" | "__get_rel_dynamic_array", [field])
        | ("__builtin_expect", [field, _]) => return field.value(hit),
        ("__get_dynamic_array_len" | "__get_rel_dynamic_array_len", [field]) => {
            return Some(Value::Number(field.bytes(hit)?.len() as i64));
        }
        ("__print_symbolic" | "__print_symbolic_u64", [value, table @ ..]) => {
            let value = value.number(hit)?;
            let found = entries(table).find(|&(number, _)| number == value);
            found.map_or_else(|| format!("{value:#x}"), |(_, name)| name.into())
        }
        ("__print_flags" | "__print_flags_u64", [value, separator, table @ ..]) => {
            let separator = separator.value(hit)?.text().filter(|text| text.len() <= 16)?;
            flags(value.number(hit)?, &separator, table)
        }
        ("__print_hex" | "__print_hex_str", [array, length]) => {
            let length = length.number(hit)?.try_into().ok()?;
            hex(array.bytes(hit)?.get(..length)?, if name == "__print_hex" { " " } else { "" })
        }
        ("__print_array", [array, count, size]) => {
            items(&array.bytes(hit)?, count.number(hit)?, size.number(hit)?)?
        }
        ("__print_dynamic_array", [array, size]) => items(&array.bytes(hit)?, i64::MAX, size.number(hit)?)?,
        _ => return None,
    };
    (text.len() <= MAX_TEXT).then(|| Value::Bytes(text.into_bytes().into()))
}

fn entries(table: &[Expression]) -> impl Iterator<Item = (i64, &str)> {
    table.iter().filter_map(|entry| match entry {
        Expression::Entry(number, name) => Some((*number, &**name)),
        _ => None,
    })
}

/// The bits that have no name come last, as a number.
fn flags(mut value: i64, separator: &str, table: &[Expression]) -> String {
    let mut names = Vec::new();
    for (mask, name) in entries(table) {
        if mask != 0 && value & mask == mask {
            names.push(name.to_owned());
            value &= !mask;
        }
    }
    names.extend((value != 0).then(|| format!("{value:#x}")));
    names.join(separator)
}

fn items(bytes: &[u8], count: i64, size: i64) -> Option<String> {
    let size = usize::try_from(size).ok().filter(|&size| size > 0)?;
    let items = bytes.chunks_exact(size).take(count.try_into().ok()?);
    let items: Option<Vec<_>> = items.map(|item| Some(format!("{:#x}", integer(item, false)?))).collect();
    Some(format!("{{{}}}", items?.join(",")))
}
