//! Samples some threads for a few seconds, and gives their call trees as text.

use crate::ledger::{Book, Ledger, Place, Recorder, SAMPLER, Settings};
use crate::profiler::Resource;
use crate::script::Scripts;
use crate::stack::{Name, Symbols};
use crate::sys::{self, Flag, NAMING_STACK, local};
use crate::timers::{self, Purpose, Timer};
use crate::{Error, quota};
use calor_profile::{CUT, printable};
use rustc_hash::FxHashMap;
use std::fmt::Write;
use std::time::Duration;

/// Any more are left out.
pub const MAX_THREADS: usize = 10;
const DAILY_QUOTA: usize = 20;

struct Watched {
    tid: u32,
    name: String,
    used_before: u64,
    used: u64,
    timer: Option<Timer>,
}

/// Samples the first ten of `tids`, `frequency` times for each second that they run, and blocks meanwhile.
/// A frequency outside 1 to 200 means 100. The duration must be 1 s or more, and is cut to 10 s.
pub fn sample_threads(tids: &[u32], frequency: u32, duration: Duration) -> Result<String, Error> {
    let _own = Flag::raise(&local().own);
    let (tids, alive) = (&tids[..tids.len().min(MAX_THREADS)], sys::thread_ids()?);
    if duration < Duration::from_secs(1) {
        return Err(Error::Invalid("the duration is under 1 s"));
    } else if !tids.iter().any(|tid| alive.contains(tid)) {
        return Err(Error::Invalid("none of the threads is this process's"));
    }
    let period_ns = 1_000_000_000 / u64::from(if (1..=200).contains(&frequency) { frequency } else { 100 });
    let signal = timers::claim_signal()?;
    let settings = Settings { period_ns: u64::MAX, ..Settings::new(Resource::Cpu) };
    SAMPLER
        .start(Recorder::new(settings, Book::default()).ok_or_else(Error::no_memory)?)
        .ok_or(Error::Busy)?;
    let threads = quota::spend("sampling", DAILY_QUOTA)
        .and_then(|()| watch(tids, signal, period_ns, duration.min(Duration::from_secs(10))));
    let ledger = SAMPLER.stop().and_then(|recorder| recorder.finish());
    let (threads, ledger) = (threads?, ledger.ok_or_else(Error::no_memory)?);
    Ok(stacker::maybe_grow(NAMING_STACK / 16, NAMING_STACK, || text(&ledger, &threads, period_ns)))
}

fn watch(tids: &[u32], signal: i32, period_ns: u64, duration: Duration) -> Result<Vec<Watched>, Error> {
    const STEP: Duration = Duration::from_millis(50);
    let mut threads: Vec<Watched> = Vec::new();
    for &tid in tids {
        if threads.iter().all(|known| known.tid != tid) {
            let name = sys::read_text(format!("/proc/self/task/{tid}/comm")).unwrap_or_default();
            let (name, used) = (name.trim_end_matches('\n').into(), sys::now(sys::thread_clock(tid)));
            threads.push(Watched { tid, name, used_before: used, used, timer: None });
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
    threads.iter_mut().for_each(|thread| thread.timer = None);
    Ok(threads)
}

fn text(ledger: &Ledger, threads: &[Watched], period_ns: u64) -> String {
    let (mut symbols, mut scripts) = (Symbols::in_host(), Scripts::of(ledger.pid));
    let mut labels = FxHashMap::default();
    let mut label = |place| match place {
        Place::InFile(file, address) => symbols.file(&ledger.files[file]).name(address).to_string(),
        Place::Anonymous(relative_pc) => scripts
            .at(relative_pc)
            .map_or_else(|| Name { relative_pc, ..Name::default() }.to_string(), |it| it.to_string()),
        Place::Cut | Place::Async => {
            let path = if place == Place::Cut { CUT } else { crate::ledger::ASYNC };
            Name { path: path.into(), ..Name::default() }.to_string()
        }
    };
    let mut text = String::new();
    for thread in threads {
        let mut counts = vec![0; ledger.nodes.len()];
        for row in ledger.rows.iter().filter(|row| ledger.threads[row.thread].0 == thread.tid) {
            counts[row.node] += row.total.amount / period_ns;
        }
        let mut callees: FxHashMap<Option<usize>, Vec<usize>> = FxHashMap::default();
        for (index, node) in ledger.nodes.iter().enumerate().rev() {
            if counts[index] > 0 {
                node.caller.inspect(|&caller| counts[caller] += counts[index]);
                callees.entry(node.caller).or_default().push(index);
            }
        }
        callees.values_mut().for_each(|list| list.sort_by_key(|&node| counts[node]));

        let mut pending = callees.remove(&None).unwrap_or_default();
        let (name, used_ms) = (printable(&thread.name), (thread.used - thread.used_before) / 1_000_000);
        let count: u64 = pending.iter().map(|&root| counts[root]).sum();
        writeln!(text, "Tid: {}, ThreadName: {name}, Cputime: {used_ms}ms, Count: {count}", thread.tid).ok();
        while let Some(index) = pending.pop() {
            let node = &ledger.nodes[index];
            let label = labels.entry(node.place).or_insert_with(|| label(node.place));
            writeln!(text, "{}{} #{:02} {label}", "  ".repeat(node.depth), counts[index], node.depth).ok();
            pending.extend(callees.remove(&Some(index)).into_iter().flatten());
        }
        text.push('\n');
    }
    text
}
