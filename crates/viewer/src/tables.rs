//! The stacks that samples have, and the frames, functions and files on them, numbered for the page.
//! What a filter has left unused is left out. The orders are those in which differences are small.

use crate::pack::{Columns, difference};
use calor_profile::{FileId, FrameId, FunctionId, Id, ModuleKind, Profile, StackId};

/// Some ids of a table, in a new order.
pub(crate) struct Numbering<I> {
    pub ids: Vec<I>,
    /// By id, counted from 1.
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
    /// Depth first.
    pub stacks: Numbering<StackId>,
    pub frames: Numbering<FrameId>,
    pub functions: Numbering<FunctionId>,
    pub files: Numbering<FileId>,
}

impl Tables {
    pub fn of(profile: &Profile) -> Self {
        // How many stacks in use are at or under each.
        let mut sizes = vec![0u32; profile.stacks.len()];
        profile.samples.iter().for_each(|sample| sizes[sample.stack.index()] = 1);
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

        // By caller, so that a stack has its place before its callees get theirs, one after the other.
        let mut order: Vec<_> =
            used().map(|(id, node)| (node.caller, frames.number(node.frame) as u32, id)).collect();
        order.sort_unstable();
        let (mut places, mut stacks) = (vec![0; sizes.len()], vec![StackId::at(0); order.len()]);
        for siblings in order.chunk_by(|a, b| a.0 == b.0) {
            let mut place = siblings[0].0.map_or(0, |caller| places[caller.index()] + 1);
            for &(.., id) in siblings {
                (places[id.index()], stacks[place as usize]) = (place, id);
                place += sizes[id.index()];
            }
        }
        Self { stacks: Numbering::of(sizes.len(), stacks), frames, functions, files }
    }

    /// In the order in which `web/src/data/profile.ts` reads them.
    pub fn write(&self, profile: &Profile, columns: &mut Columns) {
        columns.plain(self.functions.ids.iter().map(|&id| profile.functions[id].module.index() as u64));

        let frames = || self.frames.ids.iter().map(|&id| &profile.frames[id]);
        // Only machine code from a file is ever listed, and other addresses are no one's business.
        let is_in_file =
            |module| matches!(profile.modules[module].kind, ModuleKind::Program | ModuleKind::Library);
        columns.differences(frames().map(|frame| if is_in_file(frame.module) { frame.offset } else { 0 }));
        columns.plain(self.frames.ids.iter().map(|&id| profile.category(id) as u64));
        let mut firsts = vec![0];
        frames().for_each(|frame| firsts.push(firsts[firsts.len() - 1] + frame.locations.len() as u64));
        columns.differences(firsts.into_iter());

        let locations: Vec<_> = frames().flat_map(|frame| &frame.locations).collect();
        columns.differences(locations.iter().map(|at| self.functions.number(at.function)));
        columns.differences(locations.iter().map(|at| at.file.map_or(0, |file| self.files.number(file) + 1)));
        columns.differences(locations.iter().map(|at| at.line.into()));

        let mut depths: Vec<u32> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            depths.push(node.caller.map_or(0, |caller| depths[caller.index()] + 1));
        }
        columns.differences(self.stacks.ids.iter().map(|id| depths[id.index()].into()));
        // A call instruction nearly always leads to the same function, whose frames are neighbours.
        let mut last_callees = vec![0; profile.frames.len() + 1];
        columns.plain(self.stacks.ids.iter().map(|&id| {
            let node = profile.stacks[id];
            let caller = node.caller.map_or(profile.frames.len(), |it| profile.stacks[it].frame.index());
            difference(&mut last_callees[caller], self.frames.number(node.frame))
        }));
        let categories = profile.stack_categories();
        columns.plain(self.stacks.ids.iter().map(|id| categories[id.index()] as u64));
    }
}
