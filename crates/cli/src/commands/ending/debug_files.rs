//! Fetches the debug files that a new profile needs, once it is saved and its summary has been shown.

use crate::commands::debuginfod::DownloadBar;
use crate::console::Console;
use crate::files;
use anyhow::Result;
use calor_binary::Locator;
use calor_debuginfod::{Debuginfod, modules_worth_fetching};
use calor_formats::Detail;
use calor_remote::Interrupts;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A download that is cancelled has this long to remove its partial file.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(300);

/// What cuts a download short.
#[derive(Clone, Copy)]
pub enum Cancel<'a> {
    /// Ctrl-C, once the recording is over.
    ByInterrupt,
    /// While it goes on, the signals are the recorder's. This says when that has ended, and must not be kept waiting.
    When(&'a dyn Fn() -> bool),
}

/// The downloads of one recording.
#[derive(Default)]
pub(super) struct DebugFiles {
    /// Knows the files that have come. The recorder opened their modules without them, so its later profiles
    /// need them too.
    received: Locator,
    /// The build ids that have been asked for. A server that fails holds up one profile of a series, and not each.
    asked: HashSet<Vec<u8>>,
    /// Whether the latest download was cut short by the end of the recording.
    pub was_skipped: bool,
    /// Whether the user has cut one short, and so wants no more.
    is_interrupted: bool,
}

impl DebugFiles {
    /// A locator with the files that have come so far, if any have.
    pub fn received(&self) -> Option<Locator> {
        self.received.has_build_ids().then(|| self.received.clone())
    }

    /// Asks for the debug files of the modules that matter in the profile at `path`. True if one has come.
    pub fn fetch(&mut self, path: &Path, console: &Console, cancel: Cancel<'_>) -> Result<bool> {
        self.was_skipped = false;
        let Some(client) = Debuginfod::from_environment() else { return Ok(false) };
        let profile = files::read_with(path, &Locator::default(), Detail::Totals)?;
        let (mut names, mut missing) = (Vec::new(), Vec::new());
        for module in modules_worth_fetching(&profile) {
            let Ok(build_id) = hex::decode(&module.build_id) else { continue };
            // What the cache had was used while recording.
            if !client.remembers(&build_id) && !self.asked.contains(&build_id) {
                names.push(module.name());
                missing.push(build_id);
            }
        }
        if !missing.is_empty() && !self.is_interrupted {
            let question = format!("asking DEBUGINFOD_URLS for the debug files of {}.", names.join(", "));
            match cancel {
                Cancel::ByInterrupt => {
                    let interrupts = Interrupts::catch()?;
                    console.say(&format!("{question} Ctrl-C skips that."));
                    self.is_interrupted = !self.download(client, &missing, console, &|| interrupts.take())?;
                    if self.is_interrupted {
                        console.say("skipped; `calor symbolize` fetches the debug files later");
                    }
                }
                Cancel::When(is_cancelled) => {
                    console.say(&question);
                    self.was_skipped = !self.download(client, &missing, console, is_cancelled)?;
                }
            }
        }
        Ok(missing.iter().any(|build_id| self.received.indexed(build_id).next().is_some()))
    }

    /// False if it was cancelled.
    fn download(
        &mut self,
        client: Debuginfod,
        build_ids: &[Vec<u8>],
        console: &Console,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let stop = Arc::new(AtomicBool::new(false));
        let (mut bar, must_stop) = (DownloadBar::default(), stop.clone());
        let mut client = client.observed_by(move |download| {
            if must_stop.load(Ordering::Relaxed) {
                bar.clear();
                return ControlFlow::Break(());
            }
            bar.show(download);
            ControlFlow::Continue(())
        });
        // A request cannot be interrupted, so it gets a thread that can be left behind.
        let (sender, results) = mpsc::channel();
        let (mut locator, to_fetch) = (self.received.clone(), build_ids.to_vec());
        std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
            let mut notes = Vec::new();
            for build_id in to_fetch {
                client.fetch_into(&mut locator, &build_id, &mut notes);
            }
            sender.send((locator, notes)).ok();
        })?;
        let (locator, notes) = loop {
            if is_cancelled() {
                stop.store(true, Ordering::Relaxed);
                results.recv_timeout(CANCEL_TIMEOUT).ok();
                return Ok(false);
            }
            match results.recv_timeout(POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                result => break result?,
            }
        };
        for note in &notes {
            console.say(note);
        }
        if notes.is_empty() && build_ids.iter().all(|build_id| locator.indexed(build_id).next().is_none()) {
            console.say("the servers have none of them");
        }
        self.received = locator;
        self.asked.extend(build_ids.iter().cloned());
        Ok(true)
    }
}
