//! The two kinds of frames for which .NET's frame pointers on x86-64 would leave a caller out.
//!
//! - A small method may set no frame pointer, and have no return to work its frame out from, as when it only throws.
//! - A method whose loop is optimised in mid-run goes on in a new frame on top of its old one. That is *on-stack
//!   replacement*. The new frame's record has the old frame's return address and its *caller's* frame pointer.

use crate::{
    AttachError, CodeKind, Expanded, Instance, LiveMemory, LoadBias, NativeFrame, RuntimeBinary, WalkContext,
};
use calor_binary::{Binary, BoundedCache};
use calor_profile::Module;
use calor_unwind::{Arch, Pc, ProcessAddress, Registers, Stop, frame_pointer_step};
use std::sync::Arc;

const ARCH: Arch = Arch::X86_64;
const PAGE: u64 = 4096;
const MAX_CALLS: usize = 65_536;
/// A method without a frame pointer has few words on the stack.
const MAX_FRAMELESS_BYTES: u64 = 128;
const MAX_REPLACED_BYTES: u64 = 64 << 10;

struct CoreClr;

/// An application in a single file has the runtime in its own executable.
pub(crate) fn detect(module: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    let may_be = module.name() == "libcoreclr.so" || binary.elf.is_program();
    let is_runtime = may_be && binary.elf.exported_address("g_dacTable").is_some();
    (is_runtime && binary.elf.arch() == Some(ARCH)).then(|| Arc::new(CoreClr) as _)
}

impl RuntimeBinary for CoreClr {
    fn attach(self: Arc<Self>, _: &dyn LiveMemory, _: LoadBias) -> Result<Box<dyn Instance>, AttachError> {
        Ok(Box::new(Frames { calls: BoundedCache::new(MAX_CALLS) }))
    }
}

/// What the code before a return address says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Call {
    /// Whether it is the call by which a loop asks to be replaced.
    is_patchpoint: bool,
    /// How far above the stack pointer the nearest prologue has put the frame pointer. If the method has set none,
    /// that prologue is another method's.
    fp_distance: Option<u64>,
}

impl Call {
    fn ending(code: &[u8]) -> Self {
        // lea rdi, [rbp - COUNTER]; mov esi, IL_OFFSET; call, after `jg` over these.
        let is_patchpoint = [4, 7].into_iter().flat_map(|lea| [5, 6].map(|call| lea + 5 + call)).any(|len| {
            let tail = code.len().checked_sub(len + 2).map(|start| &code[start..]);
            matches!(tail, Some(&[0x7f, over, 0x48, 0x8d, 0x7d | 0xbd, ..]) if usize::from(over) == len)
        });
        let fp_distance = (0..code.len()).rev().find_map(|at| match code[at..] {
            // push rbp; mov rbp, rsp
            [0x55, 0x48, 0x8b, 0xec, ..] => Some(0),
            // lea rbp, [rsp + DISTANCE]
            [0x48, 0x8d, 0x6c, 0x24, distance, ..] => Some(distance.into()),
            [0x48, 0x8d, 0xac, 0x24, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d]).into()),
            _ => None,
        });
        Self { is_patchpoint, fp_distance }
    }
}

struct Frames {
    calls: BoundedCache<u64, Call>,
}

impl Frames {
    fn call_before(&mut self, return_address: u64, code: &dyn LiveMemory) -> Call {
        if let Some(call) = self.calls.get(return_address) {
            return call;
        }
        let page = return_address.saturating_sub(1) / PAGE * PAGE;
        let read_from = |start: u64| {
            let mut bytes = vec![0; (return_address - start) as usize];
            (code.read(ProcessAddress(start), &mut bytes) == bytes.len()).then_some(bytes)
        };
        let bytes = read_from(page.saturating_sub(PAGE)).or_else(|| read_from(page));
        let call = bytes.map(|bytes| Call::ending(&bytes)).unwrap_or_default();
        self.calls.insert(return_address, call);
        call
    }

