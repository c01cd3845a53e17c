//! What the walker shows a runtime, and what it gets back.

use crate::LiveMemory;
use calor_process::Task;
use calor_profile::{Category, Note};
use calor_unwind::{Memory, Pc, ProcessAddress, Registers};
use std::sync::Arc;

/// What a runtime says of the frames at one address of its binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// They are the runtime's own, as an interpreter's are. The instance [steps](crate::Instance::step) over them and
    /// [expands](crate::Instance::expand) them. A return address here needs no call before it.
    Managed,
    /// They are walked as any native frame, and then the instance expands them.
    Evaluator,
    /// They are walked by their instructions. Where those give no caller, the instance steps. A leaf is also
    /// expanded.
    Stub,
    /// The function may move to another stack, after which its unwind table describes the wrong one.
    MaySwitchStacks,
    /// The runtime itself has moved to another stack here, or has faked a call. The instance
    /// [crosses](crate::Instance::cross) to the callers, and checks them by itself.
    Switch,
    /// The runtime planted this return address at the root of a stack.
    Root,
}

/// A frame of machine code that a walk has come to.
pub struct NativeFrame<'a> {
    /// The frame's instruction pointer or return address.
    pub pc: Pc<ProcessAddress>,
    /// Its registers. In a caller, only those that its callees had to preserve can be trusted.
    pub registers: &'a Registers,
    /// Whose code it runs.
    pub code: CodeKind,
    /// Whose code it has called, unless it is the leaf.
    pub callee: Option<CodeKind>,
}

/// What the walker knows besides of a frame that was claimed as a [`Claim::Switch`].
pub struct StackSwitch<'a> {
    /// Where the function that it has called stands, unless it is the leaf.
    pub callee_pc: Option<Pc<ProcessAddress>>,
    /// The return addresses in the chain of frame records that starts at its frame pointer, at the instant of the
    /// sample. The chain may lead to another stack. It is unchecked, and may end early or be empty.
    pub frame_chain: &'a [u64],
}

/// What lies beyond a [`Claim::Switch`].
#[derive(Clone, Debug)]
pub enum Crossing {
    /// A caller with these registers.
    Caller(Registers),
    /// A function that was interrupted with these registers, and has made no call.
    Interrupted(Registers),
    /// The callers that have these return addresses, from the inside out. The last is the root.
    ReturnAddresses(Vec<ProcessAddress>),
    /// Nothing: the frame is the root of its stack.
    Root,
}

/// Whose code an address is in, as one runtime sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// In no binary, as a JIT's code is.
    Generated,
    /// In the runtime's own binary, where it has made this claim.
    Own(Option<Claim>),
    /// In another binary.
    Foreign,
}

/// The walk in progress.
pub trait WalkContext {
    /// The thread that was sampled.
    fn task(&self) -> Task;

    /// When it was sampled, in nanoseconds on the recording's clock.
    fn time(&self) -> u64;

    /// Its stack, and whatever a [`StopReader`](crate::StopReader) copied, as they were at the instant of the sample.
    fn snapshot(&mut self) -> &mut dyn Memory;

    /// Whether frames outside the stack are to be had: the snapshot has them, or the thread can be stopped for
    /// them. If not, as in a recording of the whole system, a runtime should leave the native frames as they are.
    fn has_stops(&self) -> bool;

    /// Gives the profile a note.
    fn note(&mut self, note: Note);

    /// Gives the thread the name that its language has for it, in place of the kernel's.
    fn name_thread(&mut self, name: String);

    /// Its process's memory as it is now.
    fn live(&self) -> &dyn LiveMemory;

    /// Whose code `pc` is in, or `None` if it is not in code.
    fn code_at(&mut self, pc: Pc<ProcessAddress>) -> Option<CodeKind>;
}

/// One of the frames that a native frame stands for.
#[derive(Clone, Debug)]
pub enum Expanded {
    /// The native frame itself.
    Native,
    /// Nothing, because the frame is only the runtime's way of running the others.
    Hidden,
    /// A function of the runtime's language, which has its name already.
    Source(SourceFrame),
    /// A function of JavaScript, with those that are inlined in it. Source maps are applied when it is named.
    Script(Arc<crate::jit::ScriptFrame>),
    /// An interpreted function, by a pointer to its bytecode. It gets its name from the runtime's [log](crate::jit).
    Bytecode(ProcessAddress),
}

/// A function of a runtime's language, at one of its lines.
#[derive(Clone, Debug)]
pub struct SourceFrame {
    /// An instance should keep this and hand out the same one each time: the walker tells functions apart by their
    /// pointers, and compares names only once for each new one.
    pub function: Arc<SourceFunction>,
    /// The line that was running, or 0 if unknown.
    pub line: u32,
    /// What ran it, such as an interpreter.
    pub category: Category,
}

/// A function's name and place, copied while the process still has them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFunction {
    /// The name as its language writes it.
    pub name: Arc<str>,
    /// The source file, or empty. It is also the function's module in a profile.
    pub file: Arc<str>,
    /// The line of its definition, or 0 if unknown.
    pub first_line: u32,
}
