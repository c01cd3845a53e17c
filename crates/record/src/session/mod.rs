//! One recording from its start to its last segment.

mod describe;
mod sampling;

use crate::engine::{self, Losses, RecordSink, Started, Tracing};
use crate::node::Agent;
use crate::pipeline::Pipeline;
use crate::processes::ProcessFollower;
use crate::sink::SegmentSink;
use crate::system::LiveSystem;
use crate::writer::{self, SinkProgress, Work, Writer};
use crate::{Error, Message, Outcome, Recording, RecordingWarning, SamplingConfig, Update};
use crate::{dotnet, heap};
use calor_perf_data::Journal;
use calor_profile::{Note, Profile, Unsampled};
use calor_resolve::{Period, Resolver, Usage};
use calor_target::{CpuTimes, Scope, StopReason, Supervisor, proc, reaped_cpu};
use sampling::Session;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{self, Sender, SyncSender};

const MAX_SAMPLE_RATE: &str = "perf_event_max_sample_rate";

/// Starts the engine, samples until the end, and waits for the sink.
pub(crate) fn run(
    recording: Recording,
    sink: &mut dyn SegmentSink,
    supervisor: &mut Supervisor,
    agent: Option<&Agent>,
    messages: Sender<Message>,
) -> Result<(Outcome, Remains), Error> {
    let Recording { sampling: mut config, schedule, locator, raw_output, withheld_variable, .. } = recording;
    config.starts_paused = schedule.starts_paused();
    config.may_pause = schedule.may_pause();
    if let Some(agent) = agent.filter(|_| config.target.scope == Scope::Command) {
        let (name, value) = agent.variable();
        supervisor.launcher().set_variable(name, value);
    }
    // A raw recording is named when it is read, and the folder is gone by then.
    let program = config
        .target
        .command
        .first()
        .filter(|_| config.target.scope == Scope::Command && raw_output.is_none());
    let dotnet_logs = program.and_then(|program| dotnet::switch_on_logs(program, supervisor.launcher()));
    if let Some(name) = withheld_variable {
        supervisor.launcher().withhold_variable(name);
    }

    let (start_ns, reaped_before, rate_limit) =
        (config.clock.now(), reaped_cpu(), proc::sysctl(MAX_SAMPLE_RATE));
    let heap = heap::Prepared::new(&mut config, supervisor.launcher())?;
    let mut started = match &heap {
        Some(heap) if heap.runs_alone() => heap.start_alone(&config, supervisor.launcher())?,
        _ => engine::start(&mut config, supervisor.launcher())?,
    };
    // Beside another scope, the command only says how long to record.
    let mut timer = None;
    match started.child.take() {
        Some(child) => supervisor.adopt(child),
        None if config.target.command.is_empty() => {}
        None => timer = Some(supervisor.launcher().fork(&config.target.command)?),
    }
    let standing_notes = announce_warnings(&mut started, &config, agent, &messages);
    let baseline = Baseline {
        reaped: reaped_before,
        unseen_time: unseen_time(&config, &started),
        rate_limit: rate_limit.filter(|_| started.descriptions.iter().any(|event| !event.code.is_software())),
    };
    let run = describe::run(&config, &started, start_ns);
    let mut jit_logs = describe::jit_logs(&config, agent);
    jit_logs.perf_maps = dotnet_logs.as_ref().map(|folder| folder.path().into());
    started.setup.jit_logs = Some(jit_logs);
    log::info!(target: "Record", "sampling with {}: {:?}", started.source, started.setup);
    if let Some(heap) = heap {
        started.engine = heap.run_beside(started.engine, &started.setup, locator.clone())?;
    }
    let mut journal = None;
    if let Some(output) = &raw_output {
        journal = Some(Journal::new(output.begin_private()?, &started.setup, &started.descriptions)?);
        started.setup.unwinds = false;
    }

    let (progress, raw_size, mut trailer) =
        (SinkProgress::default(), Arc::new(AtomicU64::new(0)), Profile::default());
    let processes = match journal {
        Some(_) => None,
        None => Some(ProcessFollower::start(&config, start_ns, &started.opening)?),
    };
    let writer = Writer {
        processes: processes.as_ref().map(ProcessFollower::log),
        sink,
        progress: &progress,
        messages: messages.clone(),
        standing_notes,
        raw_trailer: journal.is_some().then_some(&mut trailer),
    };
    let (mut outcome, mut end) = std::thread::scope(|scope| {
        let (work, queue) = mpsc::sync_channel(writer::QUEUE);
        let kernel_frames = run.kernel_frames;
        let writer = crate::thread("writer").spawn_scoped(scope, move || writer.run(queue, kernel_frames))?;
        let system = LiveSystem { locator, is_launched: config.target.scope == Scope::Command };
        let resolver = Resolver::new(started.setup, Box::new(system));
        let mut session = Session {
            pipeline: Pipeline::start(resolver, journal, raw_size.clone(), work.clone(), started.opening)?
                .with_processes(processes),
            engine: started.engine,
            liveness: if let Scope::Running(running) = &config.target.scope {
                Some(running.liveness())
            } else {
                None
            },
            config: &config,
            schedule,
            supervisor,
            messages,
            sink_progress: &progress,
            raw_size: &raw_size,
            run,
            open: None,
            profiles: 0,
            reported_losses: Losses::default(),
        };
        session.start(timer)?;
        let reason = session.sample_until_the_end(|| writer.is_finished());
        log::info!(target: "Record", "ending: {reason:?}");
        let (mut outcome, end) = finish(session, reason, &baseline, work);
        match crate::joined(writer.join()) {
            Ok(saved) => outcome.last_profile = saved,
            Err(cause) => outcome.write_error = Some(cause),
        }
        Ok::<_, Error>((outcome, end))
    })?;
    if let Some(journal) = end.journal.take()
        && let Some(output) = &raw_output
        && outcome.write_error.is_none()
        && let Err(cause) = journal.and_then(|journal| journal.finish(&trailer))
    {
        outcome.write_error = Some(crate::sink::cannot_write(output.path(), &cause));
    }
    Ok((outcome, end))
}

