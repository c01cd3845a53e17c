//! How hooks and signal handlers reach the recorder that is running.

use super::Recorder;
use crate::stack::{Boundary, Start};
use crate::sys::{Flag, Pages, PerProcess, asynchronous_signals, local, lock};
use nix::errno::Errno;
use nix::sys::signal::SigmaskHow;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// That of the resource profiler, or of `calor record --heap`.
pub(crate) static PROFILER: Slot = Slot(PerProcess::new());
/// That of lite sampling.
pub(crate) static SAMPLER: Slot = Slot(PerProcess::new());

/// Reading unwind tables takes more than may be left on a small thread, a coroutine or an alternate signal stack.
const OWN_STACK: usize = 256 << 10;
/// How often a handler yields to the holder of the lock, which a collector may have suspended.
const PATIENCE: usize = 1000;

#[derive(Default)]
struct Contents {
    recorder: Option<Box<Recorder>>,
    stack: Pages<u8>,
}

/// Room for a recorder. It is empty in a forked child.
pub(crate) struct Slot(PerProcess<Contents>);

/// Keeps `errno` and stops panics. `None` if this thread is recording already, and was interrupted.
fn exclusively<R>(work: impl FnOnce() -> Option<R>) -> Option<R> {
    let _recording = Flag::raise(&local().recording)?;
    let saved = Errno::last_raw();
    let result = catch_unwind(AssertUnwindSafe(work));
    Errno::set_raw(saved);
    result.ok()?
}

impl Slot {
    /// Gives `work` the place of the recorder.
    pub fn place<R>(&self, work: impl FnOnce(&mut Option<Box<Recorder>>) -> Option<R>) -> Option<R> {
        exclusively(|| work(&mut lock(self.0.get()?).recorder))
    }

    /// `None` if no recorder is running.
    pub fn with<R>(&self, work: impl FnOnce(&mut Recorder) -> Option<R>) -> Option<R> {
        self.place(|recorder| work(recorder.as_mut()?))
    }

    /// `None` if one is running already.
    pub fn start(&self, recorder: Recorder) -> Option<()> {
        let mut recorder = Some(Box::new(recorder));
        self.place(|place| place.is_none().then(|| *place = recorder.take()))
    }

    pub fn stop(&self) -> Option<Box<Recorder>> {
        self.place(Option::take)
    }

    /// As [`place`](Self::place), on a stack of its own, for `work` that walks the stack above `boundary`.
    pub fn for_sample<R>(
        &self,
        boundary: &Boundary,
        work: impl FnOnce(&mut Option<Box<Recorder>>, Start<'_>) -> Option<R>,
    ) -> Option<R> {
        exclusively(|| {
            let mut contents = lock(self.0.get()?);
            let saved = Start::Above(boundary).registers();
            // A handler must not find the thread on a foreign stack: a collector's would scan from there.
            let mask = asynchronous_signals().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
            let result = contents.on_own_stack(|recorder| work(recorder, Start::Saved(&saved)));
            mask.thread_set_mask().ok();
            result
        })
    }

    /// As [`with`](Self::with), on a stack of its own, for a handler that has all signals blocked.
    pub fn in_handler(&self, work: impl FnOnce(&mut Recorder)) {
        exclusively(|| {
            let mutex = self.0.get()?;
            let mut contents = (0..PATIENCE)
                .find_map(|_| mutex.try_lock().inspect_err(|_| std::thread::yield_now()).ok())?;
            contents.on_own_stack(|recorder| recorder.as_deref_mut().map(work))
        });
    }
}

impl Contents {
    #[allow(unsafe_code)]
    fn on_own_stack<R>(&mut self, work: impl FnOnce(&mut Option<Box<Recorder>>) -> Option<R>) -> Option<R> {
        let Self { recorder, stack } = self;
        if stack.is_empty() {
            *stack = Pages::new(OWN_STACK)?;
        }
        let work = AssertUnwindSafe(|| work(recorder));
        // SAFETY: the stack is aligned, the borrow makes it this thread's alone, and nothing unwinds from it.
        unsafe { psm::on_stack(stack.as_mut_ptr(), stack.len(), || catch_unwind(work).ok()?) }
    }
}
