//! Has a BPF program copy what the kernel's copy of the stack leaves out, so that no thread needs to be traced.
//!
//! The program runs in the sample's own interrupt, and copies by *recipes*: one for each deep thread, and one for each
//! Python process. A sample with such a copy goes to the resolver twice: as it is, and as a stop that held no one up.

mod copies;
mod program;
mod ring_sets;
mod stacks;

use super::events::Events;
use super::stop_rate::StopRate;
use crate::Clock;
use crate::engine::memory::{MAX_STACK, Mappings};
use crate::engine::sink::RecordSink;
use crate::system::{ThreadMemory, now, read_memory};
use calor_perf_event::Task;
use calor_profile::MAIN_EVENT;
use calor_resolve::{
    MemoryRegion, Record, ShortCopy, Snapshot, StopReaders, Stopping, UnresolvedSample, UserStack,
};
use calor_target::proc;
use calor_unwind::{Arch, StackCopy};
use copies::{Instant, MemoryCopy};
use program::Program;
use ring_sets::{FIRST_PID_NAMESPACE, RingSets};
use stacks::StackRecipe;
use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

/// How far a sample's time may be from that of its copy, if the period is long enough.
const MAX_SLACK_NS: u64 = 100_000;
/// A thread is given up if its copies have served under a quarter of its short samples for this long.
const TRIAL_NS: u64 = 200_000_000;
const MIN_TRIAL_SAMPLES: u64 = 16;
/// A thread's mappings are read at most this often.
const MAPPINGS_INTERVAL_NS: u64 = 50_000_000;
/// Its stack is touched again once it has grown by this much.
const MIN_TOUCHED_BYTES: u64 = 16 << 10;

/// The program, loaded but with nothing to copy yet.
pub(super) struct LoadedProgram(Program);

impl LoadedProgram {
    /// `None` if this user or this kernel cannot have it.
    pub fn load(online: &[u32]) -> Option<Self> {
        let program = Program::load(online.iter().max()? + 1);
        program.inspect_err(|cause| log::info!(target: "Record", "no BPF program: {cause}")).ok().map(Self)
    }

    /// Has it run at each sample. A thread that inherits the events later gets it too.
    pub fn attach(self, events: &Events) -> Option<Self> {
        let mut samplers = events.with_role(|role| role.event() == Some(MAIN_EVENT));
        let result = samplers.try_for_each(|event| event.run_at_each_sample(self.0.as_fd()));
        result
            .inspect_err(|cause| log::info!(target: "Record", "no BPF program: {cause}"))
            .ok()
            .map(|()| self)
    }
}

struct CopiedThread {
    stacks: StackRecipe,
    rate: StopRate,
    /// Whether the resolver has been told of its stops.
    is_announced: bool,
    /// Whether the program has found no state for it at its last copy, as with subinterpreters.
    lacks_python_state: bool,
    trial: Trial,
    mappings: Mappings,
    mappings_read_at: u64,
    /// The pages of its own stack have been touched from here upwards.
    touched_from: u64,
}

/// How well a thread's recipes have served since `began`, in samples.
#[derive(Default)]
struct Trial {
    began: u64,
    short: u64,
    copied: u64,
    still_short: u64,
}

impl Trial {
    fn has_failed(&mut self, time: u64) -> bool {
        if time < self.began + TRIAL_NS || self.short < MIN_TRIAL_SAMPLES {
            return false;
        }
        let Self { short, copied, still_short, .. } =
            std::mem::replace(self, Self { began: time, ..Self::default() });
        4 * copied.saturating_sub(still_short) < short
    }
}

pub(super) struct KernelCopier {
    program: Program,
    arch: Arch,
    /// The bytes that the kernel's own copy has.
    kernel_bytes: u64,
    pub period_ns: u64,
    runtimes: StopReaders,
    rings: RingSets,
    threads: HashMap<Task, CopiedThread>,
    pythons: HashSet<u32>,
    given_up: HashSet<Task>,
}

impl KernelCopier {
    pub fn new(
        program: LoadedProgram,
        arch: Arch,
        clock: Clock,
        cpus: Vec<u32>,
        kernel_bytes: u64,
        period_ns: u64,
        runtimes: StopReaders,
    ) -> Self {
        let (threads, pythons, given_up) = Default::default();
        Self {
            program: program.0,
            arch,
            kernel_bytes,
            period_ns,
            runtimes,
            rings: RingSets::new(arch, cpus, clock.id.as_raw()),
            threads,
            pythons,
            given_up,
        }
    }

