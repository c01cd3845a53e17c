//! One profile's samples moved into the tables of another.

use crate::{
    Frame, Function, Gap, Id, Location, Marker, Profile, Sample, StackId, StackNode, Table, WaitCause, Waker,
};

type Stacks = Table<StackId, StackNode>;

impl Profile {
    /// Adds the samples of `other` after its own, with all that belongs to them. The provisional rows are
    /// replaced. The run and the account stay as they are.
    pub fn absorb(&mut self, other: &Profile) {
        self.absorb_with(other, Table::intern);
    }

    /// The same, several times quicker, but a stack that both have is then in the table twice. That changes no
    /// report, since stacks that differ only in their addresses count as one there too.
    pub fn absorb_without_merging_stacks(&mut self, other: &Profile) {
        self.absorb_with(other, Table::push);
    }

    fn absorb_with(&mut self, other: &Profile, add_stack: impl Fn(&mut Stacks, StackNode) -> StackId) {
        let events: Vec<_> = other.events.values().map(|it| self.events.intern(it.clone())).collect();
        let threads: Vec<_> = other.threads.values().map(|it| self.threads.intern(it.clone())).collect();
        let fields: Vec<_> = other.fields.values().map(|it| self.fields.intern(it.clone())).collect();
        let stacks = absorb_code(self, other, add_stack);
        let moved = |sample: &Sample| Sample {
            event: events[sample.event.index()],
            thread: threads[sample.thread.index()],
            stack: stacks[sample.stack.index()],
            fields: sample.fields.map(|id| fields[id.index()]),
            ..*sample
        };
        self.samples.extend(other.samples.iter().map(moved));
        self.branches.extend(other.branches.iter().map(moved));
        self.provisional = other.provisional.iter().map(moved).collect();
        for marker in &other.markers {
            self.markers.push(Marker { thread: threads[marker.thread.index()], ..marker.clone() });
        }
        for gap in &other.gaps {
            self.gaps.push(Gap {
                event: events[gap.event.index()],
                thread: threads[gap.thread.index()],
                ..*gap
            });
        }
        for cause in &other.wait_causes {
            let waker = cause
                .waker
                .map(|it| Waker { thread: threads[it.thread.index()], stack: stacks[it.stack.index()] });
            self.wait_causes.push(WaitCause { thread: threads[cause.thread.index()], waker, ..*cause });
        }
        self.processes.add_all(&other.processes);
    }

    /// Adds only the gaps of `other`.
    pub fn absorb_gaps(&mut self, other: &Profile) {
        for gap in &other.gaps {
            let event = self.events.intern(other.events[gap.event].clone());
            let thread = self.threads.intern(other.threads[gap.thread].clone());
            self.gaps.push(Gap { event, thread, ..*gap });
        }
    }
}

/// Returns the id in `profile` of each of the stacks of `other`.
fn absorb_code(
    profile: &mut Profile,
    other: &Profile,
    add_stack: impl Fn(&mut Stacks, StackNode) -> StackId,
) -> Vec<StackId> {
    let modules: Vec<_> = other.modules.values().map(|it| profile.modules.intern(it.clone())).collect();
    let files: Vec<_> = other.files.values().map(|it| profile.files.intern(it.clone())).collect();
    let function = |it: &Function| Function { module: modules[it.module.index()], ..it.clone() };
    let functions: Vec<_> =
        other.functions.values().map(|it| profile.functions.intern(function(it))).collect();
    let location = |at: &Location| Location {
        function: functions[at.function.index()],
        file: at.file.map(|file| files[file.index()]),
        line: at.line,
    };
    let frame = |it: &Frame| Frame {
        module: modules[it.module.index()],
        locations: it.locations.iter().map(location).collect(),
        ..*it
    };
    let frames: Vec<_> = other.frames.values().map(|it| profile.frames.intern(frame(it))).collect();
    let mut stacks: Vec<StackId> = Vec::with_capacity(other.stacks.len());
    for node in other.stacks.values() {
        let caller = node.caller.map(|caller| stacks[caller.index()]);
        stacks.push(add_stack(&mut profile.stacks, StackNode { caller, frame: frames[node.frame.index()] }));
    }
    stacks
}
