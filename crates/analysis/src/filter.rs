//! The part of a profile that a user asks for.

use crate::reshape::{change_events, count_events, hide};
use crate::rows::source;
use crate::{WALL, grouped, is_called, keep_wall_time, percent, share};
use calor_profile::{Detail, EventId, Function, FunctionId, Id, Location, OFF_CPU, Profile, Sample, Thread};
use std::fmt;
use std::str::FromStr;

/// A regular expression, which may match anywhere in a name.
pub type Pattern = regex::Regex;

/// What to keep. A sample must pass every test that is set, and any one of a test's values passes it.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The one event to keep, or `wall` for CPU time and waiting together.
    pub event: Option<String>,
    /// Whether the branches take the place of the samples.
    pub branches: bool,
    /// Names of threads.
    pub comms: Vec<String>,
    /// Patterns for names of threads.
    pub thread_names: Vec<Pattern>,
    /// Process ids.
    pub pids: Vec<u32>,
    /// Thread ids.
    pub tids: Vec<u32>,
    /// Paths or file names of the module that was running.
    pub dsos: Vec<String>,
    /// Names of the function that was running.
    pub funcs: Vec<String>,
    /// Paths or file names of the module that a branch left.
    pub from_dsos: Vec<String>,
    /// Names of the function that a branch left.
    pub from_funcs: Vec<String>,
    /// When.
    pub time: Option<TimeRange>,
    /// Keeps the stacks with a frame whose function, source file or module matches.
    pub focus: Vec<Pattern>,
    /// Drops the stacks with such a frame.
    pub ignore: Vec<Pattern>,
    /// Takes such frames out of the stacks.
    pub hide: Vec<Pattern>,
}

/// Why a filter does not fit a profile.
#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    /// The name that was asked for, and those that there are.
    #[error("the profile has no event {0}; it has: {1}")]
    NoEvent(String, String),
    /// The name that was asked for, and those that it could mean.
    #[error("more than one event is called {0}; choose among: {1}")]
    SeveralEvents(String, String),
    /// It lacks what wall time is made of.
    #[error("{0}")]
    NoWallTime(&'static str),
    /// It has no branch records.
    #[error("the profile has no branches; they are recorded with -j, on a processor that remembers them")]
    NoBranches,
}

/// A span of nanoseconds, counted from the start of a recording. Its end is not in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    start: u64,
    end: u64,
}

impl FromStr for TimeRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "give START,END in seconds from the start, such as 1.5,3 or 200ms, or ,10";
        let moment = |text: &str, open: u64| {
            let units = [("ms", 1e6), ("us", 1e3), ("µs", 1e3), ("ns", 1.0), ("s", 1e9), ("", 1e9)];
            let (number, scale) =
                units.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)))?;
            let number =
                number.trim().parse::<f64>().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
            if text.is_empty() { Some(open) } else { number.map(|number| (number * scale).round() as u64) }
        };
        let (start, end) = [",", "..", "-"].iter().find_map(|mark| text.split_once(mark)).ok_or(FORM)?;
        let (start, end) = moment(start.trim(), 0).zip(moment(end.trim(), u64::MAX)).ok_or(FORM)?;
        if start < end { Ok(Self { start, end }) } else { Err("the end must come after the start") }
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{},", self.start as f64 / 1e9)?;
        if self.end == u64::MAX { Ok(()) } else { write!(out, "{}", self.end as f64 / 1e9) }
    }
}

impl Filter {
    /// How much of a profile it must see.
    pub fn detail(&self) -> Detail {
        let matches_files =
            [&self.focus, &self.ignore, &self.hide].iter().any(|patterns| !patterns.is_empty());
        match self.time {
            Some(_) => Detail::Samples,
            None if matches_files => Detail::Totals,
            None => Detail::Functions,
        }
    }

