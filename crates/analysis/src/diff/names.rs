//! Which events and functions of two profiles are the same.

use calor_profile::{Event, FunctionId, ModuleKind, Profile, Synthetic};

/// `cycles:u` and `cycles` are not the same thing, but `sw-cpu-clock` and `cpu-clock` are.
pub(super) fn is_same_event(one: &Event, other: &Event) -> bool {
    one.unit == other.unit && plain_name(one) == plain_name(other)
}

/// The name of an event in one spelling.
fn plain_name(event: &Event) -> String {
    let name = event.name.trim_start_matches("sw-").trim_start_matches("hw-");
    name.replace("cpu-cycles", "cycles").replace("task-clock", "cpu-clock")
}

/// A function's name without what a rebuild may change: a compiler numbers the copies that it makes of a
/// function, and addresses move.
pub fn stable_name(profile: &Profile, function: FunctionId) -> String {
    let function = &profile.functions[function];
    let module = &profile.modules[function.module];
    match module.kind {
        ModuleKind::Synthetic(Synthetic::Unsampled(_)) => module.path.clone(),
        ModuleKind::Program if !function.named => "[no name: the program]".into(),
        ModuleKind::Library if !function.named => {
            format!("[no name: {}]", module.name().split(".so").next().unwrap_or_default())
        }
        _ => without_copy_suffix(&function.name).into(),
    }
}

fn without_copy_suffix(name: &str) -> &str {
    const SUFFIXES: [&str; 9] = [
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
    let mut end = name.len();
    for suffix in SUFFIXES {
        let Some(at) = name.find(suffix) else { continue };
        let is_longer_word =
            suffix == ".cold" && name[at + suffix.len()..].starts_with(char::is_alphanumeric);
        if at > 0 && !is_longer_word {
            end = end.min(at);
        }
    }
    &name[..end]
}
