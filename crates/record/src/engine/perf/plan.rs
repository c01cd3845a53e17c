//! Which events to open on each thread, and how large their rings are.
//!
//! An inherited event can only be mapped if it is bound to a CPU, so each thread needs one for every CPU.
//! A CPU has a ring for each [`RingKind`], so that a flood of samples cannot crowd out a mapping or a switch.

use super::governor::{CROWD_LEVEL, SPARING_HZ, level_frequencies};
use super::probe::{ProbedEvent, WakeupEvents};
use crate::{CallStacks, SamplingConfig, Scope};
use calor_perf_event::{Attributes, Code, Inherit, Purpose, Rate, Sampling, Selector, Start};
use calor_profile::MAIN_EVENT;

/// A record's size is a 16-bit number.
const MAX_STACK_COPY: usize = 65_528;
/// The copy of an event that comes in bursts, such as a page fault.
const BURST_STACK_COPY: usize = 8 << 10;
/// The copy of a thread that wakes another. Its inner frames are what matters, and each hit may take room twice.
const WAKER_STACK_COPY: u32 = 16 << 10;
/// In a crowd, a ring should hold this many samples, with copies of at least this size.
const CROWD_SAMPLES: usize = 256;
const MIN_CROWD_COPY: usize = 16 << 10;
const MAX_RING: usize = 32 << 20;
const MIN_RING: usize = 64 << 10;
/// For all CPUs together.
const MAX_RING_MEMORY: usize = 256 << 20;
/// The rate is not halved below this to make the copies fit.
const MIN_FULL_FREQUENCY: usize = SPARING_HZ as usize / 2;
/// What is assumed of a counter with a fixed period.
const GUESSED_FREQUENCY: u64 = 4000;
/// The samples a second that are assumed of an event that comes in bursts.
const BURST_FREQUENCY: u64 = 100_000;
/// A sample without its stack copy is hardly ever larger.
const BARE_SAMPLE: usize = 1024;

/// What a ring holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum RingKind {
    Samples,
    /// Mappings, names, forks and exits.
    Changes,
    /// `PERF_RECORD_SWITCH`.
    Switches,
    /// The stacks of waits.
    SwitchSamples,
    /// The stacks of the threads that end waits.
    Wakeups,
    /// `PERF_RECORD_READ`. A ring bears only one writer at a time, and an ending thread writes its totals to those of all CPUs. In a
    /// ring that its own CPU writes too, that garbles records or stops the ring for good.
    Totals,
    /// The switches that stand in for totals.
    Turns,
}

/// What an event is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventRole {
    /// Samples the event at this position.
    Sampler(usize),
    /// Stands in for the only sampler, at the rate of this position in [`Plan::levels`].
    SlowSampler(usize),
    /// Gives the stacks of waits, the event at this position.
    SwitchSampler(usize),
    /// One of the [`WakeupEvents`] of waits, the event at this position.
    Wakeups(usize),
    Switches,
    Changes,
    /// Counts CPU time, for each descendant to report as it ends.
    Totals,
    /// Stands in for that where the kernel does not report. See [`Turns`](super::turns::Turns).
    Turns,
    /// Runs while the samplers are meant to, which tells how long they had to do without a counter.
    Timer,
    /// The CPU time of the thread alone. Not being inherited, it also keeps the kernel from
    /// swapping this thread's events with a child's, which would leave the child without a total.
    OwnTotal,
}

impl EventRole {
    pub fn ring_kind(self) -> Option<RingKind> {
        match self {
            Self::Sampler(_) | Self::SlowSampler(_) => Some(RingKind::Samples),
            Self::SwitchSampler(_) => Some(RingKind::SwitchSamples),
            Self::Wakeups(_) => Some(RingKind::Wakeups),
            Self::Switches => Some(RingKind::Switches),
            Self::Changes => Some(RingKind::Changes),
            Self::Totals => Some(RingKind::Totals),
            Self::Turns => Some(RingKind::Turns),
            Self::Timer | Self::OwnTotal => None,
        }
    }

