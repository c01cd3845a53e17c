//! The account of a recording in words, the same in a terminal and on a page.

use crate::{Digest, duration, grouped, percent, share};
use calor_profile::{Run, StackEnd};
use std::cmp::Reverse;

/// Modules with less than this share of nameless weight are not worth a line.
const LEAST_UNNAMED: f64 = 0.005;
const MOST_UNNAMED_LINES: usize = 3;

/// What was recorded, in a few words.
pub fn run_title(run: &Run) -> String {
    let listed = |ids: &[u32], one: &str, many: &str| {
        let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
        (!ids.is_empty()).then(|| format!("{} {}", if ids.len() == 1 { one } else { many }, ids.join(", ")))
    };
    let parts = [listed(&run.pids, "process", "processes"), listed(&run.tids, "thread", "threads")];
    let target = match &run.cgroup {
        Some(name) => format!("cgroup {name}"),
        None if run.system_wide => "the whole system".into(),
        None if run.command.is_empty() => parts.into_iter().flatten().collect::<Vec<_>>().join(" and "),
        None => run.command.join(" "),
    };
    listed(&run.cpus, "CPU", "CPUs").map_or(target.clone(), |cpus| format!("{target} on {cpus}"))
}

/// How complete a profile is, as topics with a sentence each. A topic may come more than once.
pub fn quality_lines(digest: &Digest) -> Vec<(&'static str, String)> {
    let account = &digest.account;
    let mut lines = vec![("CPU time", cpu_time(digest))];
    let (taken, lost, throttled) = (digest.samples(), account.lost_samples, account.throttled_samples);
    let mut samples = match &*digest.run.engine {
        "perf" | "ptrace" => {
            format!("{} taken, {} lost, {} throttled", grouped(taken), grouped(lost), grouped(throttled))
        }
        // Other tools' files tell of some losses at best.
        _ if lost > 0 => format!("{} lost", grouped(lost)),
        _ => "the file tells of none that were lost".into(),
    };
    if lost > 0 || throttled > 0 {
        samples += "; a lower -f would miss fewer";
    }
    lines.push(("Samples", samples));
    if account.lost_records > 0 {
        let count = grouped(account.lost_records);
        lines.push((
            "Samples",
            format!("{count} records of mappings and threads were lost, so some names may be wrong"),
        ));
    }

    let mut judged = taken;
    for (end, &count) in digest.ends.iter().filter(|&(&end, _)| end != StackEnd::Root && !end.is_cut()) {
        lines.push(("Stacks", format!("{} {}", percent(share(count, taken)), end.describe().1)));
        judged -= count;
    }
    if judged > 0 {
        let mut whole = format!("{} reach the root", percent(digest.complete_stacks()));
        if digest.joined > 0 {
            whole += &format!(" ({} with joined outer frames)", percent(share(digest.joined, taken)));
        }
        lines.push(("Stacks", whole));
    }
    let mut cuts: Vec<_> = digest.cuts().collect();
    cuts.sort_by_key(|&(_, count)| Reverse(count));
    let cut =
        |(end, count): (StackEnd, _)| format!("{} cut: {}", percent(share(count, taken)), end.describe().1);
    lines.extend(cuts.into_iter().map(|entry| ("Stacks", cut(entry))));

    for event in digest.events.iter().take(1) {
        for unnamed in event.unnamed().into_iter().take(MOST_UNNAMED_LINES) {
            let part = share(unnamed.weight, event.weight);
            if part >= LEAST_UNNAMED {
                lines.push((
                    "No names",
                    format!("{} in {}: {}", percent(part), unnamed.module.name(), unnamed.cure()),
                ));
            }
        }
    }
    let stated = account.stated_ns.iter().filter(|&(_, &time)| time > 0);
    let stated: Vec<_> = stated.map(|(label, &time)| format!("{label} {}", duration(time))).collect();
    if !stated.is_empty() {
        lines.push(("Tags", format!("the file's own totals: {}", stated.join(", "))));
    }
    lines.extend(account.notes.iter().map(|note| ("Note", note.clone())));
    lines
}

fn cpu_time(digest: &Digest) -> String {
    let (Some(covered), Some(time), Some(event)) =
        (digest.coverage(), digest.account.cpu_time_ns, digest.events.first())
    else {
        let unknown = "not measured, so the share that the samples cover is unknown";
        return digest.account.cpu_time_ns.map_or(unknown.into(), |time| format!("{} used", duration(time)));
    };
    let mut gaps: Vec<_> =
        event.unsampled.iter().map(|(label, &weight)| (label, share(weight, event.weight))).collect();
    gaps.sort_by(|a, b| b.1.total_cmp(&a.1));
    let gaps = gaps
        .into_iter()
        .filter(|&(_, part)| part >= 0.001)
        .map(|(label, part)| format!(", {} {label}", percent(part)));
    format!("{} used, {} covered by samples{}", duration(time), percent(covered), gaps.collect::<String>())
}
