//! The perf events that show page faults, and their rings.

use crate::engine::probe;
use crate::{Error, SamplingConfig};
use calor_perf_event::{
    Attributes, Code, DataFields, Modifiers, PerfEvent, PerfRing, Purpose, Rate, Sampling, Start, Subject,
    Task,
};
use calor_resolve::Record;
use calor_target::{Error as TargetError, Running, perf_access, proc};
use calor_unwind::Arch;
use nix::sys::resource::{Resource, getrlimit};
use std::collections::{BTreeSet, HashSet};
use std::io;

/// One fault in this many gives a stack. It is a prime, so that it keeps step with no size of block.
pub(super) const FAULTS_PER_STACK: u64 = 61;
const MAX_RING_BYTES: usize = 2 << 20;
const MIN_RING_BYTES: usize = 64 << 10;
/// What the kernel lets a user lock for each CPU, by default, on top of `ulimit -l`.
const FREE_LOCKED_BYTES: usize = 512 << 10;
/// A process that starts threads without pause is listed again only this often.
const MAX_ATTACH_ROUNDS: usize = 8;

/// What an event tells. Each has a ring of its own on each CPU, so that a flood in one costs the others nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    /// Mappings of code, names, forks and exits.
    Changes,
    /// The address of every fault, without a stack.
    Addresses,
    /// A stack for some of them.
    Stacks,
    /// A stack for as many as fit in a small ring. A huge page is 512 ordinary ones in a single fault, and too few of
    /// those are among the `Stacks`. They are slow enough for this ring, which a flood of ordinary faults just fills.
    HugePageStacks,
}

impl Stream {
    /// The size of its ring, if that of `Stacks` is `largest`.
    fn ring_bytes(self, largest: usize) -> usize {
        match self {
            Self::Changes => (largest / 8).max(32 << 10),
            Self::Addresses => largest / 2,
            Self::Stacks => largest,
            Self::HugePageStacks => (largest / 2).min(128 << 10),
        }
    }
}

pub(super) struct FaultRing {
    pub stream: Stream,
    pub ring: PerfRing,
    pub layout: calor_perf_event::Layout,
    /// The head as of the last round. Records before it are due, whatever their times say.
    pub seen_head: u64,
}

/// An event that is opened for each thread.
struct Plan {
    stream: Stream,
    cpu: u32,
    attributes: Attributes,
}

pub(super) struct FaultEvents {
    pub rings: Vec<FaultRing>,
    plans: Vec<Plan>,
    /// For each thread, one for each plan. The first thread's have the rings.
    threads: Vec<Vec<PerfEvent>>,
}

impl FaultEvents {
    /// For a command that is about to exec.
    pub fn for_command(arch: Arch, config: &SamplingConfig, pid: u32) -> Result<Self, Error> {
        Self::open(arch, config, pid, Start::AtExec)?.ok_or(TargetError::LockedMemory.into())
    }

    /// For running threads. They are not enabled yet.
    ///
    /// A thread that starts meanwhile may both inherit the events and get its own. Its faults then come twice, which
    /// changes nothing, since a page is counted once.
    pub fn attach(arch: Arch, config: &SamplingConfig, running: &Running) -> Result<Self, Error> {
        let (mut events, mut covered) = (None::<Self>, HashSet::new());
        let events_per_thread = 4 * proc::online_cpus()?.len();
        for _ in 0..MAX_ATTACH_ROUNDS {
            let mut threads = running.threads();
            threads.retain(|&task| covered.insert(task));
            if threads.is_empty() {
                break;
            }
            perf_access::check_descriptors(threads.len() * events_per_thread)?;
            for task in threads {
                let result = match &mut events {
                    Some(events) => events.add_thread(task.tid),
                    None => match Self::open(arch, config, task.tid, Start::Now) {
                        Ok(None) => return Err(TargetError::LockedMemory.into()),
                        opened => opened.map(|opened| events = opened),
                    },
                };
                match result.as_ref().map_err(io::Error::raw_os_error) {
                    Ok(()) | Err(Some(libc::ESRCH)) => {}
                    Err(_) if proc::is_ending(task) => {}
                    Err(Some(libc::EACCES | libc::EPERM)) => {
                        return Err(TargetError::Forbidden(task.pid).into());
                    }
                    Err(_) => result?,
                }
            }
        }
        let first = running.pids.iter().chain(&running.tids).next().copied().unwrap_or(0);
        events.ok_or(TargetError::NoProcess(first).into())
    }

