//! `calor annotate`

use super::sources::{folder, is_recorded_here, remap};
use crate::files::Input;
use crate::text::say;
use anyhow::{Result, bail};
use calor_analysis::{FunctionNames, list_names};
use calor_annotate::{AnnotatedFunction, SourceFinder, SourcesAndCode, Views, gather, write_listing};
use calor_formats::Detail;
use calor_profile::{EventId, Profile};
use std::io::{self, Write};
use std::path::PathBuf;

/// Show a function's cost by source line and by instruction
#[derive(clap::Args)]
#[command(mut_arg("files", |arg| arg.value_name("FUNCTION").help("The function or a part of its name, and perhaps a profile in place of -i [default: the heaviest functions]")))]
pub struct Args {
    /// With no function, or with a part of a name that matches several, how many of the heaviest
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
    /// Replace the output file even if it holds something else
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    input: Input,
}

pub fn run(mut args: Args) -> Result<()> {
    let function = args.input.take_word()?;
    let loaded = args.input.read(Detail::Totals)?;
    loaded.warn();
    let profile = &loaded.profile;
    if profile.events.is_empty() {
        bail!("the profile has no event at all");
    } else if profile.events.len() > 1 {
        say(&format!("showing {}; --event chooses another", profile.events[EventId::MAIN].name));
    }
    let subjects = match &function {
        Some(name) => subjects_called(profile, name, args.top as usize)?,
        None => AnnotatedFunction::heaviest(profile, EventId::MAIN, args.top as usize, 0.0),
    };
    if subjects.is_empty() {
        bail!("the profile has no samples in a program, a library or a script");
    }
    let trusts_profile = matches!(args.input.paths()[..], [path] if is_recorded_here(path, &profile.run));
    let mut material = loaded.material;
    let finder = SourceFinder {
        folders: args.src_dir,
        remaps: args.path_map,
        trusts_profile,
        ..SourceFinder::default()
    };
    gather(&mut material, profile, &subjects, &crate::files::locator(&args.input.symbol_dir)?, &finder);
    for (path, _) in material.sources.iter().filter(|(_, source)| source.is_newer && args.output.is_some()) {
        say(&format!("warning: {path} is newer than its binary"));
    }
    let views = Views { source: !args.asm, assembly: !args.source, cold: args.full };
    args.input
        .result_file(args.output.as_deref(), args.force)
        .write(calor_output::FileKind::Report, |out| write_all(out, profile, &subjects, &material, views))
}

/// All the functions of that name, or the `max_count` heaviest that have it as a part of theirs.
fn subjects_called(profile: &Profile, wanted: &str, max_count: usize) -> Result<Vec<AnnotatedFunction>> {
    let names = FunctionNames::of(profile);
    let found = names.find(wanted);
    let mut functions = AnnotatedFunction::rank(profile, EventId::MAIN, &found.functions);
    if functions.is_empty() {
        bail!("no sample has a function named {wanted} on its stack; `calor report` lists the functions");
    }
    if !found.is_exact && functions.len() > 1 {
        let shown = if functions.len() > max_count {
            format!("; showing the first {max_count}")
        } else {
            String::new()
        };
        say(&format!("{wanted} matches {}{shown}", list_names(&names.distinct(functions.iter().copied()))));
        functions.truncate(max_count);
    }
    Ok(functions
        .into_iter()
        .map(|function| AnnotatedFunction::new(profile, EventId::MAIN, function))
        .collect())
}

pub fn write_all(
    out: &mut impl Write,
    profile: &Profile,
    subjects: &[AnnotatedFunction],
    material: &SourcesAndCode,
    views: Views,
) -> io::Result<()> {
    for subject in subjects {
        write_listing(out, profile, subject, material, views)?;
    }
    Ok(())
}
