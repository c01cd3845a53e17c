//! Reads one piece of code: a function's bytecodes, its baseline code, or what an optimiser has made of it.
//!
//! Each is read only if it belongs to the function that the sampled frame names.

use super::function::{Function, SCRIPT_ID, Scripts, script_of};
use super::heap::{ARRAY_DATA, ARRAY_LENGTH, Heap, Object};
use super::maglev::MaglevCode;
use super::positions::{self, Position, Positions};
use crate::MemoryRegion;
use crate::jit::{ScriptCall, ScriptFrame};
use calor_profile::Category;
use calor_unwind::ProcessAddress;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// Where a `SharedFunctionInfo` has its bytecodes, or the object that leads to them.
const SHARED_DATA: u64 = 8;
/// The only field of a wrapper, the bytecodes of an `InterpreterData`, and the `Code` of an `InstructionStream`.
const FIRST_FIELD: u64 = 8;
const CODE_INSTRUCTIONS: u64 = 32;
const STREAM_RELOCATIONS: u64 = 16;
const INLINED_COUNT_INDEX: u64 = 1;
const MAX_INLINED: u64 = 1000;
/// An inlined call is stored as its position, and the index of its function.
const INLINING_BYTES: usize = 16;

/// The search for the start of machine code goes back by pages, and no further than this.
const PAGE: u64 = 4096;
const MAX_CODE_BYTES: u64 = 1 << 20;

/// Where a frame stood.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Site {
    /// At an instruction of generated code.
    Instruction(u64),
    /// In an array of bytecodes.
    Bytecode {
        array: Object,
        /// The bytecode that a register points to. A call that is under way may have put the register to other use.
        running: Option<u64>,
        /// The bytecode that made the frame's last call.
        last_call: u64,
    },
}

pub(super) struct Code {
    /// The addresses of its instructions or bytecodes.
    pub range: Range<u64>,
    pub shared: Object,
    /// The address by which a log knows it.
    address: ProcessAddress,
    category: Category,
    /// Memory that stays the same for as long as this code is in its place.
    marks: Vec<MemoryRegion>,
    function: Function,
    positions: Positions,
    inlined: Inlined,
    /// By the index of their position.
    frames: FxHashMap<Option<usize>, Arc<ScriptFrame>>,
}

#[derive(Default)]
struct Inlined {
    functions: Vec<Option<Function>>,
    /// Where each call stands, and which of `functions` it calls. With none, the code's own function calls itself.
    calls: Vec<(Position, Option<usize>)>,
}

impl Code {
    /// The bytecodes in `array`, if they are those of `shared`.
    pub fn interpreted(heap: Heap<'_>, scripts: &mut Scripts, array: Object, shared: Object) -> Option<Self> {
        let layout = heap.layout;
        let mut marks = marks_of_owner(heap, shared, array)?;
        marks.push(heap.region(array.0, layout.release.bytecode_positions + 8)?);
        let start = array.0 + layout.bytecodes_header;
        Self {
            range: start..start + heap.count(array, ARRAY_LENGTH)?,
            shared,
            address: ProcessAddress(array.tagged()),
            category: Category::Interpreted,
            marks,
            function: scripts.function(heap, shared)?,
            positions: bytecode_positions(heap, array).unwrap_or_default(),
            inlined: Inlined::default(),
            frames: FxHashMap::default(),
        }
        .if_in_place(heap)
    }

    /// The machine code that holds `address`, if it is that of `shared`.
    pub fn compiled(heap: Heap<'_>, scripts: &mut Scripts, address: u64, shared: Object) -> Option<Self> {
        let layout = heap.layout;
        let (holder, code) = find_code(heap, address)?;
        let start = holder.0 + layout.instructions_header;
        let range = start..start + u64::from(heap.word(code, layout.release.code_size)? as u32);
        if !range.contains(&address) {
            return None;
        }
        let mut marks = vec![heap.region(holder.0, 16)?, heap.region(code.0 + layout.release.code_data, 16)?];
        let data = heap.field(code, layout.release.code_data)?;
        let table = || heap.bytes(heap.field(code, layout.release.code_data + 8)?, ARRAY_DATA);
        let (positions, inlined) = match bytecodes_in(heap, data) {
            Some(array) => {
                marks.extend(marks_of_owner(heap, shared, array)?);
                (baseline_positions(heap, &table()?, array).unwrap_or_default(), Inlined::default())
            }
            None => {
                let id = element(layout.release.optimisation_id_index);
                marks.push(heap.region(data.0 + id, 8)?);
                if unwrapped(heap, heap.field(data, id + 8)?)? != shared {
                    return None;
                }
                let (table, inlined) = (table()?, Inlined::read(heap, scripts, data)?);
                let positions = if table.is_empty() && layout.release.has_maglev_exits {
                    maglev_positions(heap, holder, code, &inlined).unwrap_or_default()
                } else {
                    optimised_positions(heap, &table)?
                };
                (positions, inlined)
            }
        };
        Self {
            range,
            shared,
            address: ProcessAddress(start),
            category: Category::Jit,
            marks,
            function: scripts.function(heap, shared)?,
            positions,
            inlined,
            frames: FxHashMap::default(),
        }
        .if_in_place(heap)
    }

