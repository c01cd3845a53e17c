//! A file's parts as text, much as hiperf's `dump` gives them.

mod features;
mod records;

pub use records::write_frames;

use crate::attr::{Attr, flag};
use crate::container::Container;
use crate::format::{Cursor, PIPE_HEADER_SIZE, header_of};
use crate::records::RawRecord;
use crate::{Error, LookupContext};
use calor_perf_event::abi::kind;
use calor_perf_event::{PerfRecord, Rate};
use calor_profile::{Detail, printable};
use std::io::{self, Read, Seek, Write};

/// Which parts to print.
#[derive(Clone, Copy, Debug)]
pub struct Parts {
    /// The header and the attributes.
    pub head: bool,
    /// The records, in the order of the file.
    pub data: bool,
    /// The sections after the records, which perf calls features.
    pub features: bool,
}

/// Prints a file. Each sample is followed by the frames that a report would give it.
pub fn dump(
    mut input: impl Read + Seek + Send,
    parts: Parts,
    context: &LookupContext,
    out: &mut impl Write,
) -> Result<(), Error> {
    let profile = if parts.data { Some(crate::read(&mut input, context, Detail::Samples)?) } else { None };
    let mut file = Container::open(input)?;
    if parts.head {
        header(&file, out)?;
        for (it, number) in file.attrs.iter().zip(1..) {
            attr(it, number, out)?;
        }
    }
    if let Some(profile) = profile {
        records::write(&mut file, &profile, out)?;
    }
    if parts.features {
        features::write(&file.features, &file.attrs, out)?;
    }
    Ok(())
}

fn header<R>(file: &Container<R>, out: &mut impl Write) -> io::Result<()> {
    let words = Cursor(&file.header).all(Cursor::u64);
    let word = |number: usize| words.get(number).copied().unwrap_or(0);
    writeln!(out, "magic: PERFILE2\nheader_size: {}", word(1))?;
    if word(1) == PIPE_HEADER_SIZE {
        writeln!(out, "pipe mode: attributes and features are among the records")?;
    } else {
        writeln!(out, "attr_size: {}", word(2))?;
        for (name, at) in [("attrs", 3), ("data", 5), ("event_types", 7)] {
            writeln!(out, "{name}[file section]: offset {}, size {}", word(at), word(at + 1))?;
        }
        writeln!(out, "adds_features[]: {:#x} {:#x} {:#x} {:#x}", word(9), word(10), word(11), word(12))?;
    }
    for &bit in file.features.0.keys() {
        writeln!(out, "feature: {}", features::name(bit))?;
    }
    Ok(())
}

fn attr(attr: &Attr, number: usize, out: &mut impl Write) -> io::Result<()> {
    const FLAGS: &str = "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap comm freq \
        inherit_stat enable_on_exec task watermark precise_ip precise_ip mmap_data sample_id_all exclude_host exclude_guest \
        exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec use_clockid context_switch write_backward namespaces \
        ksymbol bpf_event aux_output cgroup text_poke build_id inherit_thread remove_on_exec sigtrap";
    let (layout, [config, config1, config2]) = (attr.layout, attr.code.config);
    writeln!(out, "attr {number}:\n  event_attr: {}", printable(&attr.name()))?;
    let (Rate::Frequency(rate) | Rate::Period(rate)) = attr.rate;
    let rate_name = if attr.flags & flag::FREQ != 0 { "sample_freq" } else { "sample_period" };
    writeln!(
        out,
        "    type {}, config {config:#x}, config1 {config1:#x}, config2 {config2:#x}, {rate_name} {rate}",
        attr.code.kind
    )?;
    writeln!(out, "    sample_type {:#x}, read_format {:#x}", layout.sample_type, layout.read_format)?;
    let mut flags: Vec<_> = FLAGS
        .split_whitespace()
        .zip(0..)
        .map(|(name, bit)| match name {
            "precise_ip" => format!("{name} {}", attr.flags >> 15 & 3),
            _ => format!("{name} {}", attr.flags >> bit & 1),
        })
        .collect();
    flags.dedup();
    for line in flags.chunks(6) {
        writeln!(out, "    {}", line.join(", "))?;
    }
    writeln!(
        out,
        "    branch_sample_type {:#x}, sample_regs_user {:#x}, sample_stack_user {}",
        layout.branches, layout.registers, attr.stack_bytes
    )?;
    writeln!(out, "  ids: {}", attr.ids.iter().map(u64::to_string).collect::<Vec<_>>().join(" "))
}

/// One sample as it is in the file.
#[derive(Clone, Debug)]
pub struct RawSample {
    /// The process and the thread.
    pub task: calor_perf_event::Task,
    /// When it was taken, on the file's clock.
    pub time: u64,
    /// The whole record.
    pub record: Vec<u8>,
    /// Its user registers, if it has any.
    pub registers: Vec<u8>,
    /// The valid part of its stack copy.
    pub stack: Vec<u8>,
}

/// Sample `number`, counted from 0 in the order of the file, or else how many there are.
pub fn raw_sample(input: impl Read + Seek, number: u64) -> Result<Result<RawSample, u64>, Error> {
    let mut file = Container::open(input)?;
    let (attrs, mut count, mut found) = (file.attrs.clone(), 0, None);
    file.for_each_record(|RawRecord { bytes: record, .. }, position, _| {
        if header_of(record).0 == kind::SAMPLE {
            if count == number {
                let Ok(PerfRecord::Sample(sample)) = attrs[position.unwrap_or(0)].layout.decode(record)
                else {
                    return Err(Error::Invalid("that sample is damaged"));
                };
                let (registers, stack) = (sample.registers.into(), sample.stack.into());
                found = Some(RawSample {
                    task: sample.task,
                    time: sample.time,
                    record: record.into(),
                    registers,
                    stack,
                });
            }
            count += 1;
        }
        Ok(())
    })?;
    Ok(found.ok_or(count))
}
