//! The ELF files that the loader has mapped, as they lie in memory. Nothing here locks or allocates.
#![allow(unsafe_code)]

mod link_map;

use super::ARCH;
use crate::sys;
use calor_heap_agent::elf::constants::{PF_X, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};
use calor_heap_agent::elf::{Image, ProgramHeader};
use calor_profile::LoadSegment;
use calor_unwind::{ProcessAddress, Section, Sections, Tables};
use libc::{Elf64_Ehdr, c_char, c_int};
use std::ffi::CStr;
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::ops::Range;

/// The addresses from a file's first segment to the end of its last.
fn span(image: Image) -> Range<u64> {
    let mut ranges = image.segments(PT_LOAD).map(|segment| segment.range);
    let first = ranges.next().unwrap_or_default();
    first.start..ranges.last().map_or(first.end, |last| last.end)
}

/// The GNU build id among the notes at these addresses.
fn build_id_in(image: Image, range: Range<u64>) -> Option<&'static [u8]> {
    const NT_GNU_BUILD_ID: u32 = 3;
    let mut notes = image.bytes_from(range.start)?.get(..(range.end - range.start) as usize)?;
    loop {
        let &[name, size, kind] = notes.as_chunks().0.first_chunk()?;
        let [name, size, kind] = [name, size, kind].map(u32::from_le_bytes);
        let (owner, rest) = notes[12..].split_at_checked((name as usize).next_multiple_of(4))?;
        if kind == NT_GNU_BUILD_ID && owner == b"GNU\0" {
            return rest.get(..size as usize);
        }
        notes = rest.get((size as usize).next_multiple_of(4)..)?;
    }
}

#[repr(C)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
}

/// `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: u64,
    end: u64,
    link_map: *const LinkMap,
    rest: [u64; 12],
}

/// `_dl_find_object`, which glibc 2.35 made for unwinders. Unlike `dl_iterate_phdr` it takes no lock, so it cannot
/// deadlock with `dlopen` or a C++ exception.
type FindObject = unsafe extern "C" fn(address: u64, found: *mut FoundObject) -> c_int;

// The reference is weak, so that the library also loads with an older glibc. Rust has no way to say that, and
// `dlsym` may not be called in a signal handler.
#[cfg(target_env = "gnu")]
std::arch::global_asm!(
    ".weak _dl_find_object",
    ".pushsection .data.rel.ro.calor_find_object, \"aw\"",
    ".balign 8",
    ".globl CALOR_FIND_OBJECT",
    ".hidden CALOR_FIND_OBJECT",
    "CALOR_FIND_OBJECT: .quad _dl_find_object",
    ".popsection",
);

#[cfg(target_env = "gnu")]
unsafe extern "C" {
    safe static CALOR_FIND_OBJECT: Option<FindObject>;
}

#[cfg(not(target_env = "gnu"))]
static CALOR_FIND_OBJECT: Option<FindObject> = None;

/// The program headers of the library whose mapping begins at `start`.
///
/// # Safety
///
/// The page at `start` must be readable.
unsafe fn headers_at(start: u64) -> Option<&'static [ProgramHeader]> {
    if !start.is_multiple_of(4096) {
        return None;
    }
    // SAFETY: the caller vouches for the page.
    let header = unsafe { (start as *const Elf64_Ehdr).as_ref() }?;
    let count = usize::from(header.e_phnum);
    let end = header.e_phoff.saturating_add((count * size_of::<ProgramHeader>()) as u64);
    if !header.e_ident.starts_with(b"\x7fELF") || end > 4096 || !header.e_phoff.is_multiple_of(8) {
        return None;
    }
    // SAFETY: the headers lie within that page.
    Some(unsafe { std::slice::from_raw_parts((start + header.e_phoff) as *const ProgramHeader, count) })
}

/// Asks glibc for the file at an address, its name and its range.
fn ask_glibc(find_object: FindObject, address: u64) -> Option<(Image, &'static [u8], Range<u64>)> {
    let mut found = FoundObject { flags: 0, start: 0, end: 0, link_map: std::ptr::null(), rest: [0; 12] };
    // SAFETY: `found` is large enough. The link map and the headers stay while the file is loaded, and a
    // library's mapping starts with its headers.
    unsafe {
        if find_object(address, &mut found) != 0 {
            return None;
        }
        let link_map = found.link_map.as_ref()?;
        let name = link_map.name.as_ref().map_or(&[][..], |name| CStr::from_ptr(name).to_bytes());
        let headers = if name.is_empty() { Image::program().headers() } else { headers_at(found.start)? };
        Some((Image::new(link_map.bias, headers), name, found.start..found.end))
    }
}

