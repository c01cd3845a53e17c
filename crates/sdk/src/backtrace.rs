//! Walks frame pointers, and names addresses.

use crate::Error;
use crate::script::Scripts;
use crate::stack::{ARCH, FileIdentity, Loaded, Symbols};
use crate::sys::{OwnMemory, with_naming_stack};
use calor_unwind::{Memory, Registers, frame_pointer_step};

pub use crate::script::Script;
pub use crate::stack::Name as Native;

/// Fills `addresses` with the return addresses on the chain that starts at the frame pointer `start`, and
/// returns how many there are. It is async-signal-safe, and any `start` will do.
pub fn from_frame_pointer(start: usize, addresses: &mut [usize]) -> usize {
    /// The chain leads down when it leaves a signal handler's own stack, which it does once or twice.
    const MAX_TURNS: usize = 2;
    let (mut memory, mut frame, mut turns) = (OwnMemory::default(), start as u64, 0);
    let mut code = OwnMemory::default();
    for (count, place) in addresses.iter_mut().enumerate() {
        let mut registers = Registers::default();
        registers.set(ARCH.sp(), frame);
        registers.set(ARCH.fp(), frame);
        if turns > MAX_TURNS || frame_pointer_step(ARCH, &mut registers, &mut memory).is_err() {
            return count;
        }
        // A function without a frame pointer leaves any value in the chain.
        if Loaded::at(registers.pc).is_none() && code.read(registers.pc, 1).is_none() {
            return count;
        }
        *place = registers.pc as usize;
        let outer = registers.get(ARCH.fp()).unwrap_or(frame);
        turns += if outer == frame { MAX_TURNS + 1 } else { usize::from(outer < frame) };
        frame = outer;
    }
    addresses.len()
}

/// What is at an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// Code of a loaded file.
    Native(Native),
    /// Code that the process's perf map names.
    Script(Script),
}

/// Names addresses of this process. It keeps the files that it has read.
pub struct Symbolizer {
    symbols: Symbols,
    scripts: Scripts,
}

impl Default for Symbolizer {
    fn default() -> Self {
        Self { symbols: Symbols::new(), scripts: Scripts::of(std::process::id()) }
    }
}

impl Symbolizer {
    /// It reads files, and is not for signal handlers.
    pub fn name(&mut self, address: usize) -> Result<Frame, Error> {
        let address = address as u64;
        let Some(loaded) = Loaded::at(address).filter(|file| file.has_code_at(address)) else {
            if self.scripts.pid != std::process::id() {
                self.scripts = Scripts::of(std::process::id());
            }
            return self.scripts.at(address).map(Frame::Script).ok_or(Error::UnknownAddress);
        };
        Ok(Frame::Native(with_naming_stack(|| {
            let (file, address) =
                (self.symbols.file(&FileIdentity::of(&loaded)), address - loaded.image.bias());
            let name = file.name(address);
            if !name.function.is_empty() {
                return name;
            }
            // A call that never returns can be the last instruction of its function.
            let before = file.name(address.wrapping_sub(1));
            if before.function.is_empty() {
                return name;
            }
            Native { relative_pc: address, function_offset: before.function_offset + 1, ..before }
        })))
    }
}
