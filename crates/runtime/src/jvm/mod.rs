//! HotSpot, the virtual machine of OpenJDK 11 to 25.
//!
//! All that changes quickly is on the thread's stack, so a sample's own copy is enough and no thread is stopped. The
//! rest is read a little later from the process, at the offsets in the [`tables`] that libjvm exports for debuggers:
//!
//! 1. [`code_cache`] finds the [`blob`] of generated code that holds a pc, and checks it against reuse.
//! 2. [`compiled`], [`interpreter`] and [`stubs`] each step over their kind of frame. Compiled code keeps no frame
//!    pointer, and where a frame may be half built they run its instructions to a point at which it is not.
//! 3. [`methods`] gives names and lines, and [`scopes`] the methods that were inlined.

mod blob;
mod caller;
mod code;
mod code_cache;
mod compiled;
mod instance;
mod interpreter;
mod layout;
mod methods;
mod read;
mod scopes;
mod stubs;
mod tables;
mod unloading;
mod warning;

use crate::{AttachError, Instance, LiveMemory, LoadBias, RuntimeBinary};
use calor_binary::Binary;
use calor_profile::{Category, Module};
use calor_unwind::LinkAddress;
use instance::JvmInstance;
use layout::Layout;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use tables::Tables;
use unloading::Unloading;
use warning::JvmWarning;

const LIBRARY: &str = "libjvm.so";
const KNOWN_VERSIONS: RangeInclusive<u64> = 11..=25;
/// It is set once the code cache exists, and long before any Java code runs.
const CALL_STUB_RETURN: &str = "StubRoutines::_call_stub_return_address";

/// How the names begin of the collectors' threads, and of their operations at a safepoint.
const COLLECTORS: &str = "ConcurrentGCThread::run WorkerThread::run AbstractGangWorker::run GangWorker::loop \
    GCTaskThread::run VM_G1 VM_CGC_ VM_CMS_ VM_GenCollect VM_SerialCollect VM_SerialGC VM_Parallel VM_Z VM_X \
    VM_Shenandoah VM_CollectForMetadata";
const COMPILERS: &str = "CompileBroker::compiler_thread_loop CompileBroker::invoke_compiler_on_method";

struct HotSpot {
    binary: Arc<Binary>,
    /// Where the variable [`CALL_STUB_RETURN`] is, which spares a starting machine the reading of all its tables.
    started: OnceLock<LinkAddress>,
}

pub(crate) fn detect(module: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    if !is_virtual_machine(module) {
        return None;
    }
    binary.elf.exported_address("gHotSpotVMStructs")?;
    Some(Arc::new(HotSpot { binary: binary.clone(), started: OnceLock::new() }))
}

pub(crate) fn is_virtual_machine(module: &Module) -> bool {
    module.name().starts_with(LIBRARY)
}

/// What all the time under one of the virtual machine's functions is, if that is one kind of work.
pub(crate) fn work_of(function: &str) -> Option<Category> {
    let is_in = |list: &str| list.split_whitespace().any(|start| function.starts_with(start));
    if is_in(COLLECTORS) { Some(Category::Gc) } else { is_in(COMPILERS).then_some(Category::Compiler) }
}

impl RuntimeBinary for HotSpot {
    fn attach(
        self: Arc<Self>,
        memory: &dyn LiveMemory,
        bias: LoadBias,
    ) -> Result<Box<dyn Instance>, AttachError> {
        let unsupported = |warning: JvmWarning| AttachError::Unsupported(warning.into());
        let arch = self.binary.elf.arch().ok_or(AttachError::Unneeded)?;
        let has_started = |variable| memory.word(bias.apply(variable)).is_some_and(|value| value != 0);
        if self.started.get().is_some_and(|&variable| !has_started(variable)) {
            return Err(AttachError::NotReady);
        }
        let tables = Tables::read(&self.binary, memory, bias).ok_or(AttachError::NotReady)?;
        if let Some(variable) = tables.address(CALL_STUB_RETURN)
            && !has_started(*self.started.get_or_init(|| LinkAddress(variable.wrapping_sub(bias.0))))
        {
            return Err(AttachError::NotReady);
        }
        let version = tables.version(memory).ok_or(AttachError::NotReady)?;
        if !KNOWN_VERSIONS.contains(&version) {
            return Err(unsupported(JvmWarning::UnknownVersion(version)));
        }
        let layout =
            Layout::new(arch, version, &tables).ok_or(unsupported(JvmWarning::UnknownBuild(version)))?;
        // The tables do not have the stubs' names, but most builds keep their symbols.
        let stub_list = self.binary.symbol_address("_ZN12StubCodeDesc5_listE").map(|it| bias.apply(it).0);
        let wanted_flag = tables.flag_off_by_default("DebugNonSafepoints", memory);
        let instance =
            JvmInstance::new(layout, stub_list, wanted_flag, Unloading::new(&tables, memory), memory)
                .ok_or(AttachError::NotReady)?;
        Ok(Box::new(instance))
    }
}
