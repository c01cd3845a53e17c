//! `calor diff`

mod compared;
mod print;

pub use compared::Compared;

use super::view::Embedding;
use crate::files::{self, Input};
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_analysis::{Diff, DiffTree, share};
use calor_formats::{Detail, svg};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// How many rows a terminal or a Markdown table gets unless the user sets a limit.
const SCREENFUL: usize = 20;

/// Say whether a program got faster, and where
///
/// A side is a profile, or a folder with one for each run. With several runs a side, the noise of the machine
/// is measured too.
#[derive(clap::Args, Default)]
#[command(
    override_usage = "calor diff [OPTIONS] BEFORE AFTER\n       calor diff [OPTIONS] --before FILE... --after FILE...",
    group = clap::ArgGroup::new("form").args(["markdown", "json", "svg", "html"]),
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
    /// Exit with status 1 if the total has grown by more than this, and by more than noise
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// Hide changes smaller than this share of the total before [default: 0, or the top 20 at a terminal and in Markdown]
    #[arg(long, value_name = "PERCENT", value_parser = percentage, conflicts_with_all = ["svg", "html"])]
    limit_percent: Option<f64>,
    /// Write Markdown
    #[arg(long)]
    markdown: bool,
    /// Write JSON
    #[arg(long)]
    json: bool,
    /// Write a differential flame graph
    #[arg(long)]
    svg: bool,
    /// Write the viewer as one offline page, with the verdict, that graph and both sides
    #[arg(long)]
    html: bool,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    embedding: Embedding,
    #[command(flatten)]
    input: Input,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|number| (0.0..=1e6).contains(number))
        .ok_or("give a number from 0")
}

/// A file, or the files in a folder.
fn runs(sides: &[&Path]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for &path in sides {
        if !path.is_dir() {
            all.push(path.into());
            continue;
        }
        let entries = path
            .read_dir()
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
        let mut files = entries.with_context(|| files::cannot_read(path))?;
        files.retain(|file| {
            file.is_file() && file.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        });
        files.sort();
        if files.is_empty() {
            bail!("{} has no profiles", path.display());
        }
        all.extend(files);
    }
    Ok(all)
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.embedding.check(args.html)?;
    let [before, after] =
        [&args.before, &args.after].map(|side| side.iter().map(PathBuf::as_path).collect::<Vec<_>>());
    let sides = match args.input.paths()[..] {
        _ if !before.is_empty() => [before, after],
        [before, after] => [vec![before], vec![after]],
        _ => bail!(
            "give two sides, as in `calor diff before.calor after.calor`, or --before and --after with several files each"
        ),
    };
    let diff = compare(args, &args.input, [&sides[0], &sides[1]])?;
    let growth = 100.0 * diff.total.relative().unwrap_or(f64::INFINITY);
    if let Some(limit) = args.fail_above.filter(|&limit| growth > limit && diff.total.difference() > 0.0) {
        if diff.total.is_significant() {
            say(&format!("the total has grown by {growth:.1}%, which is over --fail-above {limit}"));
            return Ok(ExitCode::FAILURE);
        }
        say(&format!(
            "the total has grown by {growth:.1}%, but that is within noise; more or longer runs would tell"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// What `report --diff` does.
pub fn for_report(
    input: &Input,
    after: &Path,
    limit_percent: Option<f64>,
    json: bool,
    output: Option<&Path>,
) -> Result<()> {
    let args = Args { limit_percent, json, output: output.map(Into::into), ..Args::default() };
    compare(&args, input, [&input.paths(), &[after]]).map(drop)
}

fn compare(args: &Args, input: &Input, sides: [&[&Path]; 2]) -> Result<Diff> {
    let paths = [runs(sides[0])?, runs(sides[1])?];
    input.choice.check(sides.concat())?;
    let output = args.output.as_deref();
    if let Some(path) =
        output.filter(|output| paths.iter().flatten().any(|path| files::is_same_file(path, output)))
    {
        bail!("{} is one of the profiles; give -o another name", path.display());
    }
    let mut compared =
        Compared::read(input, sides, if args.html { Detail::Samples } else { Detail::Functions })?;
    let diff = Diff::of(compared.sides())?;
    if args.html {
        let code = args.embedding.code(input, std::mem::take(&mut compared.material))?;
        compared.with_page(|page| input.write_result(output, |out| page.write(code.as_ref(), out)))?;
        return Ok(diff);
    }

    let is_short = args.markdown || !args.json && output.is_none() && io::stdout().is_terminal();
    let is_large = |change: &calor_analysis::Change, limit| {
        100.0 * share(change.difference().abs() as u64, diff.total.before as u64) >= limit
    };
    let shown = match args.limit_percent {
        Some(limit) => diff.functions.partition_point(|change| is_large(change, limit)),
        None => diff.functions.len().min(if is_short { SCREENFUL } else { usize::MAX }),
    };
    input.write_result(output, |out| match args {
        Args { json: true, .. } => print::json(out, &diff, shown),
        Args { markdown: true, .. } => print::markdown(out, &diff, shown),
        Args { svg: true, .. } => svg::write_difference(&diff, &DiffTree::of(&diff, compared.sides()), out),
        _ => print::text(out, &diff, shown),
    })?;
    Ok(diff)
}
