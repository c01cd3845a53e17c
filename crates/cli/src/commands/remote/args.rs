//! The flags about another machine.

use crate::flags::flag;
use anyhow::{Context, Result};
use calor_remote::{Hdc, Link, RemoteAddress, Ssh};
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_SILENCE_SECONDS: u64 = 30;

#[derive(clap::Args)]
#[group(id = "reach")]
#[command(next_help_heading = "Another machine")]
pub struct Args {
    /// Run on ssh://[USER@]HOST[:PORT], or an OpenHarmony device: hdc[://KEY]
    #[arg(id = "remote", long, value_name = "ADDRESS")]
    pub address: Option<RemoteAddress>,
    /// Over ssh, use this build of Calor [default: the one installed there, else this one]
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub(super) upload: Option<PathBuf>,
    /// How long the other side goes on after the connection has fallen silent [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(2..=3600), hide_short_help = true)]
    pub(super) patience: Option<u64>,
    /// Do not put the device in root mode
    #[arg(long = "not_hdc_root", alias = "not-hdc-root", hide_short_help = true)]
    not_hdc_root: bool,
}

/// The flags that only `record` has.
#[derive(clap::Args)]
#[command(next_help_heading = "Another machine")]
pub struct RecordArgs {
    /// Name frames from the unstripped builds under these folders of this machine. A device is sent them first
    #[arg(long, alias = "local_lib_dir", value_name = "DIR", value_delimiter = ',', value_parser = crate::commands::sources::folder, hide_short_help = true)]
    pub lib: Vec<PathBuf>,
    /// With --app on a device, end the app and start it again with this ability
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub ability: Option<String>,
    /// On a device, record an app's ArkTS with the virtual machine's own profiler
    #[arg(long, value_enum, value_name = "WAY", num_args = 0..=1, default_missing_value = "debugger", hide_short_help = true)]
    pub js: Option<JsWay>,
    /// With --js, reboot the device without asking
    #[arg(long, hide_short_help = true)]
    pub(super) yes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum JsWay {
    /// Through each thread's debugger, which only a debug build has
    Debugger,
    /// Between two signals 39. The first time, this takes a reboot
    Signal,
    /// From the app's start. This takes a reboot
    ColdStart,
}

impl Args {
    fn is_device(&self) -> bool {
        matches!(self.address, Some(RemoteAddress::Hdc(_)))
    }

    pub fn check(&self) -> Result<()> {
        let is_remote = self.address.is_some();
        flag("--upload", self.upload.is_some())
            .needs("--remote ssh://HOST", is_remote && !self.is_device())?;
        flag("--patience", self.patience.is_some()).needs("--remote", is_remote)?;
        flag("--not_hdc_root", self.not_hdc_root).needs("--remote hdc", self.is_device())?;
        Ok(())
    }

    /// The same, for a command that runs no profiler there. `command` says which that is.
    pub fn check_for_copying(&self, command: &str) -> Result<()> {
        flag("--upload", self.upload.is_some()).excludes(command, true)?;
        flag("--patience", self.patience.is_some()).excludes(command, true)?;
        self.check()
    }

    /// How long the other side goes on after the connection has fallen silent.
    pub(super) fn silence_timeout(&self) -> Duration {
        Duration::from_secs(self.patience.unwrap_or(DEFAULT_SILENCE_SECONDS))
    }

    pub(super) fn device(&self, key: Option<&str>, ability: Option<&str>) -> std::io::Result<Hdc> {
        Hdc::connect(key, !self.not_hdc_root, ability)
    }

    pub fn connect(&self, address: &RemoteAddress, ability: Option<&str>) -> Result<Box<dyn Link>> {
        let link = || -> std::io::Result<Box<dyn Link>> {
            Ok(match address {
                RemoteAddress::Ssh { user, host, port } => Box::new(Ssh::new(user.as_deref(), host, *port)?),
                RemoteAddress::Hdc(key) => Box::new(self.device(key.as_deref(), ability)?),
            })
        };
        link().with_context(|| address.to_string())
    }
}

impl RecordArgs {
    pub fn check(&self, link: &Args, has_app: bool) -> Result<()> {
        flag("--lib", !self.lib.is_empty())
            .needs("--remote; on this machine, give --symbol-dir", link.address.is_some())?
            .excludes("--js", self.js.is_some())?;
        flag("--ability", self.ability.is_some())
            .needs("--remote hdc", link.is_device())?
            .needs("--app", has_app)?;
        flag("--js", self.js.is_some())
            .needs("--remote hdc; elsewhere, JavaScript is recorded with the rest", link.is_device())?;
        flag("--yes", self.yes)
            .needs("--js=signal or --js=cold-start", self.js.is_some_and(|way| way != JsWay::Debugger))?;
        Ok(())
    }
}
