//! Shows each of the kernel's records to the parts of the engine that follow them, on its way to the sink.

use super::bpf::KernelCopier;
use super::events::Events;
use super::followed::Followed;
use super::new_stacks::NewStacks;
use super::occupancy::Occupancy;
use super::plan::RingKind;
use super::wakeups::WakeupReader;
use crate::engine::sink::{ProcessEvent, RecordSink};
use crate::engine::waits::Waits;
use crate::scheduling::CpuAffinity;
use calor_perf_data::{sample_to_input, to_input};
use calor_perf_event::{PerfRecord, PerfSample};
use calor_resolve::Record;
use calor_unwind::Arch;
use std::time::SystemTime;

pub(super) struct Dispatcher {
    pub arch: Arch,
    pub followed: Followed,
    pub affinity: CpuAffinity,
    pub occupancy: Occupancy,
    /// `None` unless waiting time is recorded.
    pub waits: Option<Waits>,
    /// `None` unless the kernel tells who ends waits.
    pub wakeups: Option<WakeupReader>,
    /// `None` if the program's memory is read only where a copy has turned out short.
    pub new_stacks: Option<NewStacks>,
    /// `None` unless a BPF program runs at each sample.
    pub copier: Option<KernelCopier>,
}

impl Dispatcher {
    pub fn sample(&mut self, sample: PerfSample<'_>, kind: RingKind, sink: &mut dyn RecordSink) {
        if kind == RingKind::Wakeups {
            return self.wakeup(sample, sink);
        }
        if kind == RingKind::Samples && sample.task.pid != 0 {
            self.affinity.note_sample_on(sample.cpu);
            self.occupancy.add(sample.period);
        }
        self.deliver(PerfRecord::Sample(sample), sink);
    }

    fn wakeup(&mut self, sample: PerfSample<'_>, sink: &mut dyn RecordSink) {
        if let Some(wakeup) = self.wakeups.as_mut().and_then(|reader| reader.read(&sample))
            && let Some(task) = self.waits.as_mut().and_then(|waits| waits.wake(wakeup.tid))
            && !wakeup.is_by_interrupt
        {
            sink.push(Record::Wakeup { task, waker: sample_to_input(self.arch, sample) });
        }
    }

    /// Takes in a record other than a sample.
    pub fn other(
        &mut self,
        record: PerfRecord<'static>,
        time: u64,
        events: &Events,
        sink: &mut dyn RecordSink,
    ) {
        match record {
            PerfRecord::Fork { task, parent } => {
                sink.follow(ProcessEvent::Forked { task, parent: parent.pid, time })
            }
            PerfRecord::Name { task, ref name, exec: true } => {
                sink.follow(ProcessEvent::Executed { pid: task.pid, name: name.clone(), time });
            }
            PerfRecord::Exit(task) => {
                if let Some(wakeups) = &mut self.wakeups {
                    wakeups.forget(task);
                }
                sink.follow(ProcessEvent::Exited { task, time });
            }
            _ => {}
        }
        for record in self.followed.take(record, time, events, sink).into_iter().flatten() {
            self.deliver(record, sink);
        }
    }

    fn deliver(&mut self, record: PerfRecord<'_>, sink: &mut dyn RecordSink) {
        let Some(mut input) = to_input(self.arch, record) else { return };
        if let Record::Map { seen_at, .. } = &mut input {
            *seen_at = Some(SystemTime::now());
        }
        if let Some(new_stacks) = &mut self.new_stacks {
            new_stacks.observe(&input);
        }
        let stop = self.copier.as_mut().and_then(|copier| copier.observe(&input, sink));
        match &mut self.waits {
            Some(waits) => waits.push(input, sink),
            None => sink.push(input),
        }
        if let Some(stop) = stop {
            sink.push(stop);
        }
    }
}
