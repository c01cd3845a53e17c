//! Finds the file at an address in the list that the loader keeps for debuggers. This serves where there is no
//! `_dl_find_object`: on musl, and on glibc before 2.35.
//!
//! `dl_iterate_phdr` would take the loader's lock, which the interrupted thread may hold. Without the lock,
//! another thread may free an entry at any moment, so every address is probed before it is read, and the number
//! of steps is bounded.

use super::{headers_at, span};
use crate::sys::OwnMemory;
use calor_heap_agent::elf::Image;
use calor_heap_agent::elf::constants::{DT_DEBUG, PT_DYNAMIC};
use calor_unwind::Memory;
use std::ffi::CStr;

/// The offset of `r_map` in `struct r_debug`.
const FIRST_ENTRY: u64 = 8;
/// No process has this many files loaded.
const MAX_ENTRIES: usize = 20_000;

/// The start of `struct link_map`.
#[derive(Clone, Copy)]
struct Entry {
    bias: u64,
    name: u64,
    dynamic: u64,
    next: u64,
}

impl Entry {
    fn read(memory: &mut OwnMemory, address: u64) -> Option<Self> {
        let words = memory.read(address, 32)?.as_chunks().0.first_chunk()?;
        let [bias, name, dynamic, next] = words.map(u64::from_ne_bytes);
        Some(Self { bias, name, dynamic, next })
    }
}

/// The file whose segments span `address`, and the loader's name for it, which is empty for the program.
pub(super) fn find(address: u64) -> Option<(Image, &'static [u8])> {
    let program = Image::program();
    if span(program).contains(&address) {
        return Some((program, b""));
    }
    // A library's first segment is at its bias, so the nearest one below the address is the only candidate.
    let (mut memory, mut nearest) = (OwnMemory::default(), None::<Entry>);
    // The loader writes the address of `struct r_debug` into the dynamic section of the program.
    let mut next = memory.word(program.dynamic_value(DT_DEBUG)? + FIRST_ENTRY)?;
    for _ in 0..MAX_ENTRIES {
        let Some(entry) = Entry::read(&mut memory, next) else { break };
        if entry.bias <= address && nearest.is_none_or(|nearest| nearest.bias < entry.bias) {
            nearest = Some(entry);
            if address < entry.dynamic {
                break;
            }
        }
        next = entry.next;
    }

    let entry = nearest?;
    memory.read(entry.bias, 4096)?;
    // SAFETY: the page has just proved readable, and the lines below check that its headers are this entry's.
    let image = unsafe { Image::new(entry.bias, headers_at(entry.bias)?) };
    let is_this_entry = image.segments(PT_DYNAMIC).any(|dynamic| dynamic.range.start == entry.dynamic);
    if !is_this_entry || !span(image).contains(&address) {
        return None;
    }
    memory.read(entry.name, 1)?;
    // SAFETY: the name stays for as long as the file is loaded, and its headers show that it is.
    match unsafe { CStr::from_ptr(entry.name as _) }.to_bytes() {
        // musl has no name for the vDSO.
        b"" => Some((image, b"linux-vdso.so.1")),
        name => Some((image, name)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Loaded;

    #[test]
    fn the_list_gives_what_the_c_library_gives() {
        // SAFETY: the names end in a zero, and the library has no constructor that matters.
        let (vdso, opened_later) = unsafe {
            let library = libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW);
            (libc::getauxval(libc::AT_SYSINFO_EHDR), libc::dlsym(library, c"ns_get16".as_ptr()) as u64)
        };
        let in_c_library = Loaded::c_library().unwrap().range.end - 1;
        for address in [super::find as *const () as u64, in_c_library, vdso, opened_later] {
            let ((image, name), expected) = (super::find(address).unwrap(), Loaded::at(address).unwrap());
            assert_eq!(
                (image.bias(), image.headers().as_ptr()),
                (expected.image.bias(), expected.image.headers().as_ptr())
            );
            assert_eq!(name, expected.name);
        }
        let (on_heap, on_stack) = (Box::new(0), 0);
        for address in [0, &raw const *on_heap as u64, &raw const on_stack as u64, u64::MAX] {
            assert!(super::find(address).is_none(), "{address:#x}");
        }
    }
}
