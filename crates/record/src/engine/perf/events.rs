//! Opens events on threads, with rings that fit the limit on locked memory.
//!
//! An inherited event can only be mapped if it is bound to a CPU, so each thread needs one for every
//! CPU. All of a CPU's samples share one ring. Its mappings and forks share another, where a flood of
//! samples cannot crowd them out.

use calor_perf_event::{Attributes, Counter, Event, Features, Layout, Ring, Sampling, Source, Start, Task};
use calor_resolve::SHORT_COPY;
use std::io;

/// A record's size is a 16-bit number.
const MAX_STACK_COPY: usize = 65_528;
const LARGEST_RING: usize = 8 << 20;
const SMALLEST_RING: usize = 64 << 10;
/// For all CPUs together.
const MAX_RING_MEMORY: usize = 256 << 20;

/// The events of one thread, which its descendants inherit.
pub(super) struct Family {
    pub task: Task,
    pub samplers: Vec<Event>,
    /// They stand in for the samplers while a short copy is enough.
    pub short_samplers: Vec<Event>,
    pub trackers: Vec<Event>,
    /// Not inherited. That also keeps the kernel from swapping this thread's events with a child's,
    /// which would leave the child without a total of its own.
    pub own_total: Event,
}

pub(super) struct Channel {
    pub ring: Ring,
    pub layout: Layout,
    pub has_samples: bool,
}

pub(super) struct Events {
    pub families: Vec<Family>,
    /// The rings of the first family's samplers, then of its trackers.
    pub channels: Vec<Channel>,
    /// How long a ring takes to fill.
    pub ring_ns: u64,
    pub stack_bytes: u32,
    plan: Plan,
}

#[derive(Clone)]
struct Plan {
    cpus: Vec<u32>,
    sampling: Sampling,
    samples: Attributes,
    changes: Attributes,
}

impl Plan {
    fn open(&self, task: Task) -> io::Result<Family> {
        let on_each_cpu = |attributes: Attributes| -> io::Result<Vec<_>> {
            self.cpus.iter().map(|&cpu| Event::open(&attributes, task.tid, Some(cpu))).collect()
        };
        let own_total = Event::open(
            &Attributes { source: Source::OwnTotal(self.sampling), ..self.changes },
            task.tid,
            None,
        )?;
        // In this order, a thread that inherits a sampler is always announced by a fork record.
        let trackers = on_each_cpu(self.changes)?;
        let short =
            Sampling { stack_bytes: self.sampling.stack_bytes.min(SHORT_COPY as u32), ..self.sampling };
        // A counter would have to find its period afresh in every thread, with a burst of samples each.
        let short_samplers = match self.sampling.counter {
            Counter::CpuClock => on_each_cpu(Attributes {
                source: Source::Samples(short),
                start: Start::Later,
                ..self.samples
            })?,
            _ => Vec::new(),
        };
        Ok(Family { task, samplers: on_each_cpu(self.samples)?, short_samplers, trackers, own_total })
    }
}

impl Events {
    /// Opens the first thread's events. `Ok(None)` means that not even the smallest rings fit.
    pub fn open(
        task: Task,
        sampling: Sampling,
        features: Features,
        cpus: &[u32],
        start: Start,
    ) -> io::Result<Option<Self>> {
        let frequency = sampling.frequency as usize;
        // Room for 30 ms of samples if it is to be had. With less than 8 ms, the copy shrinks instead.
        // A counter starts with a burst at any frequency, while the kernel searches for its period.
        let wanted = (frequency * 30 / 1000).max(if sampling.counter == Counter::Cycles { 128 } else { 16 })
            * MAX_STACK_COPY;
        let most = (MAX_RING_MEMORY / cpus.len()).clamp(SMALLEST_RING, LARGEST_RING);
        let mut size = wanted.next_power_of_two().min(1 << most.ilog2());
        while size >= SMALLEST_RING {
            let stack_bytes = (size / (frequency * 8 / 1000).max(8)).clamp(1024, MAX_STACK_COPY) as u32 & !7;
            let changes_size = (size / 16).max(32 << 10);
            let attributes = |source, wake_at: usize| Attributes {
                source,
                features,
                start,
                wake_at_bytes: wake_at as u32,
            };
            let plan = Plan {
                cpus: cpus.into(),
                sampling: Sampling { stack_bytes, ..sampling },
                samples: attributes(Source::Samples(Sampling { stack_bytes, ..sampling }), size / 2),
                changes: attributes(Source::Changes, changes_size / 8),
            };
            let family = plan.open(task)?;
            let channel = |size, has_samples| {
                move |event: &Event| {
                    Ok(Channel { ring: Ring::map(event, size)?, layout: event.layout(), has_samples })
                }
            };
            let samples = family.samplers.iter().map(channel(size, true));
            match samples
                .chain(family.trackers.iter().map(channel(changes_size, false)))
                .collect::<io::Result<_>>()
            {
                Ok(channels) => {
                    family.share_short_samples(&family)?;
                    let ring_ns = (size / stack_bytes as usize) as u64 * 1_000_000_000 / sampling.frequency;
                    return Ok(Some(Self { families: vec![family], channels, ring_ns, stack_bytes, plan }));
                }
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => size /= 2,
                Err(cause) => return Err(cause),
            }
        }
        Ok(None)
    }

    /// Opens the events of another thread.
    pub fn add(&mut self, task: Task) -> io::Result<()> {
        let family = self.plan.open(task)?;
        family
            .events()
            .zip(self.families[0].events())
            .try_for_each(|(event, owner)| event.share_ring_of(owner))?;
        family.share_short_samples(&self.families[0])?;
        self.families.push(family);
        Ok(())
    }

    /// Switches between the two kinds of sampler. They are never on together.
    pub fn use_short_copy(&self, short: bool) {
        for (full, brief) in
            self.families.iter().flat_map(|family| family.samplers.iter().zip(&family.short_samplers))
        {
            let (off, on) = if short { (full, brief) } else { (brief, full) };
            off.disable().and_then(|()| on.enable()).ok();
        }
    }

    pub fn has_full_copy(&self) -> bool {
        self.stack_bytes as usize == MAX_STACK_COPY
    }
}

impl Family {
    fn share_short_samples(&self, first: &Family) -> io::Result<()> {
        self.short_samplers
            .iter()
            .zip(&first.samplers)
            .try_for_each(|(event, owner)| event.share_ring_of(owner))
    }

    pub fn all_samplers(&self) -> impl Iterator<Item = &Event> {
        self.samplers.iter().chain(&self.short_samplers)
    }

    /// The events that can own a ring, in the order of the channels.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.samplers.iter().chain(&self.trackers)
    }
}
