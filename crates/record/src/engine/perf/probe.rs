//! Finds out what this kernel allows this user, by trying.

use crate::{CallStacks, Error, SamplingConfig, Scope, proc};
use calor_perf_event::abi::event_type::TRACEPOINT;
use calor_perf_event::{
    Attributes, Catalog, Code, Event, Features, Inherit, Modifiers, Purpose, Rate, Sampling, Selector,
    Subject,
};
use calor_target::perf_access::{forms, inheritance, plain};
use calor_unwind::Arch;
use std::io;

const DEFAULT_FREQUENCY: u64 = 4000;
/// The kernel's timer fires no more often than this, whatever period is asked for.
const SHORTEST_CLOCK_PERIOD: u64 = 10_000;
const NO_FIELDS: &str =
    "Tracepoints are sampled without their fields, which need root, or kernel.perf_event_paranoid of -1.";

/// An event that can be sampled, and how.
#[derive(Clone)]
pub(super) struct Choice {
    pub selector: Selector,
    pub code: Code,
    pub modifiers: Modifiers,
    pub sampling: Sampling,
    /// Whether it is in the group of the one before it.
    pub follows: bool,
}

impl Choice {
    /// Whether it is one of the kernel's own that may occur every microsecond.
    pub fn comes_in_bursts(&self) -> bool {
        self.code.is_software() && !self.code.is_clock()
    }

    /// False for the event of one kind of core, on a processor that has two.
    pub fn is_on_every_core(&self) -> bool {
        self.selector.variants.len() > 1 || self.selector.variants[0].cpus.is_none()
    }
}

pub(super) struct Probe<'a> {
    arch: Arch,
    options: &'a SamplingConfig,
    cpus: &'a [u32],
    subject: Subject<'static>,
    /// What all events have in common.
    pub base: Attributes,
    pub notices: Vec<String>,
}

