//! Adds synthetic frames to a profile, and tells the category of any frame.

use crate::{
    Category, Frame, FrameId, Function, Id, Location, Module, ModuleKind, Profile, StackId, Synthetic,
};

impl Profile {
    /// Interns a synthetic frame that is named after its kind, such as `[cut]`.
    pub fn synthetic_frame(&mut self, kind: Synthetic) -> FrameId {
        self.named_synthetic_frame(kind, kind.label())
    }

    /// Interns a synthetic frame that has a name of its own, such as a thread's.
    pub fn named_synthetic_frame(&mut self, kind: Synthetic, name: &str) -> FrameId {
        let module = self.modules.intern(Module::synthetic(kind));
        let function = self.functions.intern(Function::new(module, name, true));
        let locations = Box::new([Location { function, file: None, line: 0 }]);
        self.frames.intern(Frame { module, offset: 0, locations, tag: None })
    }

    /// A frame's tag, or else what its module makes it.
    pub fn category(&self, frame: FrameId) -> Category {
        let frame = &self.frames[frame];
        frame.tag.unwrap_or_else(|| match self.modules[frame.module].kind {
            ModuleKind::Program => Category::Application,
            ModuleKind::Library => Category::Library,
            ModuleKind::Kernel => Category::Kernel,
            ModuleKind::Synthetic(Synthetic::Waiting | Synthetic::Preempted) => Category::Waiting,
            ModuleKind::Synthetic(Synthetic::Unsampled(_)) => Category::Unsampled,
            ModuleKind::Synthetic(_) | ModuleKind::Anonymous => Category::Other,
        })
    }

    /// What a sample with this stack counts under: the innermost tag, so that a system call of an addon is
    /// the addon's, or else the category of the leaf.
    pub fn stack_category(&self, stack: StackId) -> Category {
        let tag = self.walk(stack).find_map(|frame| self.frames[frame].tag);
        tag.unwrap_or_else(|| self.category(self.stacks[stack].frame))
    }

    /// [`stack_category`](Self::stack_category) of every stack, in the order of their ids.
    pub fn stack_categories(&self) -> Vec<Category> {
        let own: Vec<_> = self.frames.iter().map(|(id, frame)| (frame.tag, self.category(id))).collect();
        let mut tags: Vec<Option<Category>> = Vec::with_capacity(self.stacks.len());
        let mut categories = Vec::with_capacity(self.stacks.len());
        for node in self.stacks.values() {
            let (tag, own) = own[node.frame.index()];
            let tag = tag.or_else(|| tags[node.caller?.index()]);
            tags.push(tag);
            categories.push(tag.unwrap_or(own));
        }
        categories
    }
}
