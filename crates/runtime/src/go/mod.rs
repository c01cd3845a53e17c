//! Go.
//!
//! Its own [table](calor_binary::GoTable) gives the size of every frame, so most frames need no more than a rule. The
//! rest is about stacks. A thread runs a goroutine on the goroutine's stack, and moves to its own *system stack* for
//! the scheduler, the collector and C code. [`switch`] finds the callers on the other side.

mod call_site;
mod goroutine;
mod stop_reader;
mod switch;
mod unknown_version;

use crate::{AttachError, Claim, Instance, LiveMemory, LoadBias, RuntimeBinary, RuntimeWarning};
use calor_binary::{Binary, GoFunction, GoTable};
use calor_profile::Module;
use calor_unwind::{Address, Arch, CompactRule, LinkAddress, Pc, Rule, Step};
use std::sync::Arc;
use switch::GoProcess;
use unknown_version::UnknownGo;

/// The ways into the garbage collector, after `runtime.`: its own goroutines, and the work that others do for it.
const COLLECTORS: [&str; 14] = [
    "gcBgMarkWorker",
    "gcDrain",
    "gcDrainN",
    "gcAssistAlloc",
    "gcStart",
    "gcMarkDone",
    "gcMarkTermination",
    "bgsweep",
    "bgscavenge",
    "sweepone",
    "(*sweepLocked).sweep",
    "(*mheap).reclaim",
    "wbBufFlush",
    "wbBufFlush1",
];

/// Whether the time under a function of this name is garbage collection.
pub(crate) fn is_collector(function: &str) -> bool {
    function.strip_prefix("runtime.").is_some_and(|name| COLLECTORS.contains(&name))
}

/// What a function means for a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FunctionKind {
    Ordinary,
    /// `goexit`, which a goroutine's first function returns to.
    GoroutineRoot,
    /// It starts a thread, or takes one from a goroutine to the scheduler or back. Nothing returns from it.
    ThreadRoot,
    /// It takes a goroutine that has been preempted off its thread, and goes on to the scheduler.
    Deschedules,
    /// A signal handler has made the interrupted function seem to call it.
    Injected,
    /// What a signal handler returns to.
    SignalReturn,
    /// `crosscall2`, through which C calls Go. Its frame is laid out as C's are.
    CalledByC,
    /// It runs a function on the system stack.
    SystemStack,
    /// It calls C on the system stack.
    CallsC,
    /// It grows the goroutine's stack from the system stack, or lets the goroutine be preempted.
    MoreStack,
    /// `clone`, whose system call returns in the new thread too, on that thread's stack.
    StartsThread,
    /// It sets the stack pointer otherwise, as for a call of the vDSO or a callback from C.
    OtherSwitch,
}

impl FunctionKind {
    fn of(function: &GoFunction<'_>) -> Self {
        let name = function.name();
        if !function.is_assembly() {
            return match &*name {
                "runtime.sigpanic" => Self::Injected,
                "runtime.goschedImpl" | "runtime.preemptPark" => Self::Deschedules,
                _ => Self::Ordinary,
            };
        }
        match &*name {
            "runtime.goexit" => Self::GoroutineRoot,
            "runtime.rt0_go" | "runtime.mstart" | "runtime.mcall" | "gogo" => Self::ThreadRoot,
            "runtime.asyncPreempt" | "runtime.debugCallV2" | "runtime.sigpanic0" => Self::Injected,
            "runtime.sigreturn" | "runtime.sigreturn__sigaction" => Self::SignalReturn,
            "crosscall2" => Self::CalledByC,
            "runtime.systemstack" => Self::SystemStack,
            "runtime.asmcgocall" => Self::CallsC,
            "runtime.morestack" => Self::MoreStack,
            "runtime.clone" => Self::StartsThread,
            // It only jumps to `morestack`, and writes the stack pointer to stop Go's own unwinder.
            "runtime.morestack_noctxt" => Self::Ordinary,
            _ if name.starts_with("_rt0_") && !name.ends_with("_lib") => Self::ThreadRoot,
            _ if function.writes_sp() => Self::OtherSwitch,
            _ => Self::Ordinary,
        }
    }
}

struct Go {
    arch: Arch,
    binary: Arc<Binary>,
}

