//! What a reader must know that only the end of a recording shows.

use crate::proc;

/// The note names this many processes.
const MAX_NAMED: usize = 3;
const MAX_SAMPLE_RATE: &str = "perf_event_max_sample_rate";

/// Says that these processes outlive the command. `waits_for_all` is whether the user has asked to wait for them.
pub(crate) fn survivors(pids: &[u32], waits_for_all: bool) -> Option<String> {
    let running = pids.iter().filter(|&&pid| proc::is_running(pid));
    let describe = |&pid: &u32| Some(format!("{} (pid {pid})", proc::Stat::of_process(pid)?.name));
    let names: Vec<_> = running.filter_map(describe).collect();
    let subject = match names.len() {
        0 => return None,
        1 => "1 process outlived the command, and its".into(),
        count => format!("{count} processes outlived the command, and their"),
    };
    let listed = names[..names.len().min(MAX_NAMED)].join(", ");
    let more = if names.len() > MAX_NAMED { " and others" } else { "" };
    let advice =
        if waits_for_all { "" } else { " `calor record --wait-all` records until the last has ended." };
    Some(format!("{subject} later work is not in the profile: {listed}{more}.{advice}"))
}

/// The kernel's limit on sampling rates. It lowers that, for everyone and for good, when the interrupts of hardware
/// counters take long, as they do when they copy a stack. The clock's timer does not count.
pub(crate) struct RateLimit(i64);

impl RateLimit {
    pub fn read() -> Option<Self> {
        proc::sysctl(MAX_SAMPLE_RATE).map(Self)
    }

    /// Says so if it is lower now.
    pub fn note(&self) -> Option<String> {
        let (Self(before), Self(now)) = (self, Self::read()?);
        (now < *before).then(|| {
            format!(
                "The counter's interrupts were slow, so the kernel has lowered the highest sampling rate for all users \
                 from {before} to {now} Hz. `sudo sysctl kernel.{MAX_SAMPLE_RATE}={before}` restores it. Sampling \
                 cpu-clock has no such effect."
            )
        })
    }
}
