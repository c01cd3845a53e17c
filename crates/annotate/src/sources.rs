//! Finds source files, and reads nothing else.
//!
//! A path in a profile or a binary is someone else's text, and could name a key or a password file. So a file
//! is read only if its real name is that of source code, and only the lines near the code are passed on. Paths
//! that come from a profile alone are looked for only where the user says, unless the user has just recorded it.

use crate::SourceText;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

const EXTENSIONS: &str = "c h cc cp cpp cxx c++ hh hpp hxx h++ inc inl ipp tcc def cu cuh m mm s asm rs go zig swift d adb ads \
    f f77 f90 f95 f03 for pas nim ml hs cj y l js mjs cjs jsx ts mts cts tsx ets py pyx rb php lua java kt scala cs";
/// SQLite's amalgamation has 9 MB.
const MAX_SOURCE: u64 = 64 << 20;
/// Lines this near to code are kept.
pub(crate) const CONTEXT: u32 = 3;
/// How many lines are kept of a script's function, where only its first is known.
pub(crate) const SCRIPT_LINES: u32 = 15;

/// Where sources may have moved to.
#[derive(Clone, Debug, Default)]
pub struct SourceFinder {
    /// Folders in which to try ever shorter ends of a path.
    pub folders: Vec<PathBuf>,
    /// Starts of paths, and what to put in their place.
    pub remaps: Vec<(PathBuf, PathBuf)>,
    /// Whether the profile is this user's own recording, so that its paths may be opened as they are.
    pub trusts_profile: bool,
    /// Whether all lines of a file are kept, for a caller that shows them only to the user, or chooses among them.
    pub keeps_whole_files: bool,
}

fn is_source(path: &Path) -> bool {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some(extension) => EXTENSIONS.split_whitespace().any(|known| known.eq_ignore_ascii_case(extension)),
        // As in /usr/include/c++/12/vector.
        None => path.starts_with("/usr/include"),
    }
}

impl SourceFinder {
    fn find(&self, path: &Path, is_trusted: bool) -> Option<PathBuf> {
        let within = |root: &Path, rest: &Path| {
            let root = root.canonicalize().ok()?;
            // Links that the user's own tree has are followed, but `..` in someone else's path is not.
            (is_trusted || rest.components().all(|part| part != Component::ParentDir))
                .then(|| root.join(rest))
        };
        let remapped = self.remaps.iter().filter_map(|(old, new)| within(new, path.strip_prefix(old).ok()?));
        let parts: Vec<_> = path
            .components()
            .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir))
            .collect();
        let ends = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
        let moved = ends.flat_map(|end| self.folders.iter().filter_map(move |folder| within(folder, &end)));
        // The very file comes before one that only has its name.
        let is_in_folder = self
            .folders
            .iter()
            .any(|folder| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder)));
        let itself = is_trusted.then(|| path.to_owned());
        let is_system = path.starts_with("/usr") || is_in_folder;
        let mut all = remapped.chain(itself.clone().filter(|_| is_system)).chain(moved).chain(itself);
        all.find_map(|candidate| {
            candidate.canonicalize().ok().filter(|real| is_source(real) && real.is_file())
        })
    }

    /// The lines around `wanted`. `built_at` is when the binary that names the file was built, if there is one.
    pub fn read(
        &self,
        path: &str,
        wanted: &BTreeSet<u32>,
        built_at: Option<SystemTime>,
    ) -> Option<SourceText> {
        let real = self.find(Path::new(path), built_at.is_some() || self.trusts_profile)?;
        let metadata = real.metadata().ok().filter(|metadata| metadata.len() <= MAX_SOURCE)?;
        let bytes = fs::read(real).ok()?;
        let is_near = |number: u32| {
            wanted.range(number.saturating_sub(CONTEXT)..=number.saturating_add(CONTEXT)).next().is_some()
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let lines = (1..).zip(text.lines()).filter(|&(number, _)| self.keeps_whole_files || is_near(number));
        Some(SourceText {
            lines: lines.map(|(number, line)| (number, line.trim_end().into())).collect(),
            is_newer: built_at
                .is_some_and(|built_at| metadata.modified().is_ok_and(|changed| changed > built_at)),
        })
    }
}
