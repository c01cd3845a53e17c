//! Routes the process's `malloc`, `calloc`, `realloc`, `free`, `mmap` and `munmap` to other functions.
//!
//! ```text
//! call ─▶ hook (samples, if a heap profile runs) ─▶ the table's function, if one is set ─▶ the default
//! ```
#![allow(unsafe_code)]

use super::heap;
use super::imports::{self, Hook};
use crate::Error;
use crate::stack::{Boundary, Loaded};
use crate::sys::{Flag, local};
use libc::{c_int, c_void, off_t};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

type Block = *mut c_void;

/// The six functions. In a table that is being set, `None` leaves a function as it is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Table {
    pub malloc: Option<unsafe extern "C" fn(usize) -> Block>,
    pub calloc: Option<unsafe extern "C" fn(usize, usize) -> Block>,
    pub realloc: Option<unsafe extern "C" fn(Block, usize) -> Block>,
    pub free: Option<unsafe extern "C" fn(Block)>,
    pub mmap: Option<unsafe extern "C" fn(Block, usize, c_int, c_int, c_int, off_t) -> Block>,
    pub munmap: Option<unsafe extern "C" fn(Block, usize) -> c_int>,
}

const MALLOC: usize = 0;
const CALLOC: usize = 1;
const REALLOC: usize = 2;
const FREE: usize = 3;
const MMAP: usize = 4;
const MUNMAP: usize = 5;
const MMAP64: usize = 6;
const MEMALIGN: usize = 7;
const ALIGNED_ALLOC: usize = 8;
const POSIX_MEMALIGN: usize = 9;
const VALLOC: usize = 10;
const PVALLOC: usize = 11;

static DEFAULT: [AtomicUsize; 12] = [const { AtomicUsize::new(0) }; 12];
/// The host's functions. They stay after a restore, for the calls that are on their way.
static CHOSEN: [AtomicUsize; 6] = [const { AtomicUsize::new(0) }; 6];
/// What the hooks call: the default, or the wrapper of the host's function.
static NEXT: [AtomicUsize; 6] = [const { AtomicUsize::new(0) }; 6];

/// Calls a function of one of these lists.
macro_rules! call {
    ($function:expr, $($argument:ident: $kind:ty),* => $result:ty) => {{
        let function = $function.load(Acquire);
        // SAFETY: it has this signature, is set before its hook can be reached, and gets what the hook got.
        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($kind),*) -> $result>(function)($($argument),*) }
    }};
}

