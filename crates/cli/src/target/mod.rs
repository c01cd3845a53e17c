//! The flags that `record` and `stat` share: whom to look at, and for which events.

#[cfg(target_os = "linux")]
mod find;

#[cfg(target_os = "linux")]
pub use find::events;

use crate::flags::Flags;
use anyhow::{Result, bail};
use calor_perf_event::parse_cpus;
use std::ffi::OsString;

#[derive(clap::Args)]
#[group(id = "target")]
#[command(next_help_heading = "Target")]
pub struct Args {
    /// These processes, which go on running afterwards
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    pub pid: Vec<u32>,
    /// These threads
    #[arg(short, long, value_name = "TID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..))]
    tid: Vec<u32>,
    /// With -p or --app, the children that the processes have already too
    #[arg(long, conflicts_with = "no_inherit")]
    children: bool,
    /// The processes of this name. Calor waits 20 s for one
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with_all = ["pid", "tid"], value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub app: Vec<String>,
    /// Milliseconds between looks for the app, from 1 to 200
    #[arg(long, value_name = "MS", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=200))]
    chkms: u64,
    /// Pass over the app that is running, and wait 30 s for it to be started again
    #[arg(long, conflicts_with_all = ["pid", "tid", "all_cpus"])]
    pub restart: bool,
    /// The whole system. A command then only says for how long
    #[arg(short, long, conflicts_with_all = ["pid", "tid", "app", "no_inherit"])]
    all_cpus: bool,
    /// Only on these CPUs, such as 0,2-3
    #[arg(short, value_name = "CPUS", num_args = 0..=1, default_missing_value = "", allow_negative_numbers = true, value_parser = cpus)]
    cpu: Option<Cpus>,
    /// perf's spelling, which without -p, -t or --app means the whole system on these CPUs
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", conflicts_with = "cpu", value_parser = cpus)]
    system_cpu: Option<Cpus>,
    /// Do not follow the processes that the target starts. With only -t, nor the threads
    #[arg(long)]
    no_inherit: bool,
    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true, conflicts_with = "app", help_heading = None)]
    pub command: Vec<OsString>,
}

#[derive(Clone)]
struct Cpus(Vec<u32>);

fn cpus(text: &str) -> Result<Cpus, &'static str> {
    let cpus = if text == "-1" { Some(Vec::new()) } else { parse_cpus(text) };
    cpus.map(Cpus).ok_or(
        "give a list of CPUs, such as 0,2-3. What perf calls -c is --period in record, and always so in stat",
    )
}

impl Args {
    pub fn is_attach(&self) -> bool {
        !(self.pid.is_empty() && self.tid.is_empty() && self.app.is_empty())
    }

    pub fn is_system_wide(&self) -> bool {
        self.all_cpus || self.system_cpu.is_some() && !self.is_attach()
    }

    /// `has_cgroup` says that there is a target besides these.
    pub fn check(&self, flags: &Flags, verb: &str, has_cgroup: bool) -> Result<()> {
        let has_app = !self.app.is_empty();
        flags.require(&[
            ("chkms", has_app, "--app"),
            ("restart", has_app, "--app"),
            ("children", has_app || !self.pid.is_empty(), "-p or --app"),
            ("no_inherit", !self.is_system_wide(), "a command, -p, -t or --app"),
        ])?;
        if self.command.is_empty() && !self.is_attach() && !self.is_system_wide() && !has_cgroup {
            bail!(
                "nothing to {verb}: give a command, as in `calor {verb} -- ./program`, or -p PID, -t TID, --app NAME or -a"
            );
        }
        Ok(())
    }
}
