//! Names the frames that no binary could: the kernel's, and those whose symbols are in the file.

use super::kernel::{KernelFunction, RecordedKernel};
use super::symbols::EmbeddedSymbols;
use calor_binary::demangle;
use calor_profile::{Frame, Function, Location, Module, ModuleKind, Profile};
use std::collections::BTreeMap;

const UNKNOWN: &str = "[unknown]";

pub(super) fn name_frames(
    profile: &mut Profile,
    kernel: &mut RecordedKernel,
    embedded: &BTreeMap<String, EmbeddedSymbols>,
) {
    let mut frames = std::mem::take(&mut profile.frames).into_values();
    for frame in &mut frames {
        let function = if profile.modules[frame.module].kind == ModuleKind::Kernel {
            Some(in_kernel(profile, kernel.function_at(frame.offset, embedded)))
        } else {
            in_file(profile, frame, embedded)
        };
        if let Some(function) = function {
            frame.module = function.module;
            frame.locations =
                Box::new([Location { function: profile.functions.intern(function), file: None, line: 0 }]);
        }
    }
    profile.set_frames(frames);
}

fn in_kernel(profile: &mut Profile, found: Option<KernelFunction>) -> Function {
    let Some(KernelFunction { module, name }) = found else {
        return Function::new(
            profile.modules.intern(Module::bare(ModuleKind::Anonymous, UNKNOWN)),
            UNKNOWN,
            false,
        );
    };
    let id = profile.modules.intern(Module::bare(ModuleKind::Kernel, &module));
    match name {
        Some(name) => Function::new(id, name, true),
        None => Function::new(id, module, false),
    }
}

/// The function that the file's own symbols give a frame, if that is better than what the frame has.
fn in_file(
    profile: &Profile,
    frame: &Frame,
    embedded: &BTreeMap<String, EmbeddedSymbols>,
) -> Option<Function> {
    let module = &profile.modules[frame.module];
    let symbols = embedded.get(&module.path)?;
    if frame.locations.iter().any(|at| profile.functions[at.function].named) {
        return None;
    }
    let address = frame.offset.wrapping_add(symbols.bias.unwrap_or(0));
    match symbols.find(address) {
        Some(name) => Some(Function::new(frame.module, demangle(name.as_bytes()), true)),
        None if module.segments.is_empty() => {
            Some(Function::new(frame.module, format!("{}+{address:#x}", module.name()), false))
        }
        // The binary was found, and knows where its nameless functions start.
        None => None,
    }
}
