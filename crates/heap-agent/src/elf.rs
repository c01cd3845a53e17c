//! The ELF files that the loader has mapped, as they lie in memory. Nothing here locks or allocates.

use core::ffi::CStr;
use core::ops::Range;

/// Declares constants of `object::elf`, which the agent cannot depend on, and tests them against it.
macro_rules! elf_constants {
    ($($name:ident: $type:ty = $value:literal;)*) => {
        /// The constants of the ELF specification, under its names.
        #[allow(missing_docs)]
        pub mod constants {
            $(pub const $name: $type = $value;)*
        }

        #[test]
        fn the_constants_are_the_specifications() {
            $(assert_eq!($name as u64, object::elf::$name.0 as u64, stringify!($name));)*
        }
    };
}

elf_constants! {
    PT_LOAD: u32 = 1;
    PT_DYNAMIC: u32 = 2;
    PT_NOTE: u32 = 4;
    PT_PHDR: u32 = 6;
    PT_GNU_EH_FRAME: u32 = 0x6474_e550;
    PT_GNU_RELRO: u32 = 0x6474_e552;
    PF_X: u32 = 1;
    PF_W: u32 = 2;
    PF_R: u32 = 4;
    DT_PLTRELSZ: u64 = 2;
    DT_HASH: u64 = 4;
    DT_STRTAB: u64 = 5;
    DT_SYMTAB: u64 = 6;
    DT_RELA: u64 = 7;
    DT_RELASZ: u64 = 8;
    DT_DEBUG: u64 = 21;
    DT_JMPREL: u64 = 23;
    DT_GNU_HASH: u64 = 0x6fff_fef5;
    DT_VERSYM: u64 = 0x6fff_fff0;
    DT_RELACOUNT: u64 = 0x6fff_fff9;
    STT_OBJECT: u8 = 1;
    STT_FUNC: u8 = 2;
    STT_GNU_IFUNC: u8 = 10;
    R_X86_64_64: u32 = 1;
    R_X86_64_GLOB_DAT: u32 = 6;
    R_X86_64_JUMP_SLOT: u32 = 7;
    R_AARCH64_ABS64: u32 = 257;
    R_AARCH64_GLOB_DAT: u32 = 1025;
    R_AARCH64_JUMP_SLOT: u32 = 1026;
}
use constants::*;

/// The relocations that store a symbol's address.
const ADDRESS_RELOCATIONS: [u32; 3] = if cfg!(target_arch = "x86_64") {
    [R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT]
} else {
    [R_AARCH64_ABS64, R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT]
};

/// `Elf64_Phdr`.
#[repr(C)]
#[allow(missing_docs)]
pub struct ProgramHeader {
    pub p_type: u32,
    pub p_flags: u32,
    pub p_offset: u64,
    pub p_vaddr: u64,
    pub p_paddr: u64,
    pub p_filesz: u64,
    pub p_memsz: u64,
    pub p_align: u64,
}

/// `Elf64_Sym`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Symbol {
    st_name: u32,
    st_info: u8,
    st_other: u8,
    st_shndx: u16,
    pub st_value: u64,
    st_size: u64,
}

impl Symbol {
    pub fn kind(&self) -> u8 {
        self.st_info & 15
    }
}

/// `Elf64_Dyn`.
#[repr(C)]
struct DynamicEntry {
    d_tag: u64,
    d_val: u64,
}

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    r_offset: u64,
    r_type: u32,
    r_sym: u32,
    r_addend: i64,
}

/// A part of a loaded file.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Its addresses in the process.
    pub range: Range<u64>,
    /// Its `PF_*` flags.
    pub flags: u32,
}

/// A file's segments. What it hands out is valid until the file is unloaded.
#[derive(Clone, Copy)]
pub struct Image {
    bias: u64,
    headers: &'static [ProgramHeader],
}

impl Image {
    /// # Safety
    /// The loader must have mapped a file with these headers, at this distance from its link-time addresses.
    pub unsafe fn new(bias: u64, headers: &'static [ProgramHeader]) -> Self {
        Self { bias, headers }
    }

