//! Finds the whole segments of a file, whatever lies between them.

use crate::decode::Decoder;
use crate::{Error, FILE_MAGIC, MAX_SEGMENT, SEGMENT_HEADER, SEGMENT_MAGIC, VERSION, decode};
use calor_profile::{Detail, Profile};
use std::io::Read;

/// A file is read in at most this many parts at once, each of about this many bytes or more.
const MOST_PARTS: usize = 4;
const LEAST_PART: usize = 128 << 10;

/// Reads a whole file. What is missing from it is said in the profile's notes.
pub fn read(input: impl Read) -> Result<Profile, Error> {
    Reader::new(input)?.read_all(Detail::Samples)
}

/// Reads a file a segment at a time.
pub struct Reader {
    version: u32,
    bytes: Vec<u8>,
    progress: Progress,
}

/// How far some bytes have been read, and what was found in them.
#[derive(Default)]
struct Progress {
    position: usize,
    whole_segments: usize,
    skipped_bytes: usize,
}

impl Reader {
    /// Checks that `input` is a profile, and takes in its packed bytes.
    pub fn new(mut input: impl Read) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        input.by_ref().take(FILE_MAGIC.len() as u64 + 4).read_to_end(&mut bytes)?;
        let version = bytes.strip_prefix(FILE_MAGIC).ok_or(Error::NotAProfile)?;
        let version = word(version, 0).ok_or(Error::NothingWhole)?;
        if !(1..=VERSION).contains(&version) {
            return Err(Error::Version(version));
        }
        bytes.clear();
        input.read_to_end(&mut bytes)?;
        Ok(Self { version, bytes, progress: Progress::default() })
    }

    /// The version of the format that the file has.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Adds the next whole segment to `profile`, with its gaps in their own table. False at the end of the file.
    pub fn append_next(&mut self, profile: &mut Profile) -> bool {
        let version = self.version;
        self.progress.next(&self.bytes, |payload| {
            decode::append(payload, profile, &mut Decoder::new(version, Detail::Samples))
        })
    }

    /// Reads the rest of the file, a part on each core, and shows its gaps. What is missing is said in the profile's notes.
    pub fn read_all(mut self, detail: Detail) -> Result<Profile, Error> {
        let parts = split(&self.bytes[self.progress.position..], detail);
        let version = self.version;
        let read_part = move |bytes| read_part(bytes, Decoder::new(version, detail));
        let mut profile = Profile::default();
        std::thread::scope(|scope| {
            // A part that gets no thread of its own is read on this one.
            let spawn = |&part| std::thread::Builder::new().spawn_scoped(scope, move || read_part(part)).ok();
            let threads: Vec<_> = [None].into_iter().chain(parts[1..].iter().map(spawn)).collect();
            for (&bytes, thread) in parts.iter().zip(threads) {
                let joined = thread
                    .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                let (part, progress) = joined.unwrap_or_else(|| read_part(bytes));
                let new_events =
                    part.events.values().filter(|&new| !profile.events.values().any(|known| known == new));
                if progress.whole_segments == 0
                    || profile.events.len() + new_events.count() > decode::MAX_EVENTS
                {
                    self.progress.skipped_bytes += bytes.len();
                    continue;
                } else if self.progress.whole_segments == 0 {
                    profile = part;
                } else {
                    profile.absorb(&part);
                    profile.account.add(&part.account);
                    profile.run = part.run;
                }
                self.progress.whole_segments += progress.whole_segments;
                self.progress.skipped_bytes += progress.skipped_bytes;
            }
        });
        if let Some(damage) = self.finish()? {
            profile.account.damaged = true;
            profile.account.notes.insert(0, damage.into());
        }
        if !profile.run.finished {
            let note = "The recording was not finished: the recorder was killed or is still running, the disk \
                        was full, or this copy is cut short. Everything up to that point is shown.";
            profile.account.notes.insert(0, note.into());
        }
        profile.show_gaps(detail);
        let total = profile.samples.iter().try_fold(0u64, |total, sample| total.checked_add(sample.weight));
        total.map(|_| profile).ok_or(Error::Overflow)
    }

    /// A sentence about the damage that was passed over, if there was any.
    pub fn finish(self) -> Result<Option<String>, Error> {
        if self.progress.whole_segments == 0 {
            return Err(Error::NothingWhole);
        }
        Ok((self.progress.skipped_bytes > 0).then(|| {
            format!(
                "{} of the file's {} bytes are damaged, cut short or over the limit of {} MB a segment. \
                 The samples in them are missing.",
                self.progress.skipped_bytes,
                self.bytes.len(),
                MAX_SEGMENT >> 20
            )
        }))
    }
}

