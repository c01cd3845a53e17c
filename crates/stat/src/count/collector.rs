//! Puts a reading together from counters, from the threads that have ended, and from accounting.

use super::CountConfig;
use super::accounting::{Accounting, ResourceUsage};
use super::counters::{Counters, EventState, may_count};
use super::descendants::Descendants;
use crate::{CountWarning, Counter, Reading, RowKey};
use calor_perf_event::{Code, Count, Inherit, PerfEvent, Selector, Start, Subject, Task};
use calor_target::{Cgroup, CpuTimes, Error, Running, Scope, perf_access, proc, reaped_cpu};
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const ACCOUNTING_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Collector<'a> {
    config: &'a CountConfig,
    counters: Counters,
    /// An event on each thread that is not inherited. It keeps the kernel from swapping a thread's counters with a child's.
    _anchors: Vec<PerfEvent>,
    descendants: Option<Descendants>,
    /// Whom accounting is asked about, if it is needed.
    accounted: Option<Running>,
    accounting: Option<Accounting>,
    last_poll: Option<Instant>,
    names: BTreeMap<Task, String>,
    warnings: Vec<CountWarning>,
    started_at: Option<Instant>,
    stopped_at: Option<Instant>,
    reaped_at_start: CpuTimes,
}

impl<'a> Collector<'a> {
    /// `command` is the process that is about to become the command.
    pub fn open(config: &'a CountConfig, scope: &Scope, command: Option<u32>) -> Result<Self, Error> {
        let at_exec = *scope == Scope::Command && !config.starts_paused();
        let running = match scope {
            Scope::Command => Some(Running { pids: command.into_iter().collect(), ..Running::default() }),
            Scope::Running(running) => Some(running.clone()),
            Scope::System(_) if !perf_access::may_see_everyone(&proc::online_cpus()?) => {
                return Err(Error::SystemWide);
            }
            Scope::System(_) => config.per_thread.then(|| Running {
                pids: proc::processes().filter(|&pid| pid != std::process::id()).collect(),
                ..Running::default()
            }),
        };
        let (inherit, notice) = if running.is_some() {
            perf_access::inheritance(&config.target)
        } else {
            (Inherit::Nothing, None)
        };
        let counters = Counters::new(
            config,
            inherit,
            if at_exec { Start::AtExec } else { Start::Later },
            running.is_some(),
        )?;
        let mut collector = Self {
            config,
            descendants: counters.base.totals.then(Descendants::default),
            counters,
            _anchors: Vec::new(),
            accounted: None,
            accounting: None,
            last_poll: None,
            names: BTreeMap::new(),
            warnings: Vec::from_iter(notice.map(|_| CountWarning::NewThreadsLeftOut)),
            started_at: None,
            stopped_at: None,
            reaped_at_start: reaped_cpu(),
        };
        match (&running, perf_access::check_allowed()) {
            (Some(running), Ok(())) => collector.open_on_threads(running)?,
            (None, _) => {
                let folders =
                    config.cgroups.iter().map(|cgroup| cgroup.as_ref().map(Cgroup::open).transpose());
                let folders: Vec<_> = folders.collect::<Result<_, _>>()?;
                let subject = |group: usize| {
                    folders
                        .get(group)
                        .and_then(Option::as_ref)
                        .map_or(Subject::Everyone, |it| Subject::Cgroup(it.as_fd()))
                };
                collector.counters.add(config, None, subject)?;
            }
            (Some(_), Err(refusal)) if config.per_cpu || !config.target.cpus.is_empty() => {
                return Err(refusal.into());
            }
            (Some(_), Err(refusal)) => {
                collector.warnings.push(CountWarning::OnlyAccounting(refusal.into()));
                for (state, selector) in
                    collector.counters.states.iter_mut().zip(config.events.iter().flatten())
                {
                    *state = if selector.code().is_some_and(Code::is_software) {
                        EventState::Forbidden
                    } else {
                        EventState::Unsupported
                    };
                }
            }
        }
        let needs_accounting =
            collector.selectors().any(|(event, _)| collector.accounted_code(event).is_some());
        collector.accounted = running.filter(|_| needs_accounting);
        Ok(collector)
    }

