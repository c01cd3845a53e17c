//! Downloads from the debuginfod servers in `DEBUGINFOD_URLS`, which many distributions set for every user.

use calor_analysis::amount;
use calor_binary::{Debuginfod, Download};
use calor_profile::Unit;
use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

#[cfg(target_os = "linux")]
mod after_recording;

#[cfg(target_os = "linux")]
pub use after_recording::improve_recording;

/// The client that the environment asks for, if any, with its downloads shown on a terminal.
pub fn with_progress() -> Option<Debuginfod> {
    let mut line = ProgressLine::default();
    let client = Debuginfod::from_environment()?.observed_by(move |download| {
        line.show(download);
        ControlFlow::Continue(())
    });
    Some(client)
}

/// A line on the terminal that says how far a download has come.
#[derive(Default)]
struct ProgressLine {
    drawn_at: Option<Instant>,
}

impl ProgressLine {
    const INTERVAL: Duration = Duration::from_millis(100);

    fn show(&mut self, download: Download) {
        if download.is_over {
            self.clear();
        } else if io::stderr().is_terminal() && self.drawn_at.is_none_or(|at| at.elapsed() > Self::INTERVAL) {
            let received = amount(download.received, Unit::Bytes);
            let size =
                download.size.map(|size| format!(" of {}", amount(size, Unit::Bytes))).unwrap_or_default();
            write!(io::stderr(), "\r{:60}\r", format!("calor: downloading a debug file, {received}{size}"))
                .ok();
            self.drawn_at = Some(Instant::now());
        }
    }

    fn clear(&mut self) {
        if self.drawn_at.take().is_some() {
            write!(io::stderr(), "\r{:60}\r", "").ok();
        }
    }
}
