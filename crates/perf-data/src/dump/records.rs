//! The records as text.

use crate::Error;
use crate::container::Container;
use crate::format::{header_of, user};
use crate::records::RawRecord;
use calor_perf_event::{FileIdentity, Layout, PerfRecord, PerfSample, Task};
use calor_profile::{Profile, StackId, printable};
use rustc_hash::FxHashMap;
use std::io::{self, Read, Seek, Write};

fn name(kind: u32) -> &'static str {
    const KERNELS: &str = "unknown mmap lost comm exit throttle unthrottle fork read sample mmap2 aux itrace_start lost_samples \
        switch switch_cpu_wide namespaces ksymbol bpf_event cgroup text_poke aux_output_hw_id";
    const TOOLS: &str = "header_attr header_event_type header_tracing_data header_build_id finished_round id_index auxtrace_info \
        auxtrace auxtrace_error thread_map cpu_map stat_config stat stat_round event_update time_conv header_feature \
        compressed finished_init compressed2";
    const SIMPLEPERFS: &str =
        "kernel_symbol dso symbol split split_end event_id callchain unwinding_result tracing_data debug";
    let lists = [(user::SIMPLEPERF.start, SIMPLEPERFS), (user::FIRST, TOOLS), (0, KERNELS)];
    lists
        .into_iter()
        .find(|&(first, _)| kind >= first)
        .and_then(|(first, names)| names.split_whitespace().nth((kind - first) as usize))
        .unwrap_or("unknown")
}

pub(super) fn write(
    file: &mut Container<impl Read + Seek>,
    profile: &Profile,
    out: &mut impl Write,
) -> Result<(), Error> {
    let recorded = profile.samples.iter().filter(|sample| !sample.is_gap());
    let stacks: FxHashMap<_, _> = recorded
        .map(|sample| ((profile.threads[sample.thread].tid, sample.time / 1000), sample.stack))
        .collect();
    let (attrs, mut count) = (file.attrs.clone(), 0u64);
    let is_whole = file.for_each_record(|RawRecord { bytes, .. }, position, _| {
        let (layout, (kind, misc)) = (attrs[position.unwrap_or(0)].layout, header_of(bytes));
        count += 1;
        writeln!(out, "record {}: type {kind}, misc {misc}, size {}", name(kind), bytes.len())?;
        match layout.decode(bytes) {
            Ok(PerfRecord::Sample(it)) => {
                sample(&it, layout, out)?;
                // With no times, the samples of a thread cannot be told apart.
                if it.time != 0
                    && let Some(&stack) = stacks.get(&(it.task.tid, it.time / 1000))
                {
                    write_frames(profile, stack, out)?;
                }
            }
            Ok(record) => {
                other(&record, layout.time(bytes).ok().filter(|&time| time != 0 && kind < user::FIRST), out)?
            }
            Err(_) => writeln!(out, "  shorter than its fields")?,
        }
        Ok(())
    })?;
    Ok(writeln!(
        out,
        "\n======= there are {count} records{} =======",
        if is_whole { "" } else { ", and then damage" }
    )?)
}

fn ids(task: Task) -> String {
    format!("pid {}, tid {}", task.pid as i32, task.tid as i32)
}

fn sample(sample: &PerfSample<'_>, layout: Layout, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "  sample_type: {:#x}\n  ID {}\n  ip {:#x}\n  {}",
        layout.sample_type,
        sample.id,
        sample.ip,
        ids(sample.task)
    )?;
    writeln!(out, "  time {}\n  cpu {}, res 0\n  period {}", sample.time, sample.cpu, sample.period)?;
    for count in layout.counts(&sample.counts).unwrap_or_default() {
        writeln!(out, "  read: id {}, value {}", count.id, count.value)?;
    }
    if !sample.callchain.is_empty() {
        writeln!(out, "  callchain nr={}", sample.chain().count())?;
        for address in sample.chain() {
            writeln!(out, "    {address:#x}")?;
        }
    }
    if !sample.branches.is_empty() {
        writeln!(out, "  branch_stack nr={}", sample.jumps().count())?;
        for [from, to, _] in sample.jumps() {
            writeln!(out, "    from {from:#x}, to {to:#x}")?;
        }
    }
    if !sample.registers.is_empty() {
        let values: Vec<_> = sample
            .registers
            .as_chunks()
            .0
            .iter()
            .map(|&word| format!("{:#x}", u64::from_le_bytes(word)))
            .collect();
        writeln!(
            out,
            "  user regs: mask {:#x}: {}\n  user stack: {} bytes",
            sample.register_mask,
            values.join(" "),
            sample.stack.len()
        )?;
    }
    Ok(())
}

/// Prints a stack, innermost frame first, each with its offset in its file.
pub fn write_frames(profile: &Profile, stack: StackId, out: &mut impl Write) -> io::Result<()> {
    let frames = profile.walk(stack).map(|frame| &profile.frames[frame]);
    let lines: Vec<_> = frames
        .flat_map(|frame| {
            frame.locations.iter().rev().map(move |at| (frame, &profile.functions[at.function]))
        })
        .collect();
    writeln!(out, "  callchain: {}", lines.len())?;
    for ((frame, function), number) in lines.iter().zip((1..=lines.len()).rev()) {
        let module = printable(&profile.modules[frame.module].path);
        writeln!(out, "    {number:02}:{:#x} : {}@{module}", frame.offset, printable(&function.name))?;
    }
    Ok(())
}

fn other(record: &PerfRecord<'_>, time: Option<u64>, out: &mut impl Write) -> io::Result<()> {
    match record {
        PerfRecord::Map { task, mapping } => {
            let (start, len, offset) = (mapping.start, mapping.end - mapping.start, mapping.offset);
            writeln!(out, "  {}, addr {start:#x}, len {len:#x}, pgoff {offset:#x}", ids(*task))?;
            match &mapping.identity {
                FileIdentity::BuildId(id) => writeln!(out, "  build_id {}", hex::encode(id))?,
                FileIdentity::Inode(inode, generation) => {
                    writeln!(out, "  ino {inode}, ino_generation {generation}")?
                }
                FileIdentity::Unknown => {}
            }
            writeln!(out, "  filename {}", printable(&String::from_utf8_lossy(&mapping.path)))?;
        }
        PerfRecord::Name { task, name, exec } => {
            writeln!(out, "  {}, comm {}, exec {}", ids(*task), printable(name), u8::from(*exec))?
        }
        PerfRecord::Fork { task, parent } => {
            writeln!(out, "  {}, ppid {}, ptid {}", ids(*task), parent.pid, parent.tid)?
        }
        PerfRecord::Exit(task) => writeln!(out, "  {}", ids(*task))?,
        PerfRecord::Total { task, count } => {
            writeln!(out, "  {}, id {}, value {}", ids(*task), count.id, count.value)?
        }
        PerfRecord::Switch { task, kind, .. } => {
            writeln!(out, "  {}, {}", ids(*task), format!("{kind:?}").to_lowercase())?
        }
        PerfRecord::Lost(count) => writeln!(out, "  lost {count}")?,
        PerfRecord::Sample(_) | PerfRecord::Throttle | PerfRecord::Unthrottle | PerfRecord::Other => {}
    }
    if let Some(time) = time {
        writeln!(out, "  time {time}")?;
    }
    Ok(())
}
