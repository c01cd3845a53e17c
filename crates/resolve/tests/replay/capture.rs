//! Reads what `programs/replay/tracer.c` prints. `scripts/capture-replays` makes the files.

use calor_resolve::{MemoryRegion, Snapshot};
use calor_unwind::{Arch, Registers};
use std::ops::Range;

/// As in `programs/replay/layout.h`.
const SIGNAL_STACK: Range<u64> = 0x80_0000..0x80_8000;
const STACK: Range<u64> = 0x80_8000..0x82_0000;
pub const GENERATED: Range<u64> = 0x90_0000..0x90_0100;

/// The subject before one of its instructions.
pub struct Step {
    pub snapshot: Snapshot<'static>,
    /// The instruction, and then the callers.
    pub truth: Vec<u64>,
}

/// One run of one build of the subject.
pub struct Capture {
    pub name: &'static str,
    pub arch: Arch,
    pub program: Vec<u8>,
    /// What it put at [`GENERATED`].
    pub generated: Vec<u8>,
    pub steps: Vec<Step>,
}

pub fn captures() -> [Capture; 4] {
    [
        read("x86_64-optimised", Arch::X86_64),
        read("x86_64-frame-pointers", Arch::X86_64),
        read("aarch64-optimised", Arch::Aarch64),
        read("aarch64-signed", Arch::Aarch64),
    ]
}

fn read(name: &'static str, arch: Arch) -> Capture {
    let path = format!("{}/tests/replay/captures/{name}", env!("CARGO_MANIFEST_DIR"));
    let hex = |digits: &str| u64::from_str_radix(digits, 16).unwrap();
    let index = |address: u64| (address - SIGNAL_STACK.start) as usize;
    let (mut registers, mut memory, mut steps) =
        (Registers::default(), vec![0; index(GENERATED.end)], Vec::new());
    for number in 0..=if arch == Arch::X86_64 { 15 } else { 31 } {
        registers.set(number, 0);
    }

    for line in std::fs::read_to_string(format!("{path}.steps")).unwrap().lines() {
        let (sample, callers) = line.split_once('|').unwrap();
        let mut fields = sample.split_whitespace();
        registers.pc = hex(fields.next().unwrap());
        for (place, value) in fields.map(|field| field.split_once('=').unwrap()) {
            match place.strip_prefix('@') {
                Some(address) => {
                    memory[index(hex(address))..][..8].copy_from_slice(&hex(value).to_le_bytes())
                }
                None => registers.set(hex(place) as u16, hex(value)),
            }
        }
        let sp = registers.get(arch.sp()).unwrap();
        let bytes = |range: Range<u64>| memory[index(range.start)..index(range.end)].to_vec();
        let snapshot = if SIGNAL_STACK.contains(&sp) {
            let others = vec![MemoryRegion { start: STACK.start, bytes: bytes(STACK) }];
            Snapshot { others, ..Snapshot::new(registers.clone(), bytes(sp..SIGNAL_STACK.end)) }
        } else {
            Snapshot::new(registers.clone(), bytes(sp..STACK.end))
        };
        let truth = [registers.pc].into_iter().chain(callers.split_whitespace().map(hex)).collect();
        steps.push(Step { snapshot, truth });
    }
    let program = std::fs::read(format!("{path}.elf")).unwrap();
    Capture { name, arch, program, generated: memory.split_off(index(GENERATED.start)), steps }
}
