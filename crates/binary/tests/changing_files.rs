//! A file may be rewritten or shortened while it is mapped.
#![cfg(target_os = "linux")]

use calor_binary::{BinarySymbolizer, Elf, Locator};
use std::path::Path;
use std::sync::Arc;

#[test]
fn a_file_truncated_after_it_was_opened_is_noticed_and_does_not_crash() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    std::fs::copy(std::env::current_exe().unwrap(), &path).unwrap();
    let binary = Arc::new(Locator::default().complete(Elf::open(&path).unwrap(), &path, Path::new("/")));
    let entry = binary.elf.entry();
    let symbolizer = BinarySymbolizer::new(binary.clone(), "program");
    assert_eq!(&*symbolizer.name(entry)[0].name, "_start");
    assert!(binary.elf.is_intact());

    std::fs::write(&path, "").unwrap();
    assert!(!binary.elf.is_intact());
    assert!(!symbolizer.name(entry)[0].named);
}

/// What was read of it in between may be another file's.
#[test]
fn a_file_that_has_been_rewritten_with_the_same_bytes_is_noticed_and_one_that_is_touched_is_intact() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    std::fs::copy("/bin/sh", &path).unwrap();
    let elf = Elf::open(&path).unwrap();
    std::fs::File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(elf.is_intact());
    std::fs::copy("/bin/sh", &path).unwrap();
    assert!(!elf.is_intact());
}

#[test]
fn a_file_that_has_lost_only_its_end_is_noticed_too() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    std::fs::copy("/bin/sh", &path).unwrap();
    let elf = Elf::open(&path).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_len(65_536).unwrap();
    assert_eq!(std::hint::black_box(elf.bytes()).last(), Some(&0));
    assert!(!elf.is_intact());
}

/// It runs itself again, as the process that is to die.
#[test]
#[allow(unsafe_code)]
fn a_fault_in_a_mapping_of_someone_elses_is_not_hidden() {
    use std::os::unix::process::ExitStatusExt;
    const NAME: &str = "a_fault_in_a_mapping_of_someone_elses_is_not_hidden";
    if std::env::var_os(NAME).is_none() {
        let mut again = std::process::Command::new("sh");
        again.args(["-c", "ulimit -c 0; exec \"$0\" $1"]).arg(std::env::current_exe().unwrap()).arg(NAME);
        return assert_eq!(again.env(NAME, "1").output().unwrap().status.signal(), Some(libc::SIGBUS));
    }
    let _guarded = Elf::open(Path::new("/bin/sh")).unwrap();
    let file = tempfile::tempfile().unwrap();
    file.set_len(4096).unwrap();
    // SAFETY: reading it is meant to end the process.
    let mapping = unsafe { memmap2::Mmap::map(&file) }.unwrap();
    file.set_len(0).unwrap();
    std::hint::black_box(std::hint::black_box(&mapping[..])[0]);
}
