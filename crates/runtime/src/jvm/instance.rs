//! Takes the frames in one process's code cache, and hands each to the module for its kind.

use super::blob::Content;
use super::caller::{Callee, Caller, MAX_FRAME_BYTES, Step};
use super::code_cache::CodeCache;
use super::layout::Layout;
use super::methods::Methods;
use super::read;
use super::stubs::StubNames;
use super::unloading::Unloading;
use super::warning::JvmWarning;
use crate::clock::{Clock, Times};
use crate::{CodeKind, Expanded, Instance, LiveMemory, NativeFrame, RuntimeFlag, SourceFrame, WalkContext};
use calor_frames::Lookahead;
use calor_unwind::{Registers, Stop};
use std::time::Instant;

/// A process gets a note once this many of its samples lack a line and inlined methods, if they are this share of all.
const MIN_COARSE_SAMPLES: u64 = 200;
const MIN_COARSE_PERCENT: u64 = 20;

pub(super) struct JvmInstance {
    layout: Layout,
    call_stub_return: u64,
    code: CodeCache,
    methods: Methods,
    stub_names: StubNames,
    lookahead: Lookahead,
    /// `DebugNonSafepoints`, unless it is on or the user has chosen.
    wanted_flag: Option<RuntimeFlag>,
    samples: u64,
    coarse_samples: u64,
    has_noted_coarse_samples: bool,
    has_noted_virtual_threads: bool,
    clock: Clock,
    walk: Walk,
    /// What the frame of the last step stands for.
    shown: Vec<SourceFrame>,
}

/// The walk in progress.
#[derive(Default)]
struct Walk {
    times: Option<Times>,
    /// The last frame in the code cache.
    callee: Callee,
    /// Whether it did not tell its caller's stack pointer.
    has_lost_sp: bool,
    is_coarse: bool,
}

impl JvmInstance {
    pub fn new(
        layout: Layout,
        stub_list: Option<u64>,
        wanted_flag: Option<RuntimeFlag>,
        unloading: Unloading,
        memory: &dyn LiveMemory,
    ) -> Option<Self> {
        Some(Self {
            call_stub_return: read::word(memory, layout.call_stub_return)?,
            code: CodeCache::read(&layout, memory)?,
            methods: Methods::new(unloading),
            stub_names: StubNames::new(stub_list),
            lookahead: Lookahead::new(layout.conventions.arch),
            wanted_flag,
            samples: 0,
            coarse_samples: 0,
            has_noted_coarse_samples: false,
            has_noted_virtual_threads: false,
            clock: Clock::default(),
            walk: Walk::default(),
            shown: Vec::new(),
            layout,
        })
    }

    fn owns(&self, frame: &NativeFrame<'_>) -> bool {
        frame.code == CodeKind::Generated && self.code.contains(frame.registers.pc)
    }

    fn caller(&mut self, frame: &NativeFrame<'_>, walk: &mut dyn WalkContext) -> Result<Registers, Stop> {
        let (arch, registers) = (self.layout.conventions.arch, frame.registers);
        let (sp, fp) = (registers.get(arch.sp()).ok_or(Stop::Broken)?, registers.get(arch.fp()));
        let times = *self.walk.times.get_or_insert_with(|| self.clock.times(walk.time(), Instant::now()));
        let follows_own = frame.callee == Some(CodeKind::Generated) && frame.pc.is_return();
        let mut step = Step {
            layout: &self.layout,
            registers,
            sp,
            is_sp_exact: !(follows_own && self.walk.has_lost_sp),
            is_return: frame.pc.is_return(),
            callee: if follows_own { self.walk.callee } else { Callee::Other },
            times,
            walk,
            methods: &mut self.methods,
            lookahead: &mut self.lookahead,
            shown: &mut self.shown,
            is_coarse: &mut self.walk.is_coarse,
            continuation: None,
        };
        let frame_top = fp.filter(|fp| fp.wrapping_sub(sp) < MAX_FRAME_BYTES).map(|fp| fp.wrapping_add(16));
        let (Caller { pc, sp: caller_sp, fp }, callee) = if registers.pc == self.call_stub_return {
            (step.caller_below(frame_top.ok_or(Stop::Broken)?)?, Callee::Stub)
        } else {
            let (unloading, memory) = (&mut step.methods.unloading, step.walk.live());
            match self.code.find(&self.layout, registers.pc, times, unloading, memory).ok_or(Stop::Broken)? {
                Content::Compiled(method) => (method.step(&mut step)?, Callee::Method),
                Content::Stubs(stubs) => {
                    let caller = stubs.step(&mut step, &mut self.stub_names);
                    let is_at_heap_frames =
                        caller.is_err() && step.is_return && stubs.serves_virtual_threads();
                    if is_at_heap_frames && !std::mem::replace(&mut self.has_noted_virtual_threads, true) {
                        step.walk.note(JvmWarning::VirtualThreads.into());
                    }
                    (caller?, stubs.as_callee())
                }
                Content::Interpreter(interpreter) => (interpreter.step(&mut step)?, Callee::Method),
            }
        };

        let mut caller = Registers::default();
        caller.pc = arch.code_address(pc);
        if let Some((register, value)) = step.continuation {
            caller.set(register, value);
        }
        let caller_sp = caller_sp.filter(|it| it.wrapping_sub(sp) < MAX_FRAME_BYTES);
        // Native code calls Java only through a stub, and cannot be walked without its stack pointer.
        if !self.code.contains(caller.pc) && (callee != Callee::Stub || caller_sp.is_none()) {
            return Err(Stop::Broken);
        }
        (self.walk.callee, self.walk.has_lost_sp) = (callee, caller_sp.is_none());
        caller.set(arch.sp(), caller_sp.unwrap_or(sp));
        if let Some(fp) = fp {
            caller.set(arch.fp(), fp);
        }
        Ok(caller)
    }
}

impl Instance for JvmInstance {
    fn start_walk(&mut self) {
        self.samples += 1;
        self.coarse_samples += u64::from(self.walk.is_coarse);
        self.walk = Walk::default();
    }

    fn wanted_flag(&self) -> Option<RuntimeFlag> {
        self.wanted_flag
    }

    fn step(
        &mut self,
        frame: &NativeFrame<'_>,
        walk: &mut dyn WalkContext,
    ) -> Option<Result<Registers, Stop>> {
        self.shown.clear();
        self.owns(frame).then(|| self.caller(frame, walk))
    }

    fn expand(
        &mut self,
        frame: &NativeFrame<'_>,
        caller: Option<&Registers>,
        walk: &mut dyn WalkContext,
        shown: &mut Vec<Expanded>,
    ) -> Result<(), Stop> {
        if !self.owns(frame) {
            return Ok(());
        }
        let are_many_coarse =
            self.coarse_samples >= MIN_COARSE_SAMPLES.max(self.samples * MIN_COARSE_PERCENT / 100);
        if are_many_coarse && !self.has_noted_coarse_samples {
            self.has_noted_coarse_samples = true;
            walk.note(JvmWarning::CoarseScopes.into());
        }
        // A leaf of which nothing is known stays as it is. A caller that did not pass its checks may be none at all.
        if caller.is_some() || frame.callee.is_some() {
            shown.push(Expanded::Hidden);
        }
        shown.extend(self.shown.drain(..).map(Expanded::Source));
        Ok(())
    }
}
