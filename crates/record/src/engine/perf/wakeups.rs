//! Reads who woke whom from the hits of the tracepoint `sched:sched_waking`.
//!
//! The kernel gives a hit to the events of the thread that is running, and again to those of the thread that is woken.
//! So a hit may come twice, and may be of a thread that is not recorded.

use calor_perf_event::{PerfSample, Task};
use calor_profile::Declaration;
use std::collections::HashMap;
use std::ops::Range;

/// The bits of `common_flags` for a hardware interrupt, a softirq and an NMI.
const IN_INTERRUPT: u32 = 0x08 | 0x10 | 0x40;
/// The inode of the pid namespace that the kernel starts with.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// Whether Calor is in a pid namespace. A tracepoint's fields have the ids from outside it.
pub(super) fn has_other_ids() -> bool {
    std::fs::read_link("/proc/self/ns/pid").is_ok_and(|link| link.as_os_str() != FIRST_PID_NAMESPACE)
}

/// Where the fields of a hit lie. All tracepoints have the first three in one place.
#[derive(Clone)]
pub(super) struct HitFormat {
    tracepoint: Range<usize>,
    flags: Range<usize>,
    running: Range<usize>,
    woken: Range<usize>,
    /// The number of `sched_waking`.
    waking: u64,
}

impl HitFormat {
    /// `format` is the file of that name of `sched_waking`, whose number is `waking`.
    pub fn parse(format: &str, waking: u64) -> Option<Self> {
        let place = |name| {
            let field = format.lines().filter_map(Declaration::parse).find(|field| field.name == name)?;
            (field.size <= 4).then_some(field.offset..field.offset + field.size)
        };
        Some(Self {
            tracepoint: place("common_type")?,
            flags: place("common_flags")?,
            running: place("common_pid")?,
            woken: place("pid")?,
            waking,
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Wakeup {
    /// The id of the thread that is woken.
    pub tid: u32,
    /// Whether an interrupt did it. The sample is then of a thread that only happened to be running.
    pub is_by_interrupt: bool,
}

pub(super) struct WakeupReader {
    format: HitFormat,
    /// `None` outside a pid namespace.
    ids: Option<ThreadIds>,
}

/// The ids of threads outside the namespace, and inside.
#[derive(Default)]
struct ThreadIds {
    inner: HashMap<u32, u32>,
    outer: HashMap<u32, u32>,
}

impl WakeupReader {
    pub fn new(format: HitFormat, has_other_ids: bool) -> Self {
        Self { format, ids: has_other_ids.then(ThreadIds::default) }
    }

    /// Takes in a hit of either event.
    pub fn read(&mut self, sample: &PerfSample<'_>) -> Option<Wakeup> {
        let field = |place: &Range<usize>| {
            let bytes = sample.fields.get(place.clone())?;
            Some(bytes.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte)))
        };
        if u64::from(field(&self.format.tracepoint)?) != self.format.waking {
            if let Some(ids) = &mut self.ids {
                let outer = field(&self.format.running)?;
                ids.inner.insert(outer, sample.task.tid);
                ids.outer.insert(sample.task.tid, outer);
            }
            return None;
        }
        let woken = field(&self.format.woken)?;
        Some(Wakeup {
            tid: self.ids.as_ref().map_or(Some(woken), |ids| ids.inner.get(&woken).copied())?,
            is_by_interrupt: field(&self.format.flags)? & IN_INTERRUPT != 0,
        })
    }

    /// Forgets a thread that has ended.
    pub fn forget(&mut self, task: Task) {
        if let Some(ids) = &mut self.ids
            && let Some(outer) = ids.outer.remove(&task.tid)
        {
            ids.inner.remove(&outer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: &str = "name: sched_waking\nID: 358\nformat:
        field:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
        field:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;
        field:int common_pid;\toffset:4;\tsize:4;\tsigned:1;
        field:pid_t pid;\toffset:8;\tsize:4;\tsigned:1;";

    fn hit(tracepoint: u16, flags: u8, running: u32, woken: u32) -> PerfSample<'static> {
        let fields =
            [&tracepoint.to_le_bytes()[..], &[flags, 0], &running.to_le_bytes(), &woken.to_le_bytes()];
        PerfSample { task: Task { pid: 5, tid: 6 }, fields: fields.concat().into(), ..PerfSample::default() }
    }

    #[test]
    fn a_thread_that_an_interrupt_found_running_is_not_the_waker() {
        let mut reader = WakeupReader::new(HitFormat::parse(FORMAT, 358).unwrap(), false);
        for (flags, is_by_interrupt) in [(0x01, false), (0x85, false), (0x09, true), (0x11, true)] {
            assert_eq!(
                reader.read(&hit(358, flags, 6, 70_000)),
                Some(Wakeup { tid: 70_000, is_by_interrupt })
            );
        }
    }

    #[test]
    fn in_a_pid_namespace_a_thread_is_known_once_it_has_switched() {
        let mut reader = WakeupReader::new(HitFormat::parse(FORMAT, 358).unwrap(), true);
        assert_eq!(reader.read(&hit(358, 1, 9001, 6)), None);
        assert_eq!(reader.read(&hit(355, 1, 9000, 0)), None);
        assert_eq!(reader.read(&hit(358, 1, 9001, 9000)), Some(Wakeup { tid: 6, is_by_interrupt: false }));
        reader.forget(Task { pid: 5, tid: 6 });
        assert_eq!(reader.read(&hit(358, 1, 9001, 9000)), None);
    }
}
