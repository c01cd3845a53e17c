//! Sampling by ptrace, for where perf events are refused: Calor stops each running thread in turn, and
//! copies its registers and its stack. A sample weighs the CPU time that the thread has used since its
//! last. Threads that are blocked are left alone.

mod calls;
mod memory;
mod start;
mod tracee;

pub(super) use start::start;

use super::waits::Waits;
use super::{Engine, Losses, jittered};
use crate::child::{self, Child};
use crate::pipeline::Pipeline;
use crate::system::now;
use crate::{Clock, Error, Running, proc};
use calor_perf_event::{Sample, Switch, Task};
use calor_resolve::{Record, Usage};
use memory::Space;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::ptrace::{self, Options};
use std::collections::{BTreeSet, HashMap};
use std::os::fd::BorrowedFd;
use std::time::Duration;
use tracee::Tracee;

/// One stack stands for at most this many periods. The rest is owned up to as unsampled.
const MAX_PERIODS: u64 = 6;
/// A thread is looked at on every tick until it has been asleep for this many.
const ALERT_TICKS: u64 = 3;
/// Of those that have slept longer, about this many are looked at on a tick.
const LOOKS_A_TICK: u64 = 8;
const LONGEST_WAIT: u64 = 20_000_000;

struct PtraceEngine {
    arch: calor_unwind::Arch,
    period: u64,
    next_tick: u64,
    clock: Clock,
    /// The kinds of descendant to trace too.
    follow: Options,
    /// The registers of a sample, or 0 if no callers are wanted, and the most of a stack to copy.
    register_mask: u64,
    most_bytes: usize,
    paused: bool,
    waits: Option<Waits>,
    tracees: HashMap<u32, Tracee>,
    spaces: HashMap<u32, Space>,
    /// New processes that may not have had their first stop yet.
    announced: Vec<u32>,
    buffer: Vec<u8>,
}

impl PtraceEngine {
    fn seize(&mut self, task: Task) -> nix::Result<()> {
        ptrace::seize(
            calls::pid(task.tid),
            self.follow | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACEEXIT,
        )?;
        let used_ns = proc::cpu_time_ns(task).unwrap_or(0);
        self.tracees.insert(task.tid, Tracee::new(task, used_ns, self.paused, self.clock.now()));
        Ok(())
    }

    /// Threads that a seized thread starts are traced already, and refuse a second time.
    fn seize_all(&mut self, running: &Running) -> Result<(), Error> {
        let mut refusal = None;
        let mut known = usize::MAX;
        while std::mem::replace(&mut known, self.tracees.len()) != known {
            for task in running.threads() {
                if !self.tracees.contains_key(&task.tid) {
                    refusal = self.seize(task).err().or(refusal);
                }
            }
        }
        let is_seized =
            |id: &&u32| self.tracees.values().any(|it| it.task.pid == **id || it.task.tid == **id);
        match running.pids.iter().chain(&running.tids).find(|id| !is_seized(id)) {
            Some(&id) => Err(refusal.map_or(Error::NoProcess(id), |cause| Error::NoPtrace(cause.into()))),
            None => Ok(()),
        }
    }

