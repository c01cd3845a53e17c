//! One function of Go's table.

use super::{GoTable, u32_at};
use crate::Named;
use calor_unwind::LinkAddress;
use std::borrow::Cow;
use std::ops::Range;

/// The positions of the fields of a `_func`.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const LIST_COUNT: usize = 28;
const UNIT: usize = 32;

/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINED_INDEX_LIST: usize = 2;
const INLINED_TREE_DATA: usize = 3;

/// `FuncFlagSPWrite` and `FuncFlagAsm`.
const WRITES_SP: u8 = 2;
const IS_ASSEMBLY: u8 = 4;

/// Keeps a damaged tree from being followed for ever.
const MAX_INLINED: usize = 256;

/// A function that Go's compiler or assembler has made.
#[derive(Clone)]
pub struct GoFunction<'a> {
    table: &'a GoTable,
    record: &'a [u8],
    /// Its addresses, with the padding after its code.
    pub range: Range<LinkAddress>,
}

impl<'a> GoFunction<'a> {
    /// `None` for C code that Go's own linker has listed, of which the table has only the name.
    pub(super) fn new(table: &'a GoTable, record: &'a [u8], range: Range<LinkAddress>) -> Option<Self> {
        let is_whole = record.len() >= table.layout.function_bytes && range.start < range.end;
        (is_whole && u32_at(record, FRAME_SIZES)? != 0).then_some(Self { table, record, range })
    }

    /// Its name, such as `net/http.(*conn).serve`.
    pub fn name(&self) -> Cow<'a, str> {
        u32_at(self.record, NAME).and_then(|at| string_at(&self.table.names, at)).unwrap_or_default()
    }

    fn flags(&self) -> u8 {
        self.record[self.table.layout.function_bytes - 3]
    }

    /// Whether it is written in assembly. A wrapper that the compiler makes for such a function has the same name.
    pub fn is_assembly(&self) -> bool {
        self.flags() & IS_ASSEMBLY != 0
    }

    /// Whether it sets the stack pointer in a way that [`frame_bytes_at`](Self::frame_bytes_at) does not follow.
    pub fn writes_sp(&self) -> bool {
        self.flags() & WRITES_SP != 0
    }

    /// How far the stack pointer is below where it was at the function's entry.
    pub fn frame_bytes_at(&self, address: LinkAddress) -> Option<u32> {
        self.value_at(FRAME_SIZES, address)
    }

    /// Whether it has a frame anywhere.
    pub fn has_frame(&self) -> bool {
        self.values(FRAME_SIZES).any(|(_, bytes)| bytes > 0)
    }

    /// The function and then each one inlined at `address`, with their files and lines.
    pub fn names_at(&self, mut address: LinkAddress) -> Vec<Named> {
        let mut names = Vec::new();
        while names.len() < MAX_INLINED
            && let Some((name, call)) = self.inlined_at(address)
        {
            names.push(self.placed(&name, address));
            address = call;
        }
        names.push(self.placed(&self.name(), address));
        names.reverse();
        names
    }

    fn placed(&self, name: &str, address: LinkAddress) -> Named {
        let file = self.file_at(address).map(|file| file.as_ref().into());
        Named { name: name.into(), named: true, file, line: self.value_at(LINES, address).unwrap_or(0) }
    }

    fn file_at(&self, address: LinkAddress) -> Option<Cow<'a, str>> {
        let index = u32_at(self.record, UNIT)? as usize + self.value_at(FILES, address)? as usize;
        string_at(&self.table.files, u32_at(&self.table.units, 4 * index)?)
    }

    /// The innermost function that is inlined at `address`, and an address that has the line of its call.
    fn inlined_at(&self, address: LinkAddress) -> Option<(Cow<'a, str>, LinkAddress)> {
        let layout = self.table.layout;
        let lists = u32_at(self.record, LIST_COUNT)? as usize;
        let data = usize::from(self.record[layout.function_bytes - 1]);
        if lists <= INLINED_INDEX_LIST || data <= INLINED_TREE_DATA {
            return None;
        }
        let index = self.value_at(layout.function_bytes + 4 * INLINED_INDEX_LIST, address)? as usize;
        let tree = u32_at(self.record, layout.function_bytes + 4 * (lists + INLINED_TREE_DATA))? as usize;
        let call = self.table.function_data.get(tree + index * layout.inlined_bytes..)?;
        let name = string_at(&self.table.names, u32_at(call, layout.inlined_name)?)?;
        Some((name, LinkAddress(self.range.start.0.wrapping_add(u32_at(call, layout.inlined_call)?.into()))))
    }

    /// `None` also where the value is negative, which stands for none.
    fn value_at(&self, field: usize, address: LinkAddress) -> Option<u32> {
        self.values(field).find(|&(end, _)| address < end)?.1.try_into().ok()
    }

    /// The list that a field of the record points to: each value, after the address up to which it holds.
    fn values(&self, field: usize) -> impl Iterator<Item = (LinkAddress, i32)> {
        let start = u32_at(self.record, field).filter(|&start| start != 0);
        let mut bytes = start.and_then(|start| self.table.values.get(start as usize..)).unwrap_or_default();
        let (mut end, mut value) = (self.range.start, -1_i32);
        std::iter::from_fn(move || {
            let change = take_varint(&mut bytes).filter(|&change| change != 0 || end == self.range.start)?;
            // The lowest bit is the sign.
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end.0 = end.0.wrapping_add(u64::from(take_varint(&mut bytes)?) * self.table.instruction_bytes);
            Some((end, value))
        })
    }
}

fn take_varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let &byte = bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn string_at(bytes: &[u8], at: u32) -> Option<Cow<'_, str>> {
    let rest = bytes.get(at as usize..)?;
    Some(String::from_utf8_lossy(&rest[..memchr::memchr(0, rest)?]))
}
