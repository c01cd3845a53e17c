//! What DTrace prints for `@[execname, stack(), ustack()] = count()` and its like.
//!
//! ```text
//!   app
//!               genunix`read+0x2f
//!               unix`sys_syscall+0x17a
//!
//!               libc.so.1`read+0xa
//!               app`main+0x20
//!                 3
//! ```

use super::{Collector, FrameLine, Key, hexadecimal};
use crate::lines::{self, quote_line};
use crate::perf_script::without_offset;
use crate::warning::FormatWarning;
use crate::{Detail, Error};
use calor_profile::Profile;
use std::io::Read;

const EVENT: &str = "samples";
/// A string in a key is indented by this much. Frames are indented further.
const STRING_INDENT: usize = 2;
/// A 32-bit number in a key, such as a pid, ends at this column. A count ends at column 17.
const PID_WIDTH: usize = 9;

/// Whether a line is a frame as only DTrace writes it.
pub(crate) fn is_typical(line: &str) -> bool {
    let line = line.trim();
    hexadecimal(line).is_some() || line.contains('`') && last_number(line).is_none() && !line.contains('\t')
}

/// Reads the text a line at a time.
pub fn read(input: impl Read, detail: Detail) -> Result<Profile, Error> {
    let collector = Collector::new("dtrace", detail);
    let mut reader = Reader { collector, key: Key::default(), lone_number: None, state: State::Key };
    let unfinished = lines::for_each_finished(input, |_, line| reader.take(line))?;
    if let Some((number, line)) = unfinished {
        let is_read = reader.take(&line).is_ok();
        reader.collector.note_unfinished(number, &line, is_read);
    }
    reader.end_record()?;
    if !reader.key.stacks.is_empty() {
        reader.collector.builder.note_damage(FormatWarning::UnfinishedStack);
    }
    reader.collector.finish()
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// A key is being read, and its number is to come.
    Key,
    /// A probe has just fired. Frames right under its line are one sample, from the action `ustack()`.
    Probe,
    /// The key is whole, and the rows of its histogram have counted this much.
    Histogram(u64),
}

struct Reader {
    collector: Collector,
    key: Key,
    /// A number under no frames. If frames follow at once it is part of their key, and else an empty stack's.
    lone_number: Option<u64>,
    state: State,
}

impl Reader {
    fn take(&mut self, line: &str) -> Result<(), Error> {
        let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
        let words: Vec<_> = text.split_whitespace().take(4).collect();
        if let State::Histogram(sum) = self.state {
            if let Some(count) = last_number(text).filter(|_| text.contains('|')) {
                self.state = State::Histogram(sum.checked_add(count.1).ok_or(calor_store::Error::Overflow)?);
                return Ok(());
            } else if !text.is_empty() {
                self.end_record()?;
            }
        }
        match words[..] {
            [] => self.take_blank(),
            [first, ..] if first.starts_with('#') && indent == 0 => Ok(()),
            ["dtrace:", count, ..] if is_number(count) && text.contains(" drop") => {
                let account = &mut self.collector.builder.profile.account;
                account.lost_samples = account.lost_samples.saturating_add(count.parse().unwrap_or(0));
                Ok(())
            }
            ["dtrace:", ..] => Ok(()),
            // The terminal echoes the Ctrl-C that ends most runs.
            ["CPU", "ID", "FUNCTION:NAME"] | ["^C"] => Ok(()),
            [cpu, id, probe, ..] if is_number(cpu) && is_number(id) && probe.contains(':') => {
                self.end_record()?;
                self.expect_no_frames(line)?;
                (self.key, self.state) = (Key::default(), State::Probe);
                Ok(())
            }
            ["value", _, "Distribution", _] => {
                self.state = State::Histogram(0);
                Ok(())
            }
            // A remark of a stack helper on the frame above.
            ["[", ..] if text.ends_with(" ]") => Ok(()),
            [word] if is_number(word) => self.take_number(word, line),
            _ if is_typical(text) => self.take_frame(text),
            _ if indent == STRING_INDENT || words.iter().all(|word| is_number(word)) => self.take_key(text),
            // A stack helper's own words for a frame, as for Java and JavaScript.
            _ if indent > 0 => self.take_frame(text),
            // The script, or the command that it runs, prints what it likes between the entries.
            _ if self.key.stacks.is_empty() && self.key.others.is_empty() => self.take_lone_number_as_count(),
            _ => Err(Error::Invalid(quote_line("neither a frame nor a count of DTrace's", line))),
        }
    }

    fn take_blank(&mut self) -> Result<(), Error> {
        self.key.is_in_stack = false;
        if self.state == State::Probe && self.key.stacks.is_empty() {
            self.state = State::Key;
        }
        self.take_lone_number_as_count()
    }

    fn take_frame(&mut self, text: &str) -> Result<(), Error> {
        if let Some(number) = self.lone_number.take() {
            self.key.push_others(&number.to_string())?;
        }
        let (module, symbol) = text.split_once('`').unwrap_or(("", text));
        let frame = match hexadecimal(symbol) {
            Some(address) => FrameLine { module, address, ..FrameLine::default() },
            None => FrameLine { module, symbol: without_offset(symbol), ..FrameLine::default() },
        };
        self.key.push(&frame, &mut self.collector.builder)
    }

    fn take_number(&mut self, word: &str, line: &str) -> Result<(), Error> {
        let number = word.parse().map_err(|_| Error::Invalid(quote_line("not a count of samples", line)))?;
        self.take_lone_number_as_count()?;
        if !self.key.stacks.is_empty() || !self.key.others.is_empty() {
            self.add(number)
        } else if line.trim_end().len() == PID_WIDTH {
            self.key.push_others(word)
        } else {
            self.lone_number = Some(number);
            Ok(())
        }
    }

    /// Values that come after a stack share their line with the count.
    fn take_key(&mut self, text: &str) -> Result<(), Error> {
        self.take_lone_number_as_count()?;
        if self.key.stacks.is_empty() {
            // A line of values above this one was an entry of an aggregation without stacks.
            self.key = Key::default();
        } else if let Some((values, count)) = last_number(text) {
            self.key.push_others(values)?;
            return self.add(count);
        }
        self.key.push_others(text)
    }

    fn take_lone_number_as_count(&mut self) -> Result<(), Error> {
        match self.lone_number.take() {
            Some(count) => self.add(count),
            None => Ok(()),
        }
    }

    /// Adds the record at hand, if it needs nothing more.
    fn end_record(&mut self) -> Result<(), Error> {
        self.take_lone_number_as_count()?;
        match self.state {
            State::Histogram(count) => self.add(count),
            State::Probe if !self.key.stacks.is_empty() => self.add(1),
            _ => Ok(()),
        }
    }

    fn expect_no_frames(&self, line: &str) -> Result<(), Error> {
        if self.key.stacks.is_empty() {
            return Ok(());
        }
        Err(Error::Invalid(quote_line("expected the count of the stack above", line)))
    }

    fn add(&mut self, count: u64) -> Result<(), Error> {
        self.state = State::Key;
        self.collector.add(EVENT, &std::mem::take(&mut self.key), count)
    }
}

fn is_number(word: &str) -> bool {
    let digits = word.strip_prefix('-').unwrap_or(word);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits off the number that ends a line.
fn last_number(text: &str) -> Option<(&str, u64)> {
    let (before, word) = text.rsplit_once(char::is_whitespace)?;
    Some((before, word.parse().ok()?))
}
