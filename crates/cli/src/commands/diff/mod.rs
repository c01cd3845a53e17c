//! `calor diff`

mod compared;
mod notes;
mod outputs;
mod print;

pub use compared::Compared;
pub use outputs::DiffOutputs;

use crate::files::result::ResultFile;
use crate::files::{self, Input};
use anyhow::{Result, bail};
use compared::files_of;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Say whether a program got faster, and where
///
/// A side is a profile, or a folder with one for each run. With several runs a side, the noise of the machine
/// is measured too. `calor compare` records the runs as well.
#[derive(clap::Args, Default)]
#[command(
    override_usage = "calor diff [OPTIONS] BEFORE AFTER\n       calor diff [OPTIONS] --before FILE... --after FILE...",
    mut_arg("files", |arg| arg.value_name("SIDE").help("The side before, and the side after")),
    mut_arg("input", |arg| arg.hide(true)),
)]
pub struct Args {
    /// The runs before
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after", conflicts_with_all = ["files", "input"])]
    before: Vec<PathBuf>,
    /// The runs after
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before", conflicts_with_all = ["files", "input"])]
    after: Vec<PathBuf>,
    /// Divide by the work that a run of each side did, such as its number of transactions
    #[arg(long, value_name = "BEFORE,AFTER", value_parser = work)]
    work: Option<[f64; 2]>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the output file even if it holds something else
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    outputs: DiffOutputs,
    #[command(flatten)]
    input: Input,
}

fn work(text: &str) -> Result<[f64; 2], &'static str> {
    let amount = |text: &str| text.trim().parse().ok().filter(|amount| (1e-9..=1e18).contains(amount));
    let amounts = text.split_once(',').and_then(|(before, after)| Some([amount(before)?, amount(after)?]));
    amounts.ok_or("give two numbers above 0, as in 12000,35500")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.outputs.embedding.check(args.outputs.html)?;
    let [before, after] =
        [&args.before, &args.after].map(|side| side.iter().map(PathBuf::as_path).collect::<Vec<_>>());
    let sides = match args.input.paths()[..] {
        _ if !before.is_empty() => [before, after],
        [before, after] => [vec![before], vec![after]],
        _ => bail!(
            "give two sides, as in `calor diff before.calor after.calor`, or --before and --after with several files each"
        ),
    };
    compare(args, &args.input, [&sides[0], &sides[1]])
}

/// What `report --diff` does.
pub fn for_report(
    input: &Input,
    after: &Path,
    limit_percent: Option<f64>,
    json: bool,
    output: Option<&Path>,
    force: bool,
) -> Result<()> {
    let outputs = DiffOutputs { limit_percent, json, ..DiffOutputs::default() };
    let args = Args { outputs, output: output.map(Into::into), force, ..Args::default() };
    compare(&args, input, [&input.paths(), &[after]]).map(drop)
}

fn compare(args: &Args, input: &Input, sides: [&[&Path]; 2]) -> Result<ExitCode> {
    let paths = [files_of(sides[0])?, files_of(sides[1])?];
    input.choice.check(sides.concat())?;
    let output = args.output.as_deref();
    if let Some(path) = output
        && paths.iter().flatten().any(|profile| files::is_same_file(profile, path))
    {
        bail!("{} is one of the profiles; give -o another name", path.display());
    }
    let mut compared = Compared::read_keeping(input, sides, args.outputs.detail())?;
    compared.work = args.work.or(compared.work);
    let inputs = paths.iter().flatten().map(PathBuf::as_path).collect();
    args.outputs.present(compared, input, &ResultFile { path: output, force: args.force, inputs })
}
