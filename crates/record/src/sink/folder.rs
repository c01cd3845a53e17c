//! Makes a row of files out of one long profile. Each begins where the last one ended.

use super::{Folder, SavedProfile, SegmentSink, cannot_write, has_news};
use crate::Clock;
use calor_profile::{Gap, Note, Profile, Unit, Unsampled};
use calor_store::Writer;
use jiff::Timestamp;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// Closes a file in a [`Folder`] at the end of each interval.
pub struct FolderSink {
    folder: Folder,
    interval_ns: u64,
    max_file_size: u64,
    clock: Clock,
    open: Option<OpenFile>,
    /// How long the profile had run when the open file began.
    elapsed_ns: u64,
    /// Those of the recording's first segment, which hold for every file.
    first_notes: Option<Vec<Note>>,
}

struct OpenFile {
    path: PathBuf,
    /// The writer's file, for its size.
    file: File,
    writer: Writer<File>,
    started_at: u64,
}

impl FolderSink {
    /// `interval` must be that of the [`Schedule`](crate::Schedule), and `clock` that of the samples. A file is
    /// closed early once it has `max_file_size` bytes, or a quarter of the folder's limit.
    pub fn new(folder: Folder, interval: Duration, max_file_size: Option<u64>, clock: Clock) -> Self {
        Self {
            max_file_size: max_file_size.unwrap_or(u64::MAX).min(folder.max_profile_size()),
            folder,
            interval_ns: interval.as_nanos() as u64,
            clock,
            open: None,
            elapsed_ns: 0,
            first_notes: None,
        }
    }

    fn write(&mut self, mut segment: Profile) -> io::Result<Option<SavedProfile>> {
        let (elapsed_ns, ends_profile) = (segment.run.duration_ns, segment.run.finished);
        let start_ns = segment.run.start_ns + self.elapsed_ns;
        let is_first = self.open.is_none();
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                for note in &*self.first_notes.get_or_insert_with(|| segment.account.notes.clone()) {
                    segment.account.note(note.clone());
                }
                self.begin(start_ns)?
            }
        };
        let is_last = ends_profile
            || elapsed_ns / self.interval_ns > self.elapsed_ns / self.interval_ns
            || open.file.metadata()?.len() > self.max_file_size;
        segment.run.start_ns = start_ns;
        segment.run.duration_ns = elapsed_ns.saturating_sub(self.elapsed_ns);
        segment.run.started_at = open.started_at;
        segment.run.finished = is_last;
        fit_gaps(&mut segment);
        if is_first || is_last || has_news(&segment) {
            open.writer.append(&segment)?;
        }
        if !is_last {
            self.folder.make_room(open.file.metadata()?.len())?;
            self.open = Some(open);
            return Ok(None);
        }
        let size = open.writer.finish()?.metadata()?.len();
        self.folder.make_room(size)?;
        self.folder.close(&open.path, size)?;
        self.elapsed_ns = if ends_profile { 0 } else { elapsed_ns };
        Ok(Some(SavedProfile { path: open.path, output: None, number: None }))
    }

    /// The date is read each time, because it may be set long after a machine's recorder has started.
    fn begin(&self, start_ns: u64) -> io::Result<OpenFile> {
        let age = Duration::from_nanos(self.clock.now().saturating_sub(start_ns));
        let start = Timestamp::now().checked_sub(age).map_err(io::Error::other)?;
        let (path, file) = self.folder.begin(start)?;
        let writer = Writer::new(file.try_clone()?)?;
        Ok(OpenFile { path, file, writer, started_at: start.as_second().max(0) as u64 })
    }
}

impl SegmentSink for FolderSink {
    fn add(&mut self, segment: &Profile) -> io::Result<Option<SavedProfile>> {
        self.write(segment.clone()).map_err(|cause| cannot_write(self.folder.path(), &cause))
    }
}

/// Deals with the gaps that began before the segment's profile did, since the one before it is closed.
fn fit_gaps(segment: &mut Profile) {
    let start = segment.run.start_ns;
    for gap in std::mem::take(&mut segment.gaps) {
        // What is known only at the end, of the whole recording, counts here for this profile's part of the time.
        // A thread's own gap is late by about a period, like a sample that stands for time before the start.
        let kept = if segment.threads[gap.thread].is_unknown() || gap.reason == Unsampled::Unfollowed {
            gap.since(start)
        } else {
            Some(Gap { from: gap.from.max(start), to: gap.to.max(start), ..gap })
        };
        if gap.event.is_main()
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
        let mut sink = FolderSink::new(folder, Duration::from_secs(interval), None, Clock::MONOTONIC);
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
            sink.add(&segment).unwrap();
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
            let unsampled = profile.samples.iter().filter(|it| it.is_gap()).map(|it| it.weight);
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
