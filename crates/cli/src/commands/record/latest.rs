//! The latest profiles of a folder, which the summary and the last page show together.
//!
//! The last profile alone would not do, since it can be a few milliseconds long.

use anyhow::Result;
use calor_load::Query;
use calor_profile::{Detail, Profile};
use std::collections::VecDeque;
use std::path::{Path, PathBuf};

/// These limits keep the end of a recording quick, however long it has run.
const MAX_PROFILES: usize = 100;
const MAX_BYTES: u64 = 8 << 20;
/// This many are read whatever their size, so that one of them is a whole interval.
const MIN_PROFILES: usize = 2;

#[derive(Default)]
pub struct LatestProfiles {
    paths: VecDeque<PathBuf>,
}

impl LatestProfiles {
    pub fn add(&mut self, path: &Path) {
        if self.paths.len() == MAX_PROFILES {
            self.paths.pop_front();
        }
        self.paths.push_back(path.into());
    }

    /// Their sum, and how many they are. `None` if the folder has none of them any more.
    pub fn merge(&self, detail: Detail) -> Result<Option<(Profile, u64)>> {
        let (mut paths, mut bytes) = (Vec::new(), 0);
        for path in self.paths.iter().rev() {
            // The folder's limit may have had it deleted.
            let Ok(file) = path.metadata() else { break };
            bytes += file.len();
            if bytes > MAX_BYTES && paths.len() >= MIN_PROFILES {
                break;
            }
            paths.push(path.as_path());
        }
        if paths.is_empty() {
            return Ok(None);
        }
        paths.reverse();
        let loaded = calor_load::load(&paths, &Query::default(), detail)?;
        Ok(Some((loaded.profile, paths.len() as u64)))
    }
}
