//! The flight recorder's memory: the last few seconds of a recording that has no end.

use super::{NumberedFiles, SavedProfile, SegmentSink, cannot_write};
use crate::write_profile;
use calor_output::{FileKind, Output, is_same_file};
use calor_profile::{Id, Note, Profile, Role, Sample, portion};
use calor_target::{OrderError, SavePath, StopReason};
use rustc_hash::FxBuildHasher;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Where a window is saved unless the order names a file.
pub enum WindowFiles {
    /// Always to this file.
    Fixed(SavePath),
    /// Each time to the next of these.
    Numbered(NumberedFiles),
}

/// Keeps the latest segments in memory, and writes nothing until it is told to.
pub struct WindowSink {
    files: WindowFiles,
    length_ns: u64,
    gzip: bool,
    segments: VecDeque<Profile>,
    /// Those of the recording's first segment, which hold for every window.
    first_notes: Option<Vec<Note>>,
    has_saved: bool,
    /// Whether the file of [`WindowFiles::Fixed`] has been written.
    has_saved_to_fixed: bool,
    /// Keeps other recordings from that file.
    reservation: Option<Output>,
    _claim: Option<UnixDatagram>,
}

fn end_of(segment: &Profile) -> u64 {
    segment.run.start_ns + segment.run.duration_ns
}

impl WindowSink {
    /// `gzip` is as for [`write_profile`].
    pub fn new(files: WindowFiles, length: Duration, gzip: bool) -> Self {
        let length_ns = length.as_nanos() as u64;
        Self {
            files,
            length_ns,
            gzip,
            segments: VecDeque::new(),
            first_notes: None,
            has_saved: false,
            has_saved_to_fixed: false,
            reservation: None,
            _claim: None,
        }
    }

    /// Reserves the file of [`WindowFiles::Fixed`] for as long as the recorder runs. It must appear whole or not at all,
    /// so a file that is not there yet is kept only from other flight recorders.
    pub fn reserve(mut self) -> Result<Self, calor_output::Error> {
        let WindowFiles::Fixed(SavePath { path, force }) = &self.files else { return Ok(self) };
        if path.is_file() {
            self.reservation = Some(Output::reserve(path, FileKind::Profile, *force)?);
        }
        if path.is_file() || !path.exists() {
            self._claim = match claim(path) {
                Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
                    return Err(calor_output::Error::Busy(path.clone()));
                }
                claimed => claimed.ok(),
            };
        }
        Ok(self)
    }

    /// The window as a finished recording.
    fn merge(&self) -> Profile {
        let mut merged = Profile::default();
        if let Some(last) = self.segments.back() {
            merged.run = last.run.clone();
        }
        let skipped_ns = merged.run.duration_ns.saturating_sub(self.length_ns);
        merged.run.start_ns += skipped_ns;
        merged.run.duration_ns -= skipped_ns;
        merged.run.started_at += skipped_ns / 1_000_000_000;
        merged.run.finished = true;
        merged.account.notes = self.first_notes.clone().unwrap_or_default();
        for segment in &self.segments {
            let mut segment = segment.clone();
            keep_from(&mut segment, merged.run.start_ns);
            merged.absorb(&segment);
            merged.account.add(&segment.account);
        }
        merged
    }

    /// The file appears whole or not at all.
    fn write(&mut self, path: Option<&SavePath>) -> io::Result<SavedProfile> {
        // It is reserved anew, since the user may have moved the last window away or put another file there.
        self.reservation.take_if(|held| path.is_none_or(|to| is_same_file(&to.path, held.path())));
        let reserve =
            |to: &SavePath| Output::reserve(&to.path, FileKind::Profile, to.force).map_err(io::Error::other);
        let (number, output) = match (path, &mut self.files) {
            (Some(path), _) => (None, reserve(path)?),
            (None, WindowFiles::Fixed(path)) => (None, reserve(path)?),
            (None, WindowFiles::Numbered(files)) => {
                let (number, output) = files.reserve_next()?;
                (Some(number), output)
            }
        };
        let profile = self.merge();
        output
            .write(|file| write_profile(file, output.path(), &profile, self.gzip))
            .map_err(|cause| cannot_write(output.path(), &cause))?;
        self.has_saved = true;
        if matches!(&self.files, WindowFiles::Fixed(fixed) if is_same_file(&fixed.path, output.path())) {
            self.has_saved_to_fixed = true;
            self.reservation = Some(output.clone()).filter(Output::is_file);
        }
        Ok(SavedProfile { number, ..SavedProfile::of(output) })
    }

    /// Writes the window to the temporary folder, and returns its path.
    fn rescue(&self) -> io::Result<PathBuf> {
        let file = tempfile::Builder::new().prefix("rescued-").suffix(".calor").tempfile()?;
        write_profile(file.as_file(), file.path(), &self.merge(), false)?;
        Ok(file.keep()?.1)
    }
}

impl SegmentSink for WindowSink {
    fn add(&mut self, segment: &Profile) -> io::Result<Option<SavedProfile>> {
        self.first_notes.get_or_insert_with(|| segment.account.notes.clone());
        let oldest = end_of(segment).saturating_sub(self.length_ns);
        self.segments.retain(|old| end_of(old) > oldest);
        self.segments.push_back(segment.clone());
        Ok(None)
    }

    fn save(&mut self, path: Option<&SavePath>) -> Result<SavedProfile, OrderError> {
        self.write(path).map_err(|cause| OrderError::Failed(cause.to_string()))
    }

