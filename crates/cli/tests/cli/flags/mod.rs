//! Every flag in the tables of hiperf's manual for `list`, `record` and `stat`, and what it does. The comment on a
//! test names its flags, and the test fails without them, unless its name says that they change nothing.

mod general;
mod mistakes;
mod record_sampling;
mod record_stacks;
mod record_targets;
mod stat;

use crate::sandbox::{Running, Sandbox, text};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

const GLOBAL: &str = "--help --debug --hilog --logpath --logtag --mixlog --much --nodebug --verbose";
const RECORD: &str = "--help -a --exclude-hiperf -c --cpu-limit -d -f --period -e -g --no-inherit -p -t --exclude-tid \
    --exclude-thread --exclude-process --offcpu -j -s --callstack --kernel-callchain --callchain-useronly \
    --delay-unwind --disable-unwind --disable-callstack-expand --enable-debuginfo-symbolic --clockid --symbol-dir -m \
    --app --chkms --data-limit -o -z --restart --verbose --control --dedup_stack --cmdline-size --report --backtrack \
    --backtrack-sec --dumpoptions";
const STAT: &str = "--help -a -c -d -i -e -g --no-inherit -p -t --app --chkms --per-core --pre-thread --restart --verbose \
    --dumpoptions";

#[test]
fn calor_knows_every_flag_of_the_manual() {
    let sandbox = Sandbox::new();
    // The line ends in help or in an error, and so never runs.
    let is_known = |command: &str, flag: &str| {
        let output = sandbox.output(&format!("calor {command} {flag} --help"));
        assert!(matches!(output.status.code(), Some(0..=2)), "{command} {flag}: {}", output.status);
        !text(&output.stderr).contains("unexpected argument")
    };
    for (command, flags) in [("", GLOBAL), ("record", RECORD), ("stat", STAT)] {
        assert!(!is_known(command, "--no-such-flag"), "{command}");
        for flag in flags.split_whitespace() {
            assert!(is_known(command, flag), "{command} {flag}");
        }
    }
}

/// A sandbox with these programs, or `None`, after saying so, where ordinary users get no perf events.
pub fn sandbox_with(programs: &[&str]) -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    if sandbox.lacks_perf_events() {
        return None;
    }
    for name in programs {
        sandbox.cc(&format!("{name}.c"), name, "");
    }
    Some(sandbox)
}

/// `programs/family.c` under a name, and the ids of its two threads.
pub fn family(sandbox: &Sandbox, name: &str) -> (Running, [String; 2]) {
    let mut process = Running(sandbox.sh(&format!("./{name} 60000")).stdout(Stdio::piped()).spawn().unwrap());
    let mut line = String::new();
    BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let mut ids = line.split(' ').map(String::from);
    (process, [ids.next().unwrap(), ids.next().unwrap()])
}

/// A name that no other process on the machine has, for a copy of `family`.
pub fn unique_app(sandbox: &Sandbox) -> String {
    let name = format!("a-long-app-name-{}", std::process::id());
    sandbox.setup(&format!("cp family {name}"));
    name
}

/// Starts `calor ARGUMENTS`, and returns when it has said that it is waiting for its app.
pub fn waiting_for_app(sandbox: &Sandbox, arguments: &str) -> Running {
    let calor = Running(sandbox.sh(&format!("calor {arguments} 2>said")).spawn().unwrap());
    crate::sandbox::wait_until("it waits", || {
        std::fs::read_to_string(sandbox.path("said")).is_ok_and(|said| said.contains("waiting up to"))
    });
    calor
}

/// Asserts that a Calor that waits for its app wakes about as seldom as `--chkms 200` asks, and not every 10 ms.
#[track_caller]
pub fn assert_looks_seldom(calor: &Running) {
    let sleeps = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", calor.pid())).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse::<u128>().unwrap()
    };
    let (start, before) = (Instant::now(), sleeps());
    std::thread::sleep(Duration::from_millis(600));
    let count = sleeps() - before;
    assert!(count <= start.elapsed().as_millis() / 50, "it woke {count} times");
}

/// Whether `calor COMMAND_AND_FLAG faults,task-clock` gives the kernel one event as the leader of another.
pub fn opens_a_group(sandbox: &Sandbox, command_and_flag: &str) -> bool {
    let strace = "strace -f --seccomp-bpf -e trace=perf_event_open -o calls";
    sandbox.run(&format!("{strace} calor {command_and_flag} faults,task-clock true"));
    // A call ends in `}, PID, CPU, LEADER, FLAGS) = RESULT`.
    let has_leader =
        |call: &str| call.contains("PERF_COUNT_SW_TASK_CLOCK") && call.rsplit(", ").nth(1) != Some("-1");
    sandbox.run("cat calls").0.lines().any(has_leader)
}

/// The first CPU that this process may run on, and another if there is one.
pub fn cpus() -> (usize, Option<usize>) {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).unwrap();
    let mut cpus = (0..1024).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    (cpus.next().unwrap(), cpus.next())
}
