//! What bpftrace prints for `@name[kstack, ustack, comm] = count()` and its like.
//!
//! ```text
//! @name[
//!     vfs_read+142
//!     entry_SYSCALL_64_after_hwframe+61
//! ,
//!     read+20
//!     main+32
//! , app]: 3
//! ```

use super::{Collector, FrameLine, Key, hexadecimal};
use crate::error::check_limit;
use crate::limits::{MAX_EVENTS, MAX_NAMES};
use crate::lines::{self, quote_line};
use crate::perf_script::split_module;
use crate::warning::FormatWarning;
use crate::{Detail, Error};
use calor_profile::Profile;
use rustc_hash::FxHashMap;
use std::io::Read;

/// Whether a line opens a key that goes on with a stack.
pub(crate) fn is_typical(line: &str) -> bool {
    opening(line.trim()).is_some_and(|(_, rest)| rest.is_empty() || rest.ends_with(','))
}

/// Reads the text a line at a time. Each map that has stacks in its keys becomes an event.
pub fn read(input: impl Read, detail: Detail) -> Result<Profile, Error> {
    let collector = Collector::new("bpftrace", detail);
    let mut reader = Reader { collector, maps: FxHashMap::default(), held: 0, open: None };
    let unfinished = lines::for_each_finished(input, |_, line| reader.take(line))?;
    if let Some((number, line)) = unfinished {
        let is_read = reader.take(&line).is_ok();
        reader.collector.note_unfinished(number, &line, is_read);
    }
    reader.end_histogram()?;
    if reader.open.is_some() {
        reader.collector.builder.note_damage(FormatWarning::UnfinishedStack);
    }
    reader.collector.finish()
}

#[derive(Default)]
struct Map {
    has_stacks: bool,
    /// Its entries so far, while none has had frames. They count once the map turns out to have stacks.
    frameless: Vec<(String, u64)>,
}

/// The entry that is being read.
struct Entry {
    map: String,
    key: Key,
    /// Set once the key is whole and a histogram follows: what its rows have counted.
    histogram: Option<u64>,
}

struct Reader {
    collector: Collector,
    maps: FxHashMap<String, Map>,
    /// How many frameless entries have been held back.
    held: usize,
    open: Option<Entry>,
}

impl Reader {
    fn take(&mut self, line: &str) -> Result<(), Error> {
        let text = line.trim();
        if text.is_empty() || text.starts_with('#') {
            return Ok(());
        }
        if let Some(Entry { histogram: Some(sum), .. }) = &mut self.open {
            if let Some(count) = histogram_row(text) {
                *sum = sum.checked_add(count).ok_or(calor_store::Error::Overflow)?;
                return Ok(());
            }
            self.end_histogram()?;
        }
        let wrong = |problem| Err(Error::Invalid(quote_line(problem, line)));
        match (self.open.take(), opening(text)) {
            (None, Some((map, rest))) => {
                self.take_values(Entry { map: map.into(), key: Key::default(), histogram: None }, rest, line)
            }
            (None, None) if text.starts_with([']', ',']) && text.contains("]:") => {
                wrong("the end of a key that has no start")
            }
            (None, None) => {
                if text.contains("Map full") {
                    self.collector.builder.note(FormatWarning::BpftraceMapFull);
                }
                // Scripts print what they like between the maps.
                Ok(())
            }
            (Some(_), Some(_)) => wrong("expected the end of the key above"),
            (Some(entry), None) if text.starts_with([']', ',']) => self.take_values(entry, text, line),
            (Some(mut entry), None) => {
                if text == "<unwind failure>" {
                    entry.key.is_cut = true;
                } else if let Some(frame) = frame(text) {
                    entry.key.push(&frame, &mut self.collector.builder)?;
                } else {
                    return wrong("not a frame of bpftrace's");
                }
                self.open = Some(entry);
                Ok(())
            }
        }
    }

