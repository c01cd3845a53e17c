//! What is known of the memory of one process, from its exec or its fork on.

use super::blocks::Blocks;
use super::huge_pages::HugeFaults;
use super::report::{Figure, Holdings, Point, ProcessReport, SampleId};
use super::resident::{Origin, Reading, Resident};
use calor_profile::{Thread, Unsampled};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

const MS: u64 = 1_000_000;
/// Every program has a few megabytes that no allocator has handed out: stacks, variables and relocations.
const MIN_UNHOOKED_BYTES: u64 = 4 << 20;

/// How a process stands when it is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// It runs on, and so does the profile.
    Running,
    /// It runs on, and the profile ends.
    Outlives,
    Exited,
    /// It has run another program. What it held then is no leak.
    Replaced,
}

/// Which sources a recording has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Coverage {
    pub has_hooks: bool,
    pub has_faults: bool,
}

/// A thread's faults that have no stack yet.
#[derive(Default)]
pub(super) struct ThreadFaults {
    /// The id that its next sampled stack will get, and that has its ordinary pages since the last one.
    pub next_sample: Option<SampleId>,
    pub huge: HugeFaults,
}

/// A figure over time, thinned out so that it keeps its highest values.
#[derive(Default)]
pub(super) struct Track {
    points: Vec<Point>,
    first_time: Option<u64>,
    last: Option<Point>,
    highest: u64,
}

impl Track {
    pub fn note(&mut self, time: u64, bytes: u64) {
        self.highest = self.highest.max(bytes);
        let age = time.saturating_sub(*self.first_time.get_or_insert(time));
        let spacing = (age / 100).clamp(MS, 20 * MS);
        if self.last.is_none_or(|last| time >= last.time + spacing) {
            let highest = std::mem::replace(&mut self.highest, bytes);
            self.push(time, highest);
        }
    }

    fn push(&mut self, time: u64, bytes: u64) {
        if self.last.map_or(0, |last| last.bytes) != bytes {
            let point = Point { time: time.max(self.last.map_or(0, |last| last.time + 1)), bytes };
            self.points.push(point);
            self.last = Some(point);
        }
    }

    fn end(&mut self, time: u64, bytes: u64) {
        self.push(time, self.highest.max(bytes));
        self.push(time, bytes);
    }
}

pub(super) struct Process {
    pub pid: u32,
    pub name: String,
    pub origin: Origin,
    /// When it began, and when it was last heard of.
    pub start: u64,
    pub last_seen: u64,
    /// When its status was last read, and whether anything has happened in it since.
    pub last_read: u64,
    pub has_news: bool,
    /// Whether the agent is in it.
    pub has_agent: bool,
    /// The agent's code, and the pages that it has touched. Those are not the program's.
    pub agent_code: Range<u64>,
    pub agent_pages: FxHashSet<u64>,
    pub blocks: Blocks,
    pub resident: Resident,
    pub faults: FxHashMap<u32, ThreadFaults>,
    /// The threads and the code that the resolver has been told of, where the agent describes the process.
    pub thread_names: FxHashMap<u32, [u8; 16]>,
    pub known_code: Vec<Range<u64>>,
    pub heap_track: Track,
    resident_track: Track,
}

impl Process {
    pub fn new(pid: u32, name: String, origin: Origin, time: u64) -> Self {
        Self {
            pid,
            name,
            origin,
            start: time,
            last_seen: time,
            last_read: 0,
            has_news: true,
            has_agent: false,
            agent_code: 0..0,
            agent_pages: FxHashSet::default(),
            blocks: Blocks::default(),
            resident: Resident::new(pid, origin),
            faults: FxHashMap::default(),
            thread_names: FxHashMap::default(),
            known_code: Vec::new(),
            heap_track: Track::default(),
            resident_track: Track::default(),
        }
    }

    /// Forgets its memory so far, since a new profile will begin.
    pub fn restart(&mut self) {
        self.blocks = Blocks::default();
        self.resident = Resident::new(self.pid, Origin::Earlier);
        self.faults.clear();
        (self.heap_track, self.resident_track) = Default::default();
    }

    /// Takes in a reading of its status. `ring_bytes` is how much of the agent's ring it has written.
    pub fn update(&mut self, reading: Reading, ring_bytes: u64, time: u64) {
        let own = ring_bytes.max((self.agent_pages.len() * rustix::param::page_size()) as u64);
        let resident = reading.resident.saturating_sub(own);
        let high_water = reading.high_water.saturating_sub(own);
        self.resident.update(Reading { resident, anonymous: reading.anonymous.min(resident), high_water });
        self.last_seen = self.last_seen.max(time);
        self.resident_track.note(time, resident);
        self.heap_track.note(time, self.blocks.live_bytes());
    }

    /// The bytes at its peak that no hook explains, if they are most of them.
    pub fn unhooked_bytes(&self) -> u64 {
        let (peak, hooked) = (self.resident.gained_anonymous_bytes().0, self.blocks.footprint_bytes());
        let rest = peak.saturating_sub(hooked);
        if rest > self.blocks.peak_bytes().max(MIN_UNHOOKED_BYTES) { rest } else { 0 }
    }

    pub fn thread(&self) -> Thread {
        Thread { pid: self.pid, tid: self.pid, name: self.name.clone(), process: self.name.clone() }
    }

    pub fn report(&mut self, fate: Fate, coverage: Coverage) -> ProcessReport {
        if fate != Fate::Running {
            self.resident.end();
            let (heap, resident) = (self.blocks.live_bytes(), self.resident.estimate().resident);
            self.heap_track.end(self.last_seen, heap);
            self.resident_track.end(self.last_seen, resident);
        }
        if matches!(fate, Fate::Exited | Fate::Replaced) {
            self.heap_track.push(self.last_seen, 0);
            self.resident_track.push(self.last_seen, 0);
        }
        let mut figures = if coverage.has_hooks { self.heap_figures(fate) } else { Vec::new() };
        if coverage.has_faults {
            figures.push(self.resident.at_peak());
        }
        ProcessReport {
            thread: self.thread(),
            time: self.last_seen,
            is_final: fate != Fate::Running,
            figures,
            heap_track: std::mem::take(&mut self.heap_track.points),
            resident_track: std::mem::take(&mut self.resident_track.points),
        }
    }

    fn heap_figures(&self, fate: Fate) -> Vec<Holdings> {
        let unhooked = self.unhooked_bytes();
        let holdings = |figure, stacks, bytes| Holdings {
            figure,
            stacks,
            unsampled: vec![(Unsampled::Unhooked, bytes)],
        };
        let mut figures = vec![
            holdings(Figure::AllocatedBytes, Vec::new(), unhooked),
            holdings(Figure::PeakBytes, self.blocks.at_peak().collect(), unhooked),
        ];
        if fate != Fate::Replaced {
            let figure = if fate == Fate::Exited { Figure::LeakedBytes } else { Figure::LiveBytes };
            // An allocator keeps much of what has been freed, so all that the hooks ever held is taken off.
            let rest = self.resident.gained_anonymous_bytes().1.saturating_sub(self.blocks.footprint_bytes());
            figures.push(holdings(figure, self.blocks.live().collect(), rest.min(unhooked)));
        }
        figures
    }
}
