//! The recorder's loop: it drains the engine, obeys signals and orders, and ends segments and profiles.

use super::describe::unix_seconds;
use crate::engine::{Engine, Losses, RecordSink};
use crate::pipeline::Pipeline;
use crate::rotation::{self, Next, TimeSlice};
use crate::system::now;
use crate::writer::{SinkProgress, Work};
use crate::{Error, Message, RecordingWarning, SamplingConfig, Schedule, TriggerAction, Update};
use calor_profile::{Account, Run};
use calor_resolve::Usage;
use calor_target::{Liveness, Order, Reply, SavePath, Scope, StopReason, Supervisor, SuspendedChild};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

/// A second of a busy compiler takes about 100 KB, so a size limit below this calls for shorter segments.
const SMALL_SIZE_LIMIT: u64 = 1 << 20;

pub(super) struct Session<'a> {
    pub config: &'a SamplingConfig,
    pub schedule: Schedule,
    pub engine: Box<dyn Engine>,
    pub pipeline: Pipeline,
    pub supervisor: &'a mut Supervisor,
    /// The processes of an attach.
    pub liveness: Option<Liveness>,
    pub messages: Sender<Message>,
    pub sink_progress: &'a SinkProgress,
    pub raw_size: &'a AtomicU64,
    /// That of the open profile, or of the last one.
    pub run: Run,
    pub open: Option<OpenProfile>,
    /// How many profiles have been begun.
    pub profiles: u64,
    /// The losses that earlier segments have told of.
    pub reported_losses: Losses,
}

pub(super) struct OpenProfile {
    /// When its duration is over, on the monotonic clock.
    deadline: Option<u64>,
}

/// Says when a periodic job is due.
struct Timer {
    interval_ns: u64,
    last: u64,
}

impl Timer {
    fn new(milliseconds: u64) -> Self {
        Self { interval_ns: milliseconds * 1_000_000, last: now() }
    }

    fn is_due(&mut self, time: u64) -> bool {
        let is_due = time - self.last >= self.interval_ns;
        if is_due {
            self.last = time;
        }
        is_due
    }
}

struct Timers {
    naming: Timer,
    progress: Timer,
    /// With the time that naming and writing take, no sample is more than a second from the disk.
    segment: Timer,
}

impl Timers {
    fn new(config: &SamplingConfig, schedule: &Schedule) -> Self {
        if config.low_overhead {
            // The recorder wakes less often, so its segments are due sooner.
            return Self { naming: Timer::new(400), progress: Timer::new(1000), segment: Timer::new(800) };
        }
        let has_small_limit = schedule.size_limit.is_some_and(|limit| limit < SMALL_SIZE_LIMIT);
        let segment = Timer::new(if has_small_limit { 200 } else { 900 });
        Self { naming: Timer::new(50), progress: Timer::new(200), segment }
    }
}

