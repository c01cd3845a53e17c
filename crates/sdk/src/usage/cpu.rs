//! CPU use between one call and the next.

use super::unreadable;
use crate::Error;
use crate::sys::{self, PerProcess};
use nix::time::ClockId;
use nix::unistd::{SysconfVar, sysconf};
use rustc_hash::FxHashMap;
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

/// A time, and the CPU time that had been used by then.
type Reading = (u64, u64);

fn now() -> u64 {
    sys::now(ClockId::CLOCK_BOOTTIME)
}

fn share((then, used_then): Reading, (now, used_now): Reading) -> f64 {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as f64;
    (used_now.saturating_sub(used_then) as f64 / (now.saturating_sub(then).max(1) as f64 * cpus)).min(1.0)
}

/// When the process or the thread with this `stat` file started.
fn started(path: &str) -> Result<u64, Error> {
    let stat = sys::read_text(path)?;
    let ticks = stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(19)?.parse::<u64>().ok());
    let per_second = sysconf(SysconfVar::CLK_TCK)?.unwrap_or(100) as u64;
    Ok(ticks.ok_or_else(|| unreadable(path))? * (1_000_000_000 / per_second))
}

/// All ticks of the machine so far, and the busy ones.
fn system_ticks() -> Result<(u64, u64), Error> {
    let stat = sys::read_text("/proc/stat")?;
    let ticks: Vec<u64> = stat.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
    let [_, _, _, idle, waiting, _, _, _] = ticks[..] else { return Err(unreadable("/proc/stat")) };
    let all = ticks.iter().sum();
    Ok((all, all - idle - waiting))
}

/// How busy the machine was since the last call. The first call, and one after 10 s, measures for 0.1 s.
/// Within 0.1 s of the last call, the answer is the same again.
pub fn system_cpu() -> Result<f64, Error> {
    type Last = Option<(u64, (u64, u64), f64)>;
    static LAST: PerProcess<Last> = PerProcess::new();
    let mut last = LAST.lock()?;
    let before = match *last {
        Some((time, _, usage)) if now() - time < SHORTEST_NS => return Ok(usage),
        Some((time, ticks, _)) if now() - time < STALE_NS => ticks,
        _ => system_ticks().inspect(|_| std::thread::sleep(Duration::from_nanos(SHORTEST_NS)))?,
    };
    let after = system_ticks()?;
    let usage =
        (after.1.saturating_sub(before.1) as f64 / after.0.saturating_sub(before.0).max(1) as f64).min(1.0);
    *last = Some((now(), after, usage));
    Ok(usage)
}

/// The process's share since the last call, or at the first call since it started.
pub fn process_cpu() -> Result<f64, Error> {
    static LAST: PerProcess<Option<Reading>> = PerProcess::new();
    let mut last = LAST.lock()?;
    let reading = (now(), sys::now(ClockId::CLOCK_PROCESS_CPUTIME_ID));
    let before =
        last.replace(reading).map_or_else(|| started("/proc/self/stat").map(|time| (time, 0)), Ok)?;
    Ok(share(before, reading))
}

/// Each thread's share since the last call, or at the first call since the process started. They are in the
/// order of their ids.
pub fn thread_cpu() -> Result<Vec<ThreadCpu>, Error> {
    static LAST: PerProcess<Option<(u64, FxHashMap<u32, u64>)>> = PerProcess::new();
    let mut last = LAST.lock()?;
    let (then, known) =
        last.take().map_or_else(|| started("/proc/self/stat").map(|it| (it, <_>::default())), Ok)?;
    let used = |tid| Some((tid, Duration::from(sys::thread_clock(tid).now().ok()?).as_nanos() as u64));
    let (readings, now): (Vec<_>, _) = (sys::thread_ids()?.into_iter().filter_map(used).collect(), now());
    let usage = |&(tid, used): &(u32, u64)| {
        // A clock that has gone back belongs to a new thread with an old id.
        let before = known.get(&tid).copied().filter(|&before| before <= used).unwrap_or(0);
        ThreadCpu { tid, usage: share((then, before), (now, used)) }
    };
    let threads = readings.iter().map(usage).collect();
    *last = Some((now, readings.into_iter().collect()));
    Ok(threads)
}
