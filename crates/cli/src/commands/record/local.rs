//! `calor record` on this machine.

use super::Args;
use super::destination::{Destination, FilePlan, Unwinding};
use super::finisher::Finisher;
use super::plan::{KernelSettings, Plan};
use crate::commands::background::{self, Orders};
use crate::commands::ending::{Ending, ProfileOrigin};
use crate::console::Console;
use crate::files::server::counted;
use crate::hints;
use crate::status_line::StatusLine;
use anyhow::{Result, bail, ensure};
use calor_analysis::{amount, duration, grouped};
use calor_perf_event::Catalog;
use calor_profile::{Note, Unit};
use calor_record::daemon::ServiceKind;
use calor_record::{ChangedSettings, Outcome, Schedule, TriggerAction, Update};
use calor_target::{Control, SavePath, StopReason};
use std::path::Path;
use std::time::Duration;

/// Returns Calor's status, which is the command's.
pub(super) fn run(args: &Args) -> Result<u8> {
    if let Some(path) = args.file.output.as_ref().filter(|_| args.control().is_some()) {
        let own_streams = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self"];
        anyhow::ensure!(
            !own_streams.iter().any(|stream| path.starts_with(stream)),
            "a recorder in the background cannot write to {}; give -o a file or a named pipe",
            path.display()
        );
    }
    let save_to = match &args.file.output {
        Some(path) => Some(SavePath { path: std::path::absolute(path)?, force: args.file.force }),
        None => None,
    };
    background::run(ServiceKind::Record, args.control(), save_to, |console, orders| {
        let catalog = Catalog::host();
        let mut plan = Plan::new(args, &catalog)?;
        // The files are reserved only after the wait for an app, which a signal may end at any moment.
        plan.files.check()?;
        args.target.add_apps(&mut plan.recording.sampling.target, console)?;
        record(plan, &catalog, console, orders)
    })
}

fn record(plan: Plan, catalog: &Catalog, console: &Console, orders: Option<Orders>) -> Result<u8> {
    let Plan { mut recording, files, .. } = plan;
    let is_raw = files.destination == Destination::File(Unwinding::WhenRead);
    let origin = if is_raw { ProfileOrigin::Raw } else { ProfileOrigin::ThisMachine { gzip: files.gzip } };
    let ending = Ending::new(console.clone(), recording.locator.clone(), origin, plan.presentation);
    let (mut sink, reserved) = files.open(recording.sampling.clock, console)?;
    recording.raw_output = reserved.raw.clone();
    recording.schedule.control = orders.map(|orders| Control { orders, paused: plan.waits_for_start });
    let (greetings, is_toggled) = (greetings(&recording.schedule, &files), recording.schedule.is_toggled());
    let is_folder = reserved.folder.is_some();
    let temporary_raw = reserved.raw.as_ref().filter(|_| !is_raw).map(|raw| raw.path().to_owned());
    let mut finisher = Finisher::new(ending, &files, reserved);
    let settings = change_settings(&plan.settings, catalog, console);
    let mut status_line = StatusLine::default();
    let outcome = calor_record::record(recording, &mut *sink, |update, state| match update {
        Update::Warning(warning) => {
            status_line.clear();
            console.say(&hints::with_hint(&warning));
            finisher.ending.said.push(warning.into());
        }
        Update::Ready => {
            for line in &greetings {
                console.say(line);
            }
            console.ready();
            finisher.start_pushing();
        }
        Update::Triggered => console.say("recording"),
        Update::Progress { .. } if is_folder => {}
        Update::Progress { elapsed, samples, lost } => {
            let (seconds, samples, lost) = (elapsed.as_secs_f64(), grouped(samples), grouped(lost));
            status_line.show(&format!(
                "calor: recording, {seconds:.1} s, {samples} samples, {lost} lost. Ctrl-C stops."
            ));
        }
        Update::Saved(profile) => {
            status_line.clear();
            if plan.is_verbose && is_folder {
                console.say(&format!("closed {}", profile.path.display()));
            }
            finisher.finish_meanwhile(profile, &|| state.has_ended());
        }
    })?;
    drop((status_line, settings));

    let Outcome { exit_status, reason, last_profile, warnings, write_error } = outcome;
    for warning in warnings {
        if let Some(hint) = hints::for_warning(&warning) {
            finisher.ending.hints.push((Note::from(warning), hint));
        }
    }
    if reason == StopReason::SizeLimit {
        console.say("the file has reached --data-limit");
    }
    let last_path = finisher.finish_all(last_profile.filter(|_| write_error.is_none()))?;
    if let Some(cause) = write_error {
        if let Some(path) = temporary_raw {
            leave_raw_file(&path, console);
        }
        // As an `io::Error`, a recording's closed pipe would pass for a closed standard output, and so for success.
        bail!("{cause}");
    }
    if plan.expects_kernel_frames && finisher.has_kernel_frames == Some(false) {
        console.say("--kernel-callchain needs root, or kernel.perf_event_paranoid of 1 or less; there are no kernel frames");
    }
    match files.destination {
        Destination::Folder { .. } => {
            console.say(&format!(
                "recorded {} into {}",
                counted(finisher.count, "profile"),
                files.path.display()
            ));
        }
        Destination::Window { .. } => {}
        _ if finisher.count > 0 => {}
        _ if is_toggled => console.say("no signal came, so there is no profile"),
        _ => console.say("sampling was never started, so nothing has been written"),
    }
    if plan.is_verbose {
        say_details(console, reason, last_path.as_deref());
    }
    ensure!(!finisher.has_failed, "not all of the profiles could be finished");
    Ok(exit_status.unwrap_or(0) as u8)
}

