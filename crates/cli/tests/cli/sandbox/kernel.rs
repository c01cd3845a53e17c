//! What this machine allows. The kernel is asked and never Calor, since a broken Calor must fail its tests and not
//! skip them. Each `lacks_` function says so when it returns true.

use super::{Sandbox, is_root, skipped_unless, text};
use std::process::Command;

/// Whether an ordinary user may sample its own process in `mode`, which is `user` or `kernel`.
fn may_sample(mode: &str) -> bool {
    let output = Sandbox::with("probe").output(&format!("./probe {mode}"));
    match output.status.code() {
        Some(0) => true,
        Some(1) => false,
        _ => panic!("the probe failed with {}: {}", output.status, text(&output.stderr)),
    }
}

pub fn may_sample_the_kernel() -> bool {
    may_sample("kernel")
}

pub fn lacks_perf_events() -> bool {
    skipped_unless(may_sample("user"), "perf events for ordinary users")
}

pub fn lacks_tracepoints() -> bool {
    // Where tracefs is not mounted, no one else is to see it mounted.
    let script = "id=/sys/kernel/tracing/events/sched/sched_switch/id
        test -r $id || unshare -m sh -c \"mount -t tracefs tracefs /sys/kernel/tracing && test -r $id\"";
    let has_them = is_root() && Command::new("sh").args(["-c", script]).output().unwrap().status.success();
    skipped_unless(has_them, "root, and tracepoints")
}

impl Sandbox {
    pub fn lacks_perf_events(&self) -> bool {
        lacks_perf_events()
    }

    /// True unless an ordinary user may sample user mode and not the kernel.
    pub fn lacks_user_only_sampling(&self) -> bool {
        skipped_unless(may_sample("user") && !may_sample_the_kernel(), "perf_event_paranoid=2")
    }

    pub fn lacks_tracepoints(&self) -> bool {
        lacks_tracepoints()
    }
}
