//! The flags of `report`, and the one report that they ask for.

use super::processes::ProcessView;
use super::waits::WaitView;
use crate::commands::sources::Embedding;
use crate::files::Input;
use anyhow::{Result, bail};
use calor_analysis::Key;
use calor_profile::Detail;
use clap::ArgGroup;
use std::path::PathBuf;

/// How many rows a terminal gets unless the user sets a limit.
const SCREENFUL: usize = 30;
/// Trees leave out branches with less than this percentage of the event, unless the user sets a limit.
const LIGHTEST_BRANCH: f64 = 0.5;

/// Show the self and total share of each function, or call trees
#[derive(clap::Args, Default)]
#[command(
    group = ArgGroup::new("form").args(["csv", "html", "json", "proto"])
        .conflicts_with_all(["branches", "hide_count", "full_names", "call_stack_limit_percent", "order"]),
    group = ArgGroup::new("whole").args(["html", "json", "proto"]).conflicts_with_all(["sort", "limit_percent"]),
    group = ArgGroup::new("branches").args(["call_stack", "top_down", "bottom_up", "callers", "callees"]).multiple(true),
    group = ArgGroup::new("trees").args(["top_down", "bottom_up", "callers", "callees"]).multiple(true)
        .conflicts_with_all(["sort", "call_stack", "order"]),
)]
pub struct Args {
    /// Where to write the report [default: standard output; at a terminal profile.html, perf.json or perf.proto]
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,
    /// Replace the output file even if it holds something else
    #[arg(long)]
    pub(super) force: bool,
    /// What tells rows apart: comm, cmdline, pid, tid, cpu, dso, func, srcfile, srcline, category, from_dso, from_func [default: dso,func]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    sort: Vec<Key>,
    /// The share that ranks the rows [default: self]
    #[arg(long, value_enum, value_name = "SHARE")]
    order: Option<Order>,
    /// Hide rows with less of that share than this [default: 0, or the top 30 at a terminal]
    #[arg(long, value_name = "PERCENT", value_parser = percentage, alias = "percent-limit")]
    pub(super) limit_percent: Option<f64>,
    /// Show the tree of callers under each row
    #[arg(short = 's', long)]
    call_stack: bool,
    /// Show the call tree, from the roots down
    #[arg(long, conflicts_with_all = ["bottom_up", "callers", "callees"])]
    top_down: bool,
    /// Show the call tree upside down, from the running functions to their callers
    #[arg(long, conflicts_with_all = ["callers", "callees"])]
    bottom_up: bool,
    /// Show the tree of what called this function. A part of its name is enough
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show the tree of what this function called
    #[arg(long, value_name = "FUNCTION")]
    callees: Option<String>,
    /// Show the processes: totals by program, the chain that set the length, and the tree with CPU and wall time
    #[arg(long, conflicts_with_all = ["form", "branches", "sort", "order", "hide_count", "diff"])]
    processes: bool,
    /// Show why threads waited: by kind and own function, with locks and wakers. It needs a recording with --offcpu
    #[arg(long, conflicts_with_all = ["form", "branches", "sort", "order", "hide_count", "diff", "processes", "event", "branch", "hide", "root", "collapse"])]
    waits: bool,
    /// Leave branches with less share than this out of trees [default: 0.5]
    #[arg(long, value_name = "PERCENT", value_parser = percentage, requires = "branches")]
    call_stack_limit_percent: Option<f64>,
    /// Show shares only, without counts
    #[arg(long = "hide_count", alias = "hide-count")]
    hide_count: bool,
    /// Do not shorten long names
    #[arg(long)]
    full_names: bool,
    /// Compare with this later profile, as `calor diff` does
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sort", "order", "branches", "hide_count", "full_names", "csv", "html", "proto"])]
    pub(super) diff: Option<PathBuf>,
    /// Write the rows as CSV, with their event, samples and weight
    #[arg(long)]
    csv: bool,
    /// Write the viewer as one offline page
    #[arg(long)]
    pub(super) html: bool,
    #[command(flatten)]
    pub(super) embedding: Embedding,
    /// Write hiperf's JSON report
    #[arg(long)]
    pub(super) json: bool,
    /// Write hiperf's protobuf report
    #[arg(long)]
    proto: bool,
    /// First print the options to standard error
    #[arg(long)]
    pub(super) dumpoptions: bool,
    #[command(flatten)]
    pub(super) input: Input,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a number from 0 to 100")
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(super) enum Order {
    /// That in which the row itself was running
    #[default]
    #[value(name = "self")]
    SelfWeight,
    /// That with its callees
    Total,
}

pub(super) enum Form {
    Text(View, Style),
    Csv(Vec<Key>),
    Html,
    Json,
    Proto,
}

impl Form {
    /// How much of a profile it must see.
    pub fn detail(&self) -> Detail {
        match self {
            Self::Html | Self::Proto => Detail::Samples,
            Self::Text(View::Processes(_) | View::Waits(_), _) => Detail::Samples,
            Self::Csv(keys) | Self::Text(View::Table(TableView { keys, .. }), _) => {
                keys.iter().map(|key| key.detail()).fold(Detail::Summary, Detail::max)
            }
            Self::Text(..) => Detail::Summary,
            Self::Json => Detail::Functions,
        }
    }

    /// Where it goes instead of a terminal.
    pub fn default_file(&self) -> Option<&'static str> {
        match self {
            Self::Text(..) | Self::Csv(_) => None,
            Self::Html => Some("profile.html"),
            Self::Json => Some("perf.json"),
            Self::Proto => Some("perf.proto"),
        }
    }
}

