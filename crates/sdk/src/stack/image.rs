//! The ELF files that the loader has mapped, as they lie in memory. Nothing here locks or allocates.
#![allow(unsafe_code)]

mod link_map;

use super::ARCH;
use calor_profile::LoadSegment;
use calor_unwind::{ProcessAddress, Section, Sections, Tables};
use libc::{Elf64_Ehdr, Elf64_Phdr, c_char, c_int};
use std::ffi::CStr;
use std::hash::BuildHasher;
use std::ops::Range;

/// A file's segments. What it hands out is valid until the file is unloaded.
#[derive(Clone, Copy)]
pub(crate) struct Image {
    /// What the loader added to each link-time address.
    pub bias: u64,
    pub headers: &'static [Elf64_Phdr],
}

impl Image {
    /// The addresses of each segment of a kind, and its flags.
    pub fn segments(self, kind: u32) -> impl Iterator<Item = (Range<u64>, u32)> + Clone {
        self.headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
            let start = self.bias.wrapping_add(header.p_vaddr);
            (start..start + header.p_memsz, header.p_flags)
        })
    }

    /// The addresses from its first segment to the end of its last.
    fn span(self) -> Range<u64> {
        let mut ranges = self.segments(libc::PT_LOAD).map(|(range, _)| range);
        let first = ranges.next().unwrap_or_default();
        first.start..ranges.last().map_or(first.end, |last| last.end)
    }

    /// The loaded segment that holds `address`.
    pub fn segment_of(self, address: u64) -> Option<(Range<u64>, u32)> {
        self.segments(libc::PT_LOAD).find(|(range, _)| range.contains(&address))
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(self, address: u64) -> Option<&'static [u8]> {
        let (range, _) = self.segment_of(address).filter(|(_, flags)| flags & libc::PF_R != 0)?;
        // SAFETY: the loader has mapped the whole segment readable.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, (range.end - address) as usize) })
    }

    pub fn code_segments(self) -> impl Iterator<Item = LoadSegment> + Clone {
        let code =
            self.headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0);
        code.map(|it| LoadSegment { offset: it.p_offset, size: it.p_filesz, address: it.p_vaddr })
    }

    /// The GNU build id. Empty if there is none.
    pub fn build_id(self) -> &'static [u8] {
        const BUILD_ID: u32 = 3;
        let search = |(range, _): (Range<u64>, _)| {
            let mut notes = self.bytes_from(range.start)?.get(..(range.end - range.start) as usize)?;
            loop {
                let &[name, size, kind] = notes.as_chunks().0.first_chunk()?;
                let [name, size, kind] = [name, size, kind].map(u32::from_le_bytes);
                let (owner, rest) = notes[12..].split_at_checked((name as usize).next_multiple_of(4))?;
                if kind == BUILD_ID && owner == b"GNU\0" {
                    return rest.get(..size as usize);
                }
                notes = rest.get((size as usize).next_multiple_of(4)..)?;
            }
        };
        self.segments(libc::PT_NOTE).find_map(search).unwrap_or_default()
    }

    /// The unwind tables, which go by run-time addresses. Without a linker's index there are none, as
    /// making one would allocate.
    pub fn tables(self) -> Option<Tables<&'static [u8], ProcessAddress>> {
        let address = self.segments(libc::PT_GNU_EH_FRAME).next()?.0.start;
        let header = Section { address: ProcessAddress(address), bytes: self.bytes_from(address)? };
        let &[[1, 0x1b, 0x03, 0x3b], distance] = header.bytes.as_chunks().0.first_chunk()? else {
            return None;
        };
        let address = (address + 4).wrapping_add_signed(i32::from_le_bytes(distance).into());
        let eh_frame = Some(Section { address: ProcessAddress(address), bytes: self.bytes_from(address)? });
        Some(Tables::new(ARCH, Sections { eh_frame, eh_frame_hdr: Some(header), debug_frame: None }))
    }

    /// Where it starts when it is run as a program.
    pub fn entry(self) -> Option<u64> {
        let first = self.segments(libc::PT_LOAD).next()?.0.start;
        let header = self.bytes_from(first).filter(|bytes| bytes.starts_with(b"\x7fELF"))?;
        let entry = u64::from_le_bytes(*header.as_chunks().0.get(3)?);
        (entry != 0).then(|| self.bias.wrapping_add(entry))
    }
}

