//! The stacks that a part uses, with their frames, functions and files.

use super::columns::{Columns, Numbering};
use crate::chunks::Tag;
use calor_profile::{Category, FileId, Frame, FrameId, Function, Id, Profile, StackId, Table};
use std::io;

/// Writes the stacks in `used` and their callers. Returns the numbers that they got.
pub(super) fn put_stacks(
    out: &mut Columns,
    profile: &Profile,
    used: impl Iterator<Item = StackId>,
) -> io::Result<Numbering<StackId>> {
    // A stack is numbered right after its callers, so that its caller is mostly the row before it.
    let mut stacks = Numbering::new(profile.stacks.len());
    let mut is_numbered = vec![false; profile.stacks.len()];
    let mut missing = Vec::new();
    for leaf in used {
        let mut next = Some(leaf);
        while let Some(stack) = next.filter(|stack| !is_numbered[stack.index()]) {
            is_numbered[stack.index()] = true;
            missing.push(stack);
            next = profile.stacks[stack].caller;
        }
        while let Some(stack) = missing.pop() {
            stacks.number(stack);
        }
    }
    let nodes: Vec<_> = stacks.used.iter().map(|&id| profile.stacks[id]).collect();
    let mut frames = put_frames(out, profile, nodes.iter().map(|node| node.frame))?;
    let rows = nodes.iter().zip(0..);
    let distances = rows.map(|(node, row)| node.caller.map_or(0, |caller| row - stacks.number(caller)));
    out.put_numbers(Tag::StackCallers as usize, distances);
    out.put_numbers(Tag::StackFrames as usize, nodes.iter().map(|node| frames.number(node.frame)));
    Ok(stacks)
}

/// Writes the frames by address, where neighbours share a function, a file and nearly a line.
fn put_frames(
    out: &mut Columns,
    profile: &Profile,
    used: impl Iterator<Item = FrameId>,
) -> io::Result<Numbering<FrameId>> {
    let mut unsorted = Numbering::new(profile.frames.len());
    for id in used {
        unsorted.number(id);
    }
    let mut ids = unsorted.used;
    ids.sort_by_cached_key(|&id| (profile.frames[id].module, profile.frames[id].offset));
    let mut numbering = Numbering::new(profile.frames.len());
    for &id in &ids {
        numbering.number(id);
    }

    let frames: Vec<&Frame> = ids.iter().map(|&id| &profile.frames[id]).collect();
    out.put_numbers(Tag::FrameModules as usize, frames.iter().map(|frame| frame.module.index() as u64));
    out.put_differences(Tag::FrameOffsets as usize, frames.iter().map(|frame| frame.offset));
    out.put_numbers(Tag::FrameDepths as usize, frames.iter().map(|frame| frame.locations.len() as u64));
    if frames.iter().any(|frame| frame.tag.is_some()) {
        out.put_list(Tag::Categories, Category::all().map(Category::label))?;
        let tags = frames.iter().map(|frame| frame.tag.map_or(0, |tag| tag as u64 + 1));
        out.put_numbers(Tag::FrameTags as usize, tags);
    }

    let locations = || frames.iter().flat_map(|frame| &frame.locations);
    let mut functions = Numbering::new(profile.functions.len());
    let mut files = Numbering::new(profile.files.len());
    out.put_differences(Tag::LocationFunctions as usize, locations().map(|at| functions.number(at.function)));
    let file_numbers = locations().map(|at| at.file.map_or(0, |file| files.number(file) + 1));
    out.put_differences(Tag::LocationFiles as usize, file_numbers);
    out.put_differences(Tag::LocationLines as usize, locations().map(|at| at.line.into()));

    put_functions(out, &functions.used.iter().map(|&id| &profile.functions[id]).collect::<Vec<_>>())?;
    out.put_list(Tag::Files, files.used.iter().map(|&id| &*profile.files[id]))?;
    Ok(numbering)
}

fn put_functions(out: &mut Columns, functions: &[&Function]) -> io::Result<()> {
    out.put_list(Tag::FunctionNames, functions.iter().map(|function| &*function.name))?;
    let kinds =
        functions.iter().map(|function| function.module.index() as u64 * 2 + u64::from(function.named));
    out.put_numbers(Tag::FunctionKinds as usize, kinds);
    if functions.iter().all(|function| function.source.is_none()) {
        return Ok(());
    }
    let sources = || functions.iter().map(|function| function.source.as_ref());
    let mut paths = Table::<FileId, &str>::default();
    let numbers = sources().map(|source| source.map_or(0, |it| paths.intern(&it.file).index() as u64 + 1));
    out.put_differences(Tag::FunctionPaths as usize, numbers);
    out.put_differences(Tag::FunctionLines as usize, sources().map(|it| it.map_or(0, |it| it.line.into())));
    out.put_list(Tag::DefinitionPaths, paths.values())
}
