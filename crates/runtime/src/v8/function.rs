//! Reads a function's name and place from its `SharedFunctionInfo`, which all its closures have in common.

use super::heap::{Heap, Object, Units};
use crate::jit::{LineStarts, Place, ScriptCall, ScriptFunction};
use calor_binary::BoundedCache;
use std::ops::RangeInclusive;
use std::sync::Arc;

const SCRIPT_SOURCE: u64 = 8;
const SCRIPT_NAME: u64 = 16;
const SCRIPT_FIRST_LINE: u64 = 24;
const SCRIPT_FIRST_COLUMN: u64 = 32;
/// No two scripts of an isolate have the same id.
pub(super) const SCRIPT_ID: u64 = 64;
/// Up to Node 20, a function that a debugger has touched leads to its script through a `DebugInfo`.
const DEBUG_INFO_SCRIPT: u64 = 24;

const SCOPE_FLAGS: u64 = 8;
const SCOPE_VARIABLE_COUNT: u64 = 24;
const SCOPE_FIXED_FIELDS: u64 = 32;
const HAS_CLASS_VARIABLE: u32 = 1 << 10;
const HAS_NAME: u32 = 3 << 12;
/// Only a function's scope has this, and not that of a script, a module or an `eval`.
const HAS_INFERRED_NAME: u32 = 1 << 14;
/// From this many on, a scope has one table for the names of its variables, and not a field for each.
const MAX_LISTED_VARIABLES: u64 = 75;

/// A longer script has no lines.
const MAX_SOURCE_UNITS: u64 = 64 << 20;
const MAX_SCRIPTS: usize = 8000;

struct Script {
    name: Arc<str>,
    /// Its text is the one that V8 has compiled, whatever its file holds.
    lines: Option<LineStarts>,
    /// How many lines and columns its host wants counted before it.
    shift: (i32, i32),
}

impl Script {
    fn read(heap: Heap<'_>, script: Object) -> Option<Self> {
        let source = heap.field(script, SCRIPT_SOURCE)?;
        // A source that the collector is moving fails the read, so that the script is read again for a later sample.
        let has_lines = heap.has_characters(source)? && heap.string_length(source)? <= MAX_SOURCE_UNITS;
        let lines = if has_lines { Some(read_lines(heap, source)?) } else { None };
        if heap.field(script, SCRIPT_SOURCE)? != source {
            return None;
        }
        let shift = (heap.integer(script, SCRIPT_FIRST_LINE)?, heap.integer(script, SCRIPT_FIRST_COLUMN)?);
        Some(Self { name: heap.name(script, SCRIPT_NAME)?.into(), lines, shift })
    }

    fn place_of(&self, offset: u32) -> Option<Place> {
        let (line, column) = self.lines.as_ref()?.place_of(offset);
        let column = if line == 1 { column.saturating_add_signed(self.shift.1) } else { column };
        Some((line.saturating_add_signed(self.shift.0), column))
    }
}

fn read_lines(heap: Heap<'_>, source: Object) -> Option<LineStarts> {
    let length = heap.string_length(source)?.min(MAX_SOURCE_UNITS);
    let mut lines = LineStarts::default();
    heap.read_string(source, length, |units| match units {
        Units::Narrow(units) => lines.extend_latin1(units),
        Units::Wide(units) => lines.extend(units.iter().map(|&unit| u16::from_le_bytes(unit))),
    })?;
    Some(lines)
}

pub(super) struct Function {
    described: Arc<ScriptFunction>,
    script: Arc<Script>,
    /// The offsets of its text in the script.
    extent: RangeInclusive<u32>,
}

impl Function {
    /// The function standing at `offset` of its script.
    pub fn at(&self, offset: Option<u32>) -> ScriptCall {
        let place = offset.filter(|it| self.extent.contains(it)).and_then(|it| self.script.place_of(it));
        ScriptCall { function: self.described.clone(), place }
    }
}

/// The scripts of one process, by their addresses and ids.
pub(super) struct Scripts(BoundedCache<(Object, i32), Arc<Script>>);

impl Default for Scripts {
    fn default() -> Self {
        Self(BoundedCache::new(MAX_SCRIPTS))
    }
}

impl Scripts {
    /// Reads a function that has been compiled, and its script unless that is known.
    pub fn function(&mut self, heap: Heap<'_>, shared: Object) -> Option<Function> {
        let scope = heap.typed_field(shared, heap.layout.release.shared_scope, heap.layout.types.scope)?;
        let (name, extent) = read_scope(heap, scope)?;
        let script = self.script(heap, script_of(heap, shared)?)?;
        if heap.field(shared, heap.layout.release.shared_scope)? != scope {
            return None;
        }
        let place = script.place_of(*extent.start()).unwrap_or_default();
        let described = Arc::new(ScriptFunction { name, script: script.name.clone(), place });
        Some(Function { described, script, extent })
    }

    fn script(&mut self, heap: Heap<'_>, script: Object) -> Option<Arc<Script>> {
        let key = (script, heap.integer(script, SCRIPT_ID)?);
        if let Some(known) = self.0.get(key) {
            return Some(known);
        }
        let read = Arc::new(Script::read(heap, script)?);
        self.0.insert(key, read.clone());
        Some(read)
    }
}

pub(super) fn script_of(heap: Heap<'_>, shared: Object) -> Option<Object> {
    let types = &heap.layout.types;
    let held = heap.field(shared, heap.layout.release.shared_script)?;
    match heap.type_of(held)? {
        kind if kind == types.script => Some(held),
        kind if kind == types.debug_info => heap.typed_field(held, DEBUG_INFO_SCRIPT, types.script),
        _ => None,
    }
}

/// The name and the extent of the function that has this `ScopeInfo`. Most of its fields are optional.
fn read_scope(heap: Heap<'_>, scope: Object) -> Option<(String, RangeInclusive<u32>)> {
    let has_positions_first = heap.layout.release.has_positions_first;
    let flags = heap.word(scope, SCOPE_FLAGS)?;
    let flags = (if has_positions_first { flags } else { flags >> 32 }) as u32;
    let size_if = |flag: u32, words: u64| if flags & flag == 0 { 0 } else { 8 * words };

    let variables = heap.count(scope, SCOPE_VARIABLE_COUNT)?;
    let names = if variables < MAX_LISTED_VARIABLES { variables } else { 1 };
    let first_variable = SCOPE_FIXED_FIELDS + if has_positions_first { 16 } else { 0 };
    let name_field = first_variable + 8 * (names + variables) + size_if(HAS_CLASS_VARIABLE, 1);
    let inferred_field = name_field + size_if(HAS_NAME, 2);
    let positions =
        if has_positions_first { SCOPE_FIXED_FIELDS } else { inferred_field + size_if(HAS_INFERRED_NAME, 1) };

    let mut name = String::new();
    if flags & HAS_INFERRED_NAME != 0 {
        if flags & HAS_NAME != 0 {
            name = heap.name(scope, name_field)?;
        }
        if name.is_empty() {
            name = heap.name(scope, inferred_field)?;
        }
    }
    Some((name, heap.count(scope, positions)? as u32..=heap.count(scope, positions + 8)? as u32))
}