    pub fn is_in_use(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Whether a thread's stops come from here.
    pub fn has(&self, task: Task) -> bool {
        self.threads.contains_key(&task)
    }

    /// Has what a walk lacked copied from now on. False if that cannot be done here. A thread whose copies fall short
    /// is given up only if it `may_be_traced` instead.
    pub fn serve(&mut self, short: &ShortCopy, may_be_traced: bool) -> bool {
        if self.given_up.contains(&short.task) {
            return false;
        }
        let is_served = self.try_to_serve(short).is_some_and(|is_enough| is_enough || !may_be_traced);
        if !is_served {
            log::debug!(target: "Record", "no copies by BPF after {short:?}");
            self.given_up.insert(short.task);
            self.threads.remove(&short.task);
            self.program.threads.set(short.task.tid, &StackRecipe::default().words(0)).ok();
        }
        is_served
    }

    /// Returns whether the copies will be enough.
    fn try_to_serve(&mut self, short: &ShortCopy) -> Option<bool> {
        let (task, time) = (short.task, now());
        let was_growing = self.rings.is_growing();
        self.rings.make_room_for(0, &self.program);
        let max_bytes = self.rings.max_bytes()?;
        if !self.has(task) {
            is_in_sight(task).then_some(())?;
        }
        let has_runtime = self.add_runtime(task.pid)?;
        let thread = self.threads.entry(task).or_insert_with(|| CopiedThread::new(self.kernel_bytes));
        if short.is_stop {
            thread.trial.still_short += u64::from(thread.rate.samples_per_stop());
        } else {
            thread.trial.short += 1;
        }
        // A runtime's frames hide how deep the walk would have gone.
        let lacked = (!has_runtime).then(|| short.sp.wrapping_add(short.wanted).wrapping_sub(1));
        let is_covered = lacked.map_or(!short.is_stop, |address| thread.stacks.covers(short.sp, address));
        let is_widened = !is_covered && thread.widen(short, lacked, time);
        thread.touch_stack(task, short.sp);
        if is_widened {
            thread.trial = Trial { began: time, ..Trial::default() };
            self.program.threads.set(task.tid, &thread.words()).ok()?;
        }
        let bytes = thread.stacks.bytes_at(short.sp);
        self.rings.make_room_for(bytes, &self.program);
        if was_growing || self.rings.is_growing() {
            // Copies that do not fit the small rings are no fault of the recipe.
            thread.trial = Trial { began: time, ..Trial::default() };
            return Some(true);
        }
        let is_hopeless = bytes >= max_bytes || short.is_stop && thread.lacks_python_state;
        Some(!is_hopeless && !thread.trial.has_failed(time))
    }

    /// Returns whether a process has a runtime with frames outside the stack, or `None` if that has no recipe.
    fn add_runtime(&mut self, pid: u32) -> Option<bool> {
        if self.pythons.contains(&pid) {
            return Some(true);
        }
        match &self.runtimes.of(pid)[..] {
            [] => Some(false),
            [only] => {
                self.program.pythons.set(pid, &only.recipe()?).ok()?;
                self.pythons.insert(pid);
                Some(true)
            }
            _ => None,
        }
    }

    /// Takes in a record on its way to the sink. Returns the stop that is to follow it, if there is one.
    pub fn observe(&mut self, record: &Record<'_>, sink: &mut dyn RecordSink) -> Option<Record<'static>> {
        match *record {
            Record::Sample(ref sample) if usize::from(sample.event) == MAIN_EVENT => {
                return self.stop_at(sample, sink);
            }
            Record::Exit(task) => self.forget(task, task.pid == task.tid),
            Record::Name { task, exec: true, .. } => self.forget(task, true),
            _ => {}
        }
        None
    }

    /// Drops a thread's recipe, and with `is_process` that of its program.
    fn forget(&mut self, task: Task, is_process: bool) {
        if self.threads.remove(&task).is_some() | self.given_up.remove(&task) {
            self.program.threads.remove(task.tid);
        }
        if is_process && self.pythons.remove(&task.pid) {
            self.program.pythons.remove(task.pid);
        }
    }

    /// The stop that stands for a sample, if the program has copied more for it.
    fn stop_at(
        &mut self,
        sample: &UnresolvedSample<'_>,
        sink: &mut dyn RecordSink,
    ) -> Option<Record<'static>> {
        let UserStack::Snapshot(snapshot) = &sample.user else { return None };
        let (task, sp) = (sample.task, snapshot.registers.get(self.arch.sp())?);
        let instant =
            Instant { cpu: sample.cpu, tid: task.tid, time: sample.time, sp, pc: snapshot.registers.pc };
        let slack_ns = MAX_SLACK_NS.min(self.period_ns / 4);
        let MemoryCopy { header, regions } = self.rings.take(instant, slack_ns)?;
        if self.given_up.contains(&task) {
            return None;
        }

        let thread = self.threads.entry(task).or_insert_with(|| CopiedThread::new(self.kernel_bytes));
        if !std::mem::replace(&mut thread.is_announced, true) {
            sink.push(Record::Stopping { task, state: Stopping::On });
        }
        thread.trial.copied += u64::from(header.one_in);
        thread.rate.has_runtime = self.pythons.contains(&task.pid);
        thread.lacks_python_state = thread.rate.has_runtime && header.python_state == 0;
        let before = thread.rate.samples_per_stop();
        thread.rate.add_stop(header.took_ns, self.period_ns);
        if thread.rate.samples_per_stop() > before {
            // Large copies overflow their ring until they have become rare enough, which is no fault of the recipe.
            thread.trial = Trial { began: now(), ..Trial::default() };
        }
        if thread.rate.samples_per_stop() != before {
            self.program.threads.set(task.tid, &thread.words()).ok();
        }

        let mut snapshot = with_regions(snapshot, sp, regions);
        if header.python_state != 0 {
            let stack = StackCopy { start: sp, bytes: &snapshot.stack };
            for reader in self.runtimes.of(task.pid) {
                reader.adopt(task, header.python_state, stack, &ThreadMemory(task), &mut snapshot.others);
            }
        }
        let (user, kernel) = (UserStack::Snapshot(snapshot), sample.kernel.clone());
        let sample =
            UnresolvedSample { task, time: sample.time, cpu: sample.cpu, kernel, user, ..Default::default() };
        Some(Record::Stop { sample, samples_per_stop: header.one_in, held_thread: false })
    }
}

impl CopiedThread {
    fn new(kernel_bytes: u64) -> Self {
        Self {
            stacks: StackRecipe::new(kernel_bytes),
            rate: StopRate::in_interrupt(),
            is_announced: false,
            lacks_python_state: false,
            trial: Trial { began: now(), ..Trial::default() },
            mappings: Mappings::default(),
            mappings_read_at: 0,
            touched_from: u64::MAX,
        }
    }

