//! The engine for memory. It runs alone, or beside an engine that samples the CPU.
//!
//! ```text
//! the agent's rings ─┐              ┌─ stacks ─▶ pipeline ─▶ Namer ─┐
//! page faults ───────┼─▶ Collector ─┤                               ├─▶ SegmentBuilder ─▶ the writer thread
//! /proc/PID/status ──┘              └─ a Report of who holds what ──┘
//! ```
//!
//! The agent (`calor-heap-agent`) samples the calls of allocators, and page faults show the memory that no hook
//! sees. Both give registers and a copy of the stack, which are unwound and named like those of any sample.
//!
//! The engine has a thread and a resolver of its own. Its records must be in order with the forks, execs and mappings
//! that they depend on, and it could not merge them with those of another engine, which carry no time.

mod agents;
mod allocator_frames;
mod blocks;
mod collector;
mod dispatch;
mod faults;
mod huge_pages;
mod installation;
mod pages;
mod process;
mod report;
mod resident;
mod segment;
mod stacks;
mod summary;
mod unfollowed;
mod warning;

use crate::engine::{Engine, Losses, RecordSink, Started, Tracing};
use crate::{EngineChoice, Error, SamplingConfig};
use calor_binary::Locator;
use calor_perf_event::Rate;
use calor_profile::{Profile, Run, Source};
use calor_resolve::Setup;
use calor_target::{Child, Error as TargetError, Launcher, Scope, perf_access};
use calor_unwind::Arch;
use collector::{Order, Sources};
use faults::FaultEvents;
use installation::Installation;
use nix::poll::{PollFd, PollFlags, poll};
use report::Figure;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

const IDLE_WAIT_MS: u8 = 20;

/// The engine before its threads have started. It has hold of the target, whose samples wait in their rings.
pub(crate) struct Prepared {
    sources: Sources,
}

impl Prepared {
    /// Forks the command, which the next launch then releases, or attaches. `None` if memory is not to be recorded.
    pub fn new(config: &mut SamplingConfig, launcher: &mut Launcher) -> Result<Option<Self>, Error> {
        let Some(heap) = config.heap else { return Ok(None) };
        let arch = Arch::HOST.ok_or(Error::Architecture)?;
        let access = perf_access::check_allowed();
        let mut sources = Sources::new(arch, config, heap);
        match &config.target.scope {
            Scope::Command => {
                let has_faults = config.engine != EngineChoice::Ptrace && access.is_ok();
                if config.engine == EngineChoice::Perf {
                    access.map_err(TargetError::Refused)?;
                }
                let installation = Installation::new(heap.interval, config.clock, !has_faults)?;
                installation.set_variables(launcher);
                let pid = launcher.fork_ahead(&config.target.command)?;
                if has_faults {
                    sources.faults = Some(FaultEvents::for_command(arch, config, pid)?);
                }
                sources.installation = Some(installation);
                sources.command_pid = Some(pid);
            }
            Scope::Running(running) if config.engine != EngineChoice::Ptrace => {
                access.map_err(TargetError::Refused)?;
                let running = running.checked()?;
                sources.faults = Some(FaultEvents::attach(arch, config, &running)?);
                sources.opening = faults::present_state(&running)?;
                config.target.scope = Scope::Running(running);
            }
            Scope::Running(_) => {
                return Err(
                    io::Error::other("the memory of a running process is seen only by perf events").into()
                );
            }
            Scope::System(_) => {
                return Err(
                    io::Error::other("memory is recorded for a command or for chosen processes").into()
                );
            }
        }
        Ok(Some(Self { sources }))
    }

    /// Whether no CPU engine is wanted.
    pub fn runs_alone(&self) -> bool {
        !self.sources.heap.samples_cpu
    }

    /// Stands in for the start of a CPU engine.
    pub fn start_alone(&self, config: &SamplingConfig, launcher: &Launcher) -> Result<Started, Error> {
        let mut child = None;
        if config.target.scope == Scope::Command {
            child = Some(launcher.fork(&config.target.command)?.release()?);
        }
        let first_figure = if child.is_some() { Figure::AllocatedBytes } else { Figure::ResidentBytes };
        Ok(Started {
            engine: Box::new(Idle),
            child,
            opening: Vec::new(),
            setup: Setup::new(self.sources.arch, vec![first_figure.event()]),
            descriptions: Vec::new(),
            source: Source::Heap,
            rate: Rate::Frequency(0),
            kernel_frames: false,
            notices: Vec::new(),
        })
    }

