//! Takes the kernel's addresses out of tracepoints' fields.
//!
//! A field's type does not say whether it is an address, since call sites are `unsigned long` and a probe's
//! arguments are `u64`. So the value decides.

use crate::KERNEL_OFFSET_MASK;
use calor_profile::{Declaration, Fields, Id, Profile, Shape, Tracepoint};
use std::collections::HashMap;
use std::ops::Range;

/// The last 16 MB are at the same place in every boot, and their numbers are mostly errors and other small
/// negative ones.
const KERNEL: Range<u64> = 0xff00_0000_0000_0000..0xffff_ffff_ff00_0000;
/// A pointer may also have a tag in its top byte.
const KERNEL_POINTERS: Range<u64> = 1 << 63..KERNEL.end;
/// From where Arm has its modules, under the usual split of 3 GB and 1 GB.
const KERNEL_OF_32_BITS: Range<u64> = 0xbf00_0000..0xff00_0000;
/// Under any split.
const KERNEL_POINTERS_OF_32_BITS: Range<u64> = 1 << 30..KERNEL_OF_32_BITS.end;
/// Every address is moved to this page. In the first one, a pointer to the start of a page would read as null.
const PAGE: u64 = 0x1000;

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

/// The table is made anew, since fields that differed only in an address become one.
pub(crate) fn hide_kernel_addresses(profile: &mut Profile) {
    if profile.fields.is_empty() {
        return;
    }
    let old = std::mem::take(&mut profile.fields);
    let mut new_ids = vec![[None; 2]; old.len()];
    let mut layouts: HashMap<&Tracepoint, Layout> = HashMap::new();
    for sample in &mut profile.samples {
        let Some(id) = sample.fields else { continue };
        // A system call's arguments and result are the program's own numbers, however negative they are.
        let event = &profile.events[sample.event].name;
        let are_programs = event.starts_with("syscalls:") || event.starts_with("raw_syscalls:");
        let new_id = new_ids[id.index()][usize::from(are_programs)].get_or_insert_with(|| {
            profile.fields.intern(match &old[id] {
                Fields::Printed(text) if are_programs => Fields::Printed(text.clone()),
                Fields::Printed(text) => {
                    let mut bytes = text.as_bytes().to_vec();
                    hide_in_text(&mut bytes);
                    Fields::Printed(String::from_utf8_lossy(&bytes).into())
                }
                Fields::Raw { tracepoint, bytes } => {
                    let layout = layouts.entry(tracepoint).or_insert_with(|| Layout::of(tracepoint));
                    let mut bytes = without_padding(bytes, &layout.fields);
                    if !are_programs {
                        hide_in_hit(&mut bytes, layout);
                    }
                    Fields::Raw { tracepoint: tracepoint.clone(), bytes }
                }
            })
        });
        sample.fields = Some(*new_id);
    }
}

fn hidden(address: u64) -> u64 {
    PAGE | address & KERNEL_OFFSET_MASK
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

fn hide_in_hit(hit: &mut [u8], layout: &Layout) {
    for field in &layout.fields {
        for range in values(field, hit) {
            if field.is_text() && field.shape != Shape::Number {
                if layout.strings.contains(&field.name) {
                    clear_after_text(&mut hit[range.clone()]);
                }
                hide_in_text(&mut hit[range]);
            } else if let Some((size, addresses)) = possible_addresses(field) {
                for item in hit[range].chunks_exact_mut(size) {
                    let number = little_endian(item);
                    if addresses.contains(&number) {
                        item.copy_from_slice(&hidden(number).to_le_bytes()[..size]);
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

/// Replaces each word that is an address in hexadecimal or in decimal with one of the same length.
fn hide_in_text(text: &mut [u8]) {
    for word in text.split_mut(|byte| !byte.is_ascii_alphanumeric()) {
        let (start, radix) = match word {
            [b'0', b'x' | b'X', ..] => (2, 16),
            _ if word.len() == 16 => (0, 16),
            _ => (0, 10),
        };
        let digits = &mut word[start..];
        let number = str::from_utf8(digits).ok().and_then(|text| u64::from_str_radix(text, radix).ok());
        let Some(address) = number.filter(|number| KERNEL.contains(number)).map(hidden) else { continue };
        let width = digits.len();
        let written = if radix == 16 { format!("{address:0width$x}") } else { format!("{address:0width$}") };
        digits.copy_from_slice(written.as_bytes());
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
