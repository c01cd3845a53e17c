//! How hooks and signal handlers reach the recorder that is running.

use super::Recorder;
use crate::sys::{Flag, Pages, PerProcess, local, lock};
use nix::errno::Errno;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// That of the resource profiler, or of `calor record --heap`.
pub(crate) static PROFILER: Slot = Slot(PerProcess::new());
/// That of lite sampling.
pub(crate) static SAMPLER: Slot = Slot(PerProcess::new());

/// Reading unwind tables takes more than is left on a typical alternate signal stack.
const HANDLER_STACK: usize = 256 << 10;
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

    /// As [`with`](Self::with), on a stack of its own, for a handler that has all signals blocked.
    #[allow(unsafe_code)]
    pub fn in_handler(&self, work: impl FnOnce(&mut Recorder)) {
        exclusively(|| {
            let mutex = self.0.get()?;
            let mut contents = (0..PATIENCE)
                .find_map(|_| mutex.try_lock().inspect_err(|_| std::thread::yield_now()).ok())?;
            let Contents { recorder, stack } = &mut *contents;
            let recorder = recorder.as_mut()?;
            if stack.is_empty() {
                *stack = Pages::new(HANDLER_STACK)?;
            }
            let work = AssertUnwindSafe(|| work(recorder));
            // SAFETY: the stack is aligned, the lock makes it this thread's alone, and nothing unwinds from it.
            unsafe { psm::on_stack(stack.as_mut_ptr(), stack.len(), || catch_unwind(work).ok()) }
        });
    }
}
