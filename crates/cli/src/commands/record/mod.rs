//! `calor record`

mod args;
#[cfg(target_os = "linux")]
mod every;
#[cfg(target_os = "linux")]
mod heap;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod options;
#[cfg(target_os = "linux")]
mod sender;
#[cfg(target_os = "linux")]
mod toggle;

pub use args::Args;

use super::inspect;
use crate::flags::Flags;
use crate::remote::{self, Request};
use anyhow::Result;
use std::process::ExitCode;

pub fn run(args: &Args, flags: &Flags) -> Result<ExitCode> {
    args.remote.check(flags)?;
    match (&args.remote.address, args.inspection()) {
        (Some(address), Some(inspection)) if inspection.inspect.is_empty() => {
            remote::record_js(address, &args.remote, &args.device, &args.target, inspection, flags)?;
            Ok(ExitCode::SUCCESS)
        }
        (_, Some(inspection)) => {
            flags.allow_only(
                &["inspect", "output", "html", "force", "duration", "frequency", "toggle_signal"],
                "--inspect",
            )?;
            inspect::run(&inspection).map(|()| ExitCode::SUCCESS)
        }
        (Some(address), None) => {
            if args.control.is_none_or(|word| word == crate::control::Word::Prepare) {
                args.check(flags)?;
            }
            let (control, ability) =
                (args.control.map(|word| (word, &*args.name)), args.device.ability.as_deref());
            Request { verb: "record", address, args: &args.remote, flags, control, ability }.run(args.wish())
        }
        #[cfg(target_os = "linux")]
        (None, None) => local::run(args, flags),
        #[cfg(not(target_os = "linux"))]
        (None, None) => {
            anyhow::bail!("recording this machine's programs needs Linux; here, give --remote or --inspect")
        }
    }
}
