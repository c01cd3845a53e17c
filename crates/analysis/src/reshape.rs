//! Changes to the stacks and the weights of a whole profile, for an export.

use calor_profile::{Event, Id, Profile, StackId, StackNode, Synthetic, Table, Thread, Unit};
use rustc_hash::FxHashMap;

/// Gives each sample a weight of 1, and drops the unsampled weight.
pub fn weigh_by_samples(mut profile: Profile) -> Profile {
    let recorded = std::mem::take(&mut profile.events);
    let counts: Vec<_> =
        recorded.values().map(|event| profile.events.intern(Event::new(&event.name, Unit::Count))).collect();
    profile.samples.retain(|sample| !sample.is_gap());
    for sample in &mut profile.samples {
        (sample.event, sample.weight) = (counts[sample.event.index()], sample.count.into());
    }
    for branch in &mut profile.branches {
        branch.event = counts[branch.event.index()];
    }
    profile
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
        let mut caller = None;
        for name in names.iter().flatten() {
            let frame = profile.named_synthetic_frame(Synthetic::Thread, name.trim_start());
            caller = Some(profile.stacks.intern(StackNode { caller, frame }));
        }
        roots.push(caller);
    }
    let mut copier =
        StackCopier { old: &old, new: std::mem::take(&mut profile.stacks), copies: FxHashMap::default() };
    let mut samples = std::mem::take(&mut profile.samples);
    for sample in &mut samples {
        sample.stack = copier.copy_under(roots[sample.thread.index()], sample.stack);
    }
    for stack in profile.stack_ids_mut() {
        *stack = copier.copy_under(None, *stack);
    }
    Profile { samples, stacks: copier.new, ..profile }
}

/// Copies stacks from one table to another.
struct StackCopier<'a> {
    old: &'a Table<StackId, StackNode>,
    new: Table<StackId, StackNode>,
    /// By the new root and the old stack.
    copies: FxHashMap<(Option<StackId>, StackId), StackId>,
}

impl StackCopier<'_> {
    fn copy_under(&mut self, root: Option<StackId>, stack: StackId) -> StackId {
        let (mut outer, mut missing) = (Some(stack), Vec::new());
        while let Some(stack) = outer.filter(|&stack| !self.copies.contains_key(&(root, stack))) {
            missing.push(stack);
            outer = self.old[stack].caller;
        }
        let mut caller = outer.map(|stack| self.copies[&(root, stack)]).or(root);
        for stack in missing.into_iter().rev() {
            let copy = self.new.intern(StackNode { caller, frame: self.old[stack].frame });
            self.copies.insert((root, stack), copy);
            caller = Some(copy);
        }
        self.copies[&(root, stack)]
    }
}
