//! One ELF file: its identity, its segments and its sections.

use crate::mapped::{self, TruncationMark};
use bytes::Bytes;
use calor_profile::LoadSegment;
use calor_unwind::{Arch, LinkAddress, Section, Sections};
use object::read::elf::{ElfFile, FileHeader, ProgramHeader, SectionHeader, Sym, SymbolTable};
use object::{Architecture, CompressionFormat, Object, ObjectSection, ObjectSegment, elf};
use std::io::{self, Read};
use std::{fs::File, ops::Range, path::Path, time::SystemTime};

/// The most that one compressed section may unpack to. Chromium's `.debug_info` is about 2 GB.
const MAX_SECTION: u64 = 4 << 30;
const MAX_DEFLATE_RATIO: usize = 1032;

/// Why a file could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is no ELF file, or a damaged one.
    #[error("not a valid ELF file: {0}")]
    Format(#[from] object::Error),
}

type Parsed<'a> = object::File<'a>;

self_cell::self_cell! {
    struct Cell {
        owner: Bytes,
        #[covariant]
        dependent: Parsed,
    }
}

/// An open ELF file.
pub struct Elf {
    cell: Cell,
    build_id: Vec<u8>,
    head_checksum: u32,
    mark: Option<TruncationMark>,
    modified_at: Option<SystemTime>,
    /// The sections of stubs through which calls reach other modules.
    plts: Vec<Range<u64>>,
    code_segments: Vec<LoadSegment>,
}

