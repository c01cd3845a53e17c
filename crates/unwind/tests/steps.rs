//! Steps through stacks that were laid out by hand, by tables that were assembled by hand.

use calor_unwind::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const FUNCTION: u64 = 0x1000;
const STACK: u64 = 0x7000_0000;

/// `.debug_frame` with one function of 256 bytes, in the encoding of DWARF 4, section 6.4.
fn debug_frame(arch: Arch, instructions: &[u8]) -> Vec<u8> {
    let entry = |body: Vec<u8>| [(body.len() as u32).to_le_bytes().into(), body].concat();
    let at_entry: &[u8] = match arch {
        Arch::X86_64 => &[16, 0x0c, 7, 8, 0x80 | 16, 1],
        Arch::Aarch64 => &[30, 0x0c, 31, 0],
    };
    // Version 1, no augmentation, code factor 1, data factor -8.
    let common = [&[0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78][..], at_entry].concat();
    let function = [&[0; 4][..], &FUNCTION.to_le_bytes(), &256u64.to_le_bytes(), instructions].concat();
    [entry(common), entry(function)].concat()
}

fn tables(arch: Arch, instructions: &[u8]) -> Tables<Vec<u8>> {
    Tables::new(arch, Sections { debug_frame: Some(debug_frame(arch, instructions)), ..Sections::default() })
}

fn registers(values: &[(u16, u64)]) -> Registers {
    let mut registers = Registers::default();
    for &(number, value) in values {
        registers.set(number, value);
    }
    registers
}

/// Steps by the compact rule and by the full tables, which must agree.
fn step(arch: Arch, instructions: &[u8], start: &Registers, words: &[u64]) -> Result<Registers, Stop> {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (tables, mut scratch) = (tables(arch, instructions), Scratch::default());
    let mut memory = StackCopy { start: STACK, bytes: &bytes };
    let mut full = start.clone();
    let result = tables.step(LinkAddress(FUNCTION), &mut full, &mut memory, &mut scratch);
    if let Some(Rule::Compact(rule)) = tables.rule_at(LinkAddress(FUNCTION), &mut scratch) {
        let mut compact = start.clone();
        assert_eq!(rule.step(arch, &mut compact, &mut memory).err(), result.err());
        assert!(compact.pc == full.pc && (0..32).all(|number| compact.get(number) == full.get(number)));
    }
    assert!(result.is_ok() || full == *start, "a step that failed changed the registers");
    result.map(|_| full)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn pushed_registers_and_the_return_address_are_recovered(
        pushed in Just(vec![3u16, 6, 12, 13, 14, 15]).prop_shuffle(), count in 0..=6usize, locals in 0..8usize,
        words in vec(any::<u64>(), 15), available in 0..=15usize,
    ) {
        let frame = locals + count + 1;
        let mut instructions = vec![0x0e, 8 * frame as u8];
        for (&register, slot) in pushed[..count].iter().zip(2..) {
            instructions.extend([0x80 | register as u8, slot]);
        }
        let start = registers(&[(7, STACK), (0, 99), (pushed[5], 55)]);
        let result = step(Arch::X86_64, &instructions, &start, &words[..available]);
        if available < frame {
            prop_assert_eq!(result, Err(Stop::Memory));
        } else {
            let caller = result.unwrap();
            prop_assert_eq!((caller.pc, caller.get(7), caller.get(0)), (words[frame - 1], Some(STACK + 8 * frame as u64), Some(99)));
            prop_assert!((0..count).all(|index| caller.get(pushed[index]) == Some(words[frame - 2 - index])));
            prop_assert!(count == 6 || caller.get(pushed[5]) == Some(55));
        }
    }

    #[test]
    fn nonsense_never_panics_and_a_failed_step_changes_nothing(
        arm: bool, instructions in vec(any::<u8>(), 0..24), values in vec(any::<u64>(), 32), stack in vec(any::<u8>(), 0..600),
    ) {
        let arch = if arm { Arch::Aarch64 } else { Arch::X86_64 };
        let mut start = registers(&(0..).zip(values).collect::<Vec<_>>());
        start.set(arch.sp(), STACK);
        let (tables, mut scratch) = (tables(arch, &instructions), Scratch::default());
        for way in 0..4 {
            let (mut after, mut memory) = (start.clone(), StackCopy { start: STACK, bytes: &stack });
            let result = match (way, tables.rule_at(LinkAddress(FUNCTION + 9), &mut scratch)) {
                (0, Some(Rule::Compact(rule))) => rule.step(arch, &mut after, &mut memory),
                (1, _) => frame_pointer_step(arch, &mut after, &mut memory),
                (2, _) => signal_step(arch, &mut after, &mut memory),
                _ => tables.step(LinkAddress(FUNCTION + 9), &mut after, &mut memory, &mut scratch),
            };
            prop_assert!(result.is_ok() || after == start);
        }
    }
}

