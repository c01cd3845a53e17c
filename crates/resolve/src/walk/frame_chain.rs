//! The chain of frame records of one sample, which unlike the kernel's copy can lead to another stack.

use crate::Snapshot;
use calor_unwind::{Arch, Memory, Registers, StackCopy};

/// The default of `kernel.perf_event_max_stack`, less the sample's own instruction.
const MAX_KERNEL_CHAIN: usize = 126;

/// The return addresses from the frame record that `frame`'s frame pointer leads to. Empty if the chain does not pass
/// through that record.
pub(super) fn from_frame(arch: Arch, snapshot: &Snapshot<'_>, frame: &Registers) -> Vec<u64> {
    let records = records_in(arch, snapshot);
    // A stop has no chain from the kernel. It gets the one that a sample would have had, so that its walk reaches as
    // far as the sample's: stops stand for the samples that reach too far.
    let in_snapshot: Vec<_> = records.iter().map_while(|record| record.return_address).collect();
    let chain = if snapshot.frame_chain.is_empty() { &in_snapshot } else { &snapshot.frame_chain };
    if chain.iter().zip(&in_snapshot).any(|(by_kernel, copied)| by_kernel != copied) {
        return Vec::new();
    }
    let position = if arch == Arch::Aarch64 && begins_below_stack(arch, &snapshot.registers) {
        // The record that holds the frame's own return address is that of its callee.
        chain.iter().position(|&address| address == frame.pc).map(|callee| callee + 1)
    } else {
        None
    };
    let position =
        position.or_else(|| records.iter().position(|it| Some(it.address) == frame.get(arch.fp())));
    position.and_then(|position| chain.get(position..)).unwrap_or_default().to_vec()
}

/// On Arm, a Go function keeps its caller's frame pointer just below its stack pointer, and so outside the copy.
fn begins_below_stack(arch: Arch, leaf: &Registers) -> bool {
    leaf.get(arch.fp()).map(|fp| fp.wrapping_add(8)) == leaf.get(arch.sp())
}

struct FrameRecord {
    address: u64,
    /// `None` if the record is not in the snapshot.
    return_address: Option<u64>,
}

/// The records that the snapshot has, and the first that it lacks.
fn records_in(arch: Arch, snapshot: &Snapshot<'_>) -> Vec<FrameRecord> {
    let sp = snapshot.registers.get(arch.sp()).unwrap_or(0);
    let word = |address: u64| {
        let mut others = snapshot.others.iter().map(|it| StackCopy { start: it.start, bytes: &it.bytes });
        let in_stack = StackCopy { start: sp, bytes: &snapshot.stack }.word(address);
        in_stack.or_else(|| others.find_map(|mut region| region.word(address)))
    };
    let (mut records, mut next) = (Vec::new(), snapshot.registers.get(arch.fp()));
    while let Some(address) = next
        && records.len() < MAX_KERNEL_CHAIN
    {
        let return_address = word(address.wrapping_add(8)).map(|word| arch.code_address(word));
        records.push(FrameRecord { address, return_address });
        next = word(address);
    }
    records
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryRegion;

    fn registers(arch: Arch, pc: u64, sp: u64, fp: u64) -> Registers {
        let mut registers = Registers::default();
        registers.pc = pc;
        registers.set(arch.sp(), sp);
        registers.set(arch.fp(), fp);
        registers
    }

    fn bytes(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn a_frame_gets_the_chain_from_its_own_record_whether_the_kernel_or_a_stop_has_read_it() {
        let arch = Arch::X86_64;
        let leaf = Snapshot::new(registers(arch, 1, 0x1000, 0x1000), bytes(&[0x1010, 11, 0x9000, 12]));
        let frame = registers(arch, 12, 0x1020, 0x9000);
        let sampled = Snapshot { frame_chain: vec![11, 12, 13, 14], ..leaf.clone() };
        let others = vec![MemoryRegion { start: 0x9000, bytes: bytes(&[0x9010, 13, 0, 14]) }];
        assert_eq!(from_frame(arch, &sampled, &frame), [13, 14]);
        assert_eq!(from_frame(arch, &Snapshot { others, ..leaf.clone() }, &frame), [13, 14]);

        let elsewhere = registers(arch, 12, 0x1020, 0x8000);
        let of_another_unwinder = Snapshot { frame_chain: vec![10, 11, 12, 13], ..leaf.clone() };
        for (snapshot, frame) in [(&leaf, &frame), (&sampled, &elsewhere), (&of_another_unwinder, &frame)] {
            assert!(from_frame(arch, snapshot, frame).is_empty());
        }
    }

    #[test]
    fn on_arm_a_record_that_begins_below_the_copy_does_not_lose_the_chain() {
        let arch = Arch::Aarch64;
        let leaf = Snapshot::new(registers(arch, 1, 0x1000, 0xff8), bytes(&[11, 0, 0x9000, 12]));
        let sampled = Snapshot { frame_chain: vec![11, 12, 13, 14], ..leaf };
        assert_eq!(from_frame(arch, &sampled, &registers(arch, 12, 0x1030, 0x9000)), [13, 14]);
    }
}
