//! Tells the frames of allocators. They are true of every allocation, and say nothing about any.

/// Functions, by their whole names.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "malloc", "calloc", "realloc", "reallocarray", "memalign", "aligned_alloc", "posix_memalign", "valloc", "pvalloc",
    "strdup", "strndup", "__strdup", "__strndup", "mallocx", "rallocx",
    // Wrappers that many C programs have.
    "xmalloc", "xcalloc", "xrealloc", "xstrdup", "zmalloc", "zcalloc", "zrealloc", "zmalloc_usable", "zcalloc_usable",
    "zrealloc_usable", "ztrymalloc_usable", "ztrycalloc_usable", "ztryrealloc_usable", "g_malloc", "g_malloc0",
    "g_realloc", "CRYPTO_malloc", "CRYPTO_zalloc", "CRYPTO_realloc",
    // CPython.
    "PyObject_Malloc", "PyObject_Calloc", "PyObject_Realloc", "_PyObject_Malloc", "_PyObject_Calloc",
    "_PyObject_Realloc", "_PyObject_ArenaMmap",
    // Go.
    "runtime.newobject", "runtime.newarray", "runtime.makeslice", "runtime.growslice",
];

/// Families of functions, by how their names begin.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "operator new", "__libc_malloc", "__libc_calloc", "__libc_realloc", "__GI___libc_malloc", "__GI___libc_calloc",
    "__GI___libc_realloc", "__GI___strdup", "_int_malloc", "mi_malloc", "mi_zalloc", "mi_calloc", "mi_realloc",
    "mi_heap_", "_mi_", "je_", "_rjem_", "tc_malloc", "tc_calloc", "tc_realloc", "tc_new", "tcmalloc::",
    // Rust.
    "__rust_alloc", "__rust_realloc", "__rdl_", "__rustc::__rust_alloc", "__rustc::__rust_realloc", "__rustc::__rdl_",
    "alloc::alloc::", "<alloc::alloc::Global", "alloc::raw_vec::", "<alloc::raw_vec::", "<mimalloc::",
    "std::sys::alloc::", "<std::alloc::System",
    "PyMem_", "_PyMem_", "pymalloc_", "runtime.mallocgc",
];

/// The members of the C++ library's templates that get memory for a container.
const STANDARD_MEMBERS: &[&str] = &[
    "::allocate",
    "::_M_allocate",
    "::_M_create",
    "::_M_create_storage",
    "::_M_get_node",
    "::__libcpp_allocate",
];

const LIBRARIES: &[&str] = &["libjemalloc", "libmimalloc", "libtcmalloc"];

pub(super) fn is_allocator(function: &str) -> bool {
    let has_member = |member: &&str| {
        let mut ends = function.match_indices(member).map(|(start, _)| &function[start + member.len()..]);
        ends.any(|rest| rest.is_empty() || rest.starts_with('('))
    };
    let is_standard = function.starts_with("std::") || function.starts_with("__gnu_cxx::");
    NAMES.contains(&function)
        || PREFIXES.iter().any(|prefix| function.starts_with(prefix))
        || is_standard && STANDARD_MEMBERS.iter().any(has_member)
}

/// Whether all the code of a file is an allocator's.
pub(super) fn is_allocator_library(file_name: &str) -> bool {
    LIBRARIES.iter().any(|prefix| file_name.starts_with(prefix))
}

/// Whether a file is the C library, whose `memset` and `memcpy` touch most pages first.
pub(super) fn is_c_library(file_name: &str) -> bool {
    ["libc.so", "libc-2.", "ld-musl-"].iter().any(|prefix| file_name.starts_with(prefix))
}

#[test]
fn what_calls_the_programs_own_code_is_no_allocator() {
    for name in
        ["operator new[](unsigned long)", "std::__new_allocator<char>::allocate(unsigned long, void const*)"]
    {
        assert!(is_allocator(name), "{name}");
    }
    for name in [
        "std::allocator_traits<A>::construct(A&, T*)",
        "std::allocate_shared<T, A>(A const&)",
        "Pool::allocate()",
    ] {
        assert!(!is_allocator(name), "{name}");
    }
}
