//! Finds positions in Node 24's Maglev code, which has no table of them.
//!
//! Such code ends in *exits*, through which it falls back to the interpreter, and V8 notes a position for each. Every
//! call has an exit, whose position is that of the call. Every check branches to one, whose position is in the right
//! function but may be some statements early. Maglev keeps an inlined function's code together. So what lies between
//! two checks or calls in one inlined function is in that function too.

use super::positions::{Position, Positions, take_number};
use calor_frames::branches;
use calor_unwind::Arch;
use rustc_hash::FxHashMap;

/// The kinds of entry in the relocation table that have data. An entry's first byte has this tag if it names a kind.
const NAMES_KIND: u8 = 3;
const CONSTANT_POOL: u8 = 15;
const SCRIPT_OFFSET: u8 = 17;
const INLINING: u8 = 18;
const REASON: u8 = 19;
const NODE: u8 = 21;
const LONG_DISTANCE: u8 = 22;

/// The parts of one piece of code.
pub(super) struct MaglevCode<'a> {
    pub arch: Arch,
    pub instructions: &'a [u8],
    /// What follows the instructions. It begins with the table of calls.
    pub metadata: &'a [u8],
    pub relocations: &'a [u8],
}

/// A check or a call.
struct Anchor {
    start: u32,
    end: u32,
    /// Whether it is in one run of instructions with the anchor before. Slow paths lie apart from their function.
    follows: bool,
    position: Position,
}

impl MaglevCode<'_> {
    /// `caller_of` gives the position of an inlined call.
    pub fn positions(&self, caller_of: impl Fn(usize) -> Option<Position>) -> Option<Positions> {
        let mut positions = Vec::new();
        let mut previous: Option<Anchor> = None;
        for anchor in self.anchors()? {
            if let Some(previous) = previous {
                let between = if anchor.follows {
                    common_inlining(previous.position.inlining(), anchor.position.inlining(), &caller_of)?
                } else {
                    None
                };
                positions.push((previous.end, Position::new(None, between)));
            }
            positions.push((anchor.start, anchor.position));
            previous = Some(anchor);
        }
        positions.extend(previous.map(|last| (last.end, Position::UNKNOWN)));
        Some(positions)
    }

    /// In the order of the code.
    fn anchors(&self) -> Option<Vec<Anchor>> {
        let exits = exits(self.relocations)?;
        let body = self.instructions.get(..*exits.keys().min()? as usize)?;
        let branches = branches(self.arch, body);
        // Each comes with its run of instructions, where that is certain.
        let mut found = Vec::new();
        for branch in &branches {
            if let Some(exit) = u32::try_from(branch.target).ok().and_then(|target| exits.get(&target)) {
                let position = Position::new(None, exit.inlining());
                found.push((branch.start as u32, branch.end as u32, Some(branch.run), position));
            }
        }
        for (end, exit) in calls(self.metadata)? {
            let next = branches.partition_point(|branch| branch.start < end.into());
            let run = branches.get(next).map(|branch| branch.run).filter(|&run| run < end.into());
            found.push((end.checked_sub(1)?, end, run, *exits.get(&exit)?));
        }
        found.sort_unstable_by_key(|&(start, ..)| start);
        let mut last_run = None;
        let anchor = |(start, end, run, position): (_, _, Option<u64>, _)| {
            let follows = std::mem::replace(&mut last_run, run) == run && run.is_some();
            Anchor { start, end, follows, position }
        };
        Some(found.into_iter().map(anchor).collect())
    }
}

/// The innermost inlined call that both are in. A call has a higher index than the one that it is inlined in.
fn common_inlining(
    mut first: Option<usize>,
    mut second: Option<usize>,
    caller_of: impl Fn(usize) -> Option<Position>,
) -> Option<Option<usize>> {
    while first != second {
        let inner = first.max(second);
        (first, second) = (first.min(second), caller_of(inner?)?.inlining());
        if second >= inner {
            return None;
        }
    }
    Some(first)
}

