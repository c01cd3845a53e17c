//! The options for a `clickhouse://` URL in place of a file.

pub use calor_load::{counted, url};

use crate::text::say;
use anyhow::{Result, bail};
use calor_fleet::{ProfileLabel, ProfileSelection, UnixTime};
use calor_load::{ServerQuery, recorded_time};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

/// Sides whose recorded times are further apart than this factor get a warning.
const MAX_LENGTH_RATIO: f64 = 1.05;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "For a clickhouse:// URL")]
pub struct ServerArgs {
    /// Keep what was recorded from this time on, such as '2026-03-01 22:00', or 8h for 8 hours ago
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<UnixTime>,
    /// Keep what was recorded before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<UnixTime>,
    /// Keep the profiles with this label. Of one key, any of the given values will do
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<ProfileLabel>,
    /// Scale the weights to one minute of one host, so that unequal numbers of hosts or hours compare
    #[arg(long)]
    per_minute: bool,
    /// How much recorded time the first side of a comparison had.
    #[arg(skip)]
    first_length: OnceLock<Duration>,
}

impl ServerArgs {
    /// Each option that is given, and its value.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let mut options = Vec::new();
        options.extend(self.since.map(|time| ("since", time.to_string())));
        options.extend(self.until.map(|time| ("until", time.to_string())));
        options.extend(self.label.iter().map(|label| ("label", label.to_string())));
        if self.per_minute {
            options.push(("per-minute", "true".into()));
        }
        options
    }

    /// Refuses options that would do nothing for these inputs, or would scale only some of them.
    pub fn check<'a>(&self, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let (urls, files): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|input| url(input).is_some());
        match self.options().first() {
            Some((name, _)) if urls.is_empty() => bail!("--{name} needs a clickhouse:// URL as the input"),
            _ if self.per_minute && !files.is_empty() => bail!("--per-minute needs every input to be a URL"),
            _ => Ok(()),
        }
    }

    pub fn query(&self) -> ServerQuery {
        let selection = ProfileSelection { since: self.since, until: self.until, labels: self.label.clone() };
        ServerQuery { selection, per_minute: self.per_minute }
    }

    /// Takes the recorded time of each side that is read, and warns if it is unlike that of the first.
    pub fn compare_length(&self, recorded: Duration) {
        let first = *self.first_length.get_or_init(|| recorded);
        if !self.per_minute && first.max(recorded) > first.min(recorded).mul_f64(MAX_LENGTH_RATIO) {
            let [first, this] = [first, recorded].map(recorded_time);
            say(&format!(
                "warning: {first} of recording are compared with {this}, which alone changes the totals; \
                 --per-minute evens that out"
            ));
        }
    }
}
