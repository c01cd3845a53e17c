//! Whose code a function is, as its name tells. Runtimes and standard libraries are often linked into the program,
//! and only debug information would give their paths.

const STANDARD_NAMESPACES: [&str; 12] = [
    "std",
    "core",
    "alloc",
    "hashbrown",
    "__rustc",
    "__gnu_cxx",
    "__cxxabiv1",
    "boost",
    "absl",
    "tcmalloc",
    "v8",
    "__sanitizer",
];
/// What starts every program or thread.
const ENTRY_POINTS: [&str; 12] = [
    "_start",
    "__libc_start_main",
    "__libc_start_main_impl",
    "__libc_start_call_main",
    "start_thread",
    "clone",
    "__clone",
    "clone3",
    "__clone3",
    "runtime.main",
    "runtime.goexit",
    "runtime.goexit.abi0",
];
const ALLOCATORS: [&str; 14] = [
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "memalign",
    "aligned_alloc",
    "posix_memalign",
    "int_malloc",
    "int_free",
    "rust_alloc",
    "rust_dealloc",
    "rust_realloc",
    "runtime.mallocgc",
];
const ALLOCATOR_STARTS: [&str; 9] = [
    "operator new",
    "operator delete",
    "je_",
    "rjem_",
    "tc_malloc",
    "tc_free",
    "mi_malloc",
    "mi_free",
    "mi_heap_",
];
/// The functions of a static C library that most often have samples, beside those whose names are reserved.
const C_LIBRARY: [&str; 16] = [
    "memcpy", "memmove", "memset", "memcmp", "memchr", "strlen", "strcmp", "strncmp", "strchr", "strcpy",
    "qsort", "qsort_r", "printf", "fprintf", "snprintf", "vfprintf",
];
const C_LIBRARY_STARTS: [&str; 7] = ["__", "_IO_", "_dl_", "_Unwind_", "pthread_", "Builtins_", "_Py"];
const GO_PACKAGES: [&str; 46] = [
    "archive",
    "bufio",
    "bytes",
    "cmp",
    "compress",
    "container",
    "context",
    "crypto",
    "database",
    "debug",
    "embed",
    "encoding",
    "errors",
    "expvar",
    "flag",
    "fmt",
    "go",
    "hash",
    "html",
    "image",
    "index",
    "internal",
    "io",
    "iter",
    "log",
    "maps",
    "math",
    "mime",
    "net",
    "os",
    "path",
    "reflect",
    "regexp",
    "runtime",
    "slices",
    "sort",
    "strconv",
    "strings",
    "sync",
    "syscall",
    "testing",
    "text",
    "time",
    "type",
    "unicode",
    "vendor",
];
const JAVA_STANDARD_PACKAGES: [&str; 10] = [
    "android.",
    "com.android.",
    "java.",
    "javax.",
    "jdk.",
    "sun.",
    "com.sun.",
    "kotlin.",
    "kotlinx.",
    "scala.",
];
/// The JDK's tools, and the most common dependencies. A class has no path that would say where it came from.
const JAVA_INSTALLED_PACKAGES: [&str; 10] = [
    "com.sun.tools.",
    "jakarta.",
    "org.apache.",
    "org.gradle.",
    "org.springframework.",
    "org.hibernate.",
    "org.junit.",
    "com.google.common.",
    "com.fasterxml.",
    "io.netty.",
];
/// How the names begin of what a virtual machine generates for its own use.
const GENERATED_STUBS: [&str; 8] =
    ["Interpreter", "StubRoutines", "call_stub", "vtable ", "itable ", "I2C/C2I", "RegExp:", "Builtin:"];
/// The parts of the names by which CPython makes a call.
const PYTHON_CALLS: [&str; 7] = [
    "_PyEval_",
    "ectorcall",
    "PyObject_Call",
    "_PyObject_MakeTpCall",
    "cfunction_call",
    "slot_tp_",
    "type_call",
];

/// Whether a function is the C library's or Go's start of every program or thread.
pub(crate) fn is_entry_point(name: &str) -> bool {
    ENTRY_POINTS.contains(&name)
}

/// A name without the prefixes of glibc's several names for each function.
pub(crate) fn without_libc_prefix(name: &str) -> &str {
    name.trim_start_matches("__GI_").trim_start_matches('_').trim_start_matches("libc_")
}

pub(crate) fn is_allocator(name: &str) -> bool {
    let name = without_libc_prefix(name.strip_prefix("__rustc::").unwrap_or(name));
    ALLOCATORS.contains(&name) || ALLOCATOR_STARTS.iter().any(|start| name.starts_with(start))
}

