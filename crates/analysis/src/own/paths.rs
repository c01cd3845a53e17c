//! Whose code is in a file, as its path tells.

use calor_profile::{Module, ModuleKind};

/// Whose code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin<'a> {
    /// The kernel, a system library, a language runtime, an allocator or a standard library.
    System,
    /// An installed package, with the path of its folder.
    Package(&'a str),
    /// None of those.
    User,
}

/// The folders in which package managers keep a folder for each package.
const PACKAGE_FOLDERS: [&str; 14] = [
    "node_modules/",
    "oh_modules/",
    "site-packages/",
    "dist-packages/",
    "gems/",
    "git/checkouts/",
    "vendor/",
    "third_party/",
    "third-party/",
    "_deps/",
    ".conan/",
    ".conan2/",
    ".m2/",
    ".gradle/",
];
const SYSTEM_SOURCE_STARTS: [&str; 11] = [
    // Node knows the script of Calor's agent by this path.
    "/dev/null",
    "/usr/include/",
    "/usr/local/include/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/go/",
    "/usr/share/nodejs/",
    "/rust/deps/",
    "node:",
    "<frozen ",
    "<attrs generated ",
];
const SYSTEM_SOURCE_PARTS: [&str; 13] = [
    "library/core/",
    "library/alloc/",
    "library/std/",
    "library/stdarch/",
    "lib/rustlib/",
    "include/c++/",
    "lib/gcc/",
    "lib/clang/",
    "libstdc++-v3/",
    "sysdeps/",
    "lib/python3",
    "lib64/python3",
    "lib/ruby/",
];
const SYSTEM_LIBRARY_STARTS: [&str; 12] = [
    "/lib/",
    "/lib32/",
    "/lib64/",
    "/usr/lib",
    "/usr/local/lib",
    "/usr/local/cuda",
    "/nix/store/",
    "/gnu/store/",
    "/snap/",
    "/system/",
    "/apex/",
    "[",
];
const TOOLCHAIN_PARTS: [&str; 8] =
    [".rustup/", ".pyenv/", ".nvm/", ".sdkman/", "envs/", "miniconda", "anaconda", "lib-dynload/"];
/// The C library and its kin, and allocators. They are not the user's, wherever they lie.
const SYSTEM_LIBRARIES: [&str; 20] = [
    "ld",
    "libc",
    "libm",
    "libdl",
    "librt",
    "libpthread",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libstd",
    "libgomp",
    "libomp",
    "libasan",
    "libtsan",
    "libjemalloc",
    "libtcmalloc",
    "libtcmalloc_minimal",
    "libmimalloc",
    "libohhidebug",
];
const RUNTIMES: [&str; 19] = [
    "node",
    "nodejs",
    "deno",
    "bun",
    "electron",
    "python",
    "pypy",
    "ruby",
    "perl",
    "php",
    "lua",
    "luajit",
    "java",
    "jvm",
    "jli",
    "dotnet",
    "coreclr",
    "beam",
    "ark_jsruntime",
];
const SCRIPT_EXTENSIONS: [&str; 17] = [
    "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "ets", "py", "pyx", "rb", "php", "lua", "java",
    "kt", "scala",
];

/// Where `part` last begins a component of `path`.
fn find_part(path: &str, part: &str) -> Option<usize> {
    path.rmatch_indices(part).map(|(at, _)| at).find(|&at| at == 0 || path.as_bytes()[at - 1] == b'/')
}

/// `path` up to the end of the component that begins at `start`, and of `more` components after it.
fn through_component(path: &str, start: usize, more: usize) -> &str {
    path[start..].match_indices('/').nth(more).map_or(path, |(end, _)| &path[..start + end])
}

