//! Puts Python frames in place of the interpreter's own, during a walk.

use super::frames::{self, Activation, CodeReader, Position};
use super::layout::{Chain, THREAD_STATE_SLOT};
use super::lines::line_at;
use super::native::{NativeCode, Role};
use super::objects::{Code, Objects, pointer};
use super::thread_name;
use super::warning::PythonWarning;
use crate::{
    CodeKind, Expanded, Instance, LoadBias, NativeFrame, SourceFrame, SourceFunction, StopReader, WalkContext,
};
use calor_binary::BoundedCache;
use calor_profile::Category;
use calor_unwind::{Arch, CompactRule, LinkAddress, Pc, Registers, Stop};
use std::sync::Arc;

const GIL_WAIT: &str = "[waiting for the GIL]";
const MAX_CACHED: usize = 16_384;
/// A process gets a note each time that its stacks have been left native for this long, unless it runs with `-X perf`.
/// Its start comes before that takes effect.
const MAX_NATIVE_NS: u64 = 250_000_000;
/// A sample counts for the time since the last, within these bounds. It may have waited meanwhile.
const NATIVE_SAMPLE_NS: (u64, u64) = (MAX_NATIVE_NS / 300, MAX_NATIVE_NS / 20);

pub(super) struct PythonInstance {
    objects: Objects,
    native: Arc<NativeCode>,
    bias: LoadBias,
    reader: Arc<dyn StopReader>,
    roles: BoundedCache<Pc, Role>,
    /// By name, file and first line.
    functions: BoundedCache<(String, String, u32), Arc<SourceFunction>>,
    gil_wait: Arc<SourceFunction>,
    codes: CodeReader,
    walk: Walk,
    next_pairing: Pairing,
    native_ns: u64,
    last_native_at: u64,
    has_trampolines: bool,
}

/// How the evaluator's C frames are paired with activations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Pairing {
    /// By their anchors, or else one for one from the inside out.
    #[default]
    Usual,
    /// The innermost has no activation yet, or none any more.
    SkipInnermost,
    /// They do not fit together, so the stack is cut at the innermost.
    Impossible,
}

/// The walk in progress.
#[derive(Default)]
struct Walk {
    pairing: Pairing,
    /// Those that have not been shown yet, from the outside in. They are read at the first evaluator.
    activations: Option<Vec<Activation>>,
    /// How many of the evaluator's C frames have been met, and how many of those found no activation left.
    evaluators: usize,
    unpaired: usize,
    /// Whether another binary's frames have come between two of them.
    is_mixed: bool,
    was_in_evaluator: bool,
    has_failed: bool,
}

impl PythonInstance {
    pub fn new(
        objects: Objects,
        native: Arc<NativeCode>,
        bias: LoadBias,
        reader: Arc<dyn StopReader>,
    ) -> Self {
        Self {
            objects,
            native,
            bias,
            reader,
            roles: BoundedCache::new(MAX_CACHED),
            functions: BoundedCache::new(MAX_CACHED),
            gil_wait: Arc::new(SourceFunction { name: GIL_WAIT.into(), file: "".into(), first_line: 0 }),
            codes: CodeReader::default(),
            walk: Walk::default(),
            next_pairing: Pairing::Usual,
            native_ns: 0,
            last_native_at: 0,
            has_trampolines: false,
        }
    }

    fn link_pc(&self, frame: &NativeFrame<'_>) -> Pc {
        frame.pc.translated(LinkAddress(frame.pc.inside().0.wrapping_sub(self.bias.0)))
    }

    fn role(&mut self, frame: &NativeFrame<'_>) -> Role {
        let pc = self.link_pc(frame);
        self.roles.get(pc).unwrap_or_else(|| {
            let role = self.native.role(pc);
            self.roles.insert(pc, role);
            role
        })
    }

    /// Takes note of an evaluator that stays as it is.
    fn leave_native(&mut self, walk: &mut dyn WalkContext) {
        self.walk.evaluators += 1;
        if self.walk.evaluators > 1 || self.has_trampolines {
            return;
        }
        let since_last_ns =
            walk.time().saturating_sub(std::mem::replace(&mut self.last_native_at, walk.time()));
        self.native_ns += since_last_ns.clamp(NATIVE_SAMPLE_NS.0, NATIVE_SAMPLE_NS.1);
        if self.native_ns >= MAX_NATIVE_NS {
            self.native_ns = 0;
            walk.note(PythonWarning::NoStops.into());
        }
    }

