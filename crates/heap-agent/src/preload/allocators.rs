//! The hooks of `malloc` and its relatives.
//!
//! All of them take only integers and pointers, at most five. So one signature serves for all: a hook passes on
//! five registers, and its [`Shape`] says what they mean.

use super::samples::{self, Release, SAMPLED, countdown};
use crate::imports::Hook;
use crate::ring::EntryKind;
use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

type Arguments = [usize; 5];
/// `operator new` may throw. No hook has anything to clean up then, and the agent is built with unwind tables, so
/// the exception passes through. With `C-unwind` and `panic=abort` it would end the program.
type Original = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;

/// Where the size of a block is among the arguments.
#[derive(Clone, Copy)]
enum Size {
    /// At this position.
    At(usize),
    /// It is the product of the one at this position and the next.
    Product(usize),
}

/// What a function does.
#[derive(Clone, Copy)]
enum Shape {
    /// It returns a new block.
    Allocate(Size),
    /// It stores one through its first argument, and returns an error number. The size is the third.
    AllocateInto,
    /// It returns a new string.
    Duplicate,
    /// It returns a block in the place of the one at this position.
    Reallocate(usize, Size),
    /// It frees its first argument.
    Free,
}

struct Function {
    shape: Shape,
    original: AtomicUsize,
}

impl Size {
    #[inline(always)]
    fn of(self, arguments: &Arguments) -> usize {
        match self {
            Self::At(position) => arguments[position],
            Self::Product(position) => arguments[position].saturating_mul(arguments[position + 1]),
        }
    }
}

impl Function {
    #[inline(always)]
    fn call(&self, [a, b, c, d, e]: Arguments) -> usize {
        // SAFETY: the original is set before its hook can be reached, and gets what the hook got.
        unsafe { core::mem::transmute::<usize, Original>(self.original.load(Relaxed))(a, b, c, d, e) }
    }
}

/// All but a few calls are a comparison and a jump.
#[inline(always)]
fn intercept(shape: Shape, function: &Function, arguments: Arguments) -> usize {
    let passes = match shape {
        Shape::Allocate(size) => countdown().passes(size.of(&arguments)),
        Shape::AllocateInto => countdown().passes(arguments[2]),
        Shape::Duplicate => false,
        Shape::Reallocate(old, size) => {
            !SAMPLED.contains(arguments[old]) && countdown().passes(size.of(&arguments))
        }
        Shape::Free => !SAMPLED.contains(arguments[0]),
    };
    let [a, b, c, d, e] = arguments;
    if passes { function.call(arguments) } else { call_and_record(a, b, c, d, e, function) }
}

#[cold]
#[inline(never)]
extern "C" fn call_and_record(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    function: &Function,
) -> usize {
    let arguments = [a, b, c, d, e];
    let record = |block: usize, size: usize| {
        if block != 0 && !countdown().passes(size) {
            samples::allocated(EntryKind::Allocated, block, size);
        }
    };
    match function.shape {
        Shape::Allocate(size) => {
            let block = function.call(arguments);
            record(block, size.of(&arguments));
            block
        }
        Shape::AllocateInto => {
            let error = function.call(arguments);
            if error as u32 == 0 {
                // SAFETY: on success the block has been stored there.
                record(unsafe { *(a as *const usize) }, c);
            }
            error
        }
        Shape::Duplicate => {
            let string = function.call(arguments);
            if string != 0 {
                // SAFETY: it is a string.
                record(string, unsafe { CStr::from_ptr(string as _) }.count_bytes() + 1);
            }
            string
        }
        Shape::Reallocate(old, size) => {
            let (old, size) = (arguments[old], size.of(&arguments));
            let release = SAMPLED.remove(old).then(|| Release::begin(old, 0));
            let block = function.call(arguments);
            match release {
                Some(release) if block == 0 && size > 0 => {
                    SAMPLED.insert(old);
                    release.finish(EntryKind::Void);
                }
                Some(release) => release.finish(EntryKind::Freed),
                None => {}
            }
            record(block, size);
            block
        }
        Shape::Free => {
            if SAMPLED.remove(a) {
                Release::begin(a, 0).finish(EntryKind::Freed);
            }
            function.call(arguments)
        }
    }
}

macro_rules! hooks {
    ($($shape:expr => $($name:literal)+;)*) => {{
        use {Shape::*, Size::*};
        [$($({
            static FUNCTION: Function = Function { shape: $shape, original: AtomicUsize::new(0) };
            extern "C" fn hook(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
                intercept($shape, &FUNCTION, [a, b, c, d, e])
            }
            Hook { name: $name, replacement: hook as *const () as usize, original: &FUNCTION.original }
        }),+),*]
    }};
}

