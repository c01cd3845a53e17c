//! The functions, frames and stacks of a segment.

use super::columns::{Chunks, pick};
use crate::chunks::Tag;
use calor_profile::{
    Category, Detail, FileId, Frame, FrameId, Function, FunctionId, FunctionSource, Id, Location,
    MAX_INLINE_DEPTH, MAX_STACK_DEPTH, ModuleId, Profile, StackId, StackNode, Table,
};
use std::sync::Arc;

/// The ids that the rows of a stored table have got.
pub(super) enum RowIds<I> {
    /// Each of this many rows has the id at its own position.
    Same(usize),
    /// Rows that no longer differ share an id.
    Merged(Vec<I>),
}

impl<I: Id> RowIds<I> {
    #[inline(always)]
    pub fn get(&self, number: u64) -> Option<I> {
        match self {
            Self::Same(len) => (number < *len as u64).then(|| I::at(number as usize)),
            Self::Merged(ids) => pick(ids, number),
        }
    }
}

/// Fills the tables of code, which must be empty. A segment's rows all differ, so nothing is hashed unless
/// `detail` drops what told them apart.
pub(super) fn read_code(
    chunks: &Chunks<'_>,
    modules: &[ModuleId],
    detail: Detail,
    profile: &mut Profile,
) -> Option<RowIds<StackId>> {
    profile.functions = Table::from_distinct(functions(chunks, modules)?);
    let frames = frames(chunks, modules, detail, profile)?;
    let nodes = stack_nodes(chunks, &frames)?;
    if detail <= Detail::Functions {
        return Some(RowIds::Merged(merge_stacks(&nodes, &mut profile.stacks)));
    }
    profile.stacks = Table::from_distinct(nodes);
    Some(RowIds::Same(profile.stacks.len()))
}

fn texts(chunks: &Chunks<'_>, tag: Tag) -> Option<Vec<Arc<str>>> {
    Some(chunks.value::<Vec<&str>>(tag)?.into_iter().map(Arc::from).collect())
}

fn functions(chunks: &Chunks<'_>, modules: &[ModuleId]) -> Option<Vec<Function>> {
    let names: Vec<&str> = chunks.value(Tag::FunctionNames)?;
    let mut kinds = chunks.exactly(names.len(), Tag::FunctionKinds as usize)?;
    let mut functions = Vec::with_capacity(names.len());
    for name in names {
        let kind = kinds.next()?;
        functions.push(Function::new(pick(modules, kind / 2)?, name, kind % 2 == 1));
    }
    if chunks.has(Tag::DefinitionPaths) {
        let paths = texts(chunks, Tag::DefinitionPaths)?;
        let mut numbers = chunks.exactly(functions.len(), Tag::FunctionPaths as usize)?;
        let mut lines = chunks.exactly(functions.len(), Tag::FunctionLines as usize)?;
        for function in &mut functions {
            let (number, line) = (usize::try_from(numbers.next_sum()?).ok()?, lines.next_sum()?);
            if number > 0 {
                let file = paths.get(number - 1)?.clone();
                function.source = Some(FunctionSource { file, line: line.try_into().ok()? });
            }
        }
    }
    Some(functions)
}

fn frames(
    chunks: &Chunks<'_>,
    modules: &[ModuleId],
    detail: Detail,
    profile: &mut Profile,
) -> Option<RowIds<FrameId>> {
    let mut module_numbers = chunks.numbers(Tag::FrameModules as usize)?;
    let len = module_numbers.len;
    let mut offsets = chunks.exactly(len, Tag::FrameOffsets as usize)?;
    let mut depths = chunks.exactly(len, Tag::FrameDepths as usize)?;
    let categories: Vec<_> =
        chunks.optional(Tag::Categories)?.into_iter().map(Category::from_label).collect();
    let mut tags = chunks.optional::<usize>(Tag::FrameTags)?.into_iter();
    let mut function_numbers = chunks.numbers(Tag::LocationFunctions as usize)?;
    let mut file_numbers = chunks.exactly(function_numbers.len, Tag::LocationFiles as usize)?;
    let mut lines = chunks.exactly(function_numbers.len, Tag::LocationLines as usize)?;
    let keeps_addresses = detail > Detail::Functions;
    if keeps_addresses {
        profile.files = Table::from_distinct(texts(chunks, Tag::Files)?);
    }
    let functions = RowIds::<FunctionId>::Same(profile.functions.len());
    let files = RowIds::<FileId>::Same(profile.files.len());

    let (mut merged, mut locations) = (Vec::new(), Vec::new());
    for _ in 0..len {
        let module = pick(modules, module_numbers.next()?)?;
        let tag = tags.next().and_then(|number| *categories.get(number.checked_sub(1)?)?);
        let depth = depths.next().filter(|depth| (1..=MAX_INLINE_DEPTH as u64).contains(depth))?;
        locations.clear();
        for _ in 0..depth {
            let mut at =
                Location { function: functions.get(function_numbers.next_sum()?)?, file: None, line: 0 };
            if keeps_addresses {
                if let Some(number) = file_numbers.next_sum()?.checked_sub(1) {
                    at.file = Some(files.get(number)?);
                }
                at.line = lines.next_sum()?.try_into().ok()?;
            }
            locations.push(at);
        }
        let frame = |offset| Frame { module, offset, locations: locations[..].into(), tag };
        if keeps_addresses {
            profile.frames.push(frame(offsets.next_sum()?));
            continue;
        }
        // Frames come by address, so most have the functions of the one before them.
        let last = merged.last().copied().filter(|&id| {
            let last: &Frame = &profile.frames[id];
            last.module == module && last.tag == tag && *last.locations == locations
        });
        merged.push(last.unwrap_or_else(|| profile.frames.intern(frame(0))));
    }
    Some(if keeps_addresses { RowIds::Same(len) } else { RowIds::Merged(merged) })
}

/// The stored stacks. A caller's id is its row's position.
fn stack_nodes(chunks: &Chunks<'_>, frames: &RowIds<FrameId>) -> Option<Vec<StackNode>> {
    const { assert!(MAX_STACK_DEPTH == 1 << u16::BITS) };
    let mut distances = chunks.numbers(Tag::StackCallers as usize)?;
    let mut frame_numbers = chunks.exactly(distances.len, Tag::StackFrames as usize)?;
    let mut nodes = Vec::with_capacity(distances.len);
    let mut caller_counts: Vec<u16> = Vec::with_capacity(distances.len);
    for row in 0..distances.len {
        let distance = usize::try_from(distances.next()?).ok()?;
        let frame = frames.get(frame_numbers.next()?)?;
        if distance == 0 {
            caller_counts.push(0);
            nodes.push(StackNode { caller: None, frame });
        } else {
            let caller = row.checked_sub(distance)?;
            caller_counts.push(caller_counts[caller].checked_add(1)?);
            nodes.push(StackNode { caller: Some(StackId::at(caller)), frame });
        }
    }
    Some(nodes)
}

fn merge_stacks(nodes: &[StackNode], table: &mut Table<StackId, StackNode>) -> Vec<StackId> {
    let mut ids: Vec<StackId> = Vec::with_capacity(nodes.len());
    for node in nodes {
        let caller = node.caller.map(|caller| ids[caller.index()]);
        ids.push(table.intern(StackNode { caller, frame: node.frame }));
    }
    ids
}