    fn interrupt_running_threads(&mut self, pipeline: &mut Pipeline) {
        let longest_skip = (self.tracees.len() as u64 / LOOKS_A_TICK).max(1);
        for tracee in self.tracees.values_mut().filter(|tracee| tracee.interrupted_at.is_none()) {
            tracee.asleep_ticks += 1;
            // By its id, so that the sleepers do not all come up on the same tick.
            if tracee.asleep_ticks > ALERT_TICKS
                && (tracee.asleep_ticks + u64::from(tracee.task.tid)) % longest_skip != 0
            {
                continue;
            }
            let Some(stat) = tracee.look(pipeline, false) else { continue };
            if std::mem::replace(&mut tracee.faults, stat.faults) != stat.faults {
                self.spaces.entry(tracee.task.pid).or_default().has_faulted = true;
            }
            if let Some(waits) = &mut self.waits {
                let (task, time) = (tracee.task, self.clock.now());
                // A thread that has used CPU time since the last look is in another wait by now.
                let used = stat.is_blocked().then(|| proc::cpu_time_ns(task)).flatten();
                if std::mem::replace(&mut tracee.blocked_at_cpu_ns, used) != used
                    || waits.is_waiting(task) != used.is_some()
                {
                    waits.push(Record::Switch { task, time, kind: Switch::In }, pipeline);
                    if let Ok(Some([sp, pc])) = proc::blocked_at(task) {
                        self.spaces.entry(task.pid).or_default().update(task, pc, sp, pipeline);
                    }
                    used.inspect(|_| {
                        waits.push(Record::Switch { task, time, kind: Switch::Blocked }, pipeline)
                    });
                }
            }
            if stat.state == 'R' && ptrace::interrupt(calls::pid(tracee.task.tid)).is_ok() {
                (tracee.interrupted_at, tracee.asleep_ticks, tracee.cpu) = (Some(now()), 0, stat.cpu);
            }
        }
    }

    /// Deals with a stop, and lets the thread go on.
    fn stopped(&mut self, tid: u32, status: i32, pipeline: &mut Pipeline) {
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        let tracee = self.tracees.entry(tid).or_insert_with(|| {
            let task = proc::task(tid).unwrap_or(Task { pid: tid, tid });
            // An unknown id is a new thread's, unless an old thread has just taken it over by execve.
            if event != libc::PTRACE_EVENT_EXEC {
                pipeline.push(Record::Fork { task, parent: Task { pid: task.pid, tid: 0 } });
            }
            Tracee::new(task, 0, self.paused, self.clock.now())
        });
        let (task, interrupted_at) = (tracee.task, tracee.interrupted_at.take());
        match event {
            0 => {
                calls::restart_interrupted_call(tid);
                return calls::resume(tid, signal);
            }
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => return calls::listen(tid),
            libc::PTRACE_EVENT_STOP => {
                calls::restart_interrupted_call(tid);
                if let Some(time) = interrupted_at {
                    return self.sample(tid, time, pipeline);
                }
            }
            libc::PTRACE_EVENT_EXEC => {
                // A thread that calls execve takes over the leader's id.
                let former = ptrace::getevent(calls::pid(tid)).map_or(tid, |former| former as u32);
                let mut tracee = self.tracees.remove(&former).unwrap_or_default();
                if tracee.task != task {
                    pipeline.account(Usage::Renumbered { former: tracee.task, task });
                }
                (tracee.task, tracee.interrupted_at) = (task, None);
                tracee.look(pipeline, true);
                self.tracees.insert(tid, tracee);
                self.spaces.remove(&task.pid);
            }
            libc::PTRACE_EVENT_EXIT => {
                tracee.look(pipeline, false);
                tracee.report_all(self.clock.now(), pipeline);
                self.tracees.remove(&tid);
                if let Some(waits) = &mut self.waits {
                    waits.push(Record::Switch { task, time: self.clock.now(), kind: Switch::In }, pipeline);
                }
                pipeline.push(Record::Exit(task));
                pipeline.account(Usage::Ended { task, unfinished_ns: None });
            }
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK => {
                let child = ptrace::getevent(calls::pid(tid)).map(|pid| pid as u32);
                self.announced.retain(|pid| !self.tracees.contains_key(pid) && proc::is_running(*pid));
                self.announced.extend(child);
            }
            _ => {}
        }
        calls::resume(tid, 0);
    }

