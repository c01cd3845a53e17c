//! Between the kernel's records and the resolver's input.

use calor_perf_event::{PerfRecord, PerfSample, context};
use calor_profile::StackEnd;
use calor_resolve::{Jump, KernelStack, Record, Snapshot, UnresolvedSample, UserStack};
use calor_unwind::Arch;

/// What the resolver is to be told of a record, if anything. A sample's `event` and `period` must have been
/// filled in.
#[inline]
pub fn to_input(arch: Arch, record: PerfRecord<'_>) -> Option<Record<'_>> {
    Some(match record {
        PerfRecord::Sample(sample) => Record::Sample(sample_to_input(arch, sample)),
        PerfRecord::Map { task, mapping } => Record::Map { task, mapping, seen_at: None },
        PerfRecord::Name { task, name, exec } => Record::Name { task, name, exec },
        PerfRecord::Fork { task, parent } => Record::Fork { task, parent },
        PerfRecord::Exit(task) => Record::Exit(task),
        PerfRecord::Switch { task, time, kind } => Record::Switch { task, time, kind },
        PerfRecord::Total { .. }
        | PerfRecord::Lost(_)
        | PerfRecord::Throttle
        | PerfRecord::Unthrottle
        | PerfRecord::Other => {
            return None;
        }
    })
}

/// The same, for a sample.
#[inline]
pub fn sample_to_input(arch: Arch, sample: PerfSample<'_>) -> UnresolvedSample<'_> {
    let registers = arch.perf_registers(sample.register_mask, &sample.registers);
    let mut input = UnresolvedSample {
        event: sample.event,
        task: sample.task,
        time: sample.time,
        cpu: sample.cpu,
        weight: sample.period,
        kernel: None,
        user: UserStack::Unreadable,
        jumps: sample.jumps().map(|[from, to, flags]| Jump { from, to, flags }).collect(),
        fields: sample.fields.to_vec(),
    };
    if sample.in_kernel {
        input.kernel = Some(KernelStack { ip: sample.ip, chain: sample.kernel_chain().collect() });
    }
    input.user = match registers.get(arch.sp()) {
        Some(_) => {
            // The chain begins with the sample's own instruction.
            let frame_chain = sample.user_chain().skip(1).collect();
            UserStack::Snapshot(Snapshot { frame_chain, ..Snapshot::new(registers, sample.stack) })
        }
        None => walked(&sample),
    };
    input
}

/// The callers that a sample lists, if any, or else its own instruction.
fn walked(sample: &PerfSample<'_>) -> UserStack<'static> {
    let mut frames: Vec<_> = sample.user_chain().collect();
    let end = if !frames.is_empty() {
        StackEnd::Unchecked
    } else if sample.kernel_only {
        StackEnd::Root
    } else if sample.register_mask != 0 && sample.registers.is_empty() {
        StackEnd::NoRegisters
    } else if sample.register_mask == 0 && !sample.callchain.is_empty() {
        StackEnd::Unchecked
    } else {
        StackEnd::LeafOnly
    };
    if !sample.in_kernel {
        // A precise event's instruction is a little earlier than the first in the chain.
        frames.splice(..frames.len().min(1), [sample.ip]);
    }
    UserStack::Walked { frames, end }
}

/// Splits the call chain of a sample without registers into the lists of a [`CallChain`](calor_resolve::CallChain),
/// and returns why it ends.
#[inline]
pub(crate) fn split_chain(sample: &PerfSample<'_>, kernel: &mut Vec<u64>, user: &mut Vec<u64>) -> StackEnd {
    kernel.clear();
    user.clear();
    let mut mode = if sample.in_kernel { context::KERNEL } else { context::USER };
    let mut words = sample.callchain.as_chunks().0;
    while !words.is_empty() {
        let is_mark = |word: &[u8; 8]| u64::from_le_bytes(*word) >= context::MAX;
        let (addresses, rest) = words.split_at(words.iter().position(is_mark).unwrap_or(words.len()));
        let addresses = addresses.iter().map(|&word| u64::from_le_bytes(word));
        match mode {
            context::KERNEL if sample.in_kernel => kernel.extend(addresses),
            context::USER => user.extend(addresses),
            _ => {}
        }
        let Some((&mark, rest)) = rest.split_first() else { break };
        (mode, words) = (u64::from_le_bytes(mark), rest);
    }
    // A precise event's instruction is a little earlier than the first in the chain.
    let innermost = if sample.in_kernel { kernel } else { user };
    match innermost.first_mut() {
        Some(first) => *first = sample.ip,
        None => innermost.push(sample.ip),
    }
    if sample.callchain.is_empty() { StackEnd::LeafOnly } else { StackEnd::Unchecked }
}

/// A sample as the kernel would have given it. Only its first stack is kept. One whose user frames may not be
/// looked at has the address 0.
pub(crate) fn sample_from_input<'a>(arch: Arch, sample: &'a UnresolvedSample<'_>) -> PerfSample<'a> {
    let mut chain = Vec::new();
    if let Some(kernel) = sample.kernel.as_ref().filter(|kernel| !kernel.chain.is_empty()) {
        chain.push(context::KERNEL);
        chain.extend(&kernel.chain);
    }
    let mut raw = PerfSample {
        event: sample.event,
        task: sample.task,
        time: sample.time,
        cpu: sample.cpu,
        period: sample.weight,
        in_kernel: sample.kernel.is_some(),
        branches: bytes_of(sample.jumps.iter().flat_map(|jump| [jump.from, jump.to, jump.flags])).into(),
        fields: sample.fields[..].into(),
        ..PerfSample::default()
    };
    match &sample.user {
        UserStack::Snapshot(snapshot) => {
            let is_blocked = snapshot.registers.get(arch.fp()).is_none();
            raw.register_mask = if is_blocked { arch.perf_mask_of_sp_and_pc() } else { arch.perf_mask() };
            raw.registers = bytes_of(arch.perf_words(raw.register_mask, &snapshot.registers)).into();
            raw.stack = (&*snapshot.stack).into();
            raw.ip = snapshot.registers.pc;
        }
        UserStack::Walked { frames, end } => {
            raw.ip = frames.first().copied().unwrap_or(0);
            if *end == StackEnd::Unchecked {
                chain.push(context::USER);
                chain.extend(frames);
            }
        }
        UserStack::Unreadable => {}
    }
    if let Some(kernel) = &sample.kernel {
        raw.ip = kernel.ip;
    }
    raw.callchain = bytes_of(chain.into_iter()).into();
    raw
}

fn bytes_of(words: impl Iterator<Item = u64>) -> Vec<u8> {
    words.flat_map(u64::to_le_bytes).collect()
}
