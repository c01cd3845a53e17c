//! Redirects a function for every loaded file, and for those that are loaded later.
//!
//! ```text
//!  caller ─▶ its GOT slot ─▶ malloc          1. the definition in .dynsym gets the hook's address, so
//!                 ▲                             that lazy binding, `dlsym` and `dlopen` find the hook
//!        ld.so, from .dynsym                 2. slots that are bound already are rewritten
//! ```
//!
//! Exporting `malloc` instead would slow down every program that links the library, and would not work
//! once the library is itself opened with `dlopen`.
#![allow(unsafe_code)]

use crate::stack::Image;
use crate::sys::page_size;
use libc::{Elf64_Sym, c_int, c_void, dl_phdr_info};
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
/// The relocations that store a symbol's address: as data, as GLOB_DAT and as JUMP_SLOT.
const ADDRESSES: [u32; 3] = if cfg!(target_arch = "x86_64") { [1, 6, 7] } else { [257, 1025, 1026] };

pub(crate) struct Hook {
    pub name: &'static CStr,
    pub replacement: usize,
    /// Gets the address of the function, before any call can reach the replacement.
    pub original: &'static AtomicUsize,
}

/// The dynamic section of a loaded file.
struct Dynamic {
    image: Image,
    entries: &'static [[u64; 2]],
    symbols: *const Elf64_Sym,
    strings: u64,
}

impl Dynamic {
    fn of(image: Image) -> Option<Self> {
        let (range, _) = image.segments(libc::PT_DYNAMIC).next()?;
        let len = (range.end - range.start) as usize / 16;
        // SAFETY: the segment is mapped, and holds pairs of words.
        let entries = unsafe { std::slice::from_raw_parts(range.start as *const [u64; 2], len) };
        let bare = Self { image, entries, symbols: std::ptr::null(), strings: 0 };
        Some(Self { symbols: bare.address(DT_SYMTAB)? as _, strings: bare.address(DT_STRTAB)?, ..bare })
    }

    fn value(&self, tag: u64) -> Option<u64> {
        self.entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|it| it[1])
    }

    /// The loader has added the bias, unless the section is read-only.
    fn address(&self, tag: u64) -> Option<u64> {
        let value = self.value(tag)?;
        [value, value.wrapping_add(self.image.bias)]
            .into_iter()
            .find(|&it| self.image.segment_of(it).is_some())
    }

    fn symbol(&self, index: u32) -> (*const Elf64_Sym, &'static CStr) {
        // SAFETY: indexes come from the file's own tables, which the loader trusts too.
        unsafe {
            let symbol = self.symbols.add(index as usize);
            (symbol, CStr::from_ptr((self.strings + u64::from((*symbol).st_name)) as _))
        }
    }

    /// The symbols that may have this name.
    fn candidates(&self, name: &CStr) -> Option<std::ops::Range<u32>> {
        let word = |table: u64, index: u32| {
            Some(u32::from_le_bytes(*self.image.bytes_from(table + 4 * u64::from(index))?.first_chunk()?))
        };
        let Some(table) = self.address(DT_GNU_HASH) else { return Some(0..word(self.address(DT_HASH)?, 1)?) };
        let hash =
            name.to_bytes().iter().fold(5381u32, |hash, &it| hash.wrapping_mul(33).wrapping_add(it.into()));
        let (buckets, unhashed, filter) = (word(table, 0)?, word(table, 1)?, 4 + 2 * word(table, 2)?);
        let first =
            word(table, filter + hash.checked_rem(buckets)?).filter(|&it| it != 0 && it >= unhashed)?;
        let is_last =
            |&index: &u32| word(table, filter + buckets + index - unhashed).is_none_or(|it| it & 1 == 1);
        Some(first..(first..).find(is_last)? + 1)
    }

    /// The definitions of a function, one for each of its versions.
    fn definitions(&self, name: &CStr) -> impl Iterator<Item = (*const Elf64_Sym, Elf64_Sym)> {
        let named = self.candidates(name).into_iter().flatten().map(|index| self.symbol(index));
        // SAFETY: as in `symbol`.
        let read = named.filter(move |it| it.1 == name).map(|(at, _)| (at, unsafe { *at }));
        read.filter(|(_, it)| it.st_shndx != 0 && matches!(it.st_info & 15, STT_FUNC | STT_GNU_IFUNC))
    }

    /// Each place that the loader fills with a symbol's address, and the symbol's index.
    fn slots(&self) -> impl Iterator<Item = (u64, u32)> {
        let table = |address, size| {
            let len = self.value(size)? as usize / 24;
            // SAFETY: the table is mapped, and holds `Elf64_Rela`s.
            Some(unsafe { std::slice::from_raw_parts(self.address(address)? as *const [u64; 3], len) })
        };
        // Most relocations are relative ones, which come first.
        let relative = self.value(DT_RELACOUNT).unwrap_or(0) as usize;
        let data = table(DT_RELA, DT_RELASZ).and_then(|table| table.get(relative..));
        let all = data.into_iter().chain(table(DT_JMPREL, DT_PLTRELSZ)).flatten();
        all.filter(|&&[at, info, addend]| ADDRESSES.contains(&(info as u32)) && addend == 0 && at % 8 == 0)
            .map(|&[at, info, _]| (self.image.bias.wrapping_add(at), (info >> 32) as u32))
    }

    /// Stores a word in the file's memory, and leaves its page as protected as it was.
    fn store(&self, address: u64, value: u64) -> Option<()> {
        let page = page_size() as u64;
        let (_, flags) = self.image.segment_of(address)?;
        let is_sealed = self
            .image
            .segments(libc::PT_GNU_RELRO)
            .any(|(range, _)| (range.start / page..range.end / page).contains(&(address / page)));
        let is_writable = flags & libc::PF_W != 0 && !is_sealed;
        let access = libc::PROT_READ | if flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
        // SAFETY: the page loses no right that it had, and the word is aligned.
        unsafe {
            let protect = |access| libc::mprotect((address / page * page) as _, page as usize, access) == 0;
            (is_writable || protect(access | libc::PROT_WRITE)).then_some(())?;
            AtomicU64::from_ptr(address as _).store(value, Release);
            (is_writable || protect(access)).then_some(())
        }
    }
}

