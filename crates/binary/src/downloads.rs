//! The folder of downloaded debug files, which Calor shares with gdb and elfutils.

use crate::Elf;
use calor_profile::Note;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};
use tempfile::NamedTempFile;

/// For how long a miss is remembered, unless the file `cache_miss_s` says otherwise. It is elfutils' default.
const MISS_SECONDS: u64 = 600;

/// Somewhere to get the debug files that this machine lacks. `calor-debuginfod` is one.
pub trait DebugFileSource {
    /// The path of the debug file of a build id, which is fetched if need be. What fails is added to `notes`.
    fn fetch(&mut self, build_id: &[u8], notes: &mut Vec<Note>) -> Option<PathBuf>;
}

/// The files that debuginfod servers have given, and the build ids that they lacked.
pub struct DownloadCache(PathBuf);

impl DownloadCache {
    /// `None` unless `DEBUGINFOD_URLS` is set, since elfutils does not look in the cache without it either.
    pub fn from_environment() -> Option<Self> {
        env::var("DEBUGINFOD_URLS").ok()?.split_whitespace().next()?;
        if let Some(chosen) = env::var_os("DEBUGINFOD_CACHE_PATH").filter(|folder| !folder.is_empty()) {
            return Some(Self(chosen.into()));
        }
        let legacy =
            env::home_dir().map(|home| home.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
        legacy.or_else(|| Some(crate::user_cache()?.join("debuginfod_client"))).map(Self)
    }

    fn folder(&self, build_id: &[u8]) -> PathBuf {
        self.0.join(hex::encode(build_id))
    }

    /// Where the debug file of a build id is, or would be.
    pub fn path(&self, build_id: &[u8]) -> PathBuf {
        self.folder(build_id).join("debuginfo")
    }

    /// Whether the debug file of a build id is there and whole.
    pub fn has(&self, build_id: &[u8]) -> bool {
        Elf::open(&self.path(build_id)).is_ok_and(|elf| elf.build_id() == build_id)
    }

    /// Whether no server had the file a short while ago. An empty file in its place says so.
    pub fn has_recent_miss(&self, build_id: &[u8]) -> bool {
        let chosen = fs::read_to_string(self.0.join("cache_miss_s")).ok();
        let seconds = chosen.and_then(|text| text.trim().parse().ok()).unwrap_or(MISS_SECONDS);
        let Ok(file) = self.path(build_id).metadata() else { return false };
        let age = file.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        file.len() == 0 && age < Duration::from_secs(seconds)
    }

    /// Notes that no server had the file.
    pub fn remember_miss(&self, build_id: &[u8]) -> io::Result<()> {
        self.keep(self.draft(build_id)?, build_id)
    }

    /// A new file, which is deleted unless it is given to [`keep`](Self::keep).
    pub fn draft(&self, build_id: &[u8]) -> io::Result<NamedTempFile> {
        fs::create_dir_all(self.folder(build_id))?;
        NamedTempFile::new_in(self.folder(build_id))
    }

    /// Makes a draft the debug file of a build id.
    pub fn keep(&self, draft: NamedTempFile, build_id: &[u8]) -> io::Result<()> {
        draft.persist(self.path(build_id)).map(drop).map_err(io::Error::from)
    }
}
