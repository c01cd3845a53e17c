//! The value of a flag that says for how long.

use std::time::Duration;

/// About thirty years, so that it still fits 64 bits of nanoseconds.
pub const MAX: Duration = Duration::from_secs(1_000_000_000);

/// Reads a number of seconds, such as `2.5`, or a time with units, such as `500ms`, `5m` or `1h30m`.
pub fn parse(text: &str, min: Duration, max: Duration) -> Result<Duration, String> {
    calor_analysis::parse_duration(text).filter(|duration| (min..=max).contains(duration)).ok_or_else(|| {
        let upper = if max < MAX { format!(" to {}", max.as_secs_f64()) } else { String::new() };
        format!(
            "give a number of seconds from {}{upper}, such as 2.5, or a time such as 90s or 5m",
            min.as_secs_f64()
        )
    })
}

/// A length of time above zero.
pub fn positive(text: &str) -> Result<Duration, String> {
    parse(text, Duration::from_millis(1), MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_and_units_are_read_and_nonsense_is_refused() {
        for (text, milliseconds) in [
            ("2.5", 2500),
            (".5", 500),
            ("1e3", 1_000_000),
            ("0.001", 1),
            ("500ms", 500),
            ("1.5s", 1500),
            ("1h30m", 5_400_000),
        ] {
            assert_eq!(positive(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "0", "-1", "-5m", "5m ago", "nan", "inf", "1e10", "5 parsecs"] {
            assert!(positive(text).is_err(), "{text}");
        }
    }
}