    fn open_on_threads(&mut self, running: &Running) -> Result<(), Error> {
        let threads = running.threads();
        if threads.len() > 1 {
            perf_access::check_descriptors(
                threads.len() * (1 + self.counters.cpus.len() * (2 + self.counters.states.len())),
            )?;
        }
        for task in threads {
            let Some(anchor) = may_count(task)? else { continue };
            let first = self.counters.handles.len();
            let mut added = self.counters.add(self.config, Some(task), |_| Subject::Thread(task.tid));
            if let Some(descendants) = &mut self.descendants {
                added = added.and_then(|()| descendants.follow(task, &self.counters, first));
                self._anchors.push(anchor);
            }
            match added {
                Err(cause) if cause.raw_os_error() == Some(libc::EPERM) => return Err(Error::LockedMemory),
                Err(cause) if cause.raw_os_error() != Some(libc::ESRCH) => return Err(cause.into()),
                _ => {}
            }
            if self.config.per_thread {
                self.names.extend(proc::Stat::of_thread(task).map(|stat| (task, stat.name)));
            }
        }
        Ok(())
    }

    fn selectors(&self) -> impl Iterator<Item = (usize, &'a Selector)> + use<'a> {
        self.config.events.iter().flatten().enumerate()
    }

    /// The event's code, if accounting stands in for it. It knows nothing of CPUs, or of the kernel's share.
    fn accounted_code(&self, event: usize) -> Option<Code> {
        let selector = self.config.events.iter().flatten().nth(event)?;
        let is_whole = !self.config.per_cpu && self.config.target.cpus.is_empty();
        let code = selector.code().filter(|code| selector.modifiers.user || code.is_scheduling())?;
        let is_forbidden = self.counters.states[event] == EventState::Forbidden;
        (is_forbidden && is_whole && ResourceUsage::default().count(code).is_some()).then_some(code)
    }

    pub fn start(&mut self) {
        if self.started_at.is_none() {
            self.accounting =
                self.accounted.clone().map(|running| Accounting::new(running, self.follows_children()));
            self.started_at = Some(Instant::now());
            if self.counters.base.start == Start::Later {
                self.counters.switch(true);
            }
        }
    }

    pub fn stop(&mut self) {
        self.counters.switch(false);
        self.stopped_at = Some(Instant::now());
    }

    pub fn elapsed(&self) -> Duration {
        let Some(start) = self.started_at else { return Duration::ZERO };
        self.stopped_at.unwrap_or_else(Instant::now) - start
    }

    /// Whether all that accounting knows of the target is in the command's total when it has been waited for.
    fn is_exact_at_exit(&self) -> bool {
        self.counters.base.start == Start::AtExec && self.config.target.inherit && !self.config.per_thread
    }

    fn follows_children(&self) -> bool {
        let CountConfig { target, duration, interval, .. } = self.config;
        target.inherit && (!self.is_exact_at_exit() || duration.is_some() || interval.is_some())
    }

    pub fn needs_polling(&self) -> bool {
        self.descendants.is_some()
            || self.accounted.is_some() && (self.follows_children() || !self.is_exact_at_exit())
    }

    /// Reads what threads take with them when they end. Unless it `is_urgent`, `/proc` is read only now and then.
    pub fn poll(&mut self, is_urgent: bool) {
        if let Some(descendants) = &mut self.descendants {
            descendants.drain(&mut self.names);
        }
        let is_due = is_urgent || self.last_poll.is_none_or(|last| last.elapsed() > ACCOUNTING_INTERVAL);
        if is_due
            && self.needs_polling()
            && let Some(accounting) = &mut self.accounting
        {
            accounting.poll(&mut self.names);
            self.last_poll = Some(Instant::now());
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
        let elapsed_ns = self.elapsed().as_nanos() as u64;
        self.poll(true);
        let is_reaped = has_exited && self.config.target.scope == Scope::Command;
        let cpu_times = is_reaped.then(|| reaped_cpu().since(self.reaped_at_start));
        let mut reading =
            Reading { elapsed_ns, cpu_times, warnings: self.warnings.clone(), ..Reading::default() };
        self.read_counters(&mut reading);

        let is_exact = has_exited && self.is_exact_at_exit();
        for (event, selector) in self.selectors() {
            if let Some((code, accounting)) = self.accounted_code(event).zip(self.accounting.as_ref()) {
                if !is_exact {
                    for (task, count) in accounting.by_thread(code) {
                        self.add(&mut reading, event, Some(task), None, count);
                    }
                } else if let Some(count) = accounting.of_reaped(code) {
                    self.add(&mut reading, event, None, None, count);
                }
            } else if let Some(count) = tool_event(&selector.name, elapsed_ns, cpu_times) {
                self.add(&mut reading, event, None, None, count);
            }
        }
        self.fill_in(&mut reading, is_exact);
        reading.names.clone_from(&self.names);
        reading
    }

    fn add(&self, reading: &mut Reading, event: usize, thread: Option<Task>, cpu: Option<u32>, count: Count) {
        let key = RowKey {
            thread: thread.filter(|_| self.config.per_thread),
            cpu: cpu.filter(|_| self.config.per_cpu),
        };
        let sum = reading.rows.entry((event, key)).or_default();
        *sum = Some(sum.iter().copied().chain([count]).sum());
    }

    fn read_counters(&self, reading: &mut Reading) {
        let handles = &self.counters.handles;
        let mut own: Vec<_> = handles.iter().map(|handle| handle.open.count().unwrap_or_default()).collect();
        if let Some(ended) = self.descendants.as_ref().map(|descendants| &descendants.ended) {
            for (&(task, number), &count) in ended {
                own[number] = own[number].since(count);
                let of_task = |number| ended.get(&(task, number)).copied().unwrap_or_default();
                if let Some(event) = handles[number].event {
                    let count = self.counters.corrected(number, of_task);
                    self.add(reading, event, Some(task), handles[number].cpu, count);
                }
            }
        }
        for (number, handle) in handles.iter().enumerate() {
            if let Some(event) = handle.event {
                let count = self.counters.corrected(number, |number| own[number]);
                self.add(reading, event, handle.task, handle.cpu, count);
            }
        }
    }

    /// Describes each event, and gives those without counts their rows.
    fn fill_in(&self, reading: &mut Reading, is_exact: bool) {
        let mut keys: BTreeSet<_> = reading.rows.keys().map(|&(_, key)| key).collect();
        if keys.is_empty() {
            keys.insert(RowKey::default());
        }
        let cgroups = self.config.events.iter().enumerate().flat_map(|(number, group)| {
            let name = self
                .config
                .cgroups
                .get(number)
                .map(|cgroup| cgroup.as_ref().map(|it| it.name.clone()).unwrap_or_default());
            std::iter::repeat_n(name, group.len())
        });
        let (mut accounted, mut forbidden) = (Vec::new(), Vec::new());
        for ((event, selector), cgroup) in self.selectors().zip(cgroups) {
            let state = self.counters.states[event];
            if self.accounted_code(event).is_some() {
                accounted.push(selector.name.clone());
            } else if state == EventState::Forbidden {
                forbidden.push(selector.name.clone());
            }
            if reading
                .rows
                .range((event, RowKey::default())..)
                .next()
                .is_none_or(|(&(next, _), _)| next != event)
            {
                reading.rows.extend(
                    keys.iter()
                        .map(|&key| ((event, key), (state == EventState::Forbidden).then(Count::default))),
                );
            }
            reading.counters.push(describe(selector, state, cgroup));
        }
        if !accounted.is_empty() && !is_exact {
            reading.warnings.push(CountWarning::Polled(accounted));
        }
        let is_explained =
            self.warnings.iter().any(|warning| matches!(warning, CountWarning::OnlyAccounting(_)));
        if !forbidden.is_empty() && !is_explained {
            reading.warnings.push(CountWarning::Forbidden(forbidden));
        }
        if self.descendants.as_ref().is_some_and(|it| it.has_lost || !it.running.is_empty()) {
            reading.warnings.push(CountWarning::ThreadsNotSeparated);
        }
    }
}

/// The count of one of perf's tool events, which no counter of the kernel's stands behind.
fn tool_event(name: &str, elapsed_ns: u64, cpu_times: Option<CpuTimes>) -> Option<Count> {
    let value = match name {
        "duration_time" => Some(elapsed_ns),
        "user_time" => cpu_times.map(|times| times.user_ns),
        "system_time" => cpu_times.map(|times| times.system_ns),
        _ => return None,
    };
    Some(value.map(|value| Count { value, ..Count::of_time(elapsed_ns) }).unwrap_or_default())
}

fn describe(selector: &Selector, state: EventState, cgroup: Option<String>) -> Counter {
    let (code, asked) = (selector.code(), selector.modifiers);
    let form = if let EventState::Open(form) = state { form } else { asked };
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
        counts_user: form.user,
        counts_kernel: form.kernel,
        scale: unit.map(|(scale, unit)| (scale, unit.into())).or_else(|| selector.scale.clone()),
        cgroup,
    }
}
