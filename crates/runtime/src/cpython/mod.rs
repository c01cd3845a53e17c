//! CPython 3.9 to 3.15.
//!
//! Its frames are on the heap and are reused within microseconds, so they are read while the thread is stopped:
//!
//! 1. At a stop, [`reader`] finds the thread's state and follows its [`frames`], copying each object that it meets.
//!    Nothing is cached from one stop to the next, so an object whose address was reused cannot lend its name.
//! 2. During the walk, [`instance`] follows the same frames in the copies, and shows them in place of the C frames
//!    of the evaluator that ran them. [`native`] tells those C frames from the rest of the interpreter's.
//!
//! At an allocation, the heap agent takes the place of the first step, from inside the process.

mod copier;
mod frames;
mod instance;
mod layout;
mod lines;
mod native;
mod objects;
mod reader;
mod recipe;
mod thread_name;
mod warning;

use crate::{AttachError, Claim, Instance, LiveMemory, LoadBias, RuntimeBinary};
use calor_binary::Binary;
use calor_profile::Module;
use calor_unwind::{LinkAddress, Pc, Step};
use instance::PythonInstance;
use layout::{Layout, Version};
use native::NativeCode;
use objects::Objects;
use reader::FrameReader;
use std::ffi::CStr;
use std::sync::Arc;
use warning::PythonWarning;

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
const RUNTIME: &str = "_PyRuntime";

/// An interpreter whose frames can be read.
struct CPython {
    layout: Layout,
    native: Arc<NativeCode>,
    runtime: LinkAddress,
    code_type: LinkAddress,
}

/// Any other interpreter.
struct Unsupported(PythonWarning);

pub(crate) fn detect(module: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    let has_name = module.name().starts_with("python") || module.name().starts_with("libpython");
    let may_embed = || {
        binary.elf.has_section(".PyRuntime")
            || binary.elf.is_program() && binary.elf.exported_address(RUNTIME).is_some()
    };
    if !has_name && !may_embed() {
        return None;
    }
    // Every version has this one. A program that only links against libpython does not.
    let evaluator =
        binary.symbol_address(EVALUATOR).or_else(|| binary.symbol_address("PyEval_EvalFrameEx"))?;
    Some(match CPython::new(binary, evaluator, !has_name) {
        Ok(python) => Arc::new(python),
        Err(warning) => Arc::new(Unsupported(warning)),
    })
}

/// Whether a native function is the interpreter's loop.
pub(crate) fn is_evaluator(function: &str) -> bool {
    function.starts_with("_PyEval_EvalFrame")
}

/// Whether a native function is the way into the garbage collector.
pub(crate) fn is_collector(function: &str) -> bool {
    matches!(function, "gc_collect_main" | "_PyGC_Collect")
}

impl CPython {
    fn new(binary: &Arc<Binary>, evaluator: LinkAddress, is_embedded: bool) -> Result<Self, PythonWarning> {
        let number = binary.symbol_address("Py_Version").and_then(|address| binary.elf.loaded(address));
        let has_function = |name: &CStr| binary.symbol_address(&name.to_string_lossy()).is_some();
        let version = Version::of(number.as_deref(), has_function).ok_or(PythonWarning::OldVersion)?;
        let unknown = PythonWarning::UnknownBuild(version);
        let runtime = binary.symbol_address(RUNTIME).ok_or(unknown)?;
        Ok(Self {
            layout: Layout::of(version, &binary.elf.loaded(runtime).unwrap_or_default()).ok_or(unknown)?,
            native: Arc::new(NativeCode::new(binary.clone(), evaluator, is_embedded).ok_or(unknown)?),
            runtime,
            code_type: binary.symbol_address("PyCode_Type").ok_or(unknown)?,
        })
    }
}

impl RuntimeBinary for CPython {
    /// Any of its frames may have to be hidden.
    fn claim(&self, _: Pc, _: Step) -> Option<Claim> {
        Some(Claim::Evaluator)
    }

    fn attach(self: Arc<Self>, _: &dyn LiveMemory, bias: LoadBias) -> Result<Box<dyn Instance>, AttachError> {
        let objects = Objects { layout: self.layout, code_type: bias.apply(self.code_type).0 };
        let reader = FrameReader::new(objects, bias.apply(self.runtime).0, self.native.clone(), bias);
        Ok(Box::new(PythonInstance::new(objects, self.native.clone(), bias, Arc::new(reader))))
    }
}

impl RuntimeBinary for Unsupported {
    fn attach(self: Arc<Self>, _: &dyn LiveMemory, _: LoadBias) -> Result<Box<dyn Instance>, AttachError> {
        Err(AttachError::Unsupported(self.0.into()))
    }
}
