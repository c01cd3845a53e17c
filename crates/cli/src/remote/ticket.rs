//! What `--control prepare` leaves on this machine for the orders that follow.

use super::Wish;
use crate::files::{cannot_read, cannot_write};
use anyhow::{Context, Result};
use calor_remote::Address;
use std::fs;
use std::path::PathBuf;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Ticket {
    /// The far profiler.
    pub program: String,
    pub folder: String,
    /// Its result, in that folder.
    pub file: Option<String>,
    pub wish: Wish,
}

/// The place of one far recorder's ticket.
pub struct Tickets(PathBuf);

impl Tickets {
    pub fn of(address: &Address, verb: &str, name: &str) -> Result<Self> {
        let folder = calor_binary::user_cache().context("--control with --remote needs a home folder")?;
        let hash = twox_hash::XxHash3_64::oneshot(format!("{address} {verb} {name}").as_bytes());
        Ok(Self(folder.join(format!("calor/remote/{hash:016x}.json"))))
    }

    pub fn read(&self) -> Result<Option<Ticket>> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&self.0)?)?);
        self.0.exists().then(read).transpose().with_context(|| cannot_read(&self.0))
    }

    /// Returns the one that was there.
    pub fn replace(&self, ticket: &Ticket) -> Result<Option<Ticket>> {
        let earlier = self.read().unwrap_or(None);
        let write = || {
            fs::create_dir_all(crate::files::folder_of(&self.0))?;
            anyhow::Ok(fs::write(&self.0, serde_json::to_vec(ticket)?)?)
        };
        write().with_context(|| cannot_write(&self.0)).map(|()| earlier)
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_file(&self.0).with_context(|| cannot_write(&self.0))
    }
}
