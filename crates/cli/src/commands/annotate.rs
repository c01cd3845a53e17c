//! `calor annotate`

use crate::files::Input;
use crate::text::say;
use anyhow::{Result, bail};
use calor_annotate::{Material, SourceFinder, Subject, Views, gather, write_listing};
use calor_formats::Detail;
use calor_profile::{EventId, Id, Profile};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Show a function's cost by source line and by instruction
#[derive(clap::Args)]
#[command(mut_arg("files", |arg| arg.value_name("FUNCTION").help("The function, and perhaps a profile in place of -i [default: the heaviest functions]")))]
pub struct Args {
    /// With no function, how many of the heaviest
    #[arg(short, long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Only the source lines
    #[arg(long, conflicts_with = "asm")]
    source: bool,
    /// Only the instructions
    #[arg(long)]
    asm: bool,
    /// All of a long function, and not only the parts near its samples
    #[arg(long)]
    full: bool,
    /// Look for moved sources under these folders, by ever shorter ends of their paths
    #[arg(short, long, value_name = "DIR", value_delimiter = ',', value_parser = folder)]
    src_dir: Vec<PathBuf>,
    /// Look for sources that were under OLD under NEW
    #[arg(long, alias = "remap", value_name = "OLD=NEW", value_parser = remap)]
    path_map: Vec<(PathBuf, PathBuf)>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

pub fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Path::new(text).is_dir().then(|| text.into()).ok_or("there is no such folder")
}

pub fn remap(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (old, new) = text.split_once('=').ok_or("give two folders with = between them")?;
    Ok((old.into(), folder(new)?))
}

pub fn run(mut args: Args) -> Result<()> {
    let function = args.input.take_word()?;
    let loaded = args.input.read(Detail::Totals)?;
    loaded.warn();
    let profile = &*loaded.profile;
    if profile.events.is_empty() {
        bail!("the profile has no event at all");
    } else if profile.events.len() > 1 {
        say(&format!("showing {}; --event chooses another", profile.events[EventId::at(0)].name));
    }
    let mut subjects = Subject::find(profile, EventId::at(0), function.as_deref());
    match function {
        Some(name) if subjects.is_empty() => {
            bail!("no sample was taken in a function named {name}; `calor report` lists those that have some")
        }
        None if subjects.is_empty() => bail!("the profile has no samples in a program or a library"),
        None => subjects.truncate(args.top as usize),
        Some(_) => {}
    }
    let mut material = loaded.material;
    let finder = SourceFinder { folders: args.src_dir, remaps: args.path_map };
    gather(&mut material, profile, &subjects, &crate::files::locator(&args.input.symbol_dir)?, &finder);
    for (path, _) in material.sources.iter().filter(|(_, source)| source.is_newer && args.output.is_some()) {
        say(&format!("warning: {path} is newer than its binary"));
    }
    let views = Views { source: !args.asm, assembly: !args.source, cold: args.full };
    args.input
        .write_result(args.output.as_deref(), |out| write_all(out, profile, &subjects, &material, views))
}

pub fn write_all(
    out: &mut impl Write,
    profile: &Profile,
    subjects: &[Subject],
    material: &Material,
    views: Views,
) -> io::Result<()> {
    subjects.iter().try_for_each(|subject| write_listing(out, profile, subject, material, views))
}
