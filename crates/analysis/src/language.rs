//! The language of a binary, so that advice names the right tool.

use calor_profile::{Id, Module, Profile};

/// What a binary was built from, as far as its path and its functions' names tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Language {
    /// C, C++, or one that is not told from them.
    #[default]
    C,
    /// Rust.
    Rust,
    /// Go.
    Go,
}

impl Language {
    /// The language of each module, in the order of their ids.
    pub fn of_modules(profile: &Profile) -> Vec<Self> {
        let mut languages: Vec<_> = profile.modules.values().map(Self::of_path).collect();
        for function in profile.functions.values() {
            let language = &mut languages[function.module.index()];
            if ["runtime.goexit", "runtime.main", "runtime.mstart", "runtime.mcall", "runtime.systemstack"]
                .iter()
                .any(|start| function.name.starts_with(start))
            {
                *language = Self::Go;
            } else if ["std::rt::", "std::sys::", "core::ops::"]
                .iter()
                .any(|it| function.name.starts_with(it))
            {
                *language = Self::Rust.max(*language);
            }
        }
        languages
    }

    fn of_path(module: &Module) -> Self {
        let in_target = module.path.split_once("/target/").map(|(_, rest)| rest);
        let is_of_cargo =
            in_target.is_some_and(|rest| rest.split('/').any(|it| it == "release" || it == "debug"));
        if is_of_cargo || module.path.contains("/.cargo/bin/") { Self::Rust } else { Self::C }
    }

    /// How to get source lines, as the end of a sentence.
    pub fn debug_info_hint(self) -> &'static str {
        match self {
            Self::C => "build it with -g",
            Self::Rust => "build it with CARGO_PROFILE_RELEASE_DEBUG=true, or with rustc -g",
            Self::Go => "build it without -ldflags='-s -w'",
        }
    }

    /// How to get the names of functions, as the end of a sentence.
    pub(crate) fn symbols_hint(self) -> &'static str {
        match self {
            Self::C => "rebuild it with -g and without stripping, and record again",
            Self::Rust => {
                "rebuild it with CARGO_PROFILE_RELEASE_STRIP=false and CARGO_PROFILE_RELEASE_DEBUG=true, and record again"
            }
            Self::Go => "rebuild it without -ldflags='-s -w', and record again",
        }
    }
}
