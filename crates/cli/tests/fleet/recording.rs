//! `record --every`, without a server.

use crate::sandbox::{Running, Sandbox, assert_one_line_failure, succeed, wait_until};
use calor_profile::Profile;
use nix::sys::signal::Signal;
use std::fs::File;
use std::path::PathBuf;

/// The files of a folder in the sandbox whose names end so, in the order of their names.
pub fn files(sandbox: &Sandbox, folder: &str, ending: &str) -> Vec<PathBuf> {
    let entries = sandbox.path(folder).read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
    paths.sort();
    paths
}

fn profiles(sandbox: &Sandbox) -> Vec<Profile> {
    let read = |path: &PathBuf| calor_store::read(File::open(path).unwrap()).unwrap();
    files(sandbox, "profiles", ".calor").iter().map(read).collect()
}

#[test]
fn profiles_follow_each_other_without_a_gap_and_together_hold_the_whole_cpu_time() {
    for (engine, frequency) in [("auto", ""), ("ptrace", "-f 200")] {
        let sandbox = Sandbox::with("split");
        let line =
            format!("calor record --every 0.3 --engine {engine} {frequency} -- sh -c './split 1500; exit 3'");
        assert_eq!(sandbox.output(&line).status.code(), Some(3));
        let all = profiles(&sandbox);
        assert!(all.len() >= 2 && all.len() == files(&sandbox, "profiles", "").len());
        assert!(
            all.iter()
                .all(|it| it.run.finished && it.run.frequency == if engine == "auto" { 99 } else { 200 })
        );
        assert!(all.windows(2).all(|it| it[0].run.start_ns + it[0].run.duration_ns == it[1].run.start_ns));
        let stacks = sandbox.folded("--event cpu-clock profiles/*");
        assert!(stacks.under("round_of_work") > 0, "{stacks}");
        let time: u64 = all.iter().map(|it| it.account.cpu_time_ns.unwrap_or(0)).sum();
        // Cycles have no CPU time beside them.
        if all[0].events.values().all(|event| event.name != "cycles") {
            assert!(time >= 1_400_000_000 && stacks.total() >= time, "{time} {stacks}");
        }
    }
}

#[test]
fn the_folder_keeps_to_its_limit_and_to_one_recorder_and_a_killed_recorders_profile_is_closed() {
    let sandbox = Sandbox::with("split");
    let program = Running(sandbox.sh("./split 600000").spawn().unwrap());
    let record = |options: &str| sandbox.sh(&format!("calor record -p {} {options}", program.pid()));
    let killed = Running(record("--every 600 2>log").spawn().unwrap());
    wait_until("two segments are on disk that are at most a second apart", || {
        let mut ends = Vec::new();
        for path in files(&sandbox, "profiles", ".part") {
            if let Ok(reader) = calor_store::Reader::new(File::open(path).unwrap()) {
                reader.for_each_segment(|segment| ends.push(segment.run.duration_ns));
            }
        }
        ends.windows(2).any(|pair| pair[1] - pair[0] <= 1_000_000_000)
    });
    assert_one_line_failure(&record("--every 1").output().unwrap(), "another recorder is using this folder");
    drop(killed);
    succeed(&mut record("--every 600 -d 0.1"));
    assert_eq!(profiles(&sandbox).iter().map(|it| it.run.finished).collect::<Vec<_>>(), [false, true]);

    let old = files(&sandbox, "profiles", ".calor");
    std::fs::write(sandbox.path("profiles/mine"), vec![0; 100_000]).unwrap();
    let mut recorder = Running(record("--every 0.1 --folder-limit 20K 2>log").spawn().unwrap());
    wait_until("the old profiles are deleted", || old.iter().all(|path| !path.exists()));
    recorder.signal(Signal::SIGTERM);
    assert!(recorder.0.wait().unwrap().success());
    let size: u64 =
        files(&sandbox, "profiles", ".calor").iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!((1..=20 << 10).contains(&size) && sandbox.path("profiles/mine").exists());
    assert!(
        profiles(&sandbox).iter().all(|it| it.run.finished)
            && files(&sandbox, "profiles", ".part").is_empty()
    );
}

#[test]
fn flags_that_would_do_nothing_are_refused() {
    let sandbox = Sandbox::new();
    for (flags, cause) in [
        ("--push URL", "clickhouse://HOST"),
        ("--folder-limit 1M", "--every"),
        ("--every 1 --label a=b", "--push"),
        ("--every 1 --retention 3", "--push"),
        ("--every 0", "from 0.1"),
        ("--every 1 --clockid realtime", "monotonic"),
        ("--every 1 -o calor", "names a folder"),
        ("--every 1 --push elsewhere", "clickhouse://HOST"),
    ] {
        let output = sandbox.output(&format!("calor record {flags} -- true"));
        assert!(!output.status.success() && crate::sandbox::text(&output.stderr).contains(cause), "{flags}");
    }
    assert!(!sandbox.path("profiles").exists());
}
