//! The frames of the code that the machine generates for its own use: intrinsics such as `arraycopy`, the ways from
//! Java into the machine, and adapters between a call and its method.

use super::caller::{Callee, Caller, Step};
use super::code::CodeCopy;
use super::layout::Conventions;
use super::read;
use crate::{LiveMemory, SourceFrame, SourceFunction};
use calor_frames::Landmark;
use calor_profile::Category;
use calor_unwind::Stop;
use std::ops::Range;
use std::sync::Arc;

/// How much code is read on each side of a pc. A stub may end by jumping into one of its neighbours.
const WINDOW_BYTES: u64 = 8 << 10;
const MAX_NAMED: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// It finds the method that is called and jumps to it, and leaves the stack alone.
    Dispatch,
    /// The same, but it moves the arguments, and the return address with them.
    Adapter,
    /// It replaces compiled frames with interpreted ones.
    Deoptimiser,
    /// It has a frame of a fixed size in its calls, but leaves by other ways than it came.
    Thrower,
    /// It takes the place of a method that has thrown, pops the return address, and jumps to the caller's handler.
    Unwinder,
    /// Native code calls Java through it.
    Upcall,
    /// It returns.
    Function,
}

pub(super) struct Stubs {
    kind: Kind,
    pub function: Arc<SourceFunction>,
    addresses: Range<u64>,
    frame_bytes: u64,
    /// The code around the last pc, and the time of the last sample that this is good for. Some blobs are filled a
    /// stub at a time.
    window: (CodeCopy, u64),
}

fn stub_function(name: &str) -> Arc<SourceFunction> {
    Arc::new(SourceFunction { name: name.into(), file: "".into(), first_line: 0 })
}

impl Stubs {
    pub fn new(name: &str, addresses: Range<u64>, frame_bytes: u64) -> Self {
        let (kind, name) = match name {
            "vtable chunks" => (Kind::Dispatch, "vtable stub"),
            "InlineCacheBuffer" => (Kind::Dispatch, name),
            "I2C/C2I adapters" | "MethodHandles adapters" => (Kind::Adapter, name),
            "DeoptimizationBlob" | "UncommonTrapBlob" => (Kind::Deoptimiser, name),
            "ExceptionBlob" => (Kind::Thrower, name),
            _ if name.contains("unwind_exception") || name.contains("rethrow") => (Kind::Unwinder, name),
            _ if name.starts_with("upcall") => (Kind::Upcall, "upcall_stub"),
            _ => (Kind::Function, name),
        };
        Self { kind, function: stub_function(name), addresses, frame_bytes, window: Default::default() }
    }

    pub fn serves_virtual_threads(&self) -> bool {
        self.function.name.contains("continuation")
    }

    /// What its frames are to their callers.
    pub fn as_callee(&self) -> Callee {
        match self.kind {
            Kind::Dispatch | Kind::Adapter | Kind::Unwinder => Callee::Method,
            Kind::Deoptimiser => Callee::Deoptimiser,
            Kind::Thrower | Kind::Upcall | Kind::Function => Callee::Stub,
        }
    }

