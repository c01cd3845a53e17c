//! The names, files and lines of Java methods.

use super::layout::{Layout, MethodLayout};
use super::read::{self, Field, Numbers};
use super::unloading::Unloading;
use crate::clock::Times;
use crate::{LiveMemory, MemoryRegion, SourceFrame, SourceFunction};
use calor_binary::BoundedCache;
use calor_profile::Category;
use calor_unwind::ProcessAddress;
use std::ops::Range;
use std::sync::Arc;

const MAX_CACHED: usize = 40_000;
/// The bit in a `ConstMethod`'s flags.
const HAS_LINES: u64 = 1;
/// A class file has room for no more lines of one method than would fill this.
const MAX_LINE_TABLE_BYTES: u64 = 512 << 10;

pub(super) struct Method {
    function: Arc<SourceFunction>,
    /// The addresses of its bytecodes. A native method has none.
    pub bytecodes: Range<u64>,
    /// The index of the bytecode at which each line starts, in that order, and the line.
    lines: Vec<(u32, u32)>,
    // These tell it from another that has its address after its class has been unloaded.
    const_method: u64,
    name_index: u64,
    class: Arc<Class>,
}

struct Class {
    /// The addresses of its constants, of itself and of its name.
    pool: u64,
    address: u64,
    name_address: u64,
    /// A class of the same size can take every one of these addresses.
    name: Vec<u8>,
    source: String,
}

impl Method {
    /// Its frame at the bytecode with this index, or at no particular line.
    pub fn frame(&self, index: Option<u32>, category: Category) -> SourceFrame {
        let started =
            index.and_then(|index| self.lines.partition_point(|&(start, _)| start <= index).checked_sub(1));
        SourceFrame {
            function: self.function.clone(),
            line: started.map_or(0, |at| self.lines[at].1),
            category,
        }
    }

    /// `class_of` gives the class that has the constants at an address.
    fn read(
        layout: &Layout,
        address: u64,
        memory: &dyn LiveMemory,
        class_of: impl FnOnce(u64) -> Option<Arc<Class>>,
    ) -> Option<Self> {
        let (excess, layout) = (layout.number_excess, &layout.method);
        let const_method = layout.const_method.at(address, memory)?;
        let header = read::bytes(memory, const_method, layout.const_method_bytes)?;
        let (class, name_index) = (class_of(layout.pool.of(&header)?)?, layout.name_index.of(&header)?);
        let own_name = constant(layout, class.pool, name_index, memory)?;
        let (name, file) = name_and_file(&from_modified_utf8(&class.name), &own_name, &class.source);

        let start = const_method.checked_add(layout.const_method_bytes)?;
        let bytecodes = start..start.checked_add(layout.code_size.of(&header)?)?;
        let mut lines = Vec::new();
        if layout.flags.of(&header)? & HAS_LINES != 0 {
            let end = const_method.checked_add(8 * layout.const_method_words.of(&header)?)?;
            let table = read::bytes(
                memory,
                bytecodes.end,
                end.checked_sub(bytecodes.end)?.min(MAX_LINE_TABLE_BYTES),
            )?;
            lines = decode_lines(Numbers { bytes: &table, excess })?;
        }
        let first_line = lines.iter().map(|&(_, line)| line).min().unwrap_or(0);
        let function = Arc::new(SourceFunction { name: name.into(), file: file.into(), first_line });
        Some(Self { function, bytecodes, lines, const_method, name_index, class })
    }

    /// Whether [`read`](Self::read) would give the same again. All the addresses are known, so one system call serves.
    fn is_at(&self, layout: &MethodLayout, address: u64, memory: &dyn LiveMemory) -> bool {
        let region = |start, len| MemoryRegion { start, bytes: vec![0; len] };
        let member = |base: u64, field: Field| region(base.wrapping_add(field.offset), field.size);
        let known = &*self.class;
        let mut regions = [
            member(address, layout.const_method),
            member(known.pool, layout.pool_holder),
            member(known.address, layout.class_name),
            region(self.const_method, layout.const_method_bytes as usize),
            region(known.name_address, layout.symbol_body as usize + known.name.len()),
        ];
        let is_read = memory.read_regions(&mut regions) == regions.len();
        let [const_method, class, class_name, header, name] = regions.map(|region| region.bytes);
        is_read
            && [const_method, class, class_name]
                == [self.const_method, known.address, known.name_address].map(u64::to_le_bytes)
            && (layout.pool.of(&header), layout.name_index.of(&header))
                == (Some(known.pool), Some(self.name_index))
            && text_of(layout, &name) == Some(&known.name)
    }
}

