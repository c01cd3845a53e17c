use super::{wait_for_end, wait_for_file};
use crate::javascript::debuggers::arkts_stand_in;
use crate::lab::{Lab, Running, assert_one_line_failure, skipped_unless, text};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

const FILES: &str = "device/data/app/el2/100/base/com.example.app/files";

/// A lab with a stand-in device, whose hiperf gives the file `device/served`.
fn lab() -> Lab {
    let lab = Lab::with("split");
    fs::write(lab.path("hdc.sh"), include_str!("hdc.sh")).unwrap();
    fs::write(lab.path("device.sh"), include_str!("device.sh")).unwrap();
    lab.run(&format!(
        "mkdir -p device/bin device/data/local/tmp {FILES} && install hdc.sh hdc && \
         for name in whoami pidof netstat param reboot aa app hiperf; do install device.sh device/bin/$name; done && \
         echo shell >device/user && echo first >device/boot_id && echo true >device/bootevent.boot.completed && \
         calor record -o device/served.data ./split 300 && mv device/served.data device/served"
    ));
    let mut profile: Value =
        serde_json::from_str(&include_str!("../../formats/fixtures/arkts.cpuprofile").replace("\"x\"", "x"))
            .unwrap();
    for (name, tid) in [("main", 11), ("worker", 12)] {
        profile["tid"] = tid.into();
        fs::write(lab.path(&format!("{name}.cpuprofile")), profile.to_string()).unwrap();
    }
    lab.run("cp main.cpuprofile worker.cpuprofile device");
    lab
}

fn read(lab: &Lab, name: &str) -> String {
    fs::read_to_string(lab.path("device").join(name)).unwrap_or_default()
}

fn threads(lab: &Lab) -> Vec<String> {
    let mut roots: Vec<_> = lab
        .folded("--threads")
        .0
        .iter()
        .map(|(stack, _)| stack.split(';').next().unwrap().to_owned())
        .collect();
    roots.sort();
    roots.dedup();
    roots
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
        let stacks = lab.record("--remote hdc://KEY1 -a -d 1");
        assert!(stacks.total() == samples && stacks.0 == direct.0, "{stacks}");
        lab.run("calor record --remote hdc -a -d 1 -o perf.data && cmp perf.data device/served");
    }
}

#[test]
fn hiperf_gets_its_own_flags_and_the_libraries_and_the_device_is_left_tidy() {
    let lab = lab();
    lab.setup("mkdir -p 'my libs/deep' && cp split 'my libs/deep/lib a.so' && echo text >'my libs/notes'");
    let stacks =
        lab.record("--remote hdc -p 7,8 -F 99 -C 0-1 -d 1 -lib 'my libs' --exclude-thread \"it's \\$x\"");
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
    let said = lab.run(r#"calor record --remote hdc --not_hdc_root -d 1 -- printf '<%s>\n' -a '"$x y"'"#).0;
    assert!(said.contains("<-a>\n<\"$x y\">\n") && !read(&lab, "hiperf.log").contains("[-a]"), "{said}");
    assert!(!read(&lab, "calls").contains("smode"));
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
    assert!(lab.run("calor stat --remote hdc -a -d 1").0.contains("1,000"));
    for word in ["prepare --app com.example.app --ability Main", "start", "stop"] {
        lab.run(&format!("calor record --remote hdc --control {word}"));
    }
    lab.stacks().assert_exact("main;round_of_work;sixty");
    let calls = read(&lab, "calls");
    assert!(calls.find("aa force-stop").unwrap() < calls.find("aa start").unwrap());
    assert!(read(&lab, "hiperf.log").ends_with("[record][--control][start]\n[record][--control][stop]\n"));
}

#[test]
fn ctrl_c_stops_hiperf_and_the_profile_still_comes() {
    let lab = lab();
    let mut near = Running(
        lab.sh("calor record --remote hdc -a").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );
    wait_for_file(&lab, "device/hiperf.pid");
    near.signal(Signal::SIGINT);
    assert!(near.0.wait().unwrap().success());
    lab.stacks().assert_exact("main;round_of_work;sixty");
}

#[test]
fn hiperf_stops_by_itself_when_the_desk_is_gone() {
    let lab = lab();
    let near = Running(
        lab.sh("calor record --remote hdc -a --patience 2")
            .process_group(0)
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let pid = wait_for_file(&lab, "device/hiperf.pid");
    drop(near);
    wait_for_end(&pid);
    assert!(lab.run("find device/data -name perf.data").0.contains("/calor-"));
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

#[test]
fn js_goes_through_the_debugger_of_each_thread() {
    let lab = lab();
    let [(main, calls), (worker, _)] = [11, 12].map(|tid| arkts_stand_in(tid, ""));
    let port = |place: &str| place.rsplit(':').next().unwrap().to_owned();
    lab.run(&format!("cd device && echo 4000001 >app.pid && echo {} >4000001PandaDebugger && echo {} >400000112PandaDebugger && true", port(&main), port(&worker)));
    lab.run("calor record --remote hdc --js --app com.example.app -d 0.1");
    assert!(calls.join().unwrap().ends_with(&["Profiler.stop {}".into()]) && threads(&lab).len() == 2);
    assert_eq!(read(&lab, "calls").matches("fport rm").count(), 2);
}

#[test]
fn js_by_signal_reboots_once_and_only_when_allowed() {
    let lab = lab();
    let line = "calor record --remote hdc --js=signal --app com.example.app -d 0.3";
    assert_one_line_failure(&lab.output(line), "the device is left as it was");
    assert!(!read(&lab, "calls").contains("param set"));
    lab.run(&format!("echo y >answer && {line} --ability Main <answer"));
    let first = lab.stacks().total();
    assert_eq!(threads(&lab), ["main (tid 11)", "worker 12 (tid 12)"]);
    lab.run(line);
    assert!(lab.path(FILES).join("com.example.app_2.cpuprofile").exists() && lab.stacks().total() == first);
    assert_eq!(read(&lab, "boot_id"), "first\nagain\n");
}

#[test]
fn an_app_that_would_die_of_the_signal_is_not_sent_it() {
    let lab = lab();
    lab.run("echo 0x6505c >device/persist.ark.properties && true");
    let output = lab.output("calor record --remote hdc --js=signal --app com.example.app --ability Main");
    assert_one_line_failure(&output, "to catch signal 39");
    assert!(!read(&lab, "calls").contains("kill -39"));
}

#[test]
fn a_cold_start_is_recorded_and_the_setting_is_put_back() {
    let lab = lab();
    lab.run("calor record --remote hdc --js=cold-start --app com.example.app --ability Main --yes -d 0.3");
    assert_eq!(threads(&lab), ["main (tid 11)", "worker 12 (tid 12)"]);
    assert_eq!(
        ["persist.ark.properties", "persist.ark.arkbundlename"].map(|name| read(&lab, name)),
        ["0x105c \n", "com.example.app \n"]
    );
}