    /// The activation that an evaluator's C frame runs, if it runs any.
    fn activation(
        &mut self,
        frame: &NativeFrame<'_>,
        caller: &Registers,
        walk: &mut dyn WalkContext,
    ) -> Result<Option<Activation>, Stop> {
        let is_innermost = self.walk.evaluators == 1;
        if is_innermost {
            let state = pointer(walk.snapshot(), THREAD_STATE_SLOT).ok_or(Stop::Memory)?;
            self.walk.activations = frames::activations(&self.objects, walk.snapshot(), state);
            self.codes.clear();
        }
        let activations = self.walk.activations.as_mut().ok_or(Stop::Memory)?;
        if is_innermost {
            activations.reverse();
        }
        match self.walk.pairing {
            Pairing::Impossible => return Err(Stop::Broken),
            Pairing::SkipInnermost if is_innermost => return Ok(None),
            Pairing::Usual | Pairing::SkipInnermost => {}
        }
        if let Chain::OnePerCall { .. } = self.objects.layout.chain {
            self.walk.unpaired += usize::from(activations.is_empty());
            return Ok(activations.pop());
        }
        let sp = |registers: &Registers| registers.get(self.native.arch.sp()).ok_or(Stop::Broken);
        let (start, end) = (sp(frame.registers)?, sp(caller)?);
        match activations.last().and_then(|next| next.anchor) {
            Some(anchor) if (start..end).contains(&anchor) => Ok(activations.pop()),
            // Only in its first and last few instructions does an evaluator have no anchor.
            Some(anchor) if anchor >= end && frame.callee.is_none() => Ok(None),
            _ => Err(Stop::Broken),
        }
    }

    fn expand_evaluator(
        &mut self,
        frame: &NativeFrame<'_>,
        caller: &Registers,
        walk: &mut dyn WalkContext,
        shown: &mut Vec<Expanded>,
    ) -> Result<(), Stop> {
        let is_starting = frame.callee.is_none() && self.native.is_in_prologue(self.link_pc(frame).inside());
        let frames = match self.activation(frame, caller, walk)? {
            Some(activation) if !activation.is_linked && !is_starting => return Err(Stop::Broken),
            Some(activation) => activation.frames,
            None => Vec::new(),
        };
        let is_outermost = self.walk.activations.as_ref().is_some_and(Vec::is_empty);
        for (index, &address) in frames.iter().enumerate() {
            let position = self.codes.position(&self.objects, walk.snapshot(), address);
            let Position { code, offset } = position.ok_or(Stop::Broken)?;
            if is_outermost
                && index + 1 == frames.len()
                && let Some(name) = thread_name::read(&self.objects, walk.snapshot(), address, code)
            {
                walk.name_thread(name);
            }
            if is_constructor_shim(code) {
                continue;
            }
            let format = self.objects.layout.code.line_format;
            let line = offset
                .map_or(Some(code.first_line), |at| line_at(format, &code.line_table, code.first_line, at));
            let key = (code.name.clone(), code.file.clone(), code.first_line);
            let function = self.functions.get(key.clone()).unwrap_or_else(|| {
                let (name, file) = (code.name.as_str().into(), code.file.as_str().into());
                let function = Arc::new(SourceFunction { name, file, first_line: code.first_line });
                self.functions.insert(key, function.clone());
                function
            });
            shown.push(Expanded::Source(SourceFrame {
                function,
                line: line.unwrap_or(0),
                category: Category::Bytecode,
            }));
        }
        shown.push(Expanded::Hidden);
        Ok(())
    }
}

/// From 3.13, a specialised call of a class puts a frame of the interpreter's own under `__init__`.
fn is_constructor_shim(code: &Code) -> bool {
    code.name == "__init__" && matches!(&*code.file, "__init__" | "<shim>")
}

impl Instance for PythonInstance {
    fn start_walk(&mut self) {
        self.walk = Walk { pairing: std::mem::take(&mut self.next_pairing), ..Walk::default() };
    }