    /// What is left of `profile`. If samples were dropped, a note says how many are left.
    pub fn apply(&self, mut profile: Profile) -> Result<Profile, FilterError> {
        if self.branches {
            if profile.branches.is_empty() {
                return Err(FilterError::NoBranches);
            }
            profile.samples = std::mem::take(&mut profile.branches);
            profile.account.cpu_time_ns = None;
            count_events(&mut profile);
        }
        // A wait is cut to the range while it is still known for one, and cycles are turned into time at the
        // rate of the whole recording.
        let before_cutting = first_event_totals(&profile);
        let cut_off = self.time.map_or(0, |range| cut_waits(&mut profile, range));
        let first_event = profile.events.values().next().cloned();
        if let Some(name) = &self.event {
            choose_event(&mut profile, name)?;
        }
        let mut before = first_event_totals(&profile);
        match profile.events.values().next() {
            event if event == first_event.as_ref() => before = before_cutting,
            Some(event) if [WALL, OFF_CPU].contains(&&*event.name) => before.1 += cut_off,
            _ => {}
        }
        let rows = profile.samples.len();
        self.keep_by_circumstances(&mut profile);
        self.keep_by_stack(&mut profile);
        if !self.hide.is_empty() {
            let is_hidden = matcher(&profile, &self.hide);
            hide(&mut profile, is_hidden);
        }
        self.keep_by_leaf(&mut profile);
        if profile.samples.len() < rows || cut_off > 0 {
            note_what_is_left(&mut profile, before);
        }
        Ok(profile)
    }

    fn keep_by_circumstances(&self, profile: &mut Profile) {
        let is_kept = |thread: &Thread| {
            any_of(&self.comms, |name| *name == thread.name)
                && any_of(&self.thread_names, |pattern| pattern.is_match(&thread.name))
                && any_of(&self.pids, |&pid| pid == thread.pid)
                && any_of(&self.tids, |&tid| tid == thread.tid)
        };
        let threads: Vec<_> = profile.threads.values().map(is_kept).collect();
        if threads.contains(&false) {
            keep(profile, |_, sample| threads[sample.thread.index()]);
            profile.markers.retain(|marker| threads[marker.thread.index()]);
        }
        if let Some(TimeRange { start, end }) = self.time {
            keep(profile, |profile, it| (start..end).contains(&it.time.saturating_sub(profile.run.start_ns)));
            let [start, end] = [start, end].map(|ns| profile.run.start_ns.saturating_add(ns));
            profile.markers.retain(|marker| marker.time < end && marker.end() >= start);
        }
    }

    fn keep_by_stack(&self, profile: &mut Profile) {
        for (patterns, wanted) in [(&self.focus, true), (&self.ignore, false)] {
            if patterns.is_empty() {
                continue;
            }
            let matches = matcher(profile, patterns);
            let frames: Vec<_> =
                profile.frames.values().map(|it| it.locations.iter().any(&matches)).collect();
            let mut stacks: Vec<bool> = Vec::with_capacity(profile.stacks.len());
            for node in profile.stacks.values() {
                stacks.push(frames[node.frame.index()] || node.caller.is_some_and(|it| stacks[it.index()]));
            }
            keep(profile, |_, sample| stacks[sample.stack.index()] == wanted);
        }
    }

    fn keep_by_leaf(&self, profile: &mut Profile) {
        type Find = fn(&Profile, calor_profile::StackId) -> Option<FunctionId>;
        let tests =
            [(&self.dsos, &self.funcs, Profile::leaf as Find), (&self.from_dsos, &self.from_funcs, source)];
        for (dsos, funcs, find) in tests.into_iter().filter(|(dsos, funcs, _)| dsos.len() + funcs.len() > 0) {
            let is_kept = |function: &Function| {
                let module = &profile.modules[function.module];
                any_of(dsos, |name| *name == module.path || name == module.name())
                    && any_of(funcs, |name| is_called(&function.name, name))
            };
            let functions: Vec<_> = profile.functions.values().map(is_kept).collect();
            keep(profile, |profile, sample| {
                find(profile, sample.stack).is_some_and(|it| functions[it.index()])
            });
        }
    }
}

/// A test with no values is not set, and everything passes it.
fn any_of<T>(values: &[T], test: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(test)
}

fn keep(profile: &mut Profile, test: impl Fn(&Profile, &Sample) -> bool) {
    let (mut samples, mut branches) =
        (std::mem::take(&mut profile.samples), std::mem::take(&mut profile.branches));
    samples.retain(|sample| test(profile, sample));
    branches.retain(|branch| test(profile, branch));
    (profile.samples, profile.branches) = (samples, branches);
}