pub(crate) fn detect(module: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    let (table, arch, binary) = (binary.go_table()?, binary.elf.arch()?, binary.clone());
    match table {
        Ok(_) => Some(Arc::new(Go { arch, binary })),
        Err(cause) => {
            let warning = RuntimeWarning::UnknownGo { path: module.path.clone(), cause: cause.clone() };
            Some(Arc::new(UnknownGo { arch, binary, warning }))
        }
    }
}

impl RuntimeBinary for Go {
    fn table_step(&self, pc: Pc, native: Step) -> Option<Step> {
        let function = self.binary.go_function_at(pc.inside())?;
        match FunctionKind::of(&function) {
            _ if native == Step::Signal => None,
            FunctionKind::GoroutineRoot | FunctionKind::ThreadRoot => Some(Step::Table(Rule::Root)),
            FunctionKind::SignalReturn => Some(Step::Signal),
            _ if matches!(native, Step::InvalidReturn | Step::SyntheticRoot) => Some(Step::InvalidReturn),
            _ => {
                Some(self.rule(&function, pc).map_or(Step::NoTable, |rule| Step::Table(Rule::Compact(rule))))
            }
        }
    }

    fn claim(&self, pc: Pc, step: Step) -> Option<Claim> {
        use FunctionKind::*;
        match FunctionKind::of(&self.binary.go_function_at(pc.inside())?) {
            _ if matches!(step, Step::InvalidReturn | Step::Signal) => None,
            Injected | SystemStack | CallsC | MoreStack | StartsThread | OtherSwitch => Some(Claim::Switch),
            Deschedules => Some(Claim::Evaluator),
            Ordinary | GoroutineRoot | ThreadRoot | SignalReturn | CalledByC => None,
        }
    }

    fn attach(self: Arc<Self>, _: &dyn LiveMemory, bias: LoadBias) -> Result<Box<dyn Instance>, AttachError> {
        Ok(Box::new(GoProcess::new(self, bias)))
    }
}

impl Go {
    /// How to leave a frame whose stack pointer is on the stack that the function was called on.
    fn rule(&self, function: &GoFunction<'_>, pc: Pc) -> Option<CompactRule> {
        let arch = self.arch;
        let size = i64::from(function.frame_bytes_at(pc.inside())?);
        match arch {
            _ if size == 0 => Some(CompactRule::at_entry(arch, 0)),
            Arch::X86_64 => {
                // Before Go 1.21, the prologue makes room first, and then has `mov [rsp + n], rbp`.
                let is_fp_unsaved = !pc.is_return()
                    && matches!(self.code_from(pc.address()), [0x48, 0x89, 0x2c | 0x6c | 0xac, 0x24, ..]);
                CompactRule::by_stack_pointer(arch, size + 8, -8, (!is_fp_unsaved).then_some(-16))
            }
            Arch::Aarch64 if FunctionKind::of(function) == FunctionKind::CalledByC => {
                CompactRule::by_stack_pointer(arch, size, -8, Some(-16)).filter(|_| pc.is_return())
            }
            // The return address is at the stack pointer, and the caller's frame pointer just below that.
            Arch::Aarch64 => {
                CompactRule::by_stack_pointer(arch, size, -size, pc.is_return().then_some(-size - 8))
            }
        }
    }

    /// The code from `address` to the end of its segment.
    fn code_from(&self, address: LinkAddress) -> &[u8] {
        let Some((start, text)) = self.binary.elf.code_around(address) else { return &[] };
        &text[(address.0 - start.0) as usize..]
    }

    fn code_of(&self, function: &GoFunction<'_>) -> &[u8] {
        let code = self.code_from(function.range.start);
        &code[..code.len().min((function.range.end.0 - function.range.start.0) as usize)]
    }

    /// The function that the call before `return_address` names. `None` if it is an indirect call.
    fn direct_callee(&self, return_address: LinkAddress) -> Option<GoFunction<'_>> {
        const CALL_BYTES: usize = 5;
        let call = self.code_from(return_address.plus(-(CALL_BYTES as i64))).get(..CALL_BYTES)?;
        let target = return_address.plus(self.arch.direct_call_distance(call)?);
        self.binary.go_function_at(target).filter(|function| function.range.start == target)
    }

    fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        self.binary.go_table().into_iter().flatten().flat_map(GoTable::functions)
    }
}
