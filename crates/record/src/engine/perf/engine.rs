//! The [`Engine`] on perf events, which sets its parts to work in the right order.

use super::bpf::KernelCopier;
use super::brake::Brake;
use super::deep::DeepStacks;
use super::dispatch::Dispatcher;
use super::events::Events;
use super::followed::Followed;
use super::governor::{Governor, Load};
use super::merge::RingMerger;
use super::new_stacks::NewStacks;
use super::occupancy::Occupancy;
use super::plan::PerfConfig;
use super::polling::{Conditions, Polling};
use super::rate::RateControl;
use super::totals::Totals;
use super::wakeups::WakeupReader;
use crate::Clock;
use crate::engine::interface::Engine;
use crate::engine::jitter::jittered;
use crate::engine::losses::Losses;
use crate::engine::sink::{Pressure, RecordSink};
use crate::engine::tracer::Tracing;
use crate::engine::waits::Waits;
use crate::rotation;
use crate::scheduling::{CpuAffinity, usable_cpus};
use crate::system::now;
use calor_perf_event::Task;
use calor_profile::MAIN_EVENT;
use calor_resolve::{Setup, Usage};
use calor_target::proc::RunnableThreads;
use calor_target::{Child, Scope};
use std::os::fd::BorrowedFd;

const MS: u64 = 1_000_000;
/// With this many threads competing for its CPU, a recorder that overruns its time slice waits for longer than a ring
/// lasts. So it reads a backlog in short turns.
const MANY_CONTENDERS: u64 = 8;
const CATCH_UP_NS: u64 = MS / 5;
/// After this many such turns in a row, the rest of the recorder's work has one.
const MAX_CATCH_UPS: u32 = 16;

pub(super) struct PerfEngine {
    rings: RingMerger,
    dispatcher: Dispatcher,
    totals: Totals,
    deep: DeepStacks,
    rate: RateControl,
    polling: Polling,
    clock: Clock,
    /// Whether stacks may be read beyond the kernel's copy.
    expands: bool,
    /// Whether the kernel gives each wait its stack.
    samples_switches: bool,
    low_overhead: bool,
    is_system_wide: bool,
    cpus: u64,
    runnable: RunnableThreads,
    runnable_per_cpu: u64,
    /// See [`Load::needs_full_copies`].
    needs_full_copies: bool,
    catch_ups: u32,
    /// The threads that were there before the recording.
    old_threads: Vec<Task>,
    is_paused: bool,
}

