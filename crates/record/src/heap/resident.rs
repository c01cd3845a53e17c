//! The memory that a process really holds at its peak.
//!
//! Page faults say which stack touched each page. They do not say when a page is given back, so the kernel's own total
//! is read every few milliseconds. When that has fallen behind the faults, `/proc/PID/pagemap` tells which pages have
//! gone. The total also decides when the peak is, and how much of it no fault explains.

use super::pages::{CHUNK_PAGES, Pages};
use super::report::{Figure, Holdings, SampleId};
use calor_profile::{Unsampled, portion};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The kernel's counters may be off by about this much.
const SLACK_BYTES: u64 = 512 << 10;

/// What `/proc/PID/status` says of a process's memory, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub resident: u64,
    /// The part of that which no file is behind.
    pub anonymous: u64,
    /// The most that has been resident so far.
    pub high_water: u64,
}

pub(super) enum Status {
    Running(Reading),
    /// It is on its way out, or its first thread has ended.
    WithoutMemory,
    Gone,
}

impl Status {
    /// The file is parsed here because it is read hundreds of times a second, and its first line need not be UTF-8.
    pub fn of(pid: u32) -> Self {
        let text = match std::fs::read(format!("/proc/{pid}/status")) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            // `/proc` may hide a process that is still there.
            Err(_) if calor_target::proc::is_gone(pid) => return Self::Gone,
            Err(_) => return Self::WithoutMemory,
        };
        let field =
            |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        let bytes = |name| Some(field(name)?.parse::<u64>().ok()? << 10);
        let reserved_huge_pages = bytes("HugetlbPages:").unwrap_or(0);
        match (bytes("VmRSS:"), bytes("VmHWM:")) {
            (Some(resident), Some(high_water)) => Self::Running(Reading {
                resident: resident + reserved_huge_pages,
                anonymous: bytes("RssAnon:").unwrap_or(0) + reserved_huge_pages,
                high_water: high_water + reserved_huge_pages,
            }),
            _ if matches!(field("State:"), Some("Z" | "X"))
                && matches!(field("Threads:"), Some("0" | "1")) =>
            {
                Self::Gone
            }
            _ => Self::WithoutMemory,
        }
    }
}

/// Where the memory comes from that a process has when its recording begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// It has none.
    Exec,
    /// It shares its parent's, which counts there.
    Fork,
    /// It has been running unrecorded.
    Earlier,
}

pub(super) struct Resident {
    pid: u32,
    origin: Origin,
    page_size: u64,
    pages: Pages,
    /// The last reading, and the bytes that had an owner then.
    last: Option<(Reading, u64)>,
    /// The bytes that faults have brought in since then.
    touched_bytes: u64,
    /// What it had of its origin.
    initial: Reading,
    peak: Reading,
    owned_at_peak: u64,
    /// By how much the kernel's total has exceeded the owned pages. It is negative where pages were only read.
    surplus: i64,
}

impl Resident {
    pub fn new(pid: u32, origin: Origin) -> Self {
        let (page_size, none) = (rustix::param::page_size() as u64, Reading::default());
        Self {
            pid,
            origin,
            page_size,
            pages: Pages::default(),
            last: None,
            touched_bytes: 0,
            initial: none,
            peak: none,
            owned_at_peak: 0,
            surplus: 0,
        }
    }

    /// Takes in a fault that has brought these addresses into memory.
    pub fn touch(&mut self, addresses: Range<u64>, sample: SampleId) {
        self.touched_bytes += addresses.end - addresses.start;
        self.pages.touch(addresses.start / self.page_size..addresses.end / self.page_size, sample);
    }

    fn owned_bytes(&self) -> u64 {
        self.pages.count() * self.page_size
    }

    /// Takes in a reading. The faults up to its time have been taken in.
    pub fn update(&mut self, reading: Reading) {
        let owned = self.owned_bytes();
        let earlier_high_water = match self.last {
            Some((last, _)) => last.high_water,
            None if self.origin == Origin::Exec => 0,
            None => {
                let resident = reading.resident.saturating_sub(owned);
                self.initial = Reading { resident, anonymous: reading.anonymous.min(resident), ..reading };
                reading.high_water
            }
        };
        // A peak has come and gone since the last reading, and its pages are not forgotten yet.
        if reading.high_water > earlier_high_water.max(reading.resident + SLACK_BYTES) {
            let more = reading.high_water - reading.resident;
            self.consider(Reading {
                resident: reading.high_water,
                anonymous: reading.anonymous + more,
                ..reading
            });
        }
        let surplus = |owned: u64| reading.resident as i64 - owned as i64;
        if surplus(owned) < self.surplus - SLACK_BYTES.max(owned / 64) as i64 {
            self.forget_released_pages(reading.resident);
            self.surplus = surplus(self.owned_bytes());
        }
        self.surplus = self.surplus.max(surplus(self.owned_bytes()));
        self.consider(reading);
        self.last = Some((reading, self.owned_bytes()));
        self.touched_bytes = 0;
    }

    fn consider(&mut self, reading: Reading) {
        let owned = self.owned_bytes();
        // An attach is to show growth, also in a process that has given back more than it has gained.
        let is_peak = if self.origin == Origin::Earlier && owned.abs_diff(self.owned_at_peak) > SLACK_BYTES {
            owned > self.owned_at_peak
        } else {
            reading.resident >= self.peak.resident
        };
        if is_peak {
            (self.peak, self.owned_at_peak) = (reading, owned);
            self.pages.mark_peak();
        }
    }

