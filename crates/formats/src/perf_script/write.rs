use super::INLINED;
use super::frame::without_offset;
use crate::builder::UNKNOWN;
use crate::tracepoint::FieldPrinter;
use calor_profile::{Fields, Frame, Id, NO_CPU, Profile, Tracepoint, printable};
use rustc_hash::FxHashMap;
use std::fmt::Write as _;
use std::io::{self, Write};

/// Writes the samples of every event, as `perf script -F +pid` would.
pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let events: Vec<_> =
        profile.events.values().map(|event| printable(&event.name).replace(' ', "_")).collect();
    let threads = profile.threads.values().map(|thread| {
        let name = printable(thread.name.trim());
        // A reader must not take a word of the name for a comment, source code, the time or the event.
        let is_ambiguous = |word: &str| word == "#" || word.starts_with('|') || word.ends_with(':');
        let words =
            name.split(' ').map(|word| if is_ambiguous(word) { format!("_{word}_") } else { word.into() });
        let name = if name.is_empty() { UNKNOWN.into() } else { words.collect::<Vec<_>>().join(" ") };
        format!("{name} {}/{}", thread.pid as i32, thread.tid as i32)
    });
    let threads: Vec<_> = threads.collect();
    let frames: Vec<_> = profile.frames.values().map(|frame| lines(profile, frame)).collect();
    let whole_microseconds = profile.samples.iter().all(|sample| sample.time.is_multiple_of(1000));
    let (step, digits) = if whole_microseconds { (1000, 6) } else { (1, 9) };
    let mut printers: FxHashMap<&Tracepoint, FieldPrinter> = FxHashMap::default();
    for sample in &profile.samples {
        write!(out, "{} ", threads[sample.thread.index()])?;
        if sample.cpu != NO_CPU {
            write!(out, "[{:03}] ", sample.cpu)?;
        }
        let (seconds, part) = (sample.time / 1_000_000_000, sample.time % 1_000_000_000 / step);
        write!(out, "{seconds}.{part:0digits$}: {:10} {}: ", sample.weight, events[sample.event.index()])?;
        let fields = match sample.fields.map(|id| &profile.fields[id]) {
            Some(Fields::Raw { tracepoint, bytes }) => printers
                .entry(tracepoint)
                .or_insert_with(|| FieldPrinter::new(&tracepoint.format))
                .print(bytes),
            Some(Fields::Printed(text)) => text.to_string(),
            None => String::new(),
        };
        writeln!(out, "{}", printable(fields.trim_end()))?;
        for frame in profile.walk(sample.stack) {
            out.write_all(frames[frame.index()].as_bytes())?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn lines(profile: &Profile, frame: &Frame) -> String {
    let mut text = String::new();
    for (level, at) in frame.locations.iter().enumerate().rev() {
        let name = printable(&profile.functions[at.function].name);
        // Readers take off one offset, and `libc.so.6+0x27249` must keep its own.
        let offset = if without_offset(&name).len() < name.len() { "+0x0" } else { "" };
        let module = if level > 0 { INLINED.into() } else { printable(&profile.modules[frame.module].path) };
        _ = writeln!(text, "\t{:16x} {name}{offset} ({module})", frame.offset);
    }
    text
}
