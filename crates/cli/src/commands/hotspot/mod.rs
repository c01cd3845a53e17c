//! `calor hotspot`

mod args;
mod recording;
mod report;

pub use args::Args;

use super::annotate;
use super::ending::{Cancel, Ending, Presentation, ProfileOrigin, Saved, unused_temporary_name};
use crate::console::Console;
use crate::files::outputs::{Guard, buffered, write_or_rescue};
use crate::files::{self, DEFAULT_PROFILE};
use crate::target::refuse_redirected;
use crate::text::{say, write_quality};
use anyhow::{Context, Result, anyhow, bail};
use calor_analysis::Digest;
use calor_annotate::{AnnotatedFunction, SourceFinder, SourcesAndCode, Views, gather, package};
use calor_binary::Locator;
use calor_output::{FileKind, Output, ScratchDir};
use calor_profile::{EventId, Profile};
use calor_target::StopReason;
use calor_viewer::{CodeFinder, Page, Side};
use nix::sys::resource::{UsageWho, getrusage};
use recording::EarlierFile;
use report::Layout;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const SCREENFUL: usize = 15;
/// How many functions `--dwarf` shows, if they have this share.
const ANNOTATED: (usize, f64) = (5, 0.02);
/// How many a package holds.
const PACKED: (usize, f64) = (200, 0.001);
/// A shell's status for a process that Ctrl-\ ended.
const CANCELLED: u8 = 131;

/// The path that `-o` stands for, with an extension.
fn named(args: &Args, extension: &str) -> Option<PathBuf> {
    let name = args.output.as_deref()?;
    let name = if name.is_dir() { name.join("hotspot") } else { name.into() };
    let has_ours =
        name.extension().is_some_and(|given| ["tar", "calor", "txt"].iter().any(|ours| given == *ours));
    Some(if has_ours { name.with_extension(extension) } else { name.with_added_extension(extension) })
}

fn page_faults() -> u64 {
    getrusage(UsageWho::RUSAGE_CHILDREN)
        .map_or(0, |usage| (usage.minor_page_faults() + usage.major_page_faults()) as u64)
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let recording = args.plan()?;
    let (extension, default) = if args.package { ("tar", "hotspot.tar") } else { ("calor", DEFAULT_PROFILE) };
    let path = named(args, extension).unwrap_or(default.into());
    let (earlier, guard) = (EarlierFile::at(&path), Guard { force: args.force, command: &args.workload });
    let reserve =
        |path: &Path, kind| refuse_redirected(path, &args.workload).and_then(|()| guard.reserve(path, kind));
    let output = reserve(&path, if args.package { FileKind::Package } else { FileKind::Profile })?;
    let report_file = match named(args, "txt") {
        Some(path) if !args.package => Some(reserve(&path, FileKind::Report)?),
        _ => None,
    };
    // A package is made at the end. Until then its profile stands beside it.
    let mut interim = None;
    if args.package && output.is_file() {
        interim = Output::reserve(&unused_temporary_name(&path), FileKind::Profile, false).ok();
    }
    let scratch = ScratchDir::new().context("cannot make a folder in TMPDIR")?;
    let (draft, faults_before) = (scratch.path().join(DEFAULT_PROFILE), page_faults());
    let max_rows =
        args.top.map_or(if io::stdout().is_terminal() { SCREENFUL } else { usize::MAX }, |top| top as usize);
    let layout = Layout { max_rows, long_names: args.long_name };

    let copy = if args.package { interim.clone() } else { Some(output.clone()) };
    let recording::Recorded { outcome, copy_error, mut text } =
        recording::record(args, recording, &draft, copy, layout)?;
    let status = ExitCode::from(outcome.exit_status.unwrap_or(0) as u8);
    if outcome.reason == StopReason::Cancelled {
        remove_interim(interim);
        if output.is_published() {
            earlier.restore().with_context(|| files::cannot_write(&path))?;
        }
        args.warn("cancelled; nothing was written");
        return Ok(CANCELLED.into());
    }
    if let Some(cause) = outcome.write_error {
        bail!("{cause}");
    }
    if outcome.last_profile.is_none() {
        args.warn("the recording ended before -D had passed, so nothing has been written");
        return Ok(status);
    }
    if let Some(cause) = copy_error.filter(|_| !args.package) {
        return Err(rescue(&draft, &cause));
    }

    let profile = finish(args, if args.package || !output.is_file() { &draft } else { &path })?;
    let is_whole_run = outcome.exit_status.is_some() && args.delay.is_zero() && profile.run.cpus.is_empty();
    let (shown, material) = (text.len(), gather_material(args, &profile));
    let faults = is_whole_run.then(|| page_faults() - faults_before);
    write_report(&mut text, args, &profile, &material, layout, faults)?;

    // The files come first, in case standard output has been closed.
    let mut written = Vec::new();
    if !args.package {
        written.push(format!("wrote the profile {}", path.display()));
    }
    let mut write = |what: &str, output: &Output, write: &dyn Fn(&mut files::Sink) -> io::Result<()>| {
        written.push(format!("wrote the {what} {}", output.path().display()));
        write_or_rescue(output, |file| buffered(file, write))
    };
    if args.package {
        let mut database = Vec::new();
        calor_formats::sqlite::write(&profile, &mut database)?;
        write("package", &output, &|out| package::write(out, &profile, &database, &material))?;
        remove_interim(interim);
    }
    if let Some(report_file) = &report_file {
        write("report", report_file, &|out| out.write_all(&text))?;
    }
    if args.graph {
        let time = jiff::Zoned::now().strftime("%Y%m%d-%H%M%S").to_string();
        // Only a run that ended within the same second can have made a file of such a name.
        let beside = |name: String| Output::reserve(&path.with_file_name(name), FileKind::Other, true);
        let (log, page) =
            (beside(format!("callstack-{time}.log"))?, beside(format!("Flamegraph-{time}.html"))?);
        write("call stacks", &log, &|out| calor_formats::folded::write(&profile, EventId::MAIN, out))?;
        let finder = SourceFinder { folders: args.src_dir.clone(), ..SourceFinder::default() };
        let code = CodeFinder { finder, material, ..CodeFinder::default() };
        write("flame graph", &page, &|out| {
            Page::of(Side::new(&profile).with_faults(faults)).write(Some(&code), out)
        })?;
    }
    files::unless_pipe_closed(
        io::stdout().write_all(&text[shown..]).context("cannot write to standard output"),
    )?;
    if args.shows_progress() {
        for line in &written {
            say(line);
        }
    }
    Ok(status)
}

