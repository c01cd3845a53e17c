//! The frames of compiled methods.
//!
//! Such a frame has a fixed size, and ends with the caller's frame pointer and the return address. That holds at each
//! call that is a safepoint. Elsewhere the frame may be half built, or have registers pushed onto it.

use super::caller::{Callee, Caller, Step};
use super::code::CodeCopy;
use super::layout::Layout;
use super::scopes::{Scope, Scopes};
use crate::{LiveMemory, SourceFrame};
use calor_frames::{Landmark, NoLandmark};
use calor_profile::Category;
use calor_unwind::Stop;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// What has been worked out for one pc.
struct Site {
    frames: Vec<SourceFrame>,
    /// Whether the frame is known to have its fixed size there.
    is_whole: bool,
    /// Whether there may be more inlined methods than `frames` has, or a line that it lacks.
    is_coarse: bool,
}

pub(super) struct CompiledMethod {
    /// The address of its `Method`.
    method: u64,
    /// Whether it only passes the call on to a native function, or to the target of a method handle.
    is_native: bool,
    code: CodeCopy,
    frame_bytes: u64,
    /// The code before this checks the receiver's class.
    verified_entry: u64,
    /// After the body come the stubs through which it makes some of its calls, and then its handlers.
    call_stubs: Range<u64>,
    deopt_handlers: [u64; 2],
    original_pc_slot: u64,
    scopes: Scopes,
    /// By the address, and whether it is a return address.
    sites: FxHashMap<(u64, bool), Site>,
}

impl CompiledMethod {
    pub fn read(
        layout: &Layout,
        blob: Range<u64>,
        code: Range<u64>,
        frame_bytes: u64,
        is_native: bool,
        header: &[u8],
        memory: &dyn LiveMemory,
    ) -> Option<Self> {
        let fields = &layout.compiled;
        let mut method = Self {
            method: fields.method.of(header)?,
            is_native,
            frame_bytes,
            verified_entry: fields.verified_entry.of(header, code.start)?,
            call_stubs: code.end..code.end,
            deopt_handlers: [0; 2],
            original_pc_slot: fields.original_pc.of(header)?,
            scopes: Scopes::default(),
            sites: FxHashMap::default(),
            code: CodeCopy::read(code.clone(), memory)?,
        };
        if !is_native {
            let in_blob = |offset: u64| blob.start.wrapping_add(offset);
            method.call_stubs =
                in_blob(fields.stubs.of(header)?)..in_blob(fields.exception_handler.of(header)?);
            method.deopt_handlers = fields.deopt_handlers.map(|it| it.of(header, blob.start).unwrap_or(0));
            method.scopes = Scopes::read(fields, layout.number_excess, blob, code.end, header, memory)?;
        }
        Some(method)
    }

