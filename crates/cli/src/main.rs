//! The `calor` command: arguments and printing, a module for each subcommand.

mod commands;
mod files;
#[cfg(target_os = "linux")]
mod status_line;
mod text;

use clap::{Parser, Subcommand};
use std::io;
use std::process::ExitCode;

/// A profiler for Linux programs: whole stacks, no root, and an honest account of what was missed
#[derive(Parser)]
#[command(name = "calor", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(target_os = "linux")]
    Record(commands::record::Args),
    Report(commands::report::Args),
    Export(commands::export::Args),
    Info(commands::info::Args),
    Symbolize(commands::symbolize::Args),
}

fn main() -> ExitCode {
    let done = |result: anyhow::Result<()>| result.map(|()| ExitCode::SUCCESS);
    let result = match Cli::parse().command {
        #[cfg(target_os = "linux")]
        Command::Record(args) => commands::record::run(args),
        Command::Report(args) => done(commands::report::run(&args)),
        Command::Export(args) => done(commands::export::run(&args)),
        Command::Info(args) => done(commands::info::run(&args)),
        Command::Symbolize(args) => done(commands::symbolize::run(&args)),
    };
    result.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        text::say(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}
