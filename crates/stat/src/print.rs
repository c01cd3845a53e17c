//! The three layouts of `perf stat`, as of perf 6.1.

use crate::Summary;
use crate::metrics::{Metric, MetricKind};
use crate::summary::{Line, Value};
use calor_profile::printable;
use serde_json::Value as Json;
use std::io::{self, Write};

/// A layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Style {
    /// For people.
    Table {
        /// Whether commas stand between thousands.
        grouped: bool,
    },
    /// Fields with this between them.
    Separated(String),
    /// An object a line.
    Json,
}

/// Prints summaries.
pub struct Printer<W> {
    out: W,
    style: Style,
    has_heading: bool,
}

fn seconds(ns: u64) -> String {
    format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000)
}

impl Line {
    fn unit(&self) -> &str {
        self.counter.scale.as_ref().map_or("", |(_, unit)| unit)
    }

    /// With `decimals`, or else as many as its unit calls for.
    fn value_text(&self, decimals: Option<usize>) -> String {
        let scale = self.counter.scale.as_ref().map_or(1.0, |&(scale, _)| scale);
        match self.value {
            Value::NotSupported => "<not supported>".into(),
            Value::NotCounted => "<not counted>".into(),
            Value::Counted(mean) => format!(
                "{:.*}",
                decimals.unwrap_or(if scale.fract() == 0.0 { 0 } else { 2 }),
                mean.value * scale
            ),
        }
    }

    fn error_percent(&self) -> f64 {
        if let Value::Counted(mean) = self.value { mean.error_percent() } else { 0.0 }
    }
}

impl Metric {
    fn text(&self) -> String {
        format!("{:.*}", if self.form == MetricKind::Plain { 3 } else { 2 }, self.value)
    }

    fn column(&self) -> String {
        let mark = match self.form {
            MetricKind::Plain => "",
            MetricKind::Ratio => " ",
            MetricKind::Percent => "%",
        };
        format!(" # {:>8} {:23}", self.text() + mark, self.unit)
    }
}

fn with_commas(number: &str) -> String {
    let digits = number.bytes().take_while(u8::is_ascii_digit).count();
    let mut text = number.to_owned();
    for at in (1..digits).rev().filter(|at| (digits - at) % 3 == 0) {
        text.insert(at, ',');
    }
    text
}

/// A name that the program chose, as one field that no spreadsheet takes for a formula.
fn field(name: &str, separator: &str) -> String {
    let name = printable(name).replace(separator, "_").replace('"', "_");
    if name.starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name }
}

impl<W: Write> Printer<W> {
    /// Writes to `out`, and flushes after each summary.
    pub fn new(out: W, style: Style) -> Self {
        Self { out, style, has_heading: false }
    }

    /// Prints the counts of a whole run. `title` is as in `'ls -l'` or `process id '12'`. Only the table has
    /// room for it, for times and for notes.
    pub fn total(&mut self, title: &str, summary: &Summary) -> io::Result<()> {
        if !matches!(self.style, Style::Table { .. }) {
            return self.lines(summary, None);
        }
        let runs = if summary.runs > 1 { format!(" ({} runs)", summary.runs) } else { String::new() };
        writeln!(self.out, "\n Performance counter stats for {}{runs}:\n", printable(title))?;
        self.lines(summary, None)?;
        let elapsed = summary.elapsed_ns;
        if summary.runs > 1 {
            let (mean, error, percent) = (elapsed.value / 1e9, elapsed.error / 1e9, elapsed.error_percent());
            writeln!(self.out, "\n{mean:18.6} +- {error:.6} seconds time elapsed  ( +-{percent:6.2}% )\n")?;
        } else {
            writeln!(self.out, "\n{:>18} seconds time elapsed\n", seconds(elapsed.value as u64))?;
            if let Some(times) = summary.cpu_times {
                writeln!(
                    self.out,
                    "{:>18} seconds user\n{:>18} seconds sys\n\n",
                    seconds(times.user_ns),
                    seconds(times.system_ns)
                )?;
            }
        }
        self.notes(summary)
    }

    /// Prints the counts of an interval that ended this long after the start.
    pub fn interval(&mut self, end_ns: u64, summary: &Summary) -> io::Result<()> {
        if matches!(self.style, Style::Table { .. }) && !std::mem::replace(&mut self.has_heading, true) {
            let key = summary.lines.first().map(|line| line.key).unwrap_or_default();
            let thread = if key.thread.is_some() { "             comm-pid     " } else { "" };
            let cpu = if key.cpu.is_some() { " CPU       " } else { "" };
            writeln!(self.out, "#           time{thread}{cpu}             counts unit events")?;
        }
        self.lines(summary, Some(end_ns))
    }

    /// Prints the notes under a table, as comments.
    pub fn notes(&mut self, summary: &Summary) -> io::Result<()> {
        if matches!(self.style, Style::Table { .. }) {
            for warning in &summary.warnings {
                writeln!(self.out, "# {}", printable(&warning.to_string()))?;
            }
        }
        self.out.flush()
    }

