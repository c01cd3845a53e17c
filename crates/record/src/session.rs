//! One recording from its start to its last segment.

use crate::closing_notes::{self, RateLimit};
use crate::describe::{describe, jit_logs, unix_seconds};
use crate::engine::{self, Engine, Losses, RecordSink};
use crate::flight::Flight;
use crate::intervals::Intervals;
use crate::node::Agent;
use crate::pipeline::Pipeline;
use crate::rotation::{self, Next, TimeSlice};
use crate::scribe::{self, Sink, Work};
use crate::system::{LiveSystem, now};
use crate::{Destination, Ending, Error, Options, Order, Outcome, Scope, Update};
use calor_perf_data::Journal;
use calor_profile::{Account, Profile, Run, Unsampled};
use calor_resolve::{Period, Resolver, Usage};
use calor_target::{Liveness, Supervisor, reaped_cpu};
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const MS: u64 = 1_000_000;
const NAME_EVERY: u64 = 50 * MS;
const PROGRESS_EVERY: u64 = 200 * MS;
/// With the time that naming and writing take, no sample is more than a second from the disk.
const SEGMENT_EVERY: u64 = 900 * MS;
/// The same three for a recording that is not in a hurry. It wakes less often, so its segments are due sooner.
const UNHURRIED: [u64; 3] = [400 * MS, 1000 * MS, 800 * MS];
/// A second of a busy compiler takes about 100 KB, so a limit below this calls for shorter segments.
const SMALL_LIMIT: u64 = 1 << 20;

const WAITING_FOR_ALL: &str =
    "The command has ended. Recording until the processes that it started have too.";

