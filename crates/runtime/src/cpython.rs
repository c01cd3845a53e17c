//! CPython under `-X perf`, which calls each Python function through a trampoline of its own and lists the
//! trampolines in a perf map.

use crate::{AttachError, CodeKind, Instance, LiveMemory, LoadBias, NativeFrame, RuntimeBinary, WalkContext};
use calor_binary::Binary;
use calor_profile::Module;
use calor_unwind::{Arch, CompactRule, Registers, Stop};
use std::sync::Arc;

/// Only on x86-64 are there trampolines without a frame pointer.
const ARCH: Arch = Arch::X86_64;

struct CPython;

pub(crate) fn detect(module: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    let has_name = module.name().starts_with("python") || module.name().starts_with("libpython");
    if has_name && binary.elf.arch() == Some(ARCH) { Some(Arc::new(CPython)) } else { None }
}

/// Whether a native function is the interpreter's loop.
pub(crate) fn is_evaluator(function: &str) -> bool {
    function.starts_with("_PyEval_EvalFrame")
}

impl RuntimeBinary for CPython {
    fn attach(self: Arc<Self>, _: &dyn LiveMemory, _: LoadBias) -> Result<Box<dyn Instance>, AttachError> {
        Ok(Box::new(CPython))
    }
}

impl Instance for CPython {
    /// Older trampolines push a word of padding where newer ones push the frame pointer.
    fn step(
        &mut self,
        frame: &NativeFrame<'_>,
        walk: &mut dyn WalkContext,
    ) -> Option<Result<Registers, Stop>> {
        let is_trampoline = frame.pc.is_return() && matches!(frame.callee, Some(CodeKind::Own(_)));
        if !is_trampoline || frame.registers.get(ARCH.fp()) == frame.registers.get(ARCH.sp()) {
            return None;
        }
        let mut caller = frame.registers.clone();
        Some(CompactRule::at_entry(ARCH, 1).step(ARCH, &mut caller, &mut walk.snapshot()).map(|()| caller))
    }
}