impl Elf {
    /// Maps the regular file at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Opening a FIFO or a device could block, or have effects.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file").into());
        }
        let file = File::open(path)?;
        Ok(Self {
            modified_at: metadata.modified().ok(),
            mark: TruncationMark::new(&file).ok(),
            ..Self::parse(mapped::map_file(&file)?)?
        })
    }

    /// Reads an image that is already in memory.
    pub fn parse(bytes: impl Into<Bytes>) -> Result<Self, Error> {
        let cell = Cell::try_new(bytes.into(), |bytes| object::File::parse(&bytes[..]))?;
        let build_id = cell.borrow_dependent().build_id().ok().flatten().unwrap_or_default().to_vec();
        let head_checksum = head_checksum(cell.borrow_owner());
        let plts = [".plt", ".plt.sec", ".plt.got", ".iplt"]
            .into_iter()
            .filter_map(|name| cell.borrow_dependent().section_by_name(name));
        let plts = plts.map(|plt| plt.address()..plt.address().saturating_add(plt.size())).collect();
        let code = cell.borrow_dependent().segments().filter(|segment| segment.permissions().executable());
        let code_segments = code.map(load_segment).collect();
        Ok(Self { cell, build_id, head_checksum, mark: None, modified_at: None, plts, code_segments })
    }

    /// Reads a file that was pieced together from a process's mappings, and so has no section headers.
    pub fn from_loaded_image(mut image: Vec<u8>) -> Result<Self, Error> {
        // ELF64's e_shoff, then e_shnum and e_shstrndx.
        for field in [0x28..0x30, 0x3c..0x40] {
            image.get_mut(field).unwrap_or_default().fill(0);
        }
        Self::parse(image)
    }

    pub(crate) fn object(&self) -> &object::File<'_> {
        self.cell.borrow_dependent()
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        self.cell.borrow_owner()
    }

    /// The GNU build id. Empty if there is none.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    /// When its file was last written, if it has one.
    pub fn modified_at(&self) -> Option<SystemTime> {
        self.modified_at
    }

    /// False once the file has been overwritten in place.
    pub fn is_intact(&self) -> bool {
        self.mark.as_ref().is_none_or(TruncationMark::is_there)
            && head_checksum(self.bytes()) == self.head_checksum
    }

    /// The architecture, if it is one that can be unwound.
    pub fn arch(&self) -> Option<Arch> {
        match self.object().architecture() {
            Architecture::X86_64 => Some(Arch::X86_64),
            Architecture::Aarch64 if self.object().is_little_endian() => Some(Arch::Aarch64),
            _ => None,
        }
    }

    /// The address at which a program starts.
    pub fn entry(&self) -> LinkAddress {
        LinkAddress(self.object().entry())
    }

    /// The executable segments.
    pub fn code_segments(&self) -> Vec<LoadSegment> {
        self.code_segments.clone()
    }

    /// All segments that are loaded.
    pub fn segments(&self) -> impl Iterator<Item = LoadSegment> {
        self.object().segments().map(load_segment)
    }

    /// The link-time address and the bytes of the executable segment that holds `address`.
    pub fn code_around(&self, LinkAddress(address): LinkAddress) -> Option<(LinkAddress, &[u8])> {
        let segment = self.code_segments.iter().find(|it| address.wrapping_sub(it.address) < it.size)?;
        let rest = self.bytes().get(usize::try_from(segment.offset).ok()?..)?;
        Some((LinkAddress(segment.address), rest.get(..usize::try_from(segment.size).ok()?)?))
    }

    /// Whether it is a program, which unlike a library cannot be unloaded.
    pub fn is_program(&self) -> bool {
        let object::File::Elf64(file) = self.object() else { return false };
        let is_pie = file.elf_dynamic_table().is_ok_and(|table| {
            table.iter().any(|entry| entry.tag == elf::DT_FLAGS_1 && entry.val & elf::DF_1_PIE.0 != 0)
        });
        is_pie || file.kind() == object::ObjectKind::Executable
    }

    /// The name that programs link against, such as `liblzma.so.5`.
    pub fn soname(&self) -> Option<String> {
        fn of<H: FileHeader>(file: &ElfFile<'_, H>) -> Option<String> {
            let table = file.elf_dynamic_table().ok()?;
            let entry = table.iter().find(|entry| entry.tag == elf::DT_SONAME)?;
            Some(String::from_utf8_lossy(table.string(entry).ok()?).into_owned())
        }
        match self.object() {
            object::File::Elf32(file) => of(file),
            object::File::Elf64(file) => of(file),
            _ => None,
        }
    }

    /// The address of the variable or function that it exports under this name. Stripping leaves these.
    pub fn exported_address(&self, name: &str) -> Option<LinkAddress> {
        match self.object() {
            object::File::Elf32(file) => defined_address(file, file.elf_dynamic_symbol_table(), name),
            object::File::Elf64(file) => defined_address(file, file.elf_dynamic_symbol_table(), name),
            _ => None,
        }
    }

    /// The same for `.symtab`.
    pub(crate) fn local_address(&self, name: &str) -> Option<LinkAddress> {
        match self.object() {
            object::File::Elf32(file) => defined_address(file, file.elf_symbol_table(), name),
            object::File::Elf64(file) => defined_address(file, file.elf_symbol_table(), name),
            _ => None,
        }
    }

    /// How much it tells about its code, for choosing among files of one build.
    pub(crate) fn detail(&self) -> DebugDetail {
        DebugDetail { has_dwarf: self.has_section(".debug_info"), has_symbols: self.has_section(".symtab") }
    }

    /// Whether there is a section of this name with something in it.
    pub fn has_section(&self, name: &str) -> bool {
        self.object().section_by_name(name).and_then(|s| s.file_range()).is_some_and(|(_, size)| size > 0)
    }

    /// Where the section of PLT stubs that holds `address` starts, if one does.
    pub(crate) fn plt_around(&self, address: u64) -> Option<u64> {
        self.plts.iter().find(|plt| plt.contains(&address)).map(|plt| plt.start)
    }

    /// A section's contents, uncompressed.
    pub fn section(&self, name: &str) -> Option<Bytes> {
        let data = self.object().section_by_name(name)?.compressed_data().ok()?;
        if !(1..=MAX_SECTION).contains(&data.uncompressed_size) {
            return None;
        }
        let size = usize::try_from(data.uncompressed_size).ok()?;
        // The stated size only limits the result. Memory is taken as far as the data bears it out.
        let mut unpacked = Vec::new();
        match data.format {
            CompressionFormat::None => return Some(self.cell.borrow_owner().slice_ref(data.data)),
            CompressionFormat::Zlib if size / MAX_DEFLATE_RATIO <= data.data.len() => {
                unpacked = vec![0; size];
                // libdeflate inflates glibc's 10 MB of debug information in 18 ms, and flate2 in 28.
                libdeflater::Decompressor::new().zlib_decompress(data.data, &mut unpacked).ok()?;
            }
            CompressionFormat::Zstandard => {
                zstd::Decoder::with_buffer(data.data)
                    .ok()?
                    .take(size as u64)
                    .read_to_end(&mut unpacked)
                    .ok()?;
            }
            _ => {}
        }
        (unpacked.len() == size).then(|| unpacked.into())
    }

    /// A section's contents and its address.
    pub fn loaded_section(&self, name: &str) -> Option<Section<Bytes>> {
        let address = LinkAddress(self.object().section_by_name(name)?.address());
        Some(Section { address, bytes: self.section(name)? })
    }

    /// The loaded bytes from a link-time address to the end of its segment.
    pub fn loaded(&self, LinkAddress(address): LinkAddress) -> Option<Bytes> {
        self.object().segments().find_map(|segment| {
            let rest =
                segment.data().ok()?.get(usize::try_from(address.checked_sub(segment.address())?).ok()?..)?;
            (!rest.is_empty()).then(|| self.cell.borrow_owner().slice_ref(rest))
        })
    }

    pub(crate) fn unwind_sections(&self) -> Sections<Bytes> {
        let (eh_frame, eh_frame_hdr) = match self.loaded_section(".eh_frame") {
            Some(eh_frame) => (Some(eh_frame), self.loaded_section(".eh_frame_hdr")),
            None => self.eh_frame_by_segments().unzip(),
        };
        for section in eh_frame.iter().chain(&eh_frame_hdr) {
            mapped::read_ahead(&section.bytes);
        }
        Sections { eh_frame, eh_frame_hdr, debug_frame: self.section(".debug_frame") }
    }

    /// Finds `.eh_frame` and its header as the C++ runtime does, with no section headers.
    fn eh_frame_by_segments(&self) -> Option<(Section<Bytes>, Section<Bytes>)> {
        let object::File::Elf64(file) = self.object() else { return None };
        let mut headers = file.elf_program_headers().iter();
        let address = LinkAddress(
            headers.find(|h| h.p_type(file.endian()) == elf::PT_GNU_EH_FRAME)?.p_vaddr(file.endian()),
        );
        let header = Section { address, bytes: self.loaded(address)? };
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(address.0);
        let parsed = gimli::EhFrameHdr::new(&header.bytes, gimli::LittleEndian).parse(&bases, 8).ok()?;
        let address = LinkAddress(parsed.eh_frame_ptr().direct().ok()?);
        Some((Section { address, bytes: self.loaded(address)? }, header))
    }
}