impl Progress {
    /// Goes past the next segment that is intact and that `take` accepts. False at the end of `bytes`.
    fn next(&mut self, bytes: &[u8], mut take: impl FnMut(&[u8]) -> Option<()>) -> bool {
        while self.position < bytes.len() {
            let rest = &bytes[self.position..];
            let packed = packed(rest);
            let length = packed.map_or_else(|| next_header(rest), |packed| SEGMENT_HEADER + packed.len());
            self.position += length;
            if packed.and_then(unpack).and_then(|payload| take(&payload)).is_some() {
                self.whole_segments += 1;
                return true;
            }
            self.skipped_bytes += length;
        }
        false
    }
}

/// Cuts `bytes` at segment headers. With every address kept, joining the parts costs what reading them apart
/// has saved, so there is then only one.
fn split(mut bytes: &[u8], detail: Detail) -> Vec<&[u8]> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_PARTS);
    let count = if detail == Detail::Functions { cores.min(bytes.len() / LEAST_PART) } else { 1 };
    let mut parts = Vec::new();
    for left in (2..=count).rev() {
        let aim = bytes.len() / left;
        let (part, rest) =
            bytes.split_at(if bytes.is_empty() { 0 } else { aim + next_header(&bytes[aim..]) });
        parts.push(part);
        bytes = rest;
    }
    parts.push(bytes);
    parts
}

fn read_part(bytes: &[u8], mut decoder: Decoder) -> (Profile, Progress) {
    let (mut profile, mut progress) = (Profile::default(), Progress::default());
    while progress.next(bytes, |payload| decode::append(payload, &mut profile, &mut decoder)) {}
    profile.samples.extend(decoder.totals.into_rows());
    (profile, progress)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn starts_with_header(bytes: &[u8]) -> bool {
    bytes.starts_with(SEGMENT_MAGIC)
        && word(bytes, 16).is_some_and(|sum| sum == crc32fast::hash(&bytes[..16]))
}

/// The distance to the next intact segment header after this byte, or to the end.
fn next_header(bytes: &[u8]) -> usize {
    let mut candidates = memchr::memmem::find_iter(&bytes[1..], SEGMENT_MAGIC).map(|at| at + 1);
    candidates.find(|&at| starts_with_header(&bytes[at..])).unwrap_or(bytes.len())
}

/// The payload of the segment that `bytes` start with, if it is intact. It must end before the next
/// header, which also keeps a file of overlapping false segments from being summed over and over.
fn packed(bytes: &[u8]) -> Option<&[u8]> {
    let segment = starts_with_header(bytes).then(|| &bytes[..next_header(bytes)])?;
    let payload = segment.get(SEGMENT_HEADER..)?.get(..word(segment, 8)? as usize)?;
    (crc32fast::hash(payload) == word(segment, 12)?).then_some(payload)
}

fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let mut payload = Vec::new();
    let decoder = zstd::Decoder::with_buffer(packed).ok()?;
    decoder.take(MAX_SEGMENT as u64 + 1).read_to_end(&mut payload).ok()?;
    (payload.len() <= MAX_SEGMENT).then_some(payload)
}