    /// The program's own file.
    pub fn program() -> Self {
        const AT_PHDR: u64 = 3;
        const AT_PHNUM: u64 = 5;
        let (address, count) = (crate::sys::getauxval(AT_PHDR), crate::sys::getauxval(AT_PHNUM));
        // SAFETY: the kernel says where the program's headers are, and they stay there.
        let headers: &[ProgramHeader] = unsafe { core::slice::from_raw_parts(address as _, count as usize) };
        let own = headers.iter().find(|header| header.p_type == PT_PHDR);
        Self { bias: own.map_or(0, |own| address.wrapping_sub(own.p_vaddr)), headers }
    }

    /// What the loader added to each link-time address.
    pub fn bias(self) -> u64 {
        self.bias
    }

    /// Its program headers.
    pub fn headers(self) -> &'static [ProgramHeader] {
        self.headers
    }

    /// Its segments of one `PT_*` kind.
    pub fn segments(self, kind: u32) -> impl Iterator<Item = Segment> + Clone {
        self.headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.bias.wrapping_add(header.p_vaddr);
            Segment { range: start..start + header.p_memsz, flags: header.p_flags }
        })
    }

    /// The loaded segment that holds `address`.
    pub fn segment_of(self, address: u64) -> Option<Segment> {
        self.segments(PT_LOAD).find(|segment| segment.range.contains(&address))
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(self, address: u64) -> Option<&'static [u8]> {
        let segment = self.segment_of(address).filter(|segment| segment.flags & PF_R != 0)?;
        // SAFETY: the loader has mapped the whole segment readable.
        Some(unsafe { core::slice::from_raw_parts(address as _, (segment.range.end - address) as usize) })
    }

    /// The value of an entry of its dynamic section.
    pub fn dynamic_value(self, tag: u64) -> Option<u64> {
        let range = self.segments(PT_DYNAMIC).next()?.range;
        let len = (range.end - range.start) as usize / size_of::<DynamicEntry>();
        // SAFETY: the segment is mapped, and holds such entries.
        let entries: &[DynamicEntry] = unsafe { core::slice::from_raw_parts(range.start as _, len) };
        let mut used = entries.iter().take_while(|entry| entry.d_tag != 0);
        Some(used.find(|entry| entry.d_tag == tag)?.d_val)
    }

    /// The same for an address. The loader has added the bias to it, unless the section is read-only.
    fn dynamic_address(self, tag: u64) -> Option<u64> {
        let value = self.dynamic_value(tag)?;
        [value, value.wrapping_add(self.bias)].into_iter().find(|&it| self.segment_of(it).is_some())
    }

    /// The table that an entry of the dynamic section points to, up to the end of its segment.
    fn table(self, tag: u64) -> Option<&'static [u8]> {
        self.bytes_from(self.dynamic_address(tag)?)
    }
}

/// A word that the loader fills with the address of a symbol.
pub(crate) struct Slot {
    pub address: u64,
    pub symbol: u32,
}

/// The dynamic symbols of a loaded file, and its relocations against them.
pub struct DynamicSymbols {
    /// The loaded file that has these symbols.
    pub image: Image,
    symbols: *const Symbol,
    strings: u64,
    gnu_hash: Option<&'static [[u8; 4]]>,
}

impl DynamicSymbols {
    pub(crate) fn of(image: Image) -> Option<Self> {
        Some(Self {
            image,
            symbols: image.dynamic_address(DT_SYMTAB)? as _,
            strings: image.dynamic_address(DT_STRTAB)?,
            gnu_hash: image.table(DT_GNU_HASH).map(|bytes| bytes.as_chunks().0),
        })
    }

    /// Whether the file exports a function of this name.
    pub fn defines(&self, name: &CStr) -> bool {
        self.definitions(name).next().is_some()
    }

    /// The address of a variable that the file exports.
    pub fn variable(&self, name: &CStr) -> Option<u64> {
        let named = self.candidates(name)?.filter(|&index| self.has_name(index, name));
        let symbol =
            named.map(|index| self.symbol(index)).find(|it| it.st_shndx != 0 && it.kind() == STT_OBJECT)?;
        Some(self.image.bias.wrapping_add(symbol.st_value))
    }