/// The more, the better. DWARF counts for more than symbols.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DebugDetail {
    has_dwarf: bool,
    has_symbols: bool,
}

/// Searches the table's strings in one piece, which is many times quicker than reading each symbol's name.
fn defined_address<'a, H: FileHeader>(
    file: &ElfFile<'a, H>,
    table: &SymbolTable<'a, H>,
    name: &str,
) -> Option<LinkAddress> {
    let endian = file.endian();
    let strings =
        file.elf_section_table().section(table.string_section()).ok()?.data(endian, file.data()).ok()?;
    let starts: Vec<_> = memchr::memmem::find_iter(strings, format!("{name}\0").as_bytes()).collect();
    let is_named = |symbol: &&H::Sym| starts.binary_search(&(symbol.st_name(endian) as usize)).is_ok();
    let symbol =
        table.iter().filter(is_named).find(|symbol| symbol.is_definition(endian, table.strings()))?;
    Some(LinkAddress(symbol.st_value(endian).into()))
}

fn load_segment(segment: object::Segment<'_, '_>) -> LoadSegment {
    let (offset, size) = segment.file_range();
    LoadSegment { offset, size, address: segment.address() }
}

/// Covers the headers and, where linkers put it, the build id.
fn head_checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(&bytes[..bytes.len().min(4096)])
}
