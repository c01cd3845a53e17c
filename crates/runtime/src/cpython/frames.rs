//! Follows a thread's Python frames.
//!
//! This runs twice for each stop: on the stopped process, which copies what it reads, and then on the copies.

use super::layout::{Chain, Entry, LineFormat};
use super::objects::{Code, Objects, byte, int, pointer, reference};
use calor_unwind::Memory;
use rustc_hash::FxHashMap;
use std::collections::hash_map;

/// As many as a walk may have. It also ends a chain of stale pointers that runs in a circle.
const MAX_FRAMES: usize = 64_000;
/// A frame whose `owner` is this or more is a shim, which the evaluator keeps for itself.
const FIRST_SHIM_OWNER: u8 = 3;
const INSTRUCTION_BYTES: u64 = 2;

/// The frames that one call of the evaluator runs.
#[derive(Debug)]
pub(super) struct Activation {
    /// An address inside that call's C frame. Before 3.11 none is known.
    pub anchor: Option<u64>,
    /// The frames' addresses, from the inside out.
    pub frames: Vec<u64>,
    /// False if they could not be followed, as while the evaluator is still setting them up.
    pub is_linked: bool,
}

/// The activations of a thread, from the inside out.
pub(super) fn activations(objects: &Objects, memory: &mut dyn Memory, state: u64) -> Option<Vec<Activation>> {
    let (layout, mut found) = (&objects.layout, Vec::new());
    let mut next = pointer(memory, state + layout.threads.current)?;
    let mut follower = Follower { memory, previous: layout.frame.previous, budget: MAX_FRAMES };
    while next != 0 {
        follower.budget = follower.budget.checked_sub(1)?;
        match layout.chain {
            Chain::OnePerCall { .. } => {
                found.push(Activation { anchor: None, frames: vec![next], is_linked: true });
                next = pointer(follower.memory, next + layout.frame.previous)?;
            }
            Chain::CFrames { current, previous, entry } => {
                let cframe = next;
                let innermost = pointer(follower.memory, cframe + current)?;
                next = pointer(follower.memory, cframe + previous)?;
                // The last is in the thread's state, and has no frames.
                if next == 0 || innermost == 0 {
                    continue;
                }
                // A `_PyCFrame` is linked in before it is filled in. Its frames are its own only if they lead to
                // those of the next.
                let (caller, budget) = (pointer(follower.memory, next + current)?, follower.budget);
                let run = follower.until_entry(innermost, entry).filter(|run| run.caller == caller);
                let is_linked = run.is_some();
                if !is_linked {
                    if !found.is_empty() {
                        return None;
                    }
                    follower.budget = budget;
                }
                let frames = run.map(|run| run.frames).unwrap_or_default();
                found.push(Activation { anchor: Some(cframe), frames, is_linked });
            }
            Chain::Shims { owner } => {
                let run = follower.until_entry(next, Entry::Shim(owner))?;
                next = run.caller;
                // From 3.15, the last shim is in the thread's state.
                if next != 0 || !run.frames.is_empty() {
                    found.push(Activation { anchor: Some(run.entry), frames: run.frames, is_linked: true });
                }
            }
        }
    }
    Some(found)
}

struct Follower<'a> {
    memory: &'a mut dyn Memory,
    previous: u64,
    /// How many more frames may be followed.
    budget: usize,
}

/// Frames up to an entry into the evaluator.
struct Run {
    frames: Vec<u64>,
    /// The frame or shim that marks the entry, and the frame before that.
    entry: u64,
    caller: u64,
}

impl Follower<'_> {
    fn until_entry(&mut self, mut frame: u64, mark: Entry) -> Option<Run> {
        let mut frames = Vec::new();
        loop {
            self.budget = self.budget.checked_sub(1)?;
            let caller = pointer(self.memory, frame + self.previous)?;
            let (is_entry, is_shim) = match mark {
                Entry::Flag(flag) => (byte(self.memory, frame + flag)? != 0, false),
                Entry::Shim(owner) => {
                    let is_shim = byte(self.memory, frame + owner)? >= FIRST_SHIM_OWNER;
                    (is_shim, is_shim)
                }
            };
            if !is_shim {
                frames.push(frame);
            }
            if is_entry {
                return Some(Run { frames, entry: frame, caller });
            }
            frame = caller;
        }
    }
}

/// Reads frames, and each of their code objects once.
#[derive(Default)]
pub(super) struct CodeReader {
    codes: FxHashMap<u64, Code>,
}

/// What a frame runs.
pub(super) struct Position<'a> {
    pub code: &'a Code,
    /// The instruction's distance from the start of the bytecode, or `None` before the first.
    pub offset: Option<u64>,
}

impl CodeReader {
    pub fn clear(&mut self) {
        self.codes.clear();
    }

