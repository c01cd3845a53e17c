//! What a session asks of an engine.

use super::losses::Losses;
use super::sink::RecordSink;
use super::tracer::Tracing;
use super::warning::EngineWarning;
use crate::SamplingConfig;
use calor_perf_data::Description;
use calor_perf_event::Rate;
use calor_profile::{Event, OFF_CPU, Profile, Run, Source, Unit};
use calor_resolve::{Record, Setup};
use calor_target::Child;
use calor_unwind::Arch;
use std::os::fd::BorrowedFd;
use std::sync::mpsc::Receiver;

/// A source of samples. The session calls [`wait`](Self::wait) and [`drain`](Self::drain) in turn until the end.
pub(crate) trait Engine: Send {
    /// Sleeps until there is work, or for 20 ms at most (90 ms with low overhead), and not at all in a
    /// [crowd](crate::rotation::CROWD). Returns true if `signals` may be readable.
    fn wait(&mut self, signals: BorrowedFd<'_>) -> bool;

    /// Hands over what has happened, in time order. The session passes `child` after a signal, and the engine reaps
    /// it if it has ended.
    fn drain(&mut self, sink: &mut dyn RecordSink, child: Option<&mut Child>);

    /// Hands over part of a backlog that is too large for one time slice on a crowded CPU. Returns true if more is left.
    fn catch_up(&mut self, _: &mut dyn RecordSink) -> bool {
        false
    }

    /// Takes no more samples until it is resumed.
    fn pause(&mut self, sink: &mut dyn RecordSink);

    /// Takes samples, if it is not doing so already.
    fn resume(&mut self, sink: &mut dyn RecordSink);

    /// Stops sampling for good, and hands over the rest. Returns its tracer, if a thread still needs that.
    fn stop(&mut self, sink: &mut dyn RecordSink) -> Option<Tracing>;

    /// How many threads compete with the recorder for its CPU. It is 0 if no sample is lost while the recorder waits.
    fn contending_threads(&self) -> u64;

    /// What has been missed so far.
    fn losses(&self) -> Losses;

    /// Reports the threads' CPU time and the events' counts, before a segment ends. If `ends_profile`, no thread's time
    /// is left for the next segment.
    fn measure(&mut self, sink: &mut dyn RecordSink, ends_profile: bool);

    /// The processes that are followed, and have not been seen to end.
    fn processes(&self) -> Vec<u32>;

    /// For an engine that resolves samples apart from the sink: ends its segment, which is to be added to the sink's
    /// once it has been named. `ends_profile` is as for [`measure`](Self::measure).
    fn end_own_segment(&mut self, _: &Run, _ends_profile: bool) -> Option<Receiver<Profile>> {
        None
    }

    /// How many such samples it has taken.
    fn own_samples(&self) -> u64 {
        0
    }
}

/// An engine that has hold of its target. After an attach it is still paused.
pub(crate) struct Started {
    pub engine: Box<dyn Engine>,
    /// The command, if the engine has launched it.
    pub child: Option<Child>,
    /// What the resolver needs to know before the first sample.
    pub opening: Vec<Record<'static>>,
    pub setup: Setup,
    /// One for each event other than waiting time.
    pub descriptions: Vec<Description>,
    pub source: Source,
    /// The rate of the first event.
    pub rate: Rate,
    pub kernel_frames: bool,
    pub notices: Vec<EngineWarning>,
}

/// The part of the resolver's setup that follows from the config alone.
pub(super) fn basic_setup(arch: Arch, config: &SamplingConfig, mut events: Vec<Event>) -> Setup {
    let mut waits = None;
    if config.off_cpu {
        waits = Some(events.len());
        events.push(Event::new(OFF_CPU, Unit::Nanoseconds));
    }
    Setup {
        waits,
        kernel_frames: config.kernel_frames,
        excluded: config.excluded.clone(),
        ..Setup::new(arch, events)
    }
}