    /// Under `-X perf`, each function is called through a trampoline. On x86-64, older trampolines push a word of
    /// padding where newer ones push the frame pointer.
    fn step(
        &mut self,
        frame: &NativeFrame<'_>,
        walk: &mut dyn WalkContext,
    ) -> Option<Result<Registers, Stop>> {
        let arch = self.native.arch;
        let is_trampoline = frame.code == CodeKind::Generated
            && frame.pc.is_return()
            && matches!(frame.callee, Some(CodeKind::Own(_)));
        if arch != Arch::X86_64
            || !is_trampoline
            || frame.registers.get(arch.fp()) == frame.registers.get(arch.sp())
        {
            return None;
        }
        let mut caller = frame.registers.clone();
        Some(CompactRule::at_entry(arch, 1).step(arch, &mut caller, &mut walk.snapshot()).map(|()| caller))
    }

    fn expand(
        &mut self,
        frame: &NativeFrame<'_>,
        caller: Option<&Registers>,
        walk: &mut dyn WalkContext,
        shown: &mut Vec<Expanded>,
    ) -> Result<(), Stop> {
        let called_evaluator =
            std::mem::take(&mut self.walk.was_in_evaluator) && matches!(frame.callee, Some(CodeKind::Own(_)));
        if frame.code == CodeKind::Generated {
            self.has_trampolines |= called_evaluator;
            // The perf map would name a trampoline after the function that has just been shown.
            if called_evaluator && walk.has_stops() {
                shown.push(Expanded::Hidden);
            }
            // CPython's JIT keeps no frame pointer, so following one skips the evaluator and leads to some outer call.
            let return_address = caller.map(|caller| LinkAddress(caller.pc.wrapping_sub(self.bias.0)));
            if !self.has_trampolines && return_address.is_some_and(|it| self.native.follows_direct_call(it)) {
                return Err(Stop::Broken);
            }
            return Ok(());
        }
        let role = self.role(frame);
        self.walk.was_in_evaluator = role == Role::Evaluator;
        let has_called_python = self.walk.evaluators > 0;
        self.walk.is_mixed |=
            has_called_python && (role == Role::Host || frame.callee == Some(CodeKind::Foreign));
        // The frame at which a walk ends is always shown.
        let Some(caller) = caller else { return Ok(()) };
        match role {
            Role::GilWait => {
                let function = self.gil_wait.clone();
                shown.push(Expanded::Source(SourceFrame { function, line: 0, category: Category::Runtime }));
            }
            Role::Evaluator if !walk.has_stops() => self.leave_native(walk),
            Role::Evaluator => {
                self.walk.evaluators += 1;
                let expanded = self.expand_evaluator(frame, caller, walk, shown);
                self.walk.has_failed = expanded.is_err();
                return expanded;
            }
            Role::Machinery if walk.has_stops() => shown.push(Expanded::Hidden),
            Role::Work if walk.has_stops() && has_called_python => shown.push(Expanded::Hidden),
            Role::Machinery | Role::Work | Role::Host => {}
        }
        Ok(())
    }

    /// Without anchors, only the number of evaluators in the whole stack shows whether the innermost has a frame.
    fn wants_second_walk(&mut self, is_whole: bool) -> bool {
        let Walk { pairing, activations, unpaired, is_mixed, has_failed, .. } = &self.walk;
        let Some(left) = activations.as_ref().filter(|_| *pairing == Pairing::Usual && !has_failed) else {
            return false;
        };
        let has_anchors = !matches!(self.objects.layout.chain, Chain::OnePerCall { .. });
        self.next_pairing = match (is_whole, unpaired) {
            (true, 0) if left.is_empty() => Pairing::Usual,
            (true, 1) => Pairing::SkipInnermost,
            // If they were paired one off, it would show only in their order among other binaries' frames.
            (false, 0) if has_anchors || !is_mixed => Pairing::Usual,
            _ => Pairing::Impossible,
        };
        self.next_pairing != Pairing::Usual
    }

    fn stop_reader(&self) -> Option<Arc<dyn StopReader>> {
        Some(self.reader.clone())
    }
}