    /// Whether the frame is the old one of a method that has been replaced.
    fn is_replaced(&mut self, frame: &NativeFrame<'_>, walk: &dyn WalkContext) -> bool {
        frame.code == CodeKind::Generated
            && frame.callee == Some(CodeKind::Generated)
            && frame.pc.is_return()
            && self.call_before(frame.pc.address().0, walk.live()).is_patchpoint
    }

    /// For a method that seems not to have set the frame pointer: the first word on the stack that can be its return
    /// address, as its caller's registers. It may be a leftover.
    fn possible_caller(&mut self, frame: &NativeFrame<'_>, walk: &mut dyn WalkContext) -> Option<Registers> {
        let registers = frame.registers;
        let (sp, fp) = registers.get(ARCH.sp()).zip(registers.get(ARCH.fp()))?;
        if frame.code != CodeKind::Generated
            || !frame.pc.is_return()
            || self.call_before(registers.pc, walk.live()).fp_distance? == fp.checked_sub(sp)?
        {
            return None;
        }
        // Each frame is a multiple of 16 bytes, with its return address at the top.
        for caller_sp in (sp + 16..=fp.min(sp + MAX_FRAMELESS_BYTES)).step_by(16) {
            let pc = walk.snapshot().word(caller_sp - 8)?;
            if walk.code_at(Pc::ReturnAddress(ProcessAddress(pc))) == Some(CodeKind::Generated) {
                let mut caller = Registers::default();
                caller.pc = pc;
                caller.set(ARCH.sp(), caller_sp);
                caller.set(ARCH.fp(), fp);
                return Some(caller);
            }
        }
        None
    }

    /// Whether the frame pointer is where the method's own prologue puts it.
    fn has_set_fp(&mut self, registers: &Registers, walk: &dyn WalkContext) -> bool {
        let distance =
            registers.get(ARCH.fp()).zip(registers.get(ARCH.sp())).map(|(fp, sp)| fp.wrapping_sub(sp));
        distance.is_some() && self.call_before(registers.pc, walk.live()).fp_distance == distance
    }

    /// The old frame's own record is where its prologue put it, and has the same frame pointer as the new one's.
    fn caller_of_replaced(
        &mut self,
        registers: &Registers,
        walk: &mut dyn WalkContext,
    ) -> Result<Registers, Stop> {
        let (sp, outer_fp) = registers.get(ARCH.sp()).zip(registers.get(ARCH.fp())).ok_or(Stop::Broken)?;
        let distance = self.call_before(registers.pc, walk.live()).fp_distance;
        let mut caller = registers.clone();
        caller.set(ARCH.fp(), sp + distance.filter(|&it| it <= MAX_REPLACED_BYTES).ok_or(Stop::Broken)?);
        frame_pointer_step(ARCH, &mut caller, &mut walk.snapshot())?;
        if caller.get(ARCH.fp()) == Some(outer_fp) { Ok(caller) } else { Err(Stop::Broken) }
    }
}

impl Instance for Frames {
    fn step(
        &mut self,
        frame: &NativeFrame<'_>,
        walk: &mut dyn WalkContext,
    ) -> Option<Result<Registers, Stop>> {
        if self.is_replaced(frame, walk) {
            return Some(self.caller_of_replaced(frame.registers, walk));
        }
        // Otherwise the word is a leftover, or the caller has set none either. The walker can tell by the code.
        self.possible_caller(frame, walk).filter(|caller| self.has_set_fp(caller, walk)).map(Ok)
    }

    fn expand(
        &mut self,
        frame: &NativeFrame<'_>,
        caller: Option<&Registers>,
        walk: &mut dyn WalkContext,
        shown: &mut Vec<Expanded>,
    ) -> Result<(), Stop> {
        let Some(caller) = caller else { return Ok(()) };
        if self.is_replaced(frame, walk) {
            // The new frame has shown the method already.
            shown.push(Expanded::Hidden);
            return Ok(());
        }
        // In a method that never returns, the code tells the walker nothing, and it falls back on the frame pointer.
        let has_followed_fp = caller.get(ARCH.sp()) > frame.registers.get(ARCH.fp());
        if has_followed_fp && self.possible_caller(frame, walk).is_some() {
            Err(Stop::Broken)
        } else {
            Ok(())
        }
    }
}
