//! What a summary says of a recording of several programs.

use crate::text::{share_column, write_topics};
use calor_analysis::{Column, Digest, TextTable, amount, duration, percent, share, short_command_line};
use calor_profile::Role;
use std::io::{self, Write};

const MAX_STEPS: usize = 3;
const MAX_PROGRAMS: usize = 5;
/// A program with less than this share is not named.
const MIN_SHARE: f64 = 0.01;

/// The heaviest processes, if the recording is of many commands. Where waits or memory were asked for, those lead.
pub(super) fn write_steps(out: &mut impl Write, digest: &Digest) -> io::Result<()> {
    let has_other_lead = digest.events.iter().any(|it| it.event.role == Role::Wait || it.is_memory());
    let Some(event) = digest.main_event().filter(|_| !has_other_lead && digest.processes.has_many_steps())
    else {
        return Ok(());
    };
    let mut table = TextTable::new([
        share_column("Share"),
        Column::right(if event.event.role == Role::Cpu { "CPU" } else { "Self" }),
        Column::right("Wall"),
        Column::left("Process"),
    ]);
    for (process, weight) in digest.processes.heaviest().into_iter().take(MAX_STEPS) {
        let wall = process.start.zip(process.end).map(|(start, end)| duration(end.saturating_sub(start)));
        table.push([
            percent(share(weight, event.weight)),
            amount(weight, event.event.unit),
            wall.unwrap_or_default(),
            short_command_line(process),
        ]);
    }
    table.write(out)?;
    writeln!(out)
}

/// The share of each program, if there were several. `input` is the flag that names the profile.
pub(super) fn write_programs(out: &mut impl Write, digest: &Digest, input: &str) -> io::Result<()> {
    let Some(event) = digest.main_event() else { return Ok(()) };
    let programs = digest.processes.programs();
    let count = programs.partition_point(|&(_, weight)| share(weight, event.weight) >= MIN_SHARE);
    if count < 2 && !digest.processes.has_many_steps() {
        return Ok(());
    }
    let shown = programs.iter().take(count.clamp(1, MAX_PROGRAMS));
    let mut parts: Vec<_> =
        shown.map(|&(name, weight)| format!("{name} {}", percent(share(weight, event.weight)))).collect();
    if programs.len() > parts.len() {
        parts.push(format!("and {} more", programs.len() - parts.len()));
    }
    let next = format!("For each process, run: calor report{input} --processes");
    write_topics(out, &[("Programs", parts.join(", ")), ("Programs", next)])
}