/// Whether a function is no one's own, even if its source lies in the user's tree.
pub(super) fn is_plumbing(name: &str) -> bool {
    let is_cgo = name.contains("._Cfunc_") || name.starts_with("_cgo") || name.starts_with("x_cgo_");
    is_cgo || is_entry_point(name) || is_allocator(name) || name.ends_with("@plt") || name.ends_with("_[k]")
}

/// Whether a function of a runtime only passes a call on.
pub(crate) fn is_call_machinery(name: &str) -> bool {
    PYTHON_CALLS.iter().any(|part| name.contains(part))
}

/// The first part of a qualified name, after any result type: `std` for `void std::sort<int*>(int*, int*)`.
fn outermost_namespace(name: &str) -> Option<&str> {
    let (mut depth, mut start) = (0usize, 0);
    for (at, byte) in name.bytes().enumerate() {
        match byte {
            b'<' => depth += 1,
            b'>' => depth = depth.saturating_sub(1),
            b'(' if depth == 0 => break,
            b'o' if depth == 0 && name[at..].starts_with("operator") => break,
            b' ' if depth == 0 => start = at + 1,
            _ => {}
        }
    }
    let rest = name[start..].trim_start_matches(['&', '*']);
    let end = rest.find(|it: char| !it.is_alphanumeric() && it != '_')?;
    rest[end..].starts_with("::").then_some(&rest[..end])
}

/// Whether a name of C, C++ or Rust is one of the standard library's.
pub(super) fn is_standard_native(name: &str) -> bool {
    let is_standard = |namespace: &str| STANDARD_NAMESPACES.contains(&namespace);
    // Rust's `<Type as Trait>::method` is the user's if the type or the trait is.
    if let Some(inside) = name.strip_prefix('<') {
        fn crate_of(path: &str) -> Option<&str> {
            let path = path.trim_start_matches(['&', '*', '<']);
            let path =
                path.trim_start_matches("mut ").trim_start_matches("const ").trim_start_matches("dyn ");
            path.split_once("::").map(|(first, _)| first).filter(|it| !it.contains(['<', '>', '[', '(', ' ']))
        }
        let of_trait = inside.split_once(" as ").and_then(|(_, rest)| crate_of(rest));
        return crate_of(inside).is_none_or(is_standard) && of_trait.is_none_or(is_standard);
    }
    match outermost_namespace(name) {
        Some(namespace) => is_standard(namespace),
        None => C_LIBRARY.contains(&name) || C_LIBRARY_STARTS.iter().any(|start| name.starts_with(start)),
    }
}

/// Whether a function of a Go program is in the standard library. The runtime's assembly has no package.
pub(super) fn is_standard_go(name: &str) -> bool {
    let Some(end) = name.find(['.', '/', ':']) else { return true };
    // The path of a module starts with a host, such as go.uber.org.
    let before_generics = name.split(['[', '(']).next().unwrap_or(name);
    let is_host = name[end..].starts_with('.') && before_generics.contains('/');
    !is_host && GO_PACKAGES.contains(&&name[..end])
}

/// Perf maps spell a Java method `Ljava/util/HashMap;::get`, `java/util/HashMap.get` or `int java.lang.String.hashCode()`.
fn is_in_java_package(name: &str, package: &str) -> bool {
    let method = name.split('(').next().unwrap_or(name).rsplit(' ').next().unwrap_or(name);
    let method = if method.contains(';') { method.trim_start_matches('L') } else { method };
    let dotted = method.bytes().map(|byte| if byte == b'/' { b'.' } else { byte });
    dotted.take(package.len()).eq(package.bytes())
}

/// The installed package that a Java method is in, if it is a well-known one.
pub(super) fn installed_java_package(name: &str) -> Option<&'static str> {
    JAVA_INSTALLED_PACKAGES.into_iter().find(|package| is_in_java_package(name, package))
}

/// Whether a function that a virtual machine runs is its own, or of Java's or .NET's libraries.
pub(super) fn is_standard_managed(name: &str) -> bool {
    let is_dotnet = ["System.", "Microsoft.AspNetCore.", "Microsoft.Extensions.", "stub "]
        .iter()
        .any(|start| name.starts_with(start));
    is_dotnet || JAVA_STANDARD_PACKAGES.iter().any(|package| is_in_java_package(name, package))
}

/// Whether a Python function is a method that `dataclasses` has written. Before Python 3.11 a name has no class.
pub(super) fn is_generated_method(name: &str) -> bool {
    name.starts_with("__") && name.ends_with("__")
}

pub(super) fn is_generated_stub(name: &str) -> bool {
    GENERATED_STUBS.iter().any(|start| name.starts_with(start))
}