    /// `None` unless the frame has a code object and an instruction that belong together.
    pub fn position(
        &mut self,
        objects: &Objects,
        memory: &mut dyn Memory,
        frame: u64,
    ) -> Option<Position<'_>> {
        let layout = &objects.layout;
        let address = reference(memory, frame + layout.frame.code)?;
        let code = match self.codes.entry(address) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => new.insert(objects.code(memory, address)?),
        };
        let instruction = frame + layout.frame.instruction;
        let offset = match layout.code.line_format {
            LineFormat::Lnotab => u64::try_from(int(memory, instruction)?).ok(),
            LineFormat::Ranges => {
                u64::try_from(int(memory, instruction)?).ok().map(|it| INSTRUCTION_BYTES * it)
            }
            LineFormat::Locations => {
                let (start, at) = (bytecode(objects, memory, frame, address)?, pointer(memory, instruction)?);
                let end = start + INSTRUCTION_BYTES * objects.size_of(memory, address)?;
                if !(start.saturating_sub(INSTRUCTION_BYTES)..=end).contains(&at) {
                    return None;
                }
                at.checked_sub(start)
            }
        };
        Some(Position { code, offset })
    }
}

/// Where the bytecode begins that a frame runs.
fn bytecode(objects: &Objects, memory: &mut dyn Memory, frame: u64, code: u64) -> Option<u64> {
    let layout = &objects.layout;
    if let Some((index, copies)) = layout.frame.bytecode_index.zip(layout.code.bytecode_copies) {
        let index = u64::try_from(int(memory, frame + index)?).ok()?;
        if index > 0 {
            // The array begins with its size.
            let array = pointer(memory, code + copies)?;
            return pointer(memory, array + 8 + 8 * index);
        }
    }
    Some(code + layout.code.bytecode)
}

#[cfg(test)]
mod tests {
    use super::super::layout::V3_11;
    use super::*;
    use calor_unwind::StackCopy;

    const OBJECTS: Objects = Objects { layout: V3_11, code_type: 0x7000 };
    const STATE: u64 = 0x100;
    const CFRAMES: [u64; 3] = [0x200, 0x240, 0x280];
    const FRAMES: [u64; 3] = [0x400, 0x500, 0x600];
    const CODE: u64 = 0x800;
    const BYTECODE: u64 = CODE + 184;

    /// A thread of 3.11 whose inner evaluator runs one frame and whose outer one runs two, with some words changed.
    fn thread(changes: &[(u64, u64)]) -> Vec<u8> {
        let (name, table, is_entry) = (0xa00, 0xb00, 1 << 32);
        let words = [
            (STATE + 56, CFRAMES[0]),
            (CFRAMES[0] + 8, FRAMES[0]),
            (CFRAMES[0] + 16, CFRAMES[1]),
            (CFRAMES[1] + 8, FRAMES[1]),
            (CFRAMES[1] + 16, CFRAMES[2]),
            (FRAMES[0] + 32, CODE),
            (FRAMES[0] + 48, FRAMES[1]),
            (FRAMES[0] + 56, BYTECODE + 6),
            (FRAMES[0] + 64, is_entry),
            (FRAMES[1] + 48, FRAMES[2]),
            (FRAMES[2] + 64, is_entry),
            (CODE + 8, OBJECTS.code_type),
            (CODE + 16, 10),
            (CODE + 112, name),
            (CODE + 128, name),
            (CODE + 136, table),
            (name + 16, 1),
            (name + 32, 0x64),
            (name + 48, b'f'.into()),
        ];
        let mut bytes = vec![0; 0x1000];
        for &(address, word) in words.iter().chain(changes) {
            bytes[address as usize..][..8].copy_from_slice(&word.to_le_bytes());
        }
        bytes
    }

    fn frames_with(changes: &[(u64, u64)]) -> Option<Vec<Option<Vec<u64>>>> {
        let found = activations(&OBJECTS, &mut StackCopy { start: 0, bytes: &thread(changes) }, STATE)?;
        Some(found.into_iter().map(|it| it.is_linked.then_some(it.frames)).collect())
    }

    #[test]
    fn an_evaluator_that_is_half_set_up_takes_no_frames_from_a_stale_pointer() {
        let outer = Some(vec![FRAMES[1], FRAMES[2]]);
        assert_eq!(frames_with(&[]), Some(vec![Some(vec![FRAMES[0]]), outer.clone()]));
        let (its_callers, no_address, in_a_circle) =
            ([(CFRAMES[0] + 8, FRAMES[1])], [(CFRAMES[0] + 8, u64::MAX >> 8)], [(FRAMES[0] + 48, FRAMES[0])]);
        for stale in [its_callers, no_address, in_a_circle] {
            assert_eq!(frames_with(&stale), Some(vec![None, outer.clone()]));
        }
        assert_eq!(frames_with(&[(FRAMES[1] + 48, FRAMES[1])]), None);
    }

    #[test]
    fn a_frame_counts_only_if_its_instruction_is_in_its_code() {
        let position = |changes: &[(u64, u64)]| {
            let bytes = thread(changes);
            let mut codes = CodeReader::default();
            let found = codes.position(&OBJECTS, &mut StackCopy { start: 0, bytes: &bytes }, FRAMES[0])?;
            Some((found.code.name.clone(), found.offset))
        };
        assert_eq!(position(&[]), Some(("f".into(), Some(6))));
        assert_eq!(position(&[(FRAMES[0] + 56, BYTECODE - 2)]), Some(("f".into(), None)));
        assert_eq!(position(&[(FRAMES[0] + 56, BYTECODE + 40)]), None);
        assert_eq!(position(&[(CODE + 8, STATE)]), None);
    }
}
