//! Finds the logs that tell of a thread's generated code.

use super::freshness::Lifetimes;
use super::{CodeMap, Format, Log, perf_map_of};
use crate::RuntimeWarning;
use calor_profile::{Account, Run};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// Node runs scripts of its own for some tens of milliseconds before it loads the agent.
const AGENT_DELAY: Duration = Duration::from_secs(2);

/// Where the logs of this machine's runtimes are to be found, beside their perf maps and jitdumps.
#[derive(Clone, Debug, Default)]
pub struct JitLogs {
    /// Where Calor's agent in Node writes `PID-TID-TIME.log`. A log is removed once its thread has ended.
    pub agent: Option<PathBuf>,
    /// Where a runtime has been told to write `perf-PID.map`, in place of `/tmp`.
    pub perf_maps: Option<PathBuf>,
    /// What takes a sample's time to the monotonic clock. `None` if the two cannot be compared.
    pub to_monotonic: Option<i64>,
    /// What tells a process's perf map from that of another with the same id.
    lifetimes: Lifetimes,
}

impl JitLogs {
    /// For a recording that begins now, of these running processes and of new ones.
    pub fn live(pids: impl IntoIterator<Item = u32>, agent: Option<PathBuf>, to_monotonic: i64) -> Self {
        Self {
            agent,
            perf_maps: None,
            to_monotonic: Some(to_monotonic),
            lifetimes: Lifetimes::from_now(pids),
        }
    }

    /// For a recording that began at `time`, and has just ended.
    pub fn since(time: SystemTime) -> Self {
        Self { lifetimes: Lifetimes::since(time), ..Self::default() }
    }

    /// For a file of this machine's that was last written at `time`.
    pub fn of_file(time: Option<SystemTime>) -> Self {
        Self { lifetimes: Lifetimes::until(time), ..Self::default() }
    }
}

/// What a segment's records say about logs.
#[derive(Default)]
pub struct JitEvents {
    /// `None` if the processes ran on another machine.
    pub logs: Option<JitLogs>,
    /// The jitdumps that processes have mapped, which is how they announce them.
    pub dumps: Vec<(u32, PathBuf)>,
    /// The processes that have started.
    pub forked: Vec<u32>,
    /// The processes and threads that will have no more samples.
    pub ended: Vec<(u32, u32)>,
}

impl JitEvents {
    /// Notes that a process has mapped the file at `path`, if that is a jitdump.
    pub fn note_mapping(&mut self, pid: u32, path: &[u8]) {
        let path = String::from_utf8_lossy(path);
        if path.rsplit('/').next().is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump")) {
            self.dumps.push((pid, path.into_owned().into()));
        }
    }
}

/// A file that is opened when it is first needed.
struct LogFile {
    path: PathBuf,
    format: Format,
    log: Option<Log>,
}

impl LogFile {
    fn new(path: PathBuf, format: Format) -> Self {
        Self { path, format, log: None }
    }

    fn read_new(&mut self, has_times: bool, account: &mut Account, on_label: impl FnMut(&str)) {
        if self.log.is_none()
            && let Ok(log) = Log::open(&self.path, self.format)
        {
            self.log = Some(if has_times { log } else { log.without_times() });
        }
        let Some(log) = &mut self.log else { return };
        log.read_new(on_label);
        if log.is_damaged() {
            account.note(RuntimeWarning::DamagedLog(self.path.clone()));
        }
    }
}

/// The logs that a runtime writes by itself, for a whole process.
#[derive(Default)]
struct ProcessLogs {
    jitdump: Option<LogFile>,
    perf_map: Option<LogFile>,
}

impl ProcessLogs {
    /// The more trusted first.
    fn files(&mut self) -> impl Iterator<Item = &mut LogFile> {
        self.jitdump.iter_mut().chain(&mut self.perf_map)
    }
}

#[derive(Default)]
pub(super) struct Logs {
    locations: Option<JitLogs>,
    /// By process, thread and start.
    of_threads: BTreeMap<(u32, u32, u64), LogFile>,
    of_processes: FxHashMap<u32, ProcessLogs>,
    waited_for: FxHashSet<(u32, u32)>,
    /// The recording as of the latest segment.
    run: Run,
    /// For each process that has started during the recording, how long that had run at the least.
    forked_after: FxHashMap<u32, Duration>,
}

impl Logs {
    /// Returns the threads that have ended.
    pub fn accept(&mut self, events: JitEvents, run: &Run) -> Vec<(u32, u32)> {
        let earlier = Duration::from_nanos(std::mem::replace(&mut self.run, run.clone()).duration_ns);
        self.forked_after.extend(events.forked.into_iter().map(|pid| (pid, earlier)));
        self.locations = events.logs;
        for (pid, path) in events.dumps.into_iter().filter(|_| self.locations.is_some()) {
            let known = &mut self.of_processes.entry(pid).or_default().jitdump;
            if known.as_ref().is_none_or(|known| known.path != path) {
                *known = Some(LogFile::new(path, Format::JitDump));
            }
        }
        events.ended
    }

