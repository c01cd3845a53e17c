//! The folder in which `calor symbols` gathers a profile's binaries, so that it can be read elsewhere.

use crate::{Elf, Locator, build_id_spellings};
use calor_profile::Module;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

/// Copies the file at a recorded path from the machine that was recorded, or says why not.
pub type FetchFile<'a> = &'a dyn Fn(&str, &Path) -> Result<(), String>;

/// A folder that mirrors the recorded paths.
pub struct BinaryCache<'a> {
    /// The folder itself. It is made when the first file is stored.
    pub folder: &'a Path,
    /// The user's unstripped builds and debug files, which are preferred to any other.
    pub local: Locator,
    /// `None` if this is the machine that was recorded.
    pub remote: Option<FetchFile<'a>>,
}

/// What the cache has of a module after [`BinaryCache::fill`].
#[derive(Debug)]
pub struct CacheEntry {
    /// Where the file with the code came from.
    pub code: Result<Origin, Absence>,
    /// The separate debug file that was copied too.
    pub debug_file: Option<PathBuf>,
}

/// Where a cached binary came from.
#[derive(Debug)]
pub enum Origin {
    /// This file among the local ones.
    Local(PathBuf),
    /// An earlier run.
    Cache,
    /// The other machine.
    Remote,
    /// Its recorded path on this machine.
    ThisMachine,
}

/// Why a binary is not in the cache.
#[derive(Debug, thiserror::Error)]
pub enum Absence {
    /// Nothing could show that a file is the recorded one.
    #[error("the profile has no build id to know it by")]
    NoBuildId,
    /// The other machine did not give the file.
    #[error("{0}")]
    FetchFailed(String),
    /// The other machine's file has changed since the recording.
    #[error("the file there is another build")]
    OtherBuild,
    /// No file here has its build id.
    #[error("no local file, nor the one at that path, has its build id")]
    NotFound,
}

/// The cache could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}", path.display())]
pub struct CacheError {
    path: PathBuf,
    source: io::Error,
}

impl CacheEntry {
    /// Whether the cache has anything that gives the module names.
    pub fn is_found(&self) -> bool {
        self.code.is_ok() || self.debug_file.is_some()
    }
}

impl fmt::Display for CacheEntry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.code {
            Ok(Origin::Local(path)) => write!(out, "from {}", path.display())?,
            Ok(Origin::Cache) => out.write_str("was there already")?,
            Ok(Origin::Remote) => out.write_str("from the other machine")?,
            Ok(Origin::ThisMachine) => out.write_str("from this machine")?,
            Err(_) if self.debug_file.is_some() => out.write_str("no code")?,
            Err(absence) => write!(out, "missing: {absence}")?,
        }
        match &self.debug_file {
            Some(path) => write!(out, "; debug file from {}", path.display()),
            None => Ok(()),
        }
    }
}

impl BinaryCache<'_> {
    /// Stores the best binary and debug file of `module` that can be found.
    pub fn fill(&self, module: &Module) -> Result<CacheEntry, CacheError> {
        let Some(id) = hex::decode(&module.build_id).ok().filter(|id| !id.is_empty()) else {
            return Ok(CacheEntry { code: Err(Absence::NoBuildId), debug_file: None });
        };
        let open = |path: &Path| {
            Elf::open(path).ok().filter(|elf| build_id_spellings(&id).any(|id| id == elf.build_id()))
        };
        let target = self.path_of(&module.path);
        let mut local: Vec<_> =
            self.local.indexed(&id).filter_map(|path| Some((path, open(path)?))).collect();
        local.sort_by_key(|(_, elf)| std::cmp::Reverse(elf.detail()));

        let cached = open(&target).map(|elf| elf.detail());
        let better = local.iter().find(|(_, elf)| elf.has_section(".text") && Some(elf.detail()) > cached);
        let code = if let Some(&(path, _)) = better {
            self.copy(path, &target)?;
            Ok(Origin::Local(path.clone()))
        } else if cached.is_some() {
            Ok(Origin::Cache)
        } else if let Some(fetch) = self.remote {
            self.store(&target, |draft| {
                Ok(match fetch(&module.path, draft) {
                    Err(cause) => Err(Absence::FetchFailed(cause)),
                    Ok(()) if open(draft).is_none() => Err(Absence::OtherBuild),
                    Ok(()) => Ok(()),
                })
            })?
            .map(|()| Origin::Remote)
        } else if open(Path::new(&module.path)).is_some() {
            self.copy(Path::new(&module.path), &target)?;
            Ok(Origin::ThisMachine)
        } else {
            Err(Absence::NotFound)
        };

        let mut entry = CacheEntry { code, debug_file: None };
        if let Some((path, elf)) = local.first()
            && Some(elf.detail()) > open(&target).map(|stored| stored.detail())
        {
            self.copy(path, &target.with_added_extension("debug"))?;
            entry.debug_file = Some(path.to_path_buf());
        }
        Ok(entry)
    }

    /// No recorded path leads out of the cache, on any system.
    fn path_of(&self, recorded: &str) -> PathBuf {
        let parts = recorded.split(['/', '\\']).filter(|part| !part.trim_matches('.').is_empty());
        self.folder.join(parts.map(|part| part.replace(':', "_")).collect::<PathBuf>())
    }

    fn copy(&self, from: &Path, target: &Path) -> Result<(), CacheError> {
        self.store(target, |draft| fs::copy(from, draft).map(|_| Ok(()))).map(drop)
    }

    /// Moves the file that `write` makes to `target`, unless it gives a reason not to.
    fn store(
        &self,
        target: &Path,
        write: impl FnOnce(&Path) -> io::Result<Result<(), Absence>>,
    ) -> Result<Result<(), Absence>, CacheError> {
        let store = || {
            fs::create_dir_all(self.folder)?;
            let drafts = tempfile::tempdir_in(self.folder)?;
            let draft = drafts.path().join("draft");
            let outcome = write(&draft)?;
            if outcome.is_ok() {
                fs::create_dir_all(target.parent().unwrap_or(self.folder))?;
                fs::rename(draft, target)?;
            }
            Ok(outcome)
        };
        store().map_err(|source| CacheError { path: target.into(), source })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_path_stays_inside_the_cache() {
        let cache = BinaryCache { folder: Path::new("cache"), local: Locator::default(), remote: None };
        assert_eq!(cache.path_of("/../../C:\\..\\lib/./x.so"), Path::new("cache/C_/lib/x.so"));
    }
}