#[repr(C)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
}

/// `struct dl_find_object`.
#[repr(C)]
struct Found {
    flags: u64,
    start: u64,
    end: u64,
    link_map: *const LinkMap,
    rest: [u64; 12],
}

/// `_dl_find_object`, which glibc 2.35 made for unwinders. Unlike `dl_iterate_phdr` it takes no lock, so it cannot
/// deadlock with `dlopen` or a C++ exception.
type FindObject = unsafe extern "C" fn(address: u64, found: *mut Found) -> c_int;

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

fn program_headers() -> &'static [Elf64_Phdr] {
    // SAFETY: the kernel says where the program's headers are, and they stay there.
    unsafe {
        std::slice::from_raw_parts(
            libc::getauxval(libc::AT_PHDR) as _,
            libc::getauxval(libc::AT_PHNUM) as usize,
        )
    }
}

/// The program headers of the library whose mapping begins at `start`.
///
/// # Safety
///
/// The page at `start` must be readable.
unsafe fn headers_at(start: u64) -> Option<&'static [Elf64_Phdr]> {
    if !start.is_multiple_of(4096) {
        return None;
    }
    // SAFETY: the caller vouches for the page.
    let header = unsafe { (start as *const Elf64_Ehdr).as_ref() }?;
    let count = usize::from(header.e_phnum);
    let end = header.e_phoff.saturating_add((count * size_of::<Elf64_Phdr>()) as u64);
    if !header.e_ident.starts_with(b"\x7fELF") || end > 4096 || !header.e_phoff.is_multiple_of(8) {
        return None;
    }
    // SAFETY: the headers lie within that page.
    Some(unsafe { std::slice::from_raw_parts((start + header.e_phoff) as *const Elf64_Phdr, count) })
}

/// Asks glibc for the file at an address, its name and its range.
fn ask_glibc(find_object: FindObject, address: u64) -> Option<(Image, &'static [u8], Range<u64>)> {
    let mut found = Found { flags: 0, start: 0, end: 0, link_map: std::ptr::null(), rest: [0; 12] };
    // SAFETY: `found` is large enough. The link map and the headers stay while the file is loaded, and a
    // library's mapping starts with its headers.
    unsafe {
        if find_object(address, &mut found) != 0 {
            return None;
        }
        let link_map = found.link_map.as_ref()?;
        let name = link_map.name.as_ref().map_or(&[][..], |name| CStr::from_ptr(name).to_bytes());
        let headers = if name.is_empty() { program_headers() } else { headers_at(found.start)? };
        Some((Image { bias: link_map.bias, headers }, name, found.start..found.end))
    }
}

/// A file that the loader knows.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub image: Image,
    pub range: Range<u64>,
    /// The loader's name for it, which is empty for the program.
    name: &'static [u8],
    /// An odd number that tells it from files that were loaded at the same address before.
    pub key: u64,
}

impl Loaded {
    pub fn at(address: u64) -> Option<Self> {
        let (image, name, range) = match CALOR_FIND_OBJECT {
            Some(find_object) => ask_glibc(find_object, address)?,
            None => link_map::find(address).map(|(image, name)| (image, name, image.span()))?,
        };
        let identity = Some(image.build_id()).filter(|id| !id.is_empty()).unwrap_or(name);
        let key = rustc_hash::FxBuildHasher.hash_one((image.bias, identity)) | 1;
        Some(Self { image, range, name, key })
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

    /// Its path, which may be put together in `room`.
    pub fn path<'a>(&self, room: &'a mut [u8]) -> &'a [u8] {
        if self.is_program() {
            let len = rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self/exe", &mut *room).unwrap_or(0);
            return room[..len].strip_suffix(b" (deleted)").unwrap_or(&room[..len]);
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
