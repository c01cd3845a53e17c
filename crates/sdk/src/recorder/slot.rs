//! How hooks and signal handlers reach the recorder that is running.

use super::Recorder;
use crate::stack::{Boundary, Start};
use crate::sys::{Flag, Pages, PerProcess, asynchronous_signals, local, lock};
use nix::errno::Errno;
use nix::sys::signal::SigmaskHow;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The resource profiler's recorder.
pub(crate) static PROFILER: RecorderSlot = RecorderSlot(PerProcess::new());
/// The recorder of lite sampling.
pub(crate) static SAMPLER: RecorderSlot = RecorderSlot(PerProcess::new());

/// Reading unwind tables takes more than may be left on a small thread, a coroutine or an alternate signal stack.
const OWN_STACK_BYTES: usize = 256 << 10;
/// How often a handler yields to the holder of the lock, which a garbage collector may have suspended.
const MAX_LOCK_ATTEMPTS: usize = 1000;

#[derive(Default)]
struct Contents {
    recorder: Option<Box<Recorder>>,
    stack: Pages<u8>,
}

/// Room for a recorder. It is empty in a forked child.
pub(crate) struct RecorderSlot(PerProcess<Contents>);

/// Keeps `errno` and stops panics. `None` if this thread is recording already, and was interrupted.
fn exclusively<R>(work: impl FnOnce() -> Option<R>) -> Option<R> {
    let _recording = Flag::raise(&local().is_recording)?;
    let saved = Errno::last_raw();
    let result = catch_unwind(AssertUnwindSafe(work));
    Errno::set_raw(saved);
    result.ok()?
}

impl RecorderSlot {
    /// Does `work` with the recorder. `None` if none is running.
    pub fn with<R>(&self, work: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
        exclusively(|| lock(self.0.get()?).recorder.as_deref_mut().map(work))
    }

    /// False if one is running already.
    pub fn start(&self, recorder: Recorder) -> bool {
        // A recorder that is not wanted is freed after the lock has been released, since `free` may be hooked.
        let mut recorder = Some(Box::new(recorder));
        exclusively(|| {
            let mut contents = lock(self.0.get()?);
            if contents.recorder.is_none() {
                contents.recorder = recorder.take();
            }
            Some(())
        });
        recorder.is_none()
    }

    pub fn stop(&self) -> Option<Box<Recorder>> {
        exclusively(|| lock(self.0.get()?).recorder.take())
    }

    /// As [`with`](Self::with), on a stack of its own, for `work` that walks the stack above `boundary`.
    pub fn for_sample(&self, boundary: &Boundary, work: impl FnOnce(&mut Recorder, Start<'_>)) {
        exclusively(|| {
            let mut contents = lock(self.0.get()?);
            let saved = Start::Above(boundary).registers();
            // A handler must not find the thread on a foreign stack: a collector's would scan from there.
            let mask = asynchronous_signals().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
            contents.on_own_stack(|recorder| work(recorder, Start::Saved(&saved)));
            mask.thread_set_mask().ok()
        });
    }

    /// As [`with`](Self::with), on a stack of its own, for a handler that has all signals blocked.
    pub fn in_handler(&self, work: impl FnOnce(&mut Recorder)) {
        exclusively(|| {
            let mutex = self.0.get()?;
            for _ in 0..MAX_LOCK_ATTEMPTS {
                if let Ok(mut contents) = mutex.try_lock() {
                    return contents.on_own_stack(work);
                }
                std::thread::yield_now();
            }
            None
        });
    }
}

impl Contents {
    #[allow(unsafe_code)]
    fn on_own_stack(&mut self, work: impl FnOnce(&mut Recorder)) -> Option<()> {
        let (recorder, stack) = (self.recorder.as_deref_mut()?, &mut self.stack);
        if stack.is_empty() {
            *stack = Pages::new(OWN_STACK_BYTES)?;
        }
        let work = AssertUnwindSafe(|| work(recorder));
        // SAFETY: the stack is aligned, the borrow makes it this thread's alone, and nothing unwinds from it.
        unsafe { psm::on_stack(stack.as_mut_ptr(), stack.len(), || catch_unwind(work).ok()) }
    }
}