    fn sample(&mut self, tid: u32, interrupted_at: u64, pipeline: &mut Pipeline) {
        let (time, delay) = (self.clock.now(), now() - interrupted_at);
        let taken = self.tracees.get_mut(&tid).filter(|_| !self.paused).and_then(|tracee| {
            // A thread that was only waiting for a CPU has used next to none.
            let used = proc::cpu_time_ns(tracee.task)?
                .checked_sub(tracee.sampled_cpu_ns)
                .filter(|&used| used > self.period / 4)?;
            let registers = calls::registers(tid)?;
            let space = self.spaces.entry(tracee.task.pid).or_default();
            space.update(tracee.task, registers.pc, registers.sp, pipeline);
            tracee.sampled_cpu_ns += used;
            Some(Sample {
                task: tracee.task,
                time,
                cpu: tracee.cpu,
                ip: registers.pc,
                // A stop that was long in coming was held up by the very call that the stack shows.
                period: used.min(MAX_PERIODS * self.period + delay),
                stack: space.copy_stack(tracee.task, registers.sp, self.most_bytes, &mut self.buffer).into(),
                register_mask: self.register_mask,
                registers: registers.words.into(),
                ..Sample::default()
            })
        });
        calls::resume(tid, 0);
        if let Some(sample) = taken {
            pipeline.push(Record::Sample(calor_perf_data::sample_to_input(self.arch, sample)));
            if let Some(tracee) = self.tracees.get_mut(&tid) {
                tracee.report_sampled(time, pipeline);
            }
        }
    }
}

impl Engine for PtraceEngine {
    fn wait(&mut self, signals: BorrowedFd<'_>, _: &Pipeline) -> bool {
        let timeout = Duration::from_nanos(self.next_tick.saturating_sub(now()).min(LONGEST_WAIT));
        ppoll(&mut [PollFd::new(signals, PollFlags::POLLIN)], Some(timeout.into()), None).ok();
        true
    }

    fn drain(&mut self, pipeline: &mut Pipeline, mut child: Option<&mut Child>) {
        let deadline = now() + LONGEST_WAIT;
        while let Some((tid, status)) = child::wait(-1, libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD) {
            if libc::WIFSTOPPED(status) {
                self.stopped(tid, status, pipeline);
            } else {
                self.tracees.remove(&tid);
                self.spaces.remove(&tid);
                if let Some(child) = child.as_mut().filter(|child| child.pid() == tid) {
                    child.note(status);
                }
            }
            if now() > deadline {
                break;
            }
        }
        if now() >= self.next_tick {
            self.next_tick = now() + jittered(self.period);
            self.interrupt_running_threads(pipeline);
            self.waits.iter_mut().for_each(|waits| waits.look(pipeline));
        }
    }

    fn pause(&mut self, pipeline: &mut Pipeline) {
        (self.paused, self.next_tick) = (true, u64::MAX);
        for tracee in self.tracees.values_mut() {
            tracee.report_all(self.clock.now(), pipeline);
            tracee.pause();
        }
        self.waits.iter_mut().for_each(|waits| waits.pause(pipeline));
    }

    fn resume(&mut self, pipeline: &mut Pipeline) {
        (self.paused, self.next_tick) = (false, 0);
        for tracee in self.tracees.values_mut() {
            tracee.resume(self.clock.now());
        }
        self.waits.iter_mut().for_each(|waits| waits.resume(&[], pipeline));
    }

    fn stop(&mut self, pipeline: &mut Pipeline, mut child: Option<&mut Child>) {
        // A thread that is let go with a stop pending could see EINTR.
        let deadline = now() + LONGEST_WAIT;
        self.next_tick = u64::MAX;
        while self.tracees.values().any(|tracee| tracee.interrupted_at.is_some()) && now() < deadline {
            std::thread::sleep(Duration::from_micros(100));
            self.drain(pipeline, child.as_deref_mut());
        }
        self.pause(pipeline);
    }

    fn is_crowded(&self) -> bool {
        // Only the thread that seized a tracee may command it.
        false
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }

    fn measure(&mut self, _: &mut Pipeline, _: bool) {
        // A thread's next sample stands for all its time since the last.
    }

    fn processes(&self) -> Vec<u32> {
        let pids = self.tracees.values().map(|tracee| tracee.task.pid).chain(self.announced.iter().copied());
        BTreeSet::from_iter(pids).into_iter().filter(|&pid| proc::is_running(pid)).collect()
    }
}
