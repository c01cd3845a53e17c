//! A `clickhouse://` URL in place of a file.

use crate::error::{Cause, Error};
use calor_analysis::{Filter, duration, grouped};
use calor_fleet::{Access, DatabaseUrl, Fetched, ProfileSelection, UnixTime};
use calor_profile::{Detail, Warning};
use std::fmt;
use std::path::Path;
use std::time::Duration;

/// The URL, if that is what an input is.
pub fn url(input: &Path) -> Option<&str> {
    input.to_str().filter(|text| calor_fleet::is_address(text))
}

/// What to ask of every server among the inputs.
#[derive(Clone, Debug, Default)]
pub struct ServerQuery {
    /// Which profiles to take. What a URL itself says goes before this.
    pub selection: ProfileSelection,
    /// Whether to scale the weights to one minute of one host.
    pub per_minute: bool,
}

impl ServerQuery {
    pub(crate) fn fetch(&self, url: &str, filter: &Filter, detail: Detail) -> Result<Fetched, Error> {
        if filter.time.is_some() {
            return Err(Error::RangeOnServer);
        } else if !filter.pids.is_empty() || !filter.tids.is_empty() {
            return Err(Error::IdsOnServer);
        }
        let mut fetched =
            self.fetch_scaled(url, detail).map_err(|cause| Error::reading(url.as_ref(), cause))?;
        // Formats with a timeline match branches to samples by time, and these have none.
        if detail == Detail::Samples && !filter.branches {
            fetched.profile.branches.clear();
        }
        Ok(fetched)
    }

    fn fetch_scaled(&self, url: &str, detail: Detail) -> Result<Fetched, Cause> {
        let mut address: DatabaseUrl = url.parse()?;
        address.selection = address.selection.or(&self.selection);
        // A server's threads are added together by name at any detail.
        let mut fetched =
            calor_fleet::fetch(&address, &Access::from_environment()?, detail.max(Detail::Functions))?;
        if self.per_minute {
            fetched.scale_to_minute()?;
        }
        Ok(fetched)
    }

    pub(crate) fn origin(&self, fetched: &Fetched) -> Origin {
        let Fetched { profiles, hosts, span: [start, end], recorded, .. } = *fetched;
        Origin { profiles, hosts, start, end, recorded, is_scaled: self.per_minute }
    }
}

/// The note on where a server's figures come from.
pub(crate) struct Origin {
    profiles: u64,
    hosts: u64,
    start: UnixTime,
    end: UnixTime,
    pub recorded: Duration,
    is_scaled: bool,
}

impl Warning for Origin {}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} of {} from {} to {}, with {} recorded in all{}. Threads are added up by name, and their ids are \
             made up.",
            counted(self.profiles, "profile"),
            counted(self.hosts, "host"),
            self.start,
            self.end,
            recorded_time(self.recorded),
            if self.is_scaled { " and scaled to a minute" } else { "" },
        )
    }
}

/// A number and its noun: "1 host", "2 hosts".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// The time that many hosts have recorded together, in hours once there are ten.
pub fn recorded_time(time: Duration) -> String {
    match time.as_secs() {
        ..36_000 => duration(time.as_nanos() as u64),
        seconds => counted(seconds / 3600, "hour"),
    }
}
