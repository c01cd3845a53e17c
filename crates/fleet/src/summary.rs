//! Which profiles a selection means, and what they have in common.

use crate::client::{Client, literal};
use crate::entries::{DAMAGED_MARK, stored_event};
use crate::warning::{FleetWarning, MAX_NOTES};
use crate::wire::{Row, row};
use crate::{Error, ProfileSelection, UnixTime};
use calor_profile::{Note, Profile, Run};
use std::collections::BTreeMap;

const SECOND: u64 = 1_000_000_000;
const MAX_LABELS_SHOWN: usize = 8;

/// The value that all profiles have, or else an empty one.
macro_rules! common {
    ($column:literal, $empty:literal) => {
        concat!("if(min(", $column, ") = max(", $column, "), min(", $column, "), ", $empty, ")")
    };
}

row! {
    /// The selected profiles together. `CHOSEN` stands for the test of a bucket's start, `t`.
    Summary {
        profiles: u64 = "count()",
        hosts: u64 = "uniqExact(arrayFirst(label -> label LIKE 'host=%', labels))",
        /// When the latest of them arrived.
        pushed: u32 = "max(pushed)",
        /// Whether others may yet arrive with the same time.
        is_recent: bool = "max(pushed) + 2 > now()",
        /// The number of rows that they should have in the table of samples.
        size: u64 = "sum(arraySum(arrayFilter((n, t) -> CHOSEN, sizes, times)))",
        recorded_ns: u64 = "sum(arraySum(arrayFilter((n, t) -> CHOSEN, lengths, times)))",
        first: u32 = "min(arrayFirst(t -> CHOSEN, times))",
        end: u64 = "max(arrayReduce('max', arrayMap((n, t) -> (CHOSEN) * (toUInt32(t) + intDiv(n, 1000000000)), \
                    lengths, times)))",
        /// The server's sums wrap around at 64 bits, which is 584 years of nanoseconds.
        overflows: bool = "sum(toFloat64(greatest(weight, arraySum(lengths)))) > 1.8e19",
        is_whole: bool = "min(arrayAll(t -> CHOSEN, times))",
        /// Those of the latest profile, which the result puts first.
        events: Vec<String> = "argMax(events, (last, id))",
        units: Vec<String> = "argMax(units, (last, id))",
        command: Vec<String> = common!("command", "emptyArrayString()"),
        cgroup: String = common!("cgroup", "''"),
        host: String = common!("host", "''"),
        kernel: String = common!("kernel", "''"),
        arch: String = common!("arch", "''"),
        engine: String = common!("engine", "'merged'"),
        frequency: u64 = common!("frequency", "0"),
        period: u64 = common!("period", "0"),
        system_wide: bool = "min(system_wide)",
        kernel_frames: bool = "max(kernel_frames)",
        finished: bool = "min(finished)",
        /// The share of the CPU time that samples cover is judged by the first event.
        has_cpu_time: bool = "min(has_cpu_time) AND min(events[1]) = max(events[1])",
        cpu_time: u64 = "sum(cpu_time)",
        lost_samples: u64 = "sum(lost_samples)",
        lost_records: u64 = "sum(lost_records)",
        throttled_samples: u64 = "sum(throttled_samples)",
        /// `DAMAGED` stands for the mark of a damaged file.
        damaged: bool = "max(has(notes, DAMAGED))",
        /// One more than are shown, which tells that there are too many.
        notes: Vec<String> = "arraySlice(arraySort(groupUniqArrayArray(notes)), 1, 101)",
    }
}

/// The condition that a bucket which starts at `time` is selected.
fn in_range(selection: &ProfileSelection, time: &str) -> String {
    let (since, until) =
        (selection.since.unwrap_or(UnixTime(0)), selection.until.unwrap_or(UnixTime(u32::MAX)));
    format!("{time} >= toDateTime({}) AND {time} < toDateTime({})", since.0, until.0)
}

/// A selection, among the profiles that had arrived by some time.
pub(crate) struct Scope<'a> {
    pub client: Client<'a>,
    pub selection: &'a ProfileSelection,
    pub pushed_by: u32,
}

