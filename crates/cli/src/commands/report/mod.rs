//! `calor report`

mod args;
mod processes;
mod table;
mod text;
mod trees;
pub(super) mod waits;

pub use args::Args;

use crate::files::page::read_for_page;
use crate::files::{Input, Sink};
use crate::text::{say, write_quality};
use anyhow::Result;
use args::{Form, Style, View};
use calor_analysis::{
    CallTree, Callers, Digest, FunctionNames, Key, Row, Selection, TreeShape, amount, grouped, rows,
    rows_with_members, title,
};
use calor_formats::{csv, hiperf};
use calor_load::LoadWarning;
use calor_output::FileKind;
use calor_profile::{Detail, FunctionId, Id, Profile, Role, printable};
use calor_viewer::{Page, Side};
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use text::EventText;
use trees::{find_functions, write_downwards, write_upwards};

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
            args.force,
        );
    }
    let at_terminal = args.output.is_none() && io::stdout().is_terminal();
    let form = args.form(at_terminal)?;
    let default = form.default_file().filter(|_| at_terminal);
    let file = args.input.result_file(default.map(Path::new).or(args.output.as_deref()), args.force);
    let export = |kind, write: &dyn Fn(&mut Sink, &Profile) -> io::Result<()>| {
        let loaded = args.input.read(form.detail())?;
        loaded.warn();
        file.write(kind, |out| write(out, &loaded.profile))
    };
    match &form {
        Form::Text(view, style) => report_text(args, view, style, form.detail(), at_terminal)?,
        Form::Csv(keys) => export(FileKind::Report, &|out, profile| {
            csv::write(profile, keys, args.limit_percent.unwrap_or(0.0), out)
        })?,
        Form::Json => export(FileKind::Report, &write_json)?,
        Form::Proto => export(FileKind::HiperfProto, &|out, profile| hiperf::proto::write(profile, out))?,
        Form::Html => {
            let (profile, material) = read_for_page(&args.input)?;
            let code = args.embedding.code_of(&args.input, profile.run(), material)?;
            file.write(FileKind::Page, |out| Page::of(Side::packed(&profile)).write(code.as_ref(), out))?;
        }
    }
    if let Some(name) = default {
        say(&format!("wrote {name}"));
    }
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
    for (name, value) in args.options() {
        writeln!(out, " {name}:\t{}", printable(&value))?;
    }
    Ok(())
}

fn report_text(args: &Args, view: &View, style: &Style, detail: Detail, at_terminal: bool) -> Result<()> {
    args.input.choice.check(args.input.paths())?;
    let is_flat =
        matches!(view, View::Table(it) if it.keys == [Key::Dso, Key::Func] && !it.has_callers && !it.is_own);
    let flat = if is_flat { args.input.read_flat() } else { None };
    let (loaded, stored_rows) = match flat {
        Some((loaded, rows)) => (loaded, Some(rows)),
        None => (args.input.read_unfiltered(&args.input.paths(), detail)?, None),
    };
    // Text has the account at its foot, where a user at a terminal sees it.
    if !loaded.profile.run.finished && !at_terminal {
        loaded.warn();
    }
    if matches!(view, View::Processes(_)) && loaded.profile.processes.is_empty() {
        anyhow::bail!(
            "this profile has no table of processes, which only a .calor file of CPU time from one machine has; \
             try --sort comm,pid"
        );
    }
    let filter = args.input.filters.filter();
    let selection = filter.select(&loaded.profile)?;
    for warning in filter.warnings(&loaded.profile) {
        say(&format!("warning: {warning}"));
    }
    let had_samples = !loaded.profile.samples.is_empty() || !loaded.profile.account.unread.is_empty();
    if had_samples && selection.samples().is_empty() {
        say(&format!("warning: {}", LoadWarning::NothingPasses));
    }

    if let View::Waits(view) = view {
        anyhow::ensure!(
            loaded.profile.events.values().any(|event| event.role == Role::Wait),
            "this profile has no waits; record it with --offcpu"
        );
        let report = filter.waits(&loaded.profile)?;
        return args.input.result_file(args.output.as_deref(), args.force).write(FileKind::Report, |out| {
            writeln!(out, "{}", printable(&title(selection.run())))?;
            waits::write(out, &report, selection.run(), view)?;
            write_quality(out, &Digest::without_functions(&selection))
        });
    }

    let names = FunctionNames::of(selection.tables());
    let mut chosen = Chosen::default();
    if let View::Around { callers, callees } = view {
        chosen.callers = callers.as_ref().map(|name| find_functions(&names, name)).transpose()?;
        chosen.callees = callees.as_ref().map(|name| find_functions(&names, name)).transpose()?;
    }
    args.input
        .result_file(args.output.as_deref(), args.force)
        .write(FileKind::Report, |out| write_text(out, &selection, &names, view, &chosen, style, stored_rows))
}

