//! `calor record` on this machine.

use super::{Args, every, heap, toggle};
use crate::background::{Address, Console};
use crate::commands::{recorded, symbolize};
use crate::control::Word;
use crate::files::outputs::{Outputs, failure};
use crate::files::{self, cannot_write};
use crate::flags::Flags;
use crate::status_line::StatusLine;
use anyhow::{Context, Result, anyhow, bail};
use calor_analysis::{Digest, amount, duration, grouped, share};
use calor_binary::Locator;
use calor_formats::Detail;
use calor_output::{Kind, Output};
use calor_perf_event::Catalog;
use calor_profile::ModuleKind;
use calor_record::{
    Cgroup, ChangedSettings, Destination, Ending, FlightPath, Options, Scope, Update, is_perf_data,
};
use calor_resolve::{JitLogs, Renamer};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

pub(super) fn run(args: &Args, flags: &Flags) -> Result<ExitCode> {
    let address = Address { command: "record", name: &args.name };
    match args.control {
        _ if args.heap => heap::record(args, flags).map(Into::into),
        None => record(args, flags, &mut Console::default()).map(Into::into),
        Some(Word::Prepare) => address.prepare(|console| record(args, flags, console)),
        Some(word) => {
            let allowed = ["control", "name", "output", "force"];
            flags.allow_only(&allowed[..if word == Word::Output { 4 } else { 2 }], &word.as_obstacle())?;
            flags.require(&[("force", args.output.is_some(), "-o")])?;
            address.send(word, args.output.as_deref(), args.force)
        }
    }
}

/// Returns the command's status.
fn record(args: &Args, flags: &Flags, console: &mut Console) -> Result<u8> {
    let catalog = Catalog::host();
    let options = args.options(flags, &catalog)?;
    let cgroup =
        args.cgroup.as_deref().map(Cgroup::find).transpose()?.map(|cgroup| Scope::System(Some(cgroup)));
    if let Some(signal) = args.toggle_signal {
        let (target, _settings) =
            (args.target.find(cgroup, console)?, change_settings(args, &catalog, console));
        return toggle::record(Options { target, ..options }, signal, args.output(), args.guard());
    }
    if args.every.interval.is_some() {
        return every::record(args, options, cgroup, &catalog);
    }
    // The files are reserved only after the wait for an app, which a signal may end at any moment.
    check_files(args)?;
    let target = args.target.find(cgroup, console)?;
    let (destination, files) = reserve(args)?;
    let first = files.as_ref().map(|files| files.first.clone());
    let (locator, control) =
        (options.locator.clone(), console.control(!args.backtrack && !args.target.restart, first.clone()));
    let starts_paused = control.as_ref().is_some_and(|control| control.paused);
    let settings = change_settings(args, &catalog, console);

    let (mut digest, mut said, mut status) = (Digest::default(), Vec::new(), StatusLine::default());
    let on_update = |update| match update {
        Update::Notice(notice) => {
            status.clear();
            console.say(&notice);
            said.push(notice);
        }
        Update::Started => {
            // A failure is reported at the end, when this is tried again.
            if let Some(first) = first.as_ref().filter(|_| !starts_paused) {
                first.publish().ok();
            }
            console.ready();
        }
        Update::Progress { elapsed, samples, lost } => {
            let (seconds, samples, lost) = (elapsed.as_secs_f64(), grouped(samples), grouped(lost));
            status.show(&format!(
                "calor: recording, {seconds:.1} s, {samples} samples, {lost} lost. Ctrl-C stops."
            ));
        }
    };
    let outcome =
        calor_record::record(Options { target, control, ..options }, destination, on_update, |segment| {
            digest.add(segment)
        })?;
    drop((status, settings));
    let Some(files) = files else {
        return outcome.write_error.map_or(Ok(0), |cause| Err(anyhow!("{cause}")));
    };
    if starts_paused && !files.first.is_published() {
        console.say("sampling was never started, so nothing has been written");
        return Ok(0);
    }
    files.first.publish().map_err(|cause| failure(files.first.path(), &cause))?;
    if let Some(cause) = outcome.write_error {
        bail!("{}. It holds what was recorded until then", failure(files.first.path(), &cause));
    }
    if outcome.ending == Ending::SizeLimit {
        console.say("the file has reached --data-limit");
    }
    if args.kernel_callchain && !digest.run.kernel_frames {
        console.say("--kernel-callchain needs root, or kernel.perf_event_paranoid of 1 or less; there are no kernel frames");
    }
    complete(args, &locator, &files, &mut digest)?;
    if args.html.is_some() {
        let profile = files::read_with(args.output(), &locator, Detail::Samples)?;
        files.outputs.write_page(&profile)?;
        // Freeing a large profile takes a while, and the process is about to end.
        std::mem::forget(profile);
    }
    digest.account.notes.retain(|note| !said.contains(&note.text));
    if !args.quiet {
        recorded::write_summary(console, &digest, args.output(), args.html.as_deref()).ok();
    }
    args.verbose.then(|| write_details(console, outcome.ending, args.output()).ok());
    if !args.disable_unwind {
        crate::commands::debuginfod::improve_recording(&files.outputs, args.gzip, args.quiet, console);
    }
    if args.report {
        console.report(args.output())?;
    }
    Ok(outcome.exit_status.unwrap_or(0) as u8)
}

/// The files of a recording that writes as it goes.
struct Files {
    outputs: Outputs,
    /// The one that is written during the recording: the profile's, or a temporary one for `--delay-unwind`.
    first: Output,
}

