//! Reads strings and code objects.
//!
//! Any pointer may be stale, as in a frame that is half set up. So every function here gives `None` for what makes no
//! sense, and no sum of addresses can overflow: [`pointer`] gives only those that a process can have.

use super::layout::{Layout, MAX_STRING, REFERENCE_TAGS, StringForm};
use calor_unwind::Memory;

const MAX_LINE_TABLE: u64 = 16 << 20;
const MAX_ADDRESS: u64 = 1 << 57;

/// The pointer at `address`, which may be null.
pub(super) fn pointer(memory: &mut dyn Memory, address: u64) -> Option<u64> {
    memory.word(address).filter(|&value| value < MAX_ADDRESS)
}

/// The object that a frame's field refers to.
pub(super) fn reference(memory: &mut dyn Memory, address: u64) -> Option<u64> {
    Some(pointer(memory, address)? & !REFERENCE_TAGS)
}

pub(super) fn int(memory: &mut dyn Memory, address: u64) -> Option<i32> {
    Some(i32::from_le_bytes(*memory.read(address, 4)?.first_chunk()?))
}

pub(super) fn byte(memory: &mut dyn Memory, address: u64) -> Option<u8> {
    memory.read(address, 1)?.first().copied()
}

/// The objects of one process.
#[derive(Clone, Copy)]
pub(super) struct Objects {
    pub layout: Layout,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
}

/// What a code object says of its function.
#[derive(Debug)]
pub(super) struct Code {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub line_table: Vec<u8>,
}

impl Objects {
    pub fn type_of(&self, memory: &mut dyn Memory, object: u64) -> Option<u64> {
        pointer(memory, object + self.layout.object.header - 8)
    }

    /// The `ob_size` of an object that has one.
    pub fn size_of(&self, memory: &mut dyn Memory, object: u64) -> Option<u64> {
        pointer(memory, object + self.layout.object.header)
    }

    pub fn string(&self, memory: &mut dyn Memory, object: u64) -> Option<String> {
        let layout = self.layout.object;
        let len = self.size_of(memory, object)?.min(MAX_STRING);
        let state = int(memory, object + layout.header + 16)?.cast_unsigned();
        let StringForm { width, is_ascii, characters } = layout.string_form(state)?;
        if len == 0 {
            return Some(String::new());
        }
        let start = match characters {
            Some(distance) => object + distance,
            None => pointer(memory, object + layout.compact)?,
        };
        let bytes = memory.read(start, len as usize * width as usize)?;
        if is_ascii {
            return String::from_utf8(bytes.to_vec()).ok();
        }
        let character = |bytes: &[u8]| {
            let number = bytes.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(bytes.chunks_exact(width as usize).map(character).collect())
    }

    pub fn code(&self, memory: &mut dyn Memory, object: u64) -> Option<Code> {
        let layout = self.layout.code;
        if !self.is_code(memory, object)? {
            return None;
        }
        let first_line = u32::try_from(int(memory, object + layout.first_line)?).ok()?;
        let (name, file) = (pointer(memory, object + layout.name)?, pointer(memory, object + layout.file)?);
        let table = pointer(memory, object + layout.line_table)?;
        let line_table = match self.size_of(memory, table)? {
            0 | MAX_LINE_TABLE.. => Vec::new(),
            len => memory.read(table + self.layout.object.header + 16, len as usize)?.to_vec(),
        };
        Some(Code {
            name: self.string(memory, name)?,
            file: self.string(memory, file)?,
            first_line,
            line_table,
        })
    }

    fn is_code(&self, memory: &mut dyn Memory, object: u64) -> Option<bool> {
        let its_type = self.type_of(memory, object)?;
        if its_type == self.code_type {
            return Some(true);
        }
        // The linker may have given a program that embeds libpython a copy of the type, which is then the one in use.
        let type_name = pointer(memory, its_type + self.layout.object.header + 8)?;
        Some(memory.read(type_name, 5)? == b"code\0")
    }
}