/// The functions of `--callers` and of `--callees`, in the order of their ids.
#[derive(Default)]
struct Chosen {
    callers: Option<Vec<FunctionId>>,
    callees: Option<Vec<FunctionId>>,
}

fn write_text(
    out: &mut Sink,
    selection: &Selection,
    names: &FunctionNames,
    view: &View,
    chosen: &Chosen,
    style: &Style,
    stored_rows: Option<Vec<Vec<Row>>>,
) -> io::Result<()> {
    let digest = Digest::without_functions(selection);
    let (mut rows, shape) = match view {
        View::Table(table) if table.has_callers => {
            (rows_with_members(selection, &table.keys), Some(TreeShape::by_name(selection.tables())))
        }
        View::Table(table) if table.is_own => (rows_with_members(selection, &table.keys), None),
        View::Table(table) => (stored_rows.unwrap_or_else(|| rows(selection, &table.keys)), None),
        View::Processes(_) => (Vec::new(), None),
        _ => (Vec::new(), Some(TreeShape::of(selection.tables()))),
    };
    writeln!(out, "{}", printable(&title(selection.run())))?;
    for ((id, event), totals) in selection.events().iter().zip(&digest.events) {
        let counts = match style.noun {
            _ if !style.shows_counts => String::new(),
            Some(noun) => format!(": {} {noun}", grouped(totals.samples)),
            None => format!(": {} samples, {}", grouped(totals.samples), amount(totals.weight, event.unit)),
        };
        writeln!(out, "{}{counts}\n", printable(&event.name))?;
        let text = EventText { selection, names, style, unit: event.unit, whole: totals.weight };
        if let View::Table(table) = view {
            table::write_table(out, &text, table, std::mem::take(&mut rows[id.index()]), shape.as_ref())?;
        } else if let View::Processes(view) = view {
            processes::write(out, selection, id, view)?;
            // The chain and the wall times would be the same for every other event.
            break;
        } else if let Some(shape) = &shape {
            write_trees(out, &text, view, chosen, &shape.weigh(selection.samples_of(id)))?;
        }
    }
    write_quality(out, &digest)
}

fn write_trees(
    out: &mut Sink,
    text: &EventText,
    view: &View,
    chosen: &Chosen,
    tree: &CallTree,
) -> io::Result<()> {
    let min_weight = text.lightest_branch();
    if matches!(view, View::TopDown) {
        write_downwards(out, text, tree)?;
    } else if matches!(view, View::BottomUp) {
        write_upwards(out, text, "Self", Callers::of_leaves(tree, min_weight))?;
    }
    if let Some(functions) = &chosen.callers {
        let callers = Callers::of(tree, |function| functions.binary_search(&function).is_ok(), min_weight);
        write_upwards(out, text, "Total", callers)?;
    }
    if let Some(functions) = &chosen.callees {
        write_downwards(out, text, &tree.callees_of(|function| functions.binary_search(&function).is_ok()))?;
    }
    Ok(())
}
