//! `calor report`

mod args;
mod table;
mod trees;

pub use args::Args;

use crate::files::{Input, Sink};
use crate::text::{say, write_quality};
use anyhow::Result;
use args::{Form, Style, View};
use calor_analysis::{Digest, TreeBuilder, Weight, amount, grouped, rows, short_name, title};
use calor_formats::{csv, hiperf};
use calor_profile::{Profile, printable};
use calor_viewer::{Page, Side};
use std::io::{self, IsTerminal, Write};
use std::path::Path;

pub fn run(args: &Args) -> Result<()> {
    args.embedding.check(args.html)?;
    if args.dumpoptions {
        dump_options(&mut io::stderr().lock(), args).ok();
    }
    if let Some(after) = &args.diff {
        return super::diff::for_report(
            &args.input,
            after,
            args.limit_percent,
            args.json,
            args.output.as_deref(),
        );
    }
    let at_terminal = args.output.is_none() && io::stdout().is_terminal();
    let form = args.form(at_terminal)?;
    let loaded = args.input.read(form.detail())?;
    let profile = &*loaded.profile;
    // Text has the account at its foot, where a user at a terminal sees it.
    if !matches!(form, Form::Text(..)) || !profile.run.finished && !at_terminal {
        loaded.warn();
    }
    if let Form::Text(View::Around { callers, callees }, _) = &form {
        callers.iter().chain(callees).try_for_each(|name| trees::check_name(profile, name))?;
    }
    let code =
        if matches!(form, Form::Html) { args.embedding.code(&args.input, loaded.material)? } else { None };
    let default = form.default_file().filter(|_| at_terminal);
    args.input.write_result(default.map(Path::new).or(args.output.as_deref()), |out| match &form {
        Form::Text(view, style) => write_text(out, profile, view, style),
        Form::Csv(keys) => csv::write(profile, keys, args.limit_percent.unwrap_or(0.0), out),
        Form::Html => Page::of(Side::new(profile)).write(code.as_ref(), out),
        Form::Json => write_json(out, profile),
        Form::Proto => hiperf::proto::write(profile, out),
    })?;
    default.into_iter().for_each(|name| say(&format!("wrote {name}")));
    Ok(())
}

/// Prints what `calor report -s FILE` does.
pub fn print_with_call_stacks(path: &Path) -> Result<()> {
    run(&Args::with_call_stacks(Input::of(path)))
}

fn write_json(out: &mut Sink, profile: &Profile) -> io::Result<()> {
    if let Some(levels) = hiperf::json::write(profile, out)? {
        say(&format!(
            "warning: the stacks are so deep that CalledOrder stops after {levels} levels, at [more callers]; \
             CallOrder is whole"
        ));
    }
    Ok(())
}

fn dump_options(out: &mut impl Write, args: &Args) -> io::Result<()> {
    writeln!(out, "DumpOptions:")?;
    args.options().iter().try_for_each(|(name, value)| writeln!(out, " {name}:\t{}", printable(value)))
}

fn write_text(out: &mut Sink, profile: &Profile, view: &View, style: &Style) -> io::Result<()> {
    let digest = Digest::of(profile);
    let report = Report { profile, style };
    let tables = if let View::Table(table) = view { rows(profile, &table.keys) } else { Vec::new() };
    writeln!(out, "{}", printable(&title(&profile.run)))?;
    for (index, ((id, event), totals)) in profile.events.iter().zip(&digest.events).enumerate() {
        write!(out, "{}", printable(&event.name))?;
        match style.noun {
            _ if !style.shows_counts => writeln!(out, "\n")?,
            Some(noun) => writeln!(out, ": {} {noun}\n", grouped(totals.samples))?,
            None => writeln!(
                out,
                ": {} samples, {}\n",
                grouped(totals.samples),
                amount(totals.weight, event.unit)
            )?,
        }
        let tree = || {
            TreeBuilder::new(profile)
                .build(profile.samples.iter().filter(|it| it.event == id), Weight::Period)
        };
        match view {
            View::Table(table) => report.write_table(out, table, &tables[index], totals.weight)?,
            View::TopDown => report.write_top_down(out, &tree())?,
            View::BottomUp => report.write_bottom_up(out, &tree())?,
            View::Around { callers, callees } => {
                report.write_around(out, &tree(), callers.as_deref(), callees.as_deref())?
            }
        }
    }
    write_quality(out, &digest)
}

/// A profile, and how to show it as text.
struct Report<'a> {
    profile: &'a Profile,
    style: &'a Style,
}

impl Report<'_> {
    fn name(&self, name: &str) -> String {
        printable(&if self.style.full_names { name.into() } else { short_name(name) }).into_owned()
    }

    /// The weight of the lightest branch that a tree shows.
    fn lightest_branch(&self, whole: u64) -> u64 {
        let millionths = (self.style.branch_percent * 1e4).round() as u128;
        (u128::from(whole) * millionths).div_ceil(1_000_000) as u64
    }
}