    /// The position of the event that its samples are of.
    pub fn event(self) -> Option<usize> {
        match self {
            Self::Sampler(event) | Self::SwitchSampler(event) | Self::Wakeups(event) => Some(event),
            Self::SlowSampler(_) => Some(MAIN_EVENT),
            _ => None,
        }
    }
}

/// One event to open.
#[derive(Clone, Debug)]
pub(super) struct PlannedEvent {
    pub role: EventRole,
    pub cpu: Option<u32>,
    pub attributes: Attributes,
    /// Whether it joins the group of the last item that does not.
    pub follows: bool,
}

/// A sampling config, with the events and CPUs that have been found for it.
pub(super) struct PerfConfig<'a> {
    pub config: &'a SamplingConfig,
    /// What all events have in common.
    pub base: Attributes,
    pub events: Vec<ProbedEvent>,
    /// The event that gives waits their stacks, if this user may have it.
    pub switches: Option<ProbedEvent>,
    /// The events that tell who ends waits, if this user may have them.
    pub wakeups: Option<WakeupEvents>,
    pub online: Vec<u32>,
    /// The CPUs to sample on.
    pub chosen: Vec<u32>,
    /// Whether this is an attach to so many threads that their descriptors matter.
    pub has_many_threads: bool,
    /// Whether they are so many that the usual events exceed the limit. Each then gets only samples and changes.
    pub is_short_of_descriptors: bool,
    /// Whether the kernel reports a thread's totals as it ends.
    pub has_totals: bool,
}

pub(super) struct Plan {
    pub items: Vec<PlannedEvent>,
    /// The size of a ring of samples.
    pub ring_bytes: usize,
    /// How long one takes to fill.
    pub ring_ns: u64,
    pub stack_bytes: u32,
    /// The rate of the first event.
    pub rate: Rate,
    /// Its frequency at each level, if Calor chooses the rate.
    pub levels: Vec<u64>,
}

/// Samples a second on a busy CPU.
fn expected_frequency(event: &ProbedEvent) -> u64 {
    match event.sampling.rate {
        Rate::Frequency(frequency) => frequency,
        Rate::Period(period) if event.code.is_clock() => (1_000_000_000 / period).max(1),
        Rate::Period(_) => GUESSED_FREQUENCY,
    }
}

