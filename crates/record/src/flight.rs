//! The flight recorder's memory: the last few seconds of a recording that has no end.

use crate::save;
use calor_profile::{Id, OFF_CPU, Profile, Sample};
use calor_store::Writer;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) struct Flight {
    path: PathBuf,
    gzip: bool,
    window_ns: u64,
    segments: VecDeque<Profile>,
    /// What was said when the recording began.
    notes: Option<Vec<String>>,
    pub has_written: bool,
}

fn end_of(segment: &Profile) -> u64 {
    segment.run.start_ns + segment.run.duration_ns
}

impl Flight {
    pub fn new(path: PathBuf, gzip: bool, window_ns: u64) -> Self {
        Self { path, gzip, window_ns, segments: VecDeque::new(), notes: None, has_written: false }
    }

    pub fn add(&mut self, segment: Profile) {
        self.notes.get_or_insert_with(|| segment.account.notes.clone());
        let oldest = end_of(&segment).saturating_sub(self.window_ns);
        self.segments.retain(|old| end_of(old) > oldest);
        self.segments.push_back(segment);
    }

    /// Writes the history as a finished recording. The file appears whole or not at all.
    pub fn write(&mut self, path: Option<&Path>) -> io::Result<()> {
        let Some(last) = self.segments.back() else { return Ok(()) };
        let mut run = last.run.clone();
        let skipped = run.duration_ns.saturating_sub(self.window_ns);
        (run.start_ns, run.duration_ns, run.finished) =
            (run.start_ns + skipped, run.duration_ns - skipped, true);
        run.started_at += skipped / 1_000_000_000;
        let path = path.unwrap_or(&self.path);
        let merged = || {
            let mut writer = Writer::new(Vec::new())?;
            for segment in &self.segments {
                let mut segment = Profile { run: run.clone(), ..segment.clone() };
                keep_from(&mut segment, run.start_ns);
                self.notes.iter().flatten().for_each(|note| segment.account.note(note));
                writer.append(&segment)?;
            }
            calor_store::read(&writer.into_inner()[..]).map_err(io::Error::other)
        };
        let written = merged().and_then(|profile| save(path, &profile, self.gzip));
        self.has_written |= written.is_ok();
        written.map_err(|cause| io::Error::other(format!("cannot write {}: {cause}", path.display())))
    }
}

/// A wait that began earlier keeps its later part. The totals of the whole run do not apply.
fn keep_from(segment: &mut Profile, start: u64) {
    let is_wait: Vec<_> = segment.events.values().map(|event| event.name == OFF_CPU).collect();
    let keep = |sample: &mut Sample| {
        if is_wait[sample.event.index()] && sample.time < start && sample.time + sample.weight > start {
            (sample.weight, sample.time) = (sample.time + sample.weight - start, start);
        }
        sample.time >= start && sample.count > 0
    };
    segment.samples.retain_mut(keep);
    segment.branches.retain_mut(keep);
    segment.account.cpu_time_ns = None;
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_profile::{Event, Run, StackEnd, Thread, Unit, Unsampled};

    #[test]
    fn a_day_of_segments_leaves_only_the_window_and_a_wait_is_cut_at_its_edge() {
        let folder = tempfile::tempdir().unwrap();
        let mut flight = Flight::new(folder.path().join("out"), false, 2500);
        for second in 0..86_400 {
            let run = Run { start_ns: 7000, duration_ns: (second + 1) * 1000, ..Run::default() };
            let mut segment = Profile { run, ..Profile::default() };
            let sample = Sample {
                time: 7000 + second * 1000,
                weight: 1000,
                event: segment.events.intern(Event { name: OFF_CPU.into(), unit: Unit::Nanoseconds }),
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
                end: StackEnd::Root,
            };
            segment.samples.push(sample);
            flight.add(segment);
            assert!(flight.segments.len() <= 3);
        }
        flight.write(None).unwrap();
        let profile = calor_store::read(std::fs::File::open(folder.path().join("out")).unwrap()).unwrap();
        assert_eq!(profile.samples.iter().map(|sample| sample.weight).collect::<Vec<_>>(), [500, 1000, 1000]);
        assert_eq!((profile.run.duration_ns, profile.run.finished), (2500, true));
    }
}
