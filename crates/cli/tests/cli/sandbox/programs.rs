//! Builds the programs in `programs/`, each once for all tests. Every test is a process of its own, so what they
//! share is on disk.

use super::{PROGRAMS, Sandbox, succeed};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/programs");

/// The file that `make` writes for this key. One test makes it, while any others that want it wait.
pub fn cached(key: impl Hash, make: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let path = Path::new(CACHE).join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(CACHE).unwrap();
    let lock = File::create(path.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !path.exists() {
        let unfinished = path.with_extension("new");
        make(&unfinished);
        fs::rename(unfinished, &path).unwrap();
    }
    path
}

/// A hash of the name and the content of each file under `folder`, since a program may include any of them.
pub fn hash_of_sources(folder: impl AsRef<Path>) -> u64 {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut hasher = DefaultHasher::new();
    for path in paths {
        if path.is_dir() {
            hash_of_sources(path).hash(&mut hasher);
        } else {
            (&path, fs::read(&path).unwrap()).hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Whether these flags may have a compiler read or write a file that the cache knows nothing of.
fn involves_other_files(flags: &str) -> bool {
    flags.split_whitespace().any(|flag| {
        !flag.starts_with('-')
            || flag.contains('/')
            || ["-I", "-L", "-gsplit-dwarf"].iter().any(|start| flag.starts_with(start))
    })
}

impl Sandbox {
    /// Builds a program with optimisation and without frame pointers.
    pub fn cc(&self, source: &str, output: &str, flags: &str) {
        self.compile(if source.ends_with(".cpp") { "g++" } else { "gcc" }, source, output, flags);
    }

    /// The same with another compiler that takes gcc's flags.
    pub fn compile(&self, compiler: &str, source: &str, output: &str, flags: &str) {
        let command = format!(
            "{compiler} -O2 -fomit-frame-pointer -fno-builtin -pthread -Wall -Werror \"$PROGRAMS/{source}\" {flags}"
        );
        if involves_other_files(flags) {
            self.setup(&format!("{command} -o {output}"));
            return;
        }
        let version = self.setup(&format!("{compiler} --version"));
        let program = cached((&command, version, hash_of_sources(PROGRAMS)), |path| {
            self.setup(&format!("{command} -o '{}'", path.display()));
        });
        // As with a linker, the output is a new file. A copy made in this process could still be open for
        // writing in another test's fork when it is run.
        succeed(Command::new("cp").arg("--remove-destination").arg(program).arg(self.path(output)));
    }

    /// Builds a Go program. Go has a cache of its own, which the tests share.
    pub fn go(&self, source: &str, output: &str, flags: &str) {
        self.setup(&format!("GOCACHE='{CACHE}/go' go build {flags} -o {output} \"$PROGRAMS/{source}\""));
    }
}