impl PerfConfig<'_> {
    fn frequency(&self) -> usize {
        self.events.iter().map(expected_frequency).sum::<u64>() as usize
    }

    /// Only the events of a launched command can start by themselves, at its `execve`.
    pub fn starts_paused(&self) -> bool {
        self.config.target.scope != Scope::Command || self.config.starts_paused
    }

    /// Whether stacks may be read beyond the kernel's copy.
    pub fn expands(&self) -> bool {
        matches!(self.config.call_stacks, CallStacks::Unwound { expand: true, .. })
    }

    fn has_bursts(&self) -> bool {
        self.events.iter().any(ProbedEvent::comes_in_bursts)
    }

    /// The size of the copy, if the rings have room. A burst of full ones would overrun any ring.
    pub fn wanted_copy(&self) -> usize {
        match self.config.call_stacks {
            CallStacks::Unwound { bytes: Some(bytes), .. } => bytes as usize,
            CallStacks::Unwound { .. } if self.has_bursts() => BURST_STACK_COPY,
            CallStacks::Unwound { .. } => MAX_STACK_COPY,
            CallStacks::FramePointers | CallStacks::None => 0,
        }
    }

    /// Plans with ever smaller rings, to be tried until one fits the limit on locked memory.
    pub fn plans(&self, page: usize, start: Start) -> impl Iterator<Item = Plan> {
        // Room for 30 ms of samples if it is to be had. A counter starts with a burst at any frequency,
        // while the kernel searches for its period.
        let least = if self.events.iter().all(|event| event.code.is_clock()) { 16 } else { 128 };
        let wanted = (self.frequency() * 30 / 1000).max(least) * self.wanted_copy().max(4 * BARE_SAMPLE);
        // Without the slowest levels, a crowd needs more room.
        let wanted = if self.is_lean() { 4 * wanted } else { wanted };
        let wanted = if self.has_bursts() { MAX_RING } else { wanted };
        let most = (MAX_RING_MEMORY / self.online.len()).clamp(MIN_RING, MAX_RING);
        let first = self
            .config
            .ring_pages
            .map_or(wanted.next_power_of_two().min(1 << most.ilog2()), |pages| pages * page);
        let sizes =
            std::iter::successors(Some(first), |size| Some(size / 2).filter(|&size| size >= MIN_RING));
        sizes.map(move |size| self.plan(size, start))
    }

    /// Whether Calor chooses the rate, and may lower it.
    pub fn has_rate_levels(&self) -> bool {
        matches!(&self.events[..], [only] if only.code.is_clock() && only.selector.rate.is_none())
            && self.config.rate.is_none()
    }

    /// Whether to do with fewer levels of the rate. Each new thread copies every event for each CPU, which takes time.
    pub fn is_lean(&self) -> bool {
        const MANY_CPUS: usize = 16;
        let is_on_threads = !matches!(self.config.target.scope, Scope::System(_));
        let is_large =
            self.has_many_threads || self.is_short_of_descriptors || self.online.len() >= MANY_CPUS;
        self.has_rate_levels() && is_on_threads && is_large
    }

    pub fn descriptors_per_thread(&self, page: usize) -> usize {
        self.plans(page, Start::Now).next().map_or(0, |plan| plan.items.len())
    }

    /// A ring needs room for 8 ms of samples. With less, the rate is halved if it is Calor's to choose, and
    /// otherwise the copy shrinks.
    fn plan(&self, ring_bytes: usize, start: Start) -> Plan {
        let (mut frequency, mut least_samples) = (self.frequency(), 8);
        let room =
            |frequency: usize, least: usize| (ring_bytes / (frequency * 8 / 1000).max(least)).max(1024);
        if self.has_rate_levels() {
            least_samples = 4;
            while room(frequency, least_samples) < self.wanted_copy() && frequency > MIN_FULL_FREQUENCY {
                frequency /= 2;
            }
        }
        let stack_bytes = room(frequency, least_samples).min(self.wanted_copy()) as u32 & !7;
        let rate = if self.has_rate_levels() {
            Rate::Frequency(frequency as u64)
        } else {
            self.events[MAIN_EVENT].sampling.rate
        };
        let fastest = if self.has_bursts() { BURST_FREQUENCY } else { frequency as u64 };
        let ring_ns = (ring_bytes / (stack_bytes as usize).max(BARE_SAMPLE)) as u64 * 1_000_000_000 / fastest;
        let levels = if !self.has_rate_levels() {
            Vec::new()
        } else if self.is_short_of_descriptors {
            vec![frequency as u64]
        } else {
            level_frequencies(frequency as u64, self.is_lean())
        };
        let mut plan = Plan { items: Vec::new(), ring_bytes, ring_ns, stack_bytes, rate, levels };
        let sampling_start =
            if start == Start::AtExec && !self.config.starts_paused { start } else { Start::Later };
        let on_threads = !matches!(self.config.target.scope, Scope::System(_));
        let first = &self.events[MAIN_EVENT];
        let sampler = |event: &ProbedEvent, stack_bytes| Attributes {
            code: event.code,
            modifiers: event.modifiers,
            purpose: Purpose::Samples(Sampling { stack_bytes, ..event.sampling }),
            start: sampling_start,
            ..self.base
        };

        // A clock counts time in the kernel even when it may not sample there.
        let counter = Attributes { code: Code::CPU_CLOCK, ..sampler(first, 0).dummy(Purpose::Count) };

        if on_threads {
            let own = Attributes { inherit: Inherit::Nothing, ..counter };
            if self.chosen == self.online || !self.accounts_by_thread() {
                plan.add(EventRole::OwnTotal, None, own, false);
            } else {
                for &cpu in &self.chosen {
                    plan.add(EventRole::OwnTotal, Some(cpu), own, false);
                }
            }
        }
        // In this order, a thread that inherits a sampler is always announced by a fork record.
        for &cpu in &self.online {
            let always = Attributes { start, ..self.base };
            plan.add(EventRole::Changes, Some(cpu), always.dummy(Purpose::Changes), false);
            if self.config.off_cpu {
                plan.add(EventRole::Switches, Some(cpu), always.dummy(Purpose::Switches), false);
            }
            if let Some(event) = &self.switches {
                plan.add(
                    EventRole::SwitchSampler(self.events.len()),
                    Some(cpu),
                    sampler(event, stack_bytes),
                    false,
                );
            }
            if let Some(WakeupEvents { waking, ids, .. }) = &self.wakeups {
                let (role, waker_bytes) =
                    (EventRole::Wakeups(self.events.len()), stack_bytes.min(WAKER_STACK_COPY));
                plan.add(role, Some(cpu), sampler(waking, waker_bytes), false);
                if let Some(ids) = ids {
                    plan.add(role, Some(cpu), sampler(ids, 0), false);
                }
            }
        }
        for &cpu in &self.chosen {
            if self.may_share_counters() {
                plan.add(EventRole::Timer, Some(cpu), sampler(first, 0).dummy(Purpose::Count), false);
            }
            if self.accounts_by_thread()
                && self.base.inherit != Inherit::Nothing
                && !self.is_short_of_descriptors
            {
                if self.has_totals {
                    plan.add(EventRole::Totals, Some(cpu), Attributes { totals: true, ..counter }, false);
                } else if !self.config.off_cpu {
                    let switches = Attributes { start, ..self.base }.dummy(Purpose::Switches);
                    plan.add(EventRole::Turns, Some(cpu), switches, false);
                }
            }
            if self.has_rate_levels() {
                for (level, frequency) in plan.levels.clone().into_iter().enumerate() {
                    let rate = Rate::Frequency(frequency);
                    let stack_bytes =
                        plan.crowd_copy().filter(|_| level == CROWD_LEVEL).unwrap_or(stack_bytes);
                    let purpose = Purpose::Samples(Sampling { stack_bytes, rate, ..first.sampling });
                    let (role, start) = if level == 0 {
                        (EventRole::Sampler(0), sampling_start)
                    } else {
                        (EventRole::SlowSampler(level), Start::Later)
                    };
                    plan.add(
                        role,
                        Some(cpu),
                        Attributes { purpose, start, ..sampler(first, stack_bytes) },
                        false,
                    );
                }
                continue;
            }
            let mut has_leader = false;
            for (position, event) in self.events.iter().enumerate() {
                has_leader &= event.follows;
                let attributes = sampler(event, stack_bytes);
                has_leader |=
                    plan.add_on(cpu, EventRole::Sampler(position), &event.selector, attributes, has_leader);
            }
        }
        plan
    }

    /// Whether the first event stands for the threads' CPU time, and can be compared with it.
    pub fn accounts_by_thread(&self) -> bool {
        let first = &self.events[MAIN_EVENT];
        let is_cycles = first.code == Code::CYCLES
            && matches!(first.sampling.rate, Rate::Frequency(_))
            && first.is_on_every_core();
        !matches!(self.config.target.scope, Scope::System(_))
            && first.modifiers.user
            && (first.code.is_clock() || is_cycles)
    }

    /// Any hardware event may have to take turns on the counters, also with the events of other programs.
    fn may_share_counters(&self) -> bool {
        self.events.iter().any(|event| !event.code.is_software())
    }
}

