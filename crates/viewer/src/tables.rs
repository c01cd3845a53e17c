//! The stacks that samples have, and the frames, functions and files on them, numbered for the page.
//! What a filter has left unused is left out. The orders are those in which differences are small.

use crate::data::CodeColumns;
use crate::pack::ColumnWriter;
use crate::timeline::Timeline;
use crate::varint;
use calor_analysis::OwnCode;
use calor_profile::{FileId, FrameId, FunctionId, Id, ModuleKind, Profile, StackId};
use std::io;

/// Some ids of a table, in a new order.
pub(crate) struct Numbering<I> {
    pub ids: Vec<I>,
    /// The position of each id in `ids` plus 1, or 0 if it is not there.
    numbers: Vec<u32>,
}

impl<I: Id> Numbering<I> {
    /// An id that comes again keeps its first number.
    fn of(table_length: usize, all: impl IntoIterator<Item = I>) -> Self {
        let (mut ids, mut numbers) = (Vec::new(), vec![0; table_length]);
        for id in all {
            if numbers[id.index()] == 0 {
                ids.push(id);
                numbers[id.index()] = ids.len() as u32;
            }
        }
        Self { ids, numbers }
    }

    /// The number of an id that is among them.
    pub fn number(&self, id: I) -> u64 {
        u64::from(self.numbers[id.index()] - 1)
    }
}

pub(crate) struct Tables {
    /// In depth-first order.
    pub stacks: Numbering<StackId>,
    pub frames: Numbering<FrameId>,
    pub functions: Numbering<FunctionId>,
    pub files: Numbering<FileId>,
}

impl Tables {
    pub fn of(profile: &Profile, timeline: &Timeline) -> Self {
        // How many stacks in use are at or under each.
        let mut sizes = vec![0u32; profile.stacks.len()];
        for sample in timeline.samples() {
            sizes[sample.stack.index()] = 1;
        }
        for wake in timeline.wakes(profile).values() {
            sizes[wake.by.stack.index()] = 1;
        }
        for (id, node) in profile.stacks.iter().rev() {
            if let Some(caller) = node.caller.filter(|_| sizes[id.index()] > 0) {
                sizes[caller.index()] = sizes[caller.index()].max(1) + sizes[id.index()];
            }
        }
        let used = || profile.stacks.iter().filter(|(id, _)| sizes[id.index()] > 0);

        let mut frames = Numbering::of(profile.frames.len(), used().map(|(_, node)| node.frame)).ids;
        frames.sort_by_cached_key(|&id| (profile.frames[id].module, profile.frames[id].offset));
        let frames = Numbering::of(profile.frames.len(), frames);
        let locations = || frames.ids.iter().flat_map(|&id| &profile.frames[id].locations);
        let functions = Numbering::of(profile.functions.len(), locations().map(|at| at.function));
        let files = Numbering::of(profile.files.len(), locations().filter_map(|at| at.file));

        // Sorted by caller, a stack has its position before its callees get theirs, one after the other.
        let mut order: Vec<_> =
            used().map(|(id, node)| (node.caller, frames.number(node.frame) as u32, id)).collect();
        order.sort_unstable();
        let mut numbers = vec![0; sizes.len()];
        let mut ids = vec![StackId::at(0); order.len()];
        for siblings in order.chunk_by(|(one, ..), (other, ..)| one == other) {
            let (caller, ..) = siblings[0];
            let mut position = caller.map_or(0, |caller| numbers[caller.index()]);
            for &(.., id) in siblings {
                ids[position as usize] = id;
                numbers[id.index()] = position + 1;
                position += sizes[id.index()];
            }
        }
        Self { stacks: Numbering { ids, numbers }, frames, functions, files }
    }

    pub fn pack(&self, profile: &Profile, own: &OwnCode) -> io::Result<CodeColumns> {
        let frames = || self.frames.ids.iter().map(|&id| &profile.frames[id]);
        let locations = || frames().flat_map(|frame| &frame.locations);
        let stacks = || self.stacks.ids.iter().copied();

        let modules = self.functions.ids.iter().map(|&id| profile.functions[id].module.index() as u64);
        // Only machine code from a file is ever listed, and other addresses are no one's business.
        let offsets = frames().map(|frame| match profile.modules[frame.module].kind {
            ModuleKind::Program | ModuleKind::Library => frame.offset,
            _ => 0,
        });
        let mut first_locations = vec![0];
        for frame in frames() {
            first_locations.push(first_locations[first_locations.len() - 1] + frame.locations.len() as u64);
        }
        let files = locations().map(|at| at.file.map_or(0, |file| self.files.number(file) + 1));

        let mut depths: Vec<u32> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            depths.push(node.caller.map_or(0, |caller| depths[caller.index()] + 1));
        }
        // A call instruction nearly always leads to the same function, whose frames are neighbours.
        let mut last_callees = vec![0; profile.frames.len() + 1];
        let stack_frames = stacks().map(|id| {
            let node = profile.stacks[id];
            let call =
                node.caller.map_or(profile.frames.len(), |caller| profile.stacks[caller].frame.index());
            let frame = self.frames.number(node.frame);
            varint::delta(std::mem::replace(&mut last_callees[call], frame), frame)
        });
        let categories = profile.stack_categories();

        Ok(CodeColumns {
            function_module: ColumnWriter::plain().write(modules)?,
            function_is_own: ColumnWriter::plain()
                .write(self.functions.ids.iter().map(|&id| own.contains(id).into()))?,
            frame_offset: ColumnWriter::delta().write(offsets)?,
            frame_category: ColumnWriter::plain()
                .write(self.frames.ids.iter().map(|&id| profile.category(id) as u64))?,
            frame_is_tagged: ColumnWriter::plain().write(frames().map(|frame| frame.tag.is_some().into()))?,
            frame_first_location: ColumnWriter::delta().write(first_locations)?,
            location_function: ColumnWriter::delta()
                .write(locations().map(|at| self.functions.number(at.function)))?,
            location_file: ColumnWriter::delta().write(files)?,
            location_line: ColumnWriter::delta().write(locations().map(|at| at.line.into()))?,
            stack_depth: ColumnWriter::delta().write(stacks().map(|id| depths[id.index()].into()))?,
            stack_frame: ColumnWriter::plain().write(stack_frames)?,
            stack_category: ColumnWriter::plain().write(stacks().map(|id| categories[id.index()] as u64))?,
        })
    }
}
