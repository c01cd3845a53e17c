//! The engine's thread: it reads all rings in the order of time, and obeys the session.

mod processes;

use super::agents::{Arrival, Mailbox};
use super::dispatch::Dispatcher;
use super::faults::{FaultEvents, Stream};
use super::installation::Installation;
use super::process::Coverage;
use super::report::{Figure, Report, SampleId};
use super::segment::{self, SegmentBuilder};
use crate::HeapConfig;
use crate::engine::RecordSink;
use crate::pipeline::Pipeline;
use crate::system::LiveSystem;
use crate::{Clock, SamplingConfig, writer};
use calor_binary::Locator;
use calor_heap_agent::ring::CAPACITY;
use calor_profile::{Account, Profile, Run};
use calor_resolve::{Exclusions, JitLogs, Record, Resolver, Setup};
use calor_unwind::Arch;
use processes::Processes;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

const MS: u64 = 1_000_000;
/// How often the rings are read: while one fills quickly, while records flow, and while none do.
const PROMPT_INTERVAL: Duration = Duration::from_micros(500);
const BUSY_INTERVAL: Duration = Duration::from_millis(3);
const IDLE_INTERVAL: Duration = Duration::from_millis(10);
/// How long the quicker paces last after their cause.
const LINGER_NS: u64 = 50 * MS;
const NAMING_INTERVAL_NS: u64 = 50 * MS;
/// With a backlog this full, the agents' rings are left to fill. The programs then wait, and no sample is lost.
const MAX_BACKLOG_FULLNESS: f64 = 0.5;

/// What the session asks of the collector. Each is carried out after a round of reading.
pub(super) enum Order {
    SetPaused(bool, Sender<()>),
    Stop(Sender<()>),
    ListProcesses(Sender<Vec<u32>>),
    /// The answer comes from the thread that names the segment.
    EndSegment {
        run: Box<Run>,
        ends_profile: bool,
        reply: Sender<Profile>,
    },
    Quit,
}

/// What there is to read, and how.
pub(super) struct Sources {
    pub arch: Arch,
    pub installation: Option<Installation>,
    pub faults: Option<FaultEvents>,
    pub command_pid: Option<u32>,
    /// The names and mappings of the processes of an attach.
    pub opening: Vec<Record<'static>>,
    pub heap: HeapConfig,
    clock: Clock,
    excluded: Exclusions,
    follows_children: bool,
    starts_paused: bool,
}

impl Sources {
    /// None yet.
    pub fn new(arch: Arch, config: &SamplingConfig, heap: HeapConfig) -> Self {
        Self {
            arch,
            installation: None,
            faults: None,
            command_pid: None,
            opening: Vec::new(),
            heap,
            clock: config.clock,
            excluded: config.excluded.clone(),
            follows_children: config.target.inherit,
            starts_paused: config.starts_paused,
        }
    }
}

/// Where the next record is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    Faults(usize),
    Arrivals,
    /// The ring with this number.
    Agent(u64),
}

struct Collector {
    clock: Clock,
    installation: Option<Installation>,
    mailbox: Mailbox,
    arrivals: VecDeque<Arrival>,
    faults: Option<FaultEvents>,
    processes: Processes<Pipeline>,
    has_stopped: bool,
    /// Until when the rings are read promptly, and when a record was last read.
    prompt_until: u64,
    last_record: u64,
}

