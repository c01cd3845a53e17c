//! Puts a sample's stack together from its user frames and its kernel frames.

use super::{Resolver, ShortCopy};
use crate::Setup;
use crate::call_chain::MAX_KERNEL_FRAMES;
use crate::deep::DeepSamples;
use crate::input::{UnresolvedSample, UserStack};
use crate::module::{ModuleKey, ModuleOffset};
use crate::segment::PreviousStack;
use crate::user_stack::{self, Walk};
use crate::walk::Walker;
use calor_profile::{MAIN_EVENT, StackEnd};
use calor_unwind::ProcessAddress;

/// Every wait ends in `schedule` or one of its kin, which says nothing about it.
const SCHEDULER_FRAMES: usize = 1;

impl Resolver {
    /// Finds a sample's frames, and leaves them in `self.stack`.
    pub(super) fn unwind(&mut self, sample: &UnresolvedSample<'_>, is_stop: bool) -> Walk {
        let is_wait = self.setup.waits == Some(sample.event.into());
        let process = self.threads.processes.entry(sample.task.pid).or_default();
        let thread = self.threads.states.entry(sample.task).or_default();
        if process.runtimes.attach(&*self.system, sample.task, &mut self.segment.profile.account) {
            self.setup.stop_readers.set(sample.task.pid, process.runtimes.stop_readers());
        }
        if !process.runtimes.instances.is_empty() {
            process.runtimes.sample_time = sample.time;
            process.runtimes.has_stops = has_stops(&self.setup, sample, &thread.deep);
            self.walked_ahead.take_if(|ahead| ahead.has_stops != process.runtimes.has_stops);
        }
        let mut walker = Walker {
            modules: &mut self.modules,
            space: &process.space,
            runtimes: &mut process.runtimes,
            system: &*self.system,
            task: sample.task,
            outer_frames: &mut thread.outer_frames,
        };
        process.started = process.started
            || sample.kernel.is_none()
            || !user_stack::predates_program(&walker, &sample.user);
        self.user_frames.clear();
        let walk = match &sample.user {
            UserStack::Walked { end: StackEnd::Unchecked | StackEnd::LeafOnly, .. } if !process.started => {
                Walk::without_memory(StackEnd::Unchecked)
            }
            _ if !process.started => Walk::without_memory(StackEnd::Root),
            UserStack::Snapshot(snapshot) if !self.setup.unwinds => {
                user_stack::take_as_given(&walker, &[snapshot.registers.pc], &mut self.user_frames);
                Walk::without_memory(StackEnd::LeafOnly)
            }
            user => match self.walked_ahead.take() {
                Some(ahead) => {
                    self.user_frames = ahead.frames;
                    (process.runtimes.notes, process.runtimes.thread_name) = (ahead.notes, ahead.thread_name);
                    ahead.walk
                }
                None => user_stack::unwind(&mut walker, user, &mut thread.last_frames, &mut self.user_frames),
            },
        };
        for note in process.runtimes.notes.drain(..) {
            self.segment.profile.account.note(note);
        }
        if let Some(name) = process.runtimes.thread_name.take() {
            thread.set_runtime_name(name);
        }
        if !is_stop && !is_wait {
            thread.short_copies = thread.short_copies << 1 | u64::from(walk.end == StackEnd::CopyEnded);
        }
        if walk.end == StackEnd::CopyEnded
            && let Some(leaf) = self.user_frames.first()
        {
            self.short_copy = Some(ShortCopy {
                task: sample.task,
                sp: leaf.sp,
                wanted: walk.reach,
                has_crossed: walk.has_crossed,
                recent: thread.short_copies.count_ones(),
                is_wait,
                is_stop,
            });
        }

        self.stack.clear();
        if walk.end.is_cut() {
            self.stack.push(ModuleOffset::only(ModuleKey::CUT));
        }
        self.stack.extend(self.user_frames.iter().rev().map(|frame| frame.at));
        let Some(kernel) = &sample.kernel else { return walk };
        let user_frames = self.stack.len();
        if self.setup.kernel_frames {
            let chain = kernel.chain.iter().take(MAX_KERNEL_FRAMES).enumerate();
            for (depth, address) in chain.skip(if is_wait { SCHEDULER_FRAMES } else { 0 }).rev() {
                // All but the innermost frame are return addresses.
                self.stack.push(in_kernel(if depth > 0 { address.wrapping_sub(1) } else { kernel.ip }));
            }
        }
        if self.stack.len() == user_frames && !is_wait {
            if self.setup.kernel_frames {
                self.stack.push(in_kernel(kernel.ip));
            } else if self.user_frames.is_empty() {
                self.stack.push(ModuleOffset::only(ModuleKey::KERNEL));
            }
        }
        walk
    }

    pub(super) fn add_jumps(&mut self, sample: &UnresolvedSample<'_>, taken: calor_profile::Sample) {
        let space = &self.threads.processes.entry(sample.task.pid).or_default().space;
        let place = |address| match space.offset_of(ProcessAddress(address)) {
            None if address >> 63 == 1 => in_kernel(address),
            place => place.unwrap_or(ModuleOffset::only(ModuleKey::UNMAPPED)),
        };
        for jump in &sample.jumps {
            if let Some(stack) =
                self.segment.intern([jump.from, jump.to].into_iter().map(place), &mut PreviousStack::new())
            {
                let branch = calor_profile::Sample { stack, weight: 1, end: StackEnd::LeafOnly, ..taken };
                self.segment.profile.branches.push(branch);
            }
        }
    }
}

/// See [`calor_runtime::WalkContext::has_stops`]. `deep` is that of the sample's thread.
pub(super) fn has_stops(setup: &Setup, sample: &UnresolvedSample<'_>, deep: &DeepSamples) -> bool {
    let is_copied = matches!(&sample.user, UserStack::Snapshot(it) if it.reaches_off_stack(setup.arch));
    let event = usize::from(sample.event);
    let stop_will_stand_for_it = event == MAIN_EVENT && !deep.refuses(sample.kernel.is_some());
    is_copied
        || setup.stops_at_each_sample
        || setup.deep_from.is_some() && (setup.waits == Some(event) || stop_will_stand_for_it)
}

fn in_kernel(address: u64) -> ModuleOffset {
    ModuleOffset { module: ModuleKey::KERNEL, offset: address }
}
