//! Reads a file by its totals, by its index, or by scanning its segments.

use crate::block::{Block, BlockKind, Blocks};
use crate::decode::decode_block;
use crate::index::Index;
use crate::parallel::map_in_order;
use crate::sum::{self, Sum};
use crate::warning::{Damage, StoreWarning};
use crate::{Error, FILE_HEADER_SIZE, FILE_MAGIC, MAX_EVENTS, VERSION};
use bytes::Bytes;
use calor_profile::{Detail, Event, Profile};
use std::collections::{HashSet, VecDeque};
use std::io::Read;
use std::ops::Range;

/// Up to this many blocks of totals are laid side by side, which is quickest. More are merged, which saves memory.
const MAX_UNMERGED_TOTALS: usize = 8;

/// Reads a whole file. What is missing from it is said in the profile's notes.
pub fn read(input: impl Read) -> Result<Profile, Error> {
    Reader::new(input)?.read_all(Detail::Samples)
}

/// A file whose checksums have all been checked, and whose segments have yet to be decoded.
#[derive(Clone)]
pub struct Reader {
    version: u32,
    /// Without the file's header.
    size: usize,
    blocks: Blocks,
    unread: VecDeque<Block>,
    whole_segments: usize,
    events: HashSet<Event>,
}

fn version_in(header: &[u8]) -> Result<u32, Error> {
    let rest = header.strip_prefix(FILE_MAGIC).ok_or(Error::NotAProfile)?;
    let version = u32::from_le_bytes(*rest.first_chunk().ok_or(Error::NothingWhole)?);
    if (1..=VERSION).contains(&version) { Ok(version) } else { Err(Error::Version(version)) }
}

