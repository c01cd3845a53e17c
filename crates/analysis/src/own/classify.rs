//! The origin of each function of a profile, from its module, its source file and its name.

use super::paths::{Origin, is_launcher, is_script_source, origin_of_binary, origin_of_source};
use super::symbols::{
    installed_java_package, is_generated_method, is_generated_stub, is_plumbing, is_standard_go,
    is_standard_managed, is_standard_native,
};
use crate::language::Language;
use calor_profile::{Category, Function, Id, ModuleKind, Profile};
use rustc_hash::{FxHashMap, FxHashSet};

/// What is known of one function.
#[derive(Clone, Copy)]
pub(super) struct Classified<'a> {
    pub origin: Origin<'a>,
    /// Whether the origin follows from its source file. A binary's origin says little of whose program is running.
    pub is_by_source: bool,
    /// The tag of its frames, if they have one.
    pub tag: Option<Category>,
    pub is_script: bool,
}

/// A source file, and whose it is.
#[derive(Clone, Copy)]
struct SourceFile<'a> {
    path: &'a str,
    origin: Origin<'a>,
}

pub(super) fn classify(profile: &Profile) -> Vec<Classified<'_>> {
    let programs: Vec<_> = profile.modules.values().filter(|it| it.kind == ModuleKind::Program).collect();
    let binaries: Vec<_> =
        profile.modules.values().map(|module| origin_of_binary(module, &programs)).collect();
    let languages = Language::of_modules(profile);

    let mut origins = FxHashMap::default();
    let mut source_file =
        |path| SourceFile { path, origin: *origins.entry(path).or_insert_with(|| origin_of_source(path)) };
    let files: Vec<_> = profile.files.values().map(|path| source_file(&**path)).collect();
    // Without records of inlining, a function has the lines of the headers that were inlined into it. One line in
    // the user's file makes it the user's.
    let mut sources: Vec<Option<SourceFile>> = vec![None; profile.functions.len()];
    let mut tags = vec![None; profile.functions.len()];
    for frame in profile.frames.values() {
        for at in frame.locations.iter() {
            let index = at.function.index();
            tags[index] = tags[index].or(frame.tag);
            if let Some(file) = at.file.map(|file| files[file.index()])
                && sources[index]
                    .is_none_or(|known| known.origin != Origin::User && file.origin == Origin::User)
            {
                sources[index] = Some(file);
            }
        }
    }

    let mut all = Vec::with_capacity(profile.functions.len());
    for (id, function) in profile.functions.iter() {
        let (module, tag) = (&profile.modules[function.module], tags[id.index()]);
        let is_in_script = module.kind == ModuleKind::Anonymous || is_script_source(&module.path);
        let source = match &function.source {
            Some(source) => Some(source_file(&*source.file)),
            None if is_in_script && !module.path.starts_with('[') && !module.path.ends_with(".map") => {
                sources[id.index()].or_else(|| Some(source_file(&*module.path)))
            }
            None => sources[id.index()],
        };
        sources[id.index()] = source;
        let is_script = is_in_script
            || source.is_some_and(|it| is_script_source(it.path) && module.kind != ModuleKind::Library)
            || source.is_some_and(|it| it.path.starts_with("node:") || it.path.ends_with(".py"));
        let binary = binaries[function.module.index()];
        let origin = if module.kind == ModuleKind::Kernel
            || module.kind.is_synthetic()
            || tag.is_some_and(is_runtime_work)
        {
            Origin::System
        } else if is_script {
            origin_of_script(function, source)
        } else if binary == Origin::User {
            origin_in_own_binary(function, source, languages[function.module.index()])
        } else {
            binary
        };
        all.push(Classified {
            origin,
            is_by_source: source.is_some() && (is_script || binary == Origin::User),
            tag,
            is_script,
        });
    }

    // `python -c` runs the user's code from such a string. Beside a file of the user's, a library has made it.
    let is_user_file = |it: &SourceFile| it.origin == Origin::User && it.path.ends_with(".py");
    let has_python_file = sources.iter().flatten().any(is_user_file);
    for ((classified, source), function) in all.iter_mut().zip(&sources).zip(profile.functions.values()) {
        if source.is_some_and(|it| it.path == "<string>")
            && (has_python_file || is_generated_method(&function.name))
        {
            classified.origin = Origin::System;
        }
    }

    let packages: FxHashSet<_> = all
        .iter()
        .filter_map(|it| if let Origin::Package(path) = it.origin { Some(path) } else { None })
        .collect();
    for (function, source) in all.iter_mut().zip(sources) {
        if let Some(source) = source.filter(|it| it.origin == Origin::User && it.path.contains("/bin/"))
            && packages.iter().any(|package| is_launcher(source.path, package))
        {
            function.is_by_source = false;
        }
    }
    all
}

fn is_runtime_work(tag: Category) -> bool {
    use Category::*;
    matches!(tag, Builtin | ArkUiEngine | Runtime | Compiler | Gc | Program | Idle | Root | Kernel)
}

fn origin_of_script<'a>(function: &Function, source: Option<SourceFile<'a>>) -> Origin<'a> {
    let is_java = source.is_none_or(|it| [".java", ".kt", ".scala"].iter().any(|end| it.path.ends_with(end)));
    if is_java && let Some(package) = installed_java_package(&function.name) {
        return Origin::Package(package);
    } else if !function.named || is_java && is_standard_managed(&function.name) {
        return Origin::System;
    }
    match source {
        Some(source) => source.origin,
        None if is_generated_stub(&function.name) => Origin::System,
        None => Origin::User,
    }
}

fn origin_in_own_binary<'a>(
    function: &Function,
    source: Option<SourceFile<'a>>,
    language: Language,
) -> Origin<'a> {
    let name = &*function.name;
    // Go's standard library lies wherever the toolchain does, and with -trimpath nowhere.
    let is_go = source.map_or(language == Language::Go, |it| {
        it.path.ends_with(".go")
            || it.path == "<autogenerated>"
            || language == Language::Go && it.path.ends_with(".s")
    });
    // C code in the comment before cgo's import has the Go file for its source, and no package.
    let is_embedded_c = source.is_some_and(|it| it.path.ends_with(".go")) && !name.contains('.');
    if is_plumbing(name) || is_go && !is_embedded_c && function.named && is_standard_go(name) {
        return Origin::System;
    }
    match source {
        Some(source) => source.origin,
        None if is_standard_native(name) || is_standard_managed(name) => Origin::System,
        None => Origin::User,
    }
}
