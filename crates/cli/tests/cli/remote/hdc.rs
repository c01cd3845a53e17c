//! `--remote hdc` with a stand-in for hiperf.

use super::{arkts_server, wait_for_end, wait_for_file};
use crate::sandbox::{Running, Sandbox, assert_one_line_failure, skipped_unless, text, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::process::CommandExt;

pub const FILES: &str = "device/data/app/el2/100/base/com.example.app/files";

/// A sandbox with a stand-in device, whose hiperf gives the file `device/served`.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with("split");
    fs::write(sandbox.path("hdc.sh"), include_str!("hdc.sh")).unwrap();
    fs::write(sandbox.path("device.sh"), include_str!("device.sh")).unwrap();
    fs::write(sandbox.path("hiperf.py"), include_str!("hiperf.py")).unwrap();
    sandbox.run(&format!(
        "mkdir -p device/bin device/data/local/tmp {FILES} && install hdc.sh hdc && install hiperf.py device/bin/hiperf && \
         for name in whoami pidof netstat param reboot aa app kill; do install device.sh device/bin/$name; done && \
         echo shell >device/user && echo first >device/boot_id && echo true >device/bootevent.boot.completed && \
         calor record -o device/served.data ./split 300 && mv device/served.data device/served"
    ));
    for (name, tid) in [("main", 11), ("worker", 12)] {
        fs::write(sandbox.path(&format!("{name}.cpuprofile")), arkts_server::profile(tid).to_string())
            .unwrap();
    }
    sandbox.run("cp main.cpuprofile worker.cpuprofile device");
    sandbox
}

pub fn read(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path("device").join(name)).unwrap_or_default()
}

#[test]
fn a_real_hiperf_recording_comes_back_with_all_its_samples() {
    let corpus = std::env::var("CALOR_CORPUS").unwrap_or_default();
    if skipped_unless(!corpus.is_empty(), "CALOR_CORPUS") {
        return;
    }
    let sandbox = sandbox();
    for (name, samples) in [("dwarf.compress", 16), ("fp.uncompress", 497)] {
        sandbox.setup(&format!("cp {corpus}/hiperf/{name}.data device/served"));
        let direct = sandbox.folded("--weight samples device/served");
        let stacks = sandbox.record("--remote hdc://KEY1 -a -d 0.1");
        assert!(stacks.total() == samples && stacks.0 == direct.0, "{stacks}");
        sandbox.run("calor record --remote hdc -a -d 0.1 -o perf.data && cmp perf.data device/served");
    }
}

#[test]
fn hiperf_gets_its_own_flags_and_the_libraries_and_the_device_is_left_tidy() {
    let sandbox = sandbox();
    sandbox
        .setup("mkdir -p 'my libs/deep' && cp split 'my libs/deep/lib a.so' && echo text >'my libs/notes'");
    let stacks = sandbox
        .record("--remote hdc -p 7,8 -F 99 -C 0-1 -d 0.1 -lib 'my libs' --exclude-thread \"it's \\$x\"");
    stacks.assert_exact("main;round_of_work;sixty");
    let log = read(&sandbox, "hiperf.log");
    for part in
        ["[-p][7,8]", "[-f][99]", "[-c][0,1]", "[-s][dwarf]", "[--exclude-thread][it's $x]", "[--symbol-dir]"]
    {
        assert!(log.contains(part), "{part} in {log}");
    }
    assert_eq!(
        [read(&sandbox, "libraries"), read(&sandbox, "user"), sandbox.run("ls device/data/local/tmp").0],
        ["lib a.so\n", "root\n", ""]
    );
}

