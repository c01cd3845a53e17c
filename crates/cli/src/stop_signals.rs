//! The signals that ask `calor compare` or `calor record --inspect` to stop.
//!
//! Neither can use the recorder's supervisor, which owns one command, passes signals on to it, and needs Linux.

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

/// `timeout` signals a process and then its group, and a closed terminal sends two hang-ups. Signals this close
/// are one request.
const SAME_REQUEST: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Notes the signals, which then no longer end Calor.
#[derive(Clone)]
pub struct StopSignals(Arc<AtomicUsize>);

impl StopSignals {
    /// Leaves alone those that Calor was started with ignored, as SIGHUP is under nohup.
    #[cfg(target_os = "linux")]
    pub fn watch() -> io::Result<Self> {
        use nix::sys::signal::Signal;
        let signals = Self(Arc::default());
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
            if !calor_target::was_ignored_at_start(signal) {
                signals.note(signal as i32)?;
            }
        }
        Ok(signals)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn watch() -> io::Result<Self> {
        Ok(Self(Arc::default()))
    }

    /// Also SIGINT and SIGTERM in any case, since a script starts its background jobs with SIGINT ignored. A second
    /// request by one of the two ends Calor, which may be waiting for a peer that never answers.
    pub fn watch_until_repeated() -> io::Result<Self> {
        let (signals, has_asked) = (Self::watch()?, Arc::new(AtomicBool::new(false)));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 128 + signal, has_asked.clone())?;
            signals.note(signal)?;
        }
        let watched = signals.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            while watched.received().is_none() {
                std::thread::sleep(POLL_INTERVAL);
            }
            std::thread::sleep(SAME_REQUEST);
            has_asked.store(true, Ordering::Relaxed);
        })?;
        Ok(signals)
    }

    /// The number of the latest signal, if one has come.
    pub fn received(&self) -> Option<u8> {
        Some(self.0.load(Ordering::Relaxed) as u8).filter(|&number| number != 0)
    }

    fn note(&self, signal: i32) -> io::Result<()> {
        flag::register_usize(signal, self.0.clone(), signal as usize).map(drop)
    }
}
