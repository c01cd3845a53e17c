//! Ties work to the code that asked for it.
//!
//! Whoever queues a task acquires a context, and whoever runs the task enters it. The library's profiles
//! then show the task under the stack that queued it:
//!
//! ```text
//! main ─▶ submit ─▶ [async] ─▶ worker ─▶ task
//! ```
#![allow(unsafe_code)]

use crate::Error;
use crate::stack::{Boundary, Frame, Start, Walker};
use crate::sys::{PerProcess, local};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How much of a chain of contexts is shown.
#[derive(Clone, Copy)]
pub(crate) struct Depths {
    pub contexts: usize,
    pub frames: usize,
}

impl Depths {
    /// A task that queues itself again makes a chain without end, so only the latest links are kept.
    pub const ALL: Self = Self { contexts: 16, frames: usize::MAX };
}

/// The stack at which it was acquired, and those of the contexts that were running there.
#[derive(Clone)]
pub struct AsyncContext(Arc<[Arc<[Frame]>]>);

/// An entry in a thread's stack of running contexts. Signal handlers read it.
pub(crate) struct Pushed {
    context: AsyncContext,
    handle: u64,
    below: *mut Pushed,
}

/// The context that is running on this thread.
fn with_current<R>(look: impl FnOnce(Option<&AsyncContext>) -> R) -> R {
    // SAFETY: only this thread frees its entries, and it takes one off before it does.
    look(unsafe { local().context.load(Acquire).as_ref() }.map(|pushed| &pushed.context))
}

/// Adds the running context's stacks to a walk, as its callers.
pub(crate) fn append_current(walker: &mut Walker, depths: Depths) {
    with_current(|current| {
        for stack in current.iter().flat_map(|context| context.0.iter()).take(depths.contexts) {
            walker.push(Frame::ASYNC);
            stack.iter().take(depths.frames).for_each(|&frame| walker.push(frame));
            (stack.len() > depths.frames).then(|| walker.push(Frame::CUT));
        }
    });
}

impl AsyncContext {
    /// Takes the caller's stack.
    #[inline(never)]
    pub fn acquire() -> Result<Self, Error> {
        Self::acquire_above(&Boundary::default())
    }

    #[doc(hidden)]
    pub fn acquire_above(boundary: &Boundary) -> Result<Self, Error> {
        // One for each thread that acquires at the same moment. Each keeps the rules that it has looked up.
        static IDLE: PerProcess<Vec<Walker>> = PerProcess::new();
        let idle = IDLE.lock()?.pop();
        let mut walker = idle.or_else(Walker::new).ok_or_else(Error::no_memory)?;
        walker.walk(Start::Above(boundary), usize::MAX);
        let own = walker.frames().collect();
        IDLE.lock()?.push(walker);
        Ok(with_current(|outer| {
            let outer = outer.into_iter().flat_map(|context| context.0.iter().cloned());
            Self([own].into_iter().chain(outer).take(Depths::ALL.contexts).collect())
        }))
    }

    /// Does `work` under this context.
    pub fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Entered(u64);
        impl Drop for Entered {
            fn drop(&mut self) {
                pop(self.0);
            }
        }
        let entered = Entered(Arc::as_ptr(&self.0).cast::<u8>() as u64 | 1 << 63);
        self.push(entered.0);
        work()
    }

    fn push(&self, handle: u64) {
        let top = &local().context;
        let pushed = Pushed { context: self.clone(), handle, below: top.load(Relaxed) };
        top.store(Box::into_raw(Box::new(pushed)), Release);
    }

    /// A number for [`push`], which holds until [`release`]. It is never 0.
    pub fn into_handle(self) -> Result<u64, Error> {
        static LAST: AtomicU64 = AtomicU64::new(0);
        let handle = LAST.fetch_add(1, Relaxed) + 1;
        HANDLES.lock()?.insert(handle, self);
        Ok(handle)
    }
}

static HANDLES: PerProcess<FxHashMap<u64, AsyncContext>> = PerProcess::new();

/// Runs the thread under a context until [`pop`]. An unknown handle is ignored.
pub fn push(handle: u64) {
    HANDLES.lock().ok().and_then(|handles| handles.get(&handle).cloned()).inspect(|it| it.push(handle));
}

/// Ends the thread's latest [`push`] of this handle.
pub fn pop(handle: u64) {
    let mut link = local().context.as_ptr();
    // SAFETY: the entries are this thread's boxes. One store takes an entry off, so a signal handler finds
    // a whole list before and after it.
    unsafe {
        while let Some(&Pushed { handle: found, below, .. }) = (*link).as_ref() {
            let entry = *link;
            if found == handle {
                link.write_volatile(below);
                std::sync::atomic::compiler_fence(Release);
                return drop(Box::from_raw(entry));
            }
            link = &raw mut (*entry).below;
        }
    }
}

/// Gives a handle back. Threads that run under it go on doing so.
pub fn release(handle: u64) {
    HANDLES.lock().map(|mut handles| handles.remove(&handle)).ok();
}
