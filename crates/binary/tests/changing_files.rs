//! A file may be rewritten or shortened while it is mapped.
#![cfg(target_os = "linux")]

use calor_binary::{Elf, Locator, Symbolizer};
use std::path::Path;
use std::sync::Arc;

#[test]
fn a_file_truncated_after_it_was_opened_is_noticed_and_does_not_crash() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    std::fs::copy(std::env::current_exe().unwrap(), &path).unwrap();
    let binary = Arc::new(Locator::default().complete(Elf::open(&path).unwrap(), &path, Path::new("/")));
    let entry = binary.elf.entry();
    let symbolizer = Symbolizer::new(binary.clone(), "program");
    assert_eq!(&*symbolizer.name(entry)[0].name, "_start");
    assert!(binary.elf.is_intact());

    std::fs::write(&path, "").unwrap();
    assert!(!binary.elf.is_intact());
    assert!(!symbolizer.name(entry)[0].named);
}
