//! Makes a row of profiles out of one recording that has no end. Each begins where the last one ended.

use crate::{Clock, Folder};
use calor_profile::{Gap, Id, Profile, Unit, Unsampled};
use calor_store::Writer;
use jiff::Timestamp;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

struct Open {
    path: PathBuf,
    file: File,
    writer: Writer<File>,
    started_at: u64,
}

pub(crate) struct Intervals {
    folder: Folder,
    interval_ns: u64,
    clock: Clock,
    open: Option<Open>,
    /// How long the recording had run when the open profile began.
    elapsed_ns: u64,
    /// What was said when the recording began.
    notes: Option<Vec<calor_profile::Note>>,
}

impl Intervals {
    pub fn new(folder: Folder, interval: Option<Duration>, clock: Clock) -> Self {
        let interval_ns = interval.map_or(u64::MAX, |interval| interval.as_nanos() as u64);
        Self { folder, interval_ns, clock, open: None, elapsed_ns: 0, notes: None }
    }

    pub fn add(&mut self, mut segment: Profile) -> io::Result<()> {
        let (elapsed_ns, start_ns) = (segment.run.duration_ns, segment.run.start_ns + self.elapsed_ns);
        let notes = self.notes.get_or_insert_with(|| segment.account.notes.clone());
        let is_first = self.open.is_none();
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                notes.iter().for_each(|note| segment.account.note(note.clone()));
                self.begin(start_ns)?
            }
        };
        let is_last = segment.run.finished
            || elapsed_ns / self.interval_ns > self.elapsed_ns / self.interval_ns
            || self.folder.make_room(open.file.metadata()?.len())?;
        let run = &mut segment.run;
        (run.start_ns, run.duration_ns) = (start_ns, elapsed_ns.saturating_sub(self.elapsed_ns));
        (run.started_at, run.finished) = (open.started_at, is_last);
        fit_gaps(&mut segment);
        let has_weight = !segment.samples.is_empty() || !segment.gaps.is_empty();
        if is_first || is_last || has_weight || segment.account != Default::default() {
            open.writer.append(&segment)?;
        }
        let size = open.file.metadata()?.len();
        self.folder.make_room(size)?;
        if is_last {
            self.elapsed_ns = elapsed_ns;
            return self.folder.close(open.path, size);
        }
        self.open = Some(open);
        Ok(())
    }

    /// The date is read each time, because it may be set long after a machine's recorder has started.
    fn begin(&mut self, start_ns: u64) -> io::Result<Open> {
        let age = Duration::from_nanos(self.clock.now().saturating_sub(start_ns));
        let start = Timestamp::now().checked_sub(age).map_err(io::Error::other)?;
        let (path, file) = self.folder.begin(start)?;
        Ok(Open {
            path,
            writer: Writer::new(file.try_clone()?)?,
            file,
            started_at: start.as_second().max(0) as u64,
        })
    }
}

/// Deals with the gaps that began before the segment's profile did, since the one before it is closed.
fn fit_gaps(segment: &mut Profile) {
    let start = segment.run.start_ns;
    for gap in std::mem::take(&mut segment.gaps) {
        // What is known only at the end, of the whole recording, counts here for this profile's part of the time.
        // A thread's own gap is late by about a period, like a sample that stands for time before the start.
        let kept = match segment.threads[gap.thread].tid == 0 || gap.reason == Unsampled::Unfollowed {
            true => gap.since(start),
            false => Some(Gap { from: gap.from.max(start), to: gap.to.max(start), ..gap }),
        };
        if gap.event.index() == 0
            && segment.events[gap.event].unit == Unit::Nanoseconds
            && let Some(cpu_time_ns) = &mut segment.account.cpu_time_ns
        {
            *cpu_time_ns = cpu_time_ns.saturating_sub(gap.weight - kept.map_or(0, |kept| kept.weight));
        }
        segment.gaps.extend(kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_profile::{Account, Event, NO_CPU, Run, Sample, StackEnd, Thread};

    /// Gives a second's segment for each of `seconds`, with 0.7 s of samples and a gap of 0.3 s that began in the
    /// second before. Returns the profiles that are left.
    fn record(seconds: u64, interval: u64, limit: u64) -> Vec<Profile> {
        const SECOND: u64 = 1_000_000_000;
        let place = tempfile::tempdir().unwrap();
        std::fs::write(place.path().join("mine.calor"), vec![0; 1 << 20]).unwrap();
        let folder = Folder::open(place.path(), limit, |_, _| Ok(())).unwrap();
        let mut intervals = Intervals::new(folder, Some(Duration::from_secs(interval)), Clock::MONOTONIC);
        for second in 1..=seconds {
            let run = Run {
                start_ns: 0,
                duration_ns: second * SECOND,
                finished: second == seconds,
                ..Run::default()
            };
            let account = Account { cpu_time_ns: Some(SECOND), ..Account::default() };
            let mut segment = Profile { run, account, ..Profile::default() };
            let sample = Sample {
                time: second * SECOND - 1000,
                weight: SECOND / 10 * 7,
                event: segment.events.intern(Event::new("cpu-clock", Unit::Nanoseconds)),
                thread: segment.threads.intern(Thread {
                    pid: 1,
                    tid: 1,
                    name: "a".into(),
                    process: "a".into(),
                }),
                stack: segment.unsampled_stack(Unsampled::Short, "a"),
                cpu: 0,
                count: 1,
                joined: 0,
                fields: None,
                end: StackEnd::Root,
            };
            segment.samples.push(sample);
            let (Sample { event, thread, .. }, to) = (sample, second * SECOND);
            let (reason, weight, from) =
                (Unsampled::System, SECOND / 10 * 3, to.saturating_sub(SECOND + 1000));
            segment.gaps.push(Gap { event, thread, reason, weight, from, to, cpu: NO_CPU });
            intervals.add(segment).unwrap();
        }
        std::fs::remove_file(place.path().join("mine.calor")).unwrap();
        let paths: Vec<_> = place.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(paths.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= limit);
        let mut profiles: Vec<_> =
            paths.iter().map(|it| calor_store::read(File::open(it).unwrap()).unwrap()).collect();
        profiles.sort_by_key(|profile| profile.run.start_ns);
        let end = |it: &Profile| it.run.start_ns + it.run.duration_ns;
        assert!(profiles.windows(2).all(|pair| end(&pair[0]) == pair[1].run.start_ns));
        assert_eq!(profiles.last().map(end), Some(seconds * SECOND));
        assert!(profiles.iter().all(|profile| profile.run.finished));
        assert!(profiles.iter().all(|it| it.samples.iter().all(|row| row.time >= it.run.start_ns)));
        profiles
    }

    #[test]
    fn each_profile_has_its_own_cpu_time_and_only_the_newest_are_kept() {
        let profiles = record(1000, 10, 64 << 10);
        assert!((4..=16).contains(&profiles.len()), "{}", profiles.len());
        for profile in profiles {
            let unsampled = profile.samples.iter().filter(|it| it.count == 0).map(|it| it.weight);
            assert_eq!(
                (profile.account.cpu_time_ns, unsampled.sum::<u64>()),
                (Some(10_000_000_000), 3_000_000_000)
            );
        }
    }

    #[test]
    fn a_profile_that_would_fill_the_folder_is_closed_early_and_claims_no_cpu_time_of_another() {
        let profiles = record(1000, 86_400, 64 << 10);
        assert!(profiles.len() >= 2);
        assert!(profiles.iter().all(|it| it.account.cpu_time_ns == Some(it.run.duration_ns)));
    }
}
