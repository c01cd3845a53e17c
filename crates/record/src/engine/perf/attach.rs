//! Attaches to every thread of processes that go on starting and ending threads meanwhile.

use super::events::Events;
use super::plan::RingKind;
use crate::{Error, Running, proc};
use calor_perf_data::to_input;
use calor_perf_event::Task;
use calor_resolve::Record;
use calor_target::Error as TargetError;
use calor_unwind::Arch;
use std::collections::{BTreeSet, HashSet};
use std::io;

/// A process that starts threads without pause is listed again only this often.
const ROUNDS: usize = 8;

/// The events, the records that the resolver needs before any from the rings, and the threads. `open` makes
/// the first thread's events, which take `descriptors`.
pub(super) fn attach(
    arch: Arch,
    running: &Running,
    descriptors: usize,
    open: impl Fn(Task) -> io::Result<Option<Events>>,
) -> Result<(Events, Vec<Record<'static>>, Vec<Task>), Error> {
    let mut events: Option<Events> = None;
    let mut covered = HashSet::new();
    let mut meanwhile = Vec::new();
    for _ in 0..ROUNDS {
        let listed = running.threads();
        calor_target::perf_access::check_descriptors(
            listed.iter().filter(|task| !covered.contains(*task)).count() * descriptors,
        )?;
        let mut added = false;
        for &task in &listed {
            // A thread that has inherited events would be sampled twice.
            if let Some(events) = &mut events {
                take_changes(arch, events, &mut meanwhile, &mut covered);
            }
            if !covered.insert(task) {
                continue;
            }
            added = true;
            let result = match &mut events {
                Some(events) => events.add(task),
                None => match open(task) {
                    Ok(None) => return Err(TargetError::LockedMemory.into()),
                    opened => opened.map(|opened| events = opened),
                },
            };
            match result.as_ref().map_err(io::Error::raw_os_error) {
                Ok(()) | Err(Some(libc::ESRCH)) => {}
                // A thread that is on its way out has no owner any more.
                Err(Some(libc::EACCES | libc::EPERM | libc::ENOENT)) if proc::is_ending(task) => {}
                Err(Some(libc::EACCES | libc::EPERM)) => {
                    return Err(TargetError::Forbidden(task.pid).into());
                }
                Err(_) => result?,
            }
        }
        if !added {
            break;
        }
    }
    let events = events.ok_or(Error::Target(TargetError::NoProcess(
        running.pids.iter().chain(&running.tids).next().copied().unwrap_or(0),
    )))?;
    meanwhile.sort_by_key(|&(time, _)| time);
    let mut records = Vec::new();
    for pid in covered.iter().map(|task| task.pid).collect::<BTreeSet<_>>() {
        let state = present_state(pid);
        if state.is_forbidden {
            return Err(TargetError::Forbidden(pid).into());
        }
        // Of a process's other threads only the first matters, which names it.
        records.extend(state.records.into_iter().filter(|record| {
            !matches!(record, Record::Name { task, .. } if task.tid != pid && !covered.contains(task))
        }));
    }
    records.extend(meanwhile.into_iter().map(|(_, record)| record));
    Ok((events, records, covered.into_iter().collect()))
}

fn take_changes(
    arch: Arch,
    events: &mut Events,
    records: &mut Vec<(u64, Record<'static>)>,
    covered: &mut HashSet<Task>,
) {
    for mapped in events.rings.iter_mut().filter(|mapped| mapped.kind == RingKind::Changes) {
        mapped.ring.refresh();
        while let Some(bytes) = mapped.ring.peek() {
            if let (Ok(time), Ok(record)) = (mapped.layout.time(bytes), mapped.layout.decode(bytes))
                && let Some(record) = to_input(arch, record)
            {
                if let Record::Fork { task, .. } = record {
                    covered.insert(task);
                }
                records.push((time, record.into_owned()));
            }
            mapped.ring.advance();
        }
    }
}

/// The names and mappings that the kernel would have reported had Calor been there from the start.
pub(super) struct PresentState {
    pub records: Vec<Record<'static>>,
    /// Whether this user may not see the mappings.
    pub is_forbidden: bool,
}

pub(super) fn present_state(pid: u32) -> PresentState {
    let threads = proc::threads(pid);
    let name = |&task| Some(Record::Name { task, name: proc::Stat::of_thread(task)?.name, exec: false });
    let mut records: Vec<_> = threads.iter().filter_map(name).collect();
    // The first thread has no mappings if it has ended.
    for &task in &threads {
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
                return PresentState { records, is_forbidden: true };
            }
            _ => {}
        }
    }
    PresentState { records, is_forbidden: false }
}
