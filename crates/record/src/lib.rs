//! Records running programs.
//!
//! ```text
//! engine ──▶ pipeline ──(in place)──▶ Resolver ──▶ writer thread: Namer ──▶ sink
//!               ╰───(backlog thread)──────╯
//! ```
//!
//! [`record`] carries out a [`Recording`]. Its result is one profile or several, each made of segments, and a
//! [`SegmentSink`] decides what becomes of those.
#![cfg(target_os = "linux")]

mod config;
pub mod daemon;
mod dotnet;
mod engine;
mod error;
mod heap;
mod node;
mod pipeline;
mod plan;
mod processes;
mod rotation;
mod save;
mod scheduling;
mod session;
mod settings;
pub mod sink;
mod survey;
mod system;
mod warning;
mod writer;

pub use calor_resolve::Exclusions;
pub use config::{CallStacks, Clock, EngineChoice, HeapConfig, SamplingConfig};
pub use engine::EngineWarning;
pub use error::{Error, EventObstacle, PerfFeature};
pub use plan::{NodeAgent, NodeConfig, Recording, Schedule, Trigger, TriggerAction};
pub use save::{gzip_recording, write_profile};
pub use settings::ChangedSettings;
pub use survey::Survey;
pub use warning::RecordingWarning;

use calor_target::{OrderError, Reply, Running, Scope, SignalPolicy, StopReason, Supervisor, Target, proc};
use sink::{SavedProfile, SegmentSink};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Deeply nested C++ names are demangled by recursion.
const STACK_SIZE: usize = 16 << 20;

/// News from a recording in progress.
#[derive(Debug)]
pub enum Update {
    /// Something that the user should know now.
    Warning(RecordingWarning),
    /// The recording has hold of its target, and takes orders and trigger signals.
    Ready,
    /// The trigger signal has begun a profile.
    Triggered,
    /// Sent up to five times a second while a profile is being recorded.
    Progress {
        /// The length of the profile so far.
        elapsed: Duration,
        /// The samples taken since the recording began.
        samples: u64,
        /// The samples lost since then.
        lost: u64,
    },
    /// The sink has completed a profile, and the recording goes on.
    Saved(SavedProfile),
}

/// Tells a handler of updates that takes its time that the recording is waiting for it.
#[derive(Debug, Default)]
pub struct RecordingState {
    has_ended: AtomicBool,
}

impl RecordingState {
    /// Whether sampling is over. Signals are not passed on to the command until the handler has returned.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }
}

/// How a recording ended.
#[derive(Debug)]
pub struct Outcome {
    /// The command's status as a shell gives it. `None` after an attach, or if Calor ended the command because
    /// the recording was over.
    pub exit_status: Option<i32>,
    /// What ended it.
    pub reason: StopReason,
    /// The profile that the end of the recording has completed, if one was open.
    pub last_profile: Option<SavedProfile>,
    /// What only the end has shown. That profile has these among its notes.
    pub warnings: Vec<RecordingWarning>,
    /// Why the sink stopped short of the end, if it did.
    pub write_error: Option<std::io::Error>,
}

/// What the recording's threads send to the one that called [`record`].
enum Message {
    Update(Update),
    /// The answer to an order, which is due once the updates before it have been handled.
    Reply(Reply, Result<(), OrderError>),
}

/// Records into `sink` until the target ends, the time is up or a signal says so. `on_update` runs on the
/// calling thread, and sampling does not wait for it.
///
/// The signals that ask a program to stop are blocked meanwhile, so no other thread may be running yet, unless it
/// blocks all signals.
pub fn record(
    recording: Recording,
    sink: &mut dyn SegmentSink,
    mut on_update: impl FnMut(Update, &RecordingState),
) -> Result<Outcome, Error> {
    system::fit_address_space()?;
    let policy = SignalPolicy {
        has_command: !recording.sampling.target.command.is_empty(),
        stops_at_once: recording.schedule.stops_at_once,
        trigger: recording.schedule.trigger.map(|trigger| trigger.signal),
    };
    let mut supervisor = Supervisor::new(policy)?;
    // A raw recording is named when it is read, and the agent's logs are gone by then.
    let node = if recording.raw_output.is_some() { NodeConfig::DISABLED } else { recording.node };
    let agent = node::Agent::for_recording(&recording.sampling.target, node);
    if agent.is_none() {
        calor_output::ScratchDir::remove_abandoned();
    }
    let state = RecordingState::default();
    if let Scope::Running(running) = &recording.sampling.target.scope
        && node.agent != NodeAgent::Never
        && !node.inspector
    {
        for warning in running.pids.iter().filter_map(|&pid| node::plain_attach_notice(pid)) {
            on_update(Update::Warning(warning), &state);
        }
    }

    let (sender, messages) = mpsc::channel();
    let (mut outcome, remains) = std::thread::scope(|scope| {
        // The kernel lets go of traced threads when the thread that traces them ends.
        let recorder = thread("recorder").spawn_scoped(scope, || {
            let result = session::run(recording, sink, &mut supervisor, agent.as_ref(), sender);
            state.has_ended.store(true, Ordering::Relaxed);
            result
        })?;
        for message in messages {
            match message {
                Message::Update(update) => on_update(update, &state),
                Message::Reply(reply, result) => reply.send(result).unwrap_or_default(),
            }
        }
        joined(recorder.join())
    })?;

    if outcome.reason == StopReason::CannotWrite && policy.has_command {
        on_update(Update::Warning(RecordingWarning::WaitingUnrecorded), &state);
        supervisor.run_to_end(None);
        outcome.exit_status = supervisor.exit_status();
    }
    if supervisor.terminate() {
        on_update(Update::Warning(RecordingWarning::Terminated), &state);
        if outcome.reason == StopReason::Signal && !policy.stops_at_once {
            outcome.exit_status = supervisor.exit_status();
        }
    }
    if let Some(agent) = agent {
        agent.remove(&remains.survivors);
    }
    if let Some(tracing) = remains.tracing {
        wait_for_transfers(&tracing, &mut supervisor, |warning| on_update(Update::Warning(warning), &state));
    }
    Ok(outcome)
}

/// Stays until the traced threads have finished their transfers, or the user asks once more for an end.
fn wait_for_transfers(
    tracing: &engine::Tracing,
    supervisor: &mut Supervisor,
    warn: impl FnOnce(RecordingWarning),
) {
    const SILENT_FOR: Duration = Duration::from_millis(500);
    const LOOK_EVERY: Duration = Duration::from_millis(10);
    let start = Instant::now();
    while !tracing.has_ended() && start.elapsed() < SILENT_FOR {
        supervisor.wait(LOOK_EVERY);
    }
    if tracing.has_ended() {
        return;
    }
    supervisor.forget_stop_request();
    warn(RecordingWarning::WaitingForTransfer);
    while !tracing.has_ended() && !supervisor.has_stop_request() {
        supervisor.wait(LOOK_EVERY);
        // A terminal that has gone keeps nobody waiting.
        if supervisor.has_hang_up() {
            supervisor.forget_stop_request();
        }
    }
}

fn thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into()).stack_size(STACK_SIZE)
}

fn joined<T>(result: std::thread::Result<T>) -> T {
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
