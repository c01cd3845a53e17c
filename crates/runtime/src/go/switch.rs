//! Finds the callers of the runtime's functions that change stacks. They are in `runtime/asm_ARCH.s`.
//!
//! The kernel copies only the stack that a thread is on. But it also follows the frame pointers at the instant of the
//! sample, and most of these functions leave the frame pointer on the goroutine's stack. Where that chain does not
//! serve, the walk asks for the other stack, which a [stop](super::stop_reader) copies.

use super::goroutine::{Goroutine, Thread, goroutine_register};
use super::stop_reader::GoStopReader;
use super::{FunctionKind, Go, call_site};
use crate::{Crossing, Expanded, Instance, LoadBias, NativeFrame, StackSwitch, StopReader, WalkContext};
use calor_binary::GoFunction;
use calor_unwind::{Arch, LinkAddress, Memory, Pc, ProcessAddress, Registers, Stop};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// `sub rsp, 64`, by which the older `asmcgocall` of x86-64 is known.
const LARGE_C_FRAME: [u8; 4] = [0x48, 0x83, 0xec, 0x40];

/// The entries of the switch and of the function that it runs, and the next return address in the chain.
type CallSiteKey = (LinkAddress, Option<LinkAddress>, LinkAddress);

pub(super) struct GoProcess {
    go: Arc<Go>,
    bias: LoadBias,
    stop_reader: Arc<GoStopReader>,
    /// The runtime has some hundreds of these, however large the program is.
    call_sites: FxHashMap<CallSiteKey, Option<LinkAddress>>,
    /// Whether the walk has passed a frame that takes the goroutine off the thread.
    is_descheduling: bool,
}

/// A frame of one of the functions that change stacks.
struct SwitchFrame<'a> {
    function: GoFunction<'a>,
    kind: FunctionKind,
    pc: Pc,
    /// The size of its frame on the stack that it was called on.
    size: u64,
    registers: &'a Registers,
}

impl Instance for GoProcess {
    fn start_walk(&mut self) {
        self.is_descheduling = false;
    }

    fn expand(
        &mut self,
        frame: &NativeFrame<'_>,
        _: Option<&Registers>,
        _: &mut dyn WalkContext,
        _: &mut Vec<Expanded>,
    ) -> Result<(), Stop> {
        let function = self.go.binary.go_function_at(self.at_link_time(frame.pc.inside().0));
        self.is_descheduling |= function.is_some_and(|it| FunctionKind::of(&it) == FunctionKind::Deschedules);
        Ok(())
    }

    fn cross(
        &mut self,
        frame: &NativeFrame<'_>,
        switch: &StackSwitch<'_>,
        walk: &mut dyn WalkContext,
    ) -> Result<Crossing, Stop> {
        let go = self.go.clone();
        let pc = frame.pc.translated(self.at_link_time(frame.pc.inside().0));
        let function = go.binary.go_function_at(pc.inside()).ok_or(Stop::Broken)?;
        let size = function.frame_bytes_at(pc.inside()).ok_or(Stop::Broken)?.into();
        let frame =
            SwitchFrame { kind: FunctionKind::of(&function), function, pc, size, registers: frame.registers };
        let sp = frame.registers.get(go.arch.sp()).ok_or(Stop::Broken)?;

        if frame.kind == FunctionKind::Injected {
            return self.interrupted(&frame, sp, walk.snapshot()).map(Crossing::Interrupted);
        }
        // Every function enters and returns on its caller's stack.
        if pc == Pc::Instruction(frame.function.range.start) || size == 0 && frame.function.has_frame() {
            return self.leave(&frame, sp, walk.snapshot()).map(Crossing::Caller);
        }
        if frame.kind == FunctionKind::MoreStack {
            return self.before_more_stack(&frame, walk);
        }
        if frame.kind == FunctionKind::StartsThread {
            let caller = self.leave(&frame, sp, walk.snapshot())?;
            // On Arm, the new thread inherits the return address in a register.
            let is_parent = go.arch.link().is_none() && self.follows_call_of(caller.pc, &frame.function);
            return if is_parent { Ok(Crossing::Caller(caller)) } else { Err(Stop::Broken) };
        }
        if let Some(addresses) = self.by_frame_chain(&frame, switch) {
            return Ok(Crossing::ReturnAddresses(addresses));
        }
        let caller = match frame.kind {
            FunctionKind::SystemStack if self.is_in_its_call(&frame) => {
                let goroutine = self.thread(&frame, walk)?.current.ok_or(Stop::Broken)?;
                self.leave(&frame, goroutine.saved_sp(), walk.snapshot())?
            }
            FunctionKind::CallsC if self.is_in_its_call(&frame) => {
                let own_sp = self.sp_before_c(&frame, sp, walk)?;
                self.leave(&frame, own_sp, walk.snapshot())?
            }
            _ if size > 0 => self.by_frame_pointer(&frame, walk.snapshot())?,
            // They call their helpers before they change stacks.
            FunctionKind::SystemStack | FunctionKind::CallsC if pc.is_return() => {
                self.leave(&frame, sp, walk.snapshot())?
            }
            _ => return Err(Stop::Broken),
        };
        if self.follows_call_of(caller.pc, &frame.function) {
            Ok(Crossing::Caller(caller))
        } else {
            Err(Stop::Broken)
        }
    }