impl Plan {
    /// Samples a second of the first event on a busy CPU, at the full rate.
    pub fn frequency(&self, first: &ProbedEvent) -> u64 {
        if let Rate::Frequency(frequency) = self.rate { frequency } else { expected_frequency(first) }
    }

    /// The copy at [`CROWD_LEVEL`], if it is a shorter one. Threads that began together reach the ends of their periods
    /// together, so a lower rate does not make their bursts smaller.
    pub fn crowd_copy(&self) -> Option<u32> {
        let bytes = (self.ring_bytes / CROWD_SAMPLES).max(MIN_CROWD_COPY) as u32;
        (self.levels.len() > CROWD_LEVEL && bytes < self.stack_bytes).then_some(bytes)
    }

    /// How long a ring takes to fill at a level of the rate.
    pub fn ring_ns_at(&self, level: usize) -> u64 {
        if level == 0 { self.ring_ns } else { self.ring_ns * self.levels[0] / self.levels[level] }
    }

    pub fn size_of(&self, kind: RingKind) -> usize {
        match kind {
            RingKind::Samples => self.ring_bytes,
            RingKind::SwitchSamples => (2 * self.ring_bytes).clamp(MIN_RING, MAX_RING / 2),
            RingKind::Wakeups => self.ring_bytes.clamp(MIN_RING, MAX_RING / 4),
            RingKind::Changes | RingKind::Switches => (self.ring_bytes / 16).clamp(32 << 10, 512 << 10),
            RingKind::Totals | RingKind::Turns => (self.ring_bytes / 32).clamp(16 << 10, 256 << 10),
        }
    }