/// Visits the files in the order of symbol lookup. The loader's lock keeps them loaded, and keeps two
/// threads from changing a page's protection at once.
fn each_file(mut visit: impl FnMut(&Dynamic)) {
    extern "C" fn step(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `visit` is the one below.
        let (image, visit) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (Image { bias: (*info).dlpi_addr, headers }, &mut *visit.cast::<&mut dyn FnMut(&Dynamic)>())
        };
        // A panic would leave the loader locked.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| Dynamic::of(image).map(|it| visit(&it))))
            .ok();
        0
    }
    let mut visit: &mut dyn FnMut(&Dynamic) = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// Fills in the originals. One that the process lacks stays 0.
pub(crate) fn find(hooks: &[Hook]) {
    each_file(|file| {
        for hook in hooks.iter().filter(|hook| hook.original.load(Acquire) == 0) {
            if let Some((_, symbol)) = file.definitions(hook.name).last() {
                let mut address = file.image.bias.wrapping_add(symbol.st_value) as usize;
                if symbol.st_info & 15 == STT_GNU_IFUNC {
                    // SAFETY: such a symbol is a function that returns the real one, given the CPU's features.
                    address = unsafe {
                        let choose: extern "C" fn(u64, usize) -> usize = std::mem::transmute(address);
                        choose(libc::getauxval(libc::AT_HWCAP), 0)
                    };
                }
                hook.original.store(address, Release);
            }
        }
    });
}

/// Redirects the functions that [`find`] has found. It may be repeated. `None` if a page could not be changed.
pub(crate) fn redirect(hooks: &[Hook]) -> Option<()> {
    let mut whole = true;
    each_file(|file| {
        for hook in hooks {
            let original = hook.original.load(Acquire) as u64;
            for (at, symbol) in file.definitions(hook.name) {
                if file.image.bias.wrapping_add(symbol.st_value) == original {
                    let field = at as u64 + std::mem::offset_of!(Elf64_Sym, st_value) as u64;
                    whole &=
                        file.store(field, (hook.replacement as u64).wrapping_sub(file.image.bias)).is_some();
                }
            }
        }
    });
    // This waits for a `dlopen` that is still relocating. Any later one binds to the hooks, and is left alone.
    // SAFETY: `info` is a valid place for the answer.
    unsafe { libc::dladdr(redirect as *const c_void, &mut std::mem::zeroed()) };
    each_file(|file| {
        for (slot, symbol) in file.slots() {
            // SAFETY: the slot is an aligned word of the file.
            let bound = unsafe { AtomicU64::from_ptr(slot as _) }.load(Relaxed) as usize;
            // Several functions may share an address.
            let is_it = |it: &&Hook| it.original.load(Relaxed) == bound && it.name == file.symbol(symbol).1;
            if let Some(hook) = hooks.iter().find(is_it).filter(|_| bound != 0) {
                whole &= file.store(slot, hook.replacement as u64).is_some();
            }
        }
    });
    whole.then_some(())
}

/// Rebinds imports of one file, without a lock. Only for a process with one thread.
pub(crate) fn rebind(image: Image, functions: &[(&CStr, usize)]) -> Option<()> {
    let file = Dynamic::of(image)?;
    file.slots().try_for_each(|(slot, symbol)| {
        match functions.iter().find(|it| it.0 == file.symbol(symbol).1) {
            Some(&(_, function)) => file.store(slot, function as u64),
            None => Some(()),
        }
    })
}
