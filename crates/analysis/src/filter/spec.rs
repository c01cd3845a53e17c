//! What a user can ask a filter for.

use super::matching::{FrameMatcher, is_module_called};
use super::time_range::TimeRange;
use crate::names::{FunctionNames, split_names};
use crate::own::OwnCode;
use crate::warning::FilterWarning;
use calor_profile::{Detail, Profile, Thread};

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
    /// Names of the function that was running, or parts of them.
    pub funcs: Vec<String>,
    /// Paths or file names of the module that a branch left.
    pub from_dsos: Vec<String>,
    /// Names of the function that a branch left, or parts of them.
    pub from_funcs: Vec<String>,
    /// The part of the recording's time to keep.
    pub time: Option<TimeRange>,
    /// Keeps the stacks with a frame whose function, source file or module matches.
    pub focus: Vec<Pattern>,
    /// Drops the stacks with such a frame.
    pub ignore: Vec<Pattern>,
    /// Keeps the stacks with such a frame, from the outermost one on.
    pub root: Vec<Pattern>,
    /// Takes away all that such frames call, which becomes their self weight.
    pub collapse: Vec<Pattern>,
    /// Takes such frames out of the stacks.
    pub hide: Vec<Pattern>,
    /// Takes out every frame that is not [`OwnCode`], which charges each sample to its innermost own frame.
    pub own: bool,
    /// The same, where own code is the frames that match.
    pub own_code: Vec<Pattern>,
}

impl Filter {
    /// How much of a profile it must see.
    pub fn detail(&self) -> Detail {
        if self.time.is_some() {
            Detail::Samples
        } else if self.is_by_own_code() || self.frame_patterns().next().is_some() {
            Detail::Totals
        } else if !self.pids.is_empty() || !self.tids.is_empty() {
            Detail::Functions
        } else {
            Detail::Summary
        }
    }

    /// Whether it must see a profile whole. What own code is, and what a part of a name stands for, may differ
    /// between one segment and all of them.
    pub fn needs_whole_profile(&self) -> bool {
        self.time.is_some() || self.branches || self.is_by_own_code() || !self.funcs.is_empty()
    }

    /// Whether it charges samples to own code.
    pub fn is_by_own_code(&self) -> bool {
        self.own || !self.own_code.is_empty()
    }

    /// Whether it can drop some of an event's samples.
    pub fn drops_samples(&self) -> bool {
        let names = [&self.comms, &self.dsos, &self.funcs, &self.from_dsos, &self.from_funcs];
        self.time.is_some()
            || names.iter().any(|names| !names.is_empty())
            || [&self.thread_names, &self.focus, &self.ignore, &self.root]
                .iter()
                .any(|patterns| !patterns.is_empty())
            || !self.pids.is_empty()
            || !self.tids.is_empty()
    }

    /// Whether it leaves every profile as it is.
    pub fn is_empty(&self) -> bool {
        self.event.is_none()
            && !self.branches
            && self.hide.is_empty()
            && !self.trims_stacks()
            && !self.is_by_own_code()
            && !self.drops_samples()
    }

    pub(super) fn trims_stacks(&self) -> bool {
        !self.root.is_empty() || !self.collapse.is_empty()
    }

    fn frame_patterns(&self) -> impl Iterator<Item = &Pattern> {
        [&self.focus, &self.ignore, &self.root, &self.collapse, &self.hide, &self.own_code]
            .into_iter()
            .flatten()
    }

    pub(super) fn keeps_thread(&self, thread: &Thread) -> bool {
        (self.comms.is_empty() || self.comms.contains(&thread.name))
            && (self.thread_names.is_empty() || self.thread_names.iter().any(|it| it.is_match(&thread.name)))
            && (self.pids.is_empty() || self.pids.contains(&thread.pid))
            && (self.tids.is_empty() || self.tids.contains(&thread.tid))
    }

    /// What it takes for own code in `profile`, if it charges samples to that.
    pub(super) fn own_code_of(&self, profile: &Profile) -> Option<OwnCode> {
        if !self.own_code.is_empty() {
            Some(OwnCode::given(profile, FrameMatcher::new(profile, &self.own_code).functions(profile)))
        } else if self.own {
            Some(OwnCode::of(profile))
        } else {
            None
        }
    }

    /// Its values that match nothing in the unfiltered `profile`, and those that are only a part of a name.
    pub fn warnings(&self, profile: &Profile) -> Vec<FilterWarning> {
        let mut warnings = Vec::new();
        let has_thread = |test: &dyn Fn(&Thread) -> bool| profile.threads.values().any(test);
        for name in unmatched(&self.comms, |name| has_thread(&|thread| thread.name == name)) {
            warnings.push(FilterWarning::NoThread(name.into()));
        }
        for pattern in self.thread_names.iter().filter(|it| !has_thread(&|thread| it.is_match(&thread.name)))
        {
            warnings.push(FilterWarning::NoThread(pattern.to_string()));
        }
        for &pid in self.pids.iter().filter(|&&pid| !has_thread(&|thread| thread.pid == pid)) {
            warnings.push(FilterWarning::NoProcess(pid));
        }
        for &tid in self.tids.iter().filter(|&&tid| !has_thread(&|thread| thread.tid == tid)) {
            warnings.push(FilterWarning::NoThreadId(tid));
        }
        for modules in [&self.dsos, &self.from_dsos] {
            let has_module = |name: &str| profile.modules.values().any(|it| is_module_called(it, name));
            warnings.extend(unmatched(modules, has_module).map(|name| FilterWarning::NoModule(name.into())));
        }
        for functions in [&self.funcs, &self.from_funcs].into_iter().filter(|names| !names.is_empty()) {
            let names = FunctionNames::of(profile);
            let missing = unmatched(functions, |name| !names.find(name).functions.is_empty());
            warnings.extend(missing.map(|name| FilterWarning::NoFunction(name.into())));
            for name in functions {
                let found = names.find(name);
                if !found.is_exact && !found.functions.is_empty() {
                    let names = names.distinct(found.functions);
                    warnings.push(FilterWarning::PartOfName { wanted: name.clone(), names });
                }
            }
        }
        for pattern in self.frame_patterns() {
            if !FrameMatcher::new(profile, std::slice::from_ref(pattern)).matches_anything() {
                warnings.push(FilterWarning::NoFrame(pattern.to_string()));
            }
        }
        if self.own && self.own_code.is_empty() && OwnCode::of(profile).is_empty() {
            warnings.push(FilterWarning::NoOwnCode);
        }
        warnings.dedup();
        warnings
    }
}

/// The names that match nothing. A list with commas is given both whole and in parts, and only one of the two
/// readings needs to match.
fn unmatched(names: &[String], matches: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
    let is_list = |name: &&String| split_names(name).count() > 1;
    let whole: Vec<_> = names.iter().filter(is_list).filter(|list| matches(list)).collect();
    let parts = names.iter().filter(move |name| !is_list(name)).map(String::as_str);
    parts.filter(move |name| !matches(name) && !whole.iter().any(|list| list.contains(name)))
}
