//! The tags of a runtime's native frames, which go by their names and their callers.

use calor_profile::{Category, ModuleKind, Profile};
use rustc_hash::FxHashSet;

/// After `v8::internal::`, the classes that collect garbage, and the ways into them.
const COLLECTORS: &str = "Heap::CollectGarbage Heap::CollectAll Heap::PerformGarbageCollection Heap::Scavenge \
    Heap::MarkCompact Scavenge MarkCompactCollector MinorMark ConcurrentMarking IncrementalMarking::Step \
    IncrementalMarking::Advance IncrementalMarking::Start IncrementalMarkingJob Sweeper ArrayBufferSweeper Evacuator \
    PageEvacuationJob PointersUpdatingJob ParallelClearingJob MemoryAllocator::Unmapper MarkingVisitor";
/// After `v8::internal::`, the ways out to native code.
const CALLS_OUT: &str =
    "Builtin_HandleApi HandleApiCallHelper FunctionCallbackArguments:: PropertyCallbackArguments::";
/// After `Builtins_`, what the standard library's functions start with. The rest are V8's own stubs.
const LIBRARY: &str = "Array String RegExp Math Object Promise Map Set Weak Json Date Number BigInt Symbol Reflect \
    Global TypedArray DataView Atomics Iterator FunctionPrototype GeneratorPrototype Proxy FindOrderedHash Sort Merge";

/// What a function is to its runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FunctionRole {
    /// Nothing: the kernel, a marker, or a frame that has its tag already.
    Foreign,
    /// Native code of which no more is known.
    Plain,
    /// Generated code with no name.
    Unknown,
    /// It has this tag wherever it is.
    Always(Category),
    /// V8's code for one bytecode.
    Handler,
    /// The rest of V8 or of HotSpot, which also works for the collector and for the standard library.
    Engine,
    /// Node's own C++.
    Host,
    /// Where the event loop waits.
    Poll,
    /// CPython's interpreter.
    Evaluator,
}

impl FunctionRole {
    /// The role of a function in a module that holds V8.
    pub fn in_v8(name: &str) -> Self {
        let starts = |name: &str, list: &str| list.split_whitespace().any(|start| name.starts_with(start));
        // A template's name begins with its result.
        let qualified = name.strip_prefix("void ").or(name.strip_prefix("bool ")).unwrap_or(name);
        let inner = qualified
            .strip_prefix("v8::internal::")
            .map(|name| name.trim_start_matches("(anonymous namespace)::"));
        match (name.strip_prefix("Builtins_"), inner) {
            (Some(stub), _) if stub.starts_with("CallApi") => Self::Always(Category::Napi),
            (Some(stub), _) if stub.ends_with("Handler") => Self::Handler,
            (Some(stub), _) if stub.starts_with("Interpreter") => Self::Always(Category::Interpreted),
            (Some(stub), _) if starts(stub, LIBRARY) => Self::Always(Category::Builtin),
            (Some(_), _) => Self::Engine,
            (_, Some(inner)) if starts(inner, CALLS_OUT) => Self::Always(Category::Napi),
            (_, Some(inner)) if inner.starts_with("Builtin_") => Self::Always(Category::Builtin),
            (_, Some(inner)) if starts(inner, COLLECTORS) => Self::Always(Category::Gc),
            _ if qualified.starts_with("v8::") => Self::Engine,
            _ if starts(qualified, "node:: v8impl:: napi_") => Self::Host,
            _ => Self::Plain,
        }
    }

    /// Its frame's tag, given the innermost one among its callers. With none, it counts under that one.
    pub fn tag_under(self, outer: Option<Category>) -> Option<Category> {
        use Category::*;
        let is_under_script = outer.is_some_and(Category::is_script);
        match (self, outer) {
            (Self::Always(tag), _) => Some(tag),
            (Self::Handler, _) => Some(Interpreted),
            (Self::Engine | Self::Host, Some(Gc)) | (Self::Engine, Some(Builtin | Compiler)) => outer,
            (Self::Engine, _) => Some(Runtime),
            (Self::Host, None) => Some(Program),
            (Self::Host, Some(Builtin)) => Some(Napi),
            (Self::Host, _) if is_under_script => Some(Napi),
            (Self::Host, _) => outer,
            (Self::Poll, Some(Program)) => Some(Idle),
            (Self::Evaluator, Some(_)) => Some(Interpreted),
            (Self::Plain | Self::Poll, _) if is_under_script => Some(Native),
            (Self::Unknown, Some(_)) => Some(Jit),
            _ => None,
        }
    }
}

