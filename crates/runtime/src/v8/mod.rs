//! V8, the JavaScript engine of Node and Chromium.
//!
//! Its compiled code keeps a frame pointer, and needs nothing here. Its *builtins*, the interpreter among them,
//! lie together in the binary and have no unwind tables.
//!
//! Names, lines and inlined calls come from V8's heap, through the [`reader`]. Frames that it cannot vouch for are left
//! to a [log](crate::jit), if there is one.

mod bytecodes;
mod code;
mod function;
mod heap;
mod layout;
mod maglev;
mod positions;
mod reader;
mod sparkplug;
mod warning;

use crate::clock::{Clock, Times};
use crate::{
    AttachError, Claim, CodeKind, Expanded, Instance, LiveMemory, LoadBias, NativeFrame, RuntimeBinary,
    WalkContext,
};
use calor_binary::Binary;
use calor_profile::Module;
use calor_unwind::{
    Arch, CompactRule, LinkAddress, Pc, ProcessAddress, Registers, Step, Stop, frame_pointer_step,
};
use code::Site;
use heap::Object;
use layout::Layout;
use reader::Reader;
use std::sync::Arc;
use std::time::Instant;
use warning::UnknownV8;

/// How far below the frame pointer a function keeps its context, or a stub its kind.
const CONTEXT_SLOT: u64 = 8;
/// How far below it a function keeps its closure.
const CLOSURE_SLOT: u64 = 16;
/// How far below it an interpreted function keeps its array of bytecodes, and where in that it has made its last call.
const BYTECODES_SLOT: u64 = 32;
const BYTECODE_OFFSET_SLOT: u64 = 40;
/// How far before and after the interpreter's return address the loop reaches that runs the bytecodes, with the
/// frame in place.
const DISPATCH_BYTES_BEFORE: u64 = 18;
const DISPATCH_BYTES_AFTER: u64 = 122;
/// The builtins take less room than this, and the rest of V8 more.
const MAX_BUILTINS_BYTES: u64 = 4 << 20;
/// They take several times as much as this.
const PROBE_STRIDE: u64 = 256 << 10;

/// The code that the interpreter returns to. It begins by loading the array of bytecodes from the frame, and so
/// itself vouches for where that is.
fn interpreter_signature(arch: Arch) -> &'static [u8] {
    match arch {
        // mov r12, [rbp - 32]; mov r9d, [rbp - 36]
        Arch::X86_64 => &[0x4c, 0x8b, 0x65, 0xe0, 0x44, 0x8b, 0x4d, 0xdc],
        // ldur x20, [x29, -32]; ldursw x19, [x29, -36]
        Arch::Aarch64 => &[0xb4, 0x03, 0x5e, 0xf8, 0xb3, 0xc3, 0x9d, 0xb8],
    }
}

/// The registers in which the interpreter has its array of bytecodes, and where in that it stands.
fn interpreter_registers(arch: Arch) -> (u16, u16) {
    match arch {
        Arch::X86_64 => (12, 9),
        Arch::Aarch64 => (20, 19),
    }
}

struct V8 {
    arch: Arch,
    layout: Option<Result<Arc<Layout>, UnknownV8>>,
    /// Where the binary has the interpreter's signature.
    interpreter_returns: Vec<u64>,
}

/// A stripped V8 exports nothing, so this goes by its code. To spare other binaries the reading of theirs, only
/// long stretches without unwind tables are searched.
pub(crate) fn detect(module: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    let (arch, tables) = (binary.elf.arch()?, binary.tables.as_ref()?);
    let lacks_table = |probe: u64| {
        // One address may just fall in the padding between two functions.
        (0..4).all(|index| tables.function_at(LinkAddress(probe.wrapping_add(index * 1021))).is_none())
    };
    let mut interpreter_returns = Vec::new();
    for segment in module.segments.iter().filter(|segment| segment.size > MAX_BUILTINS_BYTES) {
        let Some((start, text)) = binary.elf.code_around(LinkAddress(segment.address)) else { continue };
        for probe in (0..text.len() as u64).step_by(PROBE_STRIDE as usize) {
            if lacks_table(start.0.wrapping_add(probe)) {
                let (from, to) =
                    (probe.saturating_sub(PROBE_STRIDE), (probe + PROBE_STRIDE).min(text.len() as u64));
                let found =
                    memchr::memmem::find_iter(&text[from as usize..to as usize], interpreter_signature(arch));
                interpreter_returns.extend(found.map(|at| start.0.wrapping_add(from + at as u64)));
            }
        }
    }
    interpreter_returns.sort_unstable();
    interpreter_returns.dedup();
    if interpreter_returns.is_empty() {
        return None;
    }
    let layout = Layout::of(binary).map(|layout| layout.map(Arc::new));
    Some(Arc::new(V8 { arch, layout, interpreter_returns }))
}

