//! Finds out what this kernel allows this user, by trying.

use super::governor::SPARING_HZ;
use super::wakeups::{HitFormat, has_other_ids};
use crate::engine::warning::EngineWarning;
use crate::error::EventObstacle;
use crate::{CallStacks, Error, SamplingConfig, Scope, proc};
use calor_perf_event::abi::event_type::TRACEPOINT;
use calor_perf_event::{
    Attributes, Catalog, Code, Features, Inherit, Modifiers, PerfEvent, Purpose, Rate, Sampling, Selector,
    Subject,
};
use calor_target::perf_access::{forms, inheritance, plain};
use calor_unwind::Arch;
use std::io;

/// Neither this nor a lower level of it is round, or the samples would keep step with a program's timers.
const DEFAULT_FREQUENCY: u64 = 4 * SPARING_HZ;
/// The kernel's timer fires no more often than this, whatever period is asked for.
const MIN_CLOCK_PERIOD: u64 = 10_000;

/// An event that can be sampled, and how.
#[derive(Clone)]
pub(super) struct ProbedEvent {
    pub selector: Selector,
    pub code: Code,
    pub modifiers: Modifiers,
    pub sampling: Sampling,
    /// Whether it is in the group of the one before it.
    pub follows: bool,
}

impl ProbedEvent {
    /// Whether it is one of the kernel's own that may occur every microsecond.
    pub fn comes_in_bursts(&self) -> bool {
        self.code.is_software() && !self.code.is_clock()
    }

    /// False for the event of one kind of core, on a processor that has two.
    pub fn is_on_every_core(&self) -> bool {
        self.selector.variants.len() > 1 || self.selector.variants[0].cpus.is_none()
    }
}

/// The events that tell of wakeups.
pub(super) struct WakeupEvents {
    pub waking: ProbedEvent,
    /// `sched:sched_switch` without a stack, if threads have [other ids](has_other_ids) here.
    pub ids: Option<ProbedEvent>,
    pub format: HitFormat,
}

pub(super) struct Probe<'a> {
    arch: Arch,
    config: &'a SamplingConfig,
    cpus: &'a [u32],
    subject: Subject<'static>,
    /// What all events have in common.
    pub base: Attributes,
    pub warnings: Vec<EngineWarning>,
}

/// What this kernel has of what newer ones add.
pub(crate) fn features() -> Features {
    let has = |features| {
        PerfEvent::open(
            &Attributes { features, ..plain().dummy(Purpose::Changes) },
            Subject::Thread(0),
            None,
            None,
        )
        .is_ok()
    };
    Features {
        lost_count: has(Features { lost_count: true, ..Features::default() }),
        build_ids: has(Features { build_ids: true, ..Features::default() }),
    }
}

impl<'a> Probe<'a> {
    pub fn new(arch: Arch, config: &'a SamplingConfig, cpus: &'a [u32]) -> Self {
        let (subject, (inherit, left_out)) = match config.target.scope {
            Scope::System(_) => (Subject::Everyone, (Inherit::Nothing, None)),
            _ => (Subject::Thread(0), inheritance(&config.target)),
        };
        let base = Attributes { features: features(), inherit, clock: config.clock.id.as_raw(), ..plain() };
        let warnings = left_out.map(|_| EngineWarning::NewThreadsLeftOut).into_iter().collect();
        Self { arch, config, cpus, subject, base, warnings }
    }

    /// The events that the user named, or else the CPU clock. Only a hardware event has branches.
    pub fn events(&mut self) -> Result<Vec<ProbedEvent>, Error> {
        if self.config.events.is_empty() {
            let cycles = Catalog::host().parse("cycles").unwrap_or_default().concat();
            let usual = |selector: Selector| Selector { modifiers: self.config.modifiers, ..selector };
            let (cycles, clock) =
                (cycles.into_iter().next().map(usual), usual(Selector::new("cpu-clock", Code::CPU_CLOCK)));
            let needs_counter = self.config.branches.is_some();
            if let Some(cycles) = cycles.filter(|_| needs_counter || self.config.prefers_cycles) {
                let warnings = self.warnings.len();
                match self.probe(&cycles, false) {
                    Err(_) if !needs_counter => self.warnings.truncate(warnings),
                    chosen => return Ok(vec![chosen?]),
                }
            }
            return Ok(vec![self.probe(&clock, false)?]);
        }
        let members = self.config.events.iter().flat_map(|group| group.iter().enumerate());
        members.map(|(position, selector)| self.probe(selector, position > 0)).collect()
    }

    /// The event that gives a stack whenever a thread leaves its CPU, if this user may have it.
    pub fn switches(&self) -> Option<ProbedEvent> {
        let sampling = Sampling { branches: 0, ..self.sampling(Rate::Period(1)) };
        self.first_form(&Selector::new(calor_profile::OFF_CPU, Code::CONTEXT_SWITCHES), sampling).ok()
    }