/// The modules that have been seen to hold V8. Other programs have a namespace `node` too.
#[derive(Default)]
pub(crate) struct FunctionRoles(FxHashSet<String>);

impl FunctionRoles {
    pub fn of_functions(&mut self, profile: &Profile) -> Vec<FunctionRole> {
        for function in
            profile.functions.values().filter(|function| function.name.starts_with("v8::internal::"))
        {
            let path = &profile.modules[function.module].path;
            if !self.0.contains(path) {
                self.0.insert(path.clone());
            }
        }
        let has_v8 = !self.0.is_empty();
        let role = |function: &calor_profile::Function| {
            let (module, name) = (&profile.modules[function.module], &*function.name);
            match module.kind {
                kind if !matches!(kind, ModuleKind::Program | ModuleKind::Library) => FunctionRole::Foreign,
                _ if crate::cpython::is_evaluator(name) => FunctionRole::Evaluator,
                _ if crate::go::is_collector(name) => FunctionRole::Always(Category::Gc),
                _ if crate::cpython::is_collector(name) => FunctionRole::Always(Category::Gc),
                _ if crate::jvm::is_virtual_machine(module) => {
                    crate::jvm::work_of(name).map_or(FunctionRole::Engine, FunctionRole::Always)
                }
                _ if !has_v8 => FunctionRole::Plain,
                _ if module.path.ends_with(".node") => FunctionRole::Always(Category::Napi),
                _ if name.trim_start_matches('_').starts_with("epoll_") && name.contains("wait") => {
                    FunctionRole::Poll
                }
                _ if self.0.contains(&module.path) => FunctionRole::in_v8(name),
                _ => FunctionRole::Plain,
            }
        };
        profile.functions.values().map(role).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Category::*;

    /// What a sample counts under that has these frames, from the root.
    fn category(names: &[&str]) -> Option<Category> {
        let role = |name| if name == "js" { FunctionRole::Always(Jit) } else { FunctionRole::in_v8(name) };
        names.iter().fold(None, |outer, &name| role(name).tag_under(outer).or(outer))
    }

    #[test]
    fn native_code_counts_for_whoever_it_works_for() {
        let to_string = "v8::internal::String::Flatten()";
        assert_eq!(category(&["main", "node::Start()", "uv_run"]), Some(Program));
        assert_eq!(
            category(&["js", "Builtins_CEntry", "v8::internal::Builtin_JsonStringify()", to_string]),
            Some(Builtin)
        );
        assert_eq!(
            category(&["js", "Builtins_LoadIC", "v8::internal::Runtime_LoadIC_Miss()", to_string]),
            Some(Runtime)
        );
        assert_eq!(category(&["js", "Builtins_CallApiCallback", "node::fs::Read()", "read"]), Some(Napi));
        assert_eq!(
            category(&["js", "Builtins_CallApiCallback", "node::fs::Read()", to_string]),
            Some(Runtime)
        );
        assert_eq!(
            category(&["js", "Builtins_ArrayMap", "v8::internal::Heap::CollectGarbage()", to_string]),
            Some(Gc)
        );
        assert_eq!(
            category(&[
                "js",
                "Builtins_CEntry",
                "v8::internal::FunctionCallbackArguments::Call()",
                "node::fs::Read()"
            ]),
            Some(Napi)
        );
        assert_eq!(category(&["js", "Builtins_ArrayMap", "js"]), Some(Jit));
        assert_eq!(category(&["js", "sin"]), Some(Native));
    }
}