    fn forget_released_pages(&mut self, resident: u64) {
        const PRESENT: u64 = 1 << 63;
        const FILE_OR_SHARED: u64 = 1 << 61;
        const EXCLUSIVE: u64 = 1 << 56;
        let Ok(pagemap) = File::open(format!("/proc/{}/pagemap", self.pid)) else { return };
        let find = |first_page: u64, is_resident: fn(u64) -> bool| {
            let mut entries = [[0; 8]; CHUNK_PAGES];
            pagemap.read_exact_at(entries.as_flattened_mut(), 8 * first_page).ok()?;
            Some(entries.map(|entry| is_resident(u64::from_ne_bytes(entry))))
        };
        self.pages.retain(|first| find(first, |entry| entry & PRESENT != 0));
        // A page that was only read is the kernel's page of zeros. It looks like one that a forked child shares.
        if self.owned_bytes() > resident + SLACK_BYTES.max(resident / 16) {
            self.pages.retain(|first| find(first, |entry| entry & (FILE_OR_SHARED | EXCLUSIVE) != 0));
        }
    }

    /// The memory as of the last fault. A process that has ended cannot be read once more.
    pub fn estimate(&self) -> Reading {
        let (last, owned_then) = self.last.unwrap_or_default();
        let more = self.owned_bytes().saturating_sub(owned_then);
        Reading { resident: last.resident + more, anonymous: last.anonymous + more, ..last }
    }

    /// Takes note that the process has ended, or has run another program.
    pub fn end(&mut self) {
        // Faults mostly on pages that had an owner show that memory was given back, which the estimate leaves out.
        let has_released = self.last.is_some_and(|(_, owned_then)| {
            self.touched_bytes > 2 * self.owned_bytes().saturating_sub(owned_then) + SLACK_BYTES
        });
        if !has_released {
            self.consider(self.estimate());
        }
    }

    /// The anonymous bytes that it has gained since its origin: at its peak, and last.
    pub fn gained_anonymous_bytes(&self) -> (u64, u64) {
        let gained = |reading: Reading| reading.anonymous.saturating_sub(self.initial.anonymous);
        (gained(self.peak), gained(self.estimate()))
    }

    pub fn at_peak(&mut self) -> Holdings {
        let mut stacks = self.pages.at_peak(self.page_size);
        let owned: u64 = stacks.iter().map(|holding| holding.bytes).sum();
        if owned > self.peak.resident {
            for holding in &mut stacks {
                holding.bytes = portion(holding.bytes, self.peak.resident, owned);
            }
        }
        let rest = self.peak.resident.saturating_sub(owned);
        let initial = self.initial.resident.min(rest);
        let mut unsampled = vec![(Unsampled::NoFault, rest - initial)];
        if self.origin == Origin::Earlier {
            unsampled.push((Unsampled::BeforeRecording, initial));
        }
        Holdings { figure: Figure::ResidentBytes, stacks, unsampled }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    fn reading(resident: u64, high_water: u64) -> Reading {
        Reading { resident: resident * MB, anonymous: resident * MB, high_water: high_water * MB }
    }

    fn megabytes(resident: &mut Resident) -> (Vec<u64>, Vec<(Unsampled, u64)>) {
        let Holdings { mut stacks, unsampled, .. } = resident.at_peak();
        stacks.sort_unstable();
        (
            stacks.iter().map(|it| it.bytes / MB).collect(),
            unsampled.iter().map(|it| (it.0, it.1 / MB)).collect(),
        )
    }

    #[test]
    fn a_peak_between_two_readings_is_found_by_the_high_water_mark() {
        let mut resident = Resident::new(0, Origin::Exec);
        resident.touch(0..10 * MB, SampleId(1));
        resident.update(reading(12, 12));
        resident.touch(100 * MB..150 * MB, SampleId(2));
        resident.update(reading(12, 62));
        assert_eq!(megabytes(&mut resident), (vec![10, 50], vec![(Unsampled::NoFault, 2)]));
    }

    #[test]
    fn addresses_that_are_used_again_just_before_the_end_leave_the_peak_alone() {
        let mut resident = Resident::new(0, Origin::Exec);
        resident.touch(0..60 * MB, SampleId(1));
        resident.update(reading(60, 60));
        resident.touch(30 * MB..61 * MB, SampleId(2));
        resident.end();
        assert_eq!(megabytes(&mut resident).0, [60, 0]);
    }

    #[test]
    fn an_attach_shows_growth_that_stays_below_what_was_there() {
        let mut resident = Resident::new(0, Origin::Earlier);
        resident.update(reading(200, 200));
        resident.update(reading(2, 200));
        resident.touch(0..50 * MB, SampleId(1));
        resident.update(reading(52, 200));
        let unsampled = vec![(Unsampled::NoFault, 0), (Unsampled::BeforeRecording, 2)];
        assert_eq!(megabytes(&mut resident), (vec![50], unsampled));
    }

    #[test]
    fn an_attach_shows_what_was_there_and_a_fork_does_not() {
        for (origin, before) in
            [(Origin::Earlier, Some((Unsampled::BeforeRecording, 70))), (Origin::Fork, None)]
        {
            let mut resident = Resident::new(0, origin);
            resident.update(reading(70, 500));
            resident.touch(0..30 * MB, SampleId(1));
            resident.end();
            let unsampled = [(Unsampled::NoFault, 0)].into_iter().chain(before).collect();
            assert_eq!(megabytes(&mut resident), (vec![30], unsampled));
        }
    }
}
