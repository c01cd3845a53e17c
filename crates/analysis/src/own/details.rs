//! Where in an own function its weight is, and what it was calling.

use crate::names::{file_name, short_name};
use crate::units::share;
use calor_profile::{FunctionId, Location, Profile};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A callee with less than this share of a function is not what it was mostly calling.
const MIN_CALLEE_SHARE: f64 = 0.25;

/// The weight that is charged to an own function, by source line and by callee.
#[derive(Clone, Debug, Default)]
pub struct OwnDetails {
    weight: u64,
    lines: FxHashMap<(Arc<str>, u32), u64>,
    callees: FxHashMap<Arc<str>, u64>,
}

impl OwnDetails {
    /// Adds weight that was spent `at` a location, and perhaps in a call from there.
    pub fn add(&mut self, profile: &Profile, at: &Location, callee: Option<FunctionId>, weight: u64) {
        self.weight += weight;
        if let Some(file) = at.file.filter(|_| at.line > 0) {
            *self.lines.entry((profile.files[file].clone(), at.line)).or_default() += weight;
        }
        if let Some(callee) = callee {
            let function = &profile.functions[callee];
            // Code with no names is one callee, however many addresses it has.
            let name = if function.named {
                function.name.clone()
            } else {
                profile.modules[function.module].name().into()
            };
            *self.callees.entry(name).or_default() += weight;
        }
    }

    /// All the weight that has been added.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// The heaviest line, as in `main.rs:12`.
    pub fn line(&self) -> Option<String> {
        let ((path, line), _) = self.lines.iter().max_by_key(|&(place, weight)| (weight, place))?;
        Some(format!("{}:{line}", file_name(path)))
    }

    /// The heaviest callee and its weight, if that is a large part of the whole.
    pub fn callee(&self) -> Option<(&str, u64)> {
        let (name, &weight) = self.callees.iter().max_by_key(|&(name, weight)| (weight, name))?;
        (share(weight, self.weight) >= MIN_CALLEE_SHARE).then_some((name, weight))
    }

    /// The same for a table, as in `strcmp (85%)`. Empty if there is none.
    pub fn callee_cell(&self) -> String {
        let Some((name, weight)) = self.callee() else { return String::new() };
        format!("{} ({:.0}%)", short_name(name), (100.0 * share(weight, self.weight)).floor())
    }
}