#[test]
fn a_register_that_an_epilogue_has_popped_keeps_its_value() {
    // At `ret`: the CFA is sp + 8, but rbp is still listed at CFA - 16.
    let caller = step(Arch::X86_64, &[0x80 | 6, 2], &registers(&[(7, STACK), (6, 77)]), &[0x4242]).unwrap();
    assert_eq!((caller.pc, caller.get(6)), (0x4242, Some(77)));
}

#[test]
fn a_cfa_may_be_an_expression() {
    // DW_CFA_def_cfa_expression: DW_OP_breg7 8; DW_OP_deref.
    let caller =
        step(Arch::X86_64, &[0x0f, 3, 0x77, 8, 0x06], &registers(&[(7, STACK)]), &[0, STACK + 32, 0, 0x4242])
            .unwrap();
    assert_eq!((caller.pc, caller.get(7)), (0x4242, Some(STACK + 32)));
}

#[test]
fn arm_returns_through_the_link_register_or_its_signed_copy() {
    let start = registers(&[(31, STACK), (30, 0x4242)]);
    assert_eq!(step(Arch::Aarch64, &[], &start, &[]).unwrap().pc, 0x4242);
    // paciasp; stp x29, x30, [sp, #-32]!
    let prologue = [0x2d, 0x0e, 32, 0x80 | 29, 4, 0x80 | 30, 3];
    let caller = step(Arch::Aarch64, &prologue, &start, &[5, 0x002a_0000_0000_5151]).unwrap();
    assert_eq!(
        (caller.pc, caller.get(29), caller.get(30), caller.get(31)),
        (0x5151, Some(5), None, Some(STACK + 32))
    );
}

#[test]
fn an_undefined_return_address_marks_the_root() {
    let tables = tables(Arch::X86_64, &[0x07, 16]);
    assert_eq!(tables.rule_at(LinkAddress(FUNCTION + 255), &mut Scratch::default()), Some(Rule::Root));
    assert_eq!(tables.rule_at(LinkAddress(FUNCTION + 256), &mut Scratch::default()), None);
}

#[test]
fn calls_are_told_from_other_instructions() {
    let calls: [&[u8]; 5] = [
        b"\xe8\x10\0\0\0",
        b"\x41\xff\xd3",
        b"\xff\x50\x18",
        b"\xff\x15\x01\x02\0\0",
        b"\xff\x14\xc5\x01\x02\0\0",
    ];
    let others: [&[u8]; 4] = [b"\xff\xe0", b"\xff\x25\x01\x02\0\0", b"\x0f\x1f\x40\0", b"\xc3"];
    let after_padding = |code: &[u8]| Arch::X86_64.ends_in_call(&[&[0x90; 8], code].concat());
    assert!(calls.into_iter().all(after_padding) && !others.into_iter().any(after_padding));
    // bl .-8, blr x3 and br x3.
    assert_eq!(Arch::Aarch64.direct_call_distance(&0x97ff_fffe_u32.to_le_bytes()), Some(-12));
    assert_eq!(
        [0xd63f_0060_u32, 0xd61f_0060].map(|word| Arch::Aarch64.ends_in_call(&word.to_le_bytes())),
        [true, false]
    );
}

#[test]
fn a_frame_whose_table_ends_below_its_return_address_reaches_past_that() {
    // DW_CFA_def_cfa_offset 16, and DW_CFA_offset_extended_sf of the link register at CFA + 8.
    let instructions = [0x0e, 16, 0x11, 30, 0x7f];
    let caller = step(Arch::Aarch64, &instructions, &registers(&[(31, STACK)]), &[0, 0, 0, 0x4444]).unwrap();
    assert_eq!((caller.pc, caller.get(31)), (0x4444, Some(STACK + 32)));
}
