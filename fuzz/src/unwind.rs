//! The unwinder, with tables, registers and a stack that are all made up.

use arbitrary::{Arbitrary, Unstructured};
use calor_unwind::{
    Arch, LinkAddress, Rule, Scratch, Section, Sections, StackCopy, Tables, frame_pointer_step, signal_step,
};

type Input<'a> = (bool, u64, &'a [u8], &'a [u8], &'a [u8], &'a [u8]);

pub fn run(data: &[u8]) {
    let Ok(input) = Input::arbitrary_take_rest(Unstructured::new(data)) else { return };
    let (arm, start, instructions, header, eh_frame, stack) = input;
    let arch = if arm { Arch::Aarch64 } else { Arch::X86_64 };
    // `.debug_frame` is sound as far as its one function's instructions, so that these get run.
    let entry = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
    let common = entry(&[0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, if arm { 30 } else { 16 }]);
    let function =
        entry(&[&[0; 4][..], &1u64.to_le_bytes(), &(u64::MAX - 1).to_le_bytes(), instructions].concat());
    let debug_frame = [common, function].concat();
    let section = |address, bytes| Some(Section { address: LinkAddress(address), bytes });
    let sections = Sections {
        eh_frame: section(64, eh_frame),
        eh_frame_hdr: section(0, header),
        debug_frame: Some(&debug_frame[..]),
    };
    let (tables, mut scratch) = (Tables::new(arch, sections), Scratch::default());

    let mut registers = arch.perf_registers(arch.perf_mask(), stack);
    registers.set(arch.sp(), start);
    let mut memory = StackCopy { start, bytes: stack };
    arch.ends_in_call(header);
    for _ in 0..8 {
        let before = registers.clone();
        let result = match tables.rule_at(LinkAddress(before.pc), &mut scratch) {
            Some(Rule::Compact(rule)) => rule.step(arch, &mut registers, &mut memory),
            Some(Rule::Root) => signal_step(arch, &mut registers, &mut memory),
            Some(_) => tables.step(LinkAddress(before.pc), &mut registers, &mut memory, &mut scratch),
            None => frame_pointer_step(arch, &mut registers, &mut memory),
        };
        if result.is_err() {
            return assert_eq!(registers, before);
        }
    }
}
