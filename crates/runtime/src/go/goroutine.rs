//! The runtime's records of a goroutine (`g`) and of a thread (`m`), as `runtime/runtime2.go` lays them out.

use calor_unwind::{Arch, Memory};
use std::ops::Range;

/// The positions of the fields, in words.
const STACK_LOW: usize = 0;
const STACK_HIGH: usize = 1;
const THREAD: usize = 6;
const SAVED_SP: usize = 7;
const SAVED_PC: usize = 8;
const G_WORDS: usize = 13;
const SYSTEM_GOROUTINE: usize = 0;
const M_WORDS: usize = 25;

/// The fields that moved when `gobuf` lost a word.
struct Layout {
    current_goroutine: usize,
    saved_link: usize,
}

/// The newer first. A goroutine points back at its thread, which tells the right one.
const LAYOUTS: [Layout; 2] =
    [Layout { current_goroutine: 23, saved_link: 11 }, Layout { current_goroutine: 24, saved_link: 12 }];

/// The register in which Go code keeps its goroutine. C code preserves it for its callers.
pub(super) fn goroutine_register(arch: Arch) -> u16 {
    match arch {
        Arch::X86_64 => 14,
        Arch::Aarch64 => 28,
    }
}

/// The start of a `g`. A thread's system stack has one too.
pub(super) struct Goroutine([u64; G_WORDS]);

impl Goroutine {
    pub fn read(memory: &mut dyn Memory, address: u64) -> Option<Self> {
        words(memory, address).map(Self)
    }

    pub fn stack(&self) -> Range<u64> {
        self.0[STACK_LOW]..self.0[STACK_HIGH]
    }

    /// The address of the thread that runs it, or 0.
    fn thread(&self) -> u64 {
        self.0[THREAD]
    }

    /// Where it stood when its thread left its stack.
    pub fn saved_sp(&self) -> u64 {
        self.0[SAVED_SP]
    }

    pub fn saved_pc(&self) -> u64 {
        self.0[SAVED_PC]
    }
}

/// An `m`, and the goroutines that it points to.
pub(super) struct Thread {
    pub address: u64,
    pub system: Goroutine,
    /// The goroutine that it runs or works for. A thread that is in the scheduler has none.
    pub current: Option<Goroutine>,
    /// The link register that the current goroutine has saved, on Arm.
    pub saved_link: u64,
}

impl Thread {
    /// The thread that runs the goroutine at `address`.
    pub fn of_goroutine(memory: &mut dyn Memory, address: u64) -> Option<Self> {
        let thread = Goroutine::read(memory, address)?.thread();
        Self::read(memory, thread)
    }

    /// `None` if there is no thread at `address`.
    pub fn read(memory: &mut dyn Memory, address: u64) -> Option<Self> {
        let fields: [u64; M_WORDS] = words(memory, address)?;
        let mut own =
            |field: usize| Goroutine::read(memory, fields[field]).filter(|it| it.thread() == address);
        let mut thread = Self { address, system: own(SYSTEM_GOROUTINE)?, current: None, saved_link: 0 };
        for layout in LAYOUTS {
            if let Some(current) = own(layout.current_goroutine) {
                thread.saved_link = current.0[layout.saved_link];
                thread.current = Some(current);
                break;
            }
        }
        Some(thread)
    }
}

fn words<const N: usize>(memory: &mut dyn Memory, address: u64) -> Option<[u64; N]> {
    if address == 0 || !address.is_multiple_of(8) {
        return None;
    }
    Some(memory.read(address, 8 * N)?.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
}
