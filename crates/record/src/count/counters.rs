//! The kernel's counters for each thread and CPU.

use super::CountOptions;
use crate::engine::probe::{forms, plain};
use crate::{Error, proc};
use calor_perf_event::{
    Attributes, Code, Count, Event, Inherit, Modifiers, Purpose, Selector, Start, Subject, Task,
};
use std::io;

/// Whether this user can count an event here, on a thread or failing that on a CPU.
pub fn is_countable(selector: &Selector) -> bool {
    selector.variants.iter().any(|variant| {
        let cpu = variant.cpus.as_ref().and_then(|cpus| cpus.first().copied());
        let subjects = [(Subject::Thread(0), cpu), (Subject::Everyone, cpu.or(Some(0)))];
        let opens = |form| {
            subjects.iter().any(|&(subject, cpu)| {
                Event::open(&Attributes::new(variant.code, form), subject, cpu, None).is_ok()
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
pub(super) enum Standing {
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
    pub open: Event,
    is_leader: bool,
    is_software: bool,
    /// A thread's event on one CPU is "enabled" while the thread runs on any. The handle of an event that
    /// runs exactly while the thread is on this one.
    timer: Option<usize>,
}

pub(super) struct Counters {
    pub handles: Vec<Handle>,
    pub standings: Vec<Standing>,
    /// What all have in common.
    pub base: Attributes,
    /// `[None]` where a thread's events need not be bound to CPUs.
    pub cpus: Vec<Option<u32>>,
}

impl Counters {
    pub fn new(
        options: &CountOptions,
        inherit: Inherit,
        start: Start,
        on_threads: bool,
    ) -> Result<Self, Error> {
        let selectors = || options.events.iter().flatten();
        let totals = options.per_thread && inherit != Inherit::Nothing;
        let is_bound = !on_threads
            || options.per_cpu
            || totals
            || !options.target.cpus.is_empty()
            || selectors().any(|selector| selector.variants.iter().any(|variant| variant.cpus.is_some()));
        let cpus = match is_bound {
            true => options.target.chosen_cpus(&proc::online_cpus()?)?.into_iter().map(Some).collect(),
            false => vec![None],
        };
        let base = Attributes { inherit, start, totals, ..plain() };
        Ok(Self {
            handles: Vec::new(),
            standings: selectors().map(|_| Standing::Untried).collect(),
            base,
            cpus,
        })
    }

    /// Opens every event for a thread, or else for the subject that each group has.
    pub fn add<'a>(
        &mut self,
        options: &CountOptions,
        task: Option<Task>,
        subject_of: impl Fn(usize) -> Subject<'a>,
    ) -> io::Result<()> {
        let has_hardware = options
            .events
            .iter()
            .flatten()
            .any(|selector| selector.code().is_some_and(|code| !code.is_software()));
        for cpu in self.cpus.clone() {
            let timer = (task.is_some() && cpu.is_some() && has_hardware).then_some(self.handles.len());
            if timer.is_some() {
                let open = Event::open(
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
                    is_software: true,
                    timer: None,
                });
            }
            let mut event = 0;
            for (number, group) in options.events.iter().enumerate() {
                let first = self.handles.len();
                for selector in group {
                    let code = cpu.map_or(selector.variants.first().map(|variant| variant.code), |cpu| {
                        selector.code_on(cpu)
                    });
                    let opened = code
                        .map(|code| self.open(event, selector, code, subject_of(number), cpu, first))
                        .transpose()?;
                    if let Some((open, code)) = opened.flatten().zip(code) {
                        let (is_leader, is_software) = (self.handles.len() == first, code.is_software());
                        self.handles.push(Handle {
                            event: Some(event),
                            task,
                            cpu,
                            open,
                            is_leader,
                            is_software,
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
    ) -> io::Result<Option<Event>> {
        let leader = self.handles.get(leader).map(|handle| &handle.open);
        let start = if leader.is_some() { Start::Now } else { self.base.start };
        let standing = &mut self.standings[event];
        let candidates: Vec<_> = match *standing {
            Standing::Open(form) => vec![form],
            _ => forms(code, wanted_form(selector)).collect(),
        };
        for form in candidates {
            let modifiers = Modifiers { pinned: form.pinned && leader.is_none(), ..form };
            match Event::open(&Attributes { code, modifiers, start, ..self.base }, subject, cpu, leader) {
                Ok(open) => {
                    *standing = Standing::Open(form);
                    return Ok(Some(open));
                }
                Err(cause) => match (cause.raw_os_error(), *standing) {
                    (Some(libc::ESRCH | libc::EMFILE | libc::ENFILE | libc::ENOMEM), _) => return Err(cause),
                    (_, Standing::Open(_)) => {}
                    (Some(libc::EACCES | libc::EPERM), _) => *standing = Standing::Forbidden,
                    // A PMU that cannot leave the kernel out is there all the same.
                    (Some(libc::EINVAL), Standing::Forbidden) => {}
                    _ => *standing = Standing::Unsupported,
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
        let (Handle { is_software, timer, .. }, count) = (&self.handles[handle], count_of(handle));
        match timer {
            // One that shares a group with a counter takes turns with it.
            Some(timer) => {
                Count { enabled_ns: within_noise(count.running_ns, count_of(*timer).running_ns), ..count }
            }
            None if *is_software && self.handles[handle].task.is_some() && self.cpus != [None] => {
                Count { enabled_ns: count.running_ns, ..count }
            }
            None => count,
        }
    }
}

/// Two events are not started, stopped or read at the same instant.
fn within_noise(running_ns: u64, meant_ns: u64) -> u64 {
    if running_ns as f64 > 0.99 * meant_ns as f64 { running_ns } else { meant_ns }
}

/// An event of no use on a thread, to show that it may be counted. `None` if it has ended.
pub(super) fn may_count(task: Task) -> Result<Option<Event>, Error> {
    match Event::open(&plain(), Subject::Thread(task.tid), None, None) {
        Ok(event) => Ok(Some(event)),
        Err(_) if proc::is_ending(task) => Ok(None),
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Err(Error::Forbidden(task.pid)),
        Err(cause) => Err(cause.into()),
    }
}
