//! `calor hotspot`

mod args;
mod report;

pub use args::Args;

use super::annotate;
use crate::files::outputs::{Guard, buffered, write_or_rescue};
use crate::files::{self, DEFAULT_PROFILE, cannot_write};
use crate::status_line::StatusLine;
use crate::text::{say, write_quality};
use anyhow::{Context, Result};
use calor_analysis::{Digest, share};
use calor_annotate::{Material, SourceFinder, Subject, Views, gather, package};
use calor_binary::Locator;
use calor_output::{Kind, Output, Scratch};
use calor_profile::{EventId, Id, Profile};
use calor_record::{Control, Destination, Ending, Options, Order, Outcome, Update};
use calor_viewer::{Code, Page, Side};
use nix::sys::resource::{UsageWho, getrusage};
use report::Layout;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;

const SCREENFUL: usize = 30;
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
    let options = args.options(|warning| warn(args, warning))?;
    let (extension, default) = if args.package { ("tar", "hotspot.tar") } else { ("calor", DEFAULT_PROFILE) };
    let path = named(args, extension).unwrap_or(default.into());
    let guard = Guard { force: args.force, command: &args.workload };
    let output = guard.reserve(&path, if args.package { Kind::Package } else { Kind::Profile })?;
    let report = named(args, "txt").filter(|_| !args.package);
    let report = report.map(|path| guard.reserve(&path, Kind::Report)).transpose()?;
    let draft = Scratch::new().context("cannot make a folder in TMPDIR")?;
    let (recorded, faults_before) = (draft.path().join(DEFAULT_PROFILE), page_faults());
    let most_rows =
        args.top.map_or(if io::stdout().is_terminal() { SCREENFUL } else { usize::MAX }, |top| top as usize);
    let layout = Layout { most_rows, long_names: args.long_name };

    let mut text = Vec::new();
    let outcome = record(args, options, &recorded, layout, &mut text)?;
    if outcome.ending == Ending::Cancelled {
        warn(args, "cancelled; nothing was written");
        return Ok(CANCELLED.into());
    }
    outcome.write_error.map_or(Ok(()), Err).with_context(|| cannot_write(&recorded))?;
    let profile = files::read(&recorded)?;
    let is_whole_run = outcome.exit_status.is_some() && args.delay.is_zero() && profile.run.cpus.is_empty();
    let (shown, material) = (text.len(), gather_material(args, &profile));
    let faults = is_whole_run.then(|| page_faults() - faults_before);
    write_report(&mut text, args, &profile, &material, layout, faults)?;

    // The files come first, in case standard output has been closed.
    let mut written = Vec::new();
    let mut write = |what: &str, output: &Output, write: &dyn Fn(&mut files::Sink) -> io::Result<()>| {
        written.push(format!("wrote the {what} {}", output.path().display()));
        write_or_rescue(output, |file| buffered(file, write))
    };
    if args.package {
        let mut database = Vec::new();
        calor_formats::sqlite::write(&profile, &mut database)?;
        write("package", &output, &|out| package::write(out, &profile, &database, &material))?;
    } else {
        write("profile", &output, &|out| io::copy(&mut std::fs::File::open(&recorded)?, out).map(drop))?;
    }
    if let Some(report) = &report {
        write("report", report, &|out| out.write_all(&text))?;
    }
    if args.graph {
        let time = jiff::Zoned::now().strftime("%Y%m%d-%H%M%S").to_string();
        // Only a run that ended within the same second can have made a file of such a name.
        let beside = |name: String| Output::reserve(&path.with_file_name(name), Kind::Other, true);
        let (log, page) =
            (beside(format!("callstack-{time}.log"))?, beside(format!("Flamegraph-{time}.html"))?);
        write("call stacks", &log, &|out| calor_formats::folded::write(&profile, EventId::at(0), out))?;
        let finder = SourceFinder { folders: args.src_dir.clone(), ..SourceFinder::default() };
        let (side, code) =
            (Side { faults, ..Side::new(&profile) }, Code { finder, material, ..Code::default() });
        write("flame graph", &page, &|out| Page::of(side).write(Some(&code), out))?;
    }
    files::unless_pipe_closed(
        io::stdout().write_all(&text[shown..]).context("cannot write to standard output"),
    )?;
    written.iter().filter(|_| args.log_level <= 1).for_each(|line| say(line));
    Ok((outcome.exit_status.unwrap_or(0) as u8).into())
}

