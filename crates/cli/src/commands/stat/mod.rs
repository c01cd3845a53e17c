//! `calor stat`

mod args;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod plan;

pub use args::Args;

use crate::commands::remote::{self, RemoteOutputs, RemoteResult, Request};
use crate::control::Word;
use crate::flags::{FlagSet, Flags};
use anyhow::{Result, bail};
use args::{ControlArgs, FileArgs};
use std::process::ExitCode;

pub fn run(args: &Args, flags: &Flags) -> Result<ExitCode> {
    args.remote.check()?;
    match args.control().map(|request| request.word) {
        Some(Word::Pause | Word::Resume | Word::Output) => {
            bail!("for stat, --control takes prepare, start or stop")
        }
        Some(word @ (Word::Start | Word::Stop)) => {
            flags.allow_only(FlagSet::of::<ControlArgs>().and::<remote::Args>(), &word.refusal())?;
        }
        Some(Word::Prepare) | None if args.remote.address.is_some() => args.check()?,
        // The plan checks them, after the events.
        Some(Word::Prepare) | None => {}
    }
    let Some(address) = &args.remote.address else {
        #[cfg(target_os = "linux")]
        return local::run(args).map(ExitCode::from);
        #[cfg(not(target_os = "linux"))]
        bail!("counting this machine's events needs Linux; here, give --remote");
    };
    let request = Request {
        control: args.control(),
        served_here: FlagSet::of::<FileArgs>(),
        ..Request::new("stat", address, &args.remote, flags)
    };
    let result = RemoteResult::Counts { append: args.file.append, force: args.file.force };
    request.run(RemoteOutputs { output: args.output().map(Into::into), result })
}
