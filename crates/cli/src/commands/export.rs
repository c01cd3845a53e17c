//! `calor export`

use crate::files::Input;
use crate::text::{say, warn_if_incomplete};
use anyhow::{Result, anyhow};
use calor_analysis::Weight;
use calor_formats::folded;
use calor_profile::{EventId, Profile};
use std::path::PathBuf;

/// Write a profile in another tool's format
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The format to write
    #[arg(long, value_enum)]
    format: Format,
    /// The event to write [default: the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// What the numbers count
    #[arg(long, value_enum, default_value = "period")]
    weight: Weighting,
    /// Start each stack with a frame for its process
    #[arg(long)]
    processes: bool,
    /// Start each stack with a frame for its thread
    #[arg(long)]
    threads: bool,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// `root;caller;leaf WEIGHT`, a stack a line
    Folded,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Weighting {
    /// The event's own unit, which for a clock is nanoseconds
    Period,
    /// Samples
    Samples,
}

pub fn run(args: &Args) -> Result<()> {
    let profile = args.input.read()?;
    warn_if_incomplete(&profile);
    let options = folded::Options {
        event: choose_event(&profile, args.event.as_deref())?,
        weight: match args.weight {
            Weighting::Period => Weight::Period,
            Weighting::Samples => Weight::Samples,
        },
        processes: args.processes,
        threads: args.threads,
    };
    args.input.write_result(args.output.as_deref(), |out| match args.format {
        Format::Folded => folded::write(&profile, options, out),
    })
}

fn choose_event(profile: &Profile, wanted: Option<&str>) -> Result<EventId> {
    let names = profile.events.values().map(|event| &*event.name).collect::<Vec<_>>().join(", ");
    let found = profile.events.iter().find(|(_, event)| wanted.is_none_or(|name| event.name == name));
    let (id, event) = found
        .ok_or_else(|| anyhow!("the profile has no event {}; it has: {names}", wanted.unwrap_or("at all")))?;
    if wanted.is_none() && profile.events.len() > 1 {
        say(&format!("writing only {}; --event chooses among: {names}", event.name));
    }
    Ok(id)
}
