//! A `.calor` file, a segment at a time.

use anyhow::Result;
use calor_binary::Locator;
use calor_perf_data::Parts;
use calor_profile::{Gap, NO_CPU, Process, Profile, Sample, WaitCause, printable};
use calor_resolve::Renamer;
use calor_store::Reader;
use std::io::{self, Read, Write};

pub(super) fn write(
    input: impl Read,
    parts: Parts,
    locator: Option<Locator>,
    out: &mut impl Write,
) -> Result<()> {
    let (mut reader, mut renamer) = (Reader::new(input)?, locator.map(|locator| Renamer::new(locator, None)));
    if parts.head {
        writeln!(out, "magic: CALOR\nversion: {}", reader.version())?;
        if reader.has_index() {
            writeln!(out, "index: intact")?;
        }
    }
    let (mut segment, mut count) = (Profile::default(), 0);
    while reader.append_next(&mut segment) {
        count += 1;
        if let Some(renamer) = &mut renamer {
            renamer.rename(&mut segment);
        }
        writeln!(
            out,
            "\nsegment {count}: {} samples, {} stacks, {} frames",
            segment.samples.len(),
            segment.stacks.len(),
            segment.frames.len()
        )?;
        if parts.head {
            head(&segment, out)?;
        }
        if parts.data {
            rows(&segment, out)?;
        }
        if parts.features {
            tables(&segment, out)?;
        }
        segment = Profile::default();
    }
    if let Some(damage) = reader.finish()? {
        writeln!(out, "\n{damage}")?;
    }
    Ok(())
}

fn rows(segment: &Profile, out: &mut impl Write) -> io::Result<()> {
    for row in &segment.samples {
        sample(segment, row, if row.is_gap() { "unsampled" } else { "sample" }, out)?;
    }
    for row in &segment.gaps {
        gap(segment, row, out)?;
    }
    for row in &segment.branches {
        sample(segment, row, "branch", out)?;
    }
    for row in &segment.provisional {
        sample(segment, row, "provisional", out)?;
    }
    for cause in &segment.wait_causes {
        wait_cause(segment, cause, out)?;
    }
    Ok(())
}

fn wait_cause(segment: &Profile, cause: &WaitCause, out: &mut impl Write) -> io::Result<()> {
    let thread = &segment.threads[cause.thread];
    writeln!(out, "record wait cause:\n  pid {}, tid {}\n  time {}", thread.pid, thread.tid, cause.time)?;
    if let Some(kind) = cause.kind {
        writeln!(out, "  kind {}", kind.label())?;
    }
    if let Some(address) = cause.address {
        writeln!(out, "  address {address:#x}")?;
    }
    if let Some(waker) = cause.waker {
        let thread = &segment.threads[waker.thread];
        writeln!(out, "  woken by pid {}, tid {}", thread.pid, thread.tid)?;
        calor_perf_data::write_frames(segment, waker.stack, out)?;
    }
    Ok(())
}

fn process(process: &Process, out: &mut impl Write) -> io::Result<()> {
    write!(out, "process: pid {}", process.pid)?;
    for (name, value) in
        [("parent", process.parent.map(u64::from)), ("start", process.start), ("end", process.end)]
    {
        if let Some(value) = value {
            write!(out, ", {name} {value}")?;
        }
    }
    if let Some(title) = &process.title {
        write!(out, ", title {}", printable(title))?;
    }
    writeln!(out, ", command {}", printable(&process.command.join(" ")))
}

fn head(segment: &Profile, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "run: {}", printable(&serde_json::to_string(&segment.run)?))?;
    writeln!(out, "account: {}", printable(&serde_json::to_string(&segment.account)?))?;
    for (event, number) in segment.events.values().zip(1..) {
        writeln!(
            out,
            "attr {number}: {}, unit {}",
            printable(&event.name),
            serde_json::to_string(&event.unit)?
        )?;
    }
    Ok(())
}

fn sample(segment: &Profile, sample: &Sample, kind: &str, out: &mut impl Write) -> io::Result<()> {
    let (thread, event) = (&segment.threads[sample.thread], printable(&segment.events[sample.event].name));
    writeln!(
        out,
        "record {kind}: {event}\n  pid {}, tid {}\n  time {}\n  cpu {}",
        thread.pid, thread.tid, sample.time, sample.cpu
    )?;
    writeln!(out, "  period {}\n  end {}, joined {}", sample.weight, sample.end.describe().0, sample.joined)?;
    calor_perf_data::write_frames(segment, sample.stack, out)
}

fn gap(segment: &Profile, gap: &Gap, out: &mut impl Write) -> io::Result<()> {
    let (thread, event) = (&segment.threads[gap.thread], printable(&segment.events[gap.event].name));
    writeln!(out, "record unsampled: {event}\n  pid {}, tid {}", thread.pid, thread.tid)?;
    writeln!(out, "  time {} to {}", gap.from, gap.to)?;
    if gap.cpu != NO_CPU {
        writeln!(out, "  cpu {}", gap.cpu)?;
    }
    writeln!(out, "  period {}\n  reason {}", gap.weight, gap.reason.label())
}

fn tables(segment: &Profile, out: &mut impl Write) -> io::Result<()> {
    for row in segment.processes.iter() {
        process(row, out)?;
    }
    for thread in segment.threads.values() {
        writeln!(
            out,
            "thread: pid {}, tid {}, {} of {}",
            thread.pid,
            thread.tid,
            printable(&thread.name),
            printable(&thread.process)
        )?;
    }
    for module in segment.modules.values() {
        writeln!(out, "module: {} {}", printable(&module.path), printable(&module.build_id))?;
    }
    for function in segment.functions.values() {
        writeln!(
            out,
            "function: {}@{}",
            printable(&function.name),
            printable(segment.modules[function.module].name())
        )?;
    }
    Ok(())
}
