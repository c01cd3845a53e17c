//! What one step is given, and the ways in which a frame can lead to its caller.

use super::layout::Layout;
use super::methods::{Method, Methods};
use crate::clock::Times;
use crate::{SourceFrame, WalkContext};
use calor_frames::{Landmark, Lookahead, Machine, NoLandmark, Text};
use calor_unwind::{Memory, Registers, Stop};
use std::sync::Arc;

/// No frame is larger. A frame pointer that leads further holds something else.
pub(super) const MAX_FRAME_BYTES: u64 = 2 << 20;

/// Java methods keep no other register for their callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Caller {
    pub pc: u64,
    pub sp: Option<u64>,
    pub fp: Option<u64>,
}

impl Caller {
    /// That of a frame which ends at `top` with a frame pointer and a return address.
    pub fn below(top: u64, machine: &Machine, memory: &mut dyn Memory) -> Result<Self, Stop> {
        let pc = machine.word(top.wrapping_sub(8), memory)?;
        Ok(Self { pc, sp: Some(top), fp: machine.word(top.wrapping_sub(16), memory).ok() })
    }

    /// That of code which has no frame, so that the return address is where the call left it.
    pub fn without_frame(machine: &Machine, memory: &mut dyn Memory) -> Result<Self, Stop> {
        let (pc, sp) = machine.after_return(memory)?;
        Ok(Self { pc, sp: Some(sp), fp: machine.fp() })
    }
}

/// What the frame before was. It limits where a true return address can be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Callee {
    /// There is none, or it is not the virtual machine's generated code.
    #[default]
    Other,
    /// A Java method, or code on the way to one.
    Method,
    Stub,
    /// The stub that replaces a compiled frame with interpreted ones, which have no contents until it returns.
    Deoptimiser,
}

/// One step from a frame in the code cache.
pub(super) struct Step<'a> {
    pub layout: &'a Layout,
    pub registers: &'a Registers,
    pub sp: u64,
    /// False if `sp` is only known to be no higher than the frame's stack pointer.
    pub is_sp_exact: bool,
    pub is_return: bool,
    pub callee: Callee,
    pub times: Times,
    pub walk: &'a mut dyn WalkContext,
    pub methods: &'a mut Methods,
    pub lookahead: &'a mut Lookahead,
    /// What the frame stands for, from the inside out. It stays empty if the frame is not certain.
    pub shown: &'a mut Vec<SourceFrame>,
    /// Set if the frame lacks its line and its inlined methods, because the compiler has not kept them.
    pub is_coarse: &'a mut bool,
    /// The continuation register and what it will hold when the frame has returned, if that is known.
    pub continuation: Option<(u16, u64)>,
}

impl Step<'_> {
    pub fn method(&mut self, address: u64) -> Option<Arc<Method>> {
        self.methods.get(self.layout, address, self.times, self.walk.live())
    }

    /// The frame's own registers, before any instruction has been followed.
    pub fn machine(&self) -> Machine {
        Machine::new(self.layout.conventions.arch, self.registers)
    }

    pub fn caller_below(&mut self, top: u64) -> Result<Caller, Stop> {
        let mut word = |distance| self.walk.snapshot().word(top.wrapping_sub(distance)).ok_or(Stop::Memory);
        Ok(Caller { pc: word(8)?, sp: Some(top), fp: Some(word(16)?) })
    }

    pub fn caller_without_frame(&mut self) -> Result<Caller, Stop> {
        Caller::without_frame(&self.machine(), self.walk.snapshot())
    }

    pub fn look_ahead<T>(
        &mut self,
        text: Text<'_>,
        judge: impl FnMut(Landmark, &Machine, &mut dyn Memory) -> Option<T>,
    ) -> Result<T, NoLandmark> {
        self.lookahead.run(text, self.registers, self.is_return, self.walk.snapshot(), judge)
    }
}
