//! What kind of work a frame stands for.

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

    /// The category of a stable name.
    pub fn from_label(label: &str) -> Option<Self> {
        Self::all().find(|category| category.label() == label)
    }

    /// Whether it is a script's own function, in whichever tier.
    pub fn is_script(self) -> bool {
        (Self::Script..=Self::Jit).contains(&self)
    }
}

#[cfg(test)]
mod tests {
    use super::Category;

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
