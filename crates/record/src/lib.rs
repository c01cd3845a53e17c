//! Records running programs.
//!
//! ```text
//! engine ──▶ pipeline ──(in place)──▶ Resolver ──▶ scribe: Namer, Writer ──▶ file
//!               ╰───(backlog thread)──────╯
//! ```
#![cfg(target_os = "linux")]

mod closing_notes;
mod config;
mod describe;
mod engine;
mod error;
mod flight;
mod folder;
mod intervals;
mod node;
mod options;
mod pipeline;
mod rotation;
mod save;
mod scheduling;
mod scribe;
mod session;
mod settings;
mod survey;
mod system;

pub use calor_output::Output;
pub use calor_resolve::Exclusions;
pub use calor_target::{
    AppSearch, Cgroup, CommandUsage, Control, Order, Reply, Running, SavePath as FlightPath, Scope,
    StopReason as Ending, Target, inherit_signals, proc::online_cpus,
};
pub use config::{CallStacks, Clock, EngineChoice, SamplingConfig};
pub use engine::EngineWarning;
pub use error::{Error, EventObstacle, PerfFeature};
pub use folder::{Filing, Folder};
pub use options::{Destination, NodeAgent, Options};
pub use save::{gzip_recording, is_perf_data, write_profile};
pub use settings::ChangedSettings;
pub use survey::Survey;

use calor_profile::Profile;
use calor_target::{SignalPolicy, Supervisor, proc};
use std::sync::mpsc;
use std::time::Duration;

/// Deeply nested C++ names are demangled by recursion.
const STACK_SIZE: usize = 16 << 20;

/// News from a recording in progress.
#[derive(Clone, Debug)]
pub enum Update {
    /// Something that the user should know now.
    Notice(String),
    /// It has hold of its target, and takes orders.
    Started,
    /// Sent five times a second.
    Progress {
        /// How long it has run.
        elapsed: Duration,
        /// Samples taken.
        samples: u64,
        /// Samples lost.
        lost: u64,
    },
}

/// How a recording ended.
#[derive(Debug)]
pub struct Outcome {
    /// The command's status as a shell gives it. `None` after an attach, or if Calor ended the command because
    /// the recording was over.
    pub exit_status: Option<i32>,
    /// Why.
    pub ending: Ending,
    /// Why the file stops short of the end, if it does.
    pub write_error: Option<std::io::Error>,
}

/// Records into `destination` until the target ends, the time is up or a signal says so. `on_update` runs on
/// the calling thread, and `on_segment` sees each part of the profile as it is written.
///
/// The signals that ask a program to stop are blocked meanwhile, so no other thread may be running yet.
pub fn record(
    options: Options,
    destination: Destination,
    mut on_update: impl FnMut(Update),
    on_segment: impl FnMut(&Profile) + Send,
) -> Result<Outcome, Error> {
    let has_command = !options.target.command.is_empty();
    let policy =
        SignalPolicy { has_command, stops_at_once: options.ends_on_signal, trigger: options.toggle_signal };
    let mut supervisor = Supervisor::new(policy)?;
    let ends_on_signal = options.ends_on_signal;
    // A raw recording is named when it is read, and the agent's logs are gone by then.
    let is_raw = matches!(destination, Destination::Raw { .. });
    let agent = if is_raw { None } else { node::Agent::for_recording(&options) };
    if agent.is_none() {
        calor_output::Scratch::remove_abandoned();
    }
    if let Scope::Running(running) = &options.target.scope
        && options.node_agent != NodeAgent::Never
        && !options.node_inspector
        && !is_raw
    {
        for notice in running.pids.iter().filter_map(|&pid| node::plain_attach_notice(pid)) {
            on_update(Update::Notice(notice));
        }
    }
    let (updates, news) = mpsc::channel();
    let (mut outcome, survivors) = std::thread::scope(|scope| {
        // The kernel lets go of traced threads when the thread that traces them ends.
        let session = thread("recorder").spawn_scoped(scope, || {
            session::run(options, destination, &mut supervisor, agent.as_ref(), updates, on_segment)
        })?;
        news.into_iter().for_each(&mut on_update);
        joined(session.join())
    })?;
    if outcome.ending == Ending::CannotWrite && has_command {
        on_update(Update::Notice(
            "The profile cannot be written any more. Waiting for the command to end.".into(),
        ));
        supervisor.run_to_end(None);
        outcome.exit_status = supervisor.exit_status();
    }
    if supervisor.terminate() {
        on_update(Update::Notice("The command was still running, and has been terminated.".into()));
        if outcome.ending == Ending::Signal && !ends_on_signal {
            outcome.exit_status = supervisor.exit_status();
        }
    }
    if let Some(agent) = agent {
        agent.remove(&survivors);
    }
    Ok(outcome)
}

fn thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into()).stack_size(STACK_SIZE)
}

fn joined<T>(result: std::thread::Result<T>) -> T {
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
