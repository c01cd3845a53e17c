//! Steps over .NET's frames on x86-64 by the runtime's own unwind tables.
//!
//! Frame pointers would leave callers out there. Small methods set none, and a method whose loop is optimised in mid-run
//! goes on in a new frame on top of its old one.

use super::functions::{Function, Functions};
use super::unwind_codes::{finish_epilogue, rest_of_epilogue};
use crate::{
    AttachError, CodeKind, Instance, LiveMemory, LoadBias, NativeFrame, RuntimeBinary, RuntimeWarning,
    WalkContext,
};
use calor_binary::{Binary, BoundedCache};
use calor_frames::{Landmark, Lookahead, Machine, Text};
use calor_profile::Module;
use calor_unwind::{Arch, LinkAddress, Memory, ProcessAddress, Registers, Stop};
use std::sync::Arc;

const MAX_ADDRESSES: usize = 65_536;
const MAX_STUB_BYTES: usize = 256;
/// Of the stack pointer, at each call.
const STACK_ALIGNMENT: u64 = 16;
/// The code of a dynamic method is freed once a collection has found it unused, so what was read is not trusted for long.
const READ_AGAIN_AFTER_NS: u64 = 250_000_000;

struct CoreClr;

/// An application in a single file has the runtime in its own executable.
pub(crate) fn detect(module: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    let may_be = module.name() == "libcoreclr.so" || binary.elf.is_program();
    if !may_be || binary.elf.arch() != Some(Arch::X86_64) {
        return None;
    }
    binary.elf.exported_address("g_dacTable")?;
    Some(Arc::new(CoreClr))
}

impl RuntimeBinary for CoreClr {
    fn attach(self: Arc<Self>, _: &dyn LiveMemory, _: LoadBias) -> Result<Box<dyn Instance>, AttachError> {
        Ok(Box::new(Frames {
            functions: Functions::default(),
            by_address: BoundedCache::new(MAX_ADDRESSES),
            lookahead: Lookahead::new(Arch::X86_64),
            has_stepped: false,
        }))
    }
}

/// What has been read for one instruction.
#[derive(Clone)]
struct Place {
    code: Code,
    /// The time of the sample that it was read for.
    read_for: u64,
}

#[derive(Clone)]
enum Code {
    /// A function, with the [rest of its epilogue](rest_of_epilogue) if the instruction is in one.
    Function(Arc<Function>, Option<Arc<[u16]>>),
    /// The bytes from the instruction on, of a stub or of a method that has been freed.
    Undescribed(Arc<[u8]>),
}

struct Frames {
    functions: Functions,
    /// For a call, by its last byte.
    by_address: BoundedCache<u64, Place>,
    lookahead: Lookahead,
    has_stepped: bool,
}

impl Frames {
    /// `None` if the process cannot be read, and the address is new.
    fn code_at(&mut self, address: u64, walk: &mut dyn WalkContext) -> Option<Code> {
        let known = self.by_address.get(address);
        if known.as_ref().is_some_and(|known| walk.time() < known.read_for + READ_AGAIN_AFTER_NS) {
            return known.map(|known| known.code);
        }
        let function = self.functions.find(address, walk);
        // This comes last, so that it also shows that the process was there for the search.
        let mut bytes = [0; MAX_STUB_BYTES];
        let len = walk.live().read(ProcessAddress(address), &mut bytes);
        let code = match function {
            _ if len == 0 => return known.map(|known| known.code),
            Some(function) => {
                let is_inside = |distance| function.code.contains(&address.wrapping_add_signed(distance));
                let epilogue = rest_of_epilogue(&bytes[..len], is_inside).map(Arc::from);
                Code::Function(function, epilogue)
            }
            None => Code::Undescribed(bytes[..len].into()),
        };
        self.by_address.insert(address, Place { code: code.clone(), read_for: walk.time() });
        Some(code)
    }

    fn caller(&mut self, frame: &NativeFrame<'_>, walk: &mut dyn WalkContext) -> Result<Registers, Stop> {
        let registers = frame.registers;
        let code = self.code_at(frame.pc.inside().0, walk);
        if !std::mem::replace(&mut self.has_stepped, true) && code.is_none() {
            walk.note(RuntimeWarning::UnreadableDotnet.into());
        }
        match code.ok_or(Stop::Broken)? {
            Code::Function(_, Some(popped)) if !frame.pc.is_return() => {
                finish_epilogue(&popped, registers, walk.snapshot())
            }
            Code::Function(function, _) => {
                let prologue = function.prologue.as_ref().ok_or(Stop::Broken)?;
                prologue.undo(registers.pc - function.code.start, registers, walk.snapshot())
            }
            Code::Undescribed(bytes) => self.caller_of_stub(frame, &bytes, walk),
        }
    }

    /// A stub may push a register, but passes the call on with the stack as it got it.
    fn caller_of_stub(
        &mut self,
        frame: &NativeFrame<'_>,
        bytes: &[u8],
        walk: &mut dyn WalkContext,
    ) -> Result<Registers, Stop> {
        let text = Text { address: LinkAddress(frame.pc.inside().0), bytes };
        let judge = |landmark, machine: &Machine, memory: &mut dyn Memory| {
            let (pc, sp) = machine.after_return(memory).ok()?;
            let is_own_word = machine.has_stored(sp.wrapping_sub(8));
            if matches!(landmark, Landmark::Call { .. }) || is_own_word || !sp.is_multiple_of(STACK_ALIGNMENT)
            {
                return None;
            }
            let mut caller = machine.registers.clone();
            caller.pc = pc;
            caller.set(Arch::X86_64.sp(), sp);
            Some(caller)
        };
        self.lookahead
            .run(text, frame.registers, frame.pc.is_return(), walk.snapshot(), judge)
            .or(Err(Stop::Broken))
    }
}

impl Instance for Frames {
    fn step(
        &mut self,
        frame: &NativeFrame<'_>,
        walk: &mut dyn WalkContext,
    ) -> Option<Result<Registers, Stop>> {
        (frame.code == CodeKind::Generated).then(|| self.caller(frame, walk))
    }
}