/// Collects until it is told to quit. `samples` follows the number of stacks that have been taken.
pub(super) fn run(
    sources: Sources,
    jit_logs: Option<JitLogs>,
    locator: Locator,
    orders: &Receiver<Order>,
    samples: &AtomicU64,
) {
    let Sources { arch, clock, installation, faults, command_pid, opening, excluded, .. } = sources;
    let coverage = Coverage { has_hooks: installation.is_some(), has_faults: faults.is_some() };
    let (work, queue) = mpsc::sync_channel(writer::QUEUE);
    let (reports, report_queue) = mpsc::channel();
    let builder = SegmentBuilder::new(coverage, sources.heap.shows_allocators, excluded.clone());
    let setup = Setup {
        kernel_frames: false,
        excluded,
        jit_logs,
        ..Setup::new(arch, vec![Figure::AllocatedBytes.event()])
    };
    let resolver = Resolver::new(setup, Box::new(LiveSystem { locator, is_launched: false }));
    let attached = processes::attached(&opening);
    let started = crate::thread("heap-namer")
        .spawn(move || segment::name_segments(builder, queue, &report_queue))
        .and_then(|_| Pipeline::start(resolver, None, Default::default(), work, opening));
    let pipeline = match started {
        Ok(pipeline) => pipeline,
        Err(cause) => return log::error!(target: "Record", "memory is not recorded: {cause}"),
    };

    let dispatcher = Dispatcher {
        arch,
        sink: pipeline,
        report: Report::default(),
        last_sample: SampleId::default(),
        is_paused: sources.starts_paused || command_pid.is_none(),
        longest_interval: 0,
        last_huge_fault: 0,
    };
    let only_pid = command_pid.filter(|_| !sources.follows_children);
    let mut processes = Processes::new(dispatcher, coverage, only_pid);
    processes.begin_with(command_pid, attached, clock.now());
    let mut collector = Collector {
        clock,
        installation,
        mailbox: Mailbox::default(),
        arrivals: VecDeque::new(),
        faults,
        processes,
        has_stopped: false,
        prompt_until: clock.now() + LINGER_NS,
        last_record: 0,
    };

    let mut last_naming = 0;
    loop {
        let order = orders.recv_timeout(collector.interval());
        if matches!(order, Ok(Order::Quit) | Err(RecvTimeoutError::Disconnected)) {
            break;
        }
        let time = collector.read_round(order.is_ok());
        let pipeline = &collector.processes.dispatcher.sink;
        let taken = pipeline.feedback().samples;
        if time.abs_diff(last_naming) >= NAMING_INTERVAL_NS && samples.swap(taken, Ordering::Relaxed) != taken
        {
            pipeline.name_new_frames();
            last_naming = time;
        }
        match order {
            Ok(Order::SetPaused(is_paused, reply)) => {
                collector.set_paused(is_paused);
                reply.send(()).ok();
            }
            Ok(Order::Stop(reply)) => {
                collector.stop();
                reply.send(()).ok();
            }
            Ok(Order::ListProcesses(reply)) => reply.send(collector.processes.pids()).unwrap_or_default(),
            Ok(Order::EndSegment { run, ends_profile, reply }) => {
                reports.send((collector.processes.report(&run, ends_profile, time), reply)).ok();
                collector.processes.dispatcher.sink.end_segment(*run, Account::default(), time);
            }
            Ok(Order::Quit) | Err(_) => {}
        }
    }
    collector.processes.dispatcher.sink.finish();
}

