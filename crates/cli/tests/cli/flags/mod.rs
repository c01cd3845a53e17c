//! Every flag in the tables of hiperf's manual for `list`, `record` and `stat`, and what it does.

/// Each entry is a test, and names the flags whose effect it checks.
macro_rules! effects {
    ($($flags:literal => fn $name:ident() $body:block)*) => {
        pub const CHECKED: &[&str] = &[$($flags),*];
        $(#[test] fn $name() $body)*
    };
}

mod general;
mod mistakes;
mod record_sampling;
mod record_stacks;
mod record_targets;
mod stat;

use crate::sandbox::{Running, Sandbox};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

const GLOBAL: &str = "--help --debug --hilog --logpath --logtag --mixlog --much --nodebug --verbose";
const LIST: &str = "--help hw sw tp cache raw";
const RECORD: &str = "--help -a --exclude-hiperf -c --cpu-limit -d -f --period -e -g --no-inherit -p -t --exclude-tid \
    --exclude-thread --exclude-process --offcpu -j -s --callstack --kernel-callchain --callchain-useronly \
    --delay-unwind --disable-unwind --disable-callstack-expand --enable-debuginfo-symbolic --clockid --symbol-dir -m \
    --app --chkms --data-limit -o -z --restart --verbose --control --dedup_stack --cmdline-size --report --backtrack \
    --backtrack-sec --dumpoptions";
const STAT: &str = "--help -a -c -d -i -e -g --no-inherit -p -t --app --chkms --per-core --pre-thread --restart --verbose \
    --dumpoptions";

#[test]
fn every_flag_of_the_manual_has_its_effect_checked() {
    let record =
        [record_targets::CHECKED, record_sampling::CHECKED, record_stacks::CHECKED, general::CHECKED]
            .concat();
    for (manual, checked) in
        [(GLOBAL, general::CHECKED), (LIST, general::CHECKED), (RECORD, &record), (STAT, stat::CHECKED)]
    {
        let checked: Vec<_> = checked.iter().flat_map(|flags| flags.split(' ')).collect();
        let missing: Vec<_> = manual.split_whitespace().filter(|flag| !checked.contains(flag)).collect();
        assert_eq!(missing, [""; 0]);
    }
}

/// A sandbox with these programs, or `None`, after saying so, where ordinary users get no perf events.
pub fn sandbox_with(programs: &[&str]) -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    programs.iter().for_each(|name| sandbox.cc(&format!("{name}.c"), name, ""));
    (!sandbox.lacks_perf_events()).then_some(sandbox)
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

/// The first CPU that this process may run on, and another if there is one.
pub fn cpus() -> (usize, Option<usize>) {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).unwrap();
    let mut cpus = (0..1024).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    (cpus.next().unwrap(), cpus.next())
}
