//! `calor info`

use crate::files::result;
use crate::files::{Input, Loaded};
use crate::text::{write_quality, write_topics};
use anyhow::Result;
use calor_analysis::{Digest, amount, duration, grouped, machine, title};
use calor_formats::{Detail, inert_json};
use calor_profile::{Profile, StackEnd};
use serde_json::{Map, Value, json};
use std::collections::HashSet;
use std::io::{self, Write};

/// Say what was recorded, and how well
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    // A summary tells how many threads were sampled, but not how many of them pass a filter.
    let is_filtered = args.input.filters.options() != Input::default().filters.options();
    let loaded = args.input.read(if is_filtered { Detail::Functions } else { Detail::Summary })?;
    let Loaded { profile, .. } = &loaded;
    let digest = Digest::of(profile);
    if !args.json {
        return result::print(|out| write_text(out, profile, &digest));
    }
    loaded.warn();
    result::print(|out| writeln!(out, "{}", inert_json(&format!("{:#}", as_json(profile, &digest)))))
}

/// The numbers of processes and threads that have samples.
fn count_sampled(profile: &Profile) -> (usize, usize) {
    let sampled: HashSet<_> =
        profile.samples.iter().filter(|sample| !sample.is_gap()).map(|sample| sample.thread).collect();
    let threads: HashSet<_> =
        sampled.into_iter().map(|id| (profile.threads[id].pid, profile.threads[id].tid)).collect();
    (threads.iter().map(|&(pid, _)| pid).collect::<HashSet<_>>().len(), threads.len())
}

fn write_text(out: &mut impl Write, profile: &Profile, digest: &Digest) -> io::Result<()> {
    let run = &profile.run;
    let (processes, threads) = count_sampled(profile);
    let ending = run.exit_status.map(|status| format!(", exit status {status}")).unwrap_or_default();
    let length =
        if run.duration_ns > 0 { format!(" for {}", duration(run.duration_ns)) } else { String::new() };
    let frames = if run.kernel_frames { "user and kernel frames" } else { "user frames only" };
    let sampling = match (run.frequency, run.period) {
        (0, None) if run.engine == calor_profile::Source::Heap => "by bytes of memory".into(),
        (0, None) => format!("at a rate that is not stated, from {}", run.engine),
        (0, Some(period)) => format!("every {} events with {}, {frames}", grouped(period), run.engine),
        (frequency, _) => format!("{frequency} Hz with {}, {frames}", run.engine),
    };
    let mut lines = vec![
        ("Recorded", format!("{}{length}{ending}", title(run))),
        ("Machine", machine(run)),
        ("Sampling", sampling),
        (
            "Threads",
            format!(
                "{threads} sampled, in {processes} {}",
                if processes == 1 { "process" } else { "processes" }
            ),
        ),
    ];
    lines.retain(|(_, sentence)| !sentence.is_empty());
    for totals in &digest.events {
        let (samples, weight) = (grouped(totals.samples), amount(totals.weight, totals.event.unit));
        lines.push(("Event", format!("{}: {samples} samples, {weight}", totals.event.name)));
    }
    write_topics(out, &lines)?;
    write_quality(out, digest)
}

fn by_reason(cuts: impl Iterator<Item = (StackEnd, u64)>) -> Map<String, Value> {
    cuts.map(|(end, amount)| (end.describe().0.into(), amount.into())).collect()
}

fn as_json(profile: &Profile, digest: &Digest) -> Value {
    let (run, account) = (&profile.run, &profile.account);
    let events = digest.events.iter().map(|totals| {
        json!({
            "name": totals.event.name,
            "unit": totals.event.unit,
            "samples": totals.samples,
            "weight": totals.weight,
            "unsampled": totals.unsampled.iter().map(|(reason, &weight)| (reason.label().into(), weight.into())).collect::<Map<_, _>>(),
            "complete_weight": totals.ends.get(&StackEnd::Root).unwrap_or(&0),
            "cut_weight": by_reason(totals.cuts()),
        })
    });

    let unnamed = digest.events.iter().take(1).flat_map(|totals| totals.unnamed());
    let unnamed = unnamed.map(|it| json!({ "path": it.module.path, "weight": it.weight, "cure": it.hint() }));
    let modules = profile.modules.values().filter(|module| !module.kind.is_synthetic());
    let (processes, threads) = count_sampled(profile);
    json!({
        "command": run.command,
        "pids": run.pids,
        "tids": run.tids,
        "system_wide": run.system_wide,
        "cgroup": run.cgroup,
        "cpus": run.cpus,
        "period": run.period,
        "clock": run.clock.as_deref().unwrap_or("monotonic"),
        "start_ns": run.start_ns,
        "branches": profile.branches.len(),
        "exit_status": run.exit_status,
        "host": run.host,
        "kernel": run.kernel,
        "arch": run.arch,
        "engine": run.engine,
        "frequency": run.frequency,
        "kernel_frames": run.kernel_frames,
        "started_at": run.started_at,
        "duration_ns": run.duration_ns,
        "finished": run.finished,
        "processes": processes,
        "threads": threads,
        "events": events.collect::<Value>(),
        "cpu_time_ns": account.cpu_time_ns,
        "cpu_time_covered": digest.coverage(),
        "stated_ns": account.stated_ns,
        "lost_samples": account.lost_samples,
        "lost_records": account.lost_records,
        "throttled_samples": account.throttled_samples,
        "complete_stacks": digest.complete_stacks(),
        "joined_stacks": digest.joined,
        "cut_stacks": by_reason(digest.cuts()),
        "modules": modules.map(|module| json!({ "path": module.path, "build_id": module.build_id })).collect::<Value>(),
        "unnamed_modules": unnamed.collect::<Value>(),
        "notes": account.notes.iter().map(|note| &note.text).collect::<Vec<_>>(),
    })
}