    /// Starts the threads, and returns an engine that drives both them and `cpu`.
    pub fn run_beside(
        self,
        cpu: Box<dyn Engine>,
        setup: &Setup,
        locator: Locator,
    ) -> io::Result<Box<dyn Engine>> {
        let (orders, queue) = mpsc::channel();
        let (samples, jit_logs) = (Arc::new(AtomicU64::new(0)), setup.jit_logs.clone());
        let counted = samples.clone();
        let collect = move || collector::run(self.sources, jit_logs, locator, &queue, &counted);
        let thread = Some(crate::thread("heap").spawn(collect)?);
        Ok(Box::new(HeapEngine { cpu, orders, samples, thread }))
    }
}

struct HeapEngine {
    cpu: Box<dyn Engine>,
    orders: Sender<Order>,
    samples: Arc<AtomicU64>,
    thread: Option<JoinHandle<()>>,
}

impl HeapEngine {
    /// Sends an order, and returns where its answer will come.
    fn order<T>(&self, order: impl FnOnce(Sender<T>) -> Order) -> Receiver<T> {
        let (reply, answer) = mpsc::channel();
        self.orders.send(order(reply)).ok();
        answer
    }
}

impl Engine for HeapEngine {
    fn wait(&mut self, signals: BorrowedFd<'_>) -> bool {
        self.cpu.wait(signals)
    }

    fn drain(&mut self, sink: &mut dyn RecordSink, child: Option<&mut Child>) {
        self.cpu.drain(sink, child);
    }

    fn catch_up(&mut self, sink: &mut dyn RecordSink) -> bool {
        self.cpu.catch_up(sink)
    }

    fn pause(&mut self, sink: &mut dyn RecordSink) {
        self.cpu.pause(sink);
        self.order(|reply| Order::SetPaused(true, reply)).recv().ok();
    }

    fn resume(&mut self, sink: &mut dyn RecordSink) {
        self.order(|reply| Order::SetPaused(false, reply)).recv().ok();
        self.cpu.resume(sink);
    }

    fn stop(&mut self, sink: &mut dyn RecordSink) -> Option<Tracing> {
        let tracing = self.cpu.stop(sink);
        self.order(Order::Stop).recv().ok();
        tracing
    }

    fn contending_threads(&self) -> u64 {
        self.cpu.contending_threads()
    }

    fn losses(&self) -> Losses {
        self.cpu.losses()
    }

    fn measure(&mut self, sink: &mut dyn RecordSink, ends_profile: bool) {
        self.cpu.measure(sink, ends_profile);
    }

    fn processes(&self) -> Vec<u32> {
        let mut pids = self.order(Order::ListProcesses).recv().unwrap_or_default();
        pids.extend(self.cpu.processes());
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    fn end_own_segment(&mut self, run: &Run, ends_profile: bool) -> Option<Receiver<Profile>> {
        Some(self.order(|reply| Order::EndSegment { run: run.clone().into(), ends_profile, reply }))
    }

    fn own_samples(&self) -> u64 {
        self.samples.load(Ordering::Relaxed)
    }
}

impl Drop for HeapEngine {
    /// Waits for the collector, which removes its temporary folder.
    fn drop(&mut self) {
        self.orders.send(Order::Quit).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// Takes no samples, and only watches the command.
struct Idle;

impl Engine for Idle {
    fn wait(&mut self, signals: BorrowedFd<'_>) -> bool {
        poll(&mut [PollFd::new(signals, PollFlags::POLLIN)], IDLE_WAIT_MS) != Ok(0)
    }

    fn drain(&mut self, _: &mut dyn RecordSink, child: Option<&mut Child>) {
        if let Some(child) = child {
            child.poll();
        }
    }

    fn pause(&mut self, _: &mut dyn RecordSink) {}

    fn resume(&mut self, _: &mut dyn RecordSink) {}

    fn stop(&mut self, _: &mut dyn RecordSink) -> Option<Tracing> {
        None
    }

    fn contending_threads(&self) -> u64 {
        0
    }

    fn losses(&self) -> Losses {
        Losses::default()
    }

    fn measure(&mut self, _: &mut dyn RecordSink, _: bool) {}

    fn processes(&self) -> Vec<u32> {
        Vec::new()
    }
}