    fn stop_reader(&self) -> Option<Arc<dyn StopReader>> {
        Some(self.stop_reader.clone())
    }
}

impl GoProcess {
    pub fn new(go: Arc<Go>, bias: LoadBias) -> Self {
        let stop_reader = Arc::new(GoStopReader::new(&go, bias));
        Self { go, bias, stop_reader, call_sites: FxHashMap::default(), is_descheduling: false }
    }

    fn at_link_time(&self, address: u64) -> LinkAddress {
        LinkAddress(address.wrapping_sub(self.bias.0))
    }

    fn follows_call_of(&self, return_address: u64, function: &GoFunction<'_>) -> bool {
        self.go.direct_callee(self.at_link_time(return_address)).is_some_and(|it| it.range == function.range)
    }

    /// Whether the frame is in the call that it changes stacks for.
    fn is_in_its_call(&self, frame: &SwitchFrame<'_>) -> bool {
        let callee = self.go.direct_callee(frame.pc.address());
        frame.pc.is_return() && callee.is_none_or(|it| it.name() == "runtime.asmcgocall_landingpad")
    }

    /// The caller's registers, given the frame's stack pointer on the stack that it was called on.
    fn leave(
        &self,
        frame: &SwitchFrame<'_>,
        sp: u64,
        mut memory: &mut dyn Memory,
    ) -> Result<Registers, Stop> {
        let (arch, mut caller) = (self.go.arch, frame.registers.clone());
        caller.set(arch.sp(), sp);
        self.go.rule(&frame.function, frame.pc).ok_or(Stop::Broken)?.step(arch, &mut caller, &mut memory)?;
        Ok(caller)
    }

    /// On Arm, the signal handler has put the interrupted function's link register on the stack.
    fn interrupted(
        &self,
        frame: &SwitchFrame<'_>,
        sp: u64,
        memory: &mut dyn Memory,
    ) -> Result<Registers, Stop> {
        let (arch, mut interrupted) = (self.go.arch, self.leave(frame, sp, memory)?);
        if let Some(link) = arch.link() {
            let slot = sp.wrapping_add(frame.size);
            interrupted.set(link, memory.word(slot).ok_or(Stop::Memory)?);
            interrupted.set(arch.sp(), slot.wrapping_add(16));
        }
        Ok(interrupted)
    }

    fn by_frame_pointer(&self, frame: &SwitchFrame<'_>, memory: &mut dyn Memory) -> Result<Registers, Stop> {
        let (arch, mut caller) = (self.go.arch, frame.registers.clone());
        let fp = caller.get(arch.fp()).filter(|&fp| fp != 0 && fp.is_multiple_of(8)).ok_or(Stop::Broken)?;
        caller.pc = memory.word(fp.wrapping_add(8)).ok_or(Stop::Memory)?;
        match memory.word(fp) {
            Some(outer) => caller.set(arch.fp(), outer),
            None => caller.forget(arch.fp()),
        }
        // The frame record is at the top of a frame on x86-64, and at its bottom on Arm.
        caller.set(arch.sp(), fp.wrapping_add(if arch == Arch::X86_64 { 16 } else { 8 + frame.size }));
        Ok(caller)
    }

