//! Compares the rules from instructions with the unwind tables of real binaries.
#![cfg(target_os = "linux")]

use calor_binary::{Binary, Elf, Locator};
use calor_frames::{Analyzer, Symbols, Text};
use calor_unwind::{Arch, LinkAddress, Memory, Pc, Registers, Rule, Scratch};
use object::{Object, ObjectSection};
use std::ops::Range;
use std::path::Path;
use std::process::Command;

const SP: u64 = 0x7000_0000;
/// Each register points this much higher than the one before, so a result shows which it came from.
const SPACING: u64 = 0x10_0000;
/// One place in this many is compared.
const EVERY: usize = 13;

/// A stack in which each word is its own address, scrambled.
struct Labelled(Vec<u8>);

impl Memory for Labelled {
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        let words = (0..len as u64).step_by(8).map(|offset| address.wrapping_add(offset) ^ 0x5a00_0000_0000);
        self.0 = words.flat_map(u64::to_le_bytes).collect();
        self.0.get(..len)
    }
}

/// What is left of a binary without tables and symbols: the names that it imports.
struct Stripped<'a>(&'a Binary);

impl Symbols for Stripped<'_> {
    fn function_at(&self, _: LinkAddress) -> Option<Range<LinkAddress>> {
        None
    }

    fn never_returns(&self, address: LinkAddress) -> bool {
        self.0.never_returns(address)
    }
}

#[derive(Debug, Default)]
struct Agreement {
    same: usize,
    absent: Vec<Pc>,
    different: Vec<Pc>,
}

/// Every instruction but padding, and every return address.
fn pcs(arch: Arch, elf: &Elf) -> Vec<Pc> {
    let file = object::File::parse(elf.bytes()).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let (start, code, mut pcs) = (text.address(), text.data().unwrap(), Vec::new());
    match arch {
        Arch::X86_64 => {
            for it in iced_x86::Decoder::with_ip(64, code, start, 0) {
                if !matches!(it.mnemonic(), iced_x86::Mnemonic::Nop | iced_x86::Mnemonic::Int3) {
                    pcs.push(Pc::Instruction(LinkAddress(it.ip())));
                }
                if it.is_call_near() || it.is_call_near_indirect() {
                    pcs.push(Pc::ReturnAddress(LinkAddress(it.next_ip())));
                }
            }
        }
        Arch::Aarch64 => {
            for (word, address) in code.chunks(4).zip((start..).step_by(4)) {
                if word != [0x1f, 0x20, 0x03, 0xd5] {
                    pcs.push(Pc::Instruction(LinkAddress(address)));
                }
                if arch.ends_in_call(word) {
                    pcs.push(Pc::ReturnAddress(LinkAddress(address + 4)));
                }
            }
        }
    }
    pcs
}

fn compare(binary: &Binary, symbols: &dyn Symbols) -> Agreement {
    let (arch, tables) = (binary.elf.arch().unwrap(), binary.tables.as_ref().unwrap());
    let pcs = pcs(arch, &binary.elf);
    let (address, bytes) = binary.elf.code_around(pcs[0].inside()).unwrap();
    let mut analyzer = Analyzer::new(arch);
    let mut analysis = analyzer.analyze(Text { address, bytes }, symbols);
    let (mut agreement, mut scratch, mut memory) =
        (Agreement::default(), Scratch::default(), Labelled(Vec::new()));
    let mut start = Registers::default();
    for number in 0..32 {
        start.set(number, SP + SPACING * (u64::from(number) + 1));
    }
    start.set(arch.sp(), SP);
    let sp = |registers: &Registers| registers.get(arch.sp()).unwrap();
    let base = |registers: &Registers| (sp(registers) - SP + SPACING / 2) / SPACING;

    for pc in pcs.into_iter().step_by(EVERY) {
        let Some(Rule::Compact(expected)) = tables.rule_at(pc.inside(), &mut scratch) else { continue };
        let (mut theirs, mut ours) = (start.clone(), start.clone());
        if expected.step(arch, &mut theirs, &mut memory).is_err() {
            continue;
        }
        if analysis.rule_at(pc).is_none_or(|rule| rule.step(arch, &mut ours, &mut memory).is_err()) {
            agreement.absent.push(pc);
            continue;
        }
        // A frame can be described from the stack pointer or from the frame pointer.
        if base(&theirs) != base(&ours) {
            continue;
        }
        // Between its saving and the first call, a return address is in the link register and on the stack.
        let may_be_in_both = arch.link().is_some() && matches!(pc, Pc::Instruction(_));
        if sp(&theirs) == sp(&ours) && (theirs.pc == ours.pc || may_be_in_both) {
            agreement.same += 1;
        } else {
            agreement.different.push(pc);
        }
    }
    agreement
}

fn open(path: &Path) -> Binary {
    Locator::default().complete(Elf::open(path).unwrap(), path, Path::new("/"))
}

fn library(compiler: &str, name: &str) -> Binary {
    let output = Command::new(compiler).arg(format!("-print-file-name={name}")).output();
    let output = output.unwrap_or_else(|cause| panic!("{compiler}: {cause}"));
    open(Path::new(String::from_utf8(output.stdout).unwrap().trim()))
}

/// The library is plain C. Code that catches exceptions is reached by no jump, but it always has tables.
#[test]
fn instructions_agree_with_the_tables_of_a_compiled_library_with_or_without_symbols() {
    for compiler in ["gcc", "aarch64-linux-gnu-gcc"] {
        let binary = library(compiler, "libgomp.so.1");
        for symbols in [&binary as &dyn Symbols, &Stripped(&binary)] {
            let Agreement { same, absent, different } = compare(&binary, symbols);
            assert_eq!(different, [], "{compiler}");
            assert!(
                same > 1000 && absent.len() * 50 < same,
                "{compiler}: {same} found, {} not",
                absent.len()
            );
        }
    }
}

#[test]
fn instructions_agree_with_the_tables_of_gos_runtime() {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../programs/goroutine.go");
    let mut build = Command::new("go");
    build.args(["build", "-o", "program", source]).env("GOCACHE", folder.path().join("cache"));
    assert!(build.current_dir(&folder).status().unwrap().success());
    let binary = open(&folder.path().join("program"));
    let Agreement { same, absent, different } = compare(&binary, &binary);
    assert_eq!(different, []);
    assert!(same > 1000 && absent.len() * 50 < same, "{same} found, {} not", absent.len());
}
