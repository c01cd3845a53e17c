//! The kernel's counters for each thread and CPU.

use super::CountConfig;
use calor_perf_event::{
    Attributes, Code, Count, Inherit, Modifiers, PerfEvent, Purpose, Selector, Start, Subject, Task,
};
use calor_target::perf_access::{forms, plain};
use calor_target::{Error, proc};
use std::io;

/// Whether this user can count an event here, on a thread or failing that on a CPU.
pub fn is_countable(selector: &Selector) -> bool {
    selector.variants.iter().any(|variant| {
        let cpu = variant.cpus.as_ref().and_then(|cpus| cpus.first().copied());
        let subjects = [(Subject::Thread(0), cpu), (Subject::Everyone, cpu.or(Some(0)))];
        let opens = |form| {
            subjects.iter().any(|&(subject, cpu)| {
                PerfEvent::open(&Attributes::new(variant.code, form), subject, cpu, None).is_ok()
            })
        };
        forms(variant.code, wanted_form(selector)).any(opens)
    })
}

/// A switch is counted in the kernel whoever asked for it, so `:u` would only make it 0.
fn wanted_form(selector: &Selector) -> Modifiers {
    let is_scheduling = selector.code().is_some_and(Code::is_scheduling);
    Modifiers { kernel: selector.modifiers.kernel || is_scheduling, ..selector.modifiers }
}

/// What came of trying to open an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventState {
    Untried,
    Open(Modifiers),
    Forbidden,
    Unsupported,
}

pub(super) struct Handle {
    /// The event's position, or `None` for a timer.
    pub event: Option<usize>,
    pub task: Option<Task>,
    pub cpu: Option<u32>,
    pub open: PerfEvent,
    is_leader: bool,
    /// Whether its group has a hardware event. No other group ever has to wait for a counter.
    needs_counter: bool,
    /// The kernel calls a thread's event on one CPU enabled while the thread runs on any. This is the handle of
    /// another event, which runs exactly while the thread is on this CPU.
    timer: Option<usize>,
}

pub(super) struct Counters {
    pub handles: Vec<Handle>,
    pub states: Vec<EventState>,
    /// What all have in common.
    pub base: Attributes,
    /// `[None]` where a thread's events need not be bound to CPUs.
    pub cpus: Vec<Option<u32>>,
}

impl Counters {
    pub fn new(
        config: &CountConfig,
        inherit: Inherit,
        start: Start,
        on_threads: bool,
    ) -> Result<Self, Error> {
        let selectors = || config.events.iter().flatten();
        let totals = config.per_thread && inherit != Inherit::Nothing;
        let is_bound = !on_threads
            || config.per_cpu
            || totals
            || !config.target.cpus.is_empty()
            || selectors().any(|selector| selector.variants.iter().any(|variant| variant.cpus.is_some()));
        let cpus = if is_bound {
            config.target.chosen_cpus(&proc::online_cpus()?)?.into_iter().map(Some).collect()
        } else {
            vec![None]
        };
        let base = Attributes { inherit, start, totals, ..plain() };
        Ok(Self {
            handles: Vec::new(),
            states: selectors().map(|_| EventState::Untried).collect(),
            base,
            cpus,
        })
    }

