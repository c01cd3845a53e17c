//! Sampling by ptrace, for where perf events are refused: Calor stops each running thread in turn, and
//! copies its registers and its stack. A sample weighs the CPU time that the thread has used since its
//! last. Threads that are blocked are left alone.

mod calls;
mod memory;

use super::{Engine, Losses, Started, jittered};
use crate::child::{self, Child, Held, Inheritance};
use crate::pipeline::Pipeline;
use crate::proc::{self, Stat};
use crate::system::now;
use crate::{Error, Target};
use calor_perf_event::{Count, Record, Sample, Task};
use calor_profile::{Event, Unit};
use calor_resolve::{Closing, Period, Setup};
use calor_unwind::Arch;
use memory::Space;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::ptrace::{self, Options};
use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// A stop costs the thread several times what a perf sample does.
const DEFAULT_FREQUENCY: u64 = 1000;
const MAX_FREQUENCY: u64 = 10_000;
/// One stack stands for at most this many periods. The rest is owned up to as unsampled.
const MAX_PERIODS: u64 = 6;
/// A thread is looked at on every tick until it has been asleep for this many.
const ALERT_TICKS: u64 = 3;
/// Of those that have slept longer, about this many are looked at on a tick.
const LOOKS_A_TICK: u64 = 8;
const LONGEST_WAIT: u64 = 20_000_000;

pub(super) fn start(
    arch: Arch,
    target: &Target,
    frequency: Option<u64>,
    inheritance: &Inheritance<'_>,
) -> Result<Started, Error> {
    let mut notices = Vec::new();
    if frequency > Some(MAX_FREQUENCY) {
        notices.push(format!("Sampling at {MAX_FREQUENCY} Hz, the most that ptrace can do."));
    }
    let frequency = frequency.unwrap_or(DEFAULT_FREQUENCY).min(MAX_FREQUENCY);
    let mut engine = PtraceEngine { period: 1_000_000_000 / frequency, ..PtraceEngine::default() };
    let child = match target {
        Target::Command(command) => {
            let held = Held::fork(command, inheritance)?;
            engine
                .seize(Task { pid: held.pid(), tid: held.pid() })
                .map_err(|cause| Error::NoPtrace(cause.into()))?;
            Some(held.release()?)
        }
        Target::Processes(pids) => {
            pids.iter().try_for_each(|&pid| engine.seize_process(pid)).map(|()| None)?
        }
    };
    let event = Event { name: "cpu-clock".into(), unit: Unit::Nanoseconds };
    Ok(Started {
        engine: Box::new(engine),
        child,
        // Time in a system call goes to the function that made it.
        setup: Setup { arch, event, period: Period::Measured, sees_kernel: true },
        name: "ptrace",
        frequency,
        kernel_frames: false,
        notices,
    })
}

#[derive(Default)]
struct Tracee {
    task: Task,
    name: String,
    cpu: u32,
    faults: u64,
    /// Its CPU time when the recording began, and at its last sample.
    first_cpu_ns: u64,
    sampled_cpu_ns: u64,
    /// When it was asked to stop, if it has not stopped since.
    interrupted_at: Option<u64>,
    asleep_ticks: u64,
}

impl Tracee {
    fn total(&self) -> Count {
        let time =
            proc::cpu_time_ns(self.task).unwrap_or(self.sampled_cpu_ns).saturating_sub(self.first_cpu_ns);
        Count { value: time, running_ns: time, lost: 0 }
    }

    /// Reads its state, and passes on a new name.
    fn look(&mut self, pipeline: &mut Pipeline, exec: bool) -> Option<Stat> {
        let stat = Stat::of_thread(self.task)?;
        if exec || stat.name != self.name {
            self.name.clone_from(&stat.name);
            pipeline.push(Record::Name { task: self.task, name: stat.name.clone(), exec });
        }
        Some(stat)
    }
}

#[derive(Default)]
struct PtraceEngine {
    period: u64,
    next_tick: u64,
    tracees: HashMap<u32, Tracee>,
    spaces: HashMap<u32, Space>,
    ended_cpu_ns: u64,
    buffer: Vec<u8>,
}

impl PtraceEngine {
    fn seize(&mut self, task: Task) -> nix::Result<()> {
        let follow =
            Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
        ptrace::seize(
            calls::pid(task.tid),
            follow | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACEEXIT,
        )?;
        let used = proc::cpu_time_ns(task).unwrap_or(0);
        self.tracees
            .insert(task.tid, Tracee { task, first_cpu_ns: used, sampled_cpu_ns: used, ..Tracee::default() });
        Ok(())
    }

    /// Threads that a seized thread starts are traced already, and refuse a second time.
    fn seize_process(&mut self, pid: u32) -> Result<(), Error> {
        let (before, mut refusal) = (self.tracees.len(), None);
        loop {
            let known = self.tracees.len();
            for task in proc::threads(pid) {
                if !self.tracees.contains_key(&task.tid) {
                    refusal = self.seize(task).err().or(refusal);
                }
            }
            match refusal {
                _ if self.tracees.len() > known => {}
                _ if known > before => return Ok(()),
                Some(cause) => return Err(Error::NoPtrace(cause.into())),
                None => return Err(Error::NoProcess(pid)),
            }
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
            Tracee { task, ..Tracee::default() }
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
                (tracee.task, tracee.interrupted_at) = (task, None);
                tracee.look(pipeline, true);
                self.tracees.insert(tid, tracee);
                self.spaces.remove(&task.pid);
            }
            libc::PTRACE_EVENT_EXIT => {
                tracee.look(pipeline, false);
                let count = tracee.total();
                self.ended_cpu_ns += count.value;
                self.tracees.remove(&tid);
                pipeline.push(Record::Exit(task));
                pipeline.push(Record::Total { task, count });
            }
            _ => {}
        }
        calls::resume(tid, 0);
    }

    fn sample(&mut self, tid: u32, interrupted_at: u64, pipeline: &mut Pipeline) {
        let time = now();
        let taken = self.tracees.get_mut(&tid).and_then(|tracee| {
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
                period: used.min(MAX_PERIODS * self.period + (time - interrupted_at)),
                stack: space.copy_stack(tracee.task, registers.sp, &mut self.buffer).into(),
                registers: registers.words.into(),
                ..Sample::default()
            })
        });
        calls::resume(tid, 0);
        if let Some(sample) = taken {
            pipeline.push(Record::Sample(sample));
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
        }
    }

    fn stop(&mut self, pipeline: &mut Pipeline, mut child: Option<&mut Child>) {
        // A thread that is let go with a stop pending could see EINTR.
        let deadline = now() + LONGEST_WAIT;
        self.next_tick = u64::MAX;
        while self.tracees.values().any(|tracee| tracee.interrupted_at.is_some()) && now() < deadline {
            std::thread::sleep(Duration::from_micros(100));
            self.drain(pipeline, child.as_deref_mut());
        }
    }

    fn is_crowded(&self) -> bool {
        // Only the thread that seized a tracee may command it.
        false
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }

    fn close(&mut self, _: &[Task], _: Losses) -> Closing {
        let totals: Vec<_> = self.tracees.values().map(|tracee| (tracee.task, tracee.total())).collect();
        let time = self.ended_cpu_ns + totals.iter().map(|(_, count)| count.value).sum::<u64>();
        Closing { totals, all: Count { value: time, running_ns: time, lost: 0 }, ..Closing::default() }
    }
}
