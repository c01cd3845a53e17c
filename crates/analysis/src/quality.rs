//! The account of a recording in words, the same in a terminal and on a page.

use crate::digest::{Digest, EventDigest};
use crate::units::{duration, grouped, percent, share};
use calor_profile::{Role, StackEnd, Unit, Unsampled};
use std::cmp::Reverse;

/// Modules with less than this share of nameless weight are not worth a line.
const MIN_UNNAMED: f64 = 0.005;
const MAX_UNNAMED_LINES: usize = 3;
/// A reason with less than this share of an event's weight is not named.
const MIN_UNSAMPLED: f64 = 0.001;
/// From this share of unsampled system time on, the account says how to get stacks for it.
const MUCH_SYSTEM_TIME: f64 = 0.2;
const SYSTEM_TIME_ADVICE: &str = "For the stacks of the system time, record as root or after `sudo sysctl \
    kernel.perf_event_paranoid=1`. Without either, `--engine ptrace` shows the calls that spent it.";

/// A mean rate is stated if it is under this share of the full one, and there are this many samples to tell by.
const LOWERED_RATE: f64 = 0.8;
const MIN_SAMPLES_FOR_RATE: u64 = 100;

/// The samples for each second of the CPU time that they cover, if the recorder has taken far fewer than it set out to.
fn lowered_frequency(digest: &Digest) -> Option<u64> {
    let totals =
        digest.events.iter().find(|it| it.event.role == Role::Cpu && it.event.unit == Unit::Nanoseconds)?;
    let frequency = 1e9 * share(totals.samples, totals.sampled());
    let is_lowered = frequency < LOWERED_RATE * digest.run.frequency as f64;
    (digest.run.engine.is_recorder() && totals.samples >= MIN_SAMPLES_FOR_RATE && is_lowered)
        .then_some(frequency as u64)
}

/// How complete a profile is, as topics with a sentence each. A topic may come more than once.
pub fn quality_lines(digest: &Digest) -> Vec<(&'static str, String)> {
    let account = &digest.account;
    let mut lines = Vec::new();
    if account.cpu_time_ns.is_some() || !digest.main_event().is_some_and(EventDigest::is_memory) {
        lines.push(("CPU time", cpu_time(digest)));
    }
    if let Some(first) = digest.main_event()
        && let Some(&system) = first.unsampled.get(&Unsampled::System)
        && share(system, first.weight) >= MUCH_SYSTEM_TIME
    {
        lines.push(("CPU time", SYSTEM_TIME_ADVICE.into()));
    }
    let (taken, lost, throttled) = (digest.samples(), account.lost_samples, account.throttled_samples);
    let mut samples = if digest.run.engine.is_recorder() {
        format!("{} taken, {} lost, {} throttled", grouped(taken), grouped(lost), grouped(throttled))
    } else if lost > 0 {
        // Other tools' files tell of some losses at best.
        format!("{} lost", grouped(lost))
    } else {
        "the file tells of none that were lost".into()
    };
    if lost > 0 || throttled > 0 {
        samples += "; a lower -f would miss fewer";
    }
    lines.push(("Samples", samples));
    if let Some(frequency) = lowered_frequency(digest) {
        lines.push(("Samples", format!("{frequency} Hz on average, lowered from {}", digest.run.frequency)));
    }
    if account.lost_records > 0 {
        let count = grouped(account.lost_records);
        lines.push((
            "Samples",
            format!("{count} records of mappings and threads were lost, so some names may be wrong"),
        ));
    }

    // The line about the CPU time has told of the first event's gaps, if it tells of a share at all.
    for totals in digest.events.iter().skip(usize::from(digest.coverage().is_some())) {
        let gaps = unsampled_shares(totals);
        if !gaps.is_empty() {
            lines.push(("Samples", format!("{}: {}", totals.event.name, gaps.join(", "))));
        }
    }

    // The weights of two events have different units, so each has its own shares.
    let mut sampled: Vec<_> = digest.events.iter().filter(|totals| totals.sampled() > 0).collect();
    if sampled.iter().any(|totals| !totals.is_secondary()) {
        sampled.retain(|totals| !totals.is_secondary());
    }
    if sampled.iter().all(|totals| totals.is_memory() && stack_shares(totals) == stack_shares(sampled[0])) {
        sampled.truncate(1);
    }
    for totals in &sampled {
        let prefix = if sampled.len() > 1 { format!("{}: ", totals.event.name) } else { String::new() };
        lines.extend(stack_shares(totals).into_iter().map(|line| ("Stacks", format!("{prefix}{line}"))));
    }

    if let Some(event) = digest.main_event() {
        for unnamed in event.unnamed().into_iter().take(MAX_UNNAMED_LINES) {
            let part = share(unnamed.weight, event.weight);
            if part >= MIN_UNNAMED {
                lines.push((
                    "No names",
                    format!("{} in {}: {}", percent(part), unnamed.module.name(), unnamed.hint()),
                ));
            }
        }
    }
    let stated = account.stated_ns.iter().filter(|&(_, &time)| time > 0);
    let stated: Vec<_> = stated.map(|(label, &time)| format!("{label} {}", duration(time))).collect();
    if !stated.is_empty() {
        lines.push(("Tags", format!("the file's own totals: {}", stated.join(", "))));
    }
    lines.extend(account.notes.iter().map(|note| ("Note", note.text.clone())));
    lines
}

