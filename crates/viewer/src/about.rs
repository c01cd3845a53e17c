//! What the summary says of a recording, and its events.

use crate::series::MOST_TIMED;
use calor_analysis::{Digest, WALL, duration, findings, grouped, machine, quality_lines, share};
use calor_profile::{Id, OFF_CPU, Profile, Unit};
use serde::Serialize;

pub(crate) type Lines = Vec<(&'static str, String)>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct EventData<'a> {
    name: &'a str,
    unit: Unit,
    /// The recorded events that it is made of, and what their weights are multiplied by.
    parts: Vec<(usize, f64)>,
    /// How long a weight of 1 lasts, or 0.
    nanoseconds: f64,
    is_wait: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    title: &'static str,
    evidence: String,
    advice: &'static str,
}

/// What was run. `runs` is how many recordings were merged into it.
pub(crate) fn facts(profile: &Profile, runs: usize) -> Lines {
    let run = &profile.run;
    let circumstances = [
        (run.duration_ns > 0).then(|| duration(run.duration_ns)),
        (run.frequency > 0).then(|| format!("at {} Hz", run.frequency)),
        (runs > 1).then(|| format!("in {runs} runs, which are added up here")),
    ];
    let lines = [
        ("Recorded", circumstances.into_iter().flatten().collect::<Vec<_>>().join(" ")),
        ("Machine", machine(run)),
        ("Exit status", run.exit_status.filter(|&it| it != 0).map(|it| it.to_string()).unwrap_or_default()),
        ("Markers", Some(profile.markers.len() as u64).filter(|&it| it > 0).map(grouped).unwrap_or_default()),
    ];
    lines.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

pub(crate) fn quality(profile: &Profile, digest: &Digest) -> Lines {
    let mut lines = quality_lines(digest);
    if profile.samples.is_empty() && !profile.markers.is_empty() {
        lines.retain(|&(topic, _)| topic == "Note");
    }
    if profile.samples.len() > MOST_TIMED {
        let most = grouped(MOST_TIMED as u64);
        lines.push(("Note", format!("Over {most} samples leave no room for times; --time chooses fewer.")));
    }
    lines
}

/// The recorded events, and wall time if `--event wall` would give it.
pub(crate) fn events<'a>(profile: &'a Profile, digest: &Digest, faults: Option<u64>) -> Vec<EventData<'a>> {
    let event = |(id, totals): (_, &calor_analysis::EventDigest)| {
        let event = &profile.events[id];
        let nanoseconds = match event.unit {
            Unit::Nanoseconds => 1.0,
            Unit::Cycles => profile.account.cpu_time_ns.map_or(0.0, |time| share(time, totals.weight)),
            Unit::Count | Unit::Bytes => 0.0,
        };
        // The findings speak of CPU time.
        let is_work = matches!(event.unit, Unit::Nanoseconds | Unit::Cycles)
            && ![OFF_CPU, WALL].contains(&&*event.name);
        let found = if is_work { findings(profile, id, faults) } else { Vec::new() };
        EventData {
            name: &event.name,
            unit: event.unit,
            parts: vec![(Id::index(id), 1.0)],
            nanoseconds,
            is_wait: event.name == OFF_CPU,
            findings: found
                .into_iter()
                .map(|it| Finding { title: it.title, evidence: it.evidence, advice: it.advice })
                .collect(),
        }
    };
    let mut all: Vec<_> = profile.events.iter().map(|(id, _)| id).zip(&digest.events).map(event).collect();
    let running = |unit| all.iter().position(|it| it.unit == unit && it.nanoseconds > 0.0 && !it.is_wait);
    let running = running(Unit::Nanoseconds).or(running(Unit::Cycles));
    if let Some((running, waiting)) = running.zip(all.iter().position(|it| it.is_wait)) {
        all.push(EventData {
            name: WALL,
            unit: Unit::Nanoseconds,
            parts: vec![(running, all[running].nanoseconds), (waiting, 1.0)],
            nanoseconds: 1.0,
            is_wait: false,
            findings: Vec::new(),
        });
    }
    all
}
