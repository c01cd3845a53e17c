//! The names that reports give functions, and the functions that a user means by a name.

mod short;

pub use short::{short_name, split_names};

use calor_profile::{FunctionId, FunctionSource, Id, Profile};
use rustc_hash::{FxHashMap, FxHashSet};
use short::is_called;
use std::sync::Arc;

const MAX_LISTED: usize = 8;

/// The last part of a path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What tells a function from the others in a report.
pub(crate) struct NameAndSource<'a> {
    /// The file name of its module.
    pub module: &'a str,
    pub name: &'a str,
    pub source: Option<&'a FunctionSource>,
}

/// By their positions, new names for the functions that share their module and name with one that is defined
/// elsewhere: `init [a.c:3]`. As much of the path is given as it takes.
pub(crate) fn qualified_names<'a>(
    functions: impl Iterator<Item = NameAndSource<'a>>,
) -> FxHashMap<usize, Arc<str>> {
    let mut namesakes = FxHashMap::<_, Vec<(usize, &FunctionSource)>>::default();
    for (index, function) in functions.enumerate() {
        if let Some(source) = function.source {
            namesakes.entry((function.module, function.name)).or_default().push((index, source));
        }
    }
    let mut names = FxHashMap::default();
    for ((_, name), functions) in namesakes.into_iter().filter(|(_, functions)| functions.len() > 1) {
        let sources: FxHashSet<_> = functions.iter().map(|&(_, source)| source).collect();
        if sources.len() == 1 {
            continue;
        }
        let is_enough = |&parts: &usize| {
            sources.iter().map(|it| (path_end(&it.file, parts), it.line)).collect::<FxHashSet<_>>().len()
                == sources.len()
        };
        let parts = (1..8).find(is_enough).unwrap_or(usize::MAX);
        for (index, source) in functions {
            let line = if source.line > 0 { format!(":{}", source.line) } else { String::new() };
            names.insert(index, format!("{name} [{}{line}]", path_end(&source.file, parts)).into());
        }
    }
    names
}

/// The last `parts` components of a path.
fn path_end(path: &str, parts: usize) -> &str {
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(at, _)| &path[at + 1..])
}

/// The name that reports show for each function of a profile.
pub struct FunctionNames<'a> {
    profile: &'a Profile,
    qualified: FxHashMap<usize, Arc<str>>,
}

/// The functions that a user may mean by a name.
pub struct NameMatch {
    /// They are in the order of their ids.
    pub functions: Vec<FunctionId>,
    /// Whether it is their name, and not only a part of it.
    pub is_exact: bool,
}

impl<'a> FunctionNames<'a> {
    /// Functions of one name and module get their source files and lines added.
    pub fn of(profile: &'a Profile) -> Self {
        let functions = profile.functions.values().map(|function| NameAndSource {
            module: profile.modules[function.module].name(),
            name: &function.name,
            source: function.source.as_ref(),
        });
        Self { profile, qualified: qualified_names(functions) }
    }

    /// A function's name, in full.
    pub fn get(&self, function: FunctionId) -> &Arc<str> {
        self.qualified.get(&function.index()).unwrap_or(&self.profile.functions[function].name)
    }

    /// The functions that are called `wanted`. If there are none, those whose name ends in it, as `demo::dedup`
    /// does in `dedup`. If there are none of those either, those that have it anywhere in their name.
    pub fn find(&self, wanted: &str) -> NameMatch {
        let all = |test: &dyn Fn(&str) -> bool| -> Vec<FunctionId> {
            self.profile.functions.iter().map(|(id, _)| id).filter(|&id| test(self.get(id))).collect()
        };
        let mut functions = all(&|name| is_called(name, wanted));
        let is_exact = !functions.is_empty();
        if functions.is_empty() && !wanted.is_empty() {
            functions = all(&|name| is_last_part(name, wanted));
            if functions.is_empty() {
                functions = all(&|name| name.contains(wanted));
            }
        }
        NameMatch { functions, is_exact }
    }

    /// The names of some functions, each once.
    pub fn distinct(&self, functions: impl IntoIterator<Item = FunctionId>) -> Vec<String> {
        let mut seen = FxHashSet::default();
        functions
            .into_iter()
            .map(|id| self.get(id))
            .filter(|name| seen.insert(*name))
            .map(|it| it.to_string())
            .collect()
    }
}

/// Whether `name` is `wanted` in some namespace, class or package, or with type arguments.
fn is_last_part(name: &str, wanted: &str) -> bool {
    name.match_indices(wanted).any(|(at, _)| {
        let (before, after) = (&name[..at], &name[at + wanted.len()..]);
        let is_outside_brackets = before.matches(['<', '(']).count() <= before.matches(['>', ')']).count();
        let is_end = after.is_empty()
            || after.starts_with(" [")
            || after.starts_with("::<")
            || after.starts_with(['(', '<', '[']) && !after.contains(")::");
        is_outside_brackets && is_end && (before.is_empty() || before.ends_with([':', '.', ' ', '/']))
    })
}

/// Some names in a sentence. Of many, only the first few are given.
pub fn list_names(names: &[String]) -> String {
    let listed: Vec<_> = names.iter().take(MAX_LISTED).map(|name| short_name(name)).collect();
    match names.len() - listed.len() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::example::profile;

    #[test]
    fn a_whole_name_comes_before_its_last_part_and_that_before_any_part() {
        let profile =
            profile(&["main;demo::dedup;demo::dedup_all;ns::spin(int);void sort<ns::spin>();main_loop 1"]);
        let names = FunctionNames::of(&profile);
        for (wanted, expected, is_exact) in [
            ("main", &["main"][..], true),
            ("dedup", &["demo::dedup"], false),
            ("spin", &["ns::spin(int)"], false),
            ("sort", &["void sort<ns::spin>()"], false),
            ("edu", &["demo::dedup", "demo::dedup_all"], false),
            ("missing", &[], false),
        ] {
            let found = names.find(wanted);
            assert_eq!(found.is_exact, is_exact, "{wanted}");
            assert_eq!(names.distinct(found.functions), expected);
        }
    }

    #[test]
    fn namesakes_get_as_much_of_their_path_as_tells_them_apart() {
        let source = |file: &str, line| Some(FunctionSource { file: file.into(), line });
        let functions = [
            ("app", "init", source("/src/a.c", 3)),
            ("app", "init", source("/src/b.c", 3)),
            ("app", "run", source("/src/x/m.c", 1)),
            ("app", "run", source("/src/y/m.c", 1)),
            ("other", "init", source("/src/c.c", 9)),
        ];
        let names = qualified_names(functions.iter().map(|(module, name, source)| NameAndSource {
            module,
            name,
            source: source.as_ref(),
        }));
        let names: Vec<_> = (0..5).map(|index| names.get(&index).map_or("", |name| &**name)).collect();
        assert_eq!(names, ["init [a.c:3]", "init [b.c:3]", "run [x/m.c:1]", "run [y/m.c:1]", ""]);
    }
}