/// Also returns the processes that have not been seen to end.
pub(crate) fn run(
    mut options: Options,
    destination: Destination,
    supervisor: &mut Supervisor,
    agent: Option<&Agent>,
    updates: Sender<Update>,
    mut on_segment: impl FnMut(&Profile) + Send,
) -> Result<(Outcome, Vec<u32>), Error> {
    if options.wait_all && (!options.target.inherit || matches!(options.target.scope, Scope::System(_))) {
        return Err(Error::System(std::io::Error::other(
            "--wait-all waits for the processes that the target starts, and cannot go with -a, -G or --no-inherit",
        )));
    }
    let rate_limit = RateLimit::read();
    if let Some((name, value)) = agent.filter(|_| options.target.scope == Scope::Command).map(Agent::variable)
    {
        supervisor.launcher().set_variable(name, value);
    }
    if let Some(name) = options.withheld_variable {
        supervisor.launcher().withhold_variable(name);
    }
    let (start_ns, reaped_before) = (options.clock.now(), reaped_cpu());
    let mut config = options.sampling();
    let mut started = engine::start(&mut config, supervisor.launcher())?;
    let mut notices: Vec<_> = started.notices.iter().map(ToString::to_string).collect();
    options.target = config.target.clone();
    // Only now, so that no process is disturbed for a recording that cannot be made.
    if let (Some(agent), Scope::Running(running)) = (agent, &options.target.scope) {
        let pids: BTreeSet<_> = running.threads().iter().map(|task| task.pid).collect();
        notices.extend(pids.into_iter().filter_map(|pid| agent.attach(pid)));
    }
    started.setup.jit_logs = Some(jit_logs(&options, agent));
    if let Scope::Running(running) = &options.target.scope {
        let count = running.children_left_out();
        if count > 0 && options.target.inherit {
            notices.push(format!("Child processes that were running already are left out ({count}). `calor record --children` includes them."));
        }
    }
    for notice in &notices {
        updates.send(Update::Notice(notice.clone())).ok();
    }
    let run = describe(&options, &started, start_ns);
    log::info!(target: "Record", "sampling with {}: {:?}", started.source, started.setup);
    let rate_limit =
        rate_limit.filter(|_| started.descriptions.iter().any(|event| !event.code.is_software()));
    let sees_all = options.target.scope == Scope::Command
        && engine::sees_all_time(&config)
        && started.setup.period.is_some()
        && options.excluded.is_empty();
    // Perf events miss the time of processes that the kernel lets go of. Looking misses those that live too briefly.
    let unseen =
        if started.setup.period == Some(Period::Measured) { Unsampled::Short } else { Unsampled::Unfollowed };
    // Beside another scope, the command only says how long to record.
    let timer = started.child.is_none() && !options.target.command.is_empty();
    let timer = timer.then(|| supervisor.launcher().fork(&options.target.command)).transpose()?;

    let (sink, journal, limit) = match destination {
        Destination::Profile { output, limit } => (Sink::File(output), None, limit),
        Destination::Raw { output, limit } => {
            let journal = output
                .begin_private()
                .and_then(|file| Journal::new(file, &started.setup, &started.descriptions));
            started.setup.unwinds = false;
            (Sink::Nothing, Some(journal?), limit)
        }
        Destination::Caller => (Sink::Nothing, None, None),
        Destination::Folder(folder) => {
            (Sink::Intervals(Intervals::new(folder, options.interval, options.clock).into()), None, None)
        }
        Destination::Flight { path, gzip, window } => {
            (Sink::Flight(Flight::new(path, gzip, window.as_nanos() as u64)), None, None)
        }
    };
    let is_flight = matches!(sink, Sink::Flight(_));
    // A raw file has no segments, and gets all its gaps at its end.
    let (is_raw, raw_gaps) = (journal.is_some(), Mutex::new(Profile::default()));
    let on_segment = |segment: &Profile| {
        if is_raw && let Ok(mut gaps) = raw_gaps.lock() {
            gaps.absorb_gaps(segment);
        }
        on_segment(segment);
    };
    if let Some(child) = started.child.take() {
        supervisor.adopt(child);
    }
    let system = LiveSystem { locator: std::mem::take(&mut options.locator) };
    let size = Arc::new(AtomicU64::new(0));

    std::thread::scope(|scope| {
        let (work, queue) = mpsc::sync_channel(scribe::QUEUE);
        let (kernel_frames, file_size) = (run.kernel_frames, &*size);
        let scribe = crate::thread("scribe")
            .spawn_scoped(scope, move || scribe::run(sink, kernel_frames, queue, file_size, on_segment))?;
        let resolver = Resolver::new(started.setup, Box::new(system));
        let mut session = Session {
            pipeline: Pipeline::start(resolver, journal, size.clone(), work.clone(), started.opening)?,
            engine: started.engine,
            supervisor,
            liveness: if let Scope::Running(running) = &options.target.scope {
                Some(running.liveness())
            } else {
                None
            },
            deadline: None,
            has_begun: false,
            limit: limit.unwrap_or(u64::MAX),
            size: &size,
            run,
            written: Losses::default(),
            options,
        };
        if !session.options.starts_paused() {
            session.resume();
        }
        if let Some(timer) = timer {
            session.supervisor.adopt(timer.release()?);
        }
        let notes = Account { notes: notices.into_iter().map(Into::into).collect(), ..Account::default() };
        session.pipeline.end_segment(session.run.clone(), notes, 0);
        updates.send(Update::Started).ok();
        let ending = session.sample_until_the_end(&updates, || scribe.is_finished());
        log::info!(target: "Record", "ending: {ending:?}");

        let Session {
            mut engine, mut pipeline, supervisor, mut run, mut written, options, has_begun, ..
        } = session;
        engine.stop(&mut pipeline);
        engine.measure(&mut pipeline, true);
        (run.duration_ns, run.finished) = (options.clock.now().saturating_sub(run.start_ns), true);
        if options.toggle_signal.is_some() && !has_begun {
            run.duration_ns = 0;
        }
        run.exit_status = supervisor.exit_status();
        let (losses, exit_status) =
            (engine.losses().with_dropped(pipeline.feedback().dropped), run.exit_status);
        if sees_all {
            let cpu_ns = reaped_cpu().since(reaped_before).total_ns();
            let (from, to) = (run.start_ns, run.start_ns + run.duration_ns);
            pipeline.account(Usage::Whole { from, to, cpu_ns, reason: unseen });
        }
        let mut account = written.advance_to(losses);
        if exit_status.is_some() {
            account
                .notes
                .extend(closing_notes::survivors(&engine.processes(), options.wait_all).map(Into::into));
        }
        account.notes.extend(rate_limit.and_then(|limit| limit.note()).map(Into::into));
        let (resolver, journal) = pipeline.finish();
        let survivors: BTreeSet<_> = resolver.running().iter().map(|task| task.pid).collect();
        if !(is_flight && ending == Ending::Ordered) {
            let mut segment = resolver.finish();
            (segment.profile.run, segment.profile.account) = (run, account);
            work.send(Work::Write(Box::new(segment))).ok();
        }
        drop((work, engine));
        let last = crate::joined(scribe.join());
        let closed = last.and_then(|mut last| {
            let Some(journal) = journal else { return Ok(()) };
            if let Ok(gaps) = raw_gaps.lock() {
                last.gaps.clear();
                last.absorb_gaps(&gaps);
            }
            journal?.finish(&last)
        });
        Ok((Outcome { exit_status, ending, write_error: closed.err() }, Vec::from_iter(survivors)))
    })
}