    /// The collector may have been at work while it was being read.
    fn if_in_place(self, heap: Heap<'_>) -> Option<Self> {
        self.is_in_place(heap).then_some(self)
    }

    pub fn is_in_place(&self, heap: Heap<'_>) -> bool {
        self.marks.iter().all(|mark| heap.region(mark.start, mark.bytes.len() as u64).as_ref() == Some(mark))
    }

    pub fn is_interpreted(&self) -> bool {
        self.category == Category::Interpreted
    }

    /// What runs at a site in this code.
    pub fn frame_at(&mut self, site: Site) -> Arc<ScriptFrame> {
        let address = match site {
            Site::Instruction(address) => address,
            Site::Bytecode { running, last_call, .. } => {
                running.filter(|address| self.range.contains(address)).unwrap_or(last_call)
            }
        };
        let offset = self.range.contains(&address).then(|| (address - self.range.start) as u32);
        let index = offset.and_then(|offset| positions::index_at(&self.positions, offset));
        if let Some(frame) = self.frames.get(&index) {
            return frame.clone();
        }
        let calls = index.and_then(|index| self.calls_at(self.positions[index].1));
        let calls = calls.unwrap_or_else(|| vec![self.function.at(None)]);
        let frame = Arc::new(ScriptFrame { address: self.address, category: self.category, calls });
        self.frames.insert(index, frame.clone());
        frame
    }

    /// The functions at a position, from the outside in.
    fn calls_at(&self, mut position: Position) -> Option<Vec<ScriptCall>> {
        let mut calls = Vec::new();
        while let Some(inlining) = position.inlining() {
            let &(caller, function) = self.inlined.calls.get(inlining)?;
            let function = match function {
                Some(index) => self.inlined.functions.get(index)?.as_ref()?,
                None => &self.function,
            };
            calls.push(function.at(position.offset()));
            // A call is listed after the one that it is inlined in, so this ends.
            if caller.inlining() >= Some(inlining) {
                return None;
            }
            position = caller;
        }
        calls.push(self.function.at(position.offset()));
        calls.reverse();
        Some(calls)
    }
}

impl Inlined {
    fn read(heap: Heap<'_>, scripts: &mut Scripts, data: Object) -> Option<Self> {
        let layout = heap.layout;
        let count = heap.count(data, element(INLINED_COUNT_INDEX))?.min(MAX_INLINED);
        let literals = heap.field(data, element(layout.release.literals_index))?;
        let function =
            |index| scripts.function(heap, heap.typed_field(literals, element(index), layout.types.shared)?);
        let functions = (0..count).map(function).collect();
        let calls = heap.field(data, element(layout.release.optimisation_id_index + 2))?;
        let calls = heap.bytes(calls, ARRAY_DATA)?;
        let call = |&bytes: &[u8; INLINING_BYTES]| {
            let both = u128::from_le_bytes(bytes);
            (Position(both as u64), usize::try_from((both >> 64) as i32).ok())
        };
        Some(Self { functions, calls: calls.as_chunks().0.iter().map(call).collect() })
    }
}

/// The offset of an array's element.
fn element(index: u64) -> u64 {
    ARRAY_DATA + 8 * index
}