    /// Reads what is new about these threads. Each comes with whether it has been in V8's interpreter.
    pub fn read_new(
        &mut self,
        threads: &FxHashMap<(u32, u32), bool>,
        account: &mut Account,
        mut on_label: impl FnMut(&str),
    ) {
        let Some(JitLogs { agent, perf_maps, lifetimes, to_monotonic }) = self.locations.clone() else {
            return;
        };
        if let Some(folder) = agent {
            let new = threads.iter().filter(|&(&thread, &is_v8)| is_v8 && self.waited_for.insert(thread));
            let new = new.map(|(&thread, _)| thread).collect();
            self.wait_for(&folder, new);
        }
        let mut pids = FxHashSet::default();
        for &(pid, tid) in threads.keys() {
            let own = self.of_threads.range_mut((pid, tid, 0)..=(pid, tid, u64::MAX));
            let mut has_own = false;
            for (_, source) in own {
                source.read_new(to_monotonic.is_some(), account, &mut on_label);
                has_own = true;
            }
            if !has_own {
                pids.insert(pid);
            }
        }
        for pid in pids {
            let sources = self.of_processes.entry(pid).or_default();
            if sources.perf_map.is_none() {
                let forked_after = self.forked_after.get(&pid).copied();
                let is_own = |path: &PathBuf| {
                    modified_at(path)
                        .is_some_and(|written| lifetimes.may_own(pid, written, forked_after, &self.run))
                };
                let in_folder = perf_maps.as_ref().map(|folder| folder.join(format!("perf-{pid}.map")));
                let path = in_folder.filter(is_own).or_else(|| perf_map_of(pid).filter(is_own));
                sources.perf_map = path.map(|path| LogFile::new(path, Format::PerfMap));
            }
            for source in sources.files() {
                source.read_new(to_monotonic.is_some(), account, &mut on_label);
            }
        }
    }

    /// Lists the agent's logs, again and again while one of these threads may be about to write its own.
    fn wait_for(&mut self, folder: &Path, mut threads: Vec<(u32, u32)>) {
        let start = Instant::now();
        loop {
            self.list(folder);
            threads.retain(|&(pid, tid)| {
                let mut own = self.of_threads.range((pid, tid, 0)..=(pid, tid, u64::MAX));
                let is_written =
                    own.any(|(_, source)| source.path.metadata().is_ok_and(|file| file.len() > 0));
                !is_written && Path::new(&format!("/proc/{pid}/task/{tid}")).exists()
            });
            if threads.is_empty() || start.elapsed() > AGENT_DELAY {
                return;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn list(&mut self, folder: &Path) {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let key = || {
                let mut parts = path.file_name()?.to_str()?.strip_suffix(".log")?.split('-');
                Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
            };
            if let Some(key) = key() {
                self.of_threads.entry(key).or_insert_with(|| LogFile::new(path, Format::JitDump));
            }
        }
    }

    /// The maps of a thread at the time of a sample, the most trusted first.
    pub fn maps_at(&mut self, pid: u32, tid: u32, time: u64) -> Vec<&CodeMap> {
        let offset = self.locations.as_ref().and_then(|locations| locations.to_monotonic);
        // The time has been rounded down to a microsecond.
        let time = offset.map_or(u64::MAX, |offset| time.saturating_add_signed(offset).saturating_add(999));
        let own = self.of_threads.range_mut((pid, tid, 0)..=(pid, tid, u64::MAX));
        let own =
            own.reduce(|first, next| if next.0.2 <= time { next } else { first }).map(|(_, source)| source);
        let sources =
            own.into_iter().chain(self.of_processes.get_mut(&pid).into_iter().flat_map(ProcessLogs::files));
        let logs = sources.filter_map(|source| source.log.as_mut());
        logs.map(|log| {
            log.advance(time);
            log.map()
        })
        .collect()
    }

    pub fn forget(&mut self, ended: &[(u32, u32)]) {
        if let Some(folder) = self
            .locations
            .as_ref()
            .and_then(|locations| locations.agent.clone())
            .filter(|_| !ended.is_empty())
        {
            self.list(&folder);
        }
        for &(pid, tid) in ended {
            for (_, source) in self.of_threads.extract_if((pid, tid, 0)..=(pid, tid, u64::MAX), |_, _| true) {
                fs::remove_file(source.path).ok();
            }
            self.waited_for.remove(&(pid, tid));
            if pid == tid {
                self.of_processes.remove(&pid);
                self.forked_after.remove(&pid);
            }
        }
    }
}

fn modified_at(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}
