//! The frames of interpreted methods.
//!
//! The interpreter is generated code too, in *codelets*: one for each bytecode, and others for entering and leaving
//! methods. Its frames have their method, bytecode and caller's stack pointer at fixed distances from the frame pointer.
//!
//! While a frame is built or removed, that register has the caller's value. If the caller is compiled, this may lead
//! to some outer interpreted frame. Such a frame is in a call, and its slot `last_sp` says so.

use super::caller::{Callee, Caller, MAX_FRAME_BYTES, Step};
use super::code::CodeCopy;
use super::layout::{Conventions, Layout};
use super::read;
use crate::LiveMemory;
use calor_frames::{Landmark, Machine, Text};
use calor_profile::Category;
use calor_unwind::{LinkAddress, Memory, Stop};
use std::ops::Range;

/// Distances below the frame pointer.
const SENDER_SP_SLOT: u64 = 8;
const LAST_SP_SLOT: u64 = 16;
const METHOD_SLOT: u64 = 24;
const MAX_CODELETS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// It builds a method's frame. For a native method it also makes the call, and removes the frame.
    Entry,
    /// A bytecode that calls a method.
    Invoke,
    /// A bytecode that removes the frame.
    Return,
    OtherBytecode,
    /// Called methods return here.
    Resume,
    Other,
}

impl Kind {
    fn of(description: &str, is_bytecode: bool) -> Self {
        match description {
            name if is_bytecode && name.contains("invoke") => Self::Invoke,
            name if is_bytecode && name.contains("return") => Self::Return,
            _ if is_bytecode => Self::OtherBytecode,
            "return entry points" | "invoke return entry points" | "deoptimization entry points" => {
                Self::Resume
            }
            name if name.starts_with("method entry point") => Self::Entry,
            _ => Self::Other,
        }
    }
}

pub(super) struct Interpreter {
    code: CodeCopy,
    /// In the order of their addresses.
    codelets: Vec<(Range<u64>, Kind)>,
}

/// What the fixed part of a frame holds.
struct Frame {
    method: u64,
    /// `None` if it has yet to be worked out.
    bcp: Option<u64>,
    is_in_call: bool,
    caller: Caller,
}

impl Frame {
    /// The one that the frame pointer leads to, if there is room for it above the stack pointer.
    fn read(machine: &Machine, bcp_slot: u64, memory: &mut dyn Memory) -> Result<Self, Stop> {
        let (sp, fp) = machine.sp().zip(machine.fp()).ok_or(Stop::Broken)?;
        // On Arm a method's entry ends by aligning the stack pointer below the frame that it has built.
        let has_room = (bcp_slot + 8..MAX_FRAME_BYTES).contains(&fp.wrapping_sub(sp))
            || machine.has_lost_sp() && machine.has_stored(fp.wrapping_sub(METHOD_SLOT));
        if !has_room || fp % 8 != 0 {
            return Err(Stop::Broken);
        }
        let mut word = |address| machine.word(address, memory);
        Ok(Self {
            caller: Caller {
                pc: word(fp.wrapping_add(8))?,
                sp: word(fp.wrapping_sub(SENDER_SP_SLOT)).ok(),
                fp: word(fp).ok(),
            },
            method: word(fp.wrapping_sub(METHOD_SLOT))?,
            bcp: word(fp.wrapping_sub(bcp_slot)).ok(),
            is_in_call: word(fp.wrapping_sub(LAST_SP_SLOT)).is_ok_and(|last_sp| last_sp != 0),
        })
    }
}

