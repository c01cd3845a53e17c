//! What this machine allows this user, found out by trying on Calor's own processes.

use crate::engine::probe::features;
use calor_perf_event::{Attributes, Catalog, Code, Features, Modifiers, PerfEvent, Subject};
use calor_target::perf_access::{check_allowed, forms, may_see_everyone};
use calor_target::{PerfRefusal, proc};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::{Pid, geteuid};
use std::io;
use std::process::{Command, Stdio};

/// What this machine allows this user.
pub struct Survey {
    /// Whether there are perf events at all.
    pub perf_events: Result<(), PerfRefusal>,
    /// Whether the processor's cycles can be counted.
    pub counters: bool,
    /// Whether samples may be taken in the kernel.
    pub kernel_stacks: bool,
    /// Whether `/proc/kallsyms` shows addresses.
    pub kernel_names: bool,
    /// Whether other users' processes may be sampled.
    pub whole_system: bool,
    /// What newer kernels add.
    pub features: Features,
    /// Whether a child may be traced.
    pub ptrace: io::Result<()>,
    /// `kernel.yama.ptrace_scope`, where it binds this user.
    pub ptrace_scope: Option<i64>,
    /// The bytes for each CPU's buffers, where there is a limit.
    pub lockable: Option<u64>,
}

fn try_ptrace() -> io::Result<()> {
    let mut child = Command::new("/bin/sh").args(["-c", "read line"]).stdin(Stdio::piped()).spawn()?;
    let seized =
        nix::sys::ptrace::seize(Pid::from_raw(child.id() as i32), nix::sys::ptrace::Options::empty());
    child.kill().and_then(|()| child.wait())?;
    Ok(seized?)
}

/// A user has an allowance for each CPU, and what goes beyond it counts against `ulimit -l`.
fn lockable(cpus: u64) -> Option<u64> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    const IPC_LOCK: u64 = 1 << 14;
    let capabilities =
        proc::status_field(std::process::id(), "CapEff").and_then(|it| u64::from_str_radix(&it, 16).ok());
    let is_free = limit == RLIM_INFINITY
        || capabilities.is_some_and(|bits| bits & IPC_LOCK != 0)
        || proc::sysctl("perf_event_paranoid") == Some(-1);
    (!is_free).then(|| proc::sysctl("perf_event_mlock_kb").unwrap_or(0) as u64 * 1024 + limit / cpus.max(1))
}

fn can_count_cycles() -> bool {
    let selectors = Catalog::host().parse("cycles").unwrap_or_default().concat();
    selectors.iter().flat_map(|selector| &selector.variants).any(|variant| {
        let cpu = variant.cpus.as_ref().and_then(|cpus| cpus.first().copied());
        forms(variant.code, Modifiers::default()).any(|form| {
            PerfEvent::open(&Attributes::new(variant.code, form), Subject::Thread(0), cpu, None).is_ok()
        })
    })
}

impl Survey {
    /// Changes nothing.
    pub fn take() -> io::Result<Self> {
        let cpus = proc::online_cpus()?;
        let opens = |attributes| PerfEvent::open(&attributes, Subject::Thread(0), None, None).is_ok();
        let has_address = |line: String| !line.split(' ').next().unwrap_or("").trim_matches('0').is_empty();
        let symbols =
            std::fs::File::open("/proc/kallsyms").map(|file| io::BufRead::lines(io::BufReader::new(file)));
        Ok(Self {
            perf_events: check_allowed(),
            counters: can_count_cycles(),
            kernel_stacks: opens(Attributes::new(Code::CPU_CLOCK, Modifiers::default())),
            kernel_names: symbols.is_ok_and(|lines| lines.map_while(Result::ok).take(2000).any(has_address)),
            whole_system: may_see_everyone(&cpus),
            features: features(),
            ptrace: try_ptrace(),
            ptrace_scope: proc::sysctl("yama/ptrace_scope").filter(|_| !geteuid().is_root()),
            lockable: lockable(cpus.len() as u64),
        })
    }
}