fn warn(args: &Args, warning: &str) {
    if args.log_level <= 2 {
        say(warning);
    }
}

/// Prints the report of each interval as it ends, and adds it to `text`.
fn record(args: &Args, options: Options, path: &Path, layout: Layout, text: &mut Vec<u8>) -> Result<Outcome> {
    let ((starter, orders), delay) = (mpsc::channel(), args.delay);
    let control = (!delay.is_zero()).then_some(Control { orders, paused: true });
    let mut status = StatusLine::default();
    let on_update = |update| match update {
        Update::Notice(notice) => {
            status.clear();
            warn(args, &notice);
        }
        Update::Started if !delay.is_zero() => {
            let starter = starter.clone();
            std::thread::spawn(move || {
                std::thread::sleep(delay);
                starter.send((Order::Resume, mpsc::channel().0))
            });
        }
        Update::Progress { samples, .. } if args.log_level <= 1 => {
            status.show(&format!("calor: {samples} samples. Ctrl-C stops and analyses, Ctrl-\\ cancels."));
        }
        Update::Started | Update::Progress { .. } => {}
    };
    let (mut part, mut count) = (Digest::default(), 0);
    let on_segment = |segment: &Profile| {
        let Some(interval) = args.interval else { return };
        part.add(segment);
        let is_over = u128::from(segment.run.duration_ns) >= interval.as_nanos() * (count + 1);
        if is_over || segment.run.finished && part.samples() > 0 {
            let start = text.len();
            count += 1;
            report::write_table(text, &count.to_string(), &std::mem::take(&mut part), layout)
                .and_then(|()| io::stdout().write_all(&text[start..]))
                .ok();
        }
    };
    let output = Output::reserve(path, Kind::Profile, false)?;
    output.publish()?;
    let destination = Destination::Profile { output, limit: None };
    Ok(calor_record::record(Options { control, ..options }, destination, on_update, on_segment)?)
}

fn hot_functions(profile: &Profile, (most, least): (usize, f64)) -> Vec<Subject> {
    let all = Subject::find(profile, EventId::at(0), None);
    let whole = all.iter().map(Subject::weight).sum();
    all.into_iter().take(most).filter(|subject| share(subject.weight(), whole) >= least).collect()
}

fn gather_material(args: &Args, profile: &Profile) -> Material {
    let mut material = Material::default();
    if args.package || args.dwarf {
        let subjects = hot_functions(profile, if args.package { PACKED } else { ANNOTATED });
        let finder = SourceFinder { folders: args.src_dir.clone(), ..SourceFinder::default() };
        gather(&mut material, profile, &subjects, &Locator::default(), &finder);
    }
    material
}

fn write_report(
    out: &mut Vec<u8>,
    args: &Args,
    profile: &Profile,
    material: &Material,
    layout: Layout,
    faults: Option<u64>,
) -> io::Result<()> {
    let digest = Digest::of(profile);
    report::write_table(out, "ALL", &digest, layout)?;
    writeln!(out, "{} milliseconds time elapsed\n", profile.run.duration_ns / 1_000_000)?;
    if args.dwarf {
        let views = Views { source: true, assembly: true, cold: false };
        annotate::write_all(out, profile, &hot_functions(profile, ANNOTATED), material, views)?;
    }
    write_quality(out, &digest)?;
    report::write_tuning_path(out, profile, faults)
}
