//! The flags about another machine.

use crate::flags::Flags;
use anyhow::{Context, Result};
use calor_remote::{Address, Hdc, Link, Ssh};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(id = "reach")]
#[command(next_help_heading = "Another machine")]
pub struct Args {
    /// Do it on ssh://[USER@]HOST[:PORT], or on the OpenHarmony device hdc[://KEY]
    #[arg(id = "remote", long, value_name = "ADDRESS")]
    pub address: Option<Address>,
    /// Over ssh, use this build of Calor [default: the one installed there, else this one]
    #[arg(long, value_name = "FILE")]
    pub(super) upload: Option<PathBuf>,
    /// How long the other side goes on after the connection has fallen silent
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(2..=3600))]
    pub(super) patience: u64,
    /// Do not put the device in root mode
    #[arg(long = "not_hdc_root", alias = "not-hdc-root")]
    not_hdc_root: bool,
}

/// Those that only `record` has.
#[derive(clap::Args)]
#[command(next_help_heading = "Another machine")]
pub struct RecordArgs {
    /// Name frames from the unstripped builds under these folders of this machine. A device is sent them first
    #[arg(long, alias = "local_lib_dir", value_name = "DIR", value_delimiter = ',', value_parser = crate::commands::annotate::folder)]
    pub lib: Vec<PathBuf>,
    /// With --app on a device, end the app and start it again with this ability
    #[arg(long, value_name = "NAME")]
    pub ability: Option<String>,
    /// On a device, record an app's ArkTS with the virtual machine's own profiler
    #[arg(long, value_enum, value_name = "WAY", num_args = 0..=1, default_missing_value = "debugger")]
    pub js: Option<JsWay>,
    /// With --js, reboot the device without asking
    #[arg(long)]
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
    pub fn check(&self, flags: &Flags) -> Result<()> {
        let (is_remote, is_hdc) = (self.address.is_some(), matches!(self.address, Some(Address::Hdc(_))));
        flags.require(&[
            ("upload", is_remote && !is_hdc, "--remote ssh://HOST"),
            ("patience", is_remote, "--remote"),
            ("lib", is_remote, "--remote; on this machine, give --symbol-dir"),
            ("not_hdc_root", is_hdc, "--remote hdc"),
            ("ability", is_hdc, "--remote hdc"),
            ("ability", flags.has("app"), "--app"),
            ("js", is_hdc, "--remote hdc; elsewhere, JavaScript is recorded with the rest"),
            ("yes", flags.has("js"), "--js"),
        ])
    }

    pub(super) fn device(&self, key: Option<&str>, ability: Option<&str>) -> std::io::Result<Hdc> {
        Hdc::connect(key, !self.not_hdc_root, ability)
    }

    pub fn connect(&self, address: &Address, ability: Option<&str>) -> Result<Box<dyn Link>> {
        let link = || -> std::io::Result<Box<dyn Link>> {
            Ok(match address {
                Address::Ssh { user, host, port } => Box::new(Ssh::new(user.as_deref(), host, *port)?),
                Address::Hdc(key) => Box::new(self.device(key.as_deref(), ability)?),
            })
        };
        link().with_context(|| address.to_string())
    }
}
