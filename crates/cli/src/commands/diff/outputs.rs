//! The outputs and the gate that `calor diff` and `calor compare` share.

use super::compared::Compared;
use super::notes::and_more_runs;
use super::print;
use crate::commands::sources::Embedding;
use crate::files::Input;
use crate::files::result::ResultFile;
use crate::text::say;
use anyhow::{Result, bail};
use calor_analysis::diff::{Design, Flaw, Report, RowChoice, words};
use calor_formats::{Detail, svg};
use calor_output::FileKind;
use std::io::{self, IsTerminal};
use std::mem::discriminant;
use std::process::ExitCode;

#[derive(clap::Args, Default)]
#[command(group = clap::ArgGroup::new("form").args(["markdown", "json", "svg", "html"]))]
pub struct DiffOutputs {
    /// Exit with status 1 if the total or wall time has grown by more than this, and by more than noise. Errors, and runs that are no evidence, give 2
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub fail_above: Option<f64>,
    /// Hide changes smaller than this share of the total before [default: 0, or the top 20 at a terminal and in Markdown]
    #[arg(long, value_name = "PERCENT", value_parser = percentage, conflicts_with_all = ["svg", "html"])]
    pub limit_percent: Option<f64>,
    /// Write Markdown
    #[arg(long)]
    pub markdown: bool,
    /// Write JSON
    #[arg(long)]
    pub json: bool,
    /// Write a differential flame graph
    #[arg(long)]
    pub svg: bool,
    /// Write the viewer as one offline page, with the verdict, that graph and both sides
    #[arg(long)]
    pub html: bool,
    #[command(flatten)]
    pub embedding: Embedding,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=1e6).contains(number)).ok_or("give a number from 0")
}

impl DiffOutputs {
    /// How much of each profile the output needs, if it needs more than the run's sums.
    pub fn detail(&self) -> Option<Detail> {
        if self.html {
            Some(Detail::Samples)
        } else if self.svg {
            Some(Detail::Summary)
        } else {
            None
        }
    }

    /// Writes the comparison to `file`, and returns the gate's status.
    pub fn present(&self, mut compared: Compared, input: &Input, file: &ResultFile) -> Result<ExitCode> {
        let report = compared.sides().report()?;
        if let (Some(flaw), Some(_)) = (report.flaws.first(), self.fail_above) {
            bail!("{flaw}");
        }
        if compared.is_filtered_away && self.fail_above.is_some() {
            bail!("the filters leave nothing of either side for --fail-above to judge");
        }
        warn_of(&report.flaws);

        let is_short = self.markdown || !self.json && file.path.is_none() && io::stdout().is_terminal();
        let rows = match self.limit_percent {
            Some(percent) => RowChoice::AtLeast(percent / 100.0),
            None if self.json => RowChoice::All,
            None if compared.design != Design::Independent => RowChoice::Significant,
            None if is_short => RowChoice::Screenful,
            None => RowChoice::All,
        };
        let written = if self.html {
            let code = self.embedding.code(input, std::mem::take(&mut compared.material))?;
            compared.with_page(|page| file.write(FileKind::Page, |out| page.write(code.as_ref(), out)))
        } else {
            file.write(if self.svg { FileKind::Svg } else { FileKind::Report }, |out| match self {
                Self { json: true, .. } => print::json(out, &report, rows),
                Self { markdown: true, .. } => print::markdown(out, &report, rows),
                Self { svg: true, .. } => {
                    svg::write_difference(&report.main, &compared.tree(&report.main.event), out)
                }
                _ => print::text(out, &report, rows),
            })
        };
        match written {
            Err(error) if !crate::is_closed_pipe(&error) => Err(error),
            _ => Ok(self.gate(&report)),
        }
    }

    fn gate(&self, report: &Report) -> ExitCode {
        let Some(limit) = self.fail_above else { return ExitCode::SUCCESS };
        for change in report.above(limit / 100.0) {
            say(&words::growth(change, limit));
        }
        if report.is_regression(limit / 100.0) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// Says each kind of flaw once.
fn warn_of(flaws: &[Flaw]) {
    for (index, flaw) in flaws.iter().enumerate() {
        let is_alike = |other: &&Flaw| discriminant(&other.reason) == discriminant(&flaw.reason);
        if !flaws[..index].iter().any(|other| is_alike(&other)) {
            say(&format!(
                "warning: {flaw}{}",
                and_more_runs(flaws[index + 1..].iter().filter(is_alike).count())
            ));
        }
    }
}
