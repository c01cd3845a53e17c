//! Walks frame pointers, and names addresses.

use crate::Error;
use crate::script::Scripts;
use crate::stack::{ARCH, Identity, Loaded, Symbols};
use crate::sys::{NAMING_STACK, OwnMemory};
use calor_unwind::{Memory, Registers, frame_pointer_step};

pub use crate::script::Script;
pub use crate::stack::Name as Native;

/// Fills `addresses` with the return addresses on the chain that starts at the frame pointer `start`, and
/// returns how many there are. It is async-signal-safe, and any `start` will do.
pub fn from_frame_pointer(start: usize, addresses: &mut [usize]) -> usize {
    /// The chain leads down when it leaves a signal handler's own stack, which it does once or twice.
    const MOST_TURNS: usize = 2;
    let (mut memory, mut frame, mut turns) = (OwnMemory::default(), start as u64, 0);
    let mut code = OwnMemory::default();
    let next = || {
        let mut registers = Registers::default();
        [ARCH.sp(), ARCH.fp()].into_iter().for_each(|number| registers.set(number, frame));
        (turns <= MOST_TURNS).then_some(())?;
        frame_pointer_step(ARCH, &mut registers, &mut memory).ok()?;
        let outer = registers.get(ARCH.fp())?;
        turns += if outer == frame { MOST_TURNS + 1 } else { usize::from(outer < frame) };
        frame = outer;
        // A function without a frame pointer leaves any value in the chain.
        (Loaded::at(registers.pc).is_some() || code.read(registers.pc, 1).is_some()).then_some(registers.pc)
    };
    addresses
        .iter_mut()
        .zip(std::iter::from_fn(next))
        .map(|(place, address)| *place = address as usize)
        .count()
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
    scripts: (u32, Scripts),
}

impl Default for Symbolizer {
    fn default() -> Self {
        Self { symbols: Symbols::in_host(), scripts: (std::process::id(), Scripts::of(std::process::id())) }
    }
}

impl Symbolizer {
    /// It reads files, and is not for signal handlers.
    pub fn name(&mut self, address: usize) -> Result<Frame, Error> {
        let address = address as u64;
        let is_code = |file: &Loaded| file.image.segment_of(address).is_some_and(|it| it.1 & libc::PF_X != 0);
        let Some(loaded) = Loaded::at(address).filter(is_code) else {
            if self.scripts.0 != std::process::id() {
                self.scripts = (std::process::id(), Scripts::of(std::process::id()));
            }
            return self.scripts.1.at(address).map(Frame::Script).ok_or(Error::UnknownAddress);
        };
        Ok(Frame::Native(stacker::maybe_grow(NAMING_STACK / 16, NAMING_STACK, || {
            let (file, address) = (self.symbols.file(&Identity::of(&loaded)), address - loaded.image.bias);
            let name = file.name(address);
            // A call that never returns can be the last instruction of its function.
            let before = name.function.is_empty().then(|| file.name(address.wrapping_sub(1)));
            before.filter(|it| !it.function.is_empty()).map_or(name, |it| Native {
                relative_pc: address,
                function_offset: it.function_offset + 1,
                ..it
            })
        })))
    }
}