fn check_files(args: &Args) -> Result<()> {
    let path = args.output();
    Outputs::check(path, args.html.as_deref(), args.guard())?;
    let needs_file = [
        (args.html.is_some(), "--html"),
        (args.report, "--report"),
        (args.backtrack, "--backtrack"),
        (args.delay_unwind, "--delay-unwind"),
        (args.disable_unwind, "--disable-unwind"),
        (args.data_limit.is_some(), "--data-limit"),
        (is_perf_data(path), "perf.data"),
    ];
    let is_stream = path.exists() && !path.is_file();
    match needs_file.into_iter().find(|&(given, _)| given && is_stream) {
        Some((_, flag)) => bail!("for {flag}, -o must be a regular file"),
        None => Ok(()),
    }
}

/// A flight recorder has no files until it is told to write one.
fn reserve(args: &Args) -> Result<(Destination, Option<Files>)> {
    let (path, limit) = (args.output(), args.data_limit);
    if args.backtrack {
        let path = FlightPath { path: path.into(), force: args.force };
        let window = Duration::from_secs(args.backtrack_sec);
        return Ok((Destination::Flight { path, gzip: args.gzip, window }, None));
    }
    let outputs = Outputs::reserve(path, args.html.as_deref(), args.guard())?;
    let first = if args.delay_unwind {
        Output::reserve(&unused_temporary_name(path), Kind::Other, false)?
    } else {
        outputs.profile.clone()
    };
    let destination = if args.delay_unwind || args.disable_unwind {
        // If this fails, it must be before the command has started.
        first.begin_private().with_context(|| cannot_write(first.path()))?;
        Destination::Raw { output: first.clone(), limit }
    } else {
        Destination::Profile { output: first.clone(), limit }
    };
    Ok((destination, Some(Files { outputs, first })))
}

/// `FILE.tmp`, or `FILE.2.tmp` and so on if that is taken. It is removed later, so it must be new.
fn unused_temporary_name(path: &Path) -> PathBuf {
    let (mut name, mut number) = (path.with_added_extension("tmp"), 1);
    while name.symlink_metadata().is_ok() {
        number += 1;
        name = path.with_added_extension(format!("{number}.tmp"));
    }
    name
}

/// A setting that cannot be changed does not keep the recording from being made.
pub(super) fn change_settings(args: &Args, catalog: &Catalog, console: &mut Console) -> ChangedSettings {
    let mut settings = ChangedSettings::default();
    if let Some(Err(cause)) = args.cpu_limit.map(|percent| settings.limit_cpu(percent)) {
        console.say(&format!(
            "--cpu-limit has no effect: only root can set kernel.perf_cpu_time_max_percent ({cause})"
        ));
    }
    let resize = |size| anyhow::Ok(settings.size_cmdlines(catalog.tracefs()?, size)?);
    if let Some(Err(cause)) = args.cmdline_size.map(resize) {
        console
            .say(&format!("--cmdline-size has no effect: only root can set saved_cmdlines_size ({cause})"));
    }
    settings
}

/// Java can write its perf map as it exits. That is worth a second pass if generated code is short of names.
fn late_jit_logs(digest: &Digest) -> Option<JitLogs> {
    const WORTH_IT: f64 = 0.005;
    let is_short = digest.events.iter().any(|event| {
        let generated = event.unnamed().into_iter().filter(|it| it.module.kind == ModuleKind::Anonymous);
        share(generated.map(|it| it.weight).sum(), event.weight) >= WORTH_IT
    });
    let started = SystemTime::UNIX_EPOCH + Duration::from_secs(digest.run.started_at);
    is_short.then(|| JitLogs::since(started))
}

/// Makes the file that was asked for out of the one that was recorded.
fn complete(args: &Args, locator: &Locator, files: &Files, digest: &mut Digest) -> Result<()> {
    let path = args.output();
    if args.disable_unwind {
        digest.account.note("The stacks are unwound when the file is read, which needs the same binaries.");
        digest.forget_stack_ends();
        if args.gzip {
            calor_record::gzip_recording(&files.first).with_context(|| cannot_write(path))?;
        }
        return Ok(());
    }
    let mut renamer =
        late_jit_logs(digest).map(|logs| Renamer::new(locator.clone(), None).with_jit_logs(Some(logs)));
    if !args.delay_unwind && !is_perf_data(path) {
        if let Some(renamer) = renamer.as_mut().filter(|_| path.is_file()) {
            symbolize::rewrite(path, path, renamer)?;
            *digest = Digest::of(&files::read(path)?);
        }
        return Ok(());
    }
    let first = files.first.path();
    let mut profile = files::read_with(first, locator, Detail::Samples)?;
    if let Some(renamer) = &mut renamer {
        renamer.rename(&mut profile);
    }
    let write = |file: &File| calor_record::write_profile(file, path, &profile, args.gzip);
    let written =
        if args.delay_unwind { files.outputs.profile.write(write) } else { files.first.rewrite(write) };
    written.with_context(|| format!("{}; the recording is in {}", cannot_write(path), first.display()))?;
    *digest = Digest::of(&profile);
    if args.delay_unwind {
        std::fs::remove_file(first)?;
    }
    Ok(())
}

/// What `--verbose` adds.
pub(super) fn write_details(
    out: &mut impl std::io::Write,
    ending: Ending,
    file: &Path,
) -> std::io::Result<()> {
    let why = match ending {
        Ending::TargetEnded => "with its target",
        Ending::Duration => "after -d",
        Ending::SizeLimit => "at --data-limit",
        Ending::Signal | Ending::Cancelled => "by a signal",
        Ending::Ordered => "by --control stop",
        Ending::CannotWrite => "when the file took no more",
    };
    let cost = Duration::from(nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?).as_nanos() as u64;
    let size = amount(file.metadata()?.len(), calor_profile::Unit::Bytes);
    writeln!(out, "Ended     {why}\nRecorder  {} of CPU time\nFile      {size}", duration(cost))
}