/// Tells whether a location's function, source file or module matches, as pprof does.
fn matcher(profile: &Profile, patterns: &[Pattern]) -> impl Fn(&Location) -> bool + use<> {
    let matches = |name: &str| patterns.iter().any(|pattern| pattern.is_match(name));
    let modules: Vec<_> = profile.modules.values().map(|module| matches(&module.path)).collect();
    let files: Vec<_> = profile.files.values().map(|path| matches(path)).collect();
    let functions = profile.functions.values();
    let functions: Vec<_> = functions.map(|it| modules[it.module.index()] || matches(&it.name)).collect();
    move |at| functions[at.function.index()] || at.file.is_some_and(|file| files[file.index()])
}

/// Shortens the waits that reach into `range` to the part inside it, and returns the time that was cut off.
fn cut_waits(profile: &mut Profile, range: TimeRange) -> u64 {
    let is_wait: Vec<_> = profile.events.values().map(|event| event.name == OFF_CPU).collect();
    let [start, end] = [range.start, range.end].map(|ns| profile.run.start_ns.saturating_add(ns));
    let mut cut_off = 0;
    for wait in profile.samples.iter_mut().filter(|sample| is_wait[sample.event.index()]) {
        let (from, to) = (wait.time.max(start), wait.time.saturating_add(wait.weight).min(end));
        if from < to {
            cut_off += wait.weight - (to - from);
            (wait.time, wait.weight) = (from, to - from);
        }
    }
    cut_off
}

fn choose_event(profile: &mut Profile, wanted: &str) -> Result<(), FilterError> {
    let find = |test: &dyn Fn(&str) -> bool| -> Vec<EventId> {
        profile.events.iter().filter(|(_, event)| test(&event.name)).map(|(id, _)| id).collect()
    };
    let mut found = find(&|name| name == wanted);
    if found.is_empty() {
        // perf appends modifiers to a name, and pprof's events have their unit in it.
        found = find(&|name| name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with([':', '/'])));
    }
    let names =
        |ids: &[EventId]| ids.iter().map(|&id| &*profile.events[id].name).collect::<Vec<_>>().join(", ");
    match found[..] {
        [] if wanted == WALL => keep_wall_time(profile).map_err(FilterError::NoWallTime),
        [] => Err(FilterError::NoEvent(wanted.into(), names(&find(&|_| true)))),
        [chosen] => {
            // What escaped sampling is known only of the first event.
            profile.account.cpu_time_ns = profile.account.cpu_time_ns.filter(|_| chosen.index() == 0);
            change_events(profile, |id, event| (id == chosen).then(|| event.clone()));
            Ok(())
        }
        _ => Err(FilterError::SeveralEvents(wanted.into(), names(&found))),
    }
}

/// The number of samples and the weight.
fn first_event_totals(profile: &Profile) -> (u64, u64) {
    let samples = profile.samples.iter().filter(|sample| sample.event.index() == 0);
    samples.fold((0, 0), |(count, weight), sample| (count + u64::from(sample.count), weight + sample.weight))
}

fn note_what_is_left(profile: &mut Profile, (all_samples, all_weight): (u64, u64)) {
    // The CPU time was measured for the whole recording, and not for this part of it.
    profile.account.cpu_time_ns = None;
    profile.account.stated_ns.clear();
    let (samples, weight) = first_event_totals(profile);
    let event = profile.events.values().next().map_or("", |event| &event.name);
    profile.account.note(format!(
        "The filters kept {} of {} samples of {event}, with {} of its weight. Shares are of what was kept.",
        grouped(samples),
        grouped(all_samples),
        percent(share(weight, all_weight))
    ));
}

#[cfg(test)]
mod tests {
    use super::TimeRange;

    #[test]
    fn a_time_range_takes_units_and_open_ends() {
        let range = |start, end| Ok(TimeRange { start, end });
        assert_eq!("1.5,3".parse(), range(1_500_000_000, 3_000_000_000));
        assert_eq!("200ms..".parse(), range(200_000_000, u64::MAX));
        assert_eq!("-10us".parse(), range(0, 10_000));
        for wrong in ["3", "3,1", "a,b", "nan,1", "-1,2", "s,1"] {
            assert!(wrong.parse::<TimeRange>().is_err(), "{wrong}");
        }
    }
}
