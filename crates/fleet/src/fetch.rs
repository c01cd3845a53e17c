//! Has the server add up the samples, and then asks for the stacks and names that the sums refer to.

use crate::client::Client;
use crate::entries::{DICTIONARIES, Entry, Frame, NONE, Stack};
use crate::error::first_success;
use crate::rebuild::{Dictionaries, StackSum, rebuild};
use crate::schema::Schema;
use crate::summary::{Scope, Summary};
use crate::warning::FleetWarning;
use crate::wire::Row;
use crate::{Access, DatabaseUrl, Error, UnixTime};
use calor_profile::{Detail, Id, Profile};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(900);
/// How often the sums are taken before a difference from the number of rows that were pushed is believed.
const MAX_ATTEMPTS: usize = 3;
/// After this long, the pushes of a second have arrived.
const SETTLING_TIME: Duration = Duration::from_millis(1200);
/// Adding up this many rows a second time takes longer than waiting for that.
const SLOW_TO_REPEAT: u64 = 50_000_000;

/// The sum of some stored profiles.
pub struct Fetched {
    /// Its samples have no times, and its threads are numbered by their names.
    pub profile: Profile,
    /// How many profiles it was added up from.
    pub profiles: u64,
    /// How many hosts those came from.
    pub hosts: u64,
    /// The start of the first time bucket, and the end of the last.
    pub span: [UnixTime; 2],
    /// The lengths of all their time buckets together.
    pub recorded: Duration,
}

impl Fetched {
    /// Scales the weights to one minute of one recorder, so that unequal numbers of hosts or hours compare.
    /// The numbers of samples stay, as they say how certain the weights are.
    pub fn scale_to_minute(&mut self) -> Result<(), Error> {
        if self.recorded.is_zero() {
            return Err(Error::NoDuration);
        }
        let factor = 60.0 / self.recorded.as_secs_f64();
        let profile = &mut self.profile;
        if let Some(time) = &mut profile.account.cpu_time_ns {
            *time = (*time as f64 * factor).round() as u64;
        }
        // What rounding takes from one sample goes to the next, or many light ones would add up to nothing.
        let mut remainders = vec![0.0; profile.events.len()];
        for sample in profile.samples.iter_mut().chain(&mut profile.branches) {
            let remainder = &mut remainders[sample.event.index()];
            let exact = sample.weight as f64 * factor + *remainder;
            sample.weight = exact.round() as u64;
            *remainder = exact - exact.round();
        }
        profile
            .samples
            .iter()
            .try_fold(0u64, |total, sample| total.checked_add(sample.weight))
            .ok_or(Error::Overflow)?;
        Ok(())
    }
}

/// Reads what `address` selects. Frames have addresses and lines unless `detail` is [`Detail::Functions`].
pub fn fetch(address: &DatabaseUrl, access: &Access, detail: Detail) -> Result<Fetched, Error> {
    if address.selection.since.zip(address.selection.until).is_some_and(|(since, until)| since >= until) {
        return Err(Error::Usage("--since must be before --until".into()));
    }
    first_success(Client::each(address, access).map(|client| fetch_from(client?, detail)))
}

fn fetch_from(client: Client<'_>, detail: Detail) -> Result<Fetched, Error> {
    Schema::read(&client)?;
    let client = Client { timeout: STATEMENT_TIMEOUT, ..client };
    let (summary, sums) =
        add_up(Scope { client, selection: &client.address.selection, pushed_by: u32::MAX }, detail)?;
    let mut profile = summary.profile();
    if stored_rows(&sums) != summary.size {
        profile.account.damaged = true;
        let warning = FleetWarning::RowsLost { found: stored_rows(&sums), pushed: summary.size };
        profile.account.notes.insert(0, warning.into());
    }
    Ok(Fetched {
        profile: rebuild(profile, &sums, &look_up(&client, &sums)?)?,
        profiles: summary.profiles,
        hosts: summary.hosts,
        span: [UnixTime(summary.first), UnixTime(summary.end.try_into().unwrap_or(u32::MAX))],
        recorded: Duration::from_nanos(summary.recorded_ns),
    })
}

fn stored_rows(sums: &[StackSum]) -> u64 {
    sums.iter().fold(0, |size, sum| sum.size.saturating_add(size))
}

/// Asks for the summary and then for the sums. Pushes go on between the two queries, so the sums keep to the
/// profiles that had arrived when the summary was made. Arrivals are timed in whole seconds, so both queries are
/// repeated if they disagree.
fn add_up(mut scope: Scope<'_>, detail: Detail) -> Result<(Summary, Vec<StackSum>), Error> {
    let (columns, keys) = match detail {
        Detail::Functions => ("stack, toUInt64(0)", "stack"),
        _ => ("callers, leaf", "callers, leaf"),
    };
    let mut attempt = 1;
    loop {
        let mut summary = scope.summary()?;
        scope.pushed_by = summary.pushed;
        if summary.is_recent && summary.size > SLOW_TO_REPEAT {
            std::thread::sleep(SETTLING_TIME);
            summary = scope.summary()?;
        }
        let mut sums: Vec<StackSum> = scope.client.select(&format!(
            "SELECT {} FROM {} WHERE {} GROUP BY series, {keys}",
            StackSum::expressions().replace("STACK, LEAF", columns),
            scope.client.table("samples"),
            scope.samples(),
        ))?;
        if stored_rows(&sums) == summary.size || attempt == MAX_ATTEMPTS {
            // The server's order differs from one query to the next.
            sums.sort_unstable_by_key(|sum| (sum.series, sum.stack, sum.leaf));
            return Ok((summary, sums));
        }
        attempt += 1;
        std::thread::sleep(SETTLING_TIME);
    }
}

fn entries<T: Entry>(
    client: &Client<'_>,
    ids: impl Iterator<Item = u64>,
) -> Result<FxHashMap<u64, T>, Error> {
    let ids = Vec::from_iter(ids.filter(|&id| id != NONE).collect::<FxHashSet<_>>());
    let table = client.table(DICTIONARIES[T::KIND].name);
    let query = format!("SELECT id, {} FROM {table} WHERE id IN wanted", T::names());
    Ok(client.select_among(&query, &ids)?.into_iter().collect())
}

fn look_up(client: &Client<'_>, sums: &[StackSum]) -> Result<Dictionaries, Error> {
    let mut stacks = FxHashMap::<u64, Stack>::default();
    let mut wanted: Vec<_> = sums.iter().map(|sum| sum.stack).collect();
    while !wanted.is_empty() {
        let more = entries::<Stack>(client, wanted.into_iter().filter(|id| !stacks.contains_key(id)))?;
        wanted = more.values().map(|stack| stack.caller).collect();
        stacks.extend(more);
    }
    let in_stacks = stacks.values().flat_map(|stack| &stack.frames).copied();
    let frames = entries::<Frame>(client, in_stacks.chain(sums.iter().map(|sum| sum.leaf)))?;
    let names = frames.values().flat_map(|frame| frame.functions.iter().chain(&frame.files));
    let modules = frames.values().flat_map(|frame| frame.modules.iter().chain([&frame.module]));
    Ok(Dictionaries {
        series: entries(client, sums.iter().map(|sum| sum.series))?,
        names: entries(client, names.copied())?,
        modules: entries(client, modules.copied())?,
        stacks,
        frames,
    })
}
