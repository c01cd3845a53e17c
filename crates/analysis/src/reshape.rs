//! Changes to the stacks, events and weights of a whole profile.

use calor_profile::{
    Event, EventId, Frame, FrameId, Id, Location, Profile, StackId, StackNode, Table, Thread, Unit,
};
use rustc_hash::FxHashMap;

/// The module of the frames that [`add_thread_frames`] adds.
pub const THREAD_MODULE: &str = "[thread]";
/// The frame of a sample whose every frame is hidden.
const HIDDEN: &str = "[hidden]";

/// Replaces each event by what `change` makes of it, and drops the samples of those that it makes nothing of.
pub(crate) fn change_events(profile: &mut Profile, change: impl Fn(EventId, &Event) -> Option<Event>) {
    let old = std::mem::take(&mut profile.events);
    let new: Vec<_> = old.iter().map(|(id, event)| Some(profile.events.intern(change(id, event)?))).collect();
    for samples in [&mut profile.samples, &mut profile.branches] {
        samples.retain_mut(|sample| new[sample.event.index()].map(|event| sample.event = event).is_some());
    }
}

/// Makes every event a count, which no longer says anything about the CPU time.
pub(crate) fn count_events(profile: &mut Profile) {
    change_events(profile, |_, event| Some(Event::new(event.name.clone(), Unit::Count)));
}

/// Gives each sample a weight of 1, and drops the unsampled weight.
pub fn weigh_by_samples(mut profile: Profile) -> Profile {
    count_events(&mut profile);
    profile.samples.retain_mut(|sample| {
        sample.weight = sample.count.into();
        sample.count > 0
    });
    profile
}

/// Takes locations out of every stack. Their self weight goes to the nearest caller that is left.
pub(crate) fn hide(profile: &mut Profile, is_hidden: impl Fn(&Location) -> bool) {
    let mut frames: Vec<Option<FrameId>> = Vec::new();
    for frame in std::mem::take(&mut profile.frames).values() {
        let locations: Box<[_]> = frame.locations.iter().filter(|at| !is_hidden(at)).copied().collect();
        frames.push((!locations.is_empty()).then(|| profile.frames.intern(Frame { locations, ..*frame })));
    }
    let mut stacks: Vec<Option<StackId>> = Vec::new();
    for node in std::mem::take(&mut profile.stacks).values() {
        let caller = node.caller.and_then(|caller| stacks[caller.index()]);
        let kept = frames[node.frame.index()].map(|frame| profile.stacks.intern(StackNode { caller, frame }));
        stacks.push(kept.or(caller));
    }
    let frame = profile.synthetic_frame(HIDDEN, HIDDEN);
    let nothing = profile.stacks.intern(StackNode { caller: None, frame });
    for sample in profile.samples.iter_mut().chain(&mut profile.branches) {
        sample.stack = stacks[sample.stack.index()].unwrap_or(nothing);
    }
}

/// Starts each sample's stack with a frame `NAME (pid N)`, a frame `NAME (tid N)`, or both.
pub fn add_thread_frames(mut profile: Profile, processes: bool, threads: bool) -> Profile {
    let old = std::mem::take(&mut profile.stacks);
    let mut roots = Vec::new();
    for Thread { pid, tid, name, process } in profile.threads.values().cloned().collect::<Vec<_>>() {
        let names = [
            processes.then(|| format!("{process} (pid {pid})")),
            threads.then(|| format!("{name} (tid {tid})")),
        ];
        roots.push(names.iter().flatten().fold(None, |caller, name| {
            let frame = profile.synthetic_frame(THREAD_MODULE, name.trim_start());
            Some(profile.stacks.intern(StackNode { caller, frame }))
        }));
    }
    let mut mover = Mover { old: &old, new: &mut profile.stacks, moved: FxHashMap::default() };
    for sample in &mut profile.samples {
        sample.stack = mover.under(roots[sample.thread.index()], sample.stack);
    }
    for branch in &mut profile.branches {
        branch.stack = mover.under(None, branch.stack);
    }
    profile
}

/// Copies stacks from one table to another.
struct Mover<'a> {
    old: &'a Table<StackId, StackNode>,
    new: &'a mut Table<StackId, StackNode>,
    moved: FxHashMap<(Option<StackId>, StackId), StackId>,
}

impl Mover<'_> {
    fn under(&mut self, root: Option<StackId>, stack: StackId) -> StackId {
        let (mut outer, mut missing) = (Some(stack), Vec::new());
        while let Some(stack) = outer.filter(|&stack| !self.moved.contains_key(&(root, stack))) {
            missing.push(stack);
            outer = self.old[stack].caller;
        }
        let mut caller = outer.map(|stack| self.moved[&(root, stack)]).or(root);
        for stack in missing.into_iter().rev() {
            let copy = self.new.intern(StackNode { caller, frame: self.old[stack].frame });
            self.moved.insert((root, stack), copy);
            caller = Some(copy);
        }
        self.moved[&(root, stack)]
    }
}
