//! Which of the stored profiles are meant.

use jiff::{Span, Timestamp, Zoned, civil, tz::TimeZone};
use std::fmt;
use std::str::FromStr;

const MAX_LABEL_BYTES: usize = 1024;

/// `KEY=VALUE`
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProfileLabel(pub(crate) String);

impl ProfileLabel {
    /// What stands before the first `=`.
    pub fn key(&self) -> &str {
        self.0.split('=').next().unwrap_or_default()
    }
}

impl FromStr for ProfileLabel {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.find('=') {
            Some(1..) if text.len() <= MAX_LABEL_BYTES => Ok(Self(text.into())),
            _ => Err("give KEY=VALUE, in 1024 bytes at most"),
        }
    }
}

impl fmt::Display for ProfileLabel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// A time in seconds since the Unix epoch, as ClickHouse's `DateTime` holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixTime(pub u32);

impl UnixTime {
    fn parse(text: &str, now: &Zoned) -> Option<Self> {
        let absolute = || {
            let local = || text.parse::<civil::DateTime>().ok()?.to_zoned(now.time_zone().clone()).ok();
            text.parse().ok().or_else(|| Some(local()?.timestamp()))
        };
        let ago = || Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp());
        // A short number is more likely a span without its unit.
        let seconds = match text.parse::<u32>() {
            Ok(seconds) if text.len() == 10 => seconds.into(),
            _ if text == "now" => now.timestamp().as_second() + 1,
            _ => absolute().or_else(ago)?.as_second(),
        };
        Some(Self(seconds.clamp(0, u32::MAX.into()) as u32))
    }
}

impl FromStr for UnixTime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text.trim(), &Zoned::now()).ok_or(
            "give a time such as '2026-03-01 22:00' or 2026-03-01T21:00Z, or how long ago, as 90m or 2d",
        )
    }
}

impl fmt::Display for UnixTime {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = Timestamp::from_second(self.0.into()).unwrap_or_default().to_zoned(TimeZone::system());
        time.strftime("%F %T%:z").fmt(out)
    }
}

/// A part of what a database holds. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProfileSelection {
    /// The time buckets that begin at this time or later.
    pub since: Option<UnixTime>,
    /// Those that begin before this time.
    pub until: Option<UnixTime>,
    /// The profiles that have, of each key here, one of the values here.
    pub labels: Vec<ProfileLabel>,
}

impl ProfileSelection {
    /// Takes from `general` what `self` says nothing about.
    pub fn or(mut self, general: &ProfileSelection) -> Self {
        let is_new = |label: &&ProfileLabel| self.labels.iter().all(|own| own.key() != label.key());
        let more: Vec<_> = general.labels.iter().filter(is_new).cloned().collect();
        self.labels.extend(more);
        Self { since: self.since.or(general.since), until: self.until.or(general.until), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_local_unless_they_say_otherwise_and_spans_go_back_from_now() {
        // 2026-03-01T12:00Z
        const NOON: u32 = 1_772_366_400;
        let now = Timestamp::from_second(NOON.into()).unwrap().to_zoned(TimeZone::fixed(jiff::tz::offset(2)));
        for (text, seconds) in [
            ("2026-03-01T12:00Z", NOON),
            ("2026-03-01 13:00:00+01:00", NOON),
            ("2026-03-01 14:00", NOON),
            ("2026-03-01", NOON - 14 * 3600),
            ("1772366400", NOON),
            ("90m", NOON - 5400),
            ("2 days ago", NOON - 172_800),
            ("1900-01-01", 0),
        ] {
            assert_eq!(UnixTime::parse(text, &now), Some(UnixTime(seconds)), "{text}");
        }
        assert_eq!(["", "60", "soon", "2026-13-01"].map(|text| UnixTime::parse(text, &now)), [None; 4]);
    }
}