pub(super) enum View {
    Table(TableView),
    Processes(ProcessView),
    Waits(WaitView),
    TopDown,
    BottomUp,
    Around { callers: Option<String>, callees: Option<String> },
}

pub(super) struct TableView {
    pub keys: Vec<Key>,
    /// Whether it is the plain table of functions, and not one of the user's keys.
    pub is_plain: bool,
    /// Whether samples are charged to own code, so that a row says what it was calling.
    pub is_own: bool,
    pub order: Order,
    pub has_totals: bool,
    pub has_callers: bool,
    pub min_percent: f64,
    pub max_rows: usize,
}

pub(super) struct Style {
    pub full_names: bool,
    pub shows_counts: bool,
    pub branch_percent: f64,
    /// What is counted, if not samples.
    pub noun: Option<&'static str>,
}

impl Args {
    pub(super) fn with_call_stacks(input: Input) -> Self {
        Self { input, call_stack: true, ..Self::default() }
    }

    fn keys(&self) -> Vec<Key> {
        match (self.sort.is_empty(), self.input.filters.branch) {
            (false, _) => self.sort.clone(),
            (true, false) => vec![Key::Dso, Key::Func],
            (true, true) => vec![Key::FromDso, Key::FromFunc, Key::Dso, Key::Func],
        }
    }

    /// In a tree of its own, a row is a branch, so either limit holds.
    fn branch_percent(&self) -> f64 {
        let limits = [self.call_stack_limit_percent, self.limit_percent.filter(|_| !self.call_stack)];
        limits.into_iter().flatten().reduce(f64::max).unwrap_or(LIGHTEST_BRANCH)
    }

    pub(super) fn form(&self, at_terminal: bool) -> Result<Form> {
        let (keys, branch) = (self.keys(), self.input.filters.branch);
        for (index, key) in keys.iter().enumerate() {
            if matches!(key, Key::FromDso | Key::FromFunc) && !branch {
                bail!("the key {} is the source of a branch, and needs --branch", key.name());
            } else if keys[..index].contains(key) {
                bail!("--sort has the key {} twice", key.name());
            }
        }
        let has_totals = keys.iter().any(|key| key.is_of_code()) && !branch;
        if self.order == Some(Order::Total) && !has_totals {
            bail!(
                "--order total needs rows that have callees: samples, with a key of dso, func, srcfile or srcline"
            );
        }
        let view = match self {
            Self { csv: true, .. } => return Ok(Form::Csv(keys)),
            Self { html: true, .. } => return Ok(Form::Html),
            Self { json: true, .. } => return Ok(Form::Json),
            Self { proto: true, .. } => return Ok(Form::Proto),
            Self { processes: true, .. } => View::Processes(ProcessView {
                range: self.input.filters.filter().time.map_or(0..u64::MAX, |time| time.range()),
                min_percent: self.limit_percent.unwrap_or(if at_terminal { 1.0 } else { 0.0 }),
                max_rows: if at_terminal && self.limit_percent.is_none() {
                    SCREENFUL / 2
                } else {
                    usize::MAX
                },
                full_names: self.full_names,
            }),
            Self { waits: true, .. } => View::Waits(WaitView {
                min_percent: self.limit_percent.unwrap_or(if at_terminal { 1.0 } else { 0.0 }),
                max_groups: if at_terminal && self.limit_percent.is_none() {
                    SCREENFUL / 5
                } else {
                    usize::MAX
                },
                full_names: self.full_names,
                is_brief: false,
            }),
            Self { top_down: true, .. } => View::TopDown,
            Self { bottom_up: true, .. } => View::BottomUp,
            Self { callers: None, callees: None, .. } => View::Table(TableView {
                is_plain: self.sort.is_empty() && !branch,
                is_own: self.input.filters.filter().is_by_own_code(),
                order: self.order.unwrap_or_default(),
                has_totals,
                has_callers: self.call_stack,
                min_percent: self.limit_percent.unwrap_or(0.0),
                max_rows: if at_terminal && self.limit_percent.is_none() { SCREENFUL } else { usize::MAX },
                keys,
            }),
            Self { callers, callees, .. } => {
                View::Around { callers: callers.clone(), callees: callees.clone() }
            }
        };
        let style = Style {
            full_names: self.full_names,
            shows_counts: !self.hide_count,
            branch_percent: self.branch_percent(),
            noun: branch.then_some("branches"),
        };
        Ok(Form::Text(view, style))
    }

    /// Each option and its value.
    pub(super) fn options(&self) -> Vec<(&'static str, String)> {
        let flags = [
            ("call-stack", self.call_stack),
            ("processes", self.processes),
            ("waits", self.waits),
            ("top-down", self.top_down),
            ("bottom-up", self.bottom_up),
            ("hide_count", self.hide_count),
            ("full-names", self.full_names),
            ("csv", self.csv),
            ("html", self.html),
            ("json", self.json),
            ("proto", self.proto),
        ];
        let values = [
            ("output", self.output.as_deref().map(|path| path.display().to_string()).unwrap_or_default()),
            ("sort", self.keys().iter().map(|key| key.name()).collect::<Vec<_>>().join(",")),
            ("order", if self.order == Some(Order::Total) { "total" } else { "self" }.into()),
            ("diff", self.diff.as_deref().map(|path| path.display().to_string()).unwrap_or_default()),
            ("limit-percent", self.limit_percent.unwrap_or(0.0).to_string()),
            ("call-stack-limit-percent", self.branch_percent().to_string()),
            ("callers", self.callers.clone().unwrap_or_default()),
            ("callees", self.callees.clone().unwrap_or_default()),
        ];
        let flags = flags.map(|(name, is_set)| (name, is_set.to_string()));
        self.input.options().into_iter().chain(values).chain(flags).collect()
    }
}