impl Class {
    fn read(layout: &MethodLayout, pool: u64, memory: &dyn LiveMemory) -> Option<Self> {
        let address = layout.pool_holder.at(pool, memory)?;
        let name_address = layout.class_name.at(address, memory)?;
        let source_index = match (layout.source_index_in_pool, layout.source_index_in_class) {
            (Some(field), _) => field.at(pool, memory)?,
            (_, Some(field)) => field.at(address, memory)?,
            _ => 0,
        };
        let source =
            if source_index == 0 { String::new() } else { constant(layout, pool, source_index, memory)? };
        Some(Self { pool, address, name_address, name: symbol(layout, name_address, memory)?, source })
    }
}

/// One of the texts among a class's constants.
fn constant(layout: &MethodLayout, pool: u64, index: u64, memory: &dyn LiveMemory) -> Option<String> {
    let address = read::word(memory, pool.wrapping_add(layout.pool_bytes + 8 * index))?;
    Some(from_modified_utf8(&symbol(layout, address, memory)?))
}

/// The text of a `Symbol`, if the copy has all of it.
fn text_of<'a>(layout: &MethodLayout, symbol: &'a [u8]) -> Option<&'a [u8]> {
    symbol.get(layout.symbol_body as usize..)?.get(..layout.symbol_len.of(symbol)? as usize)
}

fn symbol(layout: &MethodLayout, address: u64, memory: &dyn LiveMemory) -> Option<Vec<u8>> {
    // Most are so short that one system call gets both the length and the text.
    let mut start = [0; 128];
    let len = memory.read(ProcessAddress(address), &mut start);
    let text = match text_of(layout, &start[..len]) {
        Some(text) => text.to_vec(),
        None => read::bytes(
            memory,
            address.wrapping_add(layout.symbol_body),
            layout.symbol_len.of(&start[..len])?,
        )?,
    };
    // Java's own form of UTF-8 has no zero byte, and most other memory has.
    (!text.is_empty() && !text.contains(&0)).then_some(text)
}

/// Java writes each half of a surrogate pair as if it were a character.
fn from_modified_utf8(bytes: &[u8]) -> String {
    let mut units: Vec<u16> = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        match (byte, units.last_mut()) {
            (0x80..0xc0, Some(unit)) => *unit = *unit << 6 | u16::from(byte & 0x3f),
            (0xc0..0xe0, _) => units.push((byte & 0x1f).into()),
            (0xe0.., _) => units.push((byte & 0x0f).into()),
            _ => units.push(byte.into()),
        }
    }
    String::from_utf16_lossy(&units)
}

/// The name as in a Java stack trace, and the source file's path from the root of the packages.
fn name_and_file(class: &str, method: &str, source: &str) -> (String, String) {
    // The name of a hidden class, such as a lambda's, ends in an address or a number that differs from run to run.
    let is_suffix =
        |suffix: &str| suffix.starts_with("0x") || suffix.bytes().all(|byte| byte.is_ascii_digit());
    let class =
        class.rsplit_once(['+', '/']).filter(|(_, suffix)| is_suffix(suffix)).map_or(class, |it| it.0);
    let file = match class.rsplit_once('/') {
        // Classes that the JDK generates give their own name, such as `LambdaForm$MH`.
        _ if !source.contains('.') => String::new(),
        Some((package, _)) if !source.contains('/') => format!("{package}/{source}"),
        _ => source.into(),
    };
    (format!("{}.{method}", class.replace('/', ".")), file)
}

