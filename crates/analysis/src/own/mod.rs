//! The user's own code, as against the kernel, system libraries, runtimes, standard libraries and dependencies.

mod classify;
mod details;
mod paths;
pub(crate) mod symbols;
#[cfg(test)]
mod tests;

pub use details::OwnDetails;

use calor_profile::{Category, FunctionId, Id, Location, ModuleKind, Profile};
use classify::{Classified, classify};
use paths::Origin;
use rustc_hash::FxHashMap;

/// A process with the user's sources in fewer of its samples than this is an installed program. A linter that
/// reads a script of the user's for its settings is still a linter.
const MIN_USER_SHARE: f64 = 0.05;

/// What a function is, for the purpose of saying where a sample's weight belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Own,
    /// A runtime's way from one function to the next, which says nothing of what was called.
    Trampoline,
    Kernel,
    /// One of Calor's own frames.
    Synthetic,
    Other,
}

/// Which functions of one profile are the user's own. `docs/reading.md` has the rules.
#[derive(Clone, Debug)]
pub struct OwnCode {
    classes: Vec<Class>,
}

/// Where a stack's weight goes when it is charged to own code.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge {
    /// The innermost location of own code. A stack that ends in one of Calor's own frames has none: waiting for a
    /// CPU is no function's doing.
    pub own: Option<Location>,
    /// What that was calling, past a runtime's trampolines. Without own code, it is the function that was running.
    pub callee: Option<FunctionId>,
    /// Whether frames further in leave `callee` as it is.
    is_settled: bool,
}

impl OwnCode {
    /// Own code as the profile's paths and names tell it. A profile with source files gives the best result, which
    /// takes [`Detail::Totals`](calor_profile::Detail::Totals).
    pub fn of(profile: &Profile) -> Self {
        OwnCodeFinder::default().find(profile)
    }

    /// Own code as the user gives it, with a flag for each function.
    pub(crate) fn given(profile: &Profile, is_own: Vec<bool>) -> Self {
        Self::new(profile, &classify(profile), |index, _| is_own[index])
    }

    fn new(profile: &Profile, functions: &[Classified], is_own: impl Fn(usize, &Classified) -> bool) -> Self {
        let mut classes = Vec::with_capacity(functions.len());
        for ((index, classified), function) in functions.iter().enumerate().zip(profile.functions.values()) {
            let kind = profile.modules[function.module].kind;
            let is_engine = classified.tag.is_some_and(|tag| tag == Category::Runtime || tag.is_script());
            classes.push(if kind.is_synthetic() {
                Class::Synthetic
            } else if is_own(index, classified) {
                Class::Own
            } else if kind == ModuleKind::Kernel {
                Class::Kernel
            } else if !classified.is_script && (is_engine || symbols::is_call_machinery(&function.name)) {
                Class::Trampoline
            } else {
                Class::Other
            });
        }
        Self { classes }
    }

    /// Whether a function is own code.
    pub fn contains(&self, function: FunctionId) -> bool {
        self.classes[function.index()] == Class::Own
    }

    /// Whether no function is.
    pub fn is_empty(&self) -> bool {
        !self.classes.contains(&Class::Own)
    }

    /// The charge of every stack, in the order of their ids.
    pub fn charges(&self, profile: &Profile) -> Vec<Charge> {
        self.charges_without(profile, |_| false)
    }

    /// The same, as if some locations were not on the stacks.
    pub(crate) fn charges_without(
        &self,
        profile: &Profile,
        is_hidden: impl Fn(&Location) -> bool,
    ) -> Vec<Charge> {
        let mut charges: Vec<Charge> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            let mut charge = node.caller.map_or(Charge::default(), |caller| charges[caller.index()]);
            for at in profile.frames[node.frame].locations.iter().filter(|at| !is_hidden(at)) {
                match self.classes[at.function.index()] {
                    Class::Own => charge = Charge { own: Some(*at), callee: None, is_settled: false },
                    Class::Synthetic => charge = Charge::default(),
                    _ if charge.own.is_none() => charge.callee = Some(at.function),
                    _ if charge.is_settled => {}
                    Class::Trampoline => charge.callee = charge.callee.or(Some(at.function)),
                    Class::Kernel => {
                        (charge.callee, charge.is_settled) = (charge.callee.or(Some(at.function)), true)
                    }
                    Class::Other => (charge.callee, charge.is_settled) = (Some(at.function), true),
                }
            }
            charges.push(charge);
        }
        charges
    }
}

/// Finds own code in the segments of a recording, and remembers from one to the next which processes are installed
/// programs.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnCodeFinder {
    processes: FxHashMap<u32, ProcessSources>,
}

/// Whose sources the samples of a process ran.
#[derive(Clone, Debug, Default)]
struct ProcessSources {
    /// The samples with a source file of the user's on their stack.
    with_user: u64,
    /// The others, by the outermost package on their stack.
    by_package: FxHashMap<String, u64>,
}

impl ProcessSources {
    /// The package that is the program, if the process is an installed one.
    fn program(&self) -> Option<&str> {
        let all = self.with_user + self.by_package.values().sum::<u64>();
        if self.with_user as f64 >= MIN_USER_SHARE * all as f64 {
            return None;
        }
        self.by_package.iter().max_by_key(|&(path, count)| (count, path)).map(|(path, _)| &**path)
    }
}

#[derive(Clone, Copy, Default)]
struct StackSources {
    has_user: bool,
    outermost_in_package: Option<FunctionId>,
}

impl OwnCodeFinder {
    pub fn find(&mut self, profile: &Profile) -> OwnCode {
        let functions = classify(profile);
        self.count_sources(profile, &functions);
        let mut programs: Vec<_> = self.processes.values().filter_map(ProcessSources::program).collect();
        programs.sort_unstable();
        OwnCode::new(profile, &functions, |_, function| match function.origin {
            Origin::User => true,
            Origin::Package(path) => programs.binary_search(&path).is_ok(),
            Origin::System => false,
        })
    }

    fn count_sources(&mut self, profile: &Profile, functions: &[Classified]) {
        let mut stacks: Vec<StackSources> = Vec::with_capacity(profile.stacks.len());
        for node in profile.stacks.values() {
            let mut sources = node.caller.map_or(StackSources::default(), |caller| stacks[caller.index()]);
            for at in profile.frames[node.frame].locations.iter() {
                let function = &functions[at.function.index()];
                match function.origin {
                    _ if !function.is_by_source => {}
                    Origin::User => sources.has_user = true,
                    Origin::Package(_) => _ = sources.outermost_in_package.get_or_insert(at.function),
                    Origin::System => {}
                }
            }
            stacks.push(sources);
        }
        let mut with_user = vec![0; profile.threads.len()];
        let mut in_package = FxHashMap::<_, u64>::default();
        for sample in &profile.samples {
            let sources = stacks[sample.stack.index()];
            if sources.has_user {
                with_user[sample.thread.index()] += u64::from(sample.count);
            } else if let Some(function) = sources.outermost_in_package {
                *in_package.entry((sample.thread, function)).or_default() += u64::from(sample.count);
            }
        }
        for (thread, count) in profile.threads.values().zip(with_user).filter(|&(_, count)| count > 0) {
            self.processes.entry(thread.pid).or_default().with_user += count;
        }
        for ((thread, function), count) in in_package {
            if let Origin::Package(path) = functions[function.index()].origin {
                let process = self.processes.entry(profile.threads[thread].pid).or_default();
                *process.by_package.entry(path.into()).or_default() += count;
            }
        }
    }
}