/// The functions that are hooked in whichever library has them.
pub(super) fn standard_hooks() -> [Hook; 9] {
    hooks! {
        Allocate(At(0)) => c"malloc" c"valloc" c"pvalloc";
        Allocate(Product(0)) => c"calloc";
        Allocate(At(1)) => c"memalign" c"aligned_alloc";
        AllocateInto => c"posix_memalign";
        Reallocate(0, At(1)) => c"realloc";
        Free => c"free";
    }
}

/// The functions that are hooked only in an allocator of its own. Those of the C and C++ libraries call the standard
/// ones, and would be counted twice.
pub(super) fn extended_hooks() -> [Hook; 97] {
    hooks! {
        // `operator new` and `operator delete`: for objects and for arrays, with alignment, size and `nothrow`.
        Allocate(At(0)) =>
            c"_Znwm" c"_ZnwmRKSt9nothrow_t" c"_ZnwmSt11align_val_t" c"_ZnwmSt11align_val_tRKSt9nothrow_t"
            c"_Znam" c"_ZnamRKSt9nothrow_t" c"_ZnamSt11align_val_t" c"_ZnamSt11align_val_tRKSt9nothrow_t";
        Free =>
            c"_ZdlPv" c"_ZdlPvm" c"_ZdlPvRKSt9nothrow_t" c"_ZdlPvSt11align_val_t" c"_ZdlPvmSt11align_val_t"
            c"_ZdlPvSt11align_val_tRKSt9nothrow_t"
            c"_ZdaPv" c"_ZdaPvm" c"_ZdaPvRKSt9nothrow_t" c"_ZdaPvSt11align_val_t" c"_ZdaPvmSt11align_val_t"
            c"_ZdaPvSt11align_val_tRKSt9nothrow_t";

        // The rest of the C library's.
        Duplicate => c"strdup" c"strndup";
        Reallocate(0, Product(1)) => c"reallocarray";
        Free => c"cfree" c"free_sized" c"free_aligned_sized";

        // jemalloc.
        Allocate(At(0)) => c"mallocx";
        Reallocate(0, At(1)) => c"rallocx";
        Free => c"dallocx" c"sdallocx";

        // mimalloc.
        Allocate(At(0)) =>
            c"mi_malloc" c"mi_zalloc" c"mi_malloc_small" c"mi_zalloc_small" c"mi_malloc_aligned"
            c"mi_zalloc_aligned" c"mi_malloc_aligned_at" c"mi_zalloc_aligned_at" c"mi_new" c"mi_new_nothrow"
            c"mi_new_aligned" c"mi_new_aligned_nothrow";
        Allocate(Product(0)) => c"mi_calloc" c"mi_mallocn" c"mi_calloc_aligned" c"mi_new_n";
        Allocate(At(1)) => c"mi_memalign" c"mi_aligned_alloc";
        AllocateInto => c"mi_posix_memalign";
        Duplicate => c"mi_strdup" c"mi_strndup";
        Reallocate(0, At(1)) =>
            c"mi_realloc" c"mi_rezalloc" c"mi_realloc_aligned" c"mi_rezalloc_aligned" c"mi_realloc_aligned_at";
        Reallocate(0, Product(1)) => c"mi_reallocn" c"mi_recalloc" c"mi_reallocarray";
        Reallocate(1, At(2)) => c"mi_heap_realloc" c"mi_heap_realloc_aligned";
        Free => c"mi_free" c"mi_cfree" c"mi_free_size" c"mi_free_aligned" c"mi_free_size_aligned";

        // tcmalloc.
        Allocate(At(0)) =>
            c"tc_malloc" c"tc_malloc_skip_new_handler" c"tc_valloc" c"tc_pvalloc" c"tc_new" c"tc_new_nothrow"
            c"tc_new_aligned" c"tc_new_aligned_nothrow" c"tc_newarray" c"tc_newarray_nothrow"
            c"tc_newarray_aligned" c"tc_newarray_aligned_nothrow";
        Allocate(Product(0)) => c"tc_calloc";
        Allocate(At(1)) => c"tc_memalign";
        AllocateInto => c"tc_posix_memalign";
        Reallocate(0, At(1)) => c"tc_realloc";
        Free =>
            c"tc_free" c"tc_cfree" c"tc_free_sized" c"tc_delete" c"tc_delete_sized" c"tc_delete_nothrow"
            c"tc_delete_aligned" c"tc_delete_sized_aligned" c"tc_delete_aligned_nothrow" c"tc_deletearray"
            c"tc_deletearray_sized" c"tc_deletearray_nothrow" c"tc_deletearray_aligned"
            c"tc_deletearray_sized_aligned" c"tc_deletearray_aligned_nothrow";
    }
}
