//! Compares the rules from instructions with the unwind tables of real binaries, at every instruction.

use calor_frames::{Analyzer, Pc, Symbols, Text};
use calor_unwind::{Arch, Memory, Registers, Rule, Scratch, Section, Sections, Tables};
use object::{Object, ObjectSection};
use std::ops::Range;

const SP: u64 = 0x7000_0000;

/// A stack in which each word is its own address, scrambled.
struct Labelled(Vec<u8>);

impl Memory for Labelled {
    fn read(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        let words = (0..len as u64).step_by(8).map(|offset| address.wrapping_add(offset) ^ 0x5a00_0000_0000);
        self.0 = words.flat_map(u64::to_le_bytes).collect();
        self.0.get(..len)
    }
}

struct Functions<'a> {
    arch: Arch,
    tables: Option<&'a Tables<&'a [u8]>>,
}

impl Symbols for Functions<'_> {
    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.tables?.entered_function_at(address, &mut Scratch::default())
    }

    fn never_returns(&self, _: u64) -> bool {
        false
    }
}

#[derive(Debug, Default)]
struct Tally {
    same: usize,
    absent: usize,
    different: Vec<String>,
}

fn compare(path: &str, arch: Arch, with_symbols: bool, every: usize) -> Tally {
    let bytes = std::fs::read(path).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    let section = |name| {
        let section = file.section_by_name(name)?;
        Some(Section { address: section.address(), bytes: section.data().ok()? })
    };
    let sections = Sections {
        eh_frame: section(".eh_frame"),
        eh_frame_hdr: section(".eh_frame_hdr"),
        debug_frame: None,
    };
    let tables = Tables::new(arch, sections);
    let code = section(".text").unwrap();
    use object::ObjectSegment;
    let segment = file.segments().find(|it| it.permissions().executable()).unwrap();
    let text = Text { address: segment.address(), bytes: segment.data().unwrap() };
    let symbols = Functions { arch, tables: with_symbols.then_some(&tables) };
    let _ = symbols.arch;
    let mut analyzer = Analyzer::new(arch);
    let mut analysis = analyzer.analyze(text, &symbols);
    let (mut tally, mut scratch) = (Tally::default(), Scratch::default());
    let mut pcs = Vec::new();
    match arch {
        Arch::X86_64 => {
            for it in iced_x86::Decoder::with_ip(64, code.bytes, code.address, 0) {
                if it.mnemonic() != iced_x86::Mnemonic::Nop {
                    pcs.push(Pc::Instruction(it.ip()));
                }
                if it.is_call_near() || it.is_call_near_indirect() {
                    pcs.push(Pc::ReturnAddress(it.next_ip()));
                }
            }
        }
        Arch::Aarch64 => {
            for (word, address) in code.bytes.chunks(4).zip((code.address..).step_by(4)) {
                if word != [0x1f, 0x20, 0x03, 0xd5] {
                    pcs.push(Pc::Instruction(address));
                }
                if arch.ends_in_call(word) {
                    pcs.push(Pc::ReturnAddress(address + 4));
                }
            }
        }
    }
    for pc in pcs.into_iter().step_by(every) {
        let Some((Rule::Compact(expected), _)) = tables.rule_at(pc.inside(), &mut scratch) else { continue };
        let Some(rule) = analysis.rule_at(pc) else {
            tally.absent += 1;
            continue;
        };
        let mut start = Registers::default();
        for number in 0..32 {
            start.set(number, SP + 0x10_0000 * (u64::from(number) + 1));
        }
        start.set(arch.sp(), SP);
        let mut memory = Labelled(Vec::new());
        // A frame can be described from the stack pointer or from the frame pointer.
        let step = |start: &Registers, memory: &mut Labelled| {
            let (mut theirs, mut ours) = (start.clone(), start.clone());
            let a = expected.step(arch, &mut theirs, memory).is_ok();
            let b = rule.step(arch, &mut ours, memory).is_ok();
            (a && b).then_some((theirs, ours))
        };
        let Some((theirs, ours)) = step(&start, &mut memory) else {
            tally.absent += 1;
            continue;
        };
        let base = |it: &Registers| (it.get(arch.sp()).unwrap() - SP + 0x8_0000) >> 20;
        if base(&theirs) != base(&ours) {
            continue;
        }
        let fp = arch.fp();
        let agrees = theirs.pc == ours.pc && theirs.get(arch.sp()) == ours.get(arch.sp());
        if agrees {
            tally.same += 1;
            if ours.get(fp).is_some() && ours.get(fp) != theirs.get(fp) && matches!(pc, Pc::ReturnAddress(_))
            {
                tally.different.push(format!("{pc:x?} fp"));
            }
        } else if theirs.get(arch.sp()) == ours.get(arch.sp())
            && arch == Arch::Aarch64
            && matches!(pc, Pc::Instruction(_))
        {
            tally.same += 1;
        } else {
            tally.different.push(format!(
                "{pc:x?} {:x} {:x}",
                theirs.get(arch.sp()).unwrap() - SP,
                ours.get(arch.sp()).unwrap() - SP
            ));
        }
    }
    tally
}

#[test]
fn explore() {
    for path in std::env::var("BINS").unwrap().split(' ') {
        let arch = if path.contains("aarch64") { Arch::Aarch64 } else { Arch::X86_64 };
        for with_symbols in [false, true] {
            let start = std::time::Instant::now();
            let tally = compare(path, arch, with_symbols, std::env::var("EVERY").unwrap().parse().unwrap());
            println!(
                "{path} {with_symbols} same {} absent {} different {} {:?}",
                tally.same,
                tally.absent,
                tally.different.len(),
                start.elapsed()
            );
            println!(
                "{:?}",
                tally.different.iter().step_by(tally.different.len() / 25 + 1).collect::<Vec<_>>()
            );
        }
    }
}