impl Session<'_> {
    /// Begins the first profile, unless that has to wait, and lets the `timer` command run.
    pub fn start(&mut self, timer: Option<SuspendedChild>) -> Result<(), Error> {
        if !self.config.starts_paused {
            self.start_sampling();
        }
        if let Some(timer) = timer {
            self.supervisor.adopt(timer.release()?);
        }
        // Only now, so that a command that cannot be run leaves the old file in its place.
        if self.open.is_some() {
            self.announce_profile();
        }
        self.send(Update::Ready);
        Ok(())
    }

    pub fn sample_until_the_end(&mut self, sink_has_failed: impl Fn() -> bool + Sync) -> StopReason {
        let mut timers = Timers::new(self.config, &self.schedule);
        let delay_ns = self.schedule.delay.as_nanos() as u64;
        let mut delayed_start = (delay_ns > 0).then(|| now().saturating_add(delay_ns));
        let (mut slice, mut named_samples, mut reason) = (TimeSlice::default(), 0, None);
        let (mut is_first_step, mut has_told_of_waiting) = (true, false);
        rotation::run("recorder", &mut || {
            if self.engine.catch_up(&mut self.pipeline) {
                return Next::HandOn;
            }
            let is_signalled =
                std::mem::take(&mut is_first_step) || self.engine.wait(self.supervisor.as_fd());
            // Draining hands over all records up to the horizon.
            let (step_start, horizon) = (now(), self.config.clock.now());
            if is_signalled {
                self.supervisor.handle_signals();
            }
            self.engine.drain(&mut self.pipeline, self.supervisor.child().filter(|_| is_signalled));
            if delayed_start.take_if(|start| step_start >= *start).is_some() {
                self.resume();
            }
            if self.supervisor.take_trigger() {
                self.handle_trigger(horizon);
            }

            let time = now();
            let is_naming_due = timers.naming.is_due(time);
            reason = self.obey(horizon).or_else(|| self.stop_reason(time, is_naming_due, sink_has_failed()));
            if reason.is_some() {
                return Next::Done;
            }
            if self.supervisor.exit_status().is_some() && !has_told_of_waiting {
                has_told_of_waiting = true;
                self.send(Update::Warning(RecordingWarning::WaitingForDescendants));
            }
            let samples = self.pipeline.feedback().samples;
            if is_naming_due && named_samples != samples {
                named_samples = samples;
                self.pipeline.name_new_frames();
            }
            // A profile may have begun since the horizon was read.
            let horizon = horizon.max(self.run.start_ns);
            if timers.progress.is_due(time) && self.open.is_some() {
                let elapsed = Duration::from_nanos(horizon - self.run.start_ns);
                let samples = samples + self.engine.own_samples();
                self.send(Update::Progress { elapsed, samples, lost: self.losses().samples });
            }
            let ends_interval = self.ends_interval(horizon);
            if ends_interval || timers.segment.is_due(time) {
                self.end_segment(horizon, ends_interval);
            }
            slice.add(now() - step_start, self.engine.contending_threads())
        });
        reason.unwrap_or(StopReason::TargetEnded)
    }

    fn send(&self, update: Update) {
        self.messages.send(Message::Update(update)).ok();
    }

    fn losses(&self) -> Losses {
        self.engine.losses().with_dropped(self.pipeline.feedback().dropped)
    }

    /// Starts the clock of a new profile, and the engine.
    fn start_sampling(&mut self) {
        let deadline =
            self.schedule.duration.map(|duration| now().saturating_add(duration.as_nanos() as u64));
        self.open = Some(OpenProfile { deadline });
        // A command that is sampled from its exec has been running since before the engine was ready.
        if self.config.target.scope != Scope::Command || self.config.starts_paused {
            self.run.start_ns = self.config.clock.now();
            self.run.started_at = unix_seconds();
        }
        self.run.duration_ns = 0;
        self.engine.resume(&mut self.pipeline);
    }

    /// Gives the sink a first segment, so that its file can be opened from now on.
    fn announce_profile(&mut self) {
        self.profiles += 1;
        self.pipeline.send_to_writer(Work::BeginProfile);
        self.pipeline.end_segment(self.run.clone(), Account::default(), 0);
    }

    /// Begins a profile, or goes on with the open one.
    fn resume(&mut self) {
        if self.open.is_some() {
            self.engine.resume(&mut self.pipeline);
        } else {
            self.start_sampling();
            self.announce_profile();
        }
    }

    /// Ends the open profile, and leaves the engine paused.
    fn end_profile(&mut self) {
        self.engine.pause(&mut self.pipeline);
        self.pipeline.account(Usage::Closed);
        self.run.finished = true;
        self.end_segment(self.config.clock.now(), true);
        self.run.finished = false;
        self.open = None;
    }

    fn handle_trigger(&mut self, horizon: u64) {
        match self.schedule.trigger.map(|trigger| trigger.action) {
            Some(TriggerAction::Toggle) if self.open.is_some() => self.end_profile(),
            Some(TriggerAction::Toggle) => {
                self.resume();
                self.send(Update::Triggered);
            }
            Some(TriggerAction::SaveWindow) => self.save_window(horizon, None, None),
            None => {}
        }
    }

    fn save_window(&mut self, horizon: u64, path: Option<SavePath>, reply: Option<Reply>) {
        self.end_segment(horizon, true);
        self.pipeline.send_to_writer(Work::Save(path, reply));
    }

    /// Carries out the next order, if there is one.
    fn obey(&mut self, horizon: u64) -> Option<StopReason> {
        let (order, reply) = self.schedule.control.as_ref()?.orders.try_recv().ok()?;
        log::info!(target: "Record", "order: {order:?}");
        match order {
            Order::Resume => {
                self.resume();
                self.pipeline.send_to_writer(Work::Confirm(reply));
            }
            Order::Pause => {
                self.engine.pause(&mut self.pipeline);
                reply.send(Ok(())).ok();
            }
            Order::Save(path) => self.save_window(horizon, path, Some(reply)),
            Order::Stop => {
                reply.send(Ok(())).ok();
                return Some(StopReason::Ordered);
            }
        }
        None
    }

    /// Why the recording must end now, if it must. A limit ends only the open profile if a trigger can begin another.
    fn stop_reason(&mut self, time: u64, checks_liveness: bool, sink_has_failed: bool) -> Option<StopReason> {
        if let Some(reason) = self.supervisor.stop_reason() {
            return Some(reason);
        }
        let has_target_ended = self.supervisor.exit_status().is_some()
            || checks_liveness && self.liveness.as_ref().is_some_and(|liveness| !liveness.is_alive());
        if has_target_ended && !self.awaits_descendants() {
            return Some(StopReason::TargetEnded);
        }
        if sink_has_failed || self.pipeline.has_failed() {
            return Some(StopReason::CannotWrite);
        }
        let limit = self.limit_reached(time)?;
        if self.schedule.is_toggled() {
            self.end_profile();
            return None;
        }
        Some(limit)
    }

    fn awaits_descendants(&self) -> bool {
        self.schedule.wait_all && !self.supervisor.has_stop_request() && !self.engine.processes().is_empty()
    }

    fn limit_reached(&self, time: u64) -> Option<StopReason> {
        if self.open.as_ref()?.deadline.is_some_and(|deadline| time >= deadline) {
            return Some(StopReason::Duration);
        }
        let size = self.sink_progress.size_of(self.profiles).max(self.raw_size.load(Ordering::Relaxed));
        (size >= self.schedule.size_limit?).then_some(StopReason::SizeLimit)
    }

    /// `ends_profile` is whether a file or a report ends with this segment, so that no time may be left for the next.
    fn end_segment(&mut self, horizon: u64, ends_profile: bool) {
        self.engine.measure(&mut self.pipeline, ends_profile);
        let losses = self.losses();
        let account = self.reported_losses.advance_to(losses);
        self.run.duration_ns = if self.run.finished {
            horizon.saturating_sub(self.run.start_ns)
        } else {
            self.elapsed_at(horizon)
        };
        if let Some(part) = self.engine.end_own_segment(&self.run, ends_profile) {
            self.pipeline.send_to_writer(Work::Include(part));
        }
        self.pipeline.end_segment(self.run.clone(), account, horizon);
    }

    /// It stays short of the profile's duration, so that the last interval ends with the profile and not before.
    fn elapsed_at(&self, horizon: u64) -> u64 {
        let longest = self.schedule.duration.map_or(u64::MAX, |it| (it.as_nanos() as u64).saturating_sub(1));
        horizon.saturating_sub(self.run.start_ns).min(longest)
    }

    fn ends_interval(&self, horizon: u64) -> bool {
        let Some(interval) = self.schedule.interval.filter(|_| self.open.is_some()) else { return false };
        let interval_ns = interval.as_nanos() as u64;
        self.elapsed_at(horizon) / interval_ns > self.run.duration_ns / interval_ns
    }
}