    pub(crate) fn address_of(&self, index: u32) -> *const Symbol {
        self.symbols.wrapping_add(index as usize)
    }

    pub(crate) fn symbol(&self, index: u32) -> Symbol {
        // SAFETY: indexes come from the file's own tables, which the loader trusts too.
        unsafe { *self.address_of(index) }
    }

    /// It compares byte by byte, because a sanitizer that has not started yet may be in the place of `strlen`.
    pub(crate) fn has_name(&self, index: u32, name: &CStr) -> bool {
        let text = (self.strings + u64::from(self.symbol(index).st_name)) as *const u8;
        let mut expected = name.to_bytes_with_nul().iter().enumerate();
        // SAFETY: both strings end with a zero, so the comparison stops within the symbol's name.
        expected.all(|(offset, &byte)| unsafe { *text.add(offset) } == byte)
    }

    /// The indexes of the symbols that may have this name.
    fn candidates(&self, name: &CStr) -> Option<Range<u32>> {
        let Some(table) = self.gnu_hash else {
            let chain_count = self.image.table(DT_HASH)?.as_chunks().0.get(1)?;
            return Some(0..u32::from_le_bytes(*chain_count));
        };
        let word = |index: u32| table.get(index as usize).copied().map(u32::from_le_bytes);
        let mut hash = 5381u32;
        for &byte in name.to_bytes() {
            hash = hash.wrapping_mul(33).wrapping_add(byte.into());
        }
        let (bucket_count, first_hashed, buckets) = (word(0)?, word(1)?, 4 + 2 * word(2)?);
        let first = word(buckets + hash.checked_rem(bucket_count)?)?;
        if first == 0 || first < first_hashed {
            return None;
        }
        // The lowest bit of a chain's entry marks its last.
        let chain = buckets + bucket_count;
        let last = (first..).find(|index| word(chain + index - first_hashed).is_none_or(|it| it & 1 == 1))?;
        Some(first..last + 1)
    }

    /// The indexes of a function's definitions, one for each of its versions.
    pub(crate) fn definitions(&self, name: &CStr) -> impl Iterator<Item = u32> {
        self.candidates(name).into_iter().flatten().filter(move |&index| {
            let symbol = self.symbol(index);
            symbol.st_shndx != 0
                && matches!(symbol.kind(), STT_FUNC | STT_GNU_IFUNC)
                && self.has_name(index, name)
        })
    }

    /// Whether a definition is kept only for programs that were linked against an older release.
    pub(crate) fn is_obsolete(&self, index: u32) -> bool {
        const VERSYM_HIDDEN: u16 = 0x8000;
        let version = self.image.table(DT_VERSYM).and_then(|table| table.as_chunks().0.get(index as usize));
        version.is_some_and(|&version| u16::from_le_bytes(version) & VERSYM_HIDDEN != 0)
    }

    fn relocations(&self, table_tag: u64, size_tag: u64) -> &'static [Relocation] {
        let (Some(address), Some(size)) =
            (self.image.dynamic_address(table_tag), self.image.dynamic_value(size_tag))
        else {
            return &[];
        };
        // SAFETY: the table is mapped, and has that size.
        unsafe { core::slice::from_raw_parts(address as _, size as usize / size_of::<Relocation>()) }
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> {
        // Most relocations are relative ones, which come first.
        let relative = self.image.dynamic_value(DT_RELACOUNT).unwrap_or(0) as usize;
        let data = self.relocations(DT_RELA, DT_RELASZ).get(relative..).unwrap_or_default();
        data.iter()
            .chain(self.relocations(DT_JMPREL, DT_PLTRELSZ))
            .filter(|it| ADDRESS_RELOCATIONS.contains(&it.r_type) && it.r_addend == 0 && it.r_offset % 8 == 0)
            .map(|it| Slot { address: self.image.bias.wrapping_add(it.r_offset), symbol: it.r_sym })
    }
}