    /// The events that tell who ends each wait, if this user may have them.
    pub fn wakeups(&self) -> Option<WakeupEvents> {
        const WAKING: &str = "sched:sched_waking";
        let catalog = Catalog::host();
        // To close a tracepoint's last event takes the kernel tens of milliseconds, so one CPU stands for all.
        let on_one_cpu = Self { cpus: self.cpus.get(..1)?, warnings: Vec::new(), ..*self };
        let open = |name, sampling| {
            let selector = catalog.parse(name).ok()?.concat().pop()?;
            on_one_cpu.first_form(&selector, sampling).ok()
        };
        let with_stack = Sampling { fields: true, branches: 0, ..self.sampling(Rate::Period(1)) };
        let bare =
            Sampling { kernel_chain: false, user_chain: false, registers: 0, stack_bytes: 0, ..with_stack };
        let waking = open(WAKING, with_stack)?;
        let ids = if has_other_ids() { Some(open("sched:sched_switch", bare)?) } else { None };
        let format = HitFormat::parse(&catalog.tracepoint_format(WAKING)?.1, waking.code.config[0])?;
        Some(WakeupEvents { waking, ids, format })
    }

    fn probe(&mut self, selector: &Selector, follows: bool) -> Result<ProbedEvent, Error> {
        let rate = self.rate(selector);
        let is_tracepoint = selector.code().is_some_and(|code| code.kind == TRACEPOINT);
        let sampling = Sampling { fields: is_tracepoint, ..self.sampling(rate) };
        let mut selector = selector.clone();
        // The processor notes a precise sample's registers, and the interrupt that copies the stack comes later.
        if selector.modifiers.precise > 0 && sampling.stack_bytes > 0 {
            selector.modifiers.precise = 0;
            self.warn(EngineWarning::PrecisionDropped { event: selector.name.clone() });
        }
        let mut chosen = self.first_form(&selector, sampling);
        if chosen.is_err() && sampling.fields {
            chosen = self.first_form(&selector, Sampling { fields: false, ..sampling });
            self.warn(EngineWarning::NoTracepointFields);
        }
        chosen.map(|event| ProbedEvent { follows, ..event }).map_err(|cause| {
            let obstacle = match cause.raw_os_error() {
                Some(libc::EACCES | libc::EPERM) => EventObstacle::NeedsRoot,
                _ if sampling.branches != 0 => EventObstacle::NoBranches,
                _ if selector.modifiers.precise > 0 => EventObstacle::NoPrecision,
                Some(libc::ENOENT | libc::ENODEV) | None => EventObstacle::NoCounter,
                _ => EventObstacle::CountOnly,
            };
            Error::Event { name: selector.name.clone(), cause, obstacle }
        })
    }

    fn warn(&mut self, warning: EngineWarning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn rate(&mut self, selector: &Selector) -> Rate {
        let code = selector.code().unwrap_or(Code::DUMMY);
        // Only a clock's rate can be lowered later.
        let frequency =
            if self.config.prefers_cycles && !code.is_clock() { SPARING_HZ } else { DEFAULT_FREQUENCY };
        let usual = if code.kind == TRACEPOINT { Rate::Period(1) } else { Rate::Frequency(frequency) };
        let allowed = proc::sysctl("perf_event_max_sample_rate").map_or(u64::MAX, |max| max.max(1) as u64);
        match selector.rate.or(self.config.rate).unwrap_or(usual) {
            Rate::Frequency(wanted) if wanted > allowed => {
                self.warn(EngineWarning::FrequencyCapped { wanted, allowed });
                Rate::Frequency(allowed)
            }
            Rate::Period(wanted) if code.is_clock() && wanted < MIN_CLOCK_PERIOD => {
                self.warn(EngineWarning::PeriodRaised { wanted, allowed: MIN_CLOCK_PERIOD });
                Rate::Period(MIN_CLOCK_PERIOD)
            }
            rate => rate,
        }
    }

    fn sampling(&self, rate: Rate) -> Sampling {
        let stacks = self.config.call_stacks;
        let copies = matches!(stacks, CallStacks::Unwound { .. });
        Sampling {
            rate,
            kernel_chain: self.config.kernel_frames && stacks != CallStacks::None,
            // Beside a copy, the chain serves runtimes that move from one stack to another.
            user_chain: stacks != CallStacks::None,
            registers: if copies { self.arch.perf_mask() } else { 0 },
            stack_bytes: if copies { 8 } else { 0 },
            fields: false,
            branches: self.config.branches.unwrap_or(0),
        }
    }

    /// The first form of the event that opens on every CPU that has it.
    fn first_form(&self, selector: &Selector, sampling: Sampling) -> io::Result<ProbedEvent> {
        let places: Vec<_> =
            self.cpus.iter().filter_map(|&cpu| Some((cpu, selector.code_on(cpu)?))).collect();
        let code = selector
            .code()
            .filter(|_| !places.is_empty())
            .ok_or(io::Error::other("no CPU here counts it"))?;
        let mut last = io::Error::other("it happens only in the kernel");
        for modifiers in forms(code, selector.modifiers) {
            let sampling = Sampling { kernel_chain: sampling.kernel_chain && modifiers.kernel, ..sampling };
            let attributes =
                |code| Attributes { code, modifiers, purpose: Purpose::Samples(sampling), ..self.base };
            match places.iter().try_for_each(|&(cpu, code)| {
                PerfEvent::open(&attributes(code), self.subject, Some(cpu), None).map(drop)
            }) {
                Ok(()) => {
                    return Ok(ProbedEvent {
                        selector: selector.clone(),
                        code,
                        modifiers,
                        sampling,
                        follows: false,
                    });
                }
                Err(cause) => last = cause,
            }
        }
        Err(last)
    }
}