/// The position of each exit, by its offset in the code. The table is written from its end.
fn exits(relocations: &[u8]) -> Option<FxHashMap<u32, Position>> {
    let reversed: Vec<_> = relocations.iter().rev().copied().collect();
    let (mut table, mut exits) = (&reversed[..], FxHashMap::default());
    let (mut in_code, mut in_script) = (0_u32, None);
    while let Some(&first) = table.split_off_first() {
        let (tag, kind) = (first & 3, first >> 2);
        let distance = match (tag, kind) {
            (NAMES_KIND, LONG_DISTANCE) => u32::try_from(take_number(&mut table)?).ok()?.checked_mul(64)?,
            (NAMES_KIND, _) => u32::from(*table.split_off_first()?),
            _ => u32::from(kind),
        };
        in_code = in_code.checked_add(distance)?;
        match (tag, kind) {
            (NAMES_KIND, REASON) => table = table.get(1..)?,
            (NAMES_KIND, CONSTANT_POOL..=NODE) => {
                let value = take_integer(&mut table, 4)? as i32;
                if kind == SCRIPT_OFFSET {
                    in_script = value.try_into().ok();
                } else if kind == INLINING {
                    exits.insert(in_code, Position::new(in_script.take(), value.try_into().ok()));
                }
            }
            _ => {}
        }
    }
    Some(exits)
}

/// The return address and the exit of each call that has one, as offsets in the code.
fn calls(mut table: &[u8]) -> Option<Vec<(u32, u32)>> {
    let [_, count, widths, _] = [(); 4].map(|()| take_integer(&mut table, 4));
    let (count, widths, mut calls) = (count?, widths? as usize, Vec::new());
    let [registers_width, offset_width, index_width] = [1, 4, 7].map(|shift| widths >> shift & 7);
    if widths & 1 == 0 {
        return Some(calls);
    }
    for _ in 0..count {
        let end = take_integer(&mut table, offset_width)?;
        table = table.get(index_width..)?;
        let exit = take_integer(&mut table, offset_width)?.checked_sub(1);
        calls.extend(exit.map(|exit| (end, exit)));
        table = table.get(1 + registers_width..)?;
    }
    Some(calls)
}

fn take_integer(bytes: &mut &[u8], width: usize) -> Option<u32> {
    Some(bytes.split_off(..width)?.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v8::positions::index_at;

    #[test]
    fn code_is_in_an_inlined_function_only_between_two_of_its_checks_or_calls() {
        // The exits are at 20, 21 and 22. The second inlined call is in the first.
        #[rustfmt::skip]
        let instructions = [
            0x90, 0x70, 17,       // nop; jo to the exit of the inner function
            0x90, 0x70, 14,       // the same
            0x90, 0xff, 0xd0,     // nop; call rax, in the outer one
            0x90, 0x70, 9,        // nop; jo to its exit
            0x90, 0xc3,           // nop; ret
            0x90, 0x70, 4,        // code out of line, with the same exit
            0x90, 0x90, 0x90, 0xcc, 0xcc, 0xcc,
        ];
        let exit = |distance: u8, offset: u8, inlining: u8| {
            [0x47, distance, offset, 0, 0, 0, 0x4b, 0, inlining, 0, 0, 0, 0x4f, 0, 53, 0x53, 0, 0, 0, 0, 0]
        };
        let mut relocations = [exit(20, 50, 1), exit(1, 70, 0), exit(1, 80, 0)].concat();
        relocations.reverse();
        let metadata = [0, 0, 0, 0, 1, 0, 0, 0, 0x91, 0, 0, 0, 0, 0, 0, 0, 9, 3, 23, 0];
        let code = MaglevCode {
            arch: Arch::X86_64,
            instructions: &instructions,
            metadata: &metadata,
            relocations: &relocations,
        };
        let positions = code.positions(|index| Some(Position::new(Some(9), index.checked_sub(1)))).unwrap();
        let at = |offset| index_at(&positions, offset).map_or(Position::UNKNOWN, |index| positions[index].1);
        let inlinings = [0, 1, 3, 6, 9, 10, 12, 14, 15, 17].map(|offset| at(offset).inlining());
        assert_eq!(inlinings, [None, Some(1), Some(1), Some(0), Some(0), Some(0), None, None, Some(0), None]);
        assert_eq!([1, 8].map(|offset| at(offset).offset()), [None, Some(80)]);
    }
}