fn cpu_time(digest: &Digest) -> String {
    let (Some(covered), Some(time), Some(event)) =
        (digest.coverage(), digest.account.cpu_time_ns, digest.main_event())
    else {
        let unknown = "not measured, so the share that the samples cover is unknown";
        return digest.account.cpu_time_ns.map_or(unknown.into(), |time| format!("{} used", duration(time)));
    };
    let mut parts = vec![format!("{} used, {} covered by samples", duration(time), percent(covered))];
    parts.extend(unsampled_shares(event));
    parts.join(", ")
}

/// Each reason for gaps with its share of the event's weight, the heaviest first.
fn unsampled_shares(totals: &EventDigest) -> Vec<String> {
    let mut gaps: Vec<_> = totals.unsampled.iter().map(|(&reason, &weight)| (reason, weight)).collect();
    gaps.retain(|&(_, weight)| share(weight, totals.weight) >= MIN_UNSAMPLED);
    gaps.sort_by_key(|&(_, weight)| Reverse(weight));
    let words = |(reason, weight): (Unsampled, u64)| {
        format!("{} {}", percent(share(weight, totals.weight)), reason.label())
    };
    gaps.into_iter().map(words).collect()
}

/// How the stacks of an event end, as shares of its sampled weight.
fn stack_shares(totals: &EventDigest) -> Vec<String> {
    let part = |weight| percent(share(weight, totals.sampled()));
    let mut lines = Vec::new();
    let mut checked = totals.sampled();
    for (&end, &weight) in &totals.ends {
        if end != StackEnd::Root && !end.is_cut() {
            lines.push(format!("{} {}", part(weight), end.describe().1));
            checked -= weight;
        }
    }
    if checked > 0 {
        let mut whole = format!("{} reach the root", percent(totals.complete_stacks()));
        if totals.joined > 0 {
            whole += &format!(" ({} with inferred outer frames)", part(totals.joined));
        }
        lines.push(whole);
    }
    let mut cuts: Vec<_> = totals.cuts().collect();
    cuts.sort_by_key(|&(_, weight)| Reverse(weight));
    lines.extend(cuts.into_iter().map(|(end, weight)| format!("{} cut: {}", part(weight), end.describe().1)));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use calor_profile::{Event, Profile, Source};

    #[test]
    fn the_mean_rate_is_stated_where_it_is_far_under_the_full_one() {
        let mut profile = Profile::default();
        profile.events.intern(Event::new("cpu-clock", Unit::Nanoseconds));
        (profile.run.engine, profile.run.frequency) = (Source::Perf, 4000);
        let said_of_a_second = |samples| {
            let mut digest = Digest::of(&profile);
            digest.events[0].samples = samples;
            digest.events[0].ends.insert(StackEnd::Root, 1_000_000_000);
            quality_lines(&digest).into_iter().map(|(_, text)| text).find(|text| text.contains("Hz"))
        };
        assert_eq!(said_of_a_second(1250).as_deref(), Some("1250 Hz on average, lowered from 4000"));
        assert_eq!([said_of_a_second(3900), said_of_a_second(50)], [None, None]);
    }
}
