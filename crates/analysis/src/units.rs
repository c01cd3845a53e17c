//! Numbers as people read them.

use calor_profile::Unit;

/// `part` of `whole`, or 0 if there is no whole.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// A share to one decimal, which is never rounded to all or to nothing.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        value if value > 0.0 && value < 0.1 => "<0.1%".into(),
        value if value > 99.9 && value < 100.0 => "99.9%".into(),
        value => format!("{value:.1}%"),
    }
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

/// Nanoseconds in a unit that suits them.
pub fn duration(ns: u64) -> String {
    match ns as f64 {
        ns if ns >= 1e9 => format!("{:.2} s", ns / 1e9),
        ns if ns >= 1e6 => format!("{:.1} ms", ns / 1e6),
        ns => format!("{:.0} µs", ns / 1e3),
    }
}

/// A weight with its unit.
pub fn amount(weight: u64, unit: Unit) -> String {
    match unit {
        Unit::Nanoseconds => duration(weight),
        Unit::Cycles => format!("{} cycles", grouped(weight)),
        Unit::Count => grouped(weight),
        Unit::Bytes => size(weight),
    }
}

/// Bytes in a decimal unit that suits them.
fn size(bytes: u64) -> String {
    match bytes as f64 {
        size if size >= 1e9 => format!("{:.2} GB", size / 1e9),
        size if size >= 1e6 => format!("{:.1} MB", size / 1e6),
        size if size >= 1e4 => format!("{:.1} kB", size / 1e3),
        _ => format!("{} bytes", grouped(bytes)),
    }
}

/// Reads a number of seconds, such as `2.5`, or a time with units, such as `500ms`, `5m` or `1h30m`.
pub fn parse_duration(text: &str) -> Option<std::time::Duration> {
    if let Ok(seconds) = text.parse::<f64>() {
        return std::time::Duration::try_from_secs_f64(seconds).ok();
    }
    // jiff wants a digit before the point.
    let text = if text.starts_with('.') { format!("0{text}") } else { text.into() };
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearly_all_is_not_shown_as_all() {
        assert_eq!(
            [0.0, 0.00001, 0.25, 0.99999, 1.0].map(percent),
            ["0.0%", "<0.1%", "25.0%", "99.9%", "100.0%"]
        );
    }

    #[test]
    fn bytes_get_a_unit() {
        assert_eq!(
            [64, 20_480, 34_000_000, 3_251_750_000].map(size),
            ["64 bytes", "20.5 kB", "34.0 MB", "3.25 GB"]
        );
    }

    #[test]
    fn thousands_are_grouped() {
        assert_eq!([0, 999, 1000, 12_003_040].map(grouped), ["0", "999", "1,000", "12,003,040"]);
    }
}