/// Defines a wrapper for each of the host's functions. When such a function calls `malloc` itself, the wrapper sends
/// that call to the default, so that it does not go round in a circle.
macro_rules! wrappers {
    ($($name:ident $index:ident ($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(extern "C" fn $name($($argument: $kind),*) -> $result {
            let outermost = Flag::raise(&local().is_dispatching);
            let function = if outermost.is_some() { &CHOSEN[$index] } else { &DEFAULT[$index] };
            call!(function, $($argument: $kind),* => $result)
        })*

        fn wrappers() -> [usize; 6] {
            [$($name as *const () as usize),*]
        }
    };
}

wrappers! {
    chosen_malloc MALLOC (size: usize) -> Block;
    chosen_calloc CALLOC (count: usize, size: usize) -> Block;
    chosen_realloc REALLOC (block: Block, size: usize) -> Block;
    chosen_free FREE (block: Block) -> ();
    chosen_mmap MMAP (at: Block, len: usize, access: c_int, flags: c_int, fd: c_int, offset: off_t) -> Block;
    chosen_munmap MUNMAP (at: Block, len: usize) -> c_int;
}

/// Allocates `size` bytes. All but a few calls are a comparison and a jump.
#[inline(always)]
fn allocate(size: usize, next: impl FnOnce() -> Block) -> Block {
    if heap::passes(size) {
        return next();
    }
    let block = next();
    heap::sample(block as usize, size, &Boundary::default());
    block
}

extern "C" fn malloc(size: usize) -> Block {
    allocate(size, || call!(NEXT[MALLOC], size: usize => Block))
}

extern "C" fn calloc(count: usize, size: usize) -> Block {
    allocate(count.saturating_mul(size), || call!(NEXT[CALLOC], count: usize, size: usize => Block))
}

extern "C" fn realloc(old: Block, size: usize) -> Block {
    // Afterwards another thread might have the address already.
    let released = if heap::is_sampled(old as usize) { heap::release(old as usize) } else { None };
    let block = allocate(size, || call!(NEXT[REALLOC], old: Block, size: usize => Block));
    if let Some(released) = released.filter(|_| block.is_null() && size > 0) {
        heap::keep(old as usize, released);
    }
    block
}

extern "C" fn free(block: Block) {
    #[cold]
    #[inline(never)]
    extern "C" fn release_and_free(block: Block) {
        heap::release(block as usize);
        call!(NEXT[FREE], block: Block => ())
    }
    if heap::is_sampled(block as usize) {
        return release_and_free(block);
    }
    call!(NEXT[FREE], block: Block => ())
}

extern "C" fn mmap(at: Block, len: usize, access: c_int, flags: c_int, fd: c_int, offset: off_t) -> Block {
    call!(NEXT[MMAP], at: Block, len: usize, access: c_int, flags: c_int, fd: c_int, offset: off_t => Block)
}

extern "C" fn munmap(at: Block, len: usize) -> c_int {
    call!(NEXT[MUNMAP], at: Block, len: usize => c_int)
}

extern "C" fn aligned<const WHICH: usize>(alignment: usize, size: usize) -> Block {
    allocate(size, || call!(DEFAULT[WHICH], alignment: usize, size: usize => Block))
}

extern "C" fn paged<const WHICH: usize>(size: usize) -> Block {
    allocate(size, || call!(DEFAULT[WHICH], size: usize => Block))
}

extern "C" fn posix_memalign(result: *mut Block, alignment: usize, size: usize) -> c_int {
    let mut error = 0;
    allocate(size, || {
        error = call!(DEFAULT[POSIX_MEMALIGN], result: *mut Block, alignment: usize, size: usize => c_int);
        // SAFETY: on success the block has been stored there.
        if error == 0 { unsafe { *result } } else { std::ptr::null_mut() }
    });
    error
}

fn hooks() -> [Hook; 12] {
    [
        (MALLOC, c"malloc", malloc as *const ()),
        (CALLOC, c"calloc", calloc as _),
        (REALLOC, c"realloc", realloc as _),
        (FREE, c"free", free as _),
        (MMAP, c"mmap", mmap as _),
        (MUNMAP, c"munmap", munmap as _),
        (MMAP64, c"mmap64", mmap as _),
        (MEMALIGN, c"memalign", aligned::<MEMALIGN> as _),
        (ALIGNED_ALLOC, c"aligned_alloc", aligned::<ALIGNED_ALLOC> as _),
        (POSIX_MEMALIGN, c"posix_memalign", posix_memalign as _),
        (VALLOC, c"valloc", paged::<VALLOC> as _),
        (PVALLOC, c"pvalloc", paged::<PVALLOC> as _),
    ]
    .map(|(index, name, hook)| Hook { name, replacement: hook as usize, original: &DEFAULT[index] })
}

fn defaults() -> Result<[usize; 6], Error> {
    let load = || std::array::from_fn(|index| DEFAULT[index].load(Acquire));
    if load().contains(&0) {
        imports::find_originals(&hooks());
    }
    Some(load()).filter(|all| !all.contains(&0)).ok_or(Error::Unsupported)
}

pub(crate) fn install() -> Result<(), Error> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.load(Acquire) {
        for (next, default) in NEXT.iter().zip(defaults()?) {
            next.compare_exchange(0, default, Release, Relaxed).ok();
        }
        // SAFETY: each hook passes its call on, to the default or to a function that the host vouches for.
        unsafe { imports::redirect(&hooks()) }?;
        DONE.store(true, Release);
    }
    Ok(())
}

/// The file whose `malloc` the process uses, unless that is the C library.
pub(crate) fn foreign_allocator() -> Option<Loaded> {
    let c_library = Loaded::c_library()?;
    Loaded::at(DEFAULT[MALLOC].load(Acquire) as u64).filter(|file| file.key != c_library.key)
}

/// The functions that the process would call without a table, for a table's functions to pass calls on to.
pub fn default_table() -> Result<Table, Error> {
    // SAFETY: a table is these six addresses.
    defaults().map(|addresses| unsafe { std::mem::transmute::<[usize; 6], Table>(addresses) })
}

/// Routes the calls of every thread and every library to `table`. Others may allocate meanwhile.
///
/// # Safety
/// Each function must do the job of the one that it replaces, on any thread, also for blocks from before
/// this call. Its blocks must be fit for the default `free` if they can outlast the table. It must stay
/// loaded after [`restore`] for the calls that are on their way.
pub unsafe fn set(table: &Table) -> Result<(), Error> {
    install()?;
    // SAFETY: a table is six addresses, with 0 for `None`.
    let functions = unsafe { std::mem::transmute::<Table, [usize; 6]>(*table) };
    // What gives memory back goes first, so that it sees all that the others hand out.
    for index in [FREE, MUNMAP, REALLOC, MALLOC, CALLOC, MMAP] {
        if functions[index] != 0 {
            CHOSEN[index].store(functions[index], Release);
            NEXT[index].store(wrappers()[index], Release);
        }
    }
    Ok(())
}

/// Routes all six to the defaults again.
pub fn restore() {
    for index in [MMAP, CALLOC, MALLOC, REALLOC, MUNMAP, FREE] {
        if CHOSEN[index].load(Acquire) != 0 {
            NEXT[index].store(DEFAULT[index].load(Acquire), Release);
        }
    }
}