impl Scope<'_> {
    /// The condition on the table of profiles.
    fn profiles(&self) -> String {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for label in &self.selection.labels {
            by_key.entry(label.key()).or_default().push(format!("has(labels, {})", literal(&label.0)));
        }
        let labels: String =
            by_key.values().map(|values| format!(" AND ({})", values.join(" OR "))).collect();
        format!(
            "last >= toDateTime({}) AND expires > today() AND pushed <= toDateTime({}) \
             AND arrayExists(t -> {}, times){labels}",
            self.selection.since.map_or(0, |since| since.0),
            self.pushed_by,
            in_range(self.selection, "t"),
        )
    }

    /// The condition that a row belongs to the one attempt that counts for its profile.
    fn batches(&self) -> String {
        let (table, profiles) = (self.client.table("profiles"), self.profiles());
        format!(
            "batch GLOBAL IN (SELECT argMax(batch, (samples, batch)) FROM {table} WHERE {profiles} GROUP BY id)"
        )
    }

    /// The condition on the table of samples.
    pub fn samples(&self) -> String {
        format!("{} AND {}", in_range(self.selection, "time"), self.batches())
    }

    pub fn summary(&self) -> Result<Summary, Error> {
        let query = format!(
            "SELECT {} FROM {} WHERE last >= toDateTime({}) AND {}",
            Summary::expressions()
                .replace("CHOSEN", &in_range(self.selection, "t"))
                .replace("DAMAGED", &literal(DAMAGED_MARK)),
            self.client.table("profiles"),
            self.selection.since.map_or(0, |since| since.0),
            self.batches(),
        );
        match self.client.select::<Summary>(&query)?.pop().unwrap_or_default() {
            Summary { profiles: 0, .. } => Err(Error::NoMatch(self.contents()?)),
            Summary { overflows: true, .. } => Err(Error::Overflow),
            summary => Ok(summary),
        }
    }

    /// What could have been selected, in words.
    fn contents(&self) -> Result<String, Error> {
        let live = format!("FROM {} WHERE expires > today()", self.client.table("profiles"));
        let range = self.client.select(&format!("SELECT min(first), max(last) {live}"))?.pop();
        let Some((first, last @ 1..)) = range else { return Ok("the database is empty".into()) };
        let mut words = format!("the time buckets begin from {} to {}", UnixTime(first), UnixTime(last));
        let starts = self.selection.labels.iter().map(|it| literal(&format!("{}=", it.key())));
        let same_key: Vec<_> = starts.map(|start| format!("position(label, {start}) = 1")).collect();
        if !same_key.is_empty() {
            let labels: Vec<String> = self.client.select(&format!(
                "SELECT arrayJoin(labels) AS label {live} GROUP BY label \
                 ORDER BY {} DESC, count() DESC, label LIMIT {MAX_LABELS_SHOWN}",
                same_key.join(" OR "),
            ))?;
            if labels.is_empty() {
                words += ", and there are no labels";
            } else {
                words += &format!(", and the labels include {}", labels.join(", "));
            }
        }
        Ok(words)
    }
}

impl Summary {
    /// A profile that lacks only its samples.
    pub fn profile(&self) -> Profile {
        let Self { command, cgroup, host, kernel, arch, engine, notes, .. } = self.clone();
        // Starts and ends are stored in whole seconds.
        let span = self.end.saturating_sub(self.first.into()).saturating_add(2).saturating_mul(SECOND);
        let run = Run {
            command,
            system_wide: self.system_wide,
            cgroup: Some(cgroup).filter(|name| !name.is_empty()),
            host,
            kernel,
            arch,
            engine: engine.into(),
            frequency: self.frequency,
            period: Some(self.period).filter(|&period| period > 0),
            kernel_frames: self.kernel_frames,
            started_at: self.first.into(),
            duration_ns: if self.recorded_ns <= span { self.recorded_ns } else { span - 2 * SECOND },
            finished: self.finished,
            ..Run::default()
        };
        let mut profile = Profile { run, ..Profile::default() };
        profile.account.lost_samples = self.lost_samples;
        profile.account.lost_records = self.lost_records;
        profile.account.throttled_samples = self.throttled_samples;
        profile.account.cpu_time_ns = (self.has_cpu_time && self.is_whole).then_some(self.cpu_time);
        profile.account.damaged = self.damaged;
        profile.account.notes = notes.into_iter().map(Note::worded).collect();
        if let Some(one_too_many) = profile.account.notes.get_mut(MAX_NOTES) {
            *one_too_many = FleetWarning::TooManyNotes.into();
        }
        for (name, unit) in self.events.iter().zip(&self.units) {
            profile.events.intern(stored_event(name, unit));
        }
        let has_memory = profile.events.values().any(|event| event.role.is_held());
        if has_memory && self.profiles > self.hosts {
            profile.account.notes.insert(0, FleetWarning::MemoryAddedUp.into());
        }
        profile
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_of_one_hosts_peaks_says_that_it_is_one() {
        for (event, profiles, notes) in [("peak-bytes", 3, 1), ("peak-bytes", 2, 0), ("alloc-bytes", 3, 0)] {
            let (events, units) = (vec![event.into()], vec!["bytes".into()]);
            let summary = Summary { profiles, hosts: 2, events, units, ..Summary::default() };
            assert_eq!(summary.profile().account.notes.len(), notes, "{event}, {profiles}");
        }
    }
}