    fn lines(&mut self, summary: &Summary, end_ns: Option<u64>) -> io::Result<()> {
        let time = end_ns.map(|time| format!("{:>16}", seconds(time)));
        let unit_width = summary.lines.iter().map(|line| line.unit().len()).fold(4, usize::max);
        for line in &summary.lines {
            let (time, has_spread) = (time.as_deref(), summary.runs > 1);
            let text = match &self.style {
                Style::Table { grouped } => table_line(line, time, *grouped, unit_width),
                Style::Separated(separator) => separated_line(line, time, has_spread, separator),
                Style::Json => json_line(line, time, has_spread),
            };
            writeln!(self.out, "{text}")?;
        }
        self.out.flush()
    }
}

fn table_line(line: &Line, time: Option<&str>, grouped: bool, unit_width: usize) -> String {
    let thread = line.thread.as_ref().map(|(name, tid)| format!("{:>16}-{tid:<8}", printable(name)));
    let keys = [time.map(String::from), thread, line.key.cpu.map(|cpu| format!("CPU{cpu:<7}"))];
    let prefix: String = keys.into_iter().flatten().map(|key| key + " ").collect();
    let value = if grouped { with_commas(&line.value_text(None)) } else { line.value_text(None) };
    let cgroup = line.counter.cgroup.as_ref().map(|name| format!(" {}", printable(name))).unwrap_or_default();
    let counts =
        format!("{value:>18} {:unit_width$} {:32}{cgroup}", line.unit(), printable(&line.counter.name));
    let mut text =
        format!("{prefix}{counts}{:35}", line.metrics.first().map(Metric::column).unwrap_or_default());
    if line.error_percent() > 0.0 {
        text += &format!("  ( +-{:6.2}% )", line.error_percent());
    }
    if line.coverage < 1.0 {
        text += &format!("  ({:.2}%)", 100.0 * line.coverage);
    }
    let more = line
        .metrics
        .iter()
        .skip(1)
        .map(|metric| format!("\n{prefix}{}{}", " ".repeat(counts.len()), metric.column()));
    text + &more.collect::<String>()
}

fn separated_line(line: &Line, time: Option<&str>, has_spread: bool, separator: &str) -> String {
    let thread = line.thread.as_ref().map(|(name, tid)| format!("{}-{tid}", field(name, separator)));
    let keys = [time.map(String::from), thread, line.key.cpu.map(|cpu| format!("CPU{cpu}"))];
    let counts = [
        Some(line.value_text(None)),
        Some(line.unit().into()),
        Some(printable(&line.counter.name).into()),
        line.counter.cgroup.as_ref().map(|name| field(name, separator)),
        has_spread.then(|| format!("{:.2}%", line.error_percent())),
        Some(line.running_ns.to_string()),
        Some(format!("{:.2}", 100.0 * line.coverage)),
    ];
    let row = |number: usize| {
        let counts =
            counts.iter().flatten().map(|text| if number == 0 { text.clone() } else { String::new() });
        let metric =
            line.metrics.get(number).map(|metric| [metric.text(), metric.unit.into()]).unwrap_or_default();
        keys.iter().flatten().cloned().chain(counts).chain(metric).collect::<Vec<_>>().join(separator)
    };
    (0..line.metrics.len().max(1)).map(row).collect::<Vec<_>>().join("\n")
}

fn json_line(line: &Line, time: Option<&str>, has_spread: bool) -> String {
    let text = |text: &str| Json::from(text).to_string();
    let keys = [
        ("interval", time.map(|time| time.trim().into())),
        ("thread", line.thread.as_ref().map(|(name, tid)| text(&format!("{name}-{tid}")))),
        ("cpu", line.key.cpu.map(|cpu| text(&cpu.to_string()))),
    ];
    let counts = [
        ("counter-value", Some(text(&line.value_text(Some(6))))),
        ("unit", Some(text(line.unit()))),
        ("event", Some(text(&line.counter.name))),
        ("cgroup", line.counter.cgroup.as_deref().map(text)),
        ("variance", has_spread.then(|| format!("{:.2}", line.error_percent()))),
        ("event-runtime", Some(line.running_ns.to_string())),
        ("pcnt-running", Some(format!("{:.2}", 100.0 * line.coverage))),
    ];
    let object = |number: usize| {
        let (value, unit) = line.metrics.get(number).map_or((0.0, ""), |metric| (metric.value, metric.unit));
        let metric = [("metric-value", Some(format!("{value:.6}"))), ("metric-unit", Some(text(unit)))];
        let fields = keys.iter().chain(counts.iter().filter(|_| number == 0)).chain(&metric);
        let fields: Vec<_> =
            fields.filter_map(|(key, value)| Some(format!("\"{key}\" : {}", value.as_ref()?))).collect();
        format!("{{{}}}", fields.join(", "))
    };
    (0..line.metrics.len().max(1)).map(object).collect::<Vec<_>>().join("\n")
}
