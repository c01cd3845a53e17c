//! A part of a recording's time.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

/// A span of nanoseconds, counted from the start of a recording. Its end is not in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    start: u64,
    end: u64,
}

impl TimeRange {
    /// Its start and its end. An open end is `u64::MAX`.
    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }
}

/// Nanoseconds, or `open` for no text.
fn parse_moment(text: &str, open: u64) -> Option<u64> {
    if text.is_empty() {
        return Some(open);
    }
    Some(crate::parse_duration(text)?.as_nanos().try_into().unwrap_or(u64::MAX))
}

impl FromStr for TimeRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "give START,END in seconds from the start, such as 1.5,3 or 200ms, or ,10";
        let (start, end) = [",", "..", "-"].iter().find_map(|mark| text.split_once(mark)).ok_or(FORM)?;
        let start = parse_moment(start.trim(), 0).ok_or(FORM)?;
        let end = parse_moment(end.trim(), u64::MAX).ok_or(FORM)?;
        if start < end { Ok(Self { start, end }) } else { Err("the end must come after the start") }
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{},", self.start as f64 / 1e9)?;
        if self.end == u64::MAX { Ok(()) } else { write!(out, "{}", self.end as f64 / 1e9) }
    }
}

#[cfg(test)]
mod tests {
    use super::TimeRange;

    #[test]
    fn a_time_range_takes_units_and_open_ends() {
        let range = |start, end| Ok(TimeRange { start, end });
        assert_eq!("1.5,3".parse(), range(1_500_000_000, 3_000_000_000));
        assert_eq!("200ms..".parse(), range(200_000_000, u64::MAX));
        assert_eq!("-10us".parse(), range(0, 10_000));
        assert_eq!("1m,1h30m".parse(), range(60_000_000_000, 5_400_000_000_000));
        assert_eq!("7µs,.5s".parse(), range(7_000, 500_000_000));
        assert_eq!("0ns,123456789012ns".parse(), range(0, 123_456_789_012));
        for wrong in ["3", "3,1", "a,b", "nan,1", "-1,2", "s,1"] {
            assert!(wrong.parse::<TimeRange>().is_err(), "{wrong}");
        }
    }
}