impl PerfEngine {
    pub fn new(
        setup: &Setup,
        perf: &PerfConfig<'_>,
        (events, brake): (Events, Brake),
        totals: Totals,
        followed: Followed,
        (deep, copier): (DeepStacks, Option<KernelCopier>),
        old_threads: Vec<Task>,
    ) -> Self {
        let (arch, config, cpus) = (setup.arch, perf.config, perf.online.len() as u64);
        let frequency = events.plan.frequency(&perf.events[MAIN_EVENT]);
        let governor = perf
            .has_rate_levels()
            .then(|| Governor::new(events.plan.levels.clone(), now(), old_threads.len() as u64 / cpus));
        let rate = RateControl::new(governor, brake);
        let mut polling = Polling::new(config.low_overhead);
        let mut new_stacks = None;
        if let Some(copy_bytes) = deep.deep_from().filter(|_| config.may_trace) {
            polling.expect_short_copies();
            new_stacks = Some(NewStacks::new(arch, copy_bytes));
        }
        let waits = setup
            .waits
            .map(|event| Waits::new(arch, event, config, perf.starts_paused(), setup.stop_readers.clone()));
        let wakeups = perf.wakeups.as_ref().map(|it| WakeupReader::new(it.format.clone(), it.ids.is_some()));
        Self {
            rings: RingMerger::new(events, frequency),
            dispatcher: Dispatcher {
                arch,
                followed,
                affinity: CpuAffinity::new(),
                occupancy: Occupancy::new(usable_cpus(), now()),
                waits,
                wakeups,
                new_stacks,
                copier,
            },
            totals,
            deep,
            rate,
            polling,
            clock: config.clock,
            expands: perf.expands(),
            samples_switches: perf.switches.is_some(),
            low_overhead: config.low_overhead,
            is_system_wide: matches!(config.target.scope, Scope::System(_)),
            cpus,
            runnable: RunnableThreads::open(),
            runnable_per_cpu: 0,
            needs_full_copies: false,
            catch_ups: 0,
            old_threads,
            is_paused: perf.starts_paused(),
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.rate.set_paused(is_paused, &self.rings.events);
    }

    fn is_crowded(&self) -> bool {
        self.contending_threads() >= rotation::CROWD
    }

    fn has_many_contenders(&self) -> bool {
        self.contending_threads() >= MANY_CONTENDERS
    }

    /// Hands over the records up to `until`. Returns false if it gave up at `deadline`.
    fn merge(&mut self, sink: &mut dyn RecordSink, until: u64, deadline: Option<u64>) -> bool {
        let is_crowded = self.is_crowded();
        sink.set_pressure(Pressure { is_crowded, is_overrun: self.rings.is_overrun() });
        self.rings.stops.extend(self.deep.take_records());
        let merged = self.rings.merge(until, deadline, &mut self.dispatcher, sink);
        if merged.had_records {
            self.polling.saw_record();
        }
        merged.is_complete
    }

    /// Reads the rings, and reports every thread's CPU time up to now.
    fn merge_and_report_all(&mut self, sink: &mut dyn RecordSink) {
        let followed = &self.dispatcher.followed;
        let (readings, own_totals) =
            (followed.clocks.read_all(), followed.read_own_totals(&self.rings.events));
        let time = self.clock.now();
        self.merge(sink, time, None);
        self.dispatcher.followed.clocks.report_all(readings, own_totals, time, sink);
    }

    /// To be called before the rings are read, which may take a while.
    fn adapt_rate(&mut self, sink: &mut dyn RecordSink) {
        if !self.low_overhead {
            self.runnable_per_cpu = self.runnable.count().unwrap_or(0) / self.cpus;
        }
        if self.is_paused {
            return;
        }
        let feedback = sink.feedback();
        let threads_per_cpu = self.dispatcher.followed.clocks.count() / self.cpus;
        // Other programs' threads are often in another control group, where they take little from the recorder.
        let max_runnable = if self.is_system_wide { u64::MAX } else { threads_per_cpu };
        let load = Load {
            fullness: self.rings.fullness().max(feedback.fullness),
            most_for_depth: self.deep.highest_frequency(feedback.samples, self.dispatcher.copier.as_ref()),
            fills_machine: self.dispatcher.occupancy.fills_machine(now()),
            runnable_per_cpu: self.runnable_per_cpu.min(max_runnable),
            threads_per_cpu,
            needs_full_copies: self.needs_full_copies,
            ..Load::default()
        };
        if let Some(frequency) = self.rate.adapt(load, &self.rings.events) {
            let period_ns = 1000 * MS / frequency;
            self.deep.set_period(period_ns);
            if let Some(copier) = &mut self.dispatcher.copier {
                copier.period_ns = period_ns;
            }
            if self.rate.level() > 0 {
                sink.account(Usage::OtherTimer { period_ns });
            }
        }
    }

    fn look_at_new_stacks(&mut self, sink: &dyn RecordSink) {
        let has_no_time = self.has_many_contenders();
        let Some(new_stacks) = &mut self.dispatcher.new_stacks else { return };
        if has_no_time || self.is_paused {
            return new_stacks.skip();
        }
        if new_stacks.take_exec() {
            self.polling.saw_exec();
        }
        for thread in new_stacks.look(sink.feedback().fullness > 0.0) {
            self.deep.stop_on_trial(thread, self.dispatcher.copier.as_mut());
        }
    }

    /// Does what will make later copies whole.
    fn mend_short_copies(&mut self, sink: &mut dyn RecordSink) {
        let short_copies = sink.take_short_copies();
        if let Some(bytes) = self.rings.events.plan.crowd_copy() {
            self.needs_full_copies |= short_copies.iter().any(|short| short.wanted > bytes.into());
        }
        if short_copies.is_empty() || !self.expands || self.is_paused {
            return;
        }
        self.polling.saw_short_copy();
        self.deep.mend(&short_copies, self.dispatcher.copier.as_mut(), sink);
        if let Some(waits) = &mut self.dispatcher.waits {
            for short in short_copies.into_iter().filter(|short| short.is_wait) {
                waits.look_deeper(short);
            }
        }
    }
}

impl Engine for PerfEngine {
    fn wait(&mut self, signals: BorrowedFd<'_>) -> bool {
        if self.is_crowded() {
            return self.rings.wait(signals, 0);
        }
        let needs_looks =
            |waits: &Waits| !self.samples_switches || waits.has_deep_threads() && !self.low_overhead;
        let interval = self.polling.interval(Conditions {
            ring_ns: self.rings.events.plan.ring_ns_at(self.rate.level()).max(MS),
            has_time: !self.is_paused && (self.rate.level() == 0 || !self.has_many_contenders()),
            is_at_full_rate: self.rate.level() == 0,
            looks_at_waits: self.dispatcher.waits.as_ref().is_some_and(needs_looks),
            is_contended: self.contending_threads() > 0,
        });
        self.rings.wait(signals, jittered(interval))
    }

