//! `calor report`

use crate::files::Input;
use crate::text::{module_width, say, warn_if_incomplete, write_quality};
use anyhow::Result;
use calor_analysis::{
    CallTree, Callers, Digest, FunctionCost, TreeBuilder, Weight, amount, function_costs, grouped, percent,
    run_title, share, short_name,
};
use calor_profile::{FunctionId, Profile, printable};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

/// How many rows a terminal gets unless the user sets a limit.
const SCREENFUL: usize = 30;
/// Call trees leave out branches lighter than one part in this many of the profile.
const LIGHTEST_BRANCH: u64 = 200;

/// Show the self and total share of each function
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Where to write the report [default: standard output, or profile.html for a page at a terminal]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the tree of callers under each function
    #[arg(short = 's', long, conflicts_with = "html")]
    call_stack: bool,
    /// Hide functions with less self share than this [default: 0, or the top 30 at a terminal]
    #[arg(long, value_name = "PERCENT", value_parser = percentage, conflicts_with = "html")]
    limit_percent: Option<f64>,
    /// Do not shorten long names
    #[arg(long, conflicts_with = "html")]
    full_names: bool,
    /// Write one offline page with a flame graph and the function table
    #[arg(long)]
    html: bool,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a number from 0 to 100")
}

pub fn run(args: &Args) -> Result<()> {
    let profile = args.input.read()?;
    let at_terminal = args.output.is_none() && io::stdout().is_terminal();
    if !args.html {
        let report = Report { args, profile: &profile, at_terminal };
        if !profile.run.finished && !at_terminal {
            warn_if_incomplete(&profile);
        }
        return args.input.write_result(args.output.as_deref(), |out| report.write(out));
    }
    warn_if_incomplete(&profile);
    let output = if at_terminal { Some(Path::new("profile.html")) } else { args.output.as_deref() };
    args.input.write_result(output, |out| calor_viewer::write(&profile, out))?;
    if at_terminal {
        say("wrote profile.html");
    }
    Ok(())
}

struct Report<'a> {
    args: &'a Args,
    profile: &'a Profile,
    at_terminal: bool,
}

impl Report<'_> {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let digest = Digest::of(self.profile);
        writeln!(out, "{}", printable(&run_title(&self.profile.run)))?;
        let mut builder = TreeBuilder::new(self.profile);
        for ((id, event), totals) in self.profile.events.iter().zip(&digest.events) {
            let (samples, weight) = (grouped(totals.samples), amount(totals.weight, event.unit));
            writeln!(out, "{}: {samples} samples, {weight}\n", printable(&event.name))?;
            let samples = self.profile.samples.iter().filter(|sample| sample.event == id);
            self.write_table(out, &builder.build(samples, Weight::Period))?;
        }
        write_quality(out, &digest)
    }

    fn write_table(&self, out: &mut impl Write, tree: &CallTree) -> io::Result<()> {
        let costs = function_costs(self.profile, tree);
        let percentage = |weight| 100.0 * share(weight, tree.total);
        let shown = match self.args.limit_percent {
            Some(limit) => costs.partition_point(|cost| percentage(cost.own) >= limit),
            None if self.at_terminal => costs.len().min(SCREENFUL),
            None => costs.len(),
        };
        let module =
            |cost: &FunctionCost| self.profile.modules[self.profile.functions[cost.function].module].name();
        let width = module_width(costs[..shown].iter().map(module));
        let callers = self.args.call_stack.then(|| Callers::new(tree));

        writeln!(out, "   Self    Total  {:width$}  Function", "Module")?;
        for cost in &costs[..shown] {
            let (own, total, module) =
                (percentage(cost.own), percentage(cost.total), printable(module(cost)));
            writeln!(out, "{own:6.2}%  {total:6.2}%  {module:width$}  {}", self.name(cost.function))?;
            let least = tree.total.div_ceil(LIGHTEST_BRANCH);
            for line in callers.iter().flat_map(|callers| callers.of(cost.function, least)) {
                let part =
                    line.branch_weight.map(|weight| percent(share(weight, tree.total))).unwrap_or_default();
                let mark = if line.branch_weight.is_some() { "|-" } else { "" };
                let repeats = if line.repeats > 1 { format!(" (x{})", line.repeats) } else { String::new() };
                let indent = 9 + 4 * line.forks;
                writeln!(out, "{:indent$}{mark:2} {part:>6} {}{repeats}", "", self.name(line.function))?;
            }
        }
        if shown < costs.len() {
            writeln!(
                out,
                "{:17} and {} more; --limit-percent 0 shows all",
                "",
                grouped((costs.len() - shown) as u64)
            )?;
        }
        writeln!(out)
    }

    fn name(&self, function: FunctionId) -> String {
        let name = &self.profile.functions[function].name;
        printable(&if self.args.full_names { (**name).into() } else { short_name(name) }).into_owned()
    }
}
