//! Stores waits, with what they were for and who ended them.

use super::{Resolver, rounded};
use crate::UnresolvedSample;
use crate::segment::PreviousStack;
use crate::waits::{Piece, WakerStack};
use calor_process::Task;
use calor_profile::{EventId, Id, Sample, WaitCause, Waker};

impl Resolver {
    pub(super) fn add_wait(&mut self, task: Task, Piece { start, length, stack, call, waker }: Piece) {
        let (thread, process) =
            (self.threads.states.entry(task).or_default(), self.threads.processes.get(&task.pid));
        let Some(event) = self.setup.waits else { return };
        let Some(id) = thread.id(task, process, &self.setup.excluded, &mut self.segment.profile) else {
            return;
        };
        let Some(interned) = self.segment.intern(stack.places.into_iter(), &mut thread.previous_stack) else {
            return;
        };
        let time = rounded(start);
        self.segment.profile.samples.push(Sample {
            time,
            weight: length,
            event: EventId::at(event),
            thread: id,
            stack: interned,
            cpu: stack.cpu,
            count: 1,
            joined: 0,
            fields: None,
            end: stack.end,
        });
        let waker = waker.and_then(|waker| self.intern_waker(waker));
        if call.is_some() || waker.is_some() {
            let (kind, address) = (call.map(|call| call.kind), call.and_then(|call| call.address));
            self.segment.profile.wait_causes.push(WaitCause { thread: id, time, kind, address, waker });
        }
    }

    /// `None` if its thread is excluded.
    fn intern_waker(&mut self, WakerStack { task, places }: WakerStack) -> Option<Waker> {
        let process = self.threads.processes.get(&task.pid);
        let state = self.threads.states.get_mut(&task)?;
        let thread = state.id(task, process, &self.setup.excluded, &mut self.segment.profile)?;
        Some(Waker { thread, stack: self.segment.intern(places.into_iter(), &mut PreviousStack::new())? })
    }

    /// Takes note that `waker` has ended the wait of `task`. Nothing is kept of a thread that is not recorded.
    pub(super) fn wakeup(&mut self, task: Task, waker: &UnresolvedSample<'_>) {
        let is_recorded = waker.task.pid != 0 && self.threads.states.contains_key(&waker.task);
        if !self.setup.unwinds || !is_recorded {
            return;
        }
        self.unwind(waker, true);
        // A waker's copy is short by design, and no reason to trace its thread.
        self.short_copy = None;
        if let Some(thread) = self.threads.states.get_mut(&task) {
            thread.waiting.woken_by(WakerStack { task: waker.task, places: self.stack.clone() });
        }
    }
}
