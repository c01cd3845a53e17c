//! What kind of work a frame stands for.

use crate::{Profile, Source};

/// A kind of work. The first six follow from a frame's module, and the others are a runtime's tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Category {
    /// A program's own executable.
    Application,
    /// A shared library.
    Library,
    /// The kernel.
    Kernel,
    /// A wait that has no stack.
    Waiting,
    /// Time that no sample saw.
    Unsampled,
    /// A remark such as `[cut]`, or code of which nothing is known.
    Other,
    /// A script's function, where the file does not say which tier ran it.
    Script,
    /// A function whose bytecode an interpreter runs, with the exact line. Python's and Java's are.
    Bytecode,
    /// A script's function in an interpreter. In ArkTS, in the one written in assembly.
    Interpreted,
    /// The same, after ArkTS has given up its compiled code.
    Deoptimised,
    /// A function in ArkTS's C interpreter.
    CInterpreted,
    /// A function that was compiled ahead of time.
    Aot,
    /// A function that was compiled while the program ran, with its exact lines. Java's are.
    Compiled,
    /// A script's function that was compiled while the program ran.
    Jit,
    /// The language's standard library.
    Builtin,
    /// Native code that a script called: an addon, or the host's own bindings.
    Napi,
    /// One of those two, where the file does not say which.
    Native,
    /// An ArkUI component.
    ArkUiEngine,
    /// The virtual machine's own work, such as compiling.
    Runtime,
    /// A virtual machine's compiler, where it has threads of its own.
    Compiler,
    /// Garbage collection.
    Gc,
    /// The host of a virtual machine, with no script on the stack.
    Program,
    /// The host waiting for something to do.
    Idle,
    /// The node above all stacks.
    Root,
}

/// The labels are stored in files.
const LABELS: [(Category, &str); 24] = [
    (Category::Application, "application"),
    (Category::Library, "library"),
    (Category::Kernel, "kernel"),
    (Category::Waiting, "waiting"),
    (Category::Unsampled, "unsampled"),
    (Category::Other, "other"),
    (Category::Script, "JS"),
    (Category::Bytecode, "interpreted"),
    (Category::Interpreted, "AINT"),
    (Category::Deoptimised, "AINT-D"),
    (Category::CInterpreted, "CINT"),
    (Category::Aot, "AOT"),
    (Category::Compiled, "compiled"),
    (Category::Jit, "JIT"),
    (Category::Builtin, "BUILTIN"),
    (Category::Napi, "NAPI"),
    (Category::Native, "native"),
    (Category::ArkUiEngine, "ARKUI_ENGINE"),
    (Category::Runtime, "RUNTIME"),
    (Category::Compiler, "compiler"),
    (Category::Gc, "GC"),
    (Category::Program, "(program)"),
    (Category::Idle, "(idle)"),
    (Category::Root, "(root)"),
];

impl Category {
    /// All of them, each at the position that `as usize` gives it.
    pub fn all() -> impl Iterator<Item = Self> {
        LABELS.into_iter().map(|(category, _)| category)
    }

    /// Its stable name.
    pub fn label(self) -> &'static str {
        LABELS[self as usize].1
    }

    /// What people read. ArkTS's tags are for its own profiles, which `has_arkts_tags`.
    fn word(self, has_arkts_tags: bool) -> &'static str {
        match self {
            _ if has_arkts_tags => self.label(),
            Self::Interpreted => "interpreted",
            Self::Jit => "compiled",
            Self::Aot => "precompiled",
            Self::Builtin => "built-in",
            Self::Napi => "native",
            Self::Runtime => "runtime",
            _ => self.label(),
        }
    }

    /// The category of a stable name.
    pub fn from_label(label: &str) -> Option<Self> {
        Self::all().find(|category| category.label() == label)
    }

    /// Whether it is a script's own function, in whichever tier.
    pub fn is_script(self) -> bool {
        (Self::Script..=Self::Jit).contains(&self)
    }
}

impl Profile {
    /// What people read for each category, in the order of [`Category::all`]. No two words are the same.
    pub fn category_words(&self) -> Vec<String> {
        let has_arkts_tags = matches!(self.run.engine, Source::CpuProfile | Source::Merged);
        let mut is_used = [false; LABELS.len()];
        for tag in self.frames.values().filter_map(|frame| frame.tag) {
            is_used[tag as usize] = true;
        }
        let word = |category: Category| {
            let word = category.word(has_arkts_tags);
            let twin = Category::all().find(|&other| other != category && other.word(has_arkts_tags) == word);
            // Of two, the one whose own label the word is keeps it, if the profile has that one.
            let gives_way = match twin {
                Some(twin) if twin.label() == word => is_used[twin as usize],
                Some(_) => !is_used[category as usize],
                None => false,
            };
            if gives_way {
                format!("{word} ({})", if category.label() == word { "other" } else { "script" })
            } else {
                word.into()
            }
        };
        Category::all().map(word).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Frame, Module, ModuleKind};
    use std::collections::HashSet;

    #[test]
    fn scripts_get_plain_words_that_stay_apart_from_pythons_and_arkts_keeps_its_tags() {
        let words = |source, tags: &[Category]| {
            let mut profile = Profile::default();
            profile.run.engine = source;
            let module = profile.modules.intern(Module::bare(ModuleKind::Program, "/app"));
            for &tag in tags {
                profile.frames.intern(Frame {
                    module,
                    offset: 0,
                    locations: Default::default(),
                    tag: Some(tag),
                });
            }
            let all = profile.category_words();
            assert_eq!(all.iter().collect::<HashSet<_>>().len(), all.len());
            tags.iter().map(|&tag| all[tag as usize].clone()).collect::<Vec<_>>()
        };
        let node = [Category::Interpreted, Category::Jit, Category::Napi];
        assert_eq!(words(Source::Perf, &node), ["interpreted", "compiled", "native"]);
        assert_eq!(words(Source::CpuProfile, &node), ["AINT", "JIT", "NAPI"]);
        let both = [Category::Interpreted, Category::Bytecode];
        assert_eq!(words(Source::Perf, &both), ["interpreted (script)", "interpreted"]);
    }

    #[test]
    fn each_category_is_at_its_own_position_and_has_its_own_label() {
        for (position, category) in Category::all().enumerate() {
            assert_eq!(
                (category as usize, Category::from_label(category.label())),
                (position, Some(category))
            );
        }
    }
}
