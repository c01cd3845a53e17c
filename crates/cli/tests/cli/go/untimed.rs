//! Go's table of functions, against other readers and with damage.

use super::{build, build_stripped, claim_unknown_version, toolchains};
use crate::sandbox::Sandbox;
use calor_binary::{Binary, Elf, LinkAddress, Locator, Named, Symbolizer};
use std::path::Path;

fn open(bytes: Vec<u8>) -> Binary {
    Locator::default().complete(Elf::parse(bytes).unwrap(), Path::new("/program"), Path::new("/"))
}

/// Some addresses in each function that the compiler has made.
fn addresses(binary: &Binary) -> Vec<LinkAddress> {
    let Some(Ok(table)) = binary.go_table() else { return Vec::new() };
    let mut addresses = Vec::new();
    for function in table.functions().filter(|function| !function.is_assembly()) {
        let inside = (function.range.start.0..function.range.end.0).step_by(61).take(24).map(LinkAddress);
        addresses.extend(inside.filter(|&address| function.frame_bytes_at(address).is_some()));
    }
    addresses
}

#[test]
fn lines_and_inlined_calls_are_those_of_the_dwarf() {
    let sandbox = Sandbox::new();
    for go in toolchains() {
        build(&sandbox, &go, "stacks", "");
        let binary = open(std::fs::read(sandbox.path("program")).unwrap());
        let addresses = addresses(&binary);
        let by_table = Symbolizer::new(binary.into(), "program");
        claim_unknown_version(&sandbox);
        let by_dwarf = open(std::fs::read(sandbox.path("program")).unwrap());
        assert!(by_dwarf.go_table().unwrap().is_err());
        let by_dwarf = Symbolizer::new(by_dwarf.into(), "program");

        let (mut inlined, mut wrong) = (0, Vec::new());
        for address in addresses {
            let [found, expected] =
                [&by_table, &by_dwarf].map(|symbolizer| places(&symbolizer.name(address)));
            inlined += expected.len() - 1;
            if found != expected {
                wrong.push(format!("{address:?}: {found:?} for {expected:?}"));
            }
        }
        assert!(
            wrong.is_empty(),
            "{go}: {} differ\n{}",
            wrong.len(),
            wrong[..wrong.len().min(12)].join("\n")
        );
        assert!(inlined > 300, "{go}: {inlined}");
    }
}

/// Symbols spell the end of a name otherwise, as in `.abi0`, so only its start is kept.
fn places(names: &[Named]) -> Vec<String> {
    let place = |it: &Named| {
        let file = it.file.as_deref().unwrap_or_default().rsplit('/').next().unwrap();
        let name = it.name.trim_end_matches(".abi0").split(['[', ' ']).next().unwrap();
        format!("{name} {file}:{}", it.line)
    };
    names.iter().map(place).collect()
}

#[test]
fn a_damaged_table_gives_no_panic() {
    let sandbox = Sandbox::new();
    build_stripped(&sandbox, "go");
    let intact = std::fs::read(sandbox.path("program")).unwrap();
    let binary = open(intact.clone());
    let (table, addresses) = (binary.elf.section(".gopclntab").unwrap(), addresses(&binary));
    let start = table.as_ptr() as usize - binary.elf.bytes().as_ptr() as usize;
    let (mut random, mut named) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..12 {
        let mut damaged = intact.clone();
        // The header first, and then ever more of the rest.
        let (len, count) = if round < 6 { (72, 1) } else { (table.len(), 1 << (round + 4)) };
        for _ in 0..count {
            damaged[start + random.usize(..len)] = random.u8(..);
        }
        let binary = open(damaged);
        for &address in &addresses {
            named += binary.go_function_at(address).map_or(0, |function| function.names_at(address).len());
        }
    }
    assert!(named > addresses.len());
}
