//! Where the shared library is. `cargo install` does not install it.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};

pub const LIBRARY: &str = "libohhidebug.so";

/// A build has it beside the program, and a package in `lib`.
fn folders(program: &Path) -> [PathBuf; 2] {
    let beside = program.parent().unwrap_or(Path::new("/"));
    [beside.into(), beside.parent().unwrap_or(beside).join("lib")]
}

/// The one that goes with this build of Calor.
pub fn beside(program: &Path) -> Option<PathBuf> {
    folders(program).map(|folder| folder.join(LIBRARY)).into_iter().find(|path| path.is_file())
}

/// The running program's, or how to get it.
pub fn find() -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot tell where calor is")?;
    beside(&program).with_context(|| {
        let [beside, above] = folders(&program);
        format!(
            "--heap needs {LIBRARY} in {} or {}; in Calor's source, run `cargo build --release -p calor-hidebug` \
             and copy target/release/{LIBRARY} there",
            beside.display(),
            above.display()
        )
    })
}
