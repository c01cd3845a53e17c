//! A followed process: its program, its code, and the CPU time of threads that were never seen.

use super::libraries::Libraries;
use super::messages::Outbox;
use super::new_code::ReservedForCode;
use super::short_lived::Churn;
use crate::engine::memory::Mappings;
use crate::engine::tracer;
use crate::system::{ThreadMemory, now, own_cpu_ns};
use calor_perf_event::Task;
use calor_resolve::{Record, Usage, UserStack};
use calor_target::proc::{self, Stat};
use calor_unwind::Arch;
use nix::time::ClockId;
use nix::unistd::Pid;
use std::time::{Duration, SystemTime};

/// Reading the mappings in case they have changed may take one part in this many of the time.
const BUDGET_DIVISOR: u64 = 100;

pub(super) struct Process {
    pub parent: u32,
    /// False if only some of its threads were asked for.
    pub is_whole: bool,
    /// A child that shares its memory and is hidden from it, as a sanitizer's tracer is.
    pub own_tracer: Option<u32>,
    /// Whether its threads may be traced for longer than a stop takes.
    pub may_be_held: bool,
    pub thread_churn: Churn,
    pub mappings: Mappings,
    /// Where its code and its stack begin, which changes with the program.
    image: proc::ExecAddresses,
    /// The size of its executable mappings when they were read.
    code_kb: Option<u64>,
    /// That of all its mappings when the other was last checked. It is far quicker to read.
    virtual_bytes: u64,
    next_reading: u64,
    /// Whether one of its threads has had page faults since then.
    has_faulted: bool,
    libraries: Libraries,
    reserved: ReservedForCode,
    /// Its CPU time that has been reported, or was used outside the recording.
    pub reported_cpu_ns: u64,
    /// When its clock was last compared with that, on the samples' clock.
    pub compared_at: u64,
}

impl Process {
    pub fn new(stat: &Stat, is_whole: bool, time: u64) -> Self {
        Self {
            parent: stat.parent,
            is_whole,
            own_tracer: None,
            may_be_held: false,
            thread_churn: Churn::default(),
            mappings: Mappings::default(),
            image: stat.image,
            code_kb: None,
            virtual_bytes: 0,
            next_reading: 0,
            has_faulted: false,
            libraries: Libraries::default(),
            reserved: ReservedForCode::default(),
            reported_cpu_ns: 0,
            compared_at: time,
        }
    }

    /// Takes in the `stat` of one of its threads.
    pub fn take_note(&mut self, stat: &Stat) {
        self.may_be_held = tracer::may_hold(stat);
    }

    /// Returns true, once, if the process has become another program. A thread that is exiting shows no image.
    pub fn has_executed(&mut self, stat: &Stat) -> bool {
        if stat.image == self.image || stat.image.code == 0 {
            return false;
        }
        (self.image, self.mappings, self.code_kb) = (stat.image, Mappings::default(), None);
        (self.thread_churn, self.libraries, self.reserved, self.virtual_bytes) = Default::default();
        true
    }

    /// Whether the mappings that are known have code at `pc` and a stack at `sp`.
    pub fn knows(&self, pc: u64, sp: u64) -> bool {
        self.mappings.area_of(pc).is_some_and(|area| area.executable) && self.mappings.area_of(sp).is_some()
    }

    /// Looks for new code, none of which can run without page faults. Code can also change with no change of its size,
    /// so an unchanged size only puts the reading off.
    pub fn check_code(&mut self, task: Task, stat: &Stat, has_faulted: bool, outbox: &Outbox) {
        self.has_faulted |= has_faulted;
        let mut has_new_size = || {
            std::mem::replace(&mut self.virtual_bytes, stat.virtual_bytes) != stat.virtual_bytes
                && proc::code_kb(task).is_some_and(|size| Some(size) != self.code_kb)
        };
        if self.has_faulted && now() >= self.next_reading || has_faulted && has_new_size() {
            self.read_mappings(task, outbox);
        }
    }