impl Interpreter {
    pub fn read(layout: &Layout, memory: &dyn LiveMemory) -> Option<Self> {
        let layout = &layout.interpreter;
        let queue = read::word(memory, layout.queue)?;
        let (start, end) = (layout.buffer.at(queue, memory)?, layout.end.at(queue, memory)?);
        let code = CodeCopy::read(start..start.checked_add(end)?, memory)?;
        let (mut codelets, mut offset) = (Vec::new(), layout.begin.at(queue, memory)?);
        while offset < end && codelets.len() < MAX_CODELETS {
            let header = &code.bytes[offset as usize..];
            let size = layout.codelet_size.of(header).filter(|&size| size > 0 && size <= end - offset)?;
            let description = read::name(memory, layout.codelet_description.of(header)?).unwrap_or_default();
            let kind = Kind::of(&description, layout.codelet_bytecode.of(header)? as i32 >= 0);
            codelets.push((start + offset..start + offset + size, kind));
            offset += size;
        }
        Some(Self { code, codelets })
    }

    pub fn step(&self, step: &mut Step<'_>) -> Result<Caller, Stop> {
        let (pc, Conventions { arch, bcp_slot, bcp_register, .. }) =
            (step.registers.pc, step.layout.conventions);
        let codelet = self.codelets.get(self.codelets.partition_point(|(it, _)| it.end <= pc));
        let (addresses, kind) = codelet.filter(|(it, _)| it.contains(&pc)).ok_or(Stop::Broken)?;
        let is_possible = match step.callee {
            Callee::Method => *kind == Kind::Resume,
            Callee::Deoptimiser => false,
            Callee::Other | Callee::Stub => true,
        };
        if !is_possible {
            return Err(Stop::Broken);
        }
        let bytes = &self.code.before(addresses.end)[(addresses.start - self.code.start) as usize..];
        let text = Text { address: LinkAddress(addresses.start), bytes };

        // What is in the slots of a frame that is half built is left from earlier frames.
        if *kind == Kind::Entry && !step.is_return {
            let built = step.look_ahead(text, |landmark, machine, memory| {
                let frame = Frame::read(machine, bcp_slot, memory).ok().filter(|frame| !frame.is_in_call);
                frame.filter(|_| matches!(landmark, Landmark::Call { .. } | Landmark::IndirectJump { .. }))
            });
            if let Some(caller) = built.ok().and_then(|frame| show(frame, None, step)) {
                return Ok(caller);
            }
        }

        let frame = Frame::read(&step.machine(), bcp_slot, step.walk.snapshot());
        let failure = frame.as_ref().err().copied().unwrap_or(Stop::Broken);
        // The slot is brought up to date only for calls. Native code preserves the register.
        let has_register =
            matches!(kind, Kind::Invoke | Kind::Return | Kind::OtherBytecode) && step.callee == Callee::Other;
        let bcp = step.registers.get(bcp_register).filter(|_| has_register);
        let own = frame.ok().filter(|frame| !frame.is_in_call || matches!(kind, Kind::Invoke | Kind::Resume));
        if let Some(caller) = own.and_then(|frame| show(frame, bcp, step)) {
            return Ok(caller);
        }
        if !matches!(kind, Kind::Entry | Kind::Return) {
            return Err(failure);
        }

        // The frame is gone, or the method is one that needs none, such as `Math.sqrt`.
        let fp = step.registers.get(arch.fp());
        let caller = step.look_ahead(text, |landmark, machine, memory| match landmark {
            Landmark::Return => Caller::without_frame(machine, memory).ok(),
            Landmark::IndirectJump { target: Some(pc) } => {
                Some(Caller { pc, sp: machine.sp(), fp: machine.fp() })
            }
            _ => None,
        });
        caller.ok().filter(|caller| caller.fp == fp).ok_or(failure)
    }
}

/// Shows the frame and gives its caller, unless its slots do not fit together.
fn show(frame: Frame, bcp_in_register: Option<u64>, step: &mut Step<'_>) -> Option<Caller> {
    let method = step.method(frame.method)?;
    let Range { start, end } = method.bytecodes;
    let saved = frame.bcp.unwrap_or(start);
    if start != end && !(start..end).contains(&saved) {
        return None;
    }
    let bcp = bcp_in_register.filter(|bcp| (start..end).contains(bcp)).unwrap_or(saved);
    step.shown.push(method.frame(Some(bcp.wrapping_sub(start) as u32), Category::Bytecode));
    Some(frame.caller)
}
