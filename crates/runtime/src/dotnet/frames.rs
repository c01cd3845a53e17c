//! Steps over .NET's frames on x86-64 by the runtime's own unwind tables.
//!
//! Frame pointers would leave callers out there. Small methods set none, and a method whose loop is optimised in mid-run
//! goes on in a new frame on top of its old one.

use super::functions::{Function, Functions};
use super::unwind_codes::{EPILOGUE_BYTES, finish_epilogue, rest_of_epilogue};
use crate::{AttachError, CodeKind, Instance, LiveMemory, LoadBias, NativeFrame, RuntimeBinary, WalkContext};
use calor_binary::{Binary, BoundedCache};
use calor_profile::Module;
use calor_unwind::{Arch, LinkAddress, ProcessAddress, Registers, Stop};
use std::sync::Arc;

const MAX_ADDRESSES: usize = 65_536;
/// The code of a dynamic method is freed once a collection has found it unused, so what was read is not trusted for long.
const READ_AGAIN_AFTER_NS: u64 = 250_000_000;

struct CoreClr {
    /// One of its variables, which tells whether the process can be read.
    variable: LinkAddress,
}

/// An application in a single file has the runtime in its own executable.
pub(crate) fn detect(module: &Module, binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeBinary>> {
    let may_be = module.name() == "libcoreclr.so" || binary.elf.is_program();
    if !may_be || binary.elf.arch() != Some(Arch::X86_64) {
        return None;
    }
    Some(Arc::new(CoreClr { variable: binary.elf.exported_address("g_dacTable")? }))
}

impl RuntimeBinary for CoreClr {
    fn attach(
        self: Arc<Self>,
        memory: &dyn LiveMemory,
        bias: LoadBias,
    ) -> Result<Box<dyn Instance>, AttachError> {
        memory.word(bias.apply(self.variable)).ok_or(AttachError::NotReady)?;
        Ok(Box::new(Frames { functions: Functions::default(), by_address: BoundedCache::new(MAX_ADDRESSES) }))
    }
}

/// What has been read for one instruction.
#[derive(Clone)]
struct Place {
    /// `None` in a stub.
    function: Option<Arc<Function>>,
    /// See [`rest_of_epilogue`].
    epilogue: Option<Arc<[u16]>>,
    /// The time of the sample that it was read for.
    read_for: u64,
}

struct Frames {
    functions: Functions,
    /// For a call, by its last byte.
    by_address: BoundedCache<u64, Place>,
}

impl Frames {
    /// `None` if the process has ended, and the address is new.
    fn place(&mut self, address: u64, walk: &dyn WalkContext) -> Option<Place> {
        let known = self.by_address.get(address);
        if known.as_ref().is_some_and(|known| walk.time() < known.read_for + READ_AGAIN_AFTER_NS) {
            return known;
        }
        let function = self.functions.find(address, walk.live());
        // This comes last, so that it also shows that the process was there for the search.
        let mut code = [0; EPILOGUE_BYTES];
        let len = walk.live().read(ProcessAddress(address), &mut code);
        if len == 0 {
            return known;
        }
        let epilogue = function.as_ref().and_then(|function| {
            rest_of_epilogue(&code[..len], |distance| {
                function.code.contains(&address.wrapping_add_signed(distance))
            })
        });
        let place = Place { function, epilogue: epilogue.map(Arc::from), read_for: walk.time() };
        self.by_address.insert(address, place.clone());
        Some(place)
    }
}

impl Instance for Frames {
    fn step(
        &mut self,
        frame: &NativeFrame<'_>,
        walk: &mut dyn WalkContext,
    ) -> Option<Result<Registers, Stop>> {
        if frame.code != CodeKind::Generated {
            return None;
        }
        let Some(place) = self.place(frame.pc.inside().0, walk) else { return Some(Err(Stop::Broken)) };
        let (function, registers) = (place.function?, frame.registers);
        Some(match (place.epilogue.filter(|_| !frame.pc.is_return()), &function.prologue) {
            (Some(popped), _) => finish_epilogue(&popped, registers, walk.snapshot()),
            (None, Some(prologue)) => {
                prologue.undo(registers.pc - function.code.start, registers, walk.snapshot())
            }
            (None, None) => Err(Stop::Broken),
        })
    }
}
