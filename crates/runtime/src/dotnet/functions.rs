//! Finds the entry that describes the function at an address. A method is one function, and each of its handlers another.
//!
//! A precompiled assembly is a PE image with a sorted table of entries. A method that was compiled in the process has its
//! entries in a header, to which the word before its code points.

use super::unwind_codes::{self, Prologue};
use crate::{LiveMemory, WalkContext};
use calor_unwind::{Pc, ProcessAddress};
use std::ops::Range;
use std::sync::Arc;

const PAGE: u64 = 4096;
/// How far before an address the start of its method is looked for, and the start of its image.
const MAX_METHOD_BYTES: u64 = 256 << 10;
const MAX_IMAGE_BYTES: u64 = 128 << 20;
/// Images begin at multiples of this.
const IMAGE_ALIGNMENT: u64 = 64 << 10;
/// A header has four pointers, then the number of entries, and then those.
const COUNT_IN_HEADER: u64 = 32;
const MAX_FUNCTIONS: u32 = 4096;
const ENTRY_BYTES: usize = 12;
const MAX_TABLE_BYTES: u32 = 64 << 20;
const HEADER_BYTES: usize = 1024;
/// In a PE file's header, counted from its signature.
const OPTIONAL_BYTES_AT: usize = 20;
const OPTIONAL_HEADER_AT: usize = 24;
const IMAGE_BYTES_AT: usize = 80;
const TABLE_AT: usize = 160;
/// In the description of a section: its address in the image, and its offset in the file.
const SECTION_PLACE_AT: [usize; 2] = [12, 20];

pub(super) struct Function {
    pub code: Range<u64>,
    /// `None` if its codes cannot be used.
    pub prologue: Option<Prologue>,
}

/// The offsets of a function's start, of its end and of its unwind codes.
type Entry = [u32; 3];

struct Image {
    addresses: Range<u64>,
    entries: Vec<Entry>,
}

#[derive(Default)]
pub(super) struct Functions {
    images: Vec<Image>,
    /// Where the search for an image has found none.
    imageless: Vec<u64>,
}

impl Functions {
    /// `None` for a stub, which has no entry.
    pub fn find(&mut self, address: u64, walk: &mut dyn WalkContext) -> Option<Arc<Function>> {
        let (base, entry) = match self.image_at(address, walk.live()) {
            Some(image) => {
                (image.addresses.start, entry_at(&image.entries, address - image.addresses.start)?)
            }
            None => {
                let (base, entries) = method_before(address, walk)?;
                (base, entry_at(&entries, address - base)?)
            }
        };
        let [start, end, codes] = entry.map(|offset| base.wrapping_add(offset.into()));
        let mut bytes = [0; unwind_codes::MAX_BYTES];
        let len = walk.live().read(ProcessAddress(codes), &mut bytes);
        Some(Arc::new(Function { code: start..end, prologue: Prologue::parse(&bytes[..len]) }))
    }

    fn image_at(&mut self, address: u64, memory: &dyn LiveMemory) -> Option<&Image> {
        let block = address - address % IMAGE_ALIGNMENT;
        if let Some(index) = self.images.iter().position(|image| image.addresses.contains(&address)) {
            return self.images.get(index);
        }
        if self.imageless.contains(&block) {
            return None;
        }
        let starts = (block.saturating_sub(MAX_IMAGE_BYTES)..=block).rev().step_by(IMAGE_ALIGNMENT as usize);
        let is_searched = |start: &u64| {
            self.imageless.contains(start) || self.images.iter().any(|image| image.addresses.contains(start))
        };
        let nearest =
            starts.take_while(|start| !is_searched(start)).find_map(|start| Image::read(start, memory));
        match nearest.filter(|image| image.addresses.contains(&address)) {
            Some(image) => {
                self.images.push(image);
                self.images.last()
            }
            None => {
                self.imageless.push(block);
                None
            }
        }
    }
}