    /// Opens every event for a thread, or else for the subject that each group has.
    pub fn add<'a>(
        &mut self,
        config: &CountConfig,
        task: Option<Task>,
        subject_of: impl Fn(usize) -> Subject<'a>,
    ) -> io::Result<()> {
        let has_hardware = config
            .events
            .iter()
            .flatten()
            .any(|selector| selector.code().is_some_and(|code| !code.is_software()));
        for cpu in self.cpus.clone() {
            let timer = (task.is_some() && cpu.is_some() && has_hardware).then_some(self.handles.len());
            if timer.is_some() {
                let open = PerfEvent::open(
                    &Attributes { purpose: Purpose::Count, ..self.base },
                    subject_of(0),
                    cpu,
                    None,
                )?;
                self.handles.push(Handle {
                    event: None,
                    task,
                    cpu,
                    open,
                    is_leader: true,
                    needs_counter: false,
                    timer: None,
                });
            }
            let mut event = 0;
            for (number, group) in config.events.iter().enumerate() {
                let first = self.handles.len();
                let needs_counter = group.iter().filter_map(Selector::code).any(|code| !code.is_software());
                for selector in group {
                    let code = cpu.map_or(selector.variants.first().map(|variant| variant.code), |cpu| {
                        selector.code_on(cpu)
                    });
                    if let Some(code) = code
                        && let Some(open) =
                            self.open(event, selector, code, subject_of(number), cpu, first)?
                    {
                        let is_leader = self.handles.len() == first;
                        self.handles.push(Handle {
                            event: Some(event),
                            task,
                            cpu,
                            open,
                            is_leader,
                            needs_counter,
                            timer,
                        });
                    }
                    event += 1;
                }
            }
        }
        Ok(())
    }

    /// The first form that opens holds for all threads and CPUs. The handle at `leader` may not exist yet.
    fn open(
        &mut self,
        event: usize,
        selector: &Selector,
        code: Code,
        subject: Subject<'_>,
        cpu: Option<u32>,
        leader: usize,
    ) -> io::Result<Option<PerfEvent>> {
        let leader = self.handles.get(leader).map(|handle| &handle.open);
        let start = if leader.is_some() { Start::Now } else { self.base.start };
        let state = &mut self.states[event];
        let candidates: Vec<_> = match *state {
            EventState::Open(form) => vec![form],
            _ => forms(code, wanted_form(selector)).collect(),
        };
        for form in candidates {
            let modifiers = Modifiers { pinned: form.pinned && leader.is_none(), ..form };
            match PerfEvent::open(&Attributes { code, modifiers, start, ..self.base }, subject, cpu, leader) {
                Ok(open) => {
                    *state = EventState::Open(form);
                    return Ok(Some(open));
                }
                Err(cause) => match (cause.raw_os_error(), *state) {
                    (Some(libc::ESRCH | libc::EMFILE | libc::ENFILE | libc::ENOMEM), _) => return Err(cause),
                    (_, EventState::Open(_)) => {}
                    (Some(libc::EACCES | libc::EPERM), _) => *state = EventState::Forbidden,
                    // A PMU that cannot leave the kernel out is there all the same.
                    (Some(libc::EINVAL), EventState::Forbidden) => {}
                    _ => *state = EventState::Unsupported,
                },
            }
        }
        Ok(None)
    }

    pub fn switch(&self, on: bool) {
        for handle in self.handles.iter().filter(|handle| handle.is_leader) {
            if on { handle.open.enable() } else { handle.open.disable() }.ok();
        }
    }

    /// A handle's count with the time that it was really meant to run, given the counts of all handles.
    pub fn corrected(&self, handle: usize, count_of: impl Fn(usize) -> Count) -> Count {
        let Handle { needs_counter, timer, .. } = self.handles[handle];
        with_meant_time(count_of(handle), needs_counter, timer.map(count_of))
    }
}

/// The kernel's enabled time cannot be trusted to say that an event missed something. It includes a thread's time
/// on other CPUs, and in a control group on Linux 6.1 it can be many times the running time.
fn with_meant_time(count: Count, needs_counter: bool, timer: Option<Count>) -> Count {
    let enabled_ns = match timer {
        _ if !needs_counter => count.running_ns,
        Some(timer) => within_noise(count.running_ns, timer.running_ns),
        None => count.enabled_ns,
    };
    Count { enabled_ns, ..count }
}

/// Two events are not started, stopped or read at the same instant.
fn within_noise(running_ns: u64, meant_ns: u64) -> u64 {
    if running_ns as f64 > 0.99 * meant_ns as f64 { running_ns } else { meant_ns }
}

/// An event of no use on a thread, to show that it may be counted. `None` if it has ended.
pub(super) fn may_count(task: Task) -> Result<Option<PerfEvent>, Error> {
    match PerfEvent::open(&plain(), Subject::Thread(task.tid), None, None) {
        Ok(event) => Ok(Some(event)),
        Err(_) if proc::is_ending(task) => Ok(None),
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Err(Error::Forbidden(task.pid)),
        Err(cause) => Err(cause.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_event_that_needs_a_hardware_counter_is_scaled() {
        let count = Count { value: 500, running_ns: 500, enabled_ns: 12_350, ..Count::default() };
        assert_eq!(with_meant_time(count, false, None).enabled_ns, 500);
        assert_eq!(with_meant_time(count, false, Some(Count::of_time(1000))).enabled_ns, 500);
        assert_eq!(with_meant_time(count, true, Some(Count::of_time(1000))).enabled_ns, 1000);
        assert_eq!(with_meant_time(count, true, None).enabled_ns, 12_350);
    }
}
