//! Takes the kernel's addresses out of tracepoints' fields.
//!
//! A field's type does not say whether it is an address, since call sites are `unsigned long` and a probe's
//! arguments are `u64`. So the value decides.

use crate::kernel_addresses::{
    KERNEL, KERNEL_OF_32_BITS, KERNEL_POINTERS, KERNEL_POINTERS_OF_32_BITS, masked,
};
use calor_profile::{Declaration, Fields, Profile, Shape, Tracepoint};
use std::collections::HashMap;
use std::ops::Range;

/// The kernel's tracepoints have a few dozen, and its probes 128.
const MAX_FIELDS: usize = 256;

/// What a tracepoint's format says of its hits.
struct Layout<'a> {
    fields: Vec<Declaration<'a>>,
    /// The names of the arrays of `char` that end at a NUL. A few hold bytes, such as a network address.
    strings: Vec<&'a str>,
}

impl<'a> Layout<'a> {
    fn of(tracepoint: &'a Tracepoint) -> Self {
        let (declarations, statement) =
            tracepoint.format.split_once("\nprint fmt:").unwrap_or((&tracepoint.format, ""));
        let fields: Vec<_> = declarations.lines().filter_map(Declaration::parse).take(MAX_FIELDS).collect();
        let prints_bytes = ["__print_hex", "__print_array", "%*ph", "%ph", "%pI", "%pM", "%pU"]
            .iter()
            .any(|it| statement.contains(it));
        let is_string = |field: &&Declaration| {
            let is_indexed = statement.contains(&format!("REC->{}[", field.name));
            field.is_text()
                && !is_indexed
                && (!prints_bytes || field.name.ends_with("comm") || field.name.ends_with("name"))
        };
        let strings = fields.iter().filter(is_string).map(|field| field.name).collect();
        Self { fields, strings }
    }
}

/// Masks the addresses in each sample's fields. In text, `addresses` says which numbers are the kernel's.
///
/// The table is made anew, since fields that differed only in an address become one.
pub(crate) fn mask_fields(profile: &mut Profile, addresses: &Range<u64>) {
    if profile.fields.is_empty() {
        return;
    }
    let old = std::mem::take(&mut profile.fields);
    let mut new_ids = HashMap::new();
    let mut layouts: HashMap<&Tracepoint, Layout> = HashMap::new();
    for sample in &mut profile.samples {
        let Some(id) = sample.fields else { continue };
        // A system call's arguments and result are the program's own numbers, however negative they are.
        let event = &profile.events[sample.event].name;
        let is_system_call = event.starts_with("syscalls:") || event.starts_with("raw_syscalls:");
        let new_id = new_ids.entry((id, is_system_call)).or_insert_with(|| {
            profile.fields.intern(match &old[id] {
                Fields::Printed(text) if is_system_call => Fields::Printed(text.clone()),
                Fields::Printed(text) => {
                    let mut bytes = text.as_bytes().to_vec();
                    mask_text(&mut bytes, addresses);
                    Fields::Printed(String::from_utf8_lossy(&bytes).into())
                }
                Fields::Raw { tracepoint, bytes } => {
                    let layout = layouts.entry(tracepoint).or_insert_with(|| Layout::of(tracepoint));
                    let mut bytes = without_padding(bytes, &layout.fields);
                    if !is_system_call {
                        mask_hit(&mut bytes, layout);
                    }
                    Fields::Raw { tracepoint: tracepoint.clone(), bytes }
                }
            })
        });
        sample.fields = Some(*new_id);
    }
}

/// The kernel builds each hit in a buffer that it does not clear, so what lies between the fields is left over
/// from other hits.
fn without_padding(hit: &[u8], declared: &[Declaration]) -> Box<[u8]> {
    let mut kept = vec![0; hit.len()];
    for field in declared {
        let own = Some(field.offset..field.offset + field.size).filter(|own| own.end <= hit.len());
        for range in own.into_iter().chain(values(field, hit)) {
            kept[range.clone()].copy_from_slice(&hit[range]);
        }
    }
    kept.into()
}

/// The place of a field's value. A probe's array of strings has one for each string.
fn values(field: &Declaration, hit: &[u8]) -> Vec<Range<usize>> {
    const LOCATION: usize = 4;
    const MAX_STRINGS: usize = 64;
    if field.shape != Shape::Dynamic {
        return field.range(hit).into_iter().collect();
    }
    let starts = (field.offset..field.offset + field.size).step_by(LOCATION);
    starts
        .take(MAX_STRINGS)
        .filter_map(|offset| Declaration { offset, size: LOCATION, ..*field }.range(hit))
        .collect()
}

fn mask_hit(hit: &mut [u8], layout: &Layout) {
    for field in &layout.fields {
        for range in values(field, hit) {
            if field.is_text() && field.shape != Shape::Number {
                if layout.strings.contains(&field.name) {
                    clear_after_text(&mut hit[range.clone()]);
                }
                mask_text(&mut hit[range], &KERNEL);
            } else if let Some((size, addresses)) = possible_addresses(field) {
                for item in hit[range].chunks_exact_mut(size) {
                    let number = little_endian(item);
                    if addresses.contains(&number) {
                        item.copy_from_slice(&masked(number).to_le_bytes()[..size]);
                    }
                }
            }
        }
    }
}

/// The size of a field's items, and which of their values are addresses. `None` if none is.
fn possible_addresses(field: &Declaration) -> Option<(usize, Range<u64>)> {
    let (is_pointer, is_long) = (field.is_pointer(), field.kind.contains("long"));
    let size = match field.shape {
        Shape::Number => field.size,
        Shape::Array(Some(length @ 1..)) if field.size > 0 => field.size / length,
        _ if is_pointer || is_long || field.kind.contains("64") => 8,
        _ => return None,
    };
    let addresses = match size {
        8 if is_pointer => KERNEL_POINTERS,
        4 if is_pointer => KERNEL_POINTERS_OF_32_BITS,
        _ if field.is_signed => return None,
        8 => KERNEL,
        4 if is_long => KERNEL_OF_32_BITS,
        _ => return None,
    };
    Some((size, addresses))
}

/// What follows a string in its array is left over from other hits too.
fn clear_after_text(array: &mut [u8]) {
    let end = array.iter().position(|&byte| byte == 0).unwrap_or(array.len());
    array[end..].fill(0);
}

/// Replaces each word that is one of `addresses` with a number of the same length.
fn mask_text(text: &mut [u8], addresses: &Range<u64>) {
    let is_32_bits = addresses.end <= 1 << 32;
    let hex_digits = if is_32_bits { 8 } else { 16 };
    for word in text.split_mut(|byte| !byte.is_ascii_alphanumeric()) {
        let (start, radix) = match word {
            [b'0', b'x' | b'X', ..] => (2, 16),
            _ if word.len() == hex_digits => (0, 16),
            // Three billion is an ordinary number of nanoseconds or of bytes.
            _ if is_32_bits => continue,
            _ => (0, 10),
        };
        let digits = &mut word[start..];
        let number = str::from_utf8(digits).ok().and_then(|text| u64::from_str_radix(text, radix).ok());
        let Some(address) = number.filter(|number| addresses.contains(number)).map(masked) else { continue };
        let width = digits.len();
        let written = if radix == 16 { format!("{address:0width$x}") } else { format!("{address:0width$}") };
        digits.copy_from_slice(written.as_bytes());
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
