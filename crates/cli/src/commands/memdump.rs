//! `calor memdump`

use crate::files::{cannot_write, unless_pipe_closed};
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_output::Output;
use calor_sdk::memdump::{self, Action};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

/// Have a process's dump listeners write what they know about its memory
///
/// The process registers listeners with Calor's library. Only its own user or root may ask it.
#[derive(clap::Args)]
pub struct Args {
    /// The process
    #[arg(short, long, value_parser = clap::value_parser!(u32).range(1..))]
    pid: u32,
    /// Where to write the dumps, one after the other [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only the listener of this name
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    listener: Option<String>,
    /// What the listeners are asked to do
    #[arg(long, value_enum, default_value = "snapshot")]
    action: ActionArg,
    /// A text for the listeners
    #[arg(long, value_name = "TEXT")]
    arg: Option<String>,
    /// How long to wait for each listener
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ActionArg {
    /// OH_HIDEBUG_DUMP_SNAPSHOT
    Snapshot,
    /// OH_HIDEBUG_RUNNING_GC
    Gc,
    /// OH_HIDEBUG_DO_NOTHING
    Nothing,
}

pub fn run(args: &Args) -> Result<()> {
    let path = args.output.as_deref().filter(|&path| path != "-");
    let output = path.map(|path| Output::reserve(path, calor_output::FileKind::Other, true)).transpose()?;
    let action = match args.action {
        ActionArg::Snapshot => Action::Snapshot,
        ActionArg::Gc => Action::Collect,
        ActionArg::Nothing => Action::Nothing,
    };
    let [wanted, argument] = [&args.listener, &args.arg].map(|text| text.as_deref().unwrap_or_default());
    let dumps =
        memdump::request(args.pid, action, wanted, argument, Duration::from_secs(args.timeout.into()))
            .with_context(|| format!("cannot ask process {}", args.pid))?;
    if dumps.is_empty() {
        bail!("process {} has no dump listener named \"{wanted}\"", args.pid);
    }

    let is_terminal = path.is_none() && io::stdout().is_terminal();
    let write = || {
        let mut out: Box<dyn Write> = match &output {
            Some(output) => Box::new(output.begin()?),
            None => Box::new(io::stdout()),
        };
        for dump in &dumps {
            say(&format!("{} wrote {} bytes", dump.name, dump.bytes.len()));
            if is_terminal {
                for line in String::from_utf8_lossy(&dump.bytes).lines() {
                    writeln!(out, "{}", calor_profile::printable(line))?;
                }
            } else {
                out.write_all(&dump.bytes)?;
            }
            out.flush()?;
        }
        output.as_ref().map_or(Ok(()), Output::publish)
    };
    unless_pipe_closed(
        write().with_context(|| path.map_or("cannot write to standard output".into(), cannot_write)),
    )?;
    let failed: Vec<_> = dumps.iter().filter(|dump| !dump.succeeded).map(|dump| &*dump.name).collect();
    if !failed.is_empty() {
        bail!("these listeners say that they have failed: {}", failed.join(", "));
    }
    Ok(())
}
