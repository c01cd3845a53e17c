//! The flags that `record` and `stat` share: which processes to look at.

#[cfg(target_os = "linux")]
mod find;
#[cfg(target_os = "linux")]
mod streams;

#[cfg(target_os = "linux")]
pub use find::events;
#[cfg(target_os = "linux")]
pub use streams::{refuse_redirected, standard_stream_at};

use crate::flags::flag;
use anyhow::{Result, bail};
use calor_perf_event::parse_cpus;
use clap::value_parser;
use std::ffi::OsString;

#[derive(clap::Args)]
#[group(id = "target")]
#[command(next_help_heading = "Target")]
pub struct Args {
    #[command(flatten)]
    pub processes: ProcessArgs,
    /// These threads
    #[arg(short, long, value_name = "TID", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    tid: Vec<u32>,
    /// With -p or --app, also the children that they have already
    #[arg(long)]
    children: bool,
    /// Milliseconds between looks for the app, from 1 to 200 [default: 10]
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=200), hide_short_help = true)]
    chkms: Option<u64>,
    /// Pass over the app that is running, and wait 30 s for it to be started again
    #[arg(long, hide_short_help = true)]
    pub restart: bool,
    /// The whole system
    #[arg(short, long)]
    all_cpus: bool,
    /// Only on these CPUs, such as 0,2-3
    #[arg(short, value_name = "CPUS", num_args = 0..=1, default_missing_value = "", allow_negative_numbers = true, value_parser = cpus)]
    cpu: Option<Cpus>,
    /// perf's spelling of -c, which without -p, -t or --app means the whole system on these CPUs
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = cpus, hide_short_help = true)]
    system_cpu: Option<Cpus>,
    /// Do not follow the processes that the target starts. With only -t, nor the threads
    #[arg(long, hide_short_help = true)]
    pub no_inherit: bool,
    #[command(flatten)]
    pub launch: CommandArgs,
}

#[derive(clap::Args)]
pub struct ProcessArgs {
    /// These processes, which go on running afterwards
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pub pid: Vec<u32>,
    /// The processes of this name. Calor waits 20 s for one
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub app: Vec<String>,
}

#[derive(clap::Args)]
pub struct CommandArgs {
    /// The command to run. Beside another target, it only says for how long
    #[arg(trailing_var_arg = true, help_heading = None)]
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
    pub fn command(&self) -> &[OsString] {
        &self.launch.command
    }

    pub fn has_app(&self) -> bool {
        !self.processes.app.is_empty()
    }

    pub fn is_attach(&self) -> bool {
        !self.processes.pid.is_empty() || !self.tid.is_empty() || self.has_app()
    }

    pub fn has_cpus(&self) -> bool {
        self.cpu.is_some() || self.system_cpu.is_some()
    }

    pub fn is_system_wide(&self) -> bool {
        self.all_cpus || self.system_cpu.is_some() && !self.is_attach()
    }

    /// `verb` is the subcommand, and `has_cgroup` says that it was given `-G`.
    pub fn check(&self, verb: &str, has_cgroup: bool) -> Result<()> {
        let has_processes = self.has_app() || !self.processes.pid.is_empty();
        flag("-a", self.all_cpus).excludes("-p, -t or --app", self.is_attach())?;
        flag("-G", has_cgroup).excludes("-p, -t or --app", self.is_attach())?;
        flag("-C", self.system_cpu.is_some()).excludes("-c", self.cpu.is_some())?;
        flag("--chkms", self.chkms.is_some()).needs("--app", self.has_app())?;
        flag("--restart", self.restart).needs("--app", self.has_app())?;
        flag("--children", self.children)
            .needs("-p or --app", has_processes)?
            .excludes("--no-inherit", self.no_inherit)?;
        flag("--no-inherit", self.no_inherit)
            .excludes("-a, -C or -G", self.is_system_wide() || has_cgroup)?;
        if self.command().is_empty() && !self.is_attach() && !self.is_system_wide() && !has_cgroup {
            bail!(
                "nothing to {verb}: give a command, as in `calor {verb} -- ./program`, or -p PID, -t TID, --app NAME or -a"
            );
        }
        Ok(())
    }
}
