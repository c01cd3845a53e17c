//! Puts a reading together from counters, from the threads that have ended, and from accounting.

use super::CountOptions;
use super::accounting::{Accounting, Usage};
use super::counters::{Counters, Standing, may_count};
use super::descendants::Descendants;
use crate::child::reaped_cpu_ns;
use crate::engine::{check_descriptors, probe};
use crate::system::now;
use crate::{Cgroup, Error, Running, Scope, proc};
use calor_perf_event::{Code, Count, Event, Inherit, Selector, Start, Subject, Task};
use calor_stat::{Counter, Place, Reading};
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;

const ACCOUNT_EVERY: u64 = 50_000_000;

pub(super) struct Tally<'a> {
    options: &'a CountOptions,
    counters: Counters,
    /// An event that is not inherited keeps the kernel from swapping a thread's counters with a child's.
    _anchors: Vec<Event>,
    descendants: Option<Descendants>,
    /// Whom accounting is asked about, if it is needed.
    accounted: Option<Running>,
    accounting: Option<Accounting>,
    last_account: u64,
    names: BTreeMap<Task, String>,
    notes: Vec<String>,
    start_ns: Option<u64>,
    end_ns: Option<u64>,
    reaped_at_start: [u64; 2],
}

impl<'a> Tally<'a> {
    /// `command` is the process that is about to become the command.
    pub fn open(options: &'a CountOptions, scope: &Scope, command: Option<u32>) -> Result<Self, Error> {
        let at_exec =
            *scope == Scope::Command && !options.control.as_ref().is_some_and(|control| control.paused);
        let running = match scope {
            Scope::Command => Some(Running { pids: command.into_iter().collect(), ..Running::default() }),
            Scope::Running(running) => Some(running.clone()),
            Scope::System(_) if !probe::may_see_everyone(&proc::online_cpus()?) => {
                return Err(Error::SystemWide);
            }
            Scope::System(_) => options.per_thread.then(|| Running {
                pids: proc::processes().filter(|&pid| pid != std::process::id()).collect(),
                ..Running::default()
            }),
        };
        let (inherit, notice) =
            if running.is_some() { probe::inheritance(&options.target) } else { (Inherit::Nothing, None) };
        let counters = Counters::new(
            options,
            inherit,
            if at_exec { Start::AtExec } else { Start::Later },
            running.is_some(),
        )?;
        let mut tally = Self {
            options,
            descendants: counters.base.totals.then(Descendants::default),
            counters,
            _anchors: Vec::new(),
            accounted: None,
            accounting: None,
            last_account: 0,
            names: BTreeMap::new(),
            notes: notice.into_iter().collect(),
            start_ns: None,
            end_ns: None,
            reaped_at_start: reaped_cpu_ns(),
        };
        match (&running, probe::check_allowed()) {
            (Some(running), Ok(())) => tally.open_on_threads(running)?,
            (None, _) => {
                let folders =
                    options.cgroups.iter().map(|cgroup| cgroup.as_ref().map(Cgroup::open).transpose());
                let folders: Vec<_> = folders.collect::<Result<_, _>>()?;
                let subject = |group: usize| {
                    folders
                        .get(group)
                        .and_then(Option::as_ref)
                        .map_or(Subject::Everyone, |it| Subject::Cgroup(it.as_fd()))
                };
                tally.counters.add(options, None, subject)?;
            }
            (Some(_), Err(refusal)) if options.per_cpu || !options.target.cpus.is_empty() => {
                return Err(refusal);
            }
            (Some(_), Err(refusal)) => {
                tally.notes.push(format!("Only the kernel's resource accounting is shown: {refusal}."));
                for (standing, selector) in
                    tally.counters.standings.iter_mut().zip(options.events.iter().flatten())
                {
                    *standing = if selector.code().is_some_and(Code::is_software) {
                        Standing::Forbidden
                    } else {
                        Standing::Unsupported
                    };
                }
            }
        }
        let needs_accounting = tally.selectors().any(|(event, _)| tally.accounted_code(event).is_some());
        tally.accounted = running.filter(|_| needs_accounting);
        Ok(tally)
    }

    fn open_on_threads(&mut self, running: &Running) -> Result<(), Error> {
        let threads = running.threads();
        if threads.len() > 1 {
            check_descriptors(
                threads.len() * (1 + self.counters.cpus.len() * (2 + self.counters.standings.len())),
            )?;
        }
        for task in threads {
            let Some(anchor) = may_count(task)? else { continue };
            let first = self.counters.handles.len();
            let mut added = self.counters.add(self.options, Some(task), |_| Subject::Thread(task.tid));
            if let Some(descendants) = &mut self.descendants {
                added = added.and_then(|()| descendants.follow(task, &self.counters, first));
                self._anchors.push(anchor);
            }
            match added {
                Err(cause) if cause.raw_os_error() == Some(libc::EPERM) => return Err(Error::LockedMemory),
                Err(cause) if cause.raw_os_error() != Some(libc::ESRCH) => return Err(cause.into()),
                _ => {}
            }
            if self.options.per_thread {
                self.names.extend(proc::Stat::of_thread(task).map(|stat| (task, stat.name)));
            }
        }
        Ok(())
    }