impl Image {
    fn read(start: u64, memory: &dyn LiveMemory) -> Option<Self> {
        let mut bytes = [0; HEADER_BYTES];
        memory.read(ProcessAddress(start), &mut bytes);
        let header = bytes.get(number(bytes.strip_prefix(b"MZ")?, 0x3c - 2)? as usize..)?;
        if !header.starts_with(b"PE\0\0") {
            return None;
        }
        // The first section shares its page of the file with the header, which then shows once more where that is mapped.
        let first_section = OPTIONAL_HEADER_AT + (number(header, OPTIONAL_BYTES_AT)? & 0xffff) as usize;
        let [address, offset] = SECTION_PLACE_AT.map(|at| number(header, first_section + at).map(u64::from));
        let (earlier, mut there) = (start.wrapping_sub(address?.saturating_sub(offset?)), [0; HEADER_BYTES]);
        memory.read(ProcessAddress(earlier), &mut there);
        let start = if there == bytes { earlier } else { start };

        let (table, len) = (number(header, TABLE_AT)?, number(header, TABLE_AT + 4)?.min(MAX_TABLE_BYTES));
        let entries = read_entries(start + u64::from(table), len as usize / ENTRY_BYTES, memory)?;
        Some(Self { addresses: start..start + u64::from(number(header, IMAGE_BYTES_AT)?), entries })
    }
}

/// The entries of the last compiled method that begins at or before `address`, and what their offsets are from.
fn method_before(address: u64, walk: &mut dyn WalkContext) -> Option<(u64, Vec<Entry>)> {
    let (mut end, mut bytes) = (address - address % 8, [0; PAGE as usize]);
    while end > PAGE && address - end < MAX_METHOD_BYTES {
        let start = (end - 1) / PAGE * PAGE;
        // The pages of stubs lie between those of their data, whose many pointers would each have to be tried.
        walk.code_at(Pc::Instruction(ProcessAddress(start)))?;
        let memory = walk.live();
        let piece = &mut bytes[..(end - start) as usize];
        if memory.read(ProcessAddress(start), piece) < piece.len() {
            return None;
        }
        let mut words = piece.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).enumerate().rev();
        let method = words.find_map(|(index, word)| method_at(start + 8 * index as u64 + 8, word, memory));
        if method.is_some() {
            return method;
        }
        end = start;
    }
    None
}

/// `None` unless `header` points to the header of a method whose code begins at `code`.
fn method_at(code: u64, header: u64, memory: &dyn LiveMemory) -> Option<(u64, Vec<Entry>)> {
    if !(1 << 32..1 << 47).contains(&header) || !header.is_multiple_of(4) {
        return None;
    }
    let count = memory.word(ProcessAddress(header + COUNT_IN_HEADER))? as u32;
    let count = Some(count).filter(|count| (1..=MAX_FUNCTIONS).contains(count))?;
    let entries = read_entries(header + COUNT_IN_HEADER + 4, count as usize, memory)?;
    // The functions follow each other, and the unwind codes follow the last.
    let (&[first, _, first_codes], &[_, end, _]) = entries.first().zip(entries.last())?;
    let is_method = entries.iter().flat_map(|&[start, end, _]| [start, end]).is_sorted()
        && first < end
        && first_codes.checked_sub(end).is_some_and(|gap| u64::from(gap) < MAX_METHOD_BYTES);
    is_method.then_some((code.checked_sub(first.into())?, entries))
}

fn read_entries(address: u64, count: usize, memory: &dyn LiveMemory) -> Option<Vec<Entry>> {
    let mut bytes = vec![0; count * ENTRY_BYTES];
    if count > 0 && memory.read(ProcessAddress(address), &mut bytes) < bytes.len() {
        return None;
    }
    bytes.chunks(ENTRY_BYTES).map(|it| Some([number(it, 0)?, number(it, 4)?, number(it, 8)?])).collect()
}

fn entry_at(entries: &[Entry], offset: u64) -> Option<Entry> {
    let after = entries.partition_point(|&[start, ..]| u64::from(start) <= offset);
    entries[..after].last().copied().filter(|&[_, end, _]| offset < end.into())
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
