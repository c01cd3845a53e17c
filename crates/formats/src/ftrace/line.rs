//! One line: `NAME-TID (PID) [CPU] FLAGS SECONDS: EVENT: PAYLOAD`. The process and the flags may be missing.

use regex::Regex;
use std::sync::LazyLock;

/// The library writes a name's `|` as a full-width one, which ends no field.
const BAR: char = '\u{ff5c}';

pub(super) struct Line<'a> {
    pub thread: &'a str,
    pub tid: u32,
    pub pid: Option<u32>,
    pub time: u64,
    /// What a program has written, if the event is that.
    pub payload: Option<&'a str>,
}

pub(super) enum Mark {
    Begin(String),
    End,
    Start(String, i64),
    Finish(String, i64),
    Count(String, i64),
}

pub(super) fn parse(text: &str) -> Option<Line<'_>> {
    // A thread's name may hold anything, so the line is split at the first place where the rest fits.
    static MIDDLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)-\d+\s+(\(\s*(\d+|-+)\)\s+)?\[\d+\]\s+([.\w]{4,5}\s+)?\d+\.\d{1,9}:\s")
            .expect("it is valid")
    });
    let middle = MIDDLE.find(text)?;
    let (before_cpu, after_cpu) = middle.as_str()[1..].split_once('[')?;
    let (tid, pid) = before_cpu.split_once('(').unwrap_or((before_cpu, ""));
    let (seconds, fraction) = after_cpu.split_whitespace().last()?.trim_end_matches(':').split_once('.')?;
    let nanoseconds = fraction.parse::<u64>().ok()? * 10u64.pow(9 - fraction.len() as u32);
    let (event, payload) = text[middle.end()..].split_once(':').unwrap_or_default();
    Some(Line {
        thread: text[..middle.start()].trim(),
        tid: tid.trim().parse().ok()?,
        pid: pid.trim().trim_end_matches(')').parse().ok(),
        time: seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(nanoseconds)?,
        payload: (event.trim() == "tracing_mark_write").then(|| payload.trim()),
    })
}

/// The process that a marker names, and the marker. `None` if it is other text, and an error if it is broken.
pub(super) fn mark(payload: &str) -> Result<Option<(Option<u32>, Mark)>, &'static str> {
    let mut fields = payload.split('|');
    let (kind, pid) = (fields.next().unwrap_or_default(), fields.next().and_then(|pid| pid.parse().ok()));
    let name = fields.next().ok_or("the marker has no name");
    let name = name.map(|name| name.strip_prefix("H:").unwrap_or(name));
    let number = fields.next().and_then(|number| number.trim().parse().ok());
    let whole = |name: &str| name.replace(BAR, "|");
    let numbered = || {
        // Older releases of hitrace put a space before the number.
        let spaced =
            |name: &str| name.rsplit_once(' ').and_then(|(name, it)| Some((whole(name), it.parse().ok()?)));
        let name = name?;
        number
            .map(|number| (whole(name), number))
            .or_else(|| spaced(name))
            .ok_or("the marker has no whole number")
    };
    let mark = match kind {
        "B" => Mark::Begin(whole(name?)),
        "E" => Mark::End,
        "S" => numbered().map(|(name, task)| Mark::Start(name, task))?,
        "F" => numbered().map(|(name, task)| Mark::Finish(name, task))?,
        "C" => numbered().map(|(name, value)| Mark::Count(name, value))?,
        _ => return Ok(None),
    };
    Ok(Some((pid, mark)))
}

/// Whether the start of a text is that of a trace.
pub(crate) fn is_trace(text: &str) -> bool {
    let mut lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).take(200);
    lines.any(|line| line.starts_with("# tracer:") || parse(line).is_some_and(|line| line.payload.is_some()))
}
