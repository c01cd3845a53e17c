//! Downloads from the debuginfod servers in `DEBUGINFOD_URLS`, which many distributions set for every user.

use calor_analysis::amount;
use calor_binary::DebugFileSource;
use calor_debuginfod::{Debuginfod, Download};
use calor_profile::Unit;
use indicatif::{ProgressBar, ProgressFinish};
use std::ops::ControlFlow;

/// The client that the environment asks for, if any, with its downloads shown on a terminal.
pub fn with_progress() -> Option<Box<dyn DebugFileSource + Send>> {
    let mut bar = DownloadBar::default();
    let client = Debuginfod::from_environment()?.observed_by(move |download| {
        bar.show(download);
        ControlFlow::Continue(())
    });
    Some(Box::new(client))
}

/// Shows how far a download has come, if standard error is a terminal.
#[derive(Default)]
pub struct DownloadBar(Option<ProgressBar>);

impl DownloadBar {
    pub fn show(&mut self, download: Download) {
        if download.is_over {
            return self.clear();
        }
        let bar =
            self.0.get_or_insert_with(|| ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear));
        let received = amount(download.received, Unit::Bytes);
        let size = download.size.map(|size| format!(" of {}", amount(size, Unit::Bytes))).unwrap_or_default();
        bar.set_message(format!("downloading a debug file, {received}{size}"));
        bar.tick();
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }
}
