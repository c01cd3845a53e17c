//! What an ELF file gives Calor to unwind and to name with.

use anyhow::Result;
use calor_binary::{Binary, BinarySymbolizer, Elf, Locator};
use calor_profile::printable;
use std::io::{self, Write};
use std::path::Path;

pub(super) fn open(path: &Path, locator: &Locator) -> Result<Binary> {
    Ok(locator.complete(Elf::open(path)?, &path.canonicalize()?, Path::new("/")))
}

pub(super) fn write(binary: Binary, path: &Path, out: &mut impl Write) -> io::Result<()> {
    let build_id: String = binary.elf.build_id().iter().map(|byte| format!("{byte:02x}")).collect();
    writeln!(out, "file: {}\nbuild id: {build_id}", printable(&path.to_string_lossy()))?;
    for segment in binary.elf.code_segments() {
        writeln!(
            out,
            "code: offset {:#x}, size {:#x}, address {:#x}",
            segment.offset, segment.size, segment.address
        )?;
    }
    let answer = |yes| if yes { "yes" } else { "no" };
    writeln!(
        out,
        "can be unwound: {}\nlines: {}",
        answer(binary.tables.is_some()),
        answer(binary.has_dwarf())
    )?;
    for note in &binary.notes {
        writeln!(out, "note: {}", printable(&note.to_string()))?;
    }
    let functions = BinarySymbolizer::new(binary.into(), "").functions();
    writeln!(out, "symbols: {}", functions.len())?;
    for (index, (address, size, name)) in functions.iter().enumerate() {
        writeln!(out, "  {index:05} [{address:#018x}@{size:#010x}]  {}", printable(name))?;
    }
    Ok(())
}