    fn words(&self) -> [u64; 7] {
        self.stacks.words(self.rate.samples_per_stop())
    }

    /// Maps the kernel's page of zeros wherever the stack has never been written. Each such page would cost the program a
    /// fault at each copy, which takes ten times as long as copying it.
    fn touch_stack(&mut self, task: Task, sp: u64) {
        if let Some(end) = self.stacks.end_of_home(sp).map(|end| end.min(self.touched_from))
            && sp + MIN_TOUCHED_BYTES < end
        {
            read_memory(task, sp, &mut vec![0; MAX_STACK.min((end - sp) as usize)]);
            self.touched_from = sp;
        }
    }

    /// Has `lacked` copied too, or else all of the thread's stack. Returns whether that has changed the recipe.
    fn widen(&mut self, short: &ShortCopy, lacked: Option<u64>, time: u64) -> bool {
        let ShortCopy { task, sp, has_crossed, .. } = *short;
        let is_known = |address| self.mappings.area_of(address).is_some();
        if !(is_known(sp) && lacked.is_none_or(is_known))
            && time > self.mappings_read_at + MAPPINGS_INTERVAL_NS
        {
            (self.mappings, self.mappings_read_at) = (Mappings(proc::areas(task).unwrap_or_default()), time);
        }
        let before = self.stacks;
        match lacked {
            Some(address) if has_crossed && self.mappings.stack_around(address).is_none() => {}
            Some(address) => self.stacks.cover(sp, address, &self.mappings),
            None => _ = self.stacks.settle_at(sp, &self.mappings),
        }
        self.stacks != before
    }
}

/// A sample's snapshot, with regions that were copied at the same instant.
fn with_regions(snapshot: &Snapshot<'_>, sp: u64, mut others: Vec<MemoryRegion>) -> Snapshot<'static> {
    let mut stack = Vec::new();
    if let Some(first) = others.first_mut()
        && sp.wrapping_sub(first.start) < first.bytes.len() as u64
    {
        stack = first.bytes.split_off((sp - first.start) as usize);
    }
    if stack.len() < snapshot.stack.len() {
        stack = snapshot.stack.to_vec();
    }
    Snapshot {
        others,
        frame_chain: snapshot.frame_chain.clone(),
        ..Snapshot::new((*snapshot.registers).clone(), stack)
    }
}

/// Whether the program can tell a thread by the id that Calor has for it.
fn is_in_sight(task: Task) -> bool {
    let namespace = |of: &str| std::fs::metadata(format!("/proc/{of}/ns/pid")).map(|it| it.ino()).ok();
    let own = namespace("self");
    own == Some(FIRST_PID_NAMESPACE) || namespace(&task.pid.to_string()).is_none_or(|its| Some(its) == own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_given_up_only_if_its_copies_keep_falling_short() {
        let has_failed = |short, copied, still_short, time| {
            Trial { began: 0, short, copied, still_short }.has_failed(time)
        };
        assert!(has_failed(200, 0, 0, TRIAL_NS) && has_failed(200, 200, 190, TRIAL_NS));
        assert!(
            !has_failed(200, 200, 20, TRIAL_NS)
                && !has_failed(200, 0, 0, 1)
                && !has_failed(3, 0, 0, TRIAL_NS)
        );
    }
}
