//! What the summary says of a recording, and its events.

use crate::data::{self, EventData, EventPart, Fact, Finding};
use crate::series::MAX_TIMED_SAMPLES;
use calor_analysis::{Digest, duration, findings, grouped, machine, quality_lines, run_title, share};
use calor_profile::{Id, Profile, Role, Run, Unit, WALL};

fn fact(topic: &str, text: String) -> Fact {
    Fact { topic: topic.into(), text }
}

/// What was run, or else the files that the profile came in.
pub(crate) fn title(run: &Run, file_names: &[String]) -> String {
    match file_names {
        [only] if run_title(run).is_empty() => only.clone(),
        [first, others @ ..] if run_title(run).is_empty() => format!("{first} and {} more", others.len()),
        _ => calor_analysis::title(run),
    }
}

/// What was run. `runs` is how many recordings were merged into the profile.
pub(crate) fn facts(profile: &Profile, runs: usize) -> Vec<Fact> {
    let run = &profile.run;
    let mut recorded = Vec::new();
    if run.duration_ns > 0 {
        recorded.push(duration(run.duration_ns));
    }
    if run.frequency > 0 {
        recorded.push(format!("at {} Hz", run.frequency));
    }
    if runs > 1 {
        recorded.push(format!("in {runs} runs, which are added up here"));
    }
    let mut facts = vec![fact("Recorded", recorded.join(" ")), fact("Machine", machine(run))];
    if let Some(status) = run.exit_status.filter(|&status| status != 0) {
        facts.push(fact("Exit status", status.to_string()));
    }
    if !profile.markers.is_empty() {
        facts.push(fact("Markers", grouped(profile.markers.len() as u64)));
    }
    facts.retain(|fact| !fact.text.is_empty());
    facts
}

/// How complete the profile is. It has `rows` samples and pieces of unsampled time.
pub(crate) fn quality(profile: &Profile, digest: &Digest, rows: usize) -> Vec<Fact> {
    if rows == 0 && !profile.markers.is_empty() {
        // A trace of markers alone has missed no samples.
        return profile.account.notes.iter().map(|note| fact("Note", note.text.clone())).collect();
    }
    let mut facts: Vec<_> =
        quality_lines(digest).into_iter().map(|(topic, text)| fact(topic, text)).collect();
    if rows > MAX_TIMED_SAMPLES {
        let limit = grouped(MAX_TIMED_SAMPLES as u64);
        facts.push(fact(
            "Note",
            format!("Over {limit} samples leave no room for times; --time chooses fewer."),
        ));
    }
    facts
}

/// The recorded events, and wall time if `--event wall` would give it.
pub(crate) fn events(profile: &Profile, digest: &Digest, faults: Option<u64>) -> Vec<EventData> {
    let mut events = Vec::new();
    for ((id, event), totals) in profile.events.iter().zip(&digest.events) {
        let nanoseconds = match event.unit {
            Unit::Nanoseconds => 1.0,
            Unit::Cycles => profile.account.cpu_time_ns.map_or(0.0, |time| share(time, totals.weight)),
            Unit::Count | Unit::Bytes => 0.0,
        };
        // The findings speak of CPU time.
        let found = if event.role == Role::Cpu { findings(profile, id, faults) } else { Vec::new() };
        let finding = |it: calor_analysis::Finding| Finding {
            title: it.title.into(),
            evidence: it.evidence,
            advice: it.advice.into(),
        };
        events.push(EventData {
            name: event.name.clone(),
            unit: event.unit.into(),
            parts: vec![EventPart { event: id.index(), scale: 1.0 }],
            nanoseconds,
            is_wait: event.role == Role::Wait,
            is_interval: event.is_interval,
            is_leading: totals.weight > 0 && !totals.is_secondary(),
            findings: found.into_iter().map(finding).collect(),
        });
    }
    events.extend(wall_time(&events));
    events
}

/// Running and waiting time together, if `events` have both.
fn wall_time(events: &[EventData]) -> Option<EventData> {
    let running_in =
        |unit| events.iter().position(|it| it.unit == unit && it.nanoseconds > 0.0 && !it.is_wait);
    let running = running_in(data::Unit::Nanoseconds).or(running_in(data::Unit::Cycles))?;
    let waiting = events.iter().position(|it| it.is_wait)?;
    Some(EventData {
        name: WALL.into(),
        unit: data::Unit::Nanoseconds,
        parts: vec![
            EventPart { event: running, scale: events[running].nanoseconds },
            EventPart { event: waiting, scale: 1.0 },
        ],
        nanoseconds: 1.0,
        is_wait: false,
        is_interval: false,
        is_leading: false,
        findings: Vec::new(),
    })
}
