//! The checks about recording.

use super::Check;
use anyhow::Result;
use calor_analysis::amount;
use calor_binary::{Elf, Locator};
use calor_perf_event::{Catalog, Class};
use calor_profile::Unit;
use calor_record::Survey;
use calor_target::{PerfRefusal, RefusalReason};
use std::path::Path;

/// The largest buffer of samples, and the small ones beside it.
const WANTED_KB: u64 = 9216;

/// A check that has one meaning if it `is_good`, and another if not.
fn choose(topic: &'static str, is_good: bool, [good, bad]: [&str; 2], remedy: Option<&str>) -> Check {
    if is_good { Check::yes(topic, good) } else { Check::no(topic, bad, remedy) }
}

pub(super) fn checks() -> Result<Vec<Check>> {
    let survey = Survey::take()?;
    let mut checks = match &survey.perf_events {
        Ok(()) => perf_events(&survey),
        Err(PerfRefusal { cause, reason }) => {
            let command = match reason {
                RefusalReason::Paranoid => Some("sudo sysctl kernel.perf_event_paranoid=2"),
                RefusalReason::Seccomp => Some("docker run --cap-add PERFMON ..."),
                RefusalReason::NotBuilt => None,
            };
            vec![Check::no(
                "perf events",
                format!("{cause}: record falls back on ptrace, and stat cannot count; {reason}"),
                command,
            )]
        }
    };
    let allow_ptrace = Some("sudo sysctl kernel.yama.ptrace_scope=0");
    checks.push(match (survey.ptrace, survey.ptrace_scope) {
        (Ok(()), None | Some(0)) => {
            Check::yes("ptrace", "--engine ptrace works, and deep stacks are whole on attach")
        }
        (Ok(()), _) => Check::no(
            "ptrace",
            "only for commands that Calor starts; with -p, stacks over 64 KB are cut",
            allow_ptrace,
        ),
        (Err(cause), Some(2)) => Check::no("ptrace", cause.to_string(), allow_ptrace),
        (Err(cause), Some(3)) => {
            Check::no("ptrace", format!("{cause}: kernel.yama.ptrace_scope is 3 until a reboot"), None)
        }
        (Err(cause), _) => {
            Check::no("ptrace", cause.to_string(), Some("docker run --cap-add SYS_PTRACE ..."))
        }
    });
    checks.extend(debug_symbols());
    Ok(checks)
}

fn perf_events(survey: &Survey) -> Vec<Check> {
    let paranoid = |level| format!("sudo sysctl kernel.perf_event_paranoid={level}");
    let names_remedy = format!("{} kernel.kptr_restrict=0", paranoid(1));
    let tracepoints = Catalog::host().names(Class::Tracepoint).is_ok_and(|names| !names.is_empty());
    let mount = "sudo sh -c 'mount -t tracefs tracefs /sys/kernel/tracing; mount -o remount,mode=755 /sys/kernel/tracing; chmod -R a+rX /sys/kernel/tracing/events'";
    vec![
        Check::yes("perf events", "record and stat work on this user's processes"),
        choose(
            "counters",
            survey.counters,
            [
                "cycles and other hardware events",
                "the processor or the hypervisor offers none, so the CPU clock is sampled",
            ],
            None,
        ),
        choose(
            "kernel stacks",
            survey.kernel_stacks,
            ["time in the kernel has its frames", "time in the kernel has no frames of its own"],
            Some(&paranoid(1)),
        ),
        choose(
            "kernel names",
            survey.kernel_names,
            ["from /proc/kallsyms", "/proc/kallsyms hides its addresses"],
            Some(&names_remedy),
        ),
        choose(
            "whole system",
            survey.whole_system,
            ["-a and -G work", "-a and -G are refused"],
            Some(&paranoid(0)),
        ),
        choose(
            "tracepoints",
            tracepoints,
            ["`calor list tp` shows them", "tracefs is not mounted, or not for this user"],
            Some(mount),
        ),
        choose(
            "build ids",
            survey.features.build_ids,
            ["the kernel says which build was mapped", "before Linux 5.12, files are told apart by inode"],
            None,
        ),
        choose(
            "lost counts",
            survey.features.lost_count,
            [
                "the kernel counts each lost sample",
                "before Linux 6.0, samples lost at the very end go uncounted",
            ],
            None,
        ),
        match survey.lockable {
            None => Check::yes("locked memory", "no limit on the buffers"),
            Some(bytes) if bytes >= WANTED_KB << 10 => {
                Check::yes("locked memory", format!("{} for each CPU", amount(bytes, Unit::Bytes)))
            }
            Some(bytes) => Check::no(
                "locked memory",
                format!(
                    "{} for each CPU, so buffers are smaller and samples are lost sooner",
                    amount(bytes, Unit::Bytes)
                ),
                Some(&format!("sudo sysctl kernel.perf_event_mlock_kb={WANTED_KB}")),
            ),
        },
    ]
}

/// Nearly every program spends time in the C library, so that stands for the system's others.
fn debug_symbols() -> Option<Check> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let path = Path::new(
        maps.split_whitespace().find(|word| word.contains("/libc.so") || word.contains("/ld-musl"))?,
    );
    let has_lines = Locator::default().complete(Elf::open(path).ok()?, path, Path::new("/")).has_dwarf();
    let installers = [
        ("/usr/bin/apt", "sudo apt install libc6-dbg"),
        ("/usr/bin/dnf", "sudo dnf debuginfo-install glibc"),
        ("/usr/bin/zypper", "sudo zypper install glibc-debuginfo"),
    ];
    let remedy =
        installers.into_iter().find(|(program, _)| Path::new(program).exists()).map(|(_, line)| line);
    let meanings = [
        "the C library has names and lines",
        "the C library has only its exported names, unless DEBUGINFOD_URLS names a server",
    ];
    Some(choose("debug symbols", has_lines, meanings, remedy))
}
