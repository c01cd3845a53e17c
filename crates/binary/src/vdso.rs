//! The library that the kernel maps into every process, and that has no file.

use crate::Elf;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};

/// That of this process, which every 64-bit process on this kernel shares.
pub fn own_vdso() -> Option<Elf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let range = maps.lines().find(|line| line.ends_with(" [vdso]"))?.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(range.0, 16).ok()?, u64::from_str_radix(range.1, 16).ok()?);
    let (mut memory, mut image) = (File::open("/proc/self/mem").ok()?, vec![0; (end - start) as usize]);
    memory.seek(SeekFrom::Start(start)).and_then(|_| memory.read_exact(&mut image)).ok()?;
    Elf::parse(image).ok()
}
