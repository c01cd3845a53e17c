//! A profile as the rows that stand for it.

use crate::encoder::{Encoder, NANOSECONDS_PER_BUCKET, Sources, Sum, SumKey};
use crate::entries::{BUCKET_SECONDS, DAMAGED_MARK, Entries, ProfileRow, SampleRow, unit_name};
use crate::wire::{RowBinary, encoded};
use crate::{ProfileLabel, UnixTime, outbox};
use calor_profile::{Profile, Run, Sample};
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};
use twox_hash::XxHash3_128;

/// The rows of one profile, ready to be pushed.
pub struct PushBatch {
    pub(crate) profile: ProfileRow,
    pub(crate) samples: Vec<SampleRow>,
    pub(crate) entries: Entries,
    /// Whether every copy of the profile has the same start.
    pub(crate) is_dated: bool,
    /// Whether it takes the place of a stored copy with as many samples.
    pub(crate) is_renamed: bool,
}

impl PushBatch {
    /// `profile` should have each of its samples. If it does not say when it began, it ended at `written_at`.
    /// Its host becomes the label `host`, unless `labels` have one.
    pub fn new(profile: &Profile, labels: &[ProfileLabel], written_at: UnixTime) -> Self {
        let run = &profile.run;
        let is_dated = run.started_at > 0;
        let start = if is_dated {
            run.started_at
        } else {
            u64::from(written_at.0).saturating_sub(Duration::from_nanos(run.duration_ns).as_secs())
        };
        let time_of =
            |bucket: u64| start.saturating_add(bucket * BUCKET_SECONDS).min(u64::from(u32::MAX - 1)) as u32;

        let mut encoder = Encoder::new(profile, Sources::Kept);
        let mut rows_by_bucket = BTreeMap::from([(0, 0)]);
        let mut samples = Vec::new();
        for (key, sum) in encoder.add_up() {
            *rows_by_bucket.entry(key.bucket).or_default() += 1;
            let SumKey { bucket, series, stack, callers, leaf } = key;
            let Sum { count, weight } = sum;
            samples.push(SampleRow {
                time: time_of(bucket),
                batch: 0,
                series,
                stack,
                callers,
                leaf,
                count,
                weight,
            });
        }

        let mut bounds: Vec<_> =
            rows_by_bucket.keys().map(|bucket| bucket * NANOSECONDS_PER_BUCKET).collect();
        bounds.push(run.duration_ns);
        let times: Vec<_> = rows_by_bucket.keys().map(|&bucket| time_of(bucket)).collect();
        let row = ProfileRow {
            id: identity(profile),
            first: times[0],
            last: times[times.len() - 1],
            times,
            lengths: bounds.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect(),
            sizes: rows_by_bucket.into_values().collect(),
            ..describe(profile, labels)
        };
        Self { profile: row, samples, entries: encoder.into_entries(), is_dated, is_renamed: false }
    }

    /// The rows of a profile that was read from `path`. If a recorder left the file waiting, it keeps the labels
    /// that it was recorded under, except where `labels` have the same key.
    pub fn of_file(path: &Path, profile: &Profile, labels: &[ProfileLabel]) -> io::Result<Self> {
        let mut all_labels = outbox::labels(path)?;
        all_labels.retain(|old| labels.iter().all(|new| new.key() != old.key()));
        all_labels.extend_from_slice(labels);
        let written_at =
            path.metadata().and_then(|file| file.modified()).unwrap_or_else(|_| SystemTime::now());
        let seconds = written_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        Ok(Self::new(profile, &all_labels, UnixTime(seconds.try_into().unwrap_or(u32::MAX))))
    }

    /// Marks a profile that has got better names since it was pushed, so that readers take this copy.
    pub fn renamed(self) -> Self {
        Self { is_renamed: true, ..self }
    }

    /// About how many bytes of memory it takes.
    pub(crate) fn size(&self) -> usize {
        const ENTRY_OVERHEAD: usize = 64;
        let entries: usize = self.entries.0.values().map(|entry| entry.bytes.len() + ENTRY_OVERHEAD).sum();
        size_of::<Self>() + size_of_val(&self.samples[..]) + entries
    }
}

/// The columns that come from the run and the account.
fn describe(profile: &Profile, labels: &[ProfileLabel]) -> ProfileRow {
    let Profile { run, account, .. } = profile;
    let mut all_labels: Vec<_> = labels.iter().map(ProfileLabel::to_string).collect();
    if !run.host.is_empty() && labels.iter().all(|label| label.key() != "host") {
        all_labels.push(format!("host={}", run.host));
    }
    let mut notes: Vec<_> = account.notes.iter().map(|note| note.text.clone()).collect();
    if account.damaged {
        notes.push(DAMAGED_MARK.into());
    }
    ProfileRow {
        labels: all_labels,
        samples: profile.samples.iter().map(|sample| u64::from(sample.count)).sum(),
        weight: profile.samples.iter().fold(0, |sum, sample| sample.weight.saturating_add(sum)),
        events: profile.events.values().map(|event| event.name.clone()).collect(),
        units: profile.events.values().map(|event| unit_name(event.unit)).collect(),
        command: run.command.clone(),
        cgroup: run.cgroup.clone().unwrap_or_default(),
        system_wide: run.system_wide,
        host: run.host.clone(),
        kernel: run.kernel.clone(),
        arch: run.arch.clone(),
        engine: run.engine.to_string(),
        frequency: run.frequency,
        period: run.period.unwrap_or(0),
        kernel_frames: run.kernel_frames,
        finished: run.finished,
        has_cpu_time: account.cpu_time_ns.is_some(),
        cpu_time: account.cpu_time_ns.unwrap_or(0),
        lost_samples: account.lost_samples,
        lost_records: account.lost_records,
        throttled_samples: account.throttled_samples,
        notes,
        ..ProfileRow::default()
    }
}

/// A number that is the same for every copy of a profile, and for no other profile. It is a stored format.
///
/// A recording is known by its host and its first sample, so that it stays itself when it gets better
/// names, or has grown since it was last pushed. Of other files there is only the content to go by.
fn identity(profile: &Profile) -> u128 {
    let Run { host, engine, started_at, start_ns, duration_ns, .. } = &profile.run;
    let numbers_of =
        |sample: &Sample| [sample.time, profile.threads[sample.thread].tid.into(), sample.weight];
    let mut numbers: Vec<u64> = Vec::new();
    if engine.has_system_clock()
        && profile.has_times()
        && let Some(first) = profile.samples.iter().find(|sample| !sample.is_gap())
    {
        numbers.extend(numbers_of(first));
    } else {
        numbers.extend([started_at, start_ns, duration_ns]);
        // A file that an earlier release pushed without its functions' sources must not count again.
        for (key, sum) in Encoder::new(profile, Sources::Dropped).add_up() {
            numbers.extend([key.bucket, key.series, key.stack, key.callers, key.leaf, sum.count, sum.weight]);
        }
        numbers.extend(profile.samples.iter().filter(|sample| sample.time > 0).flat_map(numbers_of));
    }
    let mut bytes = encoded([host]);
    numbers.put(&mut bytes);
    XxHash3_128::oneshot(&bytes)
}
