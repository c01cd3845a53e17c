//! An event that signals a thread by the thread's own CPU clock, so that its tracer gets a stop.
//!
//! The signal is one that the program ignores, so it does no harm if the tracer is gone.

use crate::proc::SignalSets;
use calor_perf_event::{Attributes, Event, Purpose, Rate, Record, Ring, Sampling, Start, Subject, Task};
use calor_resolve::KernelStack;
use std::io;

/// Room for the kernel's frames of a few samples.
const RING_BYTES: usize = 8 << 10;

pub(super) struct Trigger {
    event: Event,
    /// Only where the kernel is sampled, for its frames.
    ring: Option<Ring>,
}

impl Trigger {
    /// A signal that the thread would ignore, if there is one that it does not block.
    pub fn harmless_signal(task: Task) -> Option<i32> {
        let sets = SignalSets::of(task)?;
        [libc::SIGURG, libc::SIGWINCH]
            .into_iter()
            .find(|&signal| sets.ignores(signal) && !sets.blocks(signal))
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
        let event = Event::open(&attributes, Subject::Thread(task.tid), None, None)?;
        let ring = if clock.modifiers.kernel { Some(Ring::map(&event, RING_BYTES)?) } else { None };
        event.signal_at_each_sample(task.tid, signal)?;
        event.enable()?;
        Ok(Self { event, ring })
    }

    pub fn set_period(&self, period_ns: u64) {
        self.event.set_period(period_ns).ok();
    }

    /// Where the thread was in the kernel at each sample since its last stop. It has not been back in its program
    /// since the first, so its user stack is the same for all. `None` stands for a sample in the program.
    pub fn take_samples(&mut self) -> Vec<Option<KernelStack>> {
        let Some(ring) = &mut self.ring else { return vec![None] };
        let mut samples = Vec::new();
        ring.refresh();
        while let Some(bytes) = ring.peek() {
            if let Ok(Record::Sample(sample)) = self.event.layout().decode(bytes) {
                let kernel = KernelStack { ip: sample.ip, chain: sample.kernel_chain().collect() };
                samples.push(Some(kernel).filter(|_| sample.in_kernel));
            }
            ring.advance();
        }
        // An earlier sample in the program means that the thread ran on with the signal blocked.
        if samples.iter().skip(1).any(Option::is_none) { Vec::new() } else { samples }
    }
}
