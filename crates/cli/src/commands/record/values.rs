//! The values of `calor record`'s flags.

use std::ops::RangeInclusive;
use std::time::Duration;

pub fn interval(text: &str) -> Result<Duration, String> {
    crate::duration::parse(text, Duration::from_millis(100), Duration::from_secs(86_400))
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Engine {
    /// Perf events, or ptrace where they are refused
    Auto,
    /// Perf events only
    Perf,
    /// Stop each running thread to read its stack
    Ptrace,
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let in_unit = |(unit, shift): (char, u32)| {
        text.to_uppercase().strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1 << shift)
    };
    let bytes = [('K', 10), ('M', 20), ('G', 30)].into_iter().find_map(in_unit);
    bytes.filter(|&bytes| bytes > 0).ok_or("give a whole number above 0 and then K, M or G")
}

pub fn power_of_two(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number: &u32| range.contains(number) && number.is_power_of_two());
    number.ok_or_else(|| format!("give a power of two from {} to {}", range.start(), range.end()))
}

#[derive(Clone, Copy)]
pub enum ClockChoice {
    Monotonic,
    MonotonicRaw,
    Boottime,
    Realtime,
    Tai,
}

impl ClockChoice {
    /// Whether it jumps when the machine's time of day is set.
    pub fn can_jump(self) -> bool {
        matches!(self, Self::Realtime | Self::Tai)
    }
}

pub fn clock(text: &str) -> Result<ClockChoice, String> {
    const CLOCKS: [(&str, ClockChoice); 5] = [
        ("monotonic", ClockChoice::Monotonic),
        ("monotonic_raw", ClockChoice::MonotonicRaw),
        ("boottime", ClockChoice::Boottime),
        ("realtime", ClockChoice::Realtime),
        ("clock_tai", ClockChoice::Tai),
    ];
    let lower = text.to_lowercase();
    for (name, clock) in CLOCKS {
        if name.trim_start_matches("clock_") == lower.trim_start_matches("clock_") {
            return Ok(clock);
        }
    }
    Err(format!("give one of {}", CLOCKS.map(|(name, _)| name).join(", ")))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallStackMode {
    None,
    FramePointers,
    /// With the size of the copy.
    Unwound(Option<u32>),
}

pub fn call_stacks(text: &str) -> Result<CallStackMode, &'static str> {
    match (text, text.strip_prefix("dwarf,").map(str::parse)) {
        ("fp", _) => Ok(CallStackMode::FramePointers),
        ("none", _) => Ok(CallStackMode::None),
        ("dwarf", _) => Ok(CallStackMode::Unwound(None)),
        (_, Some(Ok(bytes @ 8..=65_528))) if bytes % 8 == 0 => Ok(CallStackMode::Unwound(Some(bytes))),
        _ => Err("give fp, none, dwarf, or dwarf,BYTES with a multiple of 8 from 8 to 65528"),
    }
}

/// One that means nothing else to Calor, by name or number.
#[cfg(target_os = "linux")]
pub fn toggle_signal(text: &str) -> Result<i32, String> {
    use nix::libc;
    let (upper, first, last) = (text.trim().to_uppercase(), libc::SIGRTMIN(), libc::SIGRTMAX());
    let number = match upper.trim_start_matches("SIG") {
        "USR1" => Some(libc::SIGUSR1),
        "USR2" => Some(libc::SIGUSR2),
        "RTMIN" => Some(first),
        name => name
            .strip_prefix("RTMIN+")
            .map_or(name.parse().ok(), |more| first.checked_add(more.parse().ok()?)),
    };
    let is_free =
        |number: &i32| [libc::SIGUSR1, libc::SIGUSR2].contains(number) || (first..=last).contains(number);
    number.filter(is_free).ok_or(format!("give USR1, USR2, RTMIN+N, or a number from {first} to {last}"))
}

#[cfg(not(target_os = "linux"))]
pub fn toggle_signal(_: &str) -> Result<i32, &'static str> {
    Err("it needs Linux")
}
