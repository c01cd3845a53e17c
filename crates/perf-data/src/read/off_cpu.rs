//! The waits in a recording made with `hiperf record --offcpu` or `simpleperf record --trace-offcpu`.
//!
//! Both take a `sched:sched_switch` sample whenever a thread leaves its CPU, and leave it to the reader to work
//! out for how long. simpleperf also records when the thread gets a CPU again. hiperf does not, so there the
//! thread's next sample has to stand for that.

use super::warning::PerfDataWarning;
use crate::features::Features;
use crate::format::Cursor;
use calor_perf_event::{PerfRecord, Switch};
use calor_profile::{Event, OFF_CPU, Profile, Sample, Unit};
use rustc_hash::{FxHashMap, FxHashSet};

/// The feature by which hiperf marks such a recording.
const HIPERF_CPU_OFF: u8 = 195;

/// What the records say about when threads were running.
#[derive(Default)]
pub(super) struct OffCpu {
    /// By thread id, the moments at which it got a CPU or exited.
    running_at: FxHashMap<u32, Vec<u64>>,
    exited: FxHashSet<u32>,
    has_switch_records: bool,
}

impl OffCpu {
    /// `None` unless the file says that it is such a recording.
    pub fn of(features: &Features) -> Option<Self> {
        let is_simpleperfs = features.meta().get("trace_offcpu").is_some_and(|value| value == "true");
        (is_simpleperfs || features.get(HIPERF_CPU_OFF).is_some()).then(Self::default)
    }

    /// Takes note of a record other than a sample. `bytes` is the record as it is stored.
    pub fn observe(&mut self, record: &PerfRecord<'_>, bytes: &[u8]) {
        match *record {
            PerfRecord::Switch { task, time, kind: Switch::In } => {
                self.running_at.entry(task.tid).or_default().push(time);
                self.has_switch_records = true;
            }
            PerfRecord::Exit(task) => {
                // The time follows the header and four ids.
                let Some(time) = bytes.get(24..).and_then(|rest| Cursor(rest).u64()) else { return };
                self.running_at.entry(task.tid).or_default().push(time);
                self.exited.insert(task.tid);
            }
            _ => {}
        }
    }

    /// Adds the event `off-cpu`, with a sample for each switch that weighs as long as the thread was away. The
    /// profile must have each of its samples, and the time of its run.
    pub fn add_waits(mut self, profile: &mut Profile) {
        let is_switch = |event: &Event| event.name.starts_with("sched:sched_switch");
        let Some((switches, _)) = profile.events.iter().find(|(_, event)| is_switch(event)) else { return };
        for sample in &profile.samples {
            self.running_at.entry(profile.threads[sample.thread].tid).or_default().push(sample.time);
        }
        for times in self.running_at.values_mut() {
            times.sort_unstable();
        }

        let event = profile.events.intern(Event::new(OFF_CPU, Unit::Nanoseconds));
        let end_of_run = profile.run.start_ns + profile.run.duration_ns;
        let mut waits = Vec::new();
        for sample in profile.samples.iter().filter(|sample| sample.event == switches) {
            let tid = profile.threads[sample.thread].tid;
            let times = &self.running_at[&tid];
            let end = match times.get(times.partition_point(|&time| time <= sample.time)) {
                // The idle tasks of all CPUs have the id 0, and are not waiting for anything.
                _ if tid == 0 => continue,
                Some(&time) => time,
                // A thread leaves its CPU once more after it has exited.
                None if self.exited.contains(&tid) => continue,
                None => end_of_run,
            };
            // A sample's time is in whole microseconds.
            waits.push(Sample {
                event,
                weight: (end - end % 1000).saturating_sub(sample.time),
                fields: None,
                ..*sample
            });
        }
        if !waits.is_empty() && !self.has_switch_records {
            profile.account.note(PerfDataWarning::NoSwitchRecords);
        }
        profile.samples.extend(waits);
        profile.samples.sort_by_key(|sample| sample.time);
    }
}