/// The temporary file of `--delay-unwind` is all that a failed recording has, unless it is empty.
fn leave_raw_file(path: &Path, console: &Console) {
    match path.metadata() {
        Ok(file) if file.len() == 0 => std::fs::remove_file(path).unwrap_or_default(),
        Ok(_) => console.say(&format!("{} has what was recorded, with its stack bytes", path.display())),
        Err(_) => {}
    }
}

/// What to say once the recorder is ready, where that is not plain from the command line.
fn greetings(schedule: &Schedule, files: &FilePlan) -> Vec<String> {
    let mut lines = Vec::new();
    if let Destination::Folder { interval, .. } = files.destination {
        lines.push(format!(
            "recording into {}, a profile every {} s",
            files.path.display(),
            interval.as_secs_f64()
        ));
    }
    if let Some(trigger) = schedule.trigger {
        let effect = match trigger.action {
            TriggerAction::Toggle => "starts a profile, and ends it",
            TriggerAction::SaveWindow => "saves the last seconds",
        };
        lines.push(format!("ready. `kill -{} {}` {effect}.", trigger.signal, std::process::id()));
    }
    lines
}

/// A setting that cannot be changed does not keep the recording from being made.
fn change_settings(wanted: &KernelSettings, catalog: &Catalog, console: &Console) -> ChangedSettings {
    let mut settings = ChangedSettings::default();
    if let Some(percent) = wanted.cpu_limit
        && let Err(cause) = settings.limit_cpu(percent)
    {
        console.say(&format!(
            "--cpu-limit has no effect: only root can set kernel.perf_cpu_time_max_percent ({cause})"
        ));
    }
    let resize = |size| anyhow::Ok(settings.size_cmdlines(catalog.tracefs()?, size)?);
    if let Some(Err(cause)) = wanted.cmdline_size.map(resize) {
        console
            .say(&format!("--cmdline-size has no effect: only root can set saved_cmdlines_size ({cause})"));
    }
    settings
}

/// What `--verbose` adds. `file` is the last profile.
fn say_details(console: &Console, reason: StopReason, file: Option<&Path>) {
    let why = match reason {
        StopReason::TargetEnded => "with its target",
        StopReason::Duration => "after -d",
        StopReason::SizeLimit => "at --data-limit",
        StopReason::Signal | StopReason::Cancelled => "by a signal",
        StopReason::Ordered => "by --control stop",
        StopReason::CannotWrite => "when the file took no more",
    };
    let mut text = format!("Ended     {why}\n");
    if let Ok(cost) = nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now() {
        text += &format!("Recorder  {} of CPU time\n", duration(Duration::from(cost).as_nanos() as u64));
    }
    if let Some(Ok(file)) = file.map(Path::metadata) {
        text += &format!("File      {}\n", amount(file.len(), Unit::Bytes));
    }
    console.put(text.as_bytes());
}
