//! `calor export`

use super::ending::numbered;
use crate::files::{Input, Sink};
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_analysis::{add_thread_frames, weigh_by_samples};
use calor_formats::{self as formats, Detail};
use calor_output::FileKind;
use calor_profile::{EventId, Profile, Unit};
use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

/// Write a profile in another tool's format
#[derive(clap::Args)]
pub struct Args {
    /// The format to write
    #[arg(long, value_enum)]
    format: Format,
    /// What the numbers count
    #[arg(long, value_enum, default_value = "period")]
    weight: Weighting,
    /// Start each stack with a frame for its process
    #[arg(long)]
    processes: bool,
    /// Start each stack with a frame for its thread
    #[arg(long)]
    threads: bool,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the output file even if it holds something else
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// `root;caller;leaf WEIGHT`, a stack a line
    Folded,
    /// A flame graph as a picture
    Svg,
    /// For `go tool pprof` and continuous profilers
    Pprof,
    /// For the Firefox Profiler
    Firefox,
    /// For speedscope
    Speedscope,
    /// For Chrome's DevTools and VS Code. With -o, a file for each thread
    Cpuprofile,
    /// Each thread on a timeline, for Perfetto and Chrome's DevTools
    ChromeTrace,
    /// The text of `perf script`
    PerfScript,
    /// For Linux perf, with whole call chains
    PerfData,
    /// A database of every sample
    Sqlite,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Weighting {
    /// The event's own unit, which for a clock is nanoseconds
    Period,
    /// Samples
    Samples,
}

/// A format's writer, by how many events the format holds.
enum Writer {
    OneEvent(fn(&Profile, EventId, &mut Sink) -> io::Result<()>),
    AllEvents(fn(&Profile, &mut Sink) -> io::Result<()>),
}

impl Format {
    /// Its writer, and how much of the samples that needs.
    fn writer(self) -> (Writer, Detail) {
        use Writer::{AllEvents, OneEvent};
        match self {
            Self::Folded => (OneEvent(formats::folded::write), Detail::Summary),
            Self::Svg => (OneEvent(formats::svg::write), Detail::Summary),
            Self::Pprof => (AllEvents(formats::pprof::write), Detail::Totals),
            Self::Firefox => (OneEvent(formats::firefox::write), Detail::Samples),
            Self::Speedscope => (OneEvent(formats::speedscope::write), Detail::Samples),
            Self::Cpuprofile => (OneEvent(formats::cpuprofile::write), Detail::Samples),
            Self::ChromeTrace => (OneEvent(formats::chrome_trace::write), Detail::Samples),
            Self::PerfScript => (AllEvents(formats::perf_script::write), Detail::Samples),
            Self::PerfData => (AllEvents(calor_perf_data::write), Detail::Samples),
            Self::Sqlite => (AllEvents(formats::sqlite::write), Detail::Samples),
        }
    }

    fn file_kind(self) -> FileKind {
        match self {
            Self::Folded => FileKind::Folded,
            Self::Svg => FileKind::Svg,
            Self::Pprof => FileKind::Pprof,
            Self::Firefox => FileKind::Firefox,
            Self::Speedscope => FileKind::Speedscope,
            Self::Cpuprofile => FileKind::CpuProfile,
            Self::ChromeTrace => FileKind::ChromeTrace,
            Self::PerfScript => FileKind::PerfScript,
            Self::PerfData => FileKind::Profile,
            Self::Sqlite => FileKind::Sqlite,
        }
    }

    fn is_binary(self) -> bool {
        matches!(self, Self::Pprof | Self::PerfData | Self::Sqlite)
    }

    fn holds_only_time(self) -> bool {
        matches!(self, Self::Cpuprofile | Self::ChromeTrace)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let output = args.output.as_deref();
    if args.format.is_binary() && output.is_none_or(|path| path == "-") && io::stdout().is_terminal() {
        bail!("this format is not text; give -o a file name");
    }
    let (writer, detail) = args.format.writer();
    let shows_ids = args.processes || args.threads;
    let loaded = args.input.read(if shows_ids { detail.max(Detail::Functions) } else { detail })?;
    loaded.warn();
    let mut profile = loaded.profile;
    if args.weight == Weighting::Samples {
        profile = weigh_by_samples(profile);
    }
    if shows_ids {
        profile = add_thread_frames(profile, args.processes, args.threads);
    }
    let (file, kind) = (args.input.result_file(output, args.force), args.format.file_kind());
    match writer {
        Writer::AllEvents(write) => file.write(kind, |out| write(&profile, out)),
        Writer::OneEvent(write) => {
            let event = first_event(&profile, args.format)?;
            let is_plain_file = |path: &&Path| *path != "-" && (path.is_file() || !path.exists());
            match (args.format, output.filter(is_plain_file)) {
                (Format::Cpuprofile, Some(path)) if !shows_ids => write_threads(args, &profile, event, path),
                _ => file.write(kind, |out| write(&profile, event, out)),
            }
        }
    }
}

/// The main thread gets the name that was given, and each other has its id added.
fn write_threads(args: &Args, profile: &Profile, event: EventId, path: &Path) -> Result<()> {
    let mut threads = formats::cpuprofile::threads(profile, event);
    threads.resize(threads.len().max(1), Vec::new());
    let mut taken = HashSet::new();
    for samples in &threads {
        let thread =
            samples.first().filter(|_| threads.len() > 1).map(|first| &profile.threads[first.thread]);
        let mut path = path.to_owned();
        // Files from several machines may have one thread id in several processes.
        while let Some(thread) = thread.filter(|_| !taken.insert(path.clone())) {
            path = numbered(&path, thread.tid);
        }
        args.input
            .result_file(Some(&path), args.force)
            .write(FileKind::CpuProfile, |out| formats::cpuprofile::write_thread(profile, samples, out))?;
        if let Some(thread) = thread {
            say(&format!("wrote {} with thread {} {}", path.display(), thread.tid, thread.name));
        }
    }
    Ok(())
}

/// Also says what the format cannot hold.
fn first_event(profile: &Profile, format: Format) -> Result<EventId> {
    let (id, event) = profile.events.iter().next().context("the profile has no event at all")?;
    if profile.events.len() > 1 {
        let names = profile.events.values().map(|event| &*event.name).collect::<Vec<_>>().join(", ");
        say(&format!("writing only {}; --event chooses among: {names}", event.name));
    }
    if format.holds_only_time() && event.unit != Unit::Nanoseconds {
        say(&format!("this format holds only time, so a weight of 1 in {} is written as 1 µs", event.name));
    }
    Ok(id)
}
