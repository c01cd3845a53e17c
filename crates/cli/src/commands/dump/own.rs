//! A `.calor` file, a segment at a time.

use anyhow::Result;
use calor_binary::Locator;
use calor_perf_data::Parts;
use calor_profile::{Gap, NO_CPU, Profile, Sample, printable};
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
    }
    let (mut segment, mut count) = (Profile::default(), 0);
    while reader.append_next(&mut segment) {
        count += 1;
        renamer.iter_mut().for_each(|renamer| renamer.rename(&mut segment));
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
            segment.samples.iter().try_for_each(|it| {
                sample(&segment, it, if it.count == 0 { "unsampled" } else { "sample" }, out)
            })?;
            segment.gaps.iter().try_for_each(|it| gap(&segment, it, out))?;
            segment.branches.iter().try_for_each(|it| sample(&segment, it, "branch", out))?;
        }
        if parts.features {
            tables(&segment, out)?;
        }
        segment = Profile::default();
    }
    Ok(reader.finish()?.map_or(Ok(()), |damage| writeln!(out, "\n{damage}"))?)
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
