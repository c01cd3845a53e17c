//! Reads what the BPF program has copied, and finds the copy that belongs to a sample.

use super::program::Program;
use calor_perf_event::{
    Attributes, Code, Modifiers, PerfEvent, PerfRecord, PerfRing, Purpose, Rate, Sampling, Start, Subject,
};
use calor_resolve::MemoryRegion;
use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;

const MIN_RING: usize = 256 << 10;

/// The most bytes for one CPU's ring, and for all together.
#[derive(Clone, Copy)]
pub(super) struct RingLimits {
    pub each: usize,
    pub all: usize,
    /// How many of the largest copies a ring is to hold.
    pub copies: usize,
}

/// `struct header` of `copy.c`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    began: u64,
    pub took_ns: u64,
    sp: u64,
    pc: u64,
    pub one_in: u32,
    pub python_state: u64,
    is_last: bool,
}

/// The memory that was copied at one sample.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct MemoryCopy {
    pub header: Header,
    pub regions: Vec<MemoryRegion>,
}

impl MemoryCopy {
    /// Takes in a record. Those of an earlier sample, whose last was lost, are dropped.
    fn add(&mut self, header: Header, mut regions: &[u8]) {
        if header.began != self.header.began {
            self.regions.clear();
        }
        self.header = header;
        while let Some(([start, len], rest)) = words(regions)
            && let Some(bytes) = rest.get(..len as usize)
        {
            match self.regions.last_mut() {
                Some(last) if last.start + last.bytes.len() as u64 == start => last.bytes.extend(bytes),
                _ => self.regions.push(MemoryRegion { start, bytes: bytes.into() }),
            }
            regions = rest.get(bytes.len().next_multiple_of(8)..).unwrap_or_default();
        }
    }
}

fn words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (first, rest) = bytes.split_at_checked(8 * N)?;
    Some((first.as_chunks().0.first_chunk()?.map(u64::from_ne_bytes), rest))
}

/// A record's header, and its regions.
fn parse(record: &[u8]) -> Option<(Header, &[u8])> {
    let ([began, took_ns, sp, pc, one_in, python_state, is_last, used], rest) = words(record)?;
    let header =
        Header { began, took_ns, sp, pc, one_in: one_in as u32, python_state, is_last: is_last != 0 };
    Some((header, rest.get(..used as usize)?))
}

/// A sample, as far as its copy is known by it.
#[derive(Clone, Copy)]
pub(super) struct Instant {
    pub cpu: u32,
    pub tid: u32,
    pub time: u64,
    pub sp: u64,
    pub pc: u64,
}

struct CopyRing {
    event: PerfEvent,
    ring: PerfRing,
    /// Whether records have been dropped just before the next.
    lost_before_next: bool,
}

/// A ring for each CPU.
pub(super) struct CopyRings {
    rings: HashMap<u32, CopyRing>,
    max_bytes: u64,
}

impl CopyRings {
    /// Opens the largest rings that fit the limit on locked memory.
    pub fn open(cpus: &[u32], clock: i32, limits: RingLimits) -> io::Result<Self> {
        let mut ring_bytes = 1 << (limits.all / cpus.len()).clamp(MIN_RING, limits.each).ilog2();
        loop {
            let rings = cpus.iter().map(|&cpu| Ok((cpu, open_ring(cpu, clock, ring_bytes)?)));
            match rings.collect::<io::Result<_>>() {
                Ok(rings) => return Ok(Self { rings, max_bytes: (ring_bytes / limits.copies) as u64 }),
                Err(_) if ring_bytes > MIN_RING => ring_bytes /= 2,
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Has the program write to these rings from now on.
    pub fn install(&self, program: &Program) -> io::Result<()> {
        self.rings.iter().try_for_each(|(&cpu, it)| program.rings.set_descriptor(cpu, it.event.as_fd()))
    }

    /// The most that one sample may copy.
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// The copy that was made in the sample's own interrupt, if there is one. Samples must come in order.
    ///
    /// The kernel takes a sample's time just before the program runs, and before Linux 6.3 just after. `slack_ns` allows
    /// for that, and is well under a period.
    pub fn take(&mut self, sample: Instant, slack_ns: u64) -> Option<MemoryCopy> {
        let CopyRing { event, ring, lost_before_next } = self.rings.get_mut(&sample.cpu)?;
        let mut copy = MemoryCopy::default();
        // A full ring may have dropped any of a copy's records. A stop with a part of the stack would only be cut.
        let mut may_lack_records = std::mem::take(lost_before_next);
        ring.refresh();
        while let Some(bytes) = ring.peek() {
            let (mut is_found, decoded) = (false, event.layout().decode(bytes));
            may_lack_records |= matches!(decoded, Ok(PerfRecord::Lost(_)));
            if let Ok(PerfRecord::Sample(record)) = decoded
                && let Some((header, regions)) = parse(&record.fields)
            {
                if record.time.saturating_sub(header.took_ns) > sample.time + slack_ns {
                    *lost_before_next = may_lack_records;
                    return None;
                }
                if (record.task.tid, header.sp, header.pc) == (sample.tid, sample.sp, sample.pc) {
                    copy.add(header, regions);
                    is_found = header.is_last && record.time + slack_ns >= sample.time;
                }
            }
            ring.advance();
            if is_found {
                return (!may_lack_records).then_some(copy);
            }
        }
        None
    }
}

fn open_ring(cpu: u32, clock: i32, bytes: usize) -> io::Result<CopyRing> {
    let sampling = Sampling {
        rate: Rate::Period(1),
        kernel_chain: false,
        user_chain: false,
        registers: 0,
        stack_bytes: 0,
        fields: true,
        branches: 0,
    };
    let attributes = Attributes {
        purpose: Purpose::Samples(sampling),
        start: Start::Now,
        clock,
        // No one waits for these rings.
        wake_at_bytes: bytes as u32,
        ..Attributes::new(Code::BPF_OUTPUT, Modifiers::default())
    };
    let event = PerfEvent::open(&attributes, Subject::Everyone, Some(cpu), None)?;
    let ring = PerfRing::map(&event, bytes)?;
    Ok(CopyRing { event, ring, lost_before_next: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(began: u64, regions: &[(u64, &[u8])]) -> Vec<u8> {
        let mut body = Vec::new();
        for &(start, bytes) in regions {
            body.extend([start, bytes.len() as u64].map(u64::to_ne_bytes).concat());
            body.extend(bytes);
            body.resize(body.len().next_multiple_of(8), 0xff);
        }
        [[began, 0, 0, 0, 1, 0, 0, body.len() as u64].map(u64::to_ne_bytes).concat(), body, vec![0; 4]]
            .concat()
    }

    #[test]
    fn neighbouring_regions_are_joined_and_never_with_those_of_another_sample() {
        let mut copy = MemoryCopy::default();
        for record in
            [record(1, &[(97, b"old")]), record(2, &[(100, b"abc")]), record(2, &[(103, b"d"), (200, b"e")])]
        {
            let (header, regions) = parse(&record).unwrap();
            copy.add(header, regions);
        }
        let regions: Vec<_> = copy.regions.iter().map(|it| (it.start, &it.bytes[..])).collect();
        assert_eq!(regions, [(100, &b"abcd"[..]), (200, b"e")]);
    }
}
