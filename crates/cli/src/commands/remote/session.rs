//! What `--control prepare` leaves on this machine for the orders that follow.

use super::outputs::RemoteOutputs;
use crate::files::{cannot_read, cannot_write};
use anyhow::{Context, Result};
use calor_remote::RemoteAddress;
use std::fs;
use std::path::PathBuf;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct RemoteSession {
    /// The remote profiler.
    pub program: String,
    pub folder: String,
    /// Its result, in that folder.
    pub file: Option<String>,
    #[serde(alias = "wish")]
    pub wanted: RemoteOutputs,
}

/// The file in the user's cache that holds one [`RemoteSession`].
pub struct SessionFile(PathBuf);

impl SessionFile {
    pub fn of(address: &RemoteAddress, verb: &str, name: &str) -> Result<Self> {
        let folder = calor_binary::user_cache().context("--control with --remote needs a home folder")?;
        let hash = twox_hash::XxHash3_64::oneshot(format!("{address} {verb} {name}").as_bytes());
        Ok(Self(folder.join(format!("calor/remote/{hash:016x}.json"))))
    }

    pub fn read(&self) -> Result<Option<RemoteSession>> {
        if !self.0.exists() {
            return Ok(None);
        }
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&self.0)?)?);
        read().map(Some).with_context(|| cannot_read(&self.0))
    }

    /// Returns the one that was there.
    pub fn replace(&self, session: &RemoteSession) -> Result<Option<RemoteSession>> {
        let earlier = self.read().unwrap_or(None);
        let write = || {
            fs::create_dir_all(crate::files::folder_of(&self.0))?;
            anyhow::Ok(fs::write(&self.0, serde_json::to_vec(session)?)?)
        };
        write().with_context(|| cannot_write(&self.0)).map(|()| earlier)
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_file(&self.0).with_context(|| cannot_write(&self.0))
    }
}
