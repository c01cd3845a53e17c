//! Go's own table of functions, `.gopclntab`. The runtime needs it, so stripping leaves it.
//!
//! It has each function's name, lines, inlined calls and frame sizes. The layouts are those of `runtime/symtab.go`.

mod function;
mod module_data;

pub use function::GoFunction;

use crate::Elf;
use bytes::Bytes;
use calor_unwind::LinkAddress;
use module_data::ModuleData;
use std::ops::RangeInclusive;

/// The versions of Go 1 whose tables and runtime have been checked. Go changes both without changing the table's
/// magic number.
pub const KNOWN_GO_VERSIONS: RangeInclusive<u32> = 19..=26;

/// Any of these shows that Go's linker made a binary, or that Go code was linked into it.
const SECTIONS: [&str; 3] = [".gopclntab", ".go.buildinfo", ".note.go.buildid"];
/// Where the table is, or in the last case may be among other data.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];

/// Why the table of a Go binary is not used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GoTableError {
    /// It was built by this version, which is not among [`KNOWN_GO_VERSIONS`].
    UnknownVersion(String),
    /// It does not say which version built it, or its table is missing or damaged.
    Unreadable,
}

/// What differs between the two formats of the table.
struct Layout {
    magic: u32,
    /// The size of a `_func`. It ends in its kind, its flags, padding and the number of its `funcdata`.
    function_bytes: usize,
    /// The size of an `inlinedCall`, and where it has its name and the position of its call.
    inlined_bytes: usize,
    inlined_name: usize,
    inlined_call: usize,
    /// Which word of `moduledata` is `gofunc`.
    function_data_word: u64,
}

const GO_1_18: Layout = Layout {
    magic: 0xffff_fff0,
    function_bytes: 40,
    inlined_bytes: 20,
    inlined_name: 12,
    inlined_call: 16,
    function_data_word: 38,
};
const GO_1_20: Layout = Layout {
    magic: 0xffff_fff1,
    function_bytes: 44,
    inlined_bytes: 16,
    inlined_name: 4,
    inlined_call: 8,
    function_data_word: 40,
};

/// The table of one binary.
pub struct GoTable {
    layout: &'static Layout,
    /// The address that functions' offsets count from.
    text: u64,
    /// The unit in which the tables count distances in the code.
    instruction_bytes: u64,
    function_count: usize,
    names: Bytes,
    /// For each compilation unit, its files as positions in `files`.
    units: Bytes,
    files: Bytes,
    /// The lists that give a value, such as the line, for each address of a function.
    values: Bytes,
    /// An index by address, and then the records of the functions.
    functions: Bytes,
    /// What those records point to, such as the trees of inlined calls.
    function_data: Bytes,
}

impl GoTable {
    /// The table of a file, or `None` if it has no Go code.
    pub(crate) fn of(elf: &Elf) -> Option<Result<Self, GoTableError>> {
        SECTIONS.iter().any(|name| elf.has_section(name)).then(|| Self::read(elf))
    }

    fn read(elf: &Elf) -> Result<Self, GoTableError> {
        let version = version_of(elf).ok_or(GoTableError::Unreadable)?;
        let layout = match minor_version(&version).filter(|minor| KNOWN_GO_VERSIONS.contains(minor)) {
            None => return Err(GoTableError::UnknownVersion(version)),
            Some(..20) => &GO_1_18,
            Some(_) => &GO_1_20,
        };
        let signature = [&layout.magic.to_le_bytes()[..], &[0, 0]].concat();
        for section in TABLE_SECTIONS.iter().filter_map(|name| elf.loaded_section(name)) {
            for at in memchr::memmem::find_iter(&section.bytes, &signature) {
                let address = section.address.0.wrapping_add(at as u64);
                if let Some(table) = Self::at(elf, layout, address, section.bytes.slice(at..)) {
                    return Ok(table);
                }
            }
        }
        Err(GoTableError::Unreadable)
    }

    /// The table whose `pcHeader` is at the start of `bytes`, if that is one.
    fn at(elf: &Elf, layout: &'static Layout, address: u64, bytes: Bytes) -> Option<Self> {
        let &[instruction_bytes @ (1 | 4), 8] = bytes.get(6..8)? else { return None };
        let field =
            |index: usize| usize::try_from(u64::from_le_bytes(*bytes.get(8 * index..)?.first_chunk()?)).ok();
        let part = |index: usize| field(index).filter(|&at| at <= bytes.len()).map(|at| bytes.slice(at..));
        let module = ModuleData::find(elf, address, address.checked_add(field(4)? as u64)?)?;
        let table = Self {
            layout,
            text: module.word(ModuleData::TEXT)?,
            instruction_bytes: instruction_bytes.into(),
            function_count: field(1)?,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            values: part(7)?,
            functions: part(8)?,
            function_data: elf.loaded(LinkAddress(module.word(layout.function_data_word)?))?,
        };
        // The two differ if the linker has split an enormous program's text, and put other code in between.
        (table.entry_of(table.function_count)?.0 == module.word(ModuleData::MAX_PC)?).then_some(table)
    }

    /// The index has one more entry than there are functions, for the end of the last.
    fn entry_of(&self, index: usize) -> Option<LinkAddress> {
        let offset = u32_at(&self.functions, index.checked_mul(8)?)?;
        Some(LinkAddress(self.text.wrapping_add(offset.into())))
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let record = self.functions.get(u32_at(&self.functions, 8 * index + 4)? as usize..)?;
        GoFunction::new(self, record, self.entry_of(index)?..self.entry_of(index + 1)?)
    }

    /// The function that holds `address`.
    pub fn function_at(&self, address: LinkAddress) -> Option<GoFunction<'_>> {
        let offset = u32::try_from(address.0.checked_sub(self.text)?).ok()?;
        let index = self.functions.as_chunks::<8>().0.get(..self.function_count)?;
        let after = index.partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        self.function(after.checked_sub(1)?).filter(|function| function.range.contains(&address))
    }

    /// All functions, in the order of their addresses.
    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.function_count).filter_map(|index| self.function(index))
    }
}

/// The version as `go version` gives it, such as `go1.22.3`.
fn version_of(elf: &Elf) -> Option<String> {
    const HAS_INLINE_STRINGS: u8 = 2;
    let section = elf.section(".go.buildinfo")?;
    let (header, strings) = section.split_at_checked(32)?;
    if !header.starts_with(b"\xff Go buildinf:") {
        return None;
    }
    if header[15] & HAS_INLINE_STRINGS == 0 {
        return Some("a Go before 1.18".into());
    }
    let (&len, rest) = strings.split_first().filter(|(len, _)| len.is_ascii())?;
    let version = str::from_utf8(rest.get(..len.into())?).ok()?;
    (!version.contains(char::is_control)).then(|| version.into())
}

fn minor_version(version: &str) -> Option<u32> {
    version.strip_prefix("go1.")?.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::minor_version;

    #[test]
    fn releases_have_a_version_and_development_builds_have_none() {
        for (version, minor) in [
            ("go1.19", Some(19)),
            ("go1.21.13 X:boringcrypto", Some(21)),
            ("go1.26rc1", Some(26)),
            ("devel go1.27-0123abcd", None),
            ("unknown", None),
        ] {
            assert_eq!(minor_version(version), minor, "{version}");
        }
    }
}
