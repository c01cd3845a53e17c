//! Gives the BPF program rings when it first needs them.
//!
//! The kernel takes about a millisecond to clear 4 MB. A deep thread's stacks are cut until there are rings, and no
//! sample is read meanwhile. So small rings come first, and another thread opens the large ones.

use super::copies::{CopyRings, Instant, MemoryCopy, RingLimits};
use super::program::Program;
use crate::system::now;
use calor_unwind::Arch;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::thread::JoinHandle;

const SMALL: RingLimits = RingLimits { each: 4 << 20, all: 16 << 20, copies: 2 };
const LARGE: RingLimits = RingLimits { each: 16 << 20, all: 256 << 20, copies: 4 };
/// The small rings serve for this long, unless a copy is too large for them. Many programs have ended by then.
const SMALL_FOR_NS: u64 = 150_000_000;

/// `PROC_PID_INIT_INO`
pub(super) const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

enum Stage {
    Unused,
    Small { since: u64 },
    Growing(JoinHandle<io::Result<CopyRings>>),
    Settled,
}

pub(super) struct RingSets {
    arch: Arch,
    cpus: Vec<u32>,
    clock: i32,
    /// The one in use is the last. An earlier one may still hold copies.
    sets: Vec<CopyRings>,
    stage: Stage,
}

impl RingSets {
    pub fn new(arch: Arch, cpus: Vec<u32>, clock: i32) -> Self {
        Self { arch, cpus, clock, sets: Vec::new(), stage: Stage::Unused }
    }

    /// The most that one sample may copy. `None` if there are no rings.
    pub fn max_bytes(&self) -> Option<u64> {
        self.sets.last().map(CopyRings::max_bytes)
    }

    /// Whether larger rings are on their way.
    pub fn is_growing(&self) -> bool {
        matches!(self.stage, Stage::Growing(_))
    }

    /// Goes on to the next stage if that is due for copies of `bytes`.
    pub fn make_room_for(&mut self, bytes: u64, program: &Program) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Settled) {
            Stage::Unused => {
                self.install(CopyRings::open(&self.cpus, self.clock, SMALL), program);
                Stage::Small { since: now() }
            }
            Stage::Small { since } if now() > since + SMALL_FOR_NS || self.max_bytes() <= Some(bytes) => {
                log::debug!(target: "Record", "opening large rings, for copies of {bytes} bytes");
                let (cpus, clock) = (self.cpus.clone(), self.clock);
                let thread = crate::thread("rings").spawn(move || CopyRings::open(&cpus, clock, LARGE));
                thread.map_or(Stage::Settled, Stage::Growing)
            }
            Stage::Growing(thread) if thread.is_finished() => {
                self.install(crate::joined(thread.join()), program);
                Stage::Settled
            }
            stage => stage,
        };
    }

    fn install(&mut self, opened: io::Result<CopyRings>, program: &Program) {
        let result = opened.and_then(|rings| {
            if self.max_bytes() < Some(rings.max_bytes()) {
                rings.install(program)?;
                program.settings.set(0, &settings(self.arch, rings.max_bytes())?)?;
                self.sets.push(rings);
            }
            Ok(())
        });
        if let Err(cause) = result {
            log::info!(target: "Record", "no rings for the BPF program: {cause}");
        }
    }

    /// See [`CopyRings::take`].
    pub fn take(&mut self, sample: Instant, slack_ns: u64) -> Option<MemoryCopy> {
        self.sets.iter_mut().find_map(|rings| rings.take(sample, slack_ns))
    }
}

/// `struct settings` of `copy.c`.
fn settings(arch: Arch, max_bytes: u64) -> io::Result<[u64; 5]> {
    let namespace = std::fs::metadata("/proc/self/ns/pid")?;
    let inode = if namespace.ino() == FIRST_PID_NAMESPACE { 0 } else { namespace.ino() };
    let (sp_offset, pc_offset) = match arch {
        Arch::X86_64 => (152, 128),
        Arch::Aarch64 => (248, 256),
    };
    Ok([namespace.dev(), inode, sp_offset, pc_offset, max_bytes])
}