    fn add(&mut self, role: EventRole, cpu: Option<u32>, mut attributes: Attributes, follows: bool) {
        let part = |kind| if kind == RingKind::Samples && self.ring_ns > 8_000_000 { 2 } else { 8 };
        attributes.wake_at_bytes = role.ring_kind().map_or(0, |kind| self.size_of(kind) / part(kind)) as u32;
        attributes.start = if follows { Start::Now } else { attributes.start };
        attributes.modifiers.pinned &= !follows;
        self.items.push(PlannedEvent { role, cpu, attributes, follows });
    }

    /// Adds the event as that CPU's kind of core knows it. False if it does not.
    fn add_on(
        &mut self,
        cpu: u32,
        role: EventRole,
        selector: &Selector,
        attributes: Attributes,
        follows: bool,
    ) -> bool {
        let Some(code) = selector.code_on(cpu) else { return false };
        self.add(role, Some(cpu), Attributes { code, ..attributes }, follows);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;
    use calor_perf_event::{Modifiers, Variant, abi::event_type::HARDWARE};

    #[test]
    fn each_kind_of_core_gets_its_own_event_and_a_group_has_a_leader_on_each() {
        let variant = |pmu: u64, config: u64, cpu| Variant {
            code: Code::new(HARDWARE, pmu << 32 | config),
            cpus: Some(vec![cpu]),
        };
        let event = |variants: Vec<Variant>, follows| ProbedEvent {
            code: variants[0].code.on_any_core(),
            selector: Selector { variants, ..Selector::absent("event") },
            modifiers: Modifiers::default(),
            sampling: Sampling {
                rate: Rate::Period(9),
                kernel_chain: false,
                user_chain: false,
                registers: 1,
                stack_bytes: 8,
                fields: false,
                branches: 8,
            },
            follows,
        };
        let perf = PerfConfig {
            config: &SamplingConfig::new(Target::command(Vec::new())),
            base: calor_target::perf_access::plain(),
            events: vec![
                event(vec![variant(4, 0, 0)], false),
                event(vec![variant(4, 1, 0), variant(8, 1, 1)], true),
            ],
            switches: None,
            wakeups: None,
            online: vec![0, 1],
            chosen: vec![0, 1],
            has_many_threads: false,
            is_short_of_descriptors: false,
            has_totals: true,
        };
        let plan = perf.plans(4096, Start::AtExec).next().unwrap();
        let samplers = plan.items.iter().filter(|item| matches!(item.role, EventRole::Sampler(_)));
        let found: Vec<_> = samplers
            .map(|item| (item.cpu, item.attributes.raw()))
            .map(|(cpu, raw)| (cpu.unwrap(), raw.config, raw.disabled(), raw.branch_sample_type))
            .collect();
        assert_eq!(found, [(0, 4 << 32, 1, 8), (0, 4 << 32 | 1, 0, 8), (1, 8 << 32 | 1, 1, 8)]);
        assert_eq!(plan.items.iter().filter(|item| item.role == EventRole::Timer).count(), 2);
    }
}