/// A file that the loader knows.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub image: Image,
    pub range: Range<u64>,
    /// The loader's name for it, which is empty for the program.
    name: &'static [u8],
    /// A number that tells it from files that were loaded at the same address before.
    pub key: NonZeroU64,
}

impl Loaded {
    pub fn at(address: u64) -> Option<Self> {
        let (image, name, range) = match CALOR_FIND_OBJECT {
            Some(find_object) => ask_glibc(find_object, address)?,
            None => link_map::find(address).map(|(image, name)| (image, name, span(image)))?,
        };
        let mut loaded = Self { image, range, name, key: NonZeroU64::MIN };
        let identity = Some(loaded.build_id()).filter(|id| !id.is_empty()).unwrap_or(name);
        loaded.key |= rustc_hash::FxBuildHasher.hash_one((image.bias(), identity));
        Some(loaded)
    }

    /// musl's loader is its C library.
    #[cfg(not(target_env = "gnu"))]
    pub fn c_library() -> Option<Self> {
        // SAFETY: it only reads the auxiliary vector.
        Self::at(unsafe { libc::getauxval(libc::AT_BASE) })
    }

    #[cfg(target_env = "gnu")]
    pub fn c_library() -> Option<Self> {
        unsafe extern "C" {
            safe fn gnu_get_libc_version() -> *const c_char;
        }
        // The address of one of its functions could be that of a stub in the program.
        Self::at(gnu_get_libc_version() as u64)
    }

    pub fn is_program(&self) -> bool {
        self.name.is_empty()
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        self.image.segment_of(address).is_some_and(|segment| segment.flags & PF_X != 0)
    }

    pub fn code_segments(&self) -> impl Iterator<Item = LoadSegment> + use<> {
        let code = self.image.headers().iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_X != 0);
        code.map(|it| LoadSegment { offset: it.p_offset, size: it.p_filesz, address: it.p_vaddr })
    }

    /// The GNU build id. Empty if there is none.
    pub fn build_id(&self) -> &'static [u8] {
        self.image
            .segments(PT_NOTE)
            .find_map(|notes| build_id_in(self.image, notes.range))
            .unwrap_or_default()
    }

    /// The unwind tables, which go by run-time addresses. Without a linker's index there are none, as
    /// making one would allocate.
    pub fn tables(&self) -> Option<Tables<&'static [u8], ProcessAddress>> {
        let address = self.image.segments(PT_GNU_EH_FRAME).next()?.range.start;
        let header = Section { address: ProcessAddress(address), bytes: self.image.bytes_from(address)? };
        // The version, and the encodings that every linker uses.
        let &[[1, 0x1b, 0x03, 0x3b], distance] = header.bytes.as_chunks().0.first_chunk()? else {
            return None;
        };
        let address = (address + 4).wrapping_add_signed(i32::from_le_bytes(distance).into());
        let eh_frame =
            Some(Section { address: ProcessAddress(address), bytes: self.image.bytes_from(address)? });
        Some(Tables::new(ARCH, Sections { eh_frame, eh_frame_hdr: Some(header), debug_frame: None }))
    }

    /// Where it starts when it is run as a program.
    pub fn entry(&self) -> Option<u64> {
        let first = self.image.segments(PT_LOAD).next()?.range.start;
        let header = self.image.bytes_from(first).filter(|bytes| bytes.starts_with(b"\x7fELF"))?;
        let entry = u64::from_le_bytes(*header.as_chunks().0.get(3)?);
        (entry != 0).then(|| self.image.bias().wrapping_add(entry))
    }

    /// Its path, which may be put together in `room`.
    pub fn path<'a>(&self, room: &'a mut [u8]) -> &'a [u8] {
        if self.is_program() {
            let path = sys::program_path(room);
            return path.strip_suffix(b" (deleted)").unwrap_or(path);
        } else if self.name.starts_with(b"linux-vdso") {
            return b"[vdso]";
        } else if self.name.starts_with(b"/") {
            return self.name;
        }
        // SAFETY: the kernel writes no more than it is told, and returns the length with the final zero.
        let folder = unsafe { libc::syscall(libc::SYS_getcwd, room.as_mut_ptr(), room.len()) };
        let name = self.name.strip_prefix(b"./").unwrap_or(self.name);
        match usize::try_from(folder)
            .ok()
            .and_then(|folder| Some((folder, room.get_mut(..folder + name.len())?)))
        {
            Some((folder @ 1.., path)) => {
                path[folder - 1] = b'/';
                path[folder..].copy_from_slice(name);
                path
            }
            _ => self.name,
        }
    }
}
