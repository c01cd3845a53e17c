//! What a runtime implements.

use crate::{
    Claim, Crossing, Expanded, LiveMemory, LoadBias, NativeFrame, RuntimeFlag, StackSwitch, StopReader,
    WalkContext,
};
use calor_binary::Binary;
use calor_profile::{Module, Note};
use calor_unwind::{Pc, Registers, Step, Stop};
use std::sync::Arc;

/// Looks for one runtime in a binary that has just been opened. It runs for every binary, so it must be quick
/// to say no.
pub type Detector = fn(&Module, &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>>;

/// A runtime as one binary has it. All processes that map the binary share this.
pub trait RuntimeBinary: Send + Sync {
    /// How to leave the frames at `pc`, if the runtime has unwind tables of its own. They are preferred to `native`,
    /// and the answer is cached.
    fn table_step(&self, _pc: Pc, _native: Step) -> Option<Step> {
        None
    }

    /// Whether frames at `pc` need the runtime. `native` is how the walker would leave them by itself. The answer
    /// is cached, and the first runtime of a binary to claim an address has it.
    fn claim(&self, _pc: Pc, _native: Step) -> Option<Claim> {
        None
    }

    /// Starts on one process. It is called before the first walk of the process, and again after a fork or an exec.
    /// Each thread that walks stacks gets an instance of its own, which sees only some of the samples.
    fn attach(
        self: Arc<Self>,
        _memory: &dyn LiveMemory,
        _bias: LoadBias,
    ) -> Result<Box<dyn Instance>, AttachError> {
        Err(AttachError::Unneeded)
    }
}

/// Why a process has no [`Instance`].
#[derive(Debug)]
pub enum AttachError {
    /// The runtime keeps nothing for a process: its claims say it all.
    Unneeded,
    /// It has not set itself up yet. The walker tries again at the next sample.
    NotReady,
    /// Its frames cannot be read, as in an unknown version. The profile gets this note, and native stacks.
    Unsupported(Note),
}

/// A runtime in one process.
///
/// [`step`](Self::step) and [`expand`](Self::expand) are called for the frames that its binary has claimed, and for
/// every frame in generated code, which may well be another runtime's.
pub trait Instance: Send {
    /// Called before each walk that the instance may take part in. Frames then come from the leaf outwards.
    fn start_walk(&mut self) {}

    /// The registers of the frame's caller, or `None` to leave the frame to the walker. The walker cuts the stack
    /// if the call before the return address cannot have led to the frame.
    fn step(
        &mut self,
        _frame: &NativeFrame<'_>,
        _walk: &mut dyn WalkContext,
    ) -> Option<Result<Registers, Stop>> {
        None
    }

    /// What lies beyond a frame that its binary has claimed as a [`Claim::Switch`]. [`Stop::Memory`] has the engine stop
    /// the thread for later samples, and so use the [`stop_reader`](Self::stop_reader).
    fn cross(
        &mut self,
        _frame: &NativeFrame<'_>,
        _switch: &StackSwitch<'_>,
        _walk: &mut dyn WalkContext,
    ) -> Result<Crossing, Stop> {
        Err(Stop::Broken)
    }

    /// Appends what to show in place of the frame, from the inside out. If it appends nothing, the frame shows as
    /// it is. `caller` is `None` if the walk ends here.
    ///
    /// An error cuts the stack after what has been appended. [`Stop::Memory`] also has the engine stop the thread
    /// for later samples, and so use the [`stop_reader`](Self::stop_reader).
    fn expand(
        &mut self,
        _frame: &NativeFrame<'_>,
        _caller: Option<&Registers>,
        _walk: &mut dyn WalkContext,
        _shown: &mut Vec<Expanded>,
    ) -> Result<(), Stop> {
        Ok(())
    }

    /// Called after a walk, which `is_whole` if it reached the root. True has the sample walked once more, for a runtime
    /// that can tell only from the whole stack which frame is which.
    fn wants_second_walk(&mut self, _is_whole: bool) -> bool {
        false
    }

    /// A flag that would make its frames more exact. It is asked for once, and set only in a program that Calor
    /// has launched.
    fn wanted_flag(&self) -> Option<RuntimeFlag> {
        None
    }

    /// What copies the runtime's frames while a thread stands still, if they are not on its stack.
    fn stop_reader(&self) -> Option<Arc<dyn StopReader>> {
        None
    }
}