/// What this kernel has of what newer ones add.
pub(crate) fn features() -> Features {
    let has = |features| {
        Event::open(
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
    pub fn new(arch: Arch, options: &'a SamplingConfig, cpus: &'a [u32]) -> Self {
        let (subject, (inherit, notice)) = match options.target.scope {
            Scope::System(_) => (Subject::Everyone, (Inherit::Nothing, None)),
            _ => (Subject::Thread(0), inheritance(&options.target)),
        };
        let base = Attributes { features: features(), inherit, clock: options.clock.id.as_raw(), ..plain() };
        Self { arch, options, cpus, subject, base, notices: notice.iter().map(ToString::to_string).collect() }
    }

    /// The events that the user named, or else the CPU clock. Only a hardware event has branches.
    pub fn events(&mut self) -> Result<Vec<Choice>, Error> {
        if self.options.events.is_empty() {
            let cycles = Catalog::host().parse("cycles").unwrap_or_default().concat();
            let usual = |selector: Selector| Selector { modifiers: self.options.modifiers, ..selector };
            let (cycles, clock) =
                (cycles.into_iter().next().map(usual), usual(Selector::new("cpu-clock", Code::CPU_CLOCK)));
            let needs_counter = self.options.branches.is_some();
            if let Some(cycles) = cycles.filter(|_| needs_counter || self.options.prefers_cycles) {
                let notices = self.notices.len();
                match self.choose(&cycles, false) {
                    Err(_) if !needs_counter => self.notices.truncate(notices),
                    chosen => return Ok(vec![chosen?]),
                }
            }
            return Ok(vec![self.choose(&clock, false)?]);
        }
        let members = self.options.events.iter().flat_map(|group| group.iter().enumerate());
        members.map(|(position, selector)| self.choose(selector, position > 0)).collect()
    }

    /// The event that gives a stack whenever a thread leaves its CPU, if this user may have it.
    pub fn switches(&self) -> Option<Choice> {
        let sampling = Sampling { branches: 0, ..self.sampling(Rate::Period(1)) };
        self.first_form(&Selector::new(calor_profile::OFF_CPU, Code::CONTEXT_SWITCHES), sampling).ok()
    }

    fn choose(&mut self, selector: &Selector, follows: bool) -> Result<Choice, Error> {
        let rate = self.rate(selector);
        let is_tracepoint = selector.code().is_some_and(|code| code.kind == TRACEPOINT);
        let sampling = Sampling { fields: is_tracepoint, ..self.sampling(rate) };
        let mut selector = selector.clone();
        // The processor notes a precise sample's registers, and the interrupt that copies the stack comes later.
        if selector.modifiers.precise > 0 && sampling.stack_bytes > 0 {
            selector.modifiers.precise = 0;
            self.notices.push(format!(
                "{} is sampled without precision, because a precise sample's registers and stack are of different \
                 instants, and would give false callers. `-s none` and `-s fp` keep the precision.",
                selector.name
            ));
        }
        let mut chosen = self.first_form(&selector, sampling);
        if chosen.is_err() && sampling.fields {
            chosen = self.first_form(&selector, Sampling { fields: false, ..sampling });
            if !self.notices.iter().any(|notice| notice == NO_FIELDS) {
                self.notices.push(NO_FIELDS.into());
            }
        }
        chosen.map(|choice| Choice { follows, ..choice }).map_err(|cause| {
            let cure = match cause.raw_os_error() {
                Some(libc::EACCES | libc::EPERM) => "it needs root, or kernel.perf_event_paranoid of 1 or less",
                _ if sampling.branches != 0 => "-j needs a hardware event, and a processor that records branches of those kinds",
                _ if selector.modifiers.precise > 0 => "this machine lacks the event, or cannot sample it so precisely",
                Some(libc::ENOENT | libc::ENODEV) | None => "this machine has no such counter; `calor list` shows those that it has, and cpu-clock works everywhere",
                _ => "it can be counted with `calor stat` at most, or only with -a",
            };
            Error::Event { name: selector.name.clone(), cause, cure }
        })
    }

    fn rate(&mut self, selector: &Selector) -> Rate {
        let code = selector.code().unwrap_or(Code::DUMMY);
        let usual =
            if code.kind == TRACEPOINT { Rate::Period(1) } else { Rate::Frequency(DEFAULT_FREQUENCY) };
        let most = proc::sysctl("perf_event_max_sample_rate").map_or(u64::MAX, |most| most.max(1) as u64);
        let (rate, notice) = match selector.rate.or(self.options.rate).unwrap_or(usual) {
            Rate::Frequency(wanted) if wanted > most => (
                Rate::Frequency(most),
                format!("Sampling at {most} Hz, not {wanted}: that is kernel.perf_event_max_sample_rate."),
            ),
            Rate::Period(wanted) if code.is_clock() && wanted < SHORTEST_CLOCK_PERIOD => (
                Rate::Period(SHORTEST_CLOCK_PERIOD),
                format!(
                    "Sampling the clock every {SHORTEST_CLOCK_PERIOD} ns, not {wanted}: the kernel does no more."
                ),
            ),
            rate => return rate,
        };
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
        rate
    }

    fn sampling(&self, rate: Rate) -> Sampling {
        let stacks = self.options.call_stacks;
        let copies = matches!(stacks, CallStacks::Unwound { .. });
        Sampling {
            rate,
            kernel_chain: self.options.kernel_frames && stacks != CallStacks::None,
            user_chain: stacks == CallStacks::FramePointers,
            registers: if copies { self.arch.perf_mask() } else { 0 },
            stack_bytes: if copies { 8 } else { 0 },
            fields: false,
            branches: self.options.branches.unwrap_or(0),
        }
    }

    /// The first form of the event that opens on every CPU that has it.
    fn first_form(&self, selector: &Selector, sampling: Sampling) -> io::Result<Choice> {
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
                Event::open(&attributes(code), self.subject, Some(cpu), None).map(drop)
            }) {
                Ok(()) => {
                    return Ok(Choice {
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
