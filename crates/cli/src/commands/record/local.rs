//! `calor record` on this machine.

use super::{Args, every, heap, toggle};
use crate::background::{Address, Console};
use crate::commands::{recorded, symbolize};
use crate::control::Word;
use crate::files::{self, cannot_write};
use crate::flags::Flags;
use crate::status_line::StatusLine;
use anyhow::{Context, Result, bail};
use calor_analysis::{Digest, amount, duration, grouped, share};
use calor_binary::Locator;
use calor_formats::Detail;
use calor_perf_event::Catalog;
use calor_profile::ModuleKind;
use calor_record::{
    Cgroup, ChangedSettings, Destination, Ending, Options, Output, Scope, Update, is_perf_data,
};
use calor_resolve::{JitLogs, Renamer};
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
            let allowed = ["control", "name", "output"];
            flags.allow_only(&allowed[..if word == Word::Output { 3 } else { 2 }], &word.as_obstacle())?;
            address.send(word, args.output.as_deref())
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
        return toggle::record(Options { target, ..options }, signal, args.output());
    }
    if args.every.interval.is_some() {
        return every::record(args, options, cgroup, &catalog);
    }
    // Once to fail early, and again after the wait for an app, which a signal may end at any moment.
    drop(reserve(args)?);
    let target = args.target.find(cgroup, console)?;
    let (destination, page, last_output) = reserve(args)?;
    let (locator, control) =
        (options.locator.clone(), console.control(!args.backtrack && !args.target.restart));
    let settings = change_settings(args, &catalog, console);

    let (mut digest, mut said, mut status) = (Digest::default(), Vec::new(), StatusLine::default());
    let on_update = |update| match update {
        Update::Notice(notice) => {
            status.clear();
            console.say(&notice);
            said.push(notice);
        }
        Update::Started => console.ready(),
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
    if let Some(cause) = outcome.write_error {
        bail!("{}: {cause}. It holds what was recorded until then", cannot_write(&first_file(args)));
    } else if args.backtrack {
        return Ok(0);
    }
    if outcome.ending == Ending::Limit {
        console.say("the file has reached --data-limit");
    }
    if args.kernel_callchain && !digest.run.kernel_frames {
        console.say("--kernel-callchain needs root, or kernel.perf_event_paranoid of 1 or less; there are no kernel frames");
    }
    complete(args, &locator, last_output, &mut digest)?;
    if let Some((path, page)) = args.html.as_deref().zip(page) {
        let profile = files::read_with(args.output(), &locator, Detail::Samples)?;
        let written = page
            .begin()
            .and_then(|file| files::finish(Box::new(file), |out| calor_viewer::write(&profile, out)));
        written.with_context(|| cannot_write(path))?;
        // Freeing a large profile takes a while, and the process is about to end.
        std::mem::forget(profile);
    }
    digest.account.notes.retain(|note| !said.contains(note));
    if !args.quiet {
        recorded::write_summary(console, &digest, args.output(), args.html.as_deref()).ok();
    }
    args.verbose.then(|| write_details(console, outcome.ending, args.output()).ok());
    if !args.disable_unwind {
        crate::commands::debuginfod::improve_recording(
            args.output(),
            args.html.as_deref(),
            args.gzip,
            args.quiet,
            console,
        );
    }
    if args.report {
        console.report(args.output())?;
    }
    Ok(outcome.exit_status.unwrap_or(0) as u8)
}

/// The file that is written during the recording.
fn first_file(args: &Args) -> PathBuf {
    if args.delay_unwind { args.output().with_added_extension("tmp") } else { args.output().into() }
}

/// Where the recording goes, the page, and the output if that is written only afterwards.
fn reserve(args: &Args) -> Result<(Destination, Option<Output>, Option<Output>)> {
    let (path, limit) = (args.output(), args.data_limit);
    let (output, page) = (Output::reserve(path)?, args.html.as_deref().map(Output::reserve).transpose()?);
    let needs_file = [
        (page.is_some(), "--html"),
        (args.report, "--report"),
        (args.backtrack, "--backtrack"),
        (args.delay_unwind, "--delay-unwind"),
        (args.disable_unwind, "--disable-unwind"),
        (limit.is_some(), "--data-limit"),
        (is_perf_data(path), "perf.data"),
    ];
    if args.html.as_deref().is_some_and(|page| files::is_same_file(page, path)) {
        bail!("-o and --html name the same file");
    } else if let Some((_, flag)) = needs_file.into_iter().find(|&(given, _)| given && !path.is_file()) {
        bail!("for {flag}, -o must be a regular file");
    }
    Ok(match () {
        () if args.backtrack => (
            Destination::Flight {
                path: path.into(),
                gzip: args.gzip,
                window: Duration::from_secs(args.backtrack_sec),
            },
            page,
            None,
        ),
        () if args.delay_unwind => {
            (Destination::Raw { output: Output::reserve(&first_file(args))?, limit }, page, Some(output))
        }
        () if args.disable_unwind => (Destination::Raw { output, limit }, page, None),
        () => (Destination::Profile { output, limit }, page, None),
    })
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
    is_short.then(|| JitLogs { not_before: Some(started), ..JitLogs::default() })
}

/// Makes the file that was asked for out of the one that was recorded.
fn complete(args: &Args, locator: &Locator, reserved: Option<Output>, digest: &mut Digest) -> Result<()> {
    let path = args.output();
    if args.disable_unwind {
        digest.account.note("The stacks are unwound when the file is read, which needs the same binaries.");
        digest.forget_stack_ends();
        return args
            .gzip
            .then(|| calor_record::gzip_privately(path))
            .transpose()
            .map(drop)
            .with_context(|| cannot_write(path));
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
    let first: &Path = &first_file(args);
    let mut profile = files::read_with(first, locator, Detail::Samples)?;
    if let Some(renamer) = &mut renamer {
        renamer.rename(&mut profile);
    }
    drop(reserved);
    calor_record::save(path, &profile, args.gzip)
        .with_context(|| format!("{}; the recording is in {}", cannot_write(path), first.display()))?;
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
        Ending::Target => "with its target",
        Ending::Duration => "after -d",
        Ending::Limit => "at --data-limit",
        Ending::Signal | Ending::Cancelled => "by a signal",
        Ending::Ordered => "by --control stop",
        Ending::CannotWrite => "when the file took no more",
    };
    let cost = Duration::from(nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?).as_nanos() as u64;
    let size = amount(file.metadata()?.len(), calor_profile::Unit::Bytes);
    writeln!(out, "Ended     {why}\nRecorder  {} of CPU time\nFile      {size}", duration(cost))
}
