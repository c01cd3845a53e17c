//! An event that signals a thread by the thread's own CPU clock, so that its tracer gets a stop.
//!
//! The signal is one that the program ignores, so it does no harm if the tracer is gone. It must not be blocked: the
//! stop would then come when the thread unblocks it, and `sigwait` or a signalfd could hand it to the program.

use crate::engine::tracer::Stop;
use calor_perf_event::{
    Attributes, PerfEvent, PerfRecord, PerfRing, Purpose, Rate, Sampling, Start, Subject, Task,
};
use calor_resolve::KernelStack;
use calor_target::proc::{self, SignalSets};
use std::io;

/// Room for the kernel's frames of a few samples.
const RING_BYTES: usize = 8 << 10;
/// glibc and musl keep these for themselves, and do not let a program block them.
const LIBC_SIGNALS: [i32; 2] = [32, 33];

pub(super) struct Trigger {
    event: PerfEvent,
    /// Only where the kernel is sampled, for its frames.
    ring: Option<PerfRing>,
}

impl Trigger {
    /// A signal that the thread would ignore, if there is one that it does not block.
    pub fn harmless_signal(task: Task) -> Option<i32> {
        let sets = SignalSets::of(task).filter(|_| !awaits_signals(task))?;
        [libc::SIGURG, libc::SIGWINCH]
            .into_iter()
            .find(|&signal| sets.ignores(signal) && !is_blocked_by_program(&sets, signal))
    }

    /// Whether the program keeps the thread from stopping for `signal` now. `blocked_looks` counts the looks in a row
    /// that have found it blocked, since a mask that lasts is not libc's.
    pub fn is_held_back(task: Task, signal: i32, blocked_looks: &mut u32) -> bool {
        const LASTING_LOOKS: u32 = 4;
        let sets = SignalSets::of(task).filter(|sets| sets.blocks(signal));
        *blocked_looks = if sets.is_some() { blocked_looks.saturating_add(1) } else { 0 };
        *blocked_looks >= LASTING_LOOKS
            || sets.is_some_and(|sets| is_blocked_by_program(&sets, signal))
            || awaits_signals(task)
    }

    /// `clock` has the code and the modifiers of a CPU clock that may be sampled.
    pub fn open(task: Task, clock: Attributes, signal: i32, period_ns: u64) -> io::Result<Self> {
        let sampling = Sampling {
            rate: Rate::Period(period_ns),
            kernel_chain: clock.modifiers.kernel,
            user_chain: false,
            registers: 0,
            stack_bytes: 0,
            fields: false,
            branches: 0,
        };
        let attributes = Attributes { purpose: Purpose::Samples(sampling), start: Start::Later, ..clock };
        let event = PerfEvent::open(&attributes, Subject::Thread(task.tid), None, None)?;
        let ring = if clock.modifiers.kernel { Some(PerfRing::map(&event, RING_BYTES)?) } else { None };
        event.signal_at_each_sample(task.tid, signal)?;
        event.enable()?;
        Ok(Self { event, ring })
    }

    pub fn set_period(&self, period_ns: u64) {
        self.event.set_period(period_ns).ok();
    }

    /// Where the thread was in the kernel at each sample since its last stop. It has not been back in its program
    /// since the first, so its user stack is the same for all. `None` stands for a sample in the program.
    ///
    /// There is no list if the thread has run on with the signal blocked, so that the stop shows another place.
    pub fn take_samples(&mut self, stop: &Stop) -> Option<Vec<Option<KernelStack>>> {
        let mut samples = Vec::new();
        match &mut self.ring {
            None => samples.push(None),
            Some(ring) => {
                ring.refresh();
                while let Some(bytes) = ring.peek() {
                    if let Ok(PerfRecord::Sample(sample)) = self.event.layout().decode(bytes) {
                        let kernel = KernelStack { ip: sample.ip, chain: sample.kernel_chain().collect() };
                        samples.push(Some(kernel).filter(|_| sample.in_kernel));
                    }
                    ring.advance();
                }
            }
        }
        let may_have_unblocked = stop.has_set_mask || stop.was_waiting;
        if may_have_unblocked && samples.contains(&None) {
            return None;
        }
        // A stop speaks for only one sample in the program.
        Some(if samples.iter().skip(1).any(Option::is_none) { Vec::new() } else { samples })
    }
}

/// libc also blocks every signal while it starts a thread or a process, but that is over at once, and it asks for none
/// of them.
fn is_blocked_by_program(sets: &SignalSets, signal: i32) -> bool {
    sets.blocks(signal) && !LIBC_SIGNALS.into_iter().all(|reserved| sets.blocks(reserved))
}

/// Whether the thread is in `sigwait`. Meanwhile `/proc` shows the signals that it waits for as not blocked.
fn awaits_signals(task: Task) -> bool {
    proc::blocked_in(task) == Some(libc::SYS_rt_sigtimedwait)
}