/// The object that holds the last machine code to start before `address`, and its `Code`.
fn find_code(heap: Heap<'_>, address: u64) -> Option<(Object, Object)> {
    let types = &heap.layout.types;
    let (mut end, mut next_word) = (address & !7, 0);
    while address - end < MAX_CODE_BYTES {
        let start = end.checked_sub(1)? & !(PAGE - 1);
        let page = heap.region(start, end - start)?.bytes;
        for (index, &word) in page.as_chunks().0.iter().enumerate().rev() {
            let word = u64::from_le_bytes(word);
            let holder = Object(start + 8 * index as u64);
            // It begins with two pointers, which instructions seldom look like.
            if let Some(second) = Object::from_word(std::mem::replace(&mut next_word, word))
                && Object::from_word(word).is_some()
                && heap.type_of(holder) == Some(types.instructions)
            {
                if types.instructions == types.code {
                    return Some((holder, holder));
                }
                let is_its_code =
                    heap.type_of(second)? == types.code && heap.field(second, CODE_INSTRUCTIONS)? == holder;
                return is_its_code.then_some((holder, second));
            }
        }
        end = start;
    }
    None
}

fn unwrapped(heap: Heap<'_>, object: Object) -> Option<Object> {
    let is_wrapper = Some(heap.type_of(object)?) == heap.layout.types.shared_wrapper;
    if is_wrapper { heap.field(object, FIRST_FIELD) } else { Some(object) }
}

/// The `BytecodeArray` that an object is or holds.
fn bytecodes_in(heap: Heap<'_>, object: Object) -> Option<Object> {
    let types = &heap.layout.types;
    match heap.type_of(object)? {
        kind if kind == types.bytecodes => Some(object),
        kind if kind == types.interpreter_data => heap.typed_field(object, FIRST_FIELD, types.bytecodes),
        _ => None,
    }
}

/// What shows that `shared` is still the same function, and has the bytecodes in `array`. `None` if it has not.
fn marks_of_owner(heap: Heap<'_>, shared: Object, array: Object) -> Option<Vec<MemoryRegion>> {
    let layout = heap.layout;
    let mut marks = vec![heap.region(shared.0, layout.release.shared_script + 8)?];
    let mut data = heap.field(shared, SHARED_DATA)?;
    if heap.type_of(data)? == layout.types.code {
        marks.push(heap.region(data.0 + layout.release.code_data, 8)?);
        data = heap.field(data, layout.release.code_data)?;
    }
    if bytecodes_in(heap, data)? != array {
        return None;
    }
    marks.push(heap.region(script_of(heap, shared)?.0 + SCRIPT_ID, 8)?);
    Some(marks)
}

fn bytecode_positions(heap: Heap<'_>, array: Object) -> Option<Positions> {
    let release = &heap.layout.release;
    positions::decode(
        &heap.bytes(heap.field(array, release.bytecode_positions)?, ARRAY_DATA)?,
        release.encoding,
    )
}

fn baseline_positions(heap: Heap<'_>, lengths: &[u8], array: Object) -> Option<Positions> {
    let bytecodes = heap.bytes(array, heap.layout.bytecodes_header)?;
    heap.layout.bytecode_sizes.as_ref()?.baseline_positions(
        lengths,
        &bytecodes,
        &bytecode_positions(heap, array)?,
    )
}

fn maglev_positions(heap: Heap<'_>, holder: Object, code: Object, inlined: &Inlined) -> Option<Positions> {
    let sizes = heap.word(code, heap.layout.release.code_size)?;
    let (instructions, metadata) = (u64::from(sizes as u32), sizes >> 32);
    if instructions + metadata > MAX_CODE_BYTES {
        return None;
    }
    let body = heap.region(holder.0 + heap.layout.instructions_header, instructions + metadata)?.bytes;
    let (instructions, metadata) = body.split_at(instructions as usize);
    let relocations = &heap.bytes(heap.field(holder, STREAM_RELOCATIONS)?, ARRAY_DATA)?;
    MaglevCode { arch: heap.layout.arch, instructions, metadata, relocations }
        .positions(|index| Some(inlined.calls.get(index)?.0))
}

fn optimised_positions(heap: Heap<'_>, table: &[u8]) -> Option<Positions> {
    let mut positions = positions::decode(table, heap.layout.release.encoding)?;
    // Write barriers and other slow paths from all over the function follow the last entry, and have none of their own.
    if let Some((_, last)) = positions.last_mut() {
        *last = Position::UNKNOWN;
    }
    Some(positions)
}
