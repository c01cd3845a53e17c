//! `--remote hdc` with a stand-in for hiperf.

use super::{arkts_server, wait_for_end, wait_for_file};
use crate::lab::{Lab, Running, assert_one_line_failure, skipped_unless, text, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::process::CommandExt;

pub const FILES: &str = "device/data/app/el2/100/base/com.example.app/files";

/// A lab with a stand-in device, whose hiperf gives the file `device/served`.
pub fn lab() -> Lab {
    let lab = Lab::with("split");
    fs::write(lab.path("hdc.sh"), include_str!("hdc.sh")).unwrap();
    fs::write(lab.path("device.sh"), include_str!("device.sh")).unwrap();
    fs::write(lab.path("hiperf.py"), include_str!("hiperf.py")).unwrap();
    lab.run(&format!(
        "mkdir -p device/bin device/data/local/tmp {FILES} && install hdc.sh hdc && install hiperf.py device/bin/hiperf && \
         for name in whoami pidof netstat param reboot aa app kill; do install device.sh device/bin/$name; done && \
         echo shell >device/user && echo first >device/boot_id && echo true >device/bootevent.boot.completed && \
         calor record -o device/served.data ./split 300 && mv device/served.data device/served"
    ));
    for (name, tid) in [("main", 11), ("worker", 12)] {
        fs::write(lab.path(&format!("{name}.cpuprofile")), arkts_server::profile(tid).to_string()).unwrap();
    }
    lab.run("cp main.cpuprofile worker.cpuprofile device");
    lab
}

pub fn read(lab: &Lab, name: &str) -> String {
    fs::read_to_string(lab.path("device").join(name)).unwrap_or_default()
}

#[test]
fn a_real_hiperf_recording_comes_back_with_all_its_samples() {
    let corpus = std::env::var("CALOR_CORPUS").unwrap_or_default();
    if skipped_unless(!corpus.is_empty(), "CALOR_CORPUS") {
        return;
    }
    let lab = lab();
    for (name, samples) in [("dwarf.compress", 16), ("fp.uncompress", 497)] {
        lab.setup(&format!("cp {corpus}/hiperf/{name}.data device/served"));
        let direct = lab.folded("--weight samples device/served");
        let stacks = lab.record("--remote hdc://KEY1 -a -d 0.1");
        assert!(stacks.total() == samples && stacks.0 == direct.0, "{stacks}");
        lab.run("calor record --remote hdc -a -d 0.1 -o perf.data && cmp perf.data device/served");
    }
}

#[test]
fn hiperf_gets_its_own_flags_and_the_libraries_and_the_device_is_left_tidy() {
    let lab = lab();
    lab.setup("mkdir -p 'my libs/deep' && cp split 'my libs/deep/lib a.so' && echo text >'my libs/notes'");
    let stacks =
        lab.record("--remote hdc -p 7,8 -F 99 -C 0-1 -d 0.1 -lib 'my libs' --exclude-thread \"it's \\$x\"");
    stacks.assert_exact("main;round_of_work;sixty");
    let log = read(&lab, "hiperf.log");
    for part in
        ["[-p][7,8]", "[-f][99]", "[-c][0,1]", "[-s][dwarf]", "[--exclude-thread][it's $x]", "[--symbol-dir]"]
    {
        assert!(log.contains(part), "{part} in {log}");
    }
    assert_eq!(
        [read(&lab, "libraries"), read(&lab, "user"), lab.run("ls device/data/local/tmp").0],
        ["lib a.so\n", "root\n", ""]
    );
}

#[test]
fn a_workloads_own_options_are_kept_from_hiperf() {
    let lab = lab();
    let said = lab.run(r#"calor record --remote hdc -d 1 -- printf '<%s>\n' -a '"$x y"'"#).0;
    assert!(said.contains("<-a>\n<\"$x y\">\n") && !read(&lab, "hiperf.log").contains("[-a]"), "{said}");
}

#[test]
fn failures_are_read_from_the_output() {
    let lab = lab();
    for (arguments, cause) in [
        ("record --remote hdc://OTHER -a", "Not match target founded"),
        ("stat --remote hdc -a --json", "hiperf has nothing like --json"),
        (
            "record --remote hdc --app com.example.app --ability Absent",
            "cannot start Absent of com.example.app",
        ),
    ] {
        assert_one_line_failure(&lab.output(&format!("calor {arguments}")), cause);
    }
    let refused = lab.output("calor record --remote hdc -p 99999");
    assert!(
        !refused.status.success()
            && text(&refused.stdout) == "not exist pid 99999\n"
            && !lab.path("profile.calor").exists()
    );
    assert!(!lab.output("calor stat --remote hdc -p 99999").status.success());
    lab.run("touch device/unplugged");
    assert_one_line_failure(&lab.output("calor list --remote hdc"), "`hdc list targets` shows the devices");
}

#[test]
fn list_stat_and_control_go_to_hiperf() {
    let lab = lab();
    assert_eq!(lab.run("calor list hw --remote hdc").0, "Supported events for hardware:\n\thw-cpu-cycles\n");
    assert!(lab.run("calor stat --remote hdc -a -d 0.1").0.contains("1,000"));
    for word in ["prepare --app com.example.app --ability Main", "start", "stop"] {
        lab.run(&format!("calor record --remote hdc --control {word}"));
    }
    lab.stacks().assert_exact("main;round_of_work;sixty");
    let calls = read(&lab, "calls");
    assert!(calls.find("aa force-stop").unwrap() < calls.find("aa start").unwrap());
    assert!(read(&lab, "hiperf.log").ends_with("[record][--control][start]\n[record][--control][stop]\n"));
}

/// The two ways in which hiperf is stopped: by a signal as root, and by `--control` otherwise.
const USERS: [&str; 2] = ["--not_hdc_root -p 7", "-a"];

/// Starts Calor, and returns it and hiperf's pid once that is running.
fn start(lab: &Lab, arguments: &str) -> (Running, String) {
    fs::remove_file(lab.path("device/hiperf.pid")).ok();
    let mut command = lab.sh(&format!("calor {arguments} --remote hdc >said 2>&1"));
    let near = Running(command.process_group(0).spawn().unwrap());
    (near, wait_for_file(lab, "device/hiperf.pid"))
}

fn assert_succeeds(lab: &Lab, near: &mut Running) -> String {
    wait_until("Calor has ended", || near.0.try_wait().unwrap().is_some());
    let said = fs::read_to_string(lab.path("said")).unwrap();
    assert!(near.0.wait().unwrap().success(), "{said}");
    said
}

#[test]
fn ctrl_c_stops_hiperf_and_the_profile_still_comes() {
    let lab = lab();
    for user in USERS {
        let (mut near, _) = start(&lab, &format!("record {user}"));
        near.signal(Signal::SIGINT);
        assert_succeeds(&lab, &mut near);
        lab.stacks().assert_exact("main;round_of_work;sixty");
        lab.run("rm profile.calor");
    }
}

#[test]
fn hiperf_stops_by_itself_when_the_link_is_lost() {
    let lab = lab();
    for user in USERS {
        let (near, pid) = start(&lab, &format!("record {user} --patience 2"));
        drop(near);
        wait_for_end(&pid);
        assert!(lab.run("find device/data -name perf.data -delete -print").0.contains("/calor-"));
    }
}

#[test]
fn without_root_a_recording_ends_with_its_time_or_its_target() {
    let lab = lab();
    let said = lab.run("calor record --remote hdc --not_hdc_root -p 7 -d 0.2").0;
    assert!(said.starts_with("Start Profiling...\n") && !said.contains("success"), "{said}");
    assert!(read(&lab, "hiperf.log").ends_with("[record][--control][start]\n[record][--control][stop]\n"));
    lab.stacks().assert_exact("main;round_of_work;sixty");

    let (mut near, _) = start(&lab, "record --not_hdc_root -p 7 -o ended.calor");
    wait_until("hiperf has started", || lab.path("device/sampling.start").exists());
    lab.run("touch device/target_has_ended");
    assert_succeeds(&lab, &mut near);
    assert!(lab.path("ended.calor").exists() && !read(&lab, "calls").contains("smode"));
}

#[test]
fn another_users_background_recorder_is_left_alone() {
    let lab = lab();
    lab.run("touch device/sampling.service");
    let output = lab.output("calor record --remote hdc --not_hdc_root -p 7");
    assert!(
        !output.status.success() && text(&output.stdout).contains("hdc shell hiperf record --control stop")
    );
    assert_eq!(read(&lab, "hiperf.log").lines().count(), 1);
}

#[test]
fn without_root_stat_is_stopped_too_or_else_needs_a_time() {
    let lab = lab();
    let (mut near, _) = start(&lab, "stat --not_hdc_root -p 7");
    near.signal(Signal::SIGINT);
    assert!(assert_succeeds(&lab, &mut near).contains("1,000"));

    lab.run("touch device/before_6.0");
    let line = "calor stat --remote hdc --not_hdc_root -p 7";
    assert_one_line_failure(&lab.output(line), "give -d SECONDS");
    assert!(lab.run(&format!("{line} -d 0.1")).0.contains("1,000"));
}

#[test]
fn lines_that_hiperf_would_refuse_are_reworded() {
    let lab = lab();
    lab.run("echo 21 >device/first.pid && echo 22 23 >device/second.pid && true");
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
        lab.record(&format!("--remote hdc {arguments}")).assert_exact("main;round_of_work;sixty");
        let log = read(&lab, "hiperf.log");
        assert!(log.lines().last().unwrap().contains(expected), "{expected} in {log}");
    }
    assert!(lab.path("while_recording").exists());
}

#[test]
fn symbols_fetches_from_a_device() {
    let lab = lab();
    lab.run("mkdir -p device$PWD && cp split device$PWD/ && mv device/served perf.data");
    let listed = lab.run("calor symbols --remote hdc").0;
    assert!(
        listed.contains("/split: from the other machine")
            && listed.contains("libc.so.6: missing: hdc says: [Fail]Error opening file"),
        "{listed}"
    );
    lab.run("rm split");
    lab.stacks().assert_exact("main;round_of_work;sixty");
}
