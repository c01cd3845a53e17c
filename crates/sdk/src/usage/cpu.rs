//! CPU use between one call and the next.

use crate::Error;
use crate::sys::{self, PerProcess, parse_proc};
use nix::time::ClockId;
use nix::unistd::{SysconfVar, sysconf};
use procfs::process::Stat;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::time::Duration;

/// /proc/stat counts in hundredths of a second, so a shorter span says little.
const SHORTEST_NS: u64 = 100_000_000;
/// After this long the last reading of the machine says nothing about the present.
const STALE_NS: u64 = 10_000_000_000;

/// A thread's share of all CPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ThreadCpu {
    /// The thread's id.
    pub tid: u32,
    /// From 0 to 1.
    pub usage: f64,
}

/// The CPU time that had been used by some time.
#[derive(Clone, Copy)]
struct Reading {
    time: u64,
    used_ns: u64,
}

/// The clock ticks of all CPUs so far.
#[derive(Clone, Copy)]
struct SystemTicks {
    all: u64,
    busy: u64,
}

#[derive(Clone, Copy)]
struct SystemReading {
    time: u64,
    ticks: SystemTicks,
    usage: f64,
}

fn now() -> u64 {
    sys::now(ClockId::CLOCK_BOOTTIME)
}

fn share(before: Reading, after: Reading) -> f64 {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as f64;
    let elapsed_ns = after.time.saturating_sub(before.time).max(1) as f64;
    (after.used_ns.saturating_sub(before.used_ns) as f64 / (elapsed_ns * cpus)).min(1.0)
}

fn process_start() -> io::Result<u64> {
    Ok(parse_proc::<Stat>("/proc/self/stat")?.starttime * (1_000_000_000 / procfs::ticks_per_second()))
}

/// Only the first line is read. `procfs::KernelStats` parses each CPU's, and insists on lines that sandboxes leave out.
fn system_ticks() -> io::Result<SystemTicks> {
    let mut line = String::new();
    BufReader::new(File::open("/proc/stat")?).read_line(&mut line)?;
    let ticks: Vec<u64> = line.split_whitespace().skip(1).map_while(|word| word.parse().ok()).collect();
    let [user, nice, system, idle, iowait, irq, softirq, steal, ..] = ticks[..] else {
        return Err(io::Error::other("/proc/stat has no times of the CPUs"));
    };
    let busy = user + nice + system + irq + softirq + steal;
    Ok(SystemTicks { all: busy + idle + iowait, busy })
}

/// How busy the machine was since the last call. The first call, and one after 10 s, measures for 0.1 s.
/// Within 0.1 s of the last call, the answer is the same again.
pub fn system_cpu() -> Result<f64, Error> {
    static LAST: PerProcess<Option<SystemReading>> = PerProcess::new();
    let mut last = LAST.lock()?;
    let before = match *last {
        Some(last) if now() - last.time < SHORTEST_NS => return Ok(last.usage),
        Some(last) if now() - last.time < STALE_NS => last.ticks,
        _ => {
            let ticks = system_ticks()?;
            std::thread::sleep(Duration::from_nanos(SHORTEST_NS));
            ticks
        }
    };
    let ticks = system_ticks()?;
    let usage = (ticks.busy.saturating_sub(before.busy) as f64
        / ticks.all.saturating_sub(before.all).max(1) as f64)
        .min(1.0);
    *last = Some(SystemReading { time: now(), ticks, usage });
    Ok(usage)
}

/// The process's share since the last call, or at the first call since it started.
pub fn process_cpu() -> Result<f64, Error> {
    static LAST: PerProcess<Option<Reading>> = PerProcess::new();
    let mut last = LAST.lock()?;
    let reading = Reading { time: now(), used_ns: sys::now(ClockId::CLOCK_PROCESS_CPUTIME_ID) };
    let before = match last.replace(reading) {
        Some(before) => before,
        None => Reading { time: process_start()?, used_ns: 0 },
    };
    Ok(share(before, reading))
}

/// Each thread's share since the last call, or at the first call since the process started. They are in the
/// order of their ids.
pub fn thread_cpu() -> Result<Vec<ThreadCpu>, Error> {
    /// The time of the last call, and each thread's CPU time then.
    static LAST: PerProcess<Option<(u64, FxHashMap<u32, u64>)>> = PerProcess::new();
    let mut last = LAST.lock()?;
    let (then, known) = match last.take() {
        Some(last) => last,
        None => (process_start()?, FxHashMap::default()),
    };
    let used = |tid| Some((tid, Duration::from(sys::thread_clock(tid).now().ok()?).as_nanos() as u64));
    let (readings, time): (Vec<_>, _) = (sys::thread_ids()?.into_iter().filter_map(used).collect(), now());
    let usage = |&(tid, used_ns): &(u32, u64)| {
        // A clock that has gone back belongs to a new thread with an old id.
        let before = known.get(&tid).copied().filter(|&before| before <= used_ns).unwrap_or(0);
        ThreadCpu { tid, usage: share(Reading { time: then, used_ns: before }, Reading { time, used_ns }) }
    };
    let threads = readings.iter().map(usage).collect();
    *last = Some((time, readings.into_iter().collect()));
    Ok(threads)
}