/// Each entry has the distances from the last: in one byte, or after a mark as two numbers.
fn decode_lines(mut table: Numbers<'_>) -> Option<Vec<(u32, u32)>> {
    let (mut lines, mut index, mut line) = (Vec::new(), 0u32, 0u32);
    loop {
        let (index_step, line_step) = match table.byte()? {
            0 => break,
            0xff => (table.signed()?, table.signed()?),
            both => (i32::from(both >> 3), i32::from(both & 7)),
        };
        (index, line) = (index.wrapping_add_signed(index_step), line.wrapping_add_signed(line_step));
        lines.push((index, line));
    }
    lines.sort_by_key(|&(index, _)| index);
    Some(lines)
}

#[derive(Clone)]
struct Cached {
    method: Arc<Method>,
    /// The times of the samples for which it is known to be the one at its address.
    valid: Range<u64>,
    /// The time of the sample for which it was last read or checked.
    seen: u64,
}

pub(super) struct Methods {
    by_address: BoundedCache<u64, Cached>,
    /// By the addresses of their constants, each with the time of a sample that saw it.
    classes: BoundedCache<u64, (Arc<Class>, u64)>,
    pub unloading: Unloading,
}

impl Methods {
    pub fn new(unloading: Unloading) -> Self {
        Self { by_address: BoundedCache::new(MAX_CACHED), classes: BoundedCache::new(MAX_CACHED), unloading }
    }

    /// The method whose `Method` was at `address` when the sample was taken.
    pub fn get(
        &mut self,
        layout: &Layout,
        address: u64,
        times: Times,
        memory: &dyn LiveMemory,
    ) -> Option<Arc<Method>> {
        let mut since = 0;
        if let Some(Cached { method, valid, seen }) = self.by_address.get(address) {
            if times.sample < valid.end {
                return valid.contains(&times.sample).then_some(method);
            }
            if valid.contains(&seen) && self.unloading.has_kept(seen, times, memory) {
                return Some(method);
            }
            // A process that has ended has unloaded nothing since.
            if method.is_at(&layout.method, address, memory)
                || read::word(memory, layout.call_stub_return).is_none()
            {
                self.by_address.insert(
                    address,
                    Cached { method: method.clone(), valid: valid.start..times.now + 1, seen: times.sample },
                );
                return Some(method);
            }
            // Which of the two the samples up to now have seen is not known.
            since = times.now + 1;
        }
        let class_of = |pool| match self.classes.get(pool) {
            Some((class, seen)) if seen <= times.sample && self.unloading.has_kept(seen, times, memory) => {
                Some(class)
            }
            _ => Class::read(&layout.method, pool, memory).map(Arc::new),
        };
        let method = Arc::new(Method::read(layout, address, memory, class_of)?);
        let since = since.max(self.unloading.holds_since(times, memory));
        if since <= times.sample {
            self.classes.insert(method.class.pool, (method.class.clone(), times.sample));
        }
        self.by_address.insert(
            address,
            Cached { method: method.clone(), valid: since..times.now + 1, seen: times.sample },
        );
        (since <= times.sample).then_some(method)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_of_stack_traces_without_what_differs_from_run_to_run() {
        for (class, source, name, file) in [
            (
                "java/util/HashMap$Node",
                "HashMap.java",
                "java.util.HashMap$Node.run",
                "java/util/HashMap.java",
            ),
            ("Main", "Main.java", "Main.run", "Main.java"),
            ("a/Main$$Lambda+0x000076f84c000a00", "", "a.Main$$Lambda.run", ""),
            ("a/Main$$Lambda$1/1831932724", "", "a.Main$$Lambda$1.run", ""),
            ("a/Handle$Holder", "Handle$Holder", "a.Handle$Holder.run", ""),
            ("a/core$eval", "a/core.clj", "a.core$eval.run", "a/core.clj"),
        ] {
            assert_eq!(name_and_file(class, "run", source), (name.into(), file.into()));
        }
        assert_eq!(from_modified_utf8(b"a\xc3\xa9\xed\xa0\x81\xed\xb0\x80"), "aé\u{10400}");
    }

    #[test]
    fn lines_may_jump_back_and_a_table_needs_its_end() {
        let table = [0xff, 0, 40, 4 << 3 | 1, 0xff, 80, 3, 0];
        let decode = |bytes| decode_lines(Numbers { bytes, excess: 0 });
        assert_eq!(decode(&table), Some(vec![(0, 20), (4, 21), (44, 19)]));
        assert_eq!(decode(&table[..7]), None);
    }
}
