//! Measures Calor beside Linux perf, and prints the tables of `docs/performance.md`.

mod figures;
mod run;
mod stacks;
mod ways;
mod workloads;

use anyhow::{Result, ensure};
use clap::Parser;
use std::path::PathBuf;
use std::time::Duration;

/// Runs Calor and Linux perf side by side
#[derive(Parser)]
struct Args {
    /// The calor binary
    #[arg(long)]
    calor: PathBuf,
    /// Samples a second, for both tools
    #[arg(long, default_value_t = 4000)]
    frequency: u32,
    /// Only these workloads
    #[arg(long, value_delimiter = ',')]
    workload: Vec<String>,
    /// Keep the recordings of the `report` table in this folder, and use those that are there already
    #[arg(long, value_name = "DIR")]
    keep_recordings: Option<PathBuf>,
    /// In the `full-machine` table, give up on a margin of 2 points after this long
    #[arg(long, default_value_t = 300)]
    seconds_per_program: u64,
    /// Only these tables
    #[arg(value_enum)]
    tables: Vec<Table>,
    #[command(flatten)]
    effort: figures::Effort,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Table {
    FullMachine,
    Workloads,
    WithoutTables,
    Recorder,
    Stolen,
    Unwinder,
    FlatOut,
    ManyCpus,
    Split,
    Shares,
    Deep,
    Crowd,
    Start,
    Stat,
    Report,
    TenMillion,
    Viewer,
    #[value(alias = "alarms")]
    Verdicts,
    Javascript,
    Python,
    Runtimes,
    Peers,
    Answers,
    Heap,
    Markers,
    Fleet,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let folder = tempfile::tempdir()?;
    // An ordinary user may not be able to reach the build folder.
    let calor = folder.path().join("calor");
    std::fs::copy(&args.calor, &calor)?;
    let bench = run::Bench { calor, folder: folder.path().into(), frequency: args.frequency, user: None };
    let mut workloads = workloads::prepare(&bench)?;
    workloads.retain(|workload| {
        args.workload.is_empty() || args.workload.iter().any(|name| name == workload.name)
    });
    let mut failures = 0;
    for &table in <Table as clap::ValueEnum>::value_variants() {
        if (args.tables.is_empty() || args.tables.contains(&table))
            && let Err(cause) = measure(table, &args, &bench, &workloads)
        {
            println!("\nFAILED: {cause:#}");
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} of the tables failed");
    Ok(())
}

fn measure(table: Table, args: &Args, bench: &run::Bench, workloads: &[workloads::Workload]) -> Result<()> {
    match table {
        Table::FullMachine => figures::full_machine(bench, Duration::from_secs(args.seconds_per_program)),
        Table::ManyCpus => figures::many_cpus(bench, workloads),
        Table::Peers => figures::peers(bench),
        Table::Workloads => figures::workloads(bench, workloads),
        Table::WithoutTables => figures::without_tables(bench),
        Table::Recorder => figures::recorder(bench, workloads),
        Table::Stolen => figures::stolen_time(bench),
        Table::Unwinder => figures::unwinder(bench, workloads),
        Table::FlatOut => figures::flat_out(bench, workloads),
        Table::TenMillion => figures::ten_million(bench, workloads),
        Table::Split => figures::split(bench),
        Table::Shares => figures::shares(bench),
        Table::Deep => figures::deep(bench),
        Table::Crowd => figures::crowd(bench),
        Table::Start => figures::start(bench),
        Table::Verdicts => figures::verdicts(bench, workloads, &args.effort),
        Table::Javascript => figures::javascript(bench),
        Table::Python => figures::python(bench),
        Table::Runtimes => figures::runtimes(bench),
        Table::Answers => figures::answers(bench),
        Table::Viewer => figures::viewer(bench, workloads),
        Table::Heap => figures::heap(bench),
        Table::Markers => figures::markers(bench, &args.calor),
        Table::Fleet => figures::fleet(bench, workloads),
        Table::Stat => figures::stat(bench),
        Table::Report => figures::report(bench, workloads, args.keep_recordings.as_deref()),
    }
}
