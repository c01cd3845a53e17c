//! Recorders and counts in the background.

use crate::counting::value;
use crate::flags::sandbox_with;
use crate::sandbox::{Running, Sandbox, assert_one_line_failure, is_root, skipped_unless, wait_until};
use nix::sys::signal::Signal;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::thread::sleep;
use std::time::Duration;

/// It is stopped when the test ends.
struct Service<'a> {
    sandbox: &'a Sandbox,
    command: &'a str,
    name: String,
}

impl<'a> Service<'a> {
    fn prepare(sandbox: &'a Sandbox, command: &'a str, name: &str, options: &str) -> Self {
        let service = Self { sandbox, command, name: format!("test-{}-{name}", std::process::id()) };
        assert!(sandbox.run(&service.line(&format!("prepare {options}"))).0.contains("success"));
        service
    }

    fn line(&self, order: &str) -> String {
        format!("calor {} --name {} --control {order}", self.command, self.name)
    }

    fn order(&self, order: &str) -> (String, String) {
        self.sandbox.run(&self.line(order))
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        self.sandbox.output(&self.line("stop"));
    }
}

fn next_phase(process: &Running) {
    sleep(Duration::from_millis(100));
    process.signal(Signal::SIGUSR1);
    sleep(Duration::from_millis(100));
}

fn phases(sandbox: &Sandbox, arguments: &str) -> [bool; 4] {
    let stacks = sandbox.folded(arguments);
    ["first", "second", "third", "fourth"].map(|phase| stacks.under(phase) > 0)
}

pub fn check_pauses(engine: &str) {
    let Some(sandbox) = sandbox_with(&["phases"]) else { return };
    let process = Running::when_ready(&mut sandbox.sh("./phases"));
    let recorder = Service::prepare(
        &sandbox,
        "record",
        engine,
        &format!("--engine {engine} --offcpu --report -p {}", process.pid()),
    );
    next_phase(&process);
    assert_eq!(recorder.order("start").0, "start sampling success.\n");
    sleep(Duration::from_millis(300));
    recorder.order("pause");
    next_phase(&process);
    sleep(Duration::from_secs(1));
    next_phase(&process);
    recorder.order("resume");
    sleep(Duration::from_millis(300));
    assert_one_line_failure(&sandbox.output(&recorder.line("output")), "--backtrack");
    let (out, said) = recorder.order("stop");
    assert!(
        out.contains("fourth")
            && out.ends_with("stop sampling success.\n")
            && said.contains("recorded process"),
        "{out}{said}"
    );

    assert_eq!(phases(&sandbox, "--event wall"), [false, true, false, true]);
    let (wall, info) = (sandbox.folded("--event wall"), sandbox.info());
    assert!(
        info["finished"] == true && wall.total() as f64 <= info["duration_ns"].as_f64().unwrap() - 1.2e9,
        "{wall}"
    );
}

pub fn check_flight() {
    let Some(sandbox) = sandbox_with(&["phases"]) else { return };
    let process = Running::when_ready(&mut sandbox.sh("./phases"));
    let recorder = Service::prepare(
        &sandbox,
        "record",
        "flight",
        &format!("--backtrack --backtrack-sec 5 -p {}", process.pid()),
    );
    recorder.order("start");
    next_phase(&process);
    assert!(!sandbox.path("profile.calor").exists());
    recorder.order("output -o early.data");
    assert_eq!(phases(&sandbox, "early.data"), [true, true, false, false]);
    sleep(Duration::from_millis(5200));
    recorder.order("output");
    next_phase(&process);
    recorder.order("stop");
    assert_eq!(phases(&sandbox, ""), [false, true, false, false]);
    let info = sandbox.info();
    assert!(
        info["duration_ns"] == 5_000_000_000u64
            && info["finished"] == true
            && sandbox.folded("").total() > 1_000_000_000,
        "{info}"
    );
}

#[test]
fn ptrace_pauses_too() {
    check_pauses("ptrace");
}

#[test]
fn recorders_are_told_apart_by_name_and_a_dead_one_is_in_no_ones_way() {
    let Some(sandbox) = sandbox_with(&["phases"]) else { return };
    let process = Running::when_ready(&mut sandbox.sh("./phases"));
    let other = Service::prepare(&sandbox, "record", "other", &format!("-p {}", process.pid()));
    // The command says who its recorder is, and ends when that does.
    let script =
        "sh -c 'echo $PPID >pid.tmp; mv pid.tmp pid; while [ -d /proc/$PPID -a -e pid ]; do sleep 0.1; done'";
    let doomed = Service::prepare(&sandbox, "record", "doomed", &format!("-o doomed.calor {script}"));
    assert_one_line_failure(
        &sandbox.output(&doomed.line("prepare true")),
        "another sampling service is running",
    );
    wait_until("the command has run", || sandbox.path("pid").exists());
    sandbox.run("kill -9 $(cat pid)");
    wait_until("it is gone", || !sandbox.output(&doomed.line("start")).status.success());
    assert_one_line_failure(&sandbox.output(&doomed.line("stop")), "no sampling service");
    assert_eq!(
        sandbox.output(&doomed.line("prepare -o none.calor no-such-program")).status.code(),
        Some(127)
    );
    doomed.order("prepare -o again.calor sleep 60");
    doomed.order("stop");

    other.order("start");
    sandbox.wait_for_samples();
    other.order("stop");
    assert!(phases(&sandbox, "")[0]);
}

#[test]
fn another_user_cannot_give_orders() {
    if skipped_unless(is_root(), "two users") {
        return;
    }
    let Some(sandbox) = sandbox_with(&[]) else { return };
    let recorder = Service::prepare(&sandbox, "record", "mine", "sleep 60");
    assert_one_line_failure(
        &sandbox.as_anyone(&recorder.line("stop")).output().unwrap(),
        "no sampling service",
    );
    let address = SocketAddr::from_abstract_name(format!("calor/65534/record/{}", recorder.name)).unwrap();
    let (mut stream, mut answer) = (UnixStream::connect_addr(&address).unwrap(), Vec::new());
    stream
        .write_all(b"stop ")
        .and_then(|()| stream.shutdown(std::net::Shutdown::Write))
        .and_then(|()| stream.read_to_end(&mut answer))
        .ok();
    assert!(answer.is_empty());
    recorder.order("start");
}

#[test]
fn a_count_runs_from_start_to_stop() {
    let Some(sandbox) = sandbox_with(&["phases"]) else { return };
    let process = Running::when_ready(&mut sandbox.sh("./phases"));
    let count = Service::prepare(
        &sandbox,
        "stat",
        "count",
        &format!("-x, -e task-clock,duration_time -p {}", process.pid()),
    );
    sleep(Duration::from_secs(1));
    let start = std::time::Instant::now();
    count.order("start");
    sleep(Duration::from_millis(200));
    assert!(count.order("stop").1.contains("perf_stat.txt"));
    let (longest, text) = (start.elapsed().as_secs_f64(), sandbox.run("cat perf_stat.txt").0);
    let counts: Vec<_> = text.lines().skip(2).map(|line| value(line.split(',').next().unwrap())).collect();
    assert!(
        counts[0] > 0.0 && counts[0] / 1e3 < longest && (0.2..longest).contains(&(counts[1] / 1e9)),
        "{text}"
    );
}
