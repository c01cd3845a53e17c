//! Records running programs, or [counts](count) their events.
//!
//! ```text
//! engine ──▶ pipeline ──(in place)──▶ Resolver ──▶ scribe: Namer, Writer ──▶ file
//!               ╰───(backlog thread)──────╯
//! ```
#![cfg(target_os = "linux")]

mod child;
mod closing_notes;
mod control;
mod count;
mod describe;
mod engine;
mod error;
mod flight;
mod folder;
mod inherited;
mod intervals;
mod node;
mod options;
mod pipeline;
mod plain;
mod proc;
mod relay;
mod save;
mod scribe;
mod session;
mod settings;
mod signals;
mod steering;
mod survey;
mod system;
mod target;
mod witness;

pub use calor_output::Output;
pub use calor_resolve::Exclusions;
pub use child::CommandUsage;
pub use control::{Control, Order, Reply};
pub use count::{CountOptions, CountUpdate, Counted, count, is_countable};
pub use error::Error;
pub use flight::FlightPath;
pub use folder::{Filing, Folder};
pub use inherited::inherit_signals;
pub use options::{CallStacks, Clock, Destination, EngineChoice, NodeAgent, Options};
pub use plain::run;
pub use proc::online_cpus;
pub use save::{gzip_recording, is_perf_data, write_profile};
pub use settings::ChangedSettings;
pub use survey::Survey;
pub use target::{AppSearch, Cgroup, Running, Scope, Target};

use calor_profile::Profile;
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

/// Why a recording or a count ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The target did.
    Target,
    /// The time was up.
    Duration,
    /// The file reached its limit.
    Limit,
    /// A signal said so.
    Signal,
    /// SIGQUIT did, with [`Options::ends_on_signal`].
    Cancelled,
    /// [`Order::Stop`] did.
    Ordered,
    /// The file took no more.
    CannotWrite,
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
    let mut signals = signals::Signals::block_with(options.toggle_signal)?;
    if !options.target.command.is_empty() {
        signals.hang_up_stops = false;
        signals.watch_group();
    }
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
    let (child, mut outcome, survivors) = std::thread::scope(|scope| {
        // The kernel lets go of traced threads when the thread that traces them ends.
        let session = thread("recorder").spawn_scoped(scope, || {
            session::run(options, destination, &signals, agent.as_ref(), updates, on_segment)
        })?;
        news.into_iter().for_each(&mut on_update);
        joined(session.join())
    })?;
    if let Some(mut child) = child {
        if outcome.write_error.is_some() && !child.is_unwanted() {
            on_update(Update::Notice(
                "The profile cannot be written any more. Waiting for the command to end.".into(),
            ));
            outcome.exit_status = child::wait_out(&mut child, &signals);
        }
        if child.terminate() {
            on_update(Update::Notice("The command was still running, and has been terminated.".into()));
            if outcome.ending == Ending::Signal && !ends_on_signal {
                outcome.exit_status = child.status();
            }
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
