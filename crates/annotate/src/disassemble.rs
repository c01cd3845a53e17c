//! Machine code as text.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, OpKind};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

/// One instruction.
#[derive(Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Where it starts.
    pub address: u64,
    /// Its length in bytes.
    pub len: u64,
    /// As an assembler would take it.
    pub text: String,
    /// Where it jumps to or calls, if it says so itself.
    pub target: Option<u64>,
}

/// Empty for an unknown architecture.
pub fn disassemble(arch: &str, address: u64, code: &[u8]) -> Vec<Instruction> {
    match arch {
        "x86_64" => x86_64(address, code),
        "aarch64" => code
            .as_chunks()
            .0
            .iter()
            .zip(0..)
            .map(|(word, index)| aarch64(address.wrapping_add(4 * index), word))
            .collect(),
        _ => Vec::new(),
    }
}

/// In AT&T's syntax, as objdump and perf show it.
fn x86_64(address: u64, code: &[u8]) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_first_operand_char_index(7);
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    let describe = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let target =
            (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target());
        Instruction { address: instruction.ip(), len: instruction.len() as u64, text, target }
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(describe).collect()
}

fn aarch64(address: u64, word: &[u8; 4]) -> Instruction {
    let Ok(instruction) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        return Instruction {
            address,
            len: 4,
            text: format!(".inst {:#010x}", u32::from_le_bytes(*word)),
            target: None,
        };
    };
    let offset = instruction
        .operands
        .iter()
        .find_map(|operand| if let Operand::PCOffset(offset) = operand { Some(*offset) } else { None });
    let from = if instruction.opcode == Opcode::ADRP { address & !0xfff } else { address };
    let (text, reached) = (instruction.to_string(), offset.map(|offset| from.wrapping_add_signed(offset)));
    // The library writes such an operand last, as `$+0x10`.
    let text = text
        .split_once('$')
        .zip(reached)
        .map_or(text.clone(), |((head, _), reached)| format!("{head}{reached:#x}"));
    let is_jump = matches!(
        instruction.opcode,
        Opcode::B | Opcode::BL | Opcode::Bcc(_) | Opcode::CBZ | Opcode::CBNZ | Opcode::TBZ | Opcode::TBNZ
    );
    Instruction { address, len: 4, text, target: reached.filter(|_| is_jump) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(arch: &str, code: &[u8]) -> Vec<(u64, String, Option<u64>)> {
        let spaced = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        disassemble(arch, 0x1000, code)
            .into_iter()
            .map(|it| (it.address, spaced(&it.text), it.target))
            .collect()
    }

    #[test]
    fn jumps_have_the_targets_that_the_assembler_gave_them() {
        let found = lines("x86_64", &[0x48, 0x83, 0xe8, 0x01, 0x75, 0xfa, 0xe8, 0x10, 0, 0, 0]);
        assert_eq!(
            found,
            [
                (0x1000, "sub $1,%rax".into(), None),
                (0x1004, "jne 0x1000".into(), Some(0x1000)),
                (0x1006, "call 0x101b".into(), Some(0x101b))
            ]
        );
        let words = [0xf100_0400u32, 0x54ff_ffe1, 0x9400_0010, 0xb000_0000].map(u32::to_le_bytes);
        let found = lines("aarch64", words.as_flattened());
        assert_eq!(
            found[1..],
            [
                (0x1004, "b.ne 0x1000".into(), Some(0x1000)),
                (0x1008, "bl 0x1048".into(), Some(0x1048)),
                (0x100c, "adrp x0, 0x2000".into(), None)
            ]
        );
    }
}