/// Tells the user what the start has shown, and returns that as notes for the profiles.
fn announce_warnings(
    started: &mut Started,
    config: &SamplingConfig,
    agent: Option<&Agent>,
    messages: &Sender<Message>,
) -> Vec<Note> {
    let mut warnings: Vec<_> = started.notices.drain(..).map(RecordingWarning::Engine).collect();
    if let Scope::Running(running) = &config.target.scope {
        // Only now, so that no process is disturbed for a recording that cannot be made.
        if let Some(agent) = agent {
            let pids: BTreeSet<_> = running.threads().iter().map(|task| task.pid).collect();
            warnings.extend(pids.into_iter().filter_map(|pid| agent.attach(pid)));
        }
        warnings.extend(running.pids.iter().filter_map(|&pid| dotnet::attach_notice(pid)));
        let left_out = running.children_left_out();
        if left_out > 0 && config.target.inherit {
            warnings.push(RecordingWarning::ChildrenLeftOut(left_out));
        }
    }
    for warning in &warnings {
        messages.send(Message::Update(Update::Warning(warning.clone()))).ok();
    }
    warnings.into_iter().map(Note::from).collect()
}

/// What the end of the recording is compared with.
struct Baseline {
    reaped: CpuTimes,
    /// Why CPU time of the command is in no sample, if all of it is meant to be.
    unseen_time: Option<Unsampled>,
    /// The kernel's limit on sampling rates. It lowers that, for everyone and for good, when the interrupts of
    /// hardware counters take long, as they do when they copy a stack. `None` if no such counter is sampled.
    rate_limit: Option<i64>,
}

fn unseen_time(config: &SamplingConfig, started: &Started) -> Option<Unsampled> {
    if config.target.scope != Scope::Command || !engine::sees_all_time(config) || !config.excluded.is_empty()
    {
        return None;
    }
    match started.setup.period? {
        // Polling misses the processes that live too briefly.
        Period::Measured => Some(Unsampled::Short),
        // Perf events miss the time of processes that the kernel lets go of.
        _ => Some(Unsampled::Unfollowed),
    }
}

/// What is left of a session once its last segment is on its way.
pub(crate) struct Remains {
    journal: Option<io::Result<Journal>>,
    /// The ids of the processes that have not been seen to end.
    pub survivors: Vec<u32>,
    /// The tracer, if a thread still needs it.
    pub tracing: Option<Tracing>,
}

/// Stops the engine, and sends the last segment to the writer.
fn finish(
    session: Session<'_>,
    reason: StopReason,
    baseline: &Baseline,
    work: SyncSender<Work>,
) -> (Outcome, Remains) {
    let Session {
        mut engine, mut pipeline, supervisor, mut run, mut reported_losses, config, schedule, ..
    } = session;
    // A daemon's middle process may fork and end just after the engine has stopped, so it is looked for before.
    let running_before = if supervisor.exit_status().is_some() {
        describe::running_processes(&engine.processes())
    } else {
        Vec::new()
    };
    let tracing = engine.stop(&mut pipeline);
    engine.measure(&mut pipeline, true);
    run.duration_ns = config.clock.now().saturating_sub(run.start_ns);
    run.finished = true;
    run.exit_status = supervisor.exit_status();
    if let Some(reason) = baseline.unseen_time {
        let cpu_ns = reaped_cpu().since(baseline.reaped).total_ns();
        pipeline.account(Usage::Whole {
            from: run.start_ns,
            to: run.start_ns + run.duration_ns,
            cpu_ns,
            reason,
        });
    }

    let mut warnings = Vec::new();
    if run.exit_status.is_some() {
        let mut processes = describe::running_processes(&engine.processes());
        if processes.is_empty() {
            processes = running_before;
        }
        if !processes.is_empty() {
            run.survivors = processes.len() as u32;
            warnings.push(RecordingWarning::Survivors { processes, were_awaited: schedule.wait_all });
        }
    }
    if let Some(before) = baseline.rate_limit
        && let Some(after) = proc::sysctl(MAX_SAMPLE_RATE).filter(|&after| after < before)
    {
        warnings.push(RecordingWarning::RateLimitLowered { before, after });
    }
    let mut account = reported_losses.advance_to(engine.losses().with_dropped(pipeline.feedback().dropped));
    account.notes.extend(warnings.iter().cloned().map(Note::from));

    if let Some(part) = engine.end_own_segment(&run, true) {
        pipeline.send_to_writer(Work::Include(part));
    }
    let (resolver, journal) = pipeline.finish();
    let survivors: BTreeSet<_> =
        resolver.running().iter().map(|task| task.pid).chain(engine.processes()).collect();
    let outcome =
        Outcome { exit_status: run.exit_status, reason, last_profile: None, warnings, write_error: None };
    let mut segment = resolver.finish();
    segment.profile.run = run;
    account.notes.append(&mut segment.profile.account.notes);
    segment.profile.account = account;
    work.send(Work::Finish(Box::new(segment), reason)).ok();
    (outcome, Remains { journal, survivors: Vec::from_iter(survivors), tracing })
}