    /// Its sites take about as much as its code.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * self.code.bytes.len() + self.scopes.bytes()
    }

    fn offset(&self, pc: u64) -> u32 {
        u32::try_from(pc.wrapping_sub(self.code.start)).unwrap_or(u32::MAX)
    }

    pub fn step(&mut self, step: &mut Step<'_>) -> Result<Caller, Stop> {
        let (mut pc, mut is_return) = (step.registers.pc, step.is_return);
        if !step.is_sp_exact {
            return Err(Stop::Broken);
        }
        // The machine gives up a frame's code by changing the address that its callee returns to.
        if self.deopt_handlers.contains(&pc) {
            pc =
                step.walk.snapshot().word(step.sp.wrapping_add(self.original_pc_slot)).ok_or(Stop::Memory)?;
            is_return = true;
            if !self.scopes.is_safepoint(self.offset(pc)) {
                return Err(Stop::Broken);
            }
        } else if !is_return && self.call_stubs.contains(&pc) {
            // The call has been made, and returns to this method's own frame.
            return step.caller_without_frame();
        }
        let is_safepoint = is_return && self.scopes.is_safepoint(self.offset(pc));
        if is_return && !is_safepoint && !self.may_be_in_other_call(pc, step) {
            return Err(Stop::Broken);
        }

        let key = (pc, is_return);
        if !self.sites.contains_key(&key) {
            let site = self.site(pc, is_return, is_safepoint, step).ok_or(Stop::Broken)?;
            self.sites.insert(key, site);
        }
        let site = &self.sites[&key];
        step.shown.extend_from_slice(&site.frames);
        *step.is_coarse |= site.is_coarse;
        if site.is_whole {
            return step.caller_below(step.sp.wrapping_add(self.frame_bytes));
        }
        let (caller, is_whole) = self.caller_by_instructions(step)?;
        self.sites.entry(key).and_modify(|site| site.is_whole = is_whole);
        Ok(caller)
    }

    /// Whether `pc` can be the return address of a call that is no safepoint, such as one of an intrinsic.
    fn may_be_in_other_call(&self, pc: u64, step: &Step<'_>) -> bool {
        (self.is_native || matches!(step.callee, Callee::Other | Callee::Stub))
            && step.layout.conventions.arch.ends_in_call(self.code.before(pc))
    }

    fn site(&self, pc: u64, is_return: bool, is_safepoint: bool, step: &mut Step<'_>) -> Option<Site> {
        let is_described = is_safepoint || self.scopes.describes_all();
        let mut scopes = Vec::new();
        if pc <= self.verified_entry {
            scopes.push(Scope { method: self.method, index: Some(0) });
        } else if is_described {
            scopes = self.scopes.from(self.offset(pc).saturating_add(u32::from(!is_return)));
        }
        // The next safepoint would be a guess: it is often in a method that has yet to be entered, or never is.
        let is_coarse = scopes.is_empty() && !is_described && !self.is_native;
        if scopes.is_empty() {
            scopes.push(Scope { method: self.method, index: None });
        }
        let frames =
            scopes.iter().rev().map(|it| Some(step.method(it.method)?.frame(it.index, Category::Compiled)));
        Some(Site { frames: frames.collect::<Option<_>>()?, is_whole: is_safepoint, is_coarse })
    }

    /// Also says whether the frame has its fixed size at this pc.
    fn caller_by_instructions(&self, step: &mut Step<'_>) -> Result<(Caller, bool), Stop> {
        let pc = step.registers.pc;
        // The first instruction may have been replaced since, by a jump to newer code.
        if !step.is_return && (pc <= self.verified_entry || self.frame_bytes == 0) {
            return Ok((step.caller_without_frame()?, false));
        }
        if !self.is_native && pc > self.deopt_handlers[0] {
            return Err(Stop::Broken);
        }
        let top = step.sp.wrapping_add(self.frame_bytes);
        let may_switch = !self.is_native && step.layout.conventions.has_jump_tables;
        let found = step.look_ahead(self.code.text(), |landmark, machine, memory| {
            let is_in_body = machine.registers.pc < self.call_stubs.start;
            let has_frame = match landmark {
                Landmark::Call { return_address }
                    if self.scopes.is_safepoint(self.offset(return_address)) =>
                {
                    true
                }
                // A `switch`.
                Landmark::IndirectJump { .. } if is_in_body && may_switch => true,
                Landmark::Return => false,
                Landmark::IndirectJump { .. } | Landmark::JumpOut if is_in_body => false,
                _ => return None,
            };
            let caller = if has_frame {
                Caller::below(machine.sp()?.wrapping_add(self.frame_bytes), machine, memory)
            } else {
                Caller::without_frame(machine, memory)
            };
            let is_saved = !machine.has_stored(top.wrapping_sub(16));
            Some(caller.map(|caller| (caller, is_saved && caller.sp == Some(top))))
        });
        match found {
            // The wrapper of a native method is left by its frame pointer, which a waiting thread may lack.
            Ok(Err(Stop::Broken)) if self.is_native && step.is_return => Ok((step.caller_below(top)?, false)),
            Ok(found) => found,
            // A loop that never ends, or a handler that never returns.
            Err(NoLandmark { moves_sp: false }) => Ok((step.caller_below(top)?, true)),
            Err(NoLandmark { moves_sp: true }) => Err(Stop::Broken),
        }
    }
}
