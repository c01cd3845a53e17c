//! Samples some threads for a few seconds, and gives their call trees as text.

use crate::Error;
use crate::recorder::{LoggedFrame, Recorder, SAMPLER, SampleLog, Settings};
use crate::script::Scripts;
use crate::setting::Resource;
use crate::stack::{Name, Symbols};
use crate::sys::{self, Flag, local};
use crate::timers::{self, Purpose, Timer};
use calor_profile::{Synthetic, printable};
use rustc_hash::FxHashMap;
use std::fmt::Write;
use std::time::Duration;

/// The most threads that one call samples.
pub const MAX_THREADS: usize = 10;

struct SampledThread {
    tid: u32,
    name: String,
    used_before: u64,
    used: u64,
    timer: Option<Timer>,
}

/// Samples the first ten of `tids`, `frequency` times for each second that they run, and blocks meanwhile.
/// A frequency outside 1 to 200 means 100. The duration must be 1 s or more, and is cut to 10 s.
pub fn sample_threads(tids: &[u32], frequency: u32, duration: Duration) -> Result<String, Error> {
    sample_threads_if(tids, frequency, duration, || Ok(()))
}

/// The same, if `check` allows it. That is called only when nothing else stands in the way.
#[doc(hidden)]
pub fn sample_threads_if<E: From<Error>>(
    tids: &[u32],
    frequency: u32,
    duration: Duration,
    check: impl FnOnce() -> Result<(), E>,
) -> Result<String, E> {
    let _in_library = Flag::raise(&local().is_in_library);
    let tids = &tids[..tids.len().min(MAX_THREADS)];
    let period_ns = 1_000_000_000 / u64::from(if (1..=200).contains(&frequency) { frequency } else { 100 });
    let signal = start(tids, duration)?;
    let threads =
        check().and_then(|()| Ok(watch(tids, signal, period_ns, duration.min(Duration::from_secs(10)))?));
    let recorder = SAMPLER.stop();
    let (threads, recorder) = (threads?, recorder.ok_or_else(Error::no_memory)?);
    Ok(sys::with_naming_stack(|| text(&recorder.log, &threads, period_ns)))
}

/// Checks the arguments, starts the recorder, and returns the signal that timers are to send.
fn start(tids: &[u32], duration: Duration) -> Result<i32, Error> {
    let alive = sys::thread_ids()?;
    if duration < Duration::from_secs(1) {
        return Err(Error::Invalid("the duration is under 1 s"));
    } else if !tids.iter().any(|tid| alive.contains(tid)) {
        return Err(Error::Invalid("none of the threads is this process's"));
    }
    let signal = timers::claim_signal()?;
    let settings = Settings { period_ns: Some(u64::MAX), ..Settings::new(Resource::Cpu) };
    if SAMPLER.start(Recorder::new(settings).ok_or_else(Error::no_memory)?) {
        Ok(signal)
    } else {
        Err(Error::Busy)
    }
}

fn watch(tids: &[u32], signal: i32, period_ns: u64, duration: Duration) -> Result<Vec<SampledThread>, Error> {
    const STEP: Duration = Duration::from_millis(50);
    let mut threads: Vec<SampledThread> = Vec::new();
    for &tid in tids {
        if threads.iter().all(|known| known.tid != tid) {
            let name = sys::read_text(format!("/proc/self/task/{tid}/comm")).unwrap_or_default();
            let (name, used) = (name.trim_end_matches('\n').into(), sys::now(sys::thread_clock(tid)));
            threads.push(SampledThread { tid, name, used_before: used, used, timer: None });
        }
    }
    let start = std::time::Instant::now();
    loop {
        // A thread may end at any time, and one that has just been started still blocks all signals.
        for thread in &mut threads {
            thread.used = thread.used.max(sys::now(sys::thread_clock(thread.tid)));
            if thread.timer.is_none() && timers::takes_signal(thread.tid, signal) {
                match Timer::start(thread.tid, signal, period_ns, Purpose::Sampler) {
                    Err(nix::Error::EINVAL | nix::Error::ESRCH) => {}
                    Err(nix::Error::ENOSYS | nix::Error::EPERM) => return Err(Error::Unsupported),
                    started => thread.timer = Some(started?),
                }
            }
        }
        let Some(left) = duration.checked_sub(start.elapsed()) else { break };
        std::thread::sleep(left.min(STEP));
    }
    for thread in &mut threads {
        thread.timer = None;
    }
    Ok(threads)
}

fn text(log: &SampleLog, threads: &[SampledThread], period_ns: u64) -> String {
    let (mut symbols, mut scripts, files) = (Symbols::new(), Scripts::of(log.pid), log.files());
    let mut labels = FxHashMap::default();
    let synthetic = |kind: Synthetic| Name { path: kind.label().into(), ..Name::default() }.to_string();
    let mut label = |frame| match frame {
        LoggedFrame::InFile { file, address } => symbols.file(&files[file]).name(address).to_string(),
        LoggedFrame::Anonymous(relative_pc) => match scripts.at(relative_pc) {
            Some(script) => script.to_string(),
            None => Name { relative_pc, ..Name::default() }.to_string(),
        },
        LoggedFrame::Cut => synthetic(Synthetic::Cut),
        LoggedFrame::Async => synthetic(Synthetic::Async),
    };
    let mut text = String::new();
    for thread in threads {
        let mut counts = vec![0; log.nodes.len()];
        for row in log.rows.iter().filter(|row| log.threads[row.thread].tid == thread.tid) {
            counts[row.node] += row.total.weight / period_ns;
        }
        let mut callees: FxHashMap<Option<usize>, Vec<usize>> = FxHashMap::default();
        for (index, node) in log.nodes.iter().enumerate().rev() {
            if counts[index] > 0 {
                if let Some(caller) = node.caller {
                    counts[caller] += counts[index];
                }
                callees.entry(node.caller).or_default().push(index);
            }
        }
        for list in callees.values_mut() {
            list.sort_by_key(|&node| counts[node]);
        }

        let mut pending = callees.remove(&None).unwrap_or_default();
        let (name, used_ms) = (printable(&thread.name), (thread.used - thread.used_before) / 1_000_000);
        let count: u64 = pending.iter().map(|&root| counts[root]).sum();
        writeln!(text, "Tid: {}, ThreadName: {name}, Cputime: {used_ms}ms, Count: {count}", thread.tid).ok();
        while let Some(index) = pending.pop() {
            let node = &log.nodes[index];
            let label = labels.entry(node.frame).or_insert_with(|| label(node.frame));
            writeln!(text, "{}{} #{:02} {label}", "  ".repeat(node.depth), counts[index], node.depth).ok();
            pending.extend(callees.remove(&Some(index)).into_iter().flatten());
        }
        text.push('\n');
    }
    text
}
