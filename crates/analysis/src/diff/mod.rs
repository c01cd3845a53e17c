//! Whether a program got faster, and where.

mod noise;
mod tree;

pub use tree::{DiffNode, DiffTree};

use calor_profile::{Event, EventId, FunctionId, Id, ModuleKind, Profile};
use noise::{Run, critical_interval};
use std::collections::BTreeMap;

/// Two sides cannot be compared.
#[derive(Debug, thiserror::Error)]
#[error("the profiles have no event in common: {0}")]
pub struct NoCommonEvent(String);

/// How the self weight of a function has changed. Weights are means over each side's runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// Its name, without what a rebuild may change.
    pub name: String,
    /// Its weight before.
    pub before: f64,
    /// Its weight after.
    pub after: f64,
    /// How far the true change may be from the measured one, either way.
    pub margin: f64,
}

impl Change {
    /// Above 0 if it got heavier.
    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    /// The difference as a share of the weight before, unless there was none.
    pub fn relative(&self) -> Option<f64> {
        (self.before > 0.0).then(|| self.difference() / self.before)
    }

    /// Whether it is more than noise.
    pub fn is_significant(&self) -> bool {
        self.difference().abs() > self.margin
    }
}

/// The comparison of two sides.
#[derive(Clone, Debug)]
pub struct Diff {
    /// What was compared.
    pub event: Event,
    /// How many runs each side has.
    pub runs: [usize; 2],
    /// All functions together.
    pub total: Change,
    /// By falling size of their change.
    pub functions: Vec<Change>,
}

/// `cycles:u` and `cycles` are not the same thing, but `sw-cpu-clock` and `cpu-clock` are.
fn event_in(profile: &Profile, wanted: &Event) -> Option<EventId> {
    let plain = |event: &Event| {
        event
            .name
            .trim_start_matches("sw-")
            .trim_start_matches("hw-")
            .replace("cpu-cycles", "cycles")
            .replace("task-clock", "cpu-clock")
    };
    profile
        .events
        .iter()
        .find(|(_, event)| event.unit == wanted.unit && plain(event) == plain(wanted))
        .map(|(id, _)| id)
}

/// A compiler numbers the copies that it makes of a function, and addresses move.
fn stable_name(profile: &Profile, function: FunctionId) -> String {
    const COPIES: [&str; 9] = [
        " [clone ",
        ".constprop.",
        ".isra.",
        ".part.",
        ".cold",
        ".llvm.",
        ".lto_priv.",
        ".__uniq.",
        " (.llvm.",
    ];
    let (function, module) =
        (&profile.functions[function], &profile.modules[profile.functions[function].module]);
    match module.kind {
        ModuleKind::Marker if module.unsampled().is_some() => module.path.clone(),
        ModuleKind::Program if !function.named => "[no name: the program]".into(),
        ModuleKind::Library if !function.named => {
            format!("[no name: {}]", module.name().split(".so").next().unwrap_or_default())
        }
        _ => {
            let is_whole_word = |at: usize, mark: &str| {
                !mark.ends_with('d') || !function.name[at + mark.len()..].starts_with(char::is_alphanumeric)
            };
            let end = COPIES
                .iter()
                .filter_map(|mark| function.name.find(mark).filter(|&at| at > 0 && is_whole_word(at, mark)))
                .min();
            function.name[..end.unwrap_or(function.name.len())].into()
        }
    }
}

impl Diff {
    /// Compares the first event that all the profiles have. Each side has at least one.
    pub fn of(sides: [&[Profile]; 2]) -> Result<Self, NoCommonEvent> {
        let all = || sides.into_iter().flatten();
        let mut candidates = all().take(1).flat_map(|profile| profile.events.values());
        let event = candidates
            .find(|event| all().all(|profile| event_in(profile, event).is_some()))
            .ok_or_else(|| {
                let names = |profile: &Profile| {
                    profile.events.values().map(|event| &*event.name).collect::<Vec<_>>().join(" and ")
                };
                NoCommonEvent(all().map(names).collect::<Vec<_>>().join("; "))
            })?;
        let runs = sides.map(<[Profile]>::len);
        let empty = || runs.map(|count| vec![Run::default(); count]);
        let (mut by_name, mut total) = (BTreeMap::<String, [Vec<Run>; 2]>::new(), empty());
        for (side, number, profile) in sides
            .into_iter()
            .enumerate()
            .flat_map(|(side, all)| all.iter().enumerate().map(move |(number, it)| (side, number, it)))
        {
            let (id, mut own) = (event_in(profile, event), vec![Run::default(); profile.functions.len()]);
            for sample in profile.samples.iter().filter(|sample| Some(sample.event) == id) {
                let run = Run { weight: sample.weight as f64, samples: sample.count.into() };
                profile.leaf(sample.stack).into_iter().for_each(|leaf| own[leaf.index()].add(run));
                total[side][number].add(run);
            }
            for (function, run) in own.into_iter().enumerate().filter(|(_, run)| run.weight > 0.0) {
                by_name.entry(stable_name(profile, FunctionId::at(function))).or_insert_with(empty)[side]
                    [number]
                    .add(run);
            }
        }
        let mean = |runs: &[Run]| runs.iter().map(|run| run.weight).sum::<f64>() / runs.len() as f64;
        // The total and any function, however small, could raise a false alarm.
        let comparisons = 1 + by_name.len();
        let change = |name: String, runs: &[Vec<Run>; 2]| Change {
            name,
            before: mean(&runs[0]),
            after: mean(&runs[1]),
            margin: critical_interval(runs, &total, comparisons),
        };
        let mut functions: Vec<_> = by_name.iter().map(|(name, runs)| change(name.clone(), runs)).collect();
        functions.sort_by(|a, b| b.difference().abs().total_cmp(&a.difference().abs()));
        Ok(Self { event: event.clone(), runs, total: change("total".into(), &total), functions })
    }
}
