//! Reads the name that `threading` has for a thread. Its outermost frame is `Thread._bootstrap`, whose `self` has it.

use super::layout::Attributes;
use super::objects::{Code, Objects, byte, pointer, reference};
use calor_unwind::Memory;

/// A `Thread` sets its name among its first attributes.
const MAX_ATTRIBUTES: u64 = 64;
/// These fields of a class are this far past the header of its object.
const TP_BASICSIZE: u64 = 16;
const TP_FLAGS: u64 = 152;
const TP_DICTOFFSET: u64 = 272;
const HAS_INLINE_VALUES: u64 = 1 << 2;

/// The keys of a dictionary, and its values if they stand apart.
struct Table {
    keys: u64,
    values: Option<u64>,
}

/// The name of the thread whose outermost frame is `frame`, and runs `code`.
pub(super) fn read(objects: &Objects, memory: &mut dyn Memory, frame: u64, code: &Code) -> Option<String> {
    if !matches!(&*code.name, "_bootstrap" | "Thread._bootstrap") || !code.file.ends_with("threading.py") {
        return None;
    }
    let thread = reference(memory, frame + objects.layout.frame.locals)?;
    let table = attributes(objects, memory, thread)?;
    let name = look_up(objects, memory, &table, "_name")?;
    objects.string(memory, name).filter(|name| !name.is_empty())
}

fn attributes(objects: &Objects, memory: &mut dyn Memory, object: u64) -> Option<Table> {
    let class = objects.type_of(memory, object)?;
    let class_fields = class + objects.layout.object.header;
    let shared = |memory: &mut dyn Memory, keys, values| {
        Some(Table { keys: pointer(memory, class + keys)?, values: Some(values) })
    };
    // From 3.13, an array of values begins with a word of counts.
    let mut values_header = 0;
    let dictionary = match objects.layout.attributes {
        Attributes::Dictionary => {
            let offset = pointer(memory, class_fields + TP_DICTOFFSET)?;
            pointer(memory, object + offset)?
        }
        Attributes::ValuesOrDictionary { shared_keys } => match pointer(memory, object.checked_sub(32)?)? {
            0 => pointer(memory, object - 24)?,
            values => return shared(memory, shared_keys, values),
        },
        Attributes::Tagged { shared_keys } => match pointer(memory, object.checked_sub(24)?)? {
            tagged if tagged & 1 == 1 => return shared(memory, shared_keys, tagged + 1),
            dictionary => dictionary,
        },
        Attributes::Inline { shared_keys, dictionary_before } => {
            values_header = 8;
            let dictionary = pointer(memory, object.checked_sub(dictionary_before)?)?;
            if dictionary == 0 && memory.word(class_fields + TP_FLAGS)? & HAS_INLINE_VALUES != 0 {
                let values = object + pointer(memory, class_fields + TP_BASICSIZE)?;
                return shared(memory, shared_keys, values + values_header);
            }
            dictionary
        }
    };
    let fields = dictionary + objects.layout.object.header;
    let values = Some(pointer(memory, fields + 24)?).filter(|&values| values != 0);
    Some(Table { keys: pointer(memory, fields + 16)?, values: values.map(|values| values + values_header) })
}

fn look_up(objects: &Objects, memory: &mut dyn Memory, table: &Table, wanted: &str) -> Option<u64> {
    // The entries follow the hash table. Each ends in its key and its value, and may begin with a hash.
    let (count, entries, entry_bytes) = if let Attributes::Dictionary = objects.layout.attributes {
        let slots = pointer(memory, table.keys + 8).filter(|&slots| slots <= 0xffff)?;
        let index_bytes = if slots <= 0xff { slots } else { 2 * slots };
        (memory.word(table.keys + 32)?, table.keys + 40 + index_bytes, 24)
    } else {
        let index_bytes = 1 << byte(memory, table.keys + 9).filter(|&log| log < 32)?;
        let has_hashes = byte(memory, table.keys + 10)? == 0;
        (memory.word(table.keys + 24)?, table.keys + 32 + index_bytes, if has_hashes { 24 } else { 16 })
    };
    for index in 0..count.min(MAX_ATTRIBUTES) {
        let end = entries + (index + 1) * entry_bytes;
        let key = pointer(memory, end - 16)?;
        if key != 0 && objects.string(memory, key)? == wanted {
            return pointer(memory, table.values.map_or(end - 8, |values| values + 8 * index));
        }
    }
    None
}
