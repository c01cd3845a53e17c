//! Redirects a function for every loaded file, and for those that are loaded later.
//!
//! ```text
//!  caller ─▶ its GOT slot ─▶ malloc          1. the definition in .dynsym gets the hook's address, so
//!                 ▲                             that lazy binding, `dlsym` and `dlopen` find the hook
//!        ld.so, from .dynsym                 2. slots that are bound already are rewritten
//! ```
//!
//! Exporting `malloc` instead would slow down every program that links the sdk, would not work once a library is
//! itself opened with `dlopen`, and would offer `mallocx` to a program that has no jemalloc.

use crate::elf::constants::*;
use crate::elf::{DynamicSymbols, Image, ProgramHeader, Symbol};
use crate::sys::constants::{PROT_EXEC, PROT_READ, PROT_WRITE};
use crate::sys::{self, Call, syscall};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

/// A function to redirect.
#[derive(Clone, Copy)]
pub struct Hook {
    /// The symbol of the function that is replaced.
    pub name: &'static CStr,
    /// The address of the function that is to get its calls.
    pub replacement: usize,
    /// Gets the address of the function, before any call can reach the replacement.
    pub original: &'static AtomicUsize,
}

impl Hook {
    /// The address of the original, or 0 if it has not been found.
    pub fn original_address(&self) -> usize {
        self.original.load(Acquire)
    }
}

/// A page of a file could not be made writable, so some calls are not redirected.
#[derive(Debug)]
pub struct Unwritable;

/// The start of `struct dl_phdr_info`.
#[repr(C)]
struct LoaderInfo {
    bias: u64,
    name: *const c_char,
    headers: *const ProgramHeader,
    header_count: u16,
}

type Visitor<'a> = &'a mut dyn FnMut(&DynamicSymbols, *const c_char);

unsafe extern "C" {
    fn dl_iterate_phdr(
        step: extern "C" fn(&LoaderInfo, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
}

/// Visits the files in the order of symbol lookup, with the loader's names for them. The loader's lock keeps them
/// loaded, and keeps two threads from changing a page's protection at once.
pub fn each_file(mut visit: impl FnMut(&DynamicSymbols, *const c_char)) {
    extern "C" fn step(info: &LoaderInfo, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `visit` is the one below.
        let (image, visit) = unsafe {
            let headers = core::slice::from_raw_parts(info.headers, info.header_count.into());
            (Image::new(info.bias, headers), &mut *visit.cast::<Visitor<'_>>())
        };
        if let Some(file) = DynamicSymbols::of(image) {
            visit(&file, info.name);
        }
        0
    }
    let mut visit: Visitor<'_> = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { dl_iterate_phdr(step, (&raw mut visit).cast()) };
}

/// The address of a function that `file` exports, in its newest version.
pub fn function_in(file: &DynamicSymbols, name: &CStr) -> Option<usize> {
    const AT_HWCAP: u64 = 16;
    let symbol = file.symbol(file.definitions(name).min_by_key(|&index| file.is_obsolete(index))?);
    let address = file.image.bias().wrapping_add(symbol.st_value) as usize;
    if symbol.kind() != STT_GNU_IFUNC {
        return Some(address);
    }
    // SAFETY: such a symbol is a function that returns the real one, given the CPU's features.
    let choose = unsafe { core::mem::transmute::<usize, extern "C" fn(u64, usize) -> usize>(address) };
    Some(choose(sys::getauxval(AT_HWCAP), 0))
}

/// Fills in the originals. One that the process lacks stays 0.
pub fn find_originals(hooks: &[Hook]) {
    each_file(|file, _| {
        for hook in hooks {
            if hook.original_address() == 0
                && let Some(address) = function_in(file, hook.name)
            {
                hook.original.store(address, Release);
            }
        }
    });
}

/// Stores a word in a file's memory, and leaves its page as protected as it was.
fn store(image: Image, address: u64, value: u64) -> Result<(), Unwritable> {
    let page = sys::page_size() as u64;
    let flags = image.segment_of(address).ok_or(Unwritable)?.flags;
    let is_sealed = image
        .segments(PT_GNU_RELRO)
        .any(|relro| (relro.range.start / page..relro.range.end / page).contains(&(address / page)));
    let is_writable = flags & PF_W != 0 && !is_sealed;
    let protect = |more_access: usize| {
        let access = PROT_READ | more_access | if flags & PF_X != 0 { PROT_EXEC } else { 0 };
        // SAFETY: the page loses no right that it had.
        let result = unsafe { syscall(Call::mprotect, [(address / page * page) as _, page as _, access]) };
        result.map(drop).map_err(|_| Unwritable)
    };
    if !is_writable {
        protect(PROT_WRITE)?;
    }
    // SAFETY: the word is aligned, and its page is writable.
    unsafe { AtomicU64::from_ptr(address as _) }.store(value, Release);
    if is_writable { Ok(()) } else { protect(0) }
}

/// The first step: makes the loader find the replacements from now on. It may be repeated.
///
/// # Safety
/// Each replacement must do the job of its original, and stay loaded.
pub unsafe fn redirect_definitions(hooks: &[Hook]) -> Result<(), Unwritable> {
    let mut result = Ok(());
    each_file(|file, _| {
        let bias = file.image.bias();
        for hook in hooks {
            let original = hook.original_address() as u64;
            if original == 0 {
                continue;
            }
            for index in file.definitions(hook.name) {
                let field = file.address_of(index) as u64 + core::mem::offset_of!(Symbol, st_value) as u64;
                if bias.wrapping_add(file.symbol(index).st_value) == original
                    && store(file.image, field, (hook.replacement as u64).wrapping_sub(bias)).is_err()
                {
                    result = Err(Unwritable);
                }
            }
        }
    });
    result
}

/// The second step, for each file: redirects the imports that the loader has bound already.
///
/// # Safety
/// As for [`redirect_definitions`]. No `dlopen` that began before that may still be relocating.
pub unsafe fn redirect_imports(file: &DynamicSymbols, hooks: &[Hook]) -> Result<(), Unwritable> {
    for slot in file.slots() {
        // SAFETY: the slot is an aligned word of the file.
        let bound = unsafe { AtomicU64::from_ptr(slot.address as _) }.load(Relaxed) as usize;
        // Several functions may share an address.
        let is_its =
            |hook: &&Hook| hook.original.load(Relaxed) == bound && file.has_name(slot.symbol, hook.name);
        if bound != 0
            && let Some(hook) = hooks.iter().find(is_its)
        {
            store(file.image, slot.address, hook.replacement as u64)?;
        }
    }
    Ok(())
}

/// Binds the imports of one file to the functions that are given, whatever they were bound to. It takes no lock.
///
/// # Safety
/// Each function must do the job of the one with its name. No other thread may be changing the file's imports.
pub unsafe fn bind<'a>(
    image: Image,
    functions: impl Iterator<Item = (&'a CStr, usize)> + Clone,
) -> Result<(), Unwritable> {
    let file = DynamicSymbols::of(image).ok_or(Unwritable)?;
    for slot in file.slots() {
        if let Some((_, address)) = functions.clone().find(|(name, _)| file.has_name(slot.symbol, name)) {
            store(image, slot.address, address as u64)?;
        }
    }
    Ok(())
}
