//! The ClickHouse settings that Calor relies on, whatever the user's profile says.
//!
//! A server refuses a request with a setting that it does not know, or that the user may not change. So Calor
//! asks first, and then sends only those that have another value and can be changed.

use rustc_hash::FxHashMap;

const NO_ASYNC_INSERT: (&str, &str) = ("async_insert", "0");
const WAIT_FOR_ASYNC_INSERT: (&str, &str) = ("wait_for_async_insert", "1");

/// Each setting with the value that it must have.
const REQUIRED: [(&str, &str); 6] = [
    // A profile's own row must not be stored before its samples are, and a failure must be reported.
    NO_ASYNC_INSERT,
    WAIT_FOR_ASYNC_INSERT,
    // A replica of ClickHouse Cloud, or one that is written to with a quorum, must not answer from the past.
    ("select_sequential_consistency", "1"),
    ("use_query_cache", "0"),
    // Asking each host in turn must reach each replica.
    ("prefer_localhost_replica", "1"),
    ("skip_unavailable_shards", "0"),
];

/// The settings that go with each request to one server.
#[derive(Clone, Copy, Default)]
pub(crate) struct Overrides {
    is_sent: [bool; REQUIRED.len()],
    /// The user's profile insists on inserts that return before their rows are stored.
    pub cannot_wait_for_inserts: bool,
}

impl Overrides {
    /// The rows of `system.settings` that matter, as SQL that follows `FROM`.
    pub fn settings_table() -> String {
        let names = REQUIRED.map(|(name, _)| format!("'{name}'")).join(", ");
        format!("system.settings WHERE name IN ('readonly', {names})")
    }

    /// `values` are the user's settings, and `locked` those that the user may not change.
    pub fn new(values: &FxHashMap<String, String>, locked: &[String]) -> Self {
        let differs =
            |(name, required): (&str, &str)| values.get(name).is_some_and(|value| value != required);
        let is_locked = |(name, _): (&str, &str)| locked.iter().any(|locked| locked == name);
        let is_stuck = |setting| differs(setting) && is_locked(setting);
        Self {
            is_sent: REQUIRED.map(|setting| differs(setting) && !is_locked(setting)),
            cannot_wait_for_inserts: is_stuck(NO_ASYNC_INSERT) && is_stuck(WAIT_FOR_ASYNC_INSERT),
        }
    }

    /// The parameters for a request's URL.
    pub fn parameters(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        REQUIRED.into_iter().zip(self.is_sent).filter(|&(_, is_sent)| is_sent).map(|(setting, _)| setting)
    }
}
