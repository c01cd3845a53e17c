//! The `calor` command: arguments and printing, a module for each subcommand.

#[cfg(target_os = "linux")]
mod background;
mod commands;
mod files;
mod flags;
mod logging;
#[cfg(target_os = "linux")]
mod status_line;
#[cfg(target_os = "linux")]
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
}

#[derive(Subcommand)]
enum Command {
    #[cfg(target_os = "linux")]
    Record(Box<commands::record::Args>),
    #[cfg(not(target_os = "linux"))]
    Record(commands::inspect::Args),
    #[cfg(target_os = "linux")]
    Stat(Box<commands::stat::Args>),
    #[cfg(target_os = "linux")]
    List(commands::list::Args),
    #[cfg(target_os = "linux")]
    Hotspot(Box<commands::hotspot::Args>),
    Report(Box<commands::report::Args>),
    View(Box<commands::view::Args>),
    Annotate(Box<commands::annotate::Args>),
    Diff(Box<commands::diff::Args>),
    Export(Box<commands::export::Args>),
    Info(Box<commands::info::Args>),
    Push(commands::push::Args),
    Dump(commands::dump::Args),
    Symbolize(commands::symbolize::Args),
    #[cfg(target_os = "linux")]
    Memdump(commands::memdump::Args),
}

fn run(cli: Cli, flags: &Flags) -> anyhow::Result<ExitCode> {
    #[cfg(target_os = "linux")]
    let is_asked = matches!(&cli.command, Command::Hotspot(args) if args.log_level == 0);
    #[cfg(not(target_os = "linux"))]
    let is_asked = false;
    cli.logging.start(is_asked)?;
    flags.announce();
    let done = |result: anyhow::Result<()>| result.map(|()| ExitCode::SUCCESS);
    match cli.command {
        #[cfg(target_os = "linux")]
        Command::Record(args) => commands::record::run(&args, flags),
        #[cfg(not(target_os = "linux"))]
        Command::Record(args) if args.inspect.is_empty() => {
            anyhow::bail!("recording this machine's programs needs Linux; here, give --inspect")
        }
        #[cfg(not(target_os = "linux"))]
        Command::Record(args) => done(commands::inspect::run(&args, flags)),
        #[cfg(target_os = "linux")]
        Command::Stat(args) => commands::stat::run(&args, flags),
        #[cfg(target_os = "linux")]
        Command::List(args) => done(commands::list::run(&args)),
        #[cfg(target_os = "linux")]
        Command::Hotspot(args) => commands::hotspot::run(&args),
        Command::Annotate(args) => done(commands::annotate::run(*args)),
        Command::Diff(args) => commands::diff::run(&args),
        Command::Report(args) => done(commands::report::run(&args)),
        Command::View(args) => done(commands::view::run(&args)),
        Command::Export(args) => done(commands::export::run(&args)),
        Command::Info(args) => done(commands::info::run(&args)),
        Command::Push(args) => done(commands::push::run(&args)),
        Command::Dump(args) => done(commands::dump::run(&args)),
        Command::Symbolize(args) => done(commands::symbolize::run(&args)),
        #[cfg(target_os = "linux")]
        Command::Memdump(args) => done(commands::memdump::run(&args)),
    }
}

/// The status that goes with an error. One in starting a command is a shell's.
fn status_of(error: &anyhow::Error) -> u8 {
    #[cfg(target_os = "linux")]
    if let Some(calor_record::Error::Launch { cause, .. }) = error.downcast_ref() {
        return if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    }
    1
}

fn main() -> ExitCode {
    let mut definition = Cli::command();
    let matches = definition.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(cli, &Flags::new(&definition, &matches)).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        text::say(&format!("{error:#}"));
        status_of(&error).into()
    })
}
