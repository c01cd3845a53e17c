//! Tags as ArkTS writes them: after a function's name, and as totals at the top of the file.

use calor_profile::Category;

/// The key of the time under all tags that have no total of their own.
const OTHER_TOTAL: &str = "otherTime";

/// The keys of the totals, in ArkTS's order.
pub(super) const TOTALS: [(&str, Category); 11] = [
    ("gcTime", Category::Gc),
    ("cInterpreterTime", Category::CInterpreted),
    ("asmInterpreterTime", Category::Interpreted),
    ("aotTime", Category::Aot),
    ("asmInterpreterDeoptTime", Category::Deoptimised),
    ("builtinTime", Category::Builtin),
    ("napiTime", Category::Napi),
    ("arkuiEngineTime", Category::ArkUiEngine),
    ("runtimeTime", Category::Runtime),
    ("jitTime", Category::Jit),
    (OTHER_TOTAL, Category::Other),
];

/// The nodes that are no functions. Viewers know them by these very names.
const PHASES: [(&str, Category); 4] = [
    ("(root)", Category::Root),
    ("(program)", Category::Program),
    ("(idle)", Category::Idle),
    ("(garbage collector)", Category::Gc),
];

/// The key of the total that a category counts under.
pub(super) fn total_key(category: Category) -> &'static str {
    TOTALS.iter().find(|&&(_, tag)| tag == category).map_or(OTHER_TOTAL, |&(key, _)| key)
}

fn has_suffix(tag: Category) -> bool {
    tag != Category::Other && TOTALS.iter().any(|&(_, known)| known == tag)
}

fn without(name: &str, tag: Category) -> Option<&str> {
    name.strip_suffix(')')?.strip_suffix(tag.label())?.strip_suffix('(')
}

/// A name as V8 or ArkTS wrote it, and its tag. The tag of a tier is taken off, so that a function is one
/// whichever ran it. The others tell what a node is, and stay.
pub(super) fn split(name: &str, has_script: bool) -> (&str, Category) {
    let tagged = name.rfind("(DEOPT:").map_or(name, |reason| &name[..reason]);
    let found =
        TOTALS.iter().find_map(|&(_, tag)| Some((without(tagged, tag)?, tag)).filter(|_| has_suffix(tag)));
    match (found, PHASES.iter().find(|&&(phase, _)| phase == name)) {
        (Some((bare, tag)), _) => (if tag.is_script() { bare } else { name }, tag),
        (_, Some(&(_, tag))) => (name, tag),
        _ if has_script || name.is_empty() => (name, Category::Script),
        _ if name.starts_with("RegExp: ") => (name, Category::Builtin),
        _ => (name, Category::Native),
    }
}

/// The name that is written for a function with a tag.
pub(super) fn join(name: &str, tag: Option<Category>) -> String {
    let is_phase = PHASES.iter().any(|&(phase, _)| phase == name);
    match tag {
        Some(tag) if has_suffix(tag) && without(name, tag).is_none() && !is_phase => {
            format!("{name}({})", tag.label())
        }
        _ => name.into(),
    }
}

/// The inverse of [`join`], but for a bare tag.
pub(super) fn unjoin(name: &str, tag: Option<Category>) -> &str {
    tag.and_then(|tag| without(name, tag)).filter(|bare| !bare.is_empty()).unwrap_or(name)
}
