//! The ClickHouse settings that Calor relies on, whatever the user's profile says.
//!
//! A server refuses a request with a setting that it does not know, or that the user may not change. So Calor
//! asks first, and then sends only those that have another value and can be changed.

use crate::Error;
use crate::client::Client;
use rustc_hash::FxHashMap;

/// Each setting with the value that it must have.
const WANTED: [(&str, &str); 6] = [
    // A profile's receipt must not be stored before its samples are, and a failure must be reported.
    ("async_insert", "0"),
    ("wait_for_async_insert", "1"),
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
    is_sent: [bool; WANTED.len()],
    /// The user's profile insists on inserts that return before their rows are stored.
    pub cannot_wait_for_inserts: bool,
}

impl Overrides {
    /// Asks the server about this user's settings.
    pub fn read(client: &Client<'_>) -> Result<Self, Error> {
        let names = WANTED.map(|(name, _)| format!("'{name}'")).join(", ");
        let from = format!("FROM system.settings WHERE name IN ('readonly', {names})");
        let rows = client.select::<(String, String)>(&format!("SELECT name, value {from}"))?;
        let values: FxHashMap<_, _> = rows.into_iter().collect();
        if values.get("readonly").is_some_and(|level| level == "1") {
            return Ok(Self::default());
        }
        // A server that has asynchronous inserts also has constraints on settings, and a column that shows them.
        let mut locked: Vec<String> = Vec::new();
        if values.contains_key("async_insert") {
            locked = client.select(&format!("SELECT name {from} AND readonly = 1"))?;
        }
        let differs = |(name, wanted): (&str, &str)| values.get(name).is_some_and(|value| value != wanted);
        let is_locked = |(name, _): (&str, &str)| locked.iter().any(|locked| locked == name);
        Ok(Self {
            is_sent: WANTED.map(|setting| differs(setting) && !is_locked(setting)),
            cannot_wait_for_inserts: WANTED[..2]
                .iter()
                .all(|&setting| differs(setting) && is_locked(setting)),
        })
    }

    /// The parameters for a request's URL.
    pub fn parameters(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        WANTED.into_iter().zip(self.is_sent).filter(|&(_, is_sent)| is_sent).map(|(setting, _)| setting)
    }
}