    /// All callers up to the goroutine's root, if the chain has them and can have skipped none.
    fn by_frame_chain(
        &mut self,
        frame: &SwitchFrame<'_>,
        switch: &StackSwitch<'_>,
    ) -> Option<Vec<ProcessAddress>> {
        let &first = switch.frame_chain.first()?;
        let mut callers = Vec::new();
        if frame.size == 0 {
            callers.push(self.bias.apply(self.skipped_call(frame, switch.callee_pc, first)?));
        } else if !self.follows_call_of(first, &frame.function) {
            return None;
        }
        for &address in switch.frame_chain {
            let call = self.at_link_time(address.wrapping_sub(1));
            let function = self.go.binary.go_function_at(call)?;
            callers.push(ProcessAddress(address));
            match FunctionKind::of(&function) {
                FunctionKind::GoroutineRoot => return Some(callers),
                FunctionKind::Ordinary if function.frame_bytes_at(call)? > 0 => {}
                _ => return None,
            }
        }
        None
    }

    fn skipped_call(
        &mut self,
        frame: &SwitchFrame<'_>,
        callee: Option<Pc<ProcessAddress>>,
        outer: u64,
    ) -> Option<LinkAddress> {
        if self.go.arch != Arch::X86_64 || frame.kind == FunctionKind::OtherSwitch {
            return None;
        }
        let callee = callee.filter(|_| frame.kind == FunctionKind::SystemStack && self.is_in_its_call(frame));
        let callee = callee.map(|pc| self.at_link_time(pc.inside().0));
        let closure = callee.and_then(|address| self.go.binary.go_function_at(address));
        let outer = self.at_link_time(outer);
        self.go.binary.go_function_at(outer)?;
        let key = (frame.function.range.start, closure.as_ref().map(|it| it.range.start), outer);
        let find = || call_site::find(&self.go, &frame.function, closure.as_ref(), outer);
        *self.call_sites.entry(key).or_insert_with(find)
    }

    /// `morestack` never returns. It saves its caller in the goroutine, which is started again from there.
    fn before_more_stack(
        &self,
        frame: &SwitchFrame<'_>,
        walk: &mut dyn WalkContext,
    ) -> Result<Crossing, Stop> {
        if self.is_descheduling {
            return Ok(Crossing::Root);
        } else if !frame.pc.is_return() {
            return Err(Stop::Broken);
        }
        let (arch, thread) = (self.go.arch, self.thread(frame, walk)?);
        let goroutine = thread.current.ok_or(Stop::Broken)?;
        let callee = self.go.direct_callee(self.at_link_time(goroutine.saved_pc()));
        if !callee.is_some_and(|it| it.name().starts_with("runtime.morestack")) {
            return Err(Stop::Broken);
        }
        let mut caller = frame.registers.clone();
        caller.pc = goroutine.saved_pc();
        caller.set(arch.sp(), goroutine.saved_sp());
        caller.forget(arch.fp());
        if let Some(link) = arch.link() {
            caller.set(link, thread.saved_link);
        }
        Ok(Crossing::Caller(caller))
    }

    fn thread(&self, frame: &SwitchFrame<'_>, walk: &mut dyn WalkContext) -> Result<Thread, Stop> {
        let running = frame.registers.get(goroutine_register(self.go.arch)).ok_or(Stop::Broken)?;
        Thread::of_goroutine(walk.snapshot(), running).ok_or(Stop::Memory)
    }

    /// `asmcgocall` keeps the goroutine and the depth in its stack, since a callback may move that stack. If it was on
    /// the system stack already, it keeps 0 and the stack pointer itself.
    fn sp_before_c(&self, frame: &SwitchFrame<'_>, sp: u64, walk: &mut dyn WalkContext) -> Result<u64, Stop> {
        let is_older = || memchr::memmem::find(self.go.code_of(&frame.function), &LARGE_C_FRAME).is_some();
        let (goroutine_slot, depth_slot) = match self.go.arch {
            Arch::X86_64 if is_older() => (48, 40),
            Arch::X86_64 => (8, 0),
            Arch::Aarch64 => (0, 8),
        };
        let mut saved = |slot| walk.snapshot().word(sp.wrapping_add(slot)).ok_or(Stop::Memory);
        match (saved(goroutine_slot)?, saved(depth_slot)?) {
            (0, own_sp) => Ok(own_sp),
            (goroutine, depth) => {
                let goroutine = Goroutine::read(walk.snapshot(), goroutine).ok_or(Stop::Memory)?;
                Ok(goroutine.stack().end.wrapping_sub(depth))
            }
        }
    }
}
