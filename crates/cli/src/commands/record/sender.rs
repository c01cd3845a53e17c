//! The thread of `record --push`.

use anyhow::Result;
use calor_fleet::PushWorker;
use std::path::Path;

pub(super) struct Sender(PushWorker);

impl Sender {
    pub fn new(url: &str, folder: &Path, retention: u16) -> Result<Self> {
        crate::commands::push::worker(url, folder, retention).map(Self)
    }

    /// To be called when a profile has been closed.
    pub fn bell(&self) -> impl Fn() + Send + use<> {
        let notifier = self.0.notifier();
        move || notifier.profile_closed()
    }

    pub fn start(&mut self) {
        self.0.start();
    }

    pub fn finish(self) {
        self.0.finish();
    }
}