struct Session<'a> {
    options: Options,
    engine: Box<dyn Engine>,
    pipeline: Pipeline,
    supervisor: &'a mut Supervisor,
    liveness: Option<Liveness>,
    has_begun: bool,
    deadline: Option<u64>,
    size: &'a AtomicU64,
    limit: u64,
    run: Run,
    /// The losses that earlier segments have told of.
    written: Losses,
}

/// Something to be done at intervals.
struct Every {
    interval: u64,
    last: u64,
}

impl Every {
    fn is_due(&mut self, time: u64) -> bool {
        let due = time - self.last >= self.interval;
        self.last = if due { time } else { self.last };
        due
    }
}

impl Session<'_> {
    fn resume(&mut self) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.deadline =
                self.options.duration.map(|duration| now().saturating_add(duration.as_nanos() as u64));
            if self.supervisor.child().is_none() || self.options.starts_paused() {
                (self.run.start_ns, self.run.started_at) = (self.options.clock.now(), unix_seconds());
            }
        }
        self.engine.resume(&mut self.pipeline);
    }

    fn toggle(&mut self, updates: &Sender<Update>) {
        if self.has_begun {
            self.engine.pause(&mut self.pipeline);
            self.run.finished = true;
            self.pipeline.account(Usage::Closed);
            self.end_segment(self.options.clock.now(), true);
            (self.run.finished, self.has_begun) = (false, false);
        } else {
            self.resume();
            updates.send(Update::Notice("recording".into())).ok();
        }
    }

    fn sample_until_the_end(
        &mut self,
        updates: &Sender<Update>,
        cannot_write: impl Fn() -> bool + Sync,
    ) -> Ending {
        let segment_every = if self.limit < SMALL_LIMIT { PROGRESS_EVERY } else { SEGMENT_EVERY };
        let pace =
            if self.options.is_unhurried { UNHURRIED } else { [NAME_EVERY, PROGRESS_EVERY, segment_every] };
        let [mut naming, mut progress, mut segment] = pace.map(|interval| Every { interval, last: now() });
        let (mut named_samples, mut effort, mut first, mut ending) = (0, TimeSlice::default(), true, None);
        let mut has_told_of_waiting = false;
        rotation::run("recorder", &mut || {
            if self.engine.catch_up(&mut self.pipeline) {
                return Next::HandOn;
            }
            let signalled = std::mem::take(&mut first) || self.engine.wait(self.supervisor.as_fd());
            let (start, horizon) = (now(), self.options.clock.now());
            if signalled {
                self.supervisor.handle_signals();
            }
            self.engine.drain(&mut self.pipeline, self.supervisor.child().filter(|_| signalled));
            if self.supervisor.take_trigger() {
                self.toggle(updates);
            }
            let (time, horizon) = (now(), horizon.max(self.run.start_ns));
            let is_naming_due = naming.is_due(time);
            ending = self
                .supervisor
                .stop_reason()
                .or_else(|| self.obey(horizon))
                .or_else(|| self.ending(time, is_naming_due, cannot_write()));
            if ending.is_some() {
                return Next::Done;
            }
            if self.supervisor.exit_status().is_some() && !has_told_of_waiting {
                has_told_of_waiting = true;
                updates.send(Update::Notice(WAITING_FOR_ALL.into())).ok();
            }
            if is_naming_due
                && std::mem::replace(&mut named_samples, self.pipeline.feedback().samples)
                    != self.pipeline.feedback().samples
            {
                self.pipeline.name_new_frames();
            }
            if progress.is_due(time) {
                let elapsed = Duration::from_nanos(horizon.saturating_sub(self.run.start_ns));
                let lost = self.engine.losses().samples + self.pipeline.feedback().dropped;
                updates
                    .send(Update::Progress { elapsed, samples: self.pipeline.feedback().samples, lost })
                    .ok();
            }
            let ends_interval = self.ends_interval(horizon);
            if ends_interval || segment.is_due(time) {
                self.end_segment(horizon, ends_interval);
            }
            effort.add(now() - start, self.engine.contending_threads())
        });
        ending.unwrap_or(Ending::TargetEnded)
    }

    fn ending(&self, time: u64, look_at_target: bool, cannot_write: bool) -> Option<Ending> {
        let is_gone = look_at_target && self.liveness.as_ref().is_some_and(|it| !it.is_alive());
        let is_awaited = || {
            self.options.wait_all
                && !self.supervisor.has_stop_request()
                && !self.engine.processes().is_empty()
        };
        match self.supervisor.exit_status() {
            Some(_) if !is_awaited() => Some(Ending::TargetEnded),
            _ if cannot_write || self.pipeline.has_failed() => Some(Ending::CannotWrite),
            _ if self.deadline.is_some_and(|deadline| time >= deadline) => Some(Ending::Duration),
            _ if self.size.load(Ordering::Relaxed) >= self.limit => Some(Ending::SizeLimit),
            _ => (is_gone && !is_awaited()).then_some(Ending::TargetEnded),
        }
    }

    /// Carries out the next order, if there is one.
    fn obey(&mut self, horizon: u64) -> Option<Ending> {
        let (order, reply) = self.options.control.as_ref()?.orders.try_recv().ok()?;
        log::info!(target: "Record", "order: {order:?}");
        match &order {
            Order::Resume => self.resume(),
            Order::Pause => self.engine.pause(&mut self.pipeline),
            Order::Stop => {}
            Order::Save(path) => {
                self.end_segment(horizon, true);
                self.pipeline.send_to_writer(Work::Output(path.clone(), reply));
                return None;
            }
        }
        reply.send(Ok(())).ok();
        (order == Order::Stop).then_some(Ending::Ordered)
    }

    /// All records up to `horizon` have been handed over. `ends_profile` is whether a file or a report ends there.
    fn end_segment(&mut self, horizon: u64, ends_profile: bool) {
        self.engine.measure(&mut self.pipeline, ends_profile);
        let losses = self.engine.losses().with_dropped(self.pipeline.feedback().dropped);
        let account = self.written.advance_to(losses);
        self.run.duration_ns = self.elapsed_at(horizon);
        self.pipeline.end_segment(self.run.clone(), account, horizon);
    }

    /// The last interval of a recording with a duration ends with the recording.
    fn elapsed_at(&self, horizon: u64) -> u64 {
        let longest =
            self.options.duration.map_or(u64::MAX, |duration| (duration.as_nanos() as u64).saturating_sub(1));
        if self.has_begun { horizon.saturating_sub(self.run.start_ns).min(longest) } else { 0 }
    }

    fn ends_interval(&self, horizon: u64) -> bool {
        let number =
            |elapsed: u64| self.options.interval.map(|interval| u128::from(elapsed) / interval.as_nanos());
        number(self.elapsed_at(horizon)) > number(self.run.duration_ns)
    }
}