impl V8 {
    fn has_interpreter_near(&self, address: u64, before: u64, after: u64) -> bool {
        let first = self.interpreter_returns.partition_point(|&at| at < address.saturating_sub(before));
        self.interpreter_returns.get(first).is_some_and(|&at| at <= address.saturating_add(after))
    }
}

impl RuntimeBinary for V8 {
    fn claim(&self, pc: Pc, native: Step) -> Option<Claim> {
        let LinkAddress(address) = pc.address();
        let is_in_interpreter = if pc.is_return() {
            self.has_interpreter_near(address, 0, 0)
        } else {
            self.has_interpreter_near(address, DISPATCH_BYTES_AFTER, DISPATCH_BYTES_BEFORE)
        };
        match native {
            Step::NoTable | Step::InvalidReturn if is_in_interpreter => Some(Claim::Managed),
            Step::NoTable | Step::InvalidReturn
                if self.has_interpreter_near(address, MAX_BUILTINS_BYTES, MAX_BUILTINS_BYTES) =>
            {
                Some(Claim::Stub)
            }
            _ => None,
        }
    }

    fn attach(self: Arc<Self>, _: &dyn LiveMemory, _: LoadBias) -> Result<Box<dyn Instance>, AttachError> {
        let (reader, warning) = match &self.layout {
            Some(Ok(layout)) => (Some(Reader::new(layout.clone())), None),
            Some(Err(warning)) => (None, Some(*warning)),
            None => (None, None),
        };
        Ok(Box::new(V8Process {
            arch: self.arch,
            reader,
            warning,
            clock: Clock::default(),
            times: None,
            leaf: None,
            leaf_pc: 0,
            leaf_fp: None,
        }))
    }
}

struct V8Process {
    arch: Arch,
    reader: Option<Reader>,
    /// Why there is no reader, until that has been said. The frames are walked all the same.
    warning: Option<UnknownV8>,
    clock: Clock,
    /// Those of the walk in progress, once it has come to a script's frame.
    times: Option<Times>,
    leaf: Option<InterpreterLeaf>,
    /// The program counter and the frame pointer at the sample.
    leaf_pc: u64,
    leaf_fp: Option<u64>,
}

/// The interpreter's registers in a builtin that was sampled, which may be the code of one bytecode.
#[derive(Clone, Copy)]
struct InterpreterLeaf {
    /// The stack pointer of the frame that they are for.
    sp: u64,
    array: u64,
    offset: u64,
}

impl Instance for V8Process {
    fn start_walk(&mut self) {
        (self.times, self.leaf, self.leaf_fp) = (None, None, None);
    }

    fn step(
        &mut self,
        frame: &NativeFrame<'_>,
        walk: &mut dyn WalkContext,
    ) -> Option<Result<Registers, Stop>> {
        let CodeKind::Own(claim) = frame.code else { return self.caller_before_frame(frame, walk).map(Ok) };
        // A builtin that calls anything has a frame pointer. Most of the others set up no frame.
        if claim == Some(Claim::Stub) && !frame.pc.is_return() {
            let mut caller = frame.registers.clone();
            let frameless = CompactRule::at_entry(self.arch, 0);
            if frameless.step(self.arch, &mut caller, &mut walk.snapshot()).is_ok()
                && self.is_in_script(&caller, walk)
            {
                return Some(Ok(caller));
            }
        }
        let mut caller = frame.registers.clone();
        Some(frame_pointer_step(self.arch, &mut caller, &mut walk.snapshot()).map(|()| caller))
    }

