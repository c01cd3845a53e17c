//! Numbers in as few bytes as they need.

/// Appends `value` in LEB128.
pub(crate) fn put(bytes: &mut Vec<u8>, mut value: u64) {
    while value > 127 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// Takes a number that [`put`] wrote off the front of `bytes`.
pub(crate) fn take(bytes: &mut &[u8]) -> u64 {
    let (mut value, mut shift) = (0, 0);
    while let Some((&byte, rest)) = bytes.split_first() {
        *bytes = rest;
        value |= u64::from(byte & 127) << shift;
        if byte < 128 {
            break;
        }
        shift += 7;
    }
    value
}

/// The step from `last` to `value`, with its sign in the lowest bit, so that small negative ones are short.
pub(crate) fn delta(last: u64, value: u64) -> u64 {
    let step = value.wrapping_sub(last) as i64;
    ((step << 1) ^ (step >> 63)) as u64
}

/// The value that a [`delta`] from `last` leads to.
pub(crate) fn after_delta(last: u64, delta: u64) -> u64 {
    last.wrapping_add((delta >> 1) ^ (delta & 1).wrapping_neg())
}