#[test]
fn a_workloads_own_options_are_kept_from_hiperf() {
    let sandbox = sandbox();
    let said = sandbox.run(r#"calor record --remote hdc -d 1 -- printf '<%s>\n' -a '"$x y"'"#).0;
    assert!(said.contains("<-a>\n<\"$x y\">\n") && !read(&sandbox, "hiperf.log").contains("[-a]"), "{said}");
}

#[test]
fn failures_are_read_from_the_output() {
    let sandbox = sandbox();
    for (arguments, cause) in [
        ("record --remote hdc://OTHER -a", "Not match target founded"),
        ("stat --remote hdc -a --json", "hiperf has nothing like --json"),
        (
            "record --remote hdc --app com.example.app --ability Absent",
            "cannot start Absent of com.example.app",
        ),
    ] {
        assert_one_line_failure(&sandbox.output(&format!("calor {arguments}")), cause);
    }
    let refused = sandbox.output("calor record --remote hdc -p 99999");
    assert!(
        !refused.status.success()
            && text(&refused.stdout) == "not exist pid 99999\n"
            && !sandbox.path("profile.calor").exists()
    );
    assert!(!sandbox.output("calor stat --remote hdc -p 99999").status.success());
    sandbox.run("touch device/unplugged");
    assert_one_line_failure(
        &sandbox.output("calor list --remote hdc"),
        "`hdc list targets` shows the devices",
    );
}

#[test]
fn list_stat_and_control_go_to_hiperf() {
    let sandbox = sandbox();
    assert_eq!(
        sandbox.run("calor list hw --remote hdc").0,
        "Supported events for hardware:\n\thw-cpu-cycles\n"
    );
    assert!(sandbox.run("calor stat --remote hdc -a -d 0.1").0.contains("1,000"));
    for word in ["prepare --app com.example.app --ability Main", "start", "stop"] {
        sandbox.run(&format!("calor record --remote hdc --control {word}"));
    }
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
    let calls = read(&sandbox, "calls");
    assert!(calls.find("aa force-stop").unwrap() < calls.find("aa start").unwrap());
    assert!(
        read(&sandbox, "hiperf.log").ends_with("[record][--control][start]\n[record][--control][stop]\n")
    );
}

/// The two ways in which hiperf is stopped: by a signal as root, and by `--control` otherwise.
const USERS: [&str; 2] = ["--not_hdc_root -p 7", "-a"];

/// Starts Calor, and returns it and hiperf's pid once that is running.
fn start(sandbox: &Sandbox, arguments: &str) -> (Running, String) {
    fs::remove_file(sandbox.path("device/hiperf.pid")).ok();
    let mut command = sandbox.sh(&format!("calor {arguments} --remote hdc >said 2>&1"));
    let near = Running(command.process_group(0).spawn().unwrap());
    (near, wait_for_file(sandbox, "device/hiperf.pid"))
}

fn assert_succeeds(sandbox: &Sandbox, near: &mut Running) -> String {
    wait_until("Calor has ended", || near.0.try_wait().unwrap().is_some());
    let said = fs::read_to_string(sandbox.path("said")).unwrap();
    assert!(near.0.wait().unwrap().success(), "{said}");
    said
}

#[test]
fn ctrl_c_stops_hiperf_and_the_profile_still_comes() {
    let sandbox = sandbox();
    for user in USERS {
        let (mut near, _) = start(&sandbox, &format!("record {user}"));
        near.signal(Signal::SIGINT);
        assert_succeeds(&sandbox, &mut near);
        sandbox.stacks().assert_exact("main;round_of_work;sixty");
        sandbox.run("rm profile.calor");
    }
}

#[test]
fn hiperf_stops_by_itself_when_the_link_is_lost() {
    let sandbox = sandbox();
    for user in USERS {
        let (near, pid) = start(&sandbox, &format!("record {user} --patience 2"));
        drop(near);
        wait_for_end(&pid);
        assert!(sandbox.run("find device/data -name perf.data -delete -print").0.contains("/calor-"));
    }
}

#[test]
fn without_root_a_recording_ends_with_its_time_or_its_target() {
    let sandbox = sandbox();
    let said = sandbox.run("calor record --remote hdc --not_hdc_root -p 7 -d 0.2").0;
    assert!(said.starts_with("Start Profiling...\n") && !said.contains("success"), "{said}");
    assert!(
        read(&sandbox, "hiperf.log").ends_with("[record][--control][start]\n[record][--control][stop]\n")
    );
    sandbox.stacks().assert_exact("main;round_of_work;sixty");

    let (mut near, _) = start(&sandbox, "record --not_hdc_root -p 7 -o ended.calor");
    wait_until("hiperf has started", || sandbox.path("device/sampling.start").exists());
    sandbox.run("touch device/target_has_ended");
    assert_succeeds(&sandbox, &mut near);
    assert!(sandbox.path("ended.calor").exists() && !read(&sandbox, "calls").contains("smode"));
}

#[test]
fn another_users_background_recorder_is_left_alone() {
    let sandbox = sandbox();
    sandbox.run("touch device/sampling.service");
    let output = sandbox.output("calor record --remote hdc --not_hdc_root -p 7");
    assert!(
        !output.status.success() && text(&output.stdout).contains("hdc shell hiperf record --control stop")
    );
    assert_eq!(read(&sandbox, "hiperf.log").lines().count(), 1);
}

#[test]
fn without_root_stat_is_stopped_too_or_else_needs_a_time() {
    let sandbox = sandbox();
    let (mut near, _) = start(&sandbox, "stat --not_hdc_root -p 7");
    near.signal(Signal::SIGINT);
    assert!(assert_succeeds(&sandbox, &mut near).contains("1,000"));

    sandbox.run("touch device/before_6.0");
    let line = "calor stat --remote hdc --not_hdc_root -p 7";
    assert_one_line_failure(&sandbox.output(line), "give -d SECONDS");
    assert!(sandbox.run(&format!("{line} -d 0.1")).0.contains("1,000"));
}

#[test]
fn lines_that_hiperf_would_refuse_are_reworded() {
    let sandbox = sandbox();
    sandbox.run("echo 21 >device/first.pid && echo 22 23 >device/second.pid && true");
    for (arguments, expected) in [
        ("-C 0 --exclude-hiperf -d 0.1", "[-a]"),
        (
            "--exclude-process hiperf --exclude-hiperf -a -d 0.1",
            "[--exclude-hiperf][--exclude-process][hiperf]",
        ),
        ("--app com.example.hiperf -f 99 -d 0.1", "[--app][com.example.hiperf]"),
        ("--app first,second --chkms 5 -d 0.1", "[-p][21,22,23]"),
        ("-a -- cp device/sampling.start while_recording", "[--control][stop]"),
    ] {
        sandbox.record(&format!("--remote hdc {arguments}")).assert_exact("main;round_of_work;sixty");
        let log = read(&sandbox, "hiperf.log");
        assert!(log.lines().last().unwrap().contains(expected), "{expected} in {log}");
    }
    assert!(sandbox.path("while_recording").exists());
}

#[test]
fn symbols_fetches_from_a_device() {
    let sandbox = sandbox();
    sandbox.run("mkdir -p device$PWD && cp split device$PWD/ && mv device/served perf.data");
    let listed = sandbox.run("calor symbols --remote hdc").0;
    assert!(
        listed.contains("/split: from the other machine")
            && listed.contains("libc.so.6: missing: hdc says: [Fail]Error opening file"),
        "{listed}"
    );
    sandbox.run("rm split");
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
}