/// The folder of the installed package that holds `path`.
fn package_of(path: &str) -> Option<&str> {
    let innermost =
        PACKAGE_FOLDERS.iter().filter_map(|folder| Some(find_part(path, folder)? + folder.len())).max();
    if let Some(start) = innermost {
        // npm's scoped packages have two components.
        return Some(through_component(path, start, path[start..].starts_with('@').into()));
    }
    // Cargo has a folder for each registry, and under that one for each crate.
    if let Some(start) = find_part(path, "registry/src/").filter(|&at| path[..at].contains("cargo")) {
        return Some(through_component(path, start, 3));
    }
    // A Go module's folder is named with its version, with -trimpath too.
    let version =
        path.match_indices("@v").find(|(at, _)| path[at + 2..].starts_with(|it: char| it.is_ascii_digit()));
    version.map(|(at, _)| through_component(path, at, 0))
}

pub(super) fn origin_of_source(path: &str) -> Origin<'_> {
    if let Some(package) = package_of(path) {
        Origin::Package(package)
    } else if SYSTEM_SOURCE_STARTS.iter().any(|start| path.starts_with(start))
        || SYSTEM_SOURCE_PARTS.iter().any(|part| find_part(path, part).is_some())
    {
        Origin::System
    } else {
        Origin::User
    }
}

/// Whether a source file is one that a runtime runs, whichever module its frames are given.
pub(super) fn is_script_source(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| SCRIPT_EXTENSIONS.contains(&extension))
}

/// Whether a script only starts a package that is installed beside it, as `venv/bin/black` does.
pub(super) fn is_launcher(script: &str, package: &str) -> bool {
    let Some((prefix, name)) = script.rsplit_once("/bin/") else { return false };
    !name.contains('/') && package.strip_prefix(prefix).is_some_and(|rest| rest.starts_with("/lib"))
}

/// A file's name without its version and its extensions: `libc` for `libc-2.31.so`, and `python` for `python3.12`.
fn stem(module: &Module) -> &str {
    module
        .name()
        .split(['.', '-'])
        .next()
        .unwrap_or_default()
        .trim_end_matches(|it: char| it.is_ascii_digit())
}

fn is_runtime(module: &Module) -> bool {
    let name = stem(module);
    let name = if module.kind == ModuleKind::Library { name.trim_start_matches("lib") } else { name };
    // A program of the user's may be called `node-server` or `lua.test`.
    let rest = &module.name()[stem(module).len()..];
    let is_plain =
        module.kind == ModuleKind::Library || !rest.contains(char::is_alphabetic) || rest == ".smp";
    is_plain && RUNTIMES.contains(&name)
}

/// Whether it is a library that Calor loads into Node, from a temporary folder.
fn is_node_agent(module: &Module) -> bool {
    ["agent.node", "calor-preload.so"].contains(&module.name()) && find_part(&module.path, "calor-").is_some()
}

/// The origin of a binary, among the `programs` of its profile. An installed program is the user's own, and so are
/// the libraries that bear its name, such as `librustc_driver.so` and `/usr/lib/postgresql/15/lib/plpgsql.so`.
pub(super) fn origin_of_binary<'a>(module: &'a Module, programs: &[&Module]) -> Origin<'a> {
    let path = &*module.path;
    if is_runtime(module) {
        return Origin::System;
    } else if module.kind == ModuleKind::Program {
        return Origin::User;
    } else if SYSTEM_LIBRARIES.contains(&stem(module)) || is_node_agent(module) {
        return Origin::System;
    } else if let Some(package) = package_of(path) {
        return Origin::Package(package);
    }
    let bears_name = |name: &str| {
        name.len() >= 3
            && path.split('/').any(|part| part.strip_prefix("lib").unwrap_or(part).starts_with(name))
    };
    let is_installed_with = |program: &Module| {
        let prefix = program.path.rsplit_once("/bin/").map(|(prefix, _)| prefix);
        prefix.and_then(|prefix| path.strip_prefix(prefix)).is_some_and(|rest| rest.starts_with("/lib"))
    };
    let mut is_installed = SYSTEM_LIBRARY_STARTS.iter().any(|start| path.starts_with(start))
        || TOOLCHAIN_PARTS.iter().any(|part| find_part(path, part).is_some());
    for program in programs {
        if is_runtime(program) {
            is_installed |= is_installed_with(program);
        } else if bears_name(stem(program)) {
            return Origin::User;
        }
    }
    if is_installed { Origin::System } else { Origin::User }
}