    fn selectors(&self) -> impl Iterator<Item = (usize, &'a Selector)> + use<'a> {
        self.options.events.iter().flatten().enumerate()
    }

    /// The event's code, if accounting stands in for it. It knows nothing of CPUs, or of the kernel's share.
    fn accounted_code(&self, event: usize) -> Option<Code> {
        let selector = self.options.events.iter().flatten().nth(event)?;
        let is_whole = !self.options.per_cpu && self.options.target.cpus.is_empty();
        let code = selector.code().filter(|code| selector.modifiers.user || code.is_scheduling())?;
        (self.counters.standings[event] == Standing::Forbidden && is_whole)
            .then(|| Usage::default().count(code).and(Some(code)))?
    }

    pub fn start(&mut self) {
        if self.start_ns.is_none() {
            self.accounting =
                self.accounted.clone().map(|running| Accounting::new(running, self.follows_children()));
            self.start_ns = Some(now());
            if self.counters.base.start == Start::Later {
                self.counters.switch(true);
            }
        }
    }

    pub fn stop(&mut self) {
        self.counters.switch(false);
        self.end_ns = Some(now());
    }

    pub fn elapsed_ns(&self, time: u64) -> u64 {
        self.start_ns.map_or(0, |start| self.end_ns.unwrap_or(time) - start)
    }

    /// Whether all that accounting knows of the target is in the command's total when it has been waited for.
    fn is_exact_at_exit(&self) -> bool {
        self.counters.base.start == Start::AtExec && self.options.target.inherit && !self.options.per_thread
    }

    fn follows_children(&self) -> bool {
        let CountOptions { target, duration, interval, .. } = self.options;
        target.inherit && (!self.is_exact_at_exit() || duration.is_some() || interval.is_some())
    }

    pub fn needs_looks(&self) -> bool {
        self.descendants.is_some()
            || self.accounted.is_some() && (self.follows_children() || !self.is_exact_at_exit())
    }

    pub fn look(&mut self, urgently: bool) {
        self.descendants.iter_mut().for_each(|descendants| descendants.drain(&mut self.names));
        if self.needs_looks() && (urgently || now() - self.last_account > ACCOUNT_EVERY) {
            self.accounting.iter_mut().for_each(|accounting| accounting.look(&mut self.names));
            self.last_account = now();
        }
    }

    pub fn details(&self) -> Vec<String> {
        let names: Vec<_> = self.selectors().map(|(_, selector)| &selector.name).collect();
        let line = |handle: &super::counters::Handle| {
            let (name, count) = (names[handle.event?], handle.open.count().ok()?);
            let (thread, cpu) =
                (handle.task.map_or(-1, |task| i64::from(task.tid)), handle.cpu.map_or(-1, i64::from));
            let Count { id, value, enabled_ns, running_ns, .. } = count;
            Some(format!(
                "{name}: {value} {enabled_ns} {running_ns} (value, enabled and running time; id {id}, thread {thread}, CPU {cpu})"
            ))
        };
        self.counters.handles.iter().filter_map(line).collect()
    }

    /// The counts so far. `has_exited` says that the command has been waited for.
    pub fn read(&mut self, has_exited: bool) -> Reading {
        let elapsed_ns = self.elapsed_ns(now());
        self.look(true);
        let reaped = (has_exited && self.options.target.scope == Scope::Command).then(reaped_cpu_ns);
        let cpu_times_ns = reaped.map(|reaped| [0, 1].map(|kind| reaped[kind] - self.reaped_at_start[kind]));
        let mut reading =
            Reading { elapsed_ns, cpu_times_ns, notes: self.notes.clone(), ..Reading::default() };
        self.read_counters(&mut reading);

        let is_exact = has_exited && self.is_exact_at_exit();
        for (event, selector) in self.selectors() {
            let mut add =
                |thread: Option<Task>, count: Count| self.add(&mut reading, event, thread, None, count);
            match (self.accounted_code(event).zip(self.accounting.as_ref()), &*selector.name) {
                (Some((code, accounting)), _) if is_exact => {
                    accounting.of_reaped(code).into_iter().for_each(|count| add(None, count))
                }
                (Some((code, accounting)), _) => {
                    accounting.by_thread(code).for_each(|(task, count)| add(Some(task), count))
                }
                (_, "duration_time") => add(None, Count::of_time(elapsed_ns)),
                (_, name @ ("user_time" | "system_time")) => {
                    let time = cpu_times_ns.map(|times| Count {
                        value: times[usize::from(name == "system_time")],
                        ..Count::of_time(elapsed_ns)
                    });
                    add(None, time.unwrap_or_default());
                }
                _ => {}
            }
        }
        self.fill_in(&mut reading, is_exact);
        reading.names.clone_from(&self.names);
        reading
    }

    fn add(&self, reading: &mut Reading, event: usize, thread: Option<Task>, cpu: Option<u32>, count: Count) {
        let place = Place {
            thread: thread.filter(|_| self.options.per_thread),
            cpu: cpu.filter(|_| self.options.per_cpu),
        };
        let sum = reading.rows.entry((event, place)).or_default();
        *sum = Some(sum.iter().copied().chain([count]).sum());
    }

    fn read_counters(&self, reading: &mut Reading) {
        let handles = &self.counters.handles;
        let mut own: Vec<_> = handles.iter().map(|handle| handle.open.count().unwrap_or_default()).collect();
        for (ended, (&(task, number), &count)) in
            self.descendants.iter().flat_map(|it| it.ended.iter().map(|entry| (&it.ended, entry)))
        {
            own[number] = own[number].since(count);
            let count = self
                .counters
                .corrected(number, |number| ended.get(&(task, number)).copied().unwrap_or_default());
            handles[number]
                .event
                .into_iter()
                .for_each(|event| self.add(reading, event, Some(task), handles[number].cpu, count));
        }
        for (number, handle) in handles.iter().enumerate() {
            let count = self.counters.corrected(number, |number| own[number]);
            handle
                .event
                .into_iter()
                .for_each(|event| self.add(reading, event, handle.task, handle.cpu, count));
        }
    }

    /// Describes each event, and gives those without counts their rows.
    fn fill_in(&self, reading: &mut Reading, is_exact: bool) {
        let mut places: BTreeSet<_> = reading.rows.keys().map(|&(_, place)| place).collect();
        places.extend(places.is_empty().then(Place::default));
        let cgroups = self.options.events.iter().enumerate().flat_map(|(number, group)| {
            let name = self
                .options
                .cgroups
                .get(number)
                .map(|cgroup| cgroup.as_ref().map(|it| it.name.clone()).unwrap_or_default());
            std::iter::repeat_n(name, group.len())
        });
        let (mut accounted, mut forbidden) = (Vec::new(), Vec::new());
        for ((event, selector), cgroup) in self.selectors().zip(cgroups) {
            let standing = self.counters.standings[event];
            if self.accounted_code(event).is_some() {
                accounted.push(&*selector.name);
            } else if standing == Standing::Forbidden {
                forbidden.push(&*selector.name);
            }
            if reading
                .rows
                .range((event, Place::default())..)
                .next()
                .is_none_or(|(&(next, _), _)| next != event)
            {
                reading.rows.extend(
                    places.iter().map(|&place| {
                        ((event, place), (standing == Standing::Forbidden).then(Count::default))
                    }),
                );
            }
            reading.counters.push(describe(selector, standing, cgroup));
        }
        if !accounted.is_empty() && !is_exact {
            reading.notes.push(format!(
                "From /proc, and so without the last 50 ms of a thread that ended: {}.",
                accounted.join(", ")
            ));
        }
        if !forbidden.is_empty() && self.notes.is_empty() {
            reading.notes.push(format!(
                "Counted only for root, or at kernel.perf_event_paranoid 1 or less: {}.",
                forbidden.join(", ")
            ));
        }
        if self.descendants.as_ref().is_some_and(|it| it.has_lost || !it.running.is_empty()) {
            reading.notes.push("New threads that have not been seen to end are counted with the thread that they descend from.".into());
        }
    }
}

fn describe(selector: &Selector, standing: Standing, cgroup: Option<String>) -> Counter {
    let (code, asked) = (selector.code(), selector.modifiers);
    let form = if let Standing::Open(form) = standing { form } else { asked };
    // A clock runs in the kernel whatever it is told.
    let is_clock = code.is_some_and(Code::is_clock);
    let mark = match selector.name.chars().last() {
        _ if is_clock || form.kernel || !asked.kernel => "",
        Some('/') => "u",
        _ => ":u",
    };
    let unit = if is_clock {
        Some((1e-6, "msec"))
    } else {
        (code.is_none() && selector.name.ends_with("_time")).then_some((1.0, "ns"))
    };
    Counter {
        name: selector.name.clone() + mark,
        generic_name: code.and_then(Code::generic_name),
        levels: [form.user, form.kernel],
        scale: unit.map(|(scale, unit)| (scale, unit.into())).or_else(|| selector.scale.clone()),
        cgroup,
    }
}