    fn expand(
        &mut self,
        frame: &NativeFrame<'_>,
        caller: Option<&Registers>,
        walk: &mut dyn WalkContext,
        shown: &mut Vec<Expanded>,
    ) -> Result<(), Stop> {
        if let Some(warning) = self.warning.take() {
            walk.note(warning.into());
        }
        if !frame.pc.is_return() {
            (self.leaf_pc, self.leaf_fp) = (frame.registers.pc, frame.registers.get(self.arch.fp()));
            let is_builtin = frame.code == CodeKind::Own(Some(Claim::Stub));
            let owner = if is_builtin { caller } else { Some(frame.registers) };
            self.leaf = owner.and_then(|owner| self.interpreter_leaf(frame.registers, owner));
        }
        let site = match frame.code {
            CodeKind::Generated => Some(Site::Instruction(frame.pc.inside().0)),
            // The interpreter's code is the same for all functions. Their bytecodes tell them apart.
            CodeKind::Own(Some(Claim::Managed)) => self.bytecode_site(frame.registers, walk),
            _ => None,
        };
        let Some(site) = site else { return Ok(()) };
        let closure = self.object(frame.registers, CLOSURE_SLOT, walk);
        let times = *self.times.get_or_insert_with(|| self.clock.times(walk.time(), Instant::now()));
        if let Some(read) = self.reader.as_mut().and_then(|it| it.frame(walk.live(), times, site, closure)) {
            shown.push(Expanded::Script(read));
        } else if let Site::Bytecode { array, .. } = site {
            shown.push(Expanded::Bytecode(ProcessAddress(array.tagged())));
        }
        Ok(())
    }
}

impl V8Process {
    /// The caller of a compiled function that has yet to get its frame from a builtin.
    fn caller_before_frame(&self, frame: &NativeFrame<'_>, walk: &mut dyn WalkContext) -> Option<Registers> {
        let is_innermost = frame.callee.is_none_or(|callee| callee == CodeKind::Own(Some(Claim::Stub)));
        if self.arch != Arch::X86_64
            || !is_innermost
            || !sparkplug::is_at_start(frame.pc, self.leaf_pc, walk.live())
        {
            return None;
        }
        let mut caller = frame.registers.clone();
        CompactRule::at_entry(self.arch, 0).step(self.arch, &mut caller, &mut walk.snapshot()).ok()?;
        // The builtin's instructions give the frame pointer that it is yet to set.
        if frame.pc.is_return() {
            caller.set(self.arch.fp(), self.leaf_fp?);
        }
        // Once the builtin has made the frame, the word on top is an object and no code.
        walk.code_at(Pc::ReturnAddress(ProcessAddress(caller.pc))).map(|_| caller)
    }

    /// The word in a slot of the frame, unless the function has yet to push it.
    fn slot(&self, registers: &Registers, slot: u64, walk: &mut dyn WalkContext) -> Option<u64> {
        let address = registers.get(self.arch.fp())?.checked_sub(slot)?;
        if address < registers.get(self.arch.sp())? {
            return None;
        }
        walk.snapshot().word(address)
    }

    fn object(&self, registers: &Registers, slot: u64, walk: &mut dyn WalkContext) -> Option<Object> {
        Object::from_word(self.slot(registers, slot, walk)?)
    }

    fn interpreter_leaf(&self, leaf: &Registers, owner: &Registers) -> Option<InterpreterLeaf> {
        let (array, offset) = interpreter_registers(self.arch);
        Some(InterpreterLeaf {
            sp: owner.get(self.arch.sp())?,
            array: leaf.get(array)?,
            offset: leaf.get(offset)?,
        })
    }

    /// The bytecode that an interpreted frame is at. Its offsets count from the array's tagged pointer.
    fn bytecode_site(&self, registers: &Registers, walk: &mut dyn WalkContext) -> Option<Site> {
        let array = self.object(registers, BYTECODES_SLOT, walk)?;
        let sp = registers.get(self.arch.sp());
        // The interpreter has the offset in a register, and stores it in the frame only before a call.
        let leaf = self.leaf.filter(|leaf| Some(leaf.sp) == sp && leaf.array == array.tagged());
        let stored = self.slot(registers, BYTECODE_OFFSET_SLOT, walk).unwrap_or(0) >> 32;
        let at = |offset: u64| array.tagged().wrapping_add(offset);
        Some(Site::Bytecode { array, running: leaf.map(|leaf| at(leaf.offset)), last_call: at(stored) })
    }

    /// Whether these are the registers of a JavaScript function that is in a call.
    fn is_in_script(&self, registers: &Registers, walk: &mut dyn WalkContext) -> bool {
        let may_be_script = match walk.code_at(Pc::ReturnAddress(ProcessAddress(registers.pc))) {
            // All interpreted functions return to one address.
            Some(CodeKind::Own(Some(Claim::Managed))) => true,
            // In compiled code, a second copy of the frame's own return address is a leftover.
            Some(CodeKind::Generated) => {
                let slot = registers.get(self.arch.fp()).map(|fp| fp.wrapping_add(8));
                slot.and_then(|slot| walk.snapshot().word(slot)) != Some(registers.pc)
            }
            _ => false,
        };
        may_be_script && self.slot(registers, CONTEXT_SLOT, walk).is_some_and(|word| word % 2 == 1)
    }
}
