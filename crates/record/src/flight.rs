//! The flight recorder's memory: the last few seconds of a recording that has no end.

use crate::{FlightPath, write_profile};
use calor_output::{Kind, Output};
use calor_profile::{Id, OFF_CPU, Profile, Sample, portion};
use std::collections::VecDeque;
use std::io;

pub(crate) struct Flight {
    path: FlightPath,
    gzip: bool,
    window_ns: u64,
    segments: VecDeque<Profile>,
    /// What was said when the recording began.
    notes: Option<Vec<calor_profile::Note>>,
    pub has_written: bool,
}

fn end_of(segment: &Profile) -> u64 {
    segment.run.start_ns + segment.run.duration_ns
}

impl Flight {
    pub fn new(path: FlightPath, gzip: bool, window_ns: u64) -> Self {
        Self { path, gzip, window_ns, segments: VecDeque::new(), notes: None, has_written: false }
    }

    pub fn add(&mut self, segment: Profile) {
        self.notes.get_or_insert_with(|| segment.account.notes.clone());
        let oldest = end_of(&segment).saturating_sub(self.window_ns);
        self.segments.retain(|old| end_of(old) > oldest);
        self.segments.push_back(segment);
    }

    /// Writes the history as a finished recording. The file appears whole or not at all.
    pub fn write(&mut self, path: Option<&FlightPath>) -> io::Result<()> {
        let Some(last) = self.segments.back() else { return Ok(()) };
        let mut run = last.run.clone();
        let skipped = run.duration_ns.saturating_sub(self.window_ns);
        (run.start_ns, run.duration_ns, run.finished) =
            (run.start_ns + skipped, run.duration_ns - skipped, true);
        run.started_at += skipped / 1_000_000_000;
        let FlightPath { path, force } = path.unwrap_or(&self.path);
        let output = Output::reserve(path, Kind::Profile, *force).map_err(io::Error::other)?;
        let mut merged = Profile::default();
        merged.account.notes = self.notes.clone().unwrap_or_default();
        for segment in &self.segments {
            let mut segment = segment.clone();
            keep_from(&mut segment, run.start_ns);
            merged.absorb(&segment);
            merged.account.add(&segment.account);
        }
        let profile = Profile { run, ..merged };
        let written = output.write(|file| write_profile(file, path, &profile, self.gzip));
        self.has_written |= written.is_ok();
        written.map_err(|cause| io::Error::other(format!("cannot write {}: {cause}", path.display())))
    }
}

/// The weight of the first event, sampled or not.
fn first_weight(segment: &Profile) -> u64 {
    let samples = segment.samples.iter().map(|sample| (sample.event, sample.weight));
    let gaps = segment.gaps.iter().map(|gap| (gap.event, gap.weight));
    samples.chain(gaps).filter(|(event, _)| event.index() == 0).map(|(_, weight)| weight).sum()
}

/// A wait or a gap that began earlier keeps its later part, and the CPU time shrinks with the weight.
fn keep_from(segment: &mut Profile, start: u64) {
    let before = first_weight(segment);
    let is_wait: Vec<_> = segment.events.values().map(|event| event.name == OFF_CPU).collect();
    let keep = |sample: &mut Sample| {
        if is_wait[sample.event.index()] && sample.time < start && sample.time + sample.weight > start {
            (sample.weight, sample.time) = (sample.time + sample.weight - start, start);
        }
        sample.time >= start
    };
    segment.samples.retain_mut(keep);
    segment.branches.retain_mut(keep);
    segment.gaps = segment.gaps.iter().filter_map(|gap| gap.since(start)).collect();
    let after = first_weight(segment);
    if after < before {
        segment.account.cpu_time_ns = segment.account.cpu_time_ns.map(|time| portion(time, after, before));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_profile::{Event, Gap, NO_CPU, Run, StackEnd, Thread, Unit, Unsampled};

    #[test]
    fn a_day_of_segments_leaves_only_the_window_and_a_wait_and_a_gap_are_cut_at_its_edge() {
        let folder = tempfile::tempdir().unwrap();
        let mut flight =
            Flight::new(FlightPath { path: folder.path().join("out"), force: false }, false, 2500);
        for second in 0..86_400 {
            let run = Run { start_ns: 7000, duration_ns: (second + 1) * 1000, ..Run::default() };
            let mut segment = Profile { run, ..Profile::default() };
            let sample = Sample {
                time: 7000 + second * 1000,
                weight: 1000,
                event: segment.events.intern(Event::new(OFF_CPU, Unit::Nanoseconds)),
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
            let (Sample { event, thread, time: from, .. }, reason) = (sample, Unsampled::System);
            segment.gaps.push(Gap { event, thread, reason, weight: 60, from, to: from + 1000, cpu: NO_CPU });
            flight.add(segment);
            assert!(flight.segments.len() <= 3);
        }
        flight.write(None).unwrap();
        let profile = calor_store::read(std::fs::File::open(folder.path().join("out")).unwrap()).unwrap();
        let weights = |count| {
            Vec::from_iter(profile.samples.iter().filter(|row| row.count == count).map(|row| row.weight))
        };
        assert_eq!((weights(1), weights(0)), (vec![500, 1000, 1000], vec![30, 60, 60]));
        assert_eq!((profile.run.duration_ns, profile.run.finished), (2500, true));
    }
}
