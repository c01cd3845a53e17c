//! What a compiled method knows of the source of its instructions.
//!
//! A *scope* is a method, a bytecode in it, and the scope that it is inlined in. The compilers keep one for each call
//! and each safepoint. Only under `-XX:+DebugNonSafepoints` do they keep one for the instructions in between.

use super::layout::{CompiledLayout, DebugLayout, MetadataLayout};
use super::read::{self, Numbers};
use crate::LiveMemory;
use std::ops::Range;

/// HotSpot inlines less deeply than this, even through method handles.
const MAX_DEPTH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    /// The address of its `Method`.
    pub method: u64,
    /// The index of the bytecode, if it is known.
    pub index: Option<u32>,
}

#[derive(Default)]
pub(super) struct Scopes {
    /// In order, each offset in the code that has a scope, and where that is in `encoded`.
    pub pcs: Vec<(u32, u32)>,
    /// In order, those of the offsets at which the thread can be stopped.
    pub safepoints: Vec<u32>,
    pub encoded: Vec<u8>,
    /// The scopes give their methods by number, from 1.
    pub metadata: Vec<u64>,
    pub number_excess: u8,
}

impl Scopes {
    /// `blob` and `code_end` are addresses, and `header` is the `nmethod` at the start of the blob.
    pub fn read(
        layout: &CompiledLayout,
        number_excess: u8,
        blob: Range<u64>,
        code_end: u64,
        header: &[u8],
        memory: &dyn LiveMemory,
    ) -> Option<Self> {
        let at = |base: u64, field: &read::Field| base.checked_add(field.of(header)?);
        let (metadata, scopes, pcs) = match &layout.debug {
            DebugLayout::InBlob { metadata, scopes, pcs, pcs_end } => {
                let (scopes, pcs) = (scopes.of(header)?, at(blob.start, pcs)?);
                (at(blob.start, metadata)?..scopes, scopes..pcs, pcs..at(blob.start, pcs_end)?)
            }
            DebugLayout::Apart { data, data_size, pcs, scopes, metadata } => {
                let metadata = match metadata {
                    MetadataLayout::AfterCode(offset) => at(code_end, offset)?..blob.end,
                    MetadataLayout::Apart { data, data_size, relocations_size } => {
                        at(data.of(header)?, relocations_size)?..at(data.of(header)?, data_size)?
                    }
                };
                let data = data.of(header)?;
                (metadata, at(data, scopes)?..at(data, data_size)?, at(data, pcs)?..at(data, scopes)?)
            }
        };
        let pcs = read::range(memory, pcs)?;
        let pcs = pcs.chunks_exact(layout.pc_desc_bytes).filter_map(|desc| {
            Some((layout.pc_desc_pc.of(desc)? as u32, layout.pc_desc_scope.of(desc)? as u32))
        });
        Some(Self {
            // Those without a scope only mark the two ends.
            pcs: pcs.filter(|&(_, scope)| scope != 0).collect(),
            safepoints: read_safepoints(layout, header, memory)?,
            encoded: read::range(memory, scopes)?,
            metadata: read::range(memory, metadata)?
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
                .collect(),
            number_excess,
        })
    }

    pub fn bytes(&self) -> usize {
        self.encoded.len() + 4 * self.safepoints.len() + 8 * (self.pcs.len() + self.metadata.len())
    }

    pub fn is_safepoint(&self, offset: u32) -> bool {
        self.safepoints.binary_search(&offset).is_ok()
    }

    /// Whether the instructions between safepoints have scopes. The option can change while the machine runs, and
    /// some agents imply it, so only the method itself can tell.
    pub fn describes_all(&self) -> bool {
        self.pcs.len() > self.safepoints.len()
    }

    /// The scope of the first pc from `offset` on, from the outside in. A pc describes the instructions before it.
    pub fn from(&self, offset: u32) -> Vec<Scope> {
        self.chain(self.pcs.partition_point(|&(pc, _)| pc < offset)).unwrap_or_default()
    }

    fn chain(&self, pc: usize) -> Option<Vec<Scope>> {
        let (mut chain, mut position) = (Vec::new(), self.pcs.get(pc)?.1);
        while position != 0 && chain.len() < MAX_DEPTH {
            let mut numbers =
                Numbers { bytes: self.encoded.get(position as usize..)?, excess: self.number_excess };
            position = numbers.unsigned()?;
            let method = *self.metadata.get(numbers.unsigned()?.checked_sub(1)? as usize)?;
            // 0 stands for the method's entry, before its first bytecode.
            chain.push(Scope { method, index: Some(numbers.unsigned()?.saturating_sub(1)) });
        }
        chain.reverse();
        (position == 0).then_some(chain)
    }
}

/// Each safepoint has a map of the frame's references for the collector.
fn read_safepoints(layout: &CompiledLayout, header: &[u8], memory: &dyn LiveMemory) -> Option<Vec<u32>> {
    let set = layout.oop_maps.of(header)?;
    if set == 0 {
        return Some(Vec::new());
    }
    let len = layout.oop_map_count.at(set, memory)? * layout.oop_map_pair_bytes;
    let pairs = read::bytes(memory, set.wrapping_add(layout.oop_map_set_bytes), len)?;
    let pairs = pairs.chunks_exact(layout.oop_map_pair_bytes as usize);
    let mut offsets: Vec<_> =
        pairs.map(|pair| Some(layout.oop_map_pc.of(pair)? as u32)).collect::<Option<_>>()?;
    offsets.sort_unstable();
    Some(offsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTER: u64 = 0x100;
    const FIRST: u64 = 0x200;
    const SECOND: u64 = 0x300;

    /// `OUTER` calls `FIRST` at bytecode 3 and `SECOND` at 9. Both are inlined, and the first makes two calls.
    fn scopes() -> Scopes {
        Scopes {
            pcs: vec![(10, 4), (20, 7), (30, 13)],
            safepoints: vec![10, 20, 30],
            encoded: [&[0][..], &[0, 1, 4], &[1, 2, 1], &[1, 2, 6], &[0, 1, 10], &[10, 3, 3]].concat(),
            metadata: vec![OUTER, FIRST, SECOND],
            number_excess: 0,
        }
    }

    fn pairs(chain: Vec<Scope>) -> Vec<(u64, Option<u32>)> {
        chain.into_iter().map(|it| (it.method, it.index)).collect()
    }

    #[test]
    fn a_pc_has_the_scope_that_ends_at_it_or_next_after_it() {
        assert_eq!(pairs(scopes().from(30)), [(OUTER, Some(9)), (SECOND, Some(2))]);
        assert_eq!(pairs(scopes().from(15)), [(OUTER, Some(3)), (FIRST, Some(5))]);
        assert!(scopes().from(31).is_empty());
    }

    #[test]
    fn a_scope_that_is_inlined_in_itself_gives_nothing() {
        assert!(Scopes { pcs: vec![(10, 1)], encoded: vec![0, 1, 1, 1], ..scopes() }.from(10).is_empty());
    }
}