impl Collector {
    fn interval(&self) -> Duration {
        let time = self.clock.now();
        let has_huge_faults = time < self.processes.dispatcher.last_huge_fault + LINGER_NS;
        if self.has_stopped {
            Duration::MAX
        } else if time < self.prompt_until || has_huge_faults {
            PROMPT_INTERVAL
        } else if time < self.last_record + LINGER_NS {
            BUSY_INTERVAL
        } else {
            IDLE_INTERVAL
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        if self.processes.dispatcher.is_paused == is_paused {
            return;
        }
        if let Some(faults) = &self.faults {
            faults.set_enabled(!is_paused);
        }
        self.processes.set_paused(is_paused);
        // What the processes hold now is what their faults will be added to.
        self.read_round(true);
    }

    /// Lets go of the processes that are still running. What they hold stays known, for the last segment.
    fn stop(&mut self) {
        self.processes.close_agents();
        self.faults = None;
        self.has_stopped = true;
    }

    /// Takes in all that has happened, and returns the time up to which that is so. If `is_thorough`, the status of
    /// every process is read.
    fn read_round(&mut self, is_thorough: bool) -> u64 {
        if self.has_stopped {
            return self.clock.now();
        }
        // In this order, a status is never newer than the records that are taken in before it, and each ring that
        // has an entry up to `until` has arrived.
        let status_time = self.clock.now();
        let statuses = self.processes.read_statuses(status_time, is_thorough);
        let until = self.clock.now();
        if let Some(installation) = &self.installation {
            for mut arrival in self.mailbox.receive(&installation.listener) {
                if self.processes.admit(&mut arrival) {
                    self.arrivals.push_back(arrival);
                }
            }
        }
        self.merge(until, is_thorough);
        self.processes.apply_statuses(statuses, status_time);
        until
    }

    /// Takes in the records of all queues up to `until`, oldest first.
    fn merge(&mut self, until: u64, is_thorough: bool) {
        let (mut queues, mut fullest) = (vec![Queue::Arrivals], 0.0f64);
        let mut fault_heads = Vec::new();
        for (index, ring) in self.faults.iter_mut().flat_map(|faults| &mut faults.rings).enumerate() {
            fault_heads.push(ring.ring.refresh());
            queues.push(Queue::Faults(index));
            if ring.stream != Stream::HugePageStacks {
                fullest = fullest.max(ring.ring.fullness());
            }
        }
        let agent_heads: Vec<_> =
            self.processes.agents.iter().map(|(&number, it)| (number, it.ring.head())).collect();
        for (&(number, head), agent) in agent_heads.iter().zip(self.processes.agents.values()) {
            queues.push(Queue::Agent(number));
            fullest = fullest.max(head.wrapping_sub(agent.ring.tail()) as f64 / CAPACITY as f64);
        }
        if fullest > 0.25 {
            self.prompt_until = until + LINGER_NS;
        }

        let mut due: BinaryHeap<_> =
            queues.into_iter().filter_map(|it| self.next_due(it, until, is_thorough)).collect();
        while let Some(Reverse((time, queue))) = due.pop() {
            self.take(queue, time);
            self.last_record = until;
            due.extend(self.next_due(queue, until, is_thorough));
        }

        for (ring, head) in self.faults.iter_mut().flat_map(|faults| &mut faults.rings).zip(fault_heads) {
            ring.seen_head = head;
        }
        for (number, head) in agent_heads {
            if let Some(agent) = self.processes.agents.get_mut(&number) {
                agent.seen_head = head;
            }
        }
    }

    /// A record that was there a round ago is due whatever its time. In a time namespace, its clock is not Calor's.
    fn next_due(&mut self, queue: Queue, until: u64, is_thorough: bool) -> Option<Reverse<(u64, Queue)>> {
        let (time, is_old) = match queue {
            Queue::Faults(index) => {
                let ring = &mut self.faults.as_mut()?.rings[index];
                (ring.layout.time(ring.ring.peek()?).unwrap_or(0), ring.ring.position() < ring.seen_head)
            }
            Queue::Arrivals => {
                let time = self.arrivals.front()?.message.time;
                (time, time > until + LINGER_NS)
            }
            Queue::Agent(number) => {
                if !is_thorough && self.processes.dispatcher.sink.feedback().fullness > MAX_BACKLOG_FULLNESS {
                    return None;
                }
                let agent = self.processes.agents.get(&number)?;
                let entry = agent.ring.peek(false)?;
                // The head may have gone back since then, so its position alone proves nothing.
                (entry.time, entry.end <= agent.seen_head && entry.time > until + LINGER_NS)
            }
        };
        (time <= until || is_old).then_some(Reverse((time, queue)))
    }

    fn take(&mut self, queue: Queue, time: u64) {
        match queue {
            Queue::Faults(index) => {
                let Some(ring) = self.faults.as_mut().map(|faults| &mut faults.rings[index]) else { return };
                if let Some(Ok(record)) = ring.ring.peek().map(|bytes| ring.layout.decode(bytes)) {
                    self.processes.take_perf_record(ring.stream, record, time);
                }
                ring.ring.advance();
            }
            Queue::Arrivals => {
                if let Some(arrival) = self.arrivals.pop_front() {
                    self.processes.take_message(arrival.pid, arrival.message);
                }
            }
            Queue::Agent(number) => self.processes.take_entry(number),
        }
    }
}