impl Reader {
    /// Checks that `input` is a profile, and takes in its packed bytes.
    pub fn new(mut input: impl Read) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        input.by_ref().take(FILE_HEADER_SIZE as u64).read_to_end(&mut bytes)?;
        version_in(&bytes)?;
        input.read_to_end(&mut bytes)?;
        Self::from_bytes(bytes.into())
    }

    /// The same, for a file that is in memory or mapped.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        let version = version_in(&bytes)?;
        let blocks = Blocks::find(bytes.slice(FILE_HEADER_SIZE..));
        let unread = blocks.of_kind(BlockKind::Segment).into();
        let size = bytes.len() - FILE_HEADER_SIZE;
        Ok(Self { version, size, blocks, unread, whole_segments: 0, events: HashSet::new() })
    }

    /// The version of the format that the file has.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Whether the file has an intact index, and so is just as its writer finished it.
    pub fn has_index(&self) -> bool {
        self.index().is_some()
    }

    /// The index says nothing of the rest of a file once a segment has been taken from it.
    fn index(&self) -> Option<Index> {
        if self.whole_segments > 0 { None } else { Index::of(&self.blocks) }
    }

    /// Adds the next whole segment to `profile`, with its gaps in their own table. False at the end of the file.
    pub fn append_next(&mut self, profile: &mut Profile) -> bool {
        while let Some(block) = self.unread.pop_front() {
            if let Some(segment) = self.admit(&block, decode_block(&block, self.version, Detail::Samples)) {
                sum::append(profile, segment, Profile::absorb);
                return true;
            }
        }
        false
    }

    /// Reads the rest of the file, and shows its gaps. What is missing is said in the profile's notes.
    pub fn read_all(mut self, detail: Detail) -> Result<Profile, Error> {
        if detail == Detail::Summary
            && let Some(totals) = self.totals()
        {
            return complete(totals, None, detail);
        }
        let mut sum = Sum::new(detail);
        self.scan(detail, |segment| sum.add(segment));
        complete(sum.into_profile(), self.finish()?, detail)
    }

    /// The stored totals of each function, if the file has them and is intact. A row whose innermost frame is
    /// [`Synthetic::Callees`](calor_profile::Synthetic::Callees) holds the weight of all that its caller called. The
    /// other rows are the samples, cut down to their innermost function, and the gaps.
    pub fn read_flat(&self) -> Option<Profile> {
        let index = self.index()?;
        let block = self.blocks.intact.iter().find(|block| block.kind == BlockKind::Functions)?;
        let flat = decode_block(block, self.version, Detail::Samples)?;
        if flat.events != index.outline.events || flat.events.len() > MAX_EVENTS {
            return None;
        }
        complete(flat, None, Detail::Summary).ok()
    }

    /// Reads each sample of at least the segments that reach into `range`, which is in nanoseconds from the start
    /// of the run. [`Account::unread`](calor_profile::Account::unread) has the totals of the others.
    pub fn read_range(mut self, range: Range<u64>) -> Result<Profile, Error> {
        let Some(index) = self.index() else { return self.read_all(Detail::Samples) };
        let unread = index.unread(&range).ok_or(Error::Overflow)?;
        let Profile { run, mut account, events, processes, .. } = index.outline;
        let mut entries = index.segments.iter();
        self.unread.retain(|_| entries.next().is_some_and(|entry| entry.may_reach(&range, run.start_ns)));

        let mut profile = Profile { events, ..Profile::default() };
        self.scan(Detail::Samples, |segment| profile.absorb(&segment));
        account.unread = unread;
        // The last segment of a file with an index has no provisional rows, and only its own would count.
        let profile = Profile { run, account, processes, provisional: Vec::new(), ..profile };
        complete(profile, self.damage(), Detail::Samples)
    }

    /// Hands over the whole segments that are left, one at a time, each with its samples and with its gaps shown.
    /// Damage and the file's account are for [`read_all`](Self::read_all) to tell.
    pub fn for_each_segment(mut self, mut visit: impl FnMut(Profile)) {
        let mut deliver = |mut segment: Profile| {
            segment.show_gaps(Detail::Samples);
            if total_weight(&segment).is_some() {
                visit(segment);
            }
        };
        // Each is held back until it is clear whether it is the last, whose provisional rows count.
        let mut last: Option<Profile> = None;
        self.scan(Detail::Samples, |segment| {
            if let Some(earlier) = last.replace(segment) {
                deliver(Profile { provisional: Vec::new(), ..earlier });
            }
        });
        if let Some(last) = last {
            deliver(last);
        }
    }

    /// The damage that was passed over, if there was any. It is an error if no segment was whole.
    pub fn finish(self) -> Result<Option<Damage>, Error> {
        if self.whole_segments == 0 { Err(Error::NothingWhole) } else { Ok(self.damage()) }
    }

    fn damage(&self) -> Option<Damage> {
        if self.blocks.skipped_bytes > 0 {
            Some(Damage::Segments { skipped_bytes: self.blocks.skipped_bytes, size: self.size })
        } else if self.blocks.skipped_trailer_bytes > 0 {
            Some(Damage::Index)
        } else {
            None
        }
    }

    /// The stored totals, if the index vouches for them and they can be read.
    fn totals(&self) -> Option<Profile> {
        let index = self.index().filter(|index| index.has_totals)?;
        let blocks = self.blocks.of_kind(BlockKind::Totals);
        // Their rows are totals already, so each is taken as it is.
        let decode = |block: &Block| decode_block(block, self.version, Detail::Samples);
        let (mut sum, mut joined, mut whole_blocks) = (Sum::new(Detail::Summary), Profile::default(), 0);
        let merges = blocks.len() > MAX_UNMERGED_TOTALS;
        map_in_order(&blocks, decode, |_, decoded| {
            let Some(totals) = decoded else { return };
            if merges {
                sum.add(totals);
            } else {
                sum::append(&mut joined, totals, Profile::absorb_without_merging_stacks);
            }
            whole_blocks += 1;
        });
        if blocks.is_empty() || whole_blocks < blocks.len() {
            return None;
        }
        let totals = if merges { sum.into_profile() } else { joined };
        (totals.events == index.outline.events && totals.events.len() <= MAX_EVENTS).then_some(totals)
    }

    /// Decodes the unread segments in parallel, and visits the whole ones in their order.
    fn scan(&mut self, detail: Detail, mut visit: impl FnMut(Profile)) {
        let (blocks, version) = (Vec::from(std::mem::take(&mut self.unread)), self.version);
        let decode = |block: &Block| decode_block(block, version, detail);
        map_in_order(&blocks, decode, |block, decoded| {
            if let Some(segment) = self.admit(block, decoded) {
                visit(segment);
            }
        });
    }

    /// Counts a segment as whole or as damaged, and returns it if it is whole.
    fn admit(&mut self, block: &Block, decoded: Option<Profile>) -> Option<Profile> {
        let fits = |segment: &Profile| {
            let new_events = segment.events.values().filter(|event| !self.events.contains(event));
            self.events.len() + new_events.count() <= MAX_EVENTS
        };
        let Some(segment) = decoded.filter(fits) else {
            self.blocks.skipped_bytes += block.bytes.len();
            return None;
        };
        self.events.extend(segment.events.values().cloned());
        self.whole_segments += 1;
        Some(segment)
    }
}

/// `None` if that is more than 64 bits hold.
fn total_weight(profile: &Profile) -> Option<u64> {
    let unread = profile.account.unread.iter().map(|unread| unread.weight);
    profile.samples.iter().map(|sample| sample.weight).chain(unread).try_fold(0, u64::checked_add)
}

/// Makes the sum of a file's segments ready for use.
fn complete(mut profile: Profile, damage: Option<Damage>, detail: Detail) -> Result<Profile, Error> {
    if let Some(damage) = damage {
        damage.add_to(&mut profile.account);
    }
    if !profile.run.finished {
        profile.account.notes.insert(0, StoreWarning::Unfinished.into());
    }
    profile.show_gaps(detail);
    total_weight(&profile).ok_or(Error::Overflow)?;
    Ok(profile)
}