    /// A target that ends takes its last seconds with it, and they may be the ones that matter.
    fn finish(&mut self, reason: StopReason) -> io::Result<Option<SavedProfile>> {
        if reason == StopReason::Ordered || self.has_saved && reason != StopReason::TargetEnded {
            return Ok(None);
        }
        // They must not take the place of a window that was asked for.
        let beside = match &self.files {
            WindowFiles::Fixed(SavePath { path, force }) if self.has_saved_to_fixed && path.exists() => {
                Some(SavePath { path: path_of_last(path), force: *force })
            }
            _ => None,
        };
        self.write(beside.as_ref()).map(Some).map_err(|cause| match self.rescue() {
            Ok(path) => {
                io::Error::other(format!("{cause}. The last seconds are in {} instead", path.display()))
            }
            Err(_) => cause,
        })
    }
}

/// An abstract socket that stands for the path. It is no file, and ends with its process.
fn claim(path: &Path) -> io::Result<UnixDatagram> {
    let folder = calor_output::folder_of(path).metadata()?;
    let key = FxBuildHasher.hash_one((folder.dev(), folder.ino(), path.file_name()));
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("calor-window-{key:x}"))?)
}

/// As in `profile_last.calor`.
fn path_of_last(path: &Path) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push("_last");
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}

/// The weight of the first event, sampled or not.
fn first_weight(segment: &Profile) -> u64 {
    let samples = segment.samples.iter().map(|sample| (sample.event, sample.weight));
    let gaps = segment.gaps.iter().map(|gap| (gap.event, gap.weight));
    samples.chain(gaps).filter(|(event, _)| event.is_main()).map(|(_, weight)| weight).sum()
}

/// A wait or a gap that began earlier keeps its later part, and the CPU time shrinks with the weight. Memory that is held
/// stays, whenever it was allocated.
fn keep_from(segment: &mut Profile, start: u64) {
    let before = first_weight(segment);
    let roles: Vec<_> = segment.events.values().map(|event| event.role).collect();
    let keep = |sample: &mut Sample| {
        let role = roles[sample.event.index()];
        if role == Role::Wait && sample.time < start && sample.time + sample.weight > start {
            (sample.weight, sample.time) = (sample.time + sample.weight - start, start);
        }
        sample.time >= start || role.is_held()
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
    use calor_profile::{Event, Gap, NO_CPU, OFF_CPU, Run, StackEnd, Thread, Unit, Unsampled};

    #[test]
    fn a_target_that_ends_leaves_its_last_seconds_beside_the_window_that_was_asked_for() {
        for (reason, expected) in [
            (StopReason::TargetEnded, &[("out.calor", 1), ("out_last.calor", 2)][..]),
            (StopReason::Signal, &[("out.calor", 1)]),
            (StopReason::Ordered, &[("out.calor", 1)]),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let path = SavePath { path: folder.path().join("out.calor"), force: false };
            let mut window = WindowSink::new(WindowFiles::Fixed(path), Duration::from_secs(5), false);
            let segment =
                |duration_ns| Profile { run: Run { duration_ns, ..Run::default() }, ..Profile::default() };
            window.add(&segment(1)).unwrap();
            window.save(None).unwrap();
            window.add(&segment(2)).unwrap();
            window.finish(reason).unwrap();
            assert_eq!(folder.path().read_dir().unwrap().count(), expected.len());
            for &(name, duration_ns) in expected {
                let file = std::fs::File::open(folder.path().join(name)).unwrap();
                assert_eq!(calor_store::read(file).unwrap().run.duration_ns, duration_ns);
            }
        }
    }

    #[test]
    fn the_file_is_reserved_throughout_and_last_seconds_whose_name_is_taken_are_rescued() {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            let path = SavePath { path: folder.path().join("out.calor"), force: false };
            WindowSink::new(WindowFiles::Fixed(path), Duration::from_secs(5), false).reserve()
        };
        let mut window = open().unwrap();
        window.add(&Profile::default()).unwrap();
        for _ in 0..2 {
            assert!(open().is_err());
            window.save(None).unwrap();
        }
        std::fs::write(folder.path().join("out_last.calor"), "notes").unwrap();
        let said = window.finish(StopReason::TargetEnded).err().unwrap().to_string();
        let rescued = said.rsplit_once(" are in ").unwrap().1.trim_end_matches(" instead");
        assert!(calor_store::read(std::fs::File::open(rescued).unwrap()).unwrap().run.finished);
        std::fs::remove_file(rescued).unwrap();
    }

    #[test]
    fn a_day_of_segments_leaves_only_the_window_and_a_wait_and_a_gap_are_cut_at_its_edge() {
        let folder = tempfile::tempdir().unwrap();
        let path = SavePath { path: folder.path().join("out"), force: false };
        let mut window = WindowSink::new(WindowFiles::Fixed(path), Duration::from_nanos(2500), false);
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
            window.add(&segment).unwrap();
            assert!(window.segments.len() <= 3);
        }
        window.save(None).unwrap();
        let profile = calor_store::read(std::fs::File::open(folder.path().join("out")).unwrap()).unwrap();
        let weights = |count| {
            Vec::from_iter(profile.samples.iter().filter(|row| row.count == count).map(|row| row.weight))
        };
        assert_eq!((weights(1), weights(0)), (vec![500, 1000, 1000], vec![30, 60, 60]));
        assert_eq!((profile.run.duration_ns, profile.run.finished), (2500, true));
    }
}