    /// Takes the values of a key that lie before, between or after its stacks, and the number if it is there.
    fn take_values(&mut self, mut entry: Entry, text: &str, line: &str) -> Result<(), Error> {
        let (values, number) = match text.rsplit_once("]:").filter(|_| !text.ends_with(',')) {
            Some((values, number)) => (values, Some(number.trim())),
            None => (text, None),
        };
        entry.key.push_others(&values.replace(',', " "))?;
        match number {
            None => self.open = Some(entry),
            Some("") => self.open = Some(Entry { histogram: Some(0), ..entry }),
            Some(number) => match number.parse() {
                Ok(number) => self.add(entry, number)?,
                // A map without stacks may hold anything.
                Err(_) if entry.key.stacks.is_empty() => {}
                Err(_) => {
                    return Err(Error::Invalid(quote_line("the stack's value is no count or sum", line)));
                }
            },
        }
        Ok(())
    }

    fn end_histogram(&mut self) -> Result<(), Error> {
        let Some(entry) = self.open.take_if(|entry| entry.histogram.is_some()) else { return Ok(()) };
        match entry.histogram {
            Some(count @ 1..) => self.add(entry, count),
            _ if entry.key.stacks.is_empty() => Ok(()),
            _ => {
                self.collector.builder.note(FormatWarning::StackWithoutNumber);
                Ok(())
            }
        }
    }

    fn add(&mut self, entry: Entry, number: u64) -> Result<(), Error> {
        check_limit(self.maps.len(), MAX_EVENTS, "maps")?;
        let event = if entry.map.is_empty() { "samples" } else { &entry.map };
        let map = self.maps.entry(entry.map.clone()).or_default();
        map.has_stacks |= !entry.key.stacks.is_empty();
        if !map.has_stacks {
            map.frameless.push((entry.key.others, number));
            self.held += 1;
            return check_limit(self.held, MAX_NAMES, "entries without stacks");
        }
        for (others, number) in map.frameless.drain(..) {
            self.collector.add(event, &Key { others, ..Key::default() }, number)?;
        }
        self.collector.add(event, &entry.key, number)
    }
}

/// Splits `@NAME[REST`. The terminal may have echoed a Ctrl-C before it.
fn opening(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.trim_start_matches("^C").strip_prefix('@')?.split_once('[')?;
    name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_').then_some((name, rest))
}

/// The count in `[4, 8)   3 |@@@   |`.
fn histogram_row(text: &str) -> Option<u64> {
    let (bucket, _bar) = text.strip_suffix('|')?.split_once('|')?;
    bucket.split_whitespace().next_back()?.parse().ok()
}

/// Reads a frame in any of the stack modes: `SYMBOL+OFFSET`, perf's `ADDRESS SYMBOL+OFFSET (MODULE)`, a raw
/// address, or a build id and an offset. `[inlined]` and `@FILE:LINE` come with debug information.
fn frame(text: &str) -> Option<FrameLine<'_>> {
    const BUILD_ID_DIGITS: usize = 40;
    let mut frame = FrameLine::default();
    if let Some(address) = hexadecimal(text).or(u64::from_str_radix(text, 16).ok()) {
        return Some(FrameLine { address, ..frame });
    }
    let mut text = text;
    if let Some((before, place)) = text.rsplit_once('@')
        && let Some((file, line)) = place.rsplit_once(':')
        && let Ok(line) = line.parse()
    {
        (text, frame.file, frame.line) = (before, file, line);
    }
    if let Some((first, rest)) = text.split_once(' ') {
        if first == "[inlined]" {
            (text, frame.is_inlined) = (rest, true);
        } else if let Some(address) = hexadecimal(rest).filter(|_| first.len() == BUILD_ID_DIGITS) {
            return Some(FrameLine { module: first, address, ..frame });
        } else if let Ok(address) = u64::from_str_radix(first, 16) {
            let (symbol, module) = split_module(rest);
            (text, frame.address, frame.is_inlined) = (symbol.trim_end(), address, module == "inlined");
            frame.module = if frame.is_inlined { "" } else { module };
        }
    }
    match text.rsplit_once('+') {
        Some((symbol, offset)) if offset.parse::<u64>().is_ok() => frame.symbol = symbol,
        _ if frame.is_inlined => frame.symbol = text,
        _ => frame.address = hexadecimal(text)?,
    }
    Some(frame)
}