    pub fn step(&mut self, step: &mut Step<'_>, names: &mut StubNames) -> Result<Caller, Stop> {
        let (pc, kind) = (step.registers.pc, self.kind);
        let Conventions { arch, sender_sp_register, continuation_register, throwing_pc_register, .. } =
            step.layout.conventions;
        self.read_around(pc, step);
        let code = &self.window.0;
        // Among these is the stub that a virtual thread returns to when its outer frames are in the heap.
        let is_called = step.callee != Callee::Method || kind == Kind::Upcall;
        if !step.is_sp_exact || step.is_return && !(is_called && arch.ends_in_call(code.before(pc))) {
            return Err(Stop::Broken);
        }
        let has_names = self.function.name.starts_with("StubRoutines");
        let function = if has_names { names.at(pc, step.walk.live()) } else { None };
        let function = function.unwrap_or_else(|| self.function.clone());
        step.shown.push(SourceFrame { function, line: 0, category: Category::Runtime });

        let found = match kind {
            Kind::Dispatch => return step.caller_without_frame(),
            Kind::Deoptimiser | Kind::Thrower => None,
            Kind::Adapter | Kind::Unwinder | Kind::Upcall | Kind::Function => {
                let mut continuation = None;
                let found = step.look_ahead(code.text(), |landmark, machine, memory| match landmark {
                    Landmark::Return => {
                        continuation =
                            continuation_register.and_then(|it| Some((it, machine.registers.get(it)?)));
                        Some(Caller::without_frame(machine, memory))
                    }
                    // On the way to a compiled method the register holds anything. The caller is then interpreted, and
                    // is found by its frame pointer.
                    Landmark::IndirectJump { .. } if kind == Kind::Adapter => {
                        let sp = machine.registers.get(sender_sp_register);
                        Some(Caller::without_frame(machine, memory).map(|caller| Caller { sp, ..caller }))
                    }
                    Landmark::IndirectJump { .. } if kind == Kind::Unwinder => {
                        let [pc, sp, fp] =
                            [throwing_pc_register, arch.sp(), arch.fp()].map(|it| machine.registers.get(it));
                        Some(pc.map(|pc| Caller { pc, sp, fp }).ok_or(Stop::Broken))
                    }
                    _ => None,
                });
                step.continuation = continuation;
                found.ok()
            }
        };
        match found {
            None | Some(Err(Stop::Broken)) if step.is_return && self.frame_bytes > 0 => {
                step.caller_below(step.sp.wrapping_add(self.frame_bytes))
            }
            found => found.unwrap_or(Err(Stop::Broken)),
        }
    }

    /// Keeps what it has if the process has ended.
    fn read_around(&mut self, pc: u64, step: &Step<'_>) {
        let middle = pc - pc % WINDOW_BYTES;
        let start = middle.saturating_sub(WINDOW_BYTES).max(self.addresses.start);
        let end = middle.saturating_add(2 * WINDOW_BYTES).min(self.addresses.end);
        let (code, valid_until) = &self.window;
        if (code.start != start || step.times.sample > *valid_until)
            && let Some(code) = CodeCopy::read(start..end, step.walk.live())
        {
            self.window = (code, step.times.now);
        }
    }
}

/// The names of the stubs that share a blob, from the list of `StubCodeDesc`s. Each begins with the next, its group,
/// its name, and the two ends of its code. New ones are put first.
pub(super) struct StubNames {
    /// The address of the pointer to the first, if libjvm has a symbol for it.
    list: Option<u64>,
    first_known: u64,
    known: Vec<(Range<u64>, Arc<SourceFunction>)>,
}

impl StubNames {
    pub fn new(list: Option<u64>) -> Self {
        Self { list, first_known: 0, known: Vec::new() }
    }

    fn at(&mut self, pc: u64, memory: &dyn LiveMemory) -> Option<Arc<SourceFunction>> {
        self.find(pc).or_else(|| {
            self.read_new(memory)?;
            self.find(pc)
        })
    }

    fn find(&self, pc: u64) -> Option<Arc<SourceFunction>> {
        self.known.iter().find(|(code, _)| code.contains(&pc)).map(|(_, function)| function.clone())
    }

    fn read_new(&mut self, memory: &dyn LiveMemory) -> Option<()> {
        let mut next = read::word(memory, self.list?)?;
        let (last, mut is_first) = (self.first_known, true);
        for _ in self.known.len()..MAX_NAMED {
            if next == last || next == 0 {
                break;
            }
            let words = read::bytes(memory, next, 40)?;
            let [after, _, name, start, end] =
                <[_; 5]>::try_from(words.as_chunks().0).ok()?.map(u64::from_le_bytes);
            // One that is being generated has no end yet.
            if end != 0 {
                if std::mem::take(&mut is_first) {
                    self.first_known = next;
                }
                self.known.push((start..end, stub_function(&read::name(memory, name)?)));
            }
            next = after;
        }
        Some(())
    }
}
