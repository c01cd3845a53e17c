//! Listeners that write what a program knows about its own memory: on request, or when memory runs short.
//!
//! While there is a listener, a thread answers `calor memdump` on an abstract socket and looks at the
//! memory once a second.

mod client;
mod server;

pub use client::{Dump, request};

use crate::Error;
use crate::sys::PerProcess;
use std::ffi::CStr;
use std::fs::File;
use std::sync::Arc;

/// The start of a socket's name. The process's id and a number of its own follow.
const SOCKET: &str = "calor-memdump";
/// The most bytes in a listener's name, and in the argument of a request.
pub const MAX_TEXT: usize = 4096;

/// A request is a byte with the action, a listener's name or nothing, a zero, the argument and a zero. The
/// answer is a series of parts: one of these bytes, two 64-bit lengths, a listener's name and what it wrote.
mod part {
    pub const END: u8 = 0;
    pub const WRITTEN: u8 = 1;
    pub const FAILED: u8 = 2;
    pub const REFUSED: u8 = 3;
}

/// What a listener is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing costly: it may write what it has at hand.
    Nothing = 0,
    /// To free what it can.
    Collect = 1,
    /// To write a snapshot.
    Snapshot = 2,
}

type Listener = Arc<dyn Fn(&File, Action, &CStr) -> bool + Send + Sync>;

#[derive(Default)]
struct Registry {
    listeners: Vec<(String, Listener)>,
    /// Dropping it ends the thread.
    server: Option<server::Handle>,
}

static REGISTRY: PerProcess<Registry> = PerProcess::new();

/// Adds a listener. It gets a file to write to, the action, and an argument: that of `calor memdump --arg`,
/// or what is running short. It returns whether it has done its job.
pub fn register(
    name: &str,
    listener: impl Fn(&File, Action, &CStr) -> bool + Send + Sync + 'static,
) -> Result<(), Error> {
    if name.is_empty() || name.len() > MAX_TEXT {
        return Err(Error::Invalid("a listener's name has 1 to 4096 bytes"));
    }
    // A thread is started without the lock, because that may wait for the loader's.
    let mut spare = None;
    loop {
        let mut registry = REGISTRY.lock()?;
        if registry.listeners.iter().any(|(known, _)| known == name) {
            return Err(Error::Invalid("there is a listener of this name"));
        }
        registry.server = registry.server.take().or(spare);
        if registry.server.is_some() {
            registry.listeners.push((name.into(), Arc::new(listener)));
            return Ok(());
        }
        drop(registry);
        spare = Some(server::start()?);
    }
}

/// Removes a listener. A call of it that has begun may still be running.
pub fn unregister(name: &str) -> Result<(), Error> {
    let mut registry = REGISTRY.lock()?;
    let position = registry.listeners.iter().position(|(known, _)| known == name);
    let removed =
        registry.listeners.remove(position.ok_or(Error::Invalid("there is no listener of this name"))?);
    if registry.listeners.is_empty() {
        registry.server = None;
    }
    drop((registry, removed));
    Ok(())
}

/// Each listener, as long as it is still registered when its turn comes.
fn listeners() -> impl Iterator<Item = (String, Listener)> {
    let all = || REGISTRY.lock().map(|registry| registry.listeners.clone()).unwrap_or_default();
    all().into_iter().filter(move |(_, listener)| all().iter().any(|(_, known)| Arc::ptr_eq(known, listener)))
}
