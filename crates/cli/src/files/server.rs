//! A `clickhouse://` URL in place of a file.

use super::filters::Filters;
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_analysis::{duration, grouped};
use calor_fleet::{Access, Address, Fetched, Label, Moment, Selection, redacted};
use calor_profile::{Detail, Id};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

/// Sides whose recorded times are further apart than this factor get a warning.
const UNEVEN: f64 = 1.05;

/// The URL, if that is what an input is.
pub fn url(input: &Path) -> Option<&str> {
    input.to_str().filter(|text| calor_fleet::is_address(text))
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "For a clickhouse:// URL")]
pub struct Choice {
    /// Keep what was recorded from this time on, such as '2026-03-01 22:00', or 8h for 8 hours ago
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<Moment>,
    /// Keep what was recorded before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<Moment>,
    /// Keep the profiles with this label. Of one key, any of the given values will do
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// Scale the weights to one minute of one host, so that unequal numbers of hosts or hours compare
    #[arg(long)]
    per_minute: bool,
    /// How much recorded time the first side of a comparison had.
    #[arg(skip)]
    first_length: OnceLock<Duration>,
}

/// "1 host", "2 hosts"
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

impl Choice {
    /// Each option that is given, and its value.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let times = [("since", self.since), ("until", self.until)].into_iter();
        let times = times.filter_map(|(name, time)| Some((name, time?.to_string())));
        let labels = self.label.iter().map(|label| ("label", label.to_string()));
        times.chain(labels).chain(self.per_minute.then(|| ("per-minute", "true".into()))).collect()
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

    /// What the URL says goes before what the options do.
    pub fn fetch(&self, url: &str, filters: &Filters, detail: Detail) -> Result<Fetched> {
        let filter = filters.filter();
        if filter.time.is_some() {
            bail!("--time is for files; with a URL, use --since and --until");
        } else if !filter.pids.is_empty() || !filter.tids.is_empty() {
            bail!("a server keeps threads by name and not by id; use --comms or --thread");
        }
        let fetch = || {
            let mut address: Address = url.parse()?;
            let general = Selection { since: self.since, until: self.until, labels: self.label.clone() };
            address.selection = address.selection.or(&general);
            calor_fleet::fetch(&address, &Access::from_environment()?, detail)
        };
        let mut fetched = fetch().with_context(|| format!("cannot read {}", redacted(url)))?;
        // Formats with a timeline match branches to samples by time, and these have none.
        if detail == Detail::Samples && !filter.branches {
            fetched.profile.branches.clear();
        }
        if self.per_minute {
            scale_to_a_minute(&mut fetched)?;
        }
        Ok(fetched)
    }

    /// Takes the recorded time of each side that is read, and warns if it is unlike that of the first.
    pub fn compare_length(&self, recorded: Duration) {
        let first = *self.first_length.get_or_init(|| recorded);
        if !self.per_minute && first.max(recorded) > first.min(recorded).mul_f64(UNEVEN) {
            let [first, this] = [first, recorded].map(length);
            say(&format!(
                "warning: {first} of recording are compared with {this}, which alone changes the totals; \
                 --per-minute evens that out"
            ));
        }
    }

    /// A note on where the figures come from.
    pub fn describe(&self, fetched: &Fetched) -> String {
        let Fetched { profiles, hosts, span: [start, end], recorded, .. } = *fetched;
        format!(
            "{} of {} from {start} to {end}, with {} recorded in all{}. Threads are added up by name, and \
             their ids are made up.",
            counted(profiles, "profile"),
            counted(hosts, "host"),
            length(recorded),
            if self.per_minute { " and scaled to a minute" } else { "" },
        )
    }
}

fn length(time: Duration) -> String {
    match time.as_secs() {
        ..36_000 => duration(time.as_nanos() as u64),
        seconds => counted(seconds / 3600, "hour"),
    }
}

/// The numbers of samples stay, as they say how certain the weights are.
fn scale_to_a_minute(Fetched { profile, recorded, .. }: &mut Fetched) -> Result<()> {
    if recorded.is_zero() {
        bail!("--per-minute needs profiles that say how long they took");
    }
    let factor = 60.0 / recorded.as_secs_f64();
    let scaled = |amount: u64| (amount as f64 * factor).round() as u64;
    profile.account.cpu_time_ns = profile.account.cpu_time_ns.map(scaled);
    // What rounding takes from one sample goes to the next, or many light ones would add up to nothing.
    let mut remainders = vec![0.0; profile.events.len()];
    for sample in profile.samples.iter_mut().chain(&mut profile.branches) {
        let remainder = &mut remainders[sample.event.index()];
        let exact = sample.weight as f64 * factor + *remainder;
        (sample.weight, *remainder) = (exact.round() as u64, exact - exact.round());
    }
    let total = profile.samples.iter().try_fold(0u64, |total, sample| total.checked_add(sample.weight));
    total.map(drop).context("the weights of a minute are more than 64 bits hold")
}
