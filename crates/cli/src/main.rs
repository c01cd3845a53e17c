//! The `calor` command: arguments and printing, a module for each subcommand.
// Elsewhere, most flags of `record` and `stat` are only passed on.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod commands;
mod console;
mod control;
mod duration;
mod files;
mod flags;
#[cfg(target_os = "linux")]
mod hints;
mod logging;
#[cfg(target_os = "linux")]
mod status_line;
mod stop_signals;
mod target;
mod text;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use flags::Flags;
use std::io;
use std::process::ExitCode;

/// A profiler for Linux programs: whole stacks, no root, and an honest account of what was missed
#[derive(Parser)]
#[command(name = "calor", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
    /// For `calor compare`: write what the recorded command used to this new file
    #[cfg(target_os = "linux")]
    #[arg(long, hide = true, value_name = "FILE")]
    usage_file: Option<std::path::PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    Record(Box<commands::record::Args>),
    Stat(Box<commands::stat::Args>),
    List(commands::list::Args),
    #[cfg(target_os = "linux")]
    Hotspot(Box<commands::hotspot::Args>),
    #[cfg(not(target_os = "linux"))]
    #[command(aliases = ["memdump", "compare", "cargo"], hide = true)]
    Hotspot {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<std::ffi::OsString>,
    },
    #[cfg(target_os = "linux")]
    Cargo(Box<commands::cargo::Args>),
    Report(Box<commands::report::Args>),
    View(Box<commands::view::Args>),
    Annotate(Box<commands::annotate::Args>),
    Diff(Box<commands::diff::Args>),
    #[cfg(target_os = "linux")]
    Compare(Box<commands::compare::Args>),
    Export(Box<commands::export::Args>),
    Info(Box<commands::info::Args>),
    Push(commands::push::Args),
    Dump(commands::dump::Args),
    Symbolize(commands::symbolize::Args),
    Symbols(commands::symbols::Args),
    #[cfg(target_os = "linux")]
    Memdump(commands::memdump::Args),
    Doctor(commands::doctor::Args),
    Completions(commands::manual::CompletionArgs),
    Manual(commands::manual::ManualArgs),
    /// The other end of --remote ssh://
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    FarEnd {
        #[arg(long)]
        hello: bool,
    },
}

fn run(cli: Cli, flags: &Flags) -> anyhow::Result<ExitCode> {
    #[cfg(target_os = "linux")]
    let is_asked = matches!(&cli.command, Command::Hotspot(args) if args.log_level == 0);
    #[cfg(not(target_os = "linux"))]
    let is_asked = false;
    cli.logging.start(is_asked)?;
    flags.log();
    // `report` prints its own options, with the defaults that depend on other flags.
    if !matches!(cli.command, Command::Report(_)) {
        flags.dump_if_asked();
    }
    let done = |result: anyhow::Result<()>| result.map(|()| ExitCode::SUCCESS);
    match cli.command {
        Command::Record(args) => {
            let status = commands::record::run(&args, flags)?;
            #[cfg(target_os = "linux")]
            if let Some(path) = &cli.usage_file {
                commands::compare::RunUsage::write(path)?;
            }
            Ok(status)
        }
        Command::Stat(args) => commands::stat::run(&args, flags),
        Command::List(args) => commands::list::run(&args, flags),
        #[cfg(target_os = "linux")]
        Command::Hotspot(args) => commands::hotspot::run(&args),
        #[cfg(not(target_os = "linux"))]
        Command::Hotspot { .. } => {
            anyhow::bail!("looking at this machine's programs needs Linux; here, use `calor record --remote`")
        }
        #[cfg(target_os = "linux")]
        Command::Cargo(args) => commands::cargo::run(&args),
        Command::Annotate(args) => done(commands::annotate::run(*args)),
        Command::Diff(args) => commands::diff::run(&args),
        #[cfg(target_os = "linux")]
        Command::Compare(args) => commands::compare::run(&args),
        Command::Report(args) => done(commands::report::run(&args)),
        Command::View(args) => done(commands::view::run(&args)),
        Command::Export(args) => done(commands::export::run(&args)),
        Command::Info(args) => done(commands::info::run(&args)),
        Command::Push(args) => done(commands::push::run(&args)),
        Command::Dump(args) => done(commands::dump::run(&args)),
        Command::Symbolize(args) => done(commands::symbolize::run(&args)),
        #[cfg(target_os = "linux")]
        Command::Memdump(args) => done(commands::memdump::run(&args)),
        Command::Symbols(args) => done(commands::symbols::run(&args)),
        Command::Doctor(args) => done(commands::doctor::run(&args)),
        Command::Completions(args) => done(commands::manual::print_completions(&args, Cli::command())),
        Command::Manual(args) => done(commands::manual::write_pages(&args, Cli::command())),
        #[cfg(target_os = "linux")]
        Command::FarEnd { hello: true } => {
            io::Write::write_all(&mut io::stdout(), format!("{}\n", calor_remote::GREETING).as_bytes())?;
            Ok(ExitCode::SUCCESS)
        }
        #[cfg(target_os = "linux")]
        Command::FarEnd { hello: false } => Ok(calor_remote::far_end::serve()?.into()),
    }
}

/// Whether whoever was reading the output has gone, which is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// hiperf's scripts spell `--lib` with one dash, which to clap is three letters.
fn parse(definition: &mut clap::Command) -> clap::ArgMatches {
    let mut words: Vec<_> = std::env::args_os().collect();
    definition.try_get_matches_from_mut(&words).unwrap_or_else(|error| {
        match words
            .iter_mut()
            .find(|word| *word == "-lib")
            .filter(|_| error.kind() == clap::error::ErrorKind::UnknownArgument)
        {
            Some(word) => *word = "--lib".into(),
            None => error.exit(),
        }
        definition.try_get_matches_from_mut(words).unwrap_or_else(|error| error.exit())
    })
}

fn main() -> ExitCode {
    let mut definition = Cli::command();
    let matches = parse(&mut definition);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // These keep the status 1 for a regression, and see to a closed pipe before they give their verdict.
    let is_gate = matches!(matches.subcommand_name(), Some("diff" | "compare"));
    run(cli, &Flags::new(&definition, &matches)).unwrap_or_else(|error| {
        if is_closed_pipe(&error) && !is_gate {
            return ExitCode::SUCCESS;
        }
        #[cfg(target_os = "linux")]
        let (message, status) = (hints::explain(&error), hints::status_of(&error));
        #[cfg(not(target_os = "linux"))]
        let (message, status) = (format!("{error:#}"), 1);
        text::say(&message);
        ExitCode::from(if is_gate { 2 } else { status })
    })
}
