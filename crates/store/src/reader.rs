//! Finds the whole segments of a file, whatever lies between them.

use crate::{Error, FILE_MAGIC, MAX_SEGMENT, SEGMENT_HEADER, SEGMENT_MAGIC, VERSION, decode};
use calor_profile::Profile;
use std::io::Read;

/// Reads a whole file. What is missing from it is said in the profile's notes.
pub fn read(input: impl Read) -> Result<Profile, Error> {
    let mut reader = Reader::new(input)?;
    let mut profile = Profile::default();
    while reader.append_next(&mut profile) {}
    if let Some(damage) = reader.finish()? {
        profile.account.notes.insert(0, damage);
    }
    if !profile.run.finished {
        let note = "The recording was not finished: the recorder was killed or is still running, the disk \
                    was full, or this copy is cut short. Everything up to that point is shown.";
        profile.account.notes.insert(0, note.into());
    }
    let total = profile.samples.iter().try_fold(0u64, |total, sample| total.checked_add(sample.weight));
    total.map(|_| profile).ok_or(Error::Overflow)
}

/// Reads a file a segment at a time.
pub struct Reader {
    bytes: Vec<u8>,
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
        match word(version, 0).ok_or(Error::NothingWhole)? {
            VERSION => bytes.clear(),
            other => return Err(Error::Version(other)),
        }
        input.read_to_end(&mut bytes)?;
        Ok(Self { bytes, position: 0, whole_segments: 0, skipped_bytes: 0 })
    }

    /// Adds the next whole segment to `profile`. False at the end of the file.
    pub fn append_next(&mut self, profile: &mut Profile) -> bool {
        while self.position < self.bytes.len() {
            let rest = &self.bytes[self.position..];
            let length = match packed(rest) {
                Some(packed) => {
                    if unpack(packed).and_then(|payload| decode::append(&payload, profile)).is_some() {
                        self.position += SEGMENT_HEADER + packed.len();
                        self.whole_segments += 1;
                        return true;
                    }
                    SEGMENT_HEADER + packed.len()
                }
                None => next_header(rest),
            };
            self.position += length;
            self.skipped_bytes += length;
        }
        false
    }

    /// A sentence about the damage that was passed over, if there was any.
    pub fn finish(self) -> Result<Option<String>, Error> {
        if self.whole_segments == 0 {
            return Err(Error::NothingWhole);
        }
        Ok((self.skipped_bytes > 0).then(|| {
            format!(
                "{} of the file's {} bytes are damaged, cut short or over the limit of {} MB a segment. \
                 The samples in them are missing.",
                self.skipped_bytes,
                self.bytes.len(),
                MAX_SEGMENT >> 20
            )
        }))
    }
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
