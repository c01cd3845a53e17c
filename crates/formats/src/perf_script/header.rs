//! The first line of a sample: `COMM PID/TID [CPU] MISC DATE TIME: PERIOD EVENT: REST`, any of them optional.

use super::{Word, is_decimal, words};

/// perf pads a period to 10 columns, and an id to at most 7.
const PERIOD_WIDTH: usize = 10;
/// The fields before the event are fewer than this, even with spaces in the command's name.
const MAX_HEADER_WORDS: usize = 24;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Header<'a> {
    pub comm: &'a str,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    pub time: Option<u64>,
    pub period: Option<u64>,
    pub event: Option<&'a str>,
    /// A tracepoint's fields, and the address of a sample that has no call chain.
    pub rest: &'a str,
}

/// Any line is a header, if only one that is all command name.
pub(super) fn parse(line: &str) -> Header<'_> {
    let mut header = Header::default();
    let fields = || words(line).take(MAX_HEADER_WORDS);
    let is_event = |word: &Word| word.text.len() > 1 && word.text.ends_with(':');
    let (before, rest);
    if let Some((time, word)) = fields().find_map(|word| Some((nanoseconds(word.text)?, word))) {
        header.time = Some(time);
        before = without_date_and_misc(&line[..word.start]);
        let after = &line[word.end()..];
        let (mut words, mut taken) = (words(after).peekable(), 0);
        let has_event = words.clone().nth(1).is_some_and(|second| is_event(&second));
        if let Some(word) = words.next_if(|it| is_decimal(it.text) && (has_event || !it.is_padded_address()))
        {
            (header.period, taken) = (word.text.parse().ok(), word.end());
        }
        if let Some(word) = words.next_if(is_event) {
            (header.event, taken) = (word.text.strip_suffix(':'), word.end());
        }
        rest = &after[taken..];
    } else {
        let anchor = fields().find(|word| word.is_padded_address() || is_event(word));
        header.event = anchor.and_then(|word| word.text.strip_suffix(':'));
        let (end, start) = anchor.map_or((line.len(), line.len()), |word| {
            let field = word.end() - word.width;
            (field, if header.event.is_some() { word.end() } else { field })
        });
        let is_period = |word: &Word| is_decimal(word.text) && word.width >= PERIOD_WIDTH;
        let period = words(&line[..end]).last().filter(is_period);
        header.period = period.and_then(|word| word.text.parse().ok());
        (before, rest) = (&line[..period.map_or(end, |word| word.start)], &line[start..]);
    }
    header.rest = rest;
    header.take_names(before);
    header
}

impl<'a> Header<'a> {
    /// No frame has both.
    pub fn has_thread_and_time(&self) -> bool {
        self.tid.is_some() && self.time.is_some()
    }

    /// Reads `COMM PID/TID [CPU]` from its end.
    fn take_names(&mut self, mut text: &'a str) {
        if let Some((before, cpu)) = Some(last_word(text)).filter(|(_, word)| cpu(word).is_some()) {
            (text, self.cpu) = (before, self::cpu(cpu).and_then(|cpu| cpu.try_into().ok()));
        }
        let (before, word) = last_word(text);
        if let Some((pid, tid)) = ids(word) {
            (text, self.pid, self.tid) = (before, pid, Some(tid));
        }
        self.comm = text.trim();
    }
}

fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once([' ', '\t']).unwrap_or(("", text))
}

fn cpu(word: &str) -> Option<i32> {
    word.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

/// An unknown id is -1.
fn ids(word: &str) -> Option<(Option<u32>, u32)> {
    let id = |text: &str| {
        if text == "-1" { Some(u32::MAX) } else { text.parse().ok().filter(|_| is_decimal(text)) }
    };
    match word.split_once('/') {
        Some((pid, tid)) => Some((Some(id(pid)?), id(tid)?)),
        None => Some((None, id(word)?)),
    }
}

/// Takes off what `-F +misc,+tod` put before the time.
fn without_date_and_misc(mut text: &str) -> &str {
    let (before, clock) = last_word(text);
    let (earlier, date) = last_word(before);
    if clock.get(2..3) == Some(":") && date.len() == 10 && date.split('-').all(is_decimal) {
        text = earlier;
    }
    let (before, misc) = last_word(text);
    let (_, word) = last_word(before);
    let follows_ids = cpu(word).is_some() || ids(word).is_some();
    if follows_ids && misc.chars().all(|flag| "KUHGgMESp".contains(flag)) { before } else { text }
}

/// Reads `SECONDS.FRACTION:`.
fn nanoseconds(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
    if !is_decimal(seconds) || !is_decimal(fraction) || fraction.len() > 9 {
        return None;
    }
    let part = fraction.parse::<u64>().ok()? * 10u64.pow(9 - fraction.len() as u32);
    seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_found_whichever_others_are_there() {
        let all = Header {
            comm: "pool 2",
            pid: Some(7),
            tid: Some(8),
            cpu: Some(3),
            time: Some(1_500_000_000),
            period: Some(99),
            event: Some("cycles:u"),
            rest: " ",
        };
        assert_eq!(
            parse("pool 2     7/8     [003] U     2026-01-02 03:04:05.000006 1.500000: 99 cycles:u: "),
            all
        );
        assert_eq!(parse("pool 2 7/8 [003]         99 cycles:u: "), Header { time: None, ..all });
        let short =
            Header { comm: "cc1", tid: Some(8), rest: "            400500 main", ..Header::default() };
        assert_eq!(parse("             cc1     8            400500 main"), short);
        let timed = Header { time: Some(1_000_000_001), ..short };
        assert_eq!(parse("cc1     8 1.000000001:            400500 main"), timed);
    }
}
