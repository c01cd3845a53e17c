//! Unsampled time is written as the recording goes, whatever it is written to.

use super::open;
use crate::sandbox::{Running, Sandbox, wait_until};
use calor_profile::{Profile, Unsampled};
use nix::sys::signal::Signal;
use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

/// A sandbox, and a program in it with two threads that live in the kernel. `None` if this user may sample there.
fn busy_in_the_kernel() -> Option<(Sandbox, Running)> {
    let sandbox = Sandbox::with("clocks");
    if sandbox.lacks_user_only_sampling() {
        return None;
    }
    let program = Running::when_ready(&mut sandbox.sh("./clocks endless"));
    Some((sandbox, program))
}

fn start(sandbox: &Sandbox, flags: &str, program: &Running) -> Running {
    let line = format!("calor record {flags} -p {} 2>said", program.pid());
    Running(sandbox.sh(&line).stdout(Stdio::null()).spawn().unwrap())
}

/// Asserts that both workers have system time, within the profile's own stretch, and the idle first thread none.
#[track_caller]
fn assert_workers_have_it(profile: &Profile) {
    let (start, length) = (profile.run.start_ns, profile.run.duration_ns);
    let mut weights = HashMap::<u32, u64>::new();
    for row in profile.samples.iter().filter(|row| profile.unsampled(row) == Some(Unsampled::System)) {
        let thread = &profile.threads[row.thread];
        assert!(thread.tid != thread.pid && thread.tid != 0, "{thread:?}");
        assert!(row.time + 1000 >= start, "{row:?} before {start}");
        *weights.entry(thread.tid).or_default() += row.weight;
    }
    assert_eq!(weights.len(), 2, "{weights:?}");
    // One period of --every may come from the profile before.
    assert!(weights.values().all(|&weight| weight < length + 30_000_000), "{weights:?} in {length}");
    let all: u64 = profile.samples.iter().map(|row| row.weight).sum();
    assert!(profile.account.cpu_time_ns.unwrap().abs_diff(all) < 1000);
}

#[test]
fn a_killed_recorder_has_the_system_time_of_threads_that_run_on() {
    let Some((sandbox, program)) = busy_in_the_kernel() else { return };
    let calor = start(&sandbox, "", &program);
    wait_until("a segment is written", || sandbox.output("calor export --format folded").stdout.len() > 10);
    drop(calor);
    let profile = open(&sandbox, "profile.calor");
    assert!(!profile.run.finished);
    assert_workers_have_it(&profile);
}

#[test]
fn each_profile_of_every_has_its_own_and_is_for_its_owner_alone() {
    let Some((sandbox, program)) = busy_in_the_kernel() else { return };
    sandbox.run(&format!("calor record --every 1 -d 2 -p {}", program.pid()));
    let files: Vec<_> =
        sandbox.path("profiles").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 2);
    for file in files {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_workers_have_it(&open(&sandbox, file.to_str().unwrap()));
    }
}

#[test]
fn every_writes_a_segment_each_second() {
    let Some((sandbox, program)) = busy_in_the_kernel() else { return };
    let calor = start(&sandbox, "--every 60", &program);
    let draft = || Some(sandbox.path("profiles").read_dir().ok()?.next()?.ok()?.path());
    let mut lengths = Vec::new();
    wait_until("three segments are written", || {
        let file = draft().and_then(|path| std::fs::File::open(path).ok());
        let Some(mut reader) = file.and_then(|file| calor_store::Reader::new(file).ok()) else {
            return false;
        };
        let mut profile = Profile::default();
        lengths.clear();
        while reader.append_next(&mut profile) {
            lengths.push(profile.run.duration_ns);
        }
        lengths.len() >= 4
    });
    drop(calor);
    assert!(lengths.windows(2).any(|pair| pair[0] > 0 && pair[1] - pair[0] < 1_000_000_000), "{lengths:?}");
}

#[test]
fn each_profile_between_two_signals_has_its_own() {
    let Some((sandbox, program)) = busy_in_the_kernel() else { return };
    let mut calor = start(&sandbox, "--toggle-signal USR2", &program);
    let has_said = |word: &str, times| {
        std::fs::read_to_string(sandbox.path("said")).is_ok_and(|said| said.matches(word).count() == times)
    };
    wait_until("it is ready", || has_said("ready", 1));
    for number in 1..=2 {
        std::thread::sleep(Duration::from_millis(300));
        calor.signal(Signal::SIGUSR2);
        wait_until("it records", || has_said("calor: recording", number));
        std::thread::sleep(Duration::from_millis(300));
        calor.signal(Signal::SIGUSR2);
        wait_until("the profile is written", || has_said("calor: recorded", number));
        assert_workers_have_it(&open(&sandbox, &format!("profile_{number}.calor")));
    }
    calor.signal(Signal::SIGINT);
    calor.0.wait().unwrap();
}

#[test]
fn a_flight_recorder_and_a_raw_recording_have_it() {
    let Some((sandbox, program)) = busy_in_the_kernel() else { return };
    sandbox.run(&format!("calor record --delay-unwind -d 1.2 -o raw.calor -p {}", program.pid()));
    assert_workers_have_it(&open(&sandbox, "raw.calor"));

    let name = format!("--name time-{}", program.pid());
    sandbox.run(&format!(
        "calor record --control prepare {name} --backtrack -p {} >/dev/null 2>&1",
        program.pid()
    ));
    std::thread::sleep(Duration::from_millis(500));
    let written = sandbox.output(&format!("calor record --control output {name}"));
    sandbox.run(&format!("calor record --control stop {name}"));
    assert!(written.status.success());
    assert_workers_have_it(&open(&sandbox, "profile.calor"));
}
