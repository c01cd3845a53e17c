//! Finds out what this kernel allows this user, by trying.

use crate::{Error, proc};
use calor_perf_event::{Attributes, Counter, Event, Features, Sampling, Source, Start};
use calor_unwind::Arch;
use std::io;

/// The best sampling that every CPU allows: cycles before the clock, and with the kernel before without.
pub(super) fn best(arch: Arch, frequency: u64, cpus: &[u32]) -> Result<(Sampling, Features), Error> {
    let mut last = io::Error::other("no CPU is online");
    for counter in [Counter::Cycles, Counter::CpuClock] {
        for kernel in [true, false] {
            let sampling =
                Sampling { counter, frequency, kernel, registers: arch.perf_mask(), stack_bytes: 8 };
            match features(sampling, cpus) {
                Ok(features) => return Ok((sampling, features)),
                Err(cause) => last = cause,
            }
        }
    }
    let cure = match proc::sysctl("perf_event_paranoid") {
        Some(level) if level > 2 => "`sysctl kernel.perf_event_paranoid=2` would allow them",
        Some(_) => {
            "a seccomp profile that permits perf_event_open (in Docker, --cap-add PERFMON) would allow them"
        }
        None => "a kernel with CONFIG_PERF_EVENTS would have them",
    };
    Err(Error::Refused { cause: last, cure: cure.into() })
}

fn features(sampling: Sampling, cpus: &[u32]) -> io::Result<Features> {
    let open = |source, features, cpu| {
        Event::open(&Attributes { source, features, start: Start::Later, wake_at_bytes: 0 }, 0, cpu).map(drop)
    };
    let oldest = Features { lost_count: false, build_ids: false };
    cpus.iter().try_for_each(|&cpu| open(Source::Samples(sampling), oldest, Some(cpu)))?;
    let has = |features| open(Source::Changes, features, cpus.first().copied()).is_ok();
    Ok(Features {
        lost_count: has(Features { lost_count: true, ..oldest }),
        build_ids: has(Features { build_ids: true, ..oldest }),
    })
}
