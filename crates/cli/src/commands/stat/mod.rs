//! `calor stat`

mod args;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod options;

pub use args::Args;

use crate::control::Word;
use crate::flags::Flags;
use crate::remote::{Outcome, Request, Wish};
use anyhow::{Result, bail};
use std::process::ExitCode;

pub fn run(args: &Args, flags: &Flags) -> Result<ExitCode> {
    args.remote.check(flags)?;
    if matches!(args.control, Some(Word::Pause | Word::Resume | Word::Output)) {
        bail!("for stat, --control takes prepare, start or stop");
    }
    match &args.remote.address {
        Some(address) => {
            if args.control.is_none_or(|word| word == Word::Prepare) {
                args.check(flags)?;
            }
            let control = args.control.map(|word| (word, &*args.name));
            let wish = Wish {
                output: args.output().map(Into::into),
                result: Outcome::Counts { append: args.append, force: args.force },
            };
            Request { verb: "stat", address, args: &args.remote, flags, control, ability: None }.run(wish)
        }
        #[cfg(target_os = "linux")]
        None => local::run(args, flags),
        #[cfg(not(target_os = "linux"))]
        None => bail!("counting this machine's events needs Linux; here, give --remote"),
    }
}
