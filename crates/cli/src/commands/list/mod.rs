//! `calor list`

#[cfg(target_os = "linux")]
mod local;

use crate::commands::remote::{self, RemoteOutputs, RemoteResult, Request};
use crate::flags::Flags;
use anyhow::Result;
use std::process::ExitCode;

/// Show the events that this machine supports, and those that it does not
///
/// The names are for -e and -g. perf's names work too, such as cycles for hw-cpu-cycles.
#[derive(clap::Args)]
pub struct Args {
    /// Only these kinds [default: all]
    #[arg(value_enum)]
    kinds: Vec<Kind>,
    /// First print the options to standard error
    #[arg(long)]
    dumpoptions: bool,
    #[command(flatten)]
    remote: remote::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// What most processors count
    #[value(alias = "hardware")]
    Hw,
    /// What the kernel counts
    #[value(alias = "software")]
    Sw,
    /// Tracepoints
    #[value(alias = "tracepoint")]
    Tp,
    /// The use of the processor's caches
    #[value(alias = "hwcache")]
    Cache,
    /// Arm's events, and those that sysfs lists
    #[value(alias = "pmu")]
    Raw,
}

pub fn run(args: &Args, flags: &Flags) -> Result<ExitCode> {
    args.remote.check()?;
    match &args.remote.address {
        Some(address) => Request::new("list", address, &args.remote, flags)
            .run(RemoteOutputs { output: None, result: RemoteResult::Text }),
        #[cfg(target_os = "linux")]
        None => local::run(args).map(|()| ExitCode::SUCCESS),
        #[cfg(not(target_os = "linux"))]
        None => anyhow::bail!("listing this machine's events needs Linux; here, give --remote"),
    }
}