/// Gives the profile at `path` the names that come only after the recording, and reads it.
fn finish(args: &Args, path: &Path) -> Result<Profile> {
    let console = if args.shows_progress() { Console::Stderr } else { Console::Silent };
    // The report takes the place of the summary.
    let mut ending = Ending::new(
        console,
        Locator::default(),
        ProfileOrigin::ThisMachine { gzip: false },
        Presentation::default(),
    );
    let mut saved = Saved::new(path, None);
    ending.finish(&mut saved, Cancel::ByInterrupt)?;
    saved.profile.map_or_else(|| files::read(path), Ok)
}

fn remove_interim(interim: Option<Output>) {
    if let Some(interim) = interim {
        std::fs::remove_file(interim.path()).ok();
    }
}

/// Keeps the temporary `draft` of a profile whose own disk took no more, and says where.
fn rescue(draft: &Path, cause: &io::Error) -> anyhow::Error {
    let keep = || {
        let (_, path) = tempfile::Builder::new().prefix("rescued-").suffix(".calor").tempfile()?.keep()?;
        std::fs::rename(draft, &path).map(|()| path)
    };
    match keep() {
        Ok(path) => anyhow!("{cause}. The recording is in {} instead", path.display()),
        Err(_) => anyhow!("{cause}"),
    }
}

fn hot_functions(profile: &Profile, (max_count, min_share): (usize, f64)) -> Vec<AnnotatedFunction> {
    AnnotatedFunction::heaviest(profile, EventId::MAIN, max_count, min_share)
}

fn gather_material(args: &Args, profile: &Profile) -> SourcesAndCode {
    let mut material = SourcesAndCode::default();
    if args.package || args.dwarf {
        let subjects = hot_functions(profile, if args.package { PACKED } else { ANNOTATED });
        let trusts_profile = super::sources::is_of_own_command(&profile.run);
        let finder =
            SourceFinder { folders: args.src_dir.clone(), trusts_profile, ..SourceFinder::default() };
        gather(&mut material, profile, &subjects, &Locator::default(), &finder);
    }
    material
}

fn write_report(
    out: &mut Vec<u8>,
    args: &Args,
    profile: &Profile,
    material: &SourcesAndCode,
    layout: Layout,
    faults: Option<u64>,
) -> io::Result<()> {
    let digest = Digest::of(profile);
    report::write_own_tables(out, &digest)?;
    report::write_table(out, "ALL", &digest, layout)?;
    writeln!(out, "{} milliseconds time elapsed\n", profile.run.duration_ns / 1_000_000)?;
    if args.dwarf {
        let views = Views { source: true, assembly: true, cold: false };
        annotate::write_all(out, profile, &hot_functions(profile, ANNOTATED), material, views)?;
    }
    write_quality(out, &digest)?;
    report::write_tuning_path(out, profile, faults)?;
    report::write_advice_on_waits(out, &digest)
}
