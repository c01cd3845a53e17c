//! One recording from its start to its last segment.

use crate::child::{Child, Inheritance, reaped_cpu_ns};
use crate::engine::{self, Engine, Losses};
use crate::pipeline::Pipeline;
use crate::relay::{self, Effort, Next};
use crate::scribe::{self, Work};
use crate::signals::Signals;
use crate::system::{LiveSystem, now};
use crate::{Error, Options, Outcome, Output, Target, Update, proc};
use calor_profile::{Account, Profile, Run};
use calor_resolve::Resolver;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, SystemTime};

const MS: u64 = 1_000_000;
const NAME_EVERY: u64 = 50 * MS;
const PROGRESS_EVERY: u64 = 200 * MS;
/// With the time that naming and writing take, no sample is more than a second from the disk.
const SEGMENT_EVERY: u64 = 900 * MS;

/// The command is charged less than this for Calor's own fork.
const LAUNCH_COST: u64 = 10 * MS;

pub(crate) fn run(
    options: Options,
    output: Output,
    signals: &Signals,
    updates: Sender<Update>,
    on_segment: impl FnMut(&Profile) + Send,
) -> Result<(Option<Child>, Outcome), Error> {
    let descriptor_limit = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, descriptor_limit.1, descriptor_limit.1).ok();
    let (start_ns, reaped_before) = (now(), reaped_cpu_ns().iter().sum::<u64>());
    let started = engine::start(&options, &Inheritance { signals, descriptor_limit })?;
    for notice in &started.notices {
        updates.send(Update::Notice(notice.clone())).ok();
    }
    let run = describe(&options.target, &started, start_ns);

    std::thread::scope(|scope| {
        let (work, queue) = mpsc::sync_channel(scribe::QUEUE);
        let kernel_frames = run.kernel_frames;
        let scribe = crate::thread("scribe")
            .spawn_scoped(scope, move || scribe::run(output, kernel_frames, queue, on_segment))?;
        let resolver = Resolver::new(started.setup, Box::new(LiveSystem { locator: options.locator }));
        let mut session = Session {
            pipeline: Pipeline::start(resolver, work.clone())?,
            engine: started.engine,
            child: started.child,
            deadline: options.duration.map(|duration| now().saturating_add(duration.as_nanos() as u64)),
            run,
            written: Losses::default(),
        };
        session
            .pipeline
            .end_segment(session.run.clone(), Account { notes: started.notices, ..Account::default() });
        session.sample_until_the_end(signals, &updates, || scribe.is_finished());

        let Session { mut engine, mut pipeline, mut child, mut run, mut written, .. } = session;
        engine.stop(&mut pipeline, child.as_mut());
        (run.duration_ns, run.finished) = (now() - run.start_ns, true);
        run.exit_status = child.as_ref().and_then(Child::status);
        let (losses, exit_status) = (engine.losses().with_dropped(pipeline.dropped), run.exit_status);
        if let Some(resolver) = pipeline.finish() {
            let mut closing = engine.close(&resolver.running(), losses);
            let unfollowed =
                (reaped_cpu_ns().iter().sum::<u64>() - reaped_before).saturating_sub(closing.all.running_ns);
            closing.unfollowed_ns = if unfollowed > LAUNCH_COST { unfollowed } else { 0 };
            let mut segment = resolver.finish(&closing);
            segment.profile.run = run;
            segment.profile.account = Account {
                cpu_time_ns: Some(closing.all.running_ns + closing.unfollowed_ns),
                ..written.advance_to(losses)
            };
            work.send(Work::Write(Box::new(segment))).ok();
        }
        drop((work, engine));
        Ok((child, Outcome { exit_status, write_error: crate::joined(scribe.join()).err() }))
    })
}

struct Session {
    engine: Box<dyn Engine>,
    pipeline: Pipeline,
    child: Option<Child>,
    deadline: Option<u64>,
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

impl Session {
    fn sample_until_the_end(
        &mut self,
        signals: &Signals,
        updates: &Sender<Update>,
        cannot_write: impl Fn() -> bool + Sync,
    ) {
        let [mut naming, mut progress, mut segment] =
            [NAME_EVERY, PROGRESS_EVERY, SEGMENT_EVERY].map(|interval| Every { interval, last: now() });
        let mut named_samples = 0;
        let mut effort = Effort::default();
        let mut first = true;
        relay::run("recorder", &mut || {
            let signalled = std::mem::take(&mut first) || self.engine.wait(signals.as_fd(), &self.pipeline);
            let (start, mut over) = (now(), false);
            while let Some(received) = signalled.then(|| signals.next()).flatten() {
                match &mut self.child {
                    Some(child) => child.pass_on(received),
                    None => over |= received.stopping,
                }
            }
            self.engine.drain(&mut self.pipeline, self.child.as_mut().filter(|_| signalled));
            let time = now();
            if self.deadline.is_some_and(|deadline| time >= deadline) {
                over = true;
                self.child.as_mut().map(Child::give_up);
            }
            if over
                || cannot_write()
                || self.child.as_ref().is_some_and(|c| c.status().is_some() || c.is_unwanted())
            {
                return Next::Done;
            }
            if naming.is_due(time) {
                if self.child.is_none() && !self.run.pids.iter().any(|&pid| proc::is_running(pid)) {
                    return Next::Done;
                }
                if std::mem::replace(&mut named_samples, self.pipeline.samples) != self.pipeline.samples {
                    self.pipeline.name_new_frames();
                }
            }
            let losses = self.engine.losses().with_dropped(self.pipeline.dropped);
            if progress.is_due(time) {
                let elapsed = Duration::from_nanos(time - self.run.start_ns);
                updates
                    .send(Update::Progress { elapsed, samples: self.pipeline.samples, lost: losses.samples })
                    .ok();
            }
            if segment.is_due(time) {
                self.run.duration_ns = time - self.run.start_ns;
                self.pipeline.end_segment(self.run.clone(), self.written.advance_to(losses));
            }
            if self.engine.is_crowded() { effort.add(now() - start) } else { Next::Again }
        });
    }
}

/// Waits for a command that is no longer recorded, and returns its status if it ended by itself.
pub(crate) fn wait_out(child: &mut Child, signals: &Signals) -> Option<i32> {
    while child.status().is_none() && !child.is_unwanted() {
        poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], 100u8).ok();
        std::iter::from_fn(|| signals.next()).for_each(|received| child.pass_on(received));
        child.poll();
    }
    child.status()
}

fn describe(target: &Target, started: &engine::Started, start_ns: u64) -> Run {
    let text = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
    let mut run = Run {
        arch: std::env::consts::ARCH.into(),
        engine: started.name.into(),
        frequency: started.frequency,
        kernel_frames: started.kernel_frames,
        started_at: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
        start_ns,
        ..Run::default()
    };
    if let Ok(system) = nix::sys::utsname::uname() {
        (run.host, run.kernel) = (text(system.nodename()), text(system.release()));
    }
    match target {
        Target::Command(words) => run.command = words.iter().map(|word| text(word)).collect(),
        Target::Processes(pids) => run.pids.clone_from(pids),
    }
    run
}