    /// Opens the first thread's events with the largest rings that fit. `None` if none do.
    fn open(arch: Arch, config: &SamplingConfig, tid: u32, start: Start) -> io::Result<Option<Self>> {
        let cpus = proc::online_cpus()?;
        let faults = fault_attributes(config);
        let mut largest = wanted_ring_bytes(config, cpus.len());
        while largest >= MIN_RING_BYTES {
            let plans = plans(arch, config, faults, &cpus, largest, start);
            let events = open_events(&plans, tid)?;
            let map = |(plan, event): (&Plan, &PerfEvent)| {
                let ring = PerfRing::map(event, plan.stream.ring_bytes(largest))?;
                Ok(FaultRing { stream: plan.stream, ring, layout: event.layout(), seen_head: 0 })
            };
            match plans.iter().zip(&events).map(map).collect::<io::Result<_>>() {
                Ok(rings) => return Ok(Some(Self { rings, plans, threads: vec![events] })),
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    largest /= 2
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(None)
    }

    fn add_thread(&mut self, tid: u32) -> io::Result<()> {
        let events = open_events(&self.plans, tid)?;
        for (event, owner) in events.iter().zip(&self.threads[0]) {
            event.share_ring_of(owner)?;
        }
        self.threads.push(events);
        Ok(())
    }

    /// Starts or stops the faults. The records of changes never stop.
    pub fn set_enabled(&self, is_enabled: bool) {
        // A fork in the middle of a change may inherit the old state, so it is made twice.
        for _ in 0..2 {
            for (event, plan) in self.threads.iter().flat_map(|events| events.iter().zip(&self.plans)) {
                if plan.stream != Stream::Changes {
                    if is_enabled { event.enable() } else { event.disable() }.ok();
                }
            }
        }
    }
}

fn open_events(plans: &[Plan], tid: u32) -> io::Result<Vec<PerfEvent>> {
    plans
        .iter()
        .map(|plan| PerfEvent::open(&plan.attributes, Subject::Thread(tid), Some(plan.cpu), None))
        .collect()
}

/// The rings of a CPU together take less than twice this. A CPU engine starts later, and is left its half.
fn wanted_ring_bytes(config: &SamplingConfig, cpus: usize) -> usize {
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft);
    if nix::unistd::geteuid().is_root() && cpus <= 32 {
        return MAX_RING_BYTES;
    }
    let allowance = FREE_LOCKED_BYTES.saturating_add(limit as usize / cpus);
    let share = if config.heap.is_some_and(|heap| heap.samples_cpu) { allowance / 4 } else { allowance / 2 };
    1 << share.min(MAX_RING_BYTES).ilog2()
}

/// The fullest form of the event that this kernel gives this user.
///
/// The kernel counts a minor fault once it has been handled, so the size of the new page is known, from Linux 5.11
/// on. Root also sees the faults that the kernel takes for the program, as when `read` fills a fresh buffer.
fn fault_attributes(config: &SamplingConfig) -> Attributes {
    let plain = Attributes {
        code: Code::MINOR_FAULTS,
        purpose: Purpose::Samples(sampling(1, 0, 0)),
        data_fields: DataFields::Address,
        features: probe::features(),
        inherit: perf_access::inheritance(&config.target).0,
        clock: config.clock.id.as_raw(),
        ..perf_access::plain()
    };
    let opens = |attributes: &Attributes| PerfEvent::open(attributes, Subject::Thread(0), None, None).is_ok();
    let sized = Some(Attributes { data_fields: DataFields::AddressAndPageSize, ..plain }).filter(opens);
    let best = sized.unwrap_or(plain);
    Some(Attributes { modifiers: Modifiers::default(), ..best }).filter(opens).unwrap_or(best)
}

fn sampling(period: u64, registers: u64, stack_bytes: u32) -> Sampling {
    let rate = Rate::Period(period);
    Sampling {
        rate,
        kernel_chain: false,
        user_chain: false,
        registers,
        stack_bytes,
        fields: false,
        branches: 0,
    }
}

fn plans(
    arch: Arch,
    config: &SamplingConfig,
    faults: Attributes,
    cpus: &[u32],
    largest_ring: usize,
    start: Start,
) -> Vec<Plan> {
    let stack_bytes = (largest_ring / 64).clamp(8 << 10, 32 << 10) as u32;
    let fault_start = if start == Start::AtExec && !config.starts_paused { start } else { Start::Later };
    let faults = Attributes { start: fault_start, ..faults };
    let with_stack = |period, bytes| Attributes {
        purpose: Purpose::Samples(sampling(period, arch.perf_mask(), bytes)),
        ..faults
    };
    let mut streams = vec![
        (Stream::Changes, Attributes { start, ..faults }.dummy(Purpose::Changes)),
        (Stream::Addresses, faults),
        (Stream::Stacks, with_stack(FAULTS_PER_STACK, stack_bytes)),
    ];
    if faults.data_fields == DataFields::AddressAndPageSize {
        streams.push((Stream::HugePageStacks, with_stack(1, stack_bytes.min(16 << 10))));
    }
    let mut plans = Vec::new();
    for (stream, attributes) in streams {
        // The rings are read on a timer, and a wake-up would only cost the program an interrupt.
        let attributes = Attributes { wake_at_bytes: stream.ring_bytes(largest_ring) as u32, ..attributes };
        plans.extend(cpus.iter().map(|&cpu| Plan { stream, cpu, attributes }));
    }
    plans
}

/// The names and mappings that the kernel would have reported had Calor been there from the start.
pub(super) fn present_state(running: &Running) -> Result<Vec<Record<'static>>, Error> {
    let mut records = Vec::new();
    for pid in running.threads().iter().map(|task| task.pid).collect::<BTreeSet<_>>() {
        let threads = proc::threads(pid);
        let name =
            |&task: &Task| Some(Record::Name { task, name: proc::Stat::of_thread(task)?.name, exec: false });
        records.extend(threads.iter().filter_map(name));
        // The first thread has no mappings if it has ended.
        for task in threads {
            match proc::areas(task) {
                Ok(areas) if !areas.is_empty() => {
                    let code = proc::code_areas(&areas);
                    records.extend(code.map(|area| Record::Map {
                        task,
                        mapping: area.mapping.clone(),
                        seen_at: None,
                    }));
                    break;
                }
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(TargetError::Forbidden(pid).into());
                }
                _ => {}
            }
        }
    }
    Ok(records)
}
