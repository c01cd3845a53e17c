//! The walk by itself, for one process: no interning and no names.

use crate::Processes;
use crate::code::Codes;
use crate::space::{AddressSpace, Region};
use crate::walk::{Cursor, Link, Walker};
use calor_process::{Mapping, Task};
use calor_profile::StackEnd;
use calor_unwind::{Arch, Registers, StackCopy};

/// Walks copies of a process's stacks just as a [`Resolver`](crate::Resolver) does.
pub struct Unwinder {
    codes: Codes,
    space: AddressSpace,
    processes: Box<dyn Processes>,
    links: Vec<Link>,
}

impl Unwinder {
    /// For a process that has these mappings of files.
    pub fn new(arch: Arch, mappings: &[Mapping], processes: Box<dyn Processes>) -> Self {
        let (mut codes, mut space) = (Codes::new(arch), AddressSpace::default());
        for mapping in mappings {
            let code = codes.load(Task::default(), mapping, &*processes);
            space.map(Region { start: mapping.start, end: mapping.end, offset: mapping.offset, code });
        }
        Self { codes, space, processes, links: Vec::new() }
    }

    /// The number of frames, and why there are no more.
    pub fn walk(&mut self, registers: Registers, mut stack: StackCopy<'_>) -> (usize, StackEnd) {
        self.links.clear();
        let mut walker = Walker {
            codes: &mut self.codes,
            space: &self.space,
            system: &*self.processes,
            task: Task::default(),
        };
        let end = walker.walk(&mut Cursor::new(registers), &mut stack, &mut self.links);
        (self.links.len(), end)
    }
}
