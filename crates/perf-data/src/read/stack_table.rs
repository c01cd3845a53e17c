//! The call chains that hiperf's `--dedup_stack` moves out of the samples.

use crate::features::Features;
use crate::format::{Cursor, feature};
use rustc_hash::FxHashMap;

/// hiperf unwinds 256 frames at most.
const MAX_CHAIN: u64 = 1024;
const INDEX: u64 = (1 << 23) - 1;

/// By process and index: 40 bits of an address, 23 of the next index, and one that says it is the kernel's.
pub(crate) struct StackTable(pub FxHashMap<(u32, u32), u64>);

impl StackTable {
    pub fn new(features: &Features) -> Option<Self> {
        let table = |fields: &mut Cursor<'_>| {
            let (pid, _size) = (fields.u32()?, fields.u32()?);
            fields.list(|node| Some(((pid, node.u32()?), node.u64()?)))
        };
        Some(Self(features.get(feature::HIPERF_STACKS)?.list(table)?.concat().into_iter().collect()))
    }

    /// The chain of a sample that has none of its own, by the word at the end of its record.
    pub fn chain(&self, pid: u32, record: &[u8]) -> Vec<u8> {
        let key = record.last_chunk().copied().map_or(0, u64::from_le_bytes);
        let node =
            |index: u64| self.0.get(&(pid, (index & INDEX) as u32)).copied().filter(|_| index & INDEX != 0);
        let nodes = std::iter::successors(node(key), |value| node(value >> 40))
            .take((key >> 23).min(MAX_CHAIN) as usize);
        let address = |value: u64| value & ((1 << 40) - 1) | if value >> 63 == 1 { !0 << 40 } else { 0 };
        nodes.map(address).flat_map(u64::to_le_bytes).collect()
    }
}