    /// Tells of a library in a stack that has taken another's place, and of a JIT's new code there. The thread must still
    /// stand where it was. True if the mappings had to be read.
    pub fn check_stack(&mut self, task: Task, arch: Arch, stack: &UserStack<'_>, outbox: &Outbox) -> bool {
        let memory = ThreadMemory(task);
        let changed = self.libraries.changed(possible_addresses(arch, stack), &memory);
        let suspects = self.reserved.suspects(possible_addresses(arch, stack));
        if changed.is_empty() && suspects.is_empty() {
            return false;
        }
        self.read_mappings(task, outbox);
        self.reserved.dismiss(suspects);
        // A file that has been rewritten in place has the same line in the mappings.
        for code in self.libraries.code_of(&changed) {
            outbox.record(Record::Map { task, mapping: code.clone(), seen_at: Some(SystemTime::now()) });
        }
        self.libraries.remember(changed, &memory);
        true
    }

    /// Tells of the code that is new.
    pub fn read_mappings(&mut self, task: Task, outbox: &Outbox) {
        let (start, cpu_before_ns, code_kb) = (now(), own_cpu_ns(), proc::code_kb(task));
        let Some(areas) = proc::areas(task).ok().filter(|areas| !areas.is_empty()) else { return };
        for area in proc::code_areas(&areas) {
            if self.mappings.area_of(area.mapping.start) != Some(area) {
                outbox.record(Record::Map {
                    task,
                    mapping: area.mapping.clone(),
                    seen_at: Some(SystemTime::now()),
                });
            }
        }
        self.mappings = Mappings(areas);
        self.libraries.update(&self.mappings, self.image.code);
        self.reserved.update(&self.mappings);
        (self.code_kb, self.virtual_bytes, self.has_faulted) = (code_kb, 0, false);
        self.next_reading = start + (own_cpu_ns() - cpu_before_ns) * BUDGET_DIVISOR;
    }

    /// Reports what the process's clock has beyond the `known_ns` of its threads, which were read after it. That
    /// is the time of threads that began and ended between two looks, and the last moments of the others.
    pub fn report_unseen(&mut self, pid: u32, clock_ns: u64, known_ns: u64, time: u64, outbox: &Outbox) {
        let cpu_ns = clock_ns.saturating_sub(self.reported_cpu_ns + known_ns);
        if cpu_ns > 0 {
            let task = Task { pid, tid: 0 };
            outbox.usage(Usage::Ran { task, from: self.compared_at, to: time, cpu_ns });
            outbox.usage(Usage::Ended { task, unfinished_ns: None });
            self.reported_cpu_ns += cpu_ns;
            self.thread_churn.add_unseen(cpu_ns, time);
        }
        self.compared_at = time;
    }
}

/// All that may be the address of one of a stack's frames.
fn possible_addresses<'a>(arch: Arch, stack: &'a UserStack<'_>) -> impl Iterator<Item = u64> + 'a {
    let (mut known, mut copies) = (Vec::new(), Vec::new());
    match stack {
        UserStack::Snapshot(snapshot) => {
            known.push(snapshot.registers.pc);
            known.extend(arch.link().and_then(|link| snapshot.registers.get(link)));
            copies.push(&*snapshot.stack);
            copies.extend(snapshot.others.iter().map(|region| &region.bytes[..]));
        }
        UserStack::Walked { frames, .. } => known.clone_from(frames),
        UserStack::Unreadable => {}
    }
    let words =
        copies.into_iter().flat_map(|bytes| bytes.as_chunks().0).map(|&word| u64::from_ne_bytes(word));
    known.into_iter().chain(words).map(move |word| arch.code_address(word))
}

/// The CPU time of all the threads that a process has ever had.
pub(super) fn cpu_clock_ns(pid: u32) -> Option<u64> {
    let time = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).ok()?.now().ok()?;
    Some(Duration::from(time).as_nanos() as u64)
}
