//! Tells a process's perf map from one that another process of the same id has left.
//!
//! Nothing removes `/tmp/perf-PID.map`, and nothing in it says whose it is. But a process cannot have written it
//! before it started.

use calor_profile::Run;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// `/proc` counts in these, on every architecture that Calor records on.
const TICK: Duration = Duration::from_millis(10);

/// When the processes of a recording ran.
#[derive(Clone, Debug, Default)]
pub struct Lifetimes {
    /// When the recording began, or `None` if only its end is known. A process that has gone, and whose start was
    /// never seen, must have written its map since then.
    recording_began: Option<SystemTime>,
    /// When a recording that is read later ended. A process that started after it is not the recorded one.
    recording_ended: Option<SystemTime>,
    /// The starts of the processes that were there when the recording began.
    starts: Arc<FxHashMap<u32, SystemTime>>,
}

impl Lifetimes {
    /// For a recording that begins now, of these processes and of new ones.
    pub fn from_now(pids: impl IntoIterator<Item = u32>) -> Self {
        let starts = pids.into_iter().filter_map(|pid| Some((pid, start_of(pid)?))).collect();
        Self { recording_began: Some(SystemTime::now()), recording_ended: None, starts: Arc::new(starts) }
    }

    /// For a recording that began at `time`, and has just ended.
    pub fn since(time: SystemTime) -> Self {
        Self { recording_began: Some(time), ..Self::default() }
    }

    /// For a file that was last written at `time`.
    pub fn until(time: Option<SystemTime>) -> Self {
        Self { recording_ended: time, ..Self::default() }
    }

    /// Whether the recorded process `pid` can be the author of a map that was `written` then. If the recording saw
    /// the process start, that was at least `forked_after` from its own beginning.
    pub(super) fn may_own(
        &self,
        pid: u32,
        written: SystemTime,
        forked_after: Option<Duration>,
        run: &Run,
    ) -> bool {
        // Files are stamped by a clock that lags, and on some file systems in whole seconds.
        let is_coarse = written.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|it| it.subsec_nanos() == 0);
        let is_since = |start| written + if is_coarse { 100 * TICK } else { 3 * TICK } >= start;
        let (running, ended) = (start_of(pid), self.recording_ended);
        match running {
            Some(start) if ended.is_none_or(|end| start <= end) => is_since(start),
            // The id has been given out again, and the map may be that of its new holder.
            Some(start) if is_since(start) => false,
            _ if ended.zip(boot_time()).is_some_and(|(end, boot)| end < boot && boot < written) => false,
            _ => {
                let began = self.recording_began.or_else(|| self.estimate_beginning(run));
                let forked = began.zip(forked_after).map(|(began, after)| began + after);
                forked.or(self.starts.get(&pid).copied()).or(began).is_some_and(is_since)
            }
        }
    }

    /// The earlier of two estimates: a file may have been copied since, and its clock need not count from the boot.
    fn estimate_beginning(&self, run: &Run) -> Option<SystemTime> {
        const MARGIN: Duration = Duration::from_secs(2);
        let by_file =
            self.recording_ended.and_then(|end| end.checked_sub(Duration::from_nanos(run.duration_ns)));
        let by_clock = boot_time().and_then(|boot| boot.checked_add(Duration::from_nanos(run.start_ns)));
        by_file.into_iter().chain(by_clock).min()?.checked_sub(MARGIN)
    }
}

fn boot_time() -> Option<SystemTime> {
    let uptime = std::fs::read_to_string("/proc/uptime").ok()?;
    SystemTime::now().checked_sub(Duration::try_from_secs_f64(uptime.split(' ').next()?.parse().ok()?).ok()?)
}

/// When a running process started.
fn start_of(pid: u32) -> Option<SystemTime> {
    const START_TIME: usize = 22;
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, which is the second field, may hold anything.
    let stat = String::from_utf8_lossy(&stat);
    let ticks: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(START_TIME - 3)?.parse().ok()?;
    boot_time()?.checked_add(Duration::from_millis(ticks * TICK.as_millis() as u64))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// No process has this id.
    const GONE: u32 = 1 << 23;
    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_map_is_no_older_than_its_process() {
        let (own, now, run) = (std::process::id(), SystemTime::now(), Run::default());
        let (start, live) = (start_of(own).unwrap(), Lifetimes::since(now - 60 * MINUTE));
        assert!(live.may_own(own, now, None, &run) && !live.may_own(own, start - 10 * TICK, None, &run));
        assert!(live.may_own(GONE, now - MINUTE, Some(58 * MINUTE), &run));
        assert!(!live.may_own(GONE, now - 3 * MINUTE, Some(58 * MINUTE), &run));
    }

    #[test]
    fn a_file_that_is_read_later_gets_no_map_from_before_it_or_of_a_later_process() {
        let (own, now) = (std::process::id(), SystemTime::now());
        let ended = start_of(own).unwrap() - 10 * TICK;
        let file = Lifetimes::until(Some(ended));
        let run = Run { start_ns: 1 << 60, duration_ns: MINUTE.as_nanos() as u64, ..Run::default() };
        assert!(file.may_own(GONE, ended - MINUTE / 2, None, &run));
        assert!(!file.may_own(GONE, ended - 2 * MINUTE, None, &run));
        assert!(!file.may_own(own, now, None, &run));
    }
}