    fn drain(&mut self, sink: &mut dyn RecordSink, child: Option<&mut Child>) {
        self.adapt_rate(sink);
        if let Some(child) = child {
            child.poll();
        }
        let is_crowded = self.is_crowded();
        let readings = self.dispatcher.followed.clocks.read_due(is_crowded);
        let time = self.clock.now();
        self.merge(sink, time, None);
        self.dispatcher.followed.clocks.report(readings, time, sink);
        self.look_at_new_stacks(sink);
        self.mend_short_copies(sink);
        self.dispatcher.followed.anchors.open_wanted();
        if let Some(waits) = &mut self.dispatcher.waits {
            waits.look(sink);
        }
        self.dispatcher.affinity.update();
    }

    fn catch_up(&mut self, sink: &mut dyn RecordSink) -> bool {
        if !self.has_many_contenders() {
            return false;
        }
        self.catch_ups += 1;
        let has_more =
            self.catch_ups < MAX_CATCH_UPS && !self.merge(sink, self.clock.now(), Some(now() + CATCH_UP_NS));
        if !has_more {
            self.catch_ups = 0;
        }
        has_more
    }

    fn pause(&mut self, sink: &mut dyn RecordSink) {
        self.set_paused(true);
        self.deep.pause();
        self.merge_and_report_all(sink);
        self.dispatcher.followed.clocks.pause(sink);
        self.dispatcher.followed.turns.pause(self.clock.now());
        if let Some(waits) = &mut self.dispatcher.waits {
            waits.pause(sink);
        }
    }

    fn resume(&mut self, sink: &mut dyn RecordSink) {
        if !self.is_paused {
            return;
        }
        self.merge(sink, self.clock.now(), None);
        self.dispatcher.followed.clocks.resume();
        self.dispatcher.followed.turns.resume(self.clock.now());
        self.totals.resume(self.clock.now());
        self.set_paused(false);
        if self.dispatcher.new_stacks.is_some() {
            self.polling.expect_short_copies();
        }
        let old_threads = std::mem::take(&mut self.old_threads);
        if let Some(waits) = &mut self.dispatcher.waits {
            let time = self.clock.now();
            waits.resume(&old_threads, sink);
            self.dispatcher.followed.began_with(old_threads, |task| waits.is_waiting(task), time);
        }
    }

    fn stop(&mut self, sink: &mut dyn RecordSink) -> Option<Tracing> {
        self.pause(sink);
        let tracing = self.deep.stop();
        self.dispatcher.affinity.release();
        self.merge(sink, u64::MAX, None);
        self.rings.count_hidden_losses();
        let lacks_ends = self.dispatcher.followed.turns.has_missed_some();
        if let Some(whole) =
            self.totals.whole(&self.rings.events, self.losses(), lacks_ends, self.clock.now())
        {
            sink.account(whole);
        }
        tracing
    }

    fn contending_threads(&self) -> u64 {
        self.runnable_per_cpu.saturating_sub(1).max(self.dispatcher.affinity.is_crowded().into())
    }

    fn losses(&self) -> Losses {
        Losses { lowered_to: self.rate.lowered_to(), spared_at: self.rate.spared_at(), ..self.rings.losses }
    }

    fn measure(&mut self, sink: &mut dyn RecordSink, ends_profile: bool) {
        let counts = self.totals.read(&self.rings.events);
        if ends_profile || !self.dispatcher.followed.clocks.reads() {
            self.merge_and_report_all(sink);
        } else {
            self.merge(sink, self.clock.now(), None);
        }
        let losses = self.losses().with_dropped(sink.feedback().dropped);
        for usage in self.totals.report(&counts, &self.rings.events, losses, self.clock.now()) {
            sink.account(usage);
        }
    }

    fn processes(&self) -> Vec<u32> {
        self.dispatcher.followed.clocks.processes().into_iter().collect()
    }
}
