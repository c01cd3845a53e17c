//! Ties work to the code that asked for it.
//!
//! Whoever queues a task acquires a context, and whoever runs the task enters it. The library's profiles
//! then show the task under the stack that queued it:
//!
//! ```text
//! main ─▶ submit ─▶ [async] ─▶ worker ─▶ task
//! ```
#![allow(unsafe_code)]

use crate::stack::{Boundary, Frame, Start, Walker};
use crate::sys::{PerProcess, local};
use crate::{Error, agent};
use calor_heap_agent::protocol::{CONTEXT_CUT, CONTEXT_ROOT};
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
pub struct AsyncContext(Arc<Chain>);

struct Chain {
    /// Each from its leaf, the latest first.
    stacks: Vec<Arc<[Frame]>>,
    /// The same in the form that the heap agent takes, if that is recording.
    for_agent: Vec<u64>,
}

impl Chain {
    fn new(stacks: Vec<Arc<[Frame]>>) -> Self {
        let mut for_agent = Vec::new();
        if agent::is_recording() {
            for stack in &stacks {
                for frame in stack.iter() {
                    if let Frame::Code { address, .. } = frame {
                        for_agent.push(*address);
                    }
                }
                for_agent.push(if stack.last() == Some(&Frame::Cut) { CONTEXT_CUT } else { CONTEXT_ROOT });
            }
        }
        Self { stacks, for_agent }
    }
}

/// An entry in a thread's stack of running contexts. Signal handlers read it.
struct Pushed {
    context: AsyncContext,
    handle: u64,
    below: *mut Pushed,
}

/// The context that is running on this thread.
fn with_current<R>(look: impl FnOnce(Option<&AsyncContext>) -> R) -> R {
    // SAFETY: only this thread frees its entries, and it takes one off before it does.
    look(unsafe { local().context.load(Acquire).cast::<Pushed>().as_ref() }.map(|pushed| &pushed.context))
}

/// Adds the running context's stacks to a walk, as its callers.
pub(crate) fn append_current(walker: &mut Walker, depths: Depths) {
    with_current(|current| {
        for stack in current.iter().flat_map(|context| &context.0.stacks).take(depths.contexts) {
            walker.push(Frame::Async);
            for &frame in stack.iter().take(depths.frames) {
                walker.push(frame);
            }
            if stack.len() > depths.frames {
                walker.push(Frame::Cut);
            }
        }
    });
}

/// Tells the heap agent which context is running on this thread now.
fn tell_agent() {
    // SAFETY: an entry is freed only after it has been taken off, and this has been called again.
    with_current(|current| unsafe {
        agent::set_context(current.map_or(&[], |context| &context.0.for_agent))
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
        let own = walker.frames().into();
        IDLE.lock()?.push(walker);
        Ok(with_current(|outer| {
            let outer = outer.into_iter().flat_map(|context| context.0.stacks.iter().cloned());
            Self(Chain::new([own].into_iter().chain(outer).take(Depths::ALL.contexts).collect()).into())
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
        let pushed = Pushed { context: self.clone(), handle, below: top.load(Relaxed).cast() };
        top.store(Box::into_raw(Box::new(pushed)).cast(), Release);
        tell_agent();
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
    if let Some(context) = HANDLES.lock().ok().and_then(|handles| handles.get(&handle).cloned()) {
        context.push(handle);
    }
}

/// Ends the thread's latest [`push`] of this handle.
pub fn pop(handle: u64) {
    let mut link = local().context.as_ptr().cast::<*mut Pushed>();
    // SAFETY: the entries are this thread's boxes. One store takes an entry off, so a signal handler finds
    // a whole list before and after it.
    unsafe {
        while let Some(&Pushed { handle: found, below, .. }) = (*link).as_ref() {
            let entry = *link;
            if found == handle {
                link.write_volatile(below);
                std::sync::atomic::compiler_fence(Release);
                tell_agent();
                return drop(Box::from_raw(entry));
            }
            link = &raw mut (*entry).below;
        }
    }
}

/// Gives a handle back. Threads that run under it go on doing so.
pub fn release(handle: u64) {
    // The context is freed after the lock has been released.
    let _context = HANDLES.lock().map(|mut handles| handles.remove(&handle));
}
