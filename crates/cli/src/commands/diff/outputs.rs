//! The outputs and the gate that `calor diff` and `calor compare` share.

use super::Compared;
use super::print::{self, Rows};
use crate::commands::sources::Embedding;
use crate::files::Input;
use crate::files::result::ResultFile;
use crate::text::say;
use anyhow::{Result, bail};
use calor_analysis::diff::{Report, Verdict};
use calor_formats::{Detail, svg};
use calor_output::Kind;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

#[derive(clap::Args, Default)]
#[command(group = clap::ArgGroup::new("form").args(["markdown", "json", "svg", "html"]))]
pub struct Outputs {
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

impl Outputs {
    /// How much of each profile the output needs, if it needs more than the run's sums.
    pub fn detail(&self) -> Option<Detail> {
        if self.html {
            Some(Detail::Samples)
        } else if self.svg {
            Some(Detail::Functions)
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
        for flaw in &report.flaws {
            say(&format!("warning: {flaw}"));
        }

        let is_short = self.markdown || !self.json && file.path.is_none() && io::stdout().is_terminal();
        let rows = match self.limit_percent {
            Some(percent) => Rows::AtLeast(percent / 100.0),
            None if self.json => Rows::All,
            None if compared.design != calor_analysis::diff::Design::Independent => Rows::Significant,
            None if is_short => Rows::Screenful,
            None => Rows::All,
        };
        let written = if self.html {
            let code = self.embedding.code(input, std::mem::take(&mut compared.material))?;
            compared.with_page(|page| file.write(Kind::Page, |out| page.write(code.as_ref(), out)))
        } else {
            file.write(if self.svg { Kind::Svg } else { Kind::Report }, |out| match self {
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
        let mut status = ExitCode::SUCCESS;
        for change in report.above(limit / 100.0) {
            let name = &change.name;
            let growth =
                change.relative().map_or("from nothing".into(), |it| format!("by {:.1}%", 100.0 * it));
            let conclusion = match change.verdict {
                Verdict::Grown => format!("which is over --fail-above {limit}"),
                Verdict::CannotTell => {
                    "but one run a side cannot tell that from a slow machine; give several".into()
                }
                _ => "but that is within noise; more or longer runs would tell".into(),
            };
            say(&format!("the {name} has grown {growth}, {conclusion}"));
            if change.is_significant() {
                status = ExitCode::FAILURE;
            }
        }
        status
    }
}
