//! Profiles of an ArkTS app, through `--inspect` and `--remote hdc --js`.

use super::arkts_server::{connect_server, debugger, gone};
use super::hdc::{FILES, read, sandbox};
use crate::sandbox::{Sandbox, assert_one_line_failure};

const PID: u32 = 4_000_001;

fn threads(sandbox: &Sandbox) -> Vec<String> {
    let mut roots: Vec<_> = sandbox
        .folded("--threads")
        .0
        .iter()
        .map(|(stack, _)| stack.split(';').next().unwrap().to_owned())
        .collect();
    roots.sort();
    roots.dedup();
    roots
}

/// Has the stand-in for hdc forward this far end to a port of this machine.
fn serve_as(sandbox: &Sandbox, far_end: &str, port: u16) {
    std::fs::write(sandbox.path("device").join(far_end), port.to_string()).unwrap();
}

#[test]
fn inspect_starts_with_the_handshake_and_keeps_the_tags() {
    let sandbox = Sandbox::new();
    let [main, worker] = [11, 12].map(|tid| debugger(tid, ""));
    sandbox.run(&format!(
        "calor record --inspect {} --inspect ws://127.0.0.1:{} -f 2000 -d 0.1",
        main.port, worker.port
    ));
    assert_eq!(
        main.outcome.join().unwrap(),
        [
            "Profiler.enable {}",
            "Profiler.setSamplingInterval {\"interval\":500}",
            "Profiler.start {}",
            "Runtime.runIfWaitingForDebugger {}",
            "Profiler.stop {}"
        ]
    );
    let [first, second] = [11, 12].map(|tid| sandbox.folded(&format!("--tids {tid}")).total());
    assert!(first > 0 && first == second);
    assert!(sandbox.run("calor report --sort category").0.contains("AOT"));

    let busy = debugger(11, "Profiler.start").port;
    let output = sandbox.output(&format!("calor record --inspect {busy}"));
    assert_one_line_failure(&output, "refused Profiler.start: it is busy");
}

#[test]
fn js_goes_through_the_sockets_of_an_app_that_has_them() {
    let sandbox = sandbox();
    sandbox.run(&format!("echo {PID} >device/app.pid && true"));
    serve_as(&sandbox, &format!("{PID}PandaDebugger"), debugger(11, "").port);
    serve_as(&sandbox, &format!("{PID}12PandaDebugger"), debugger(12, "").port);
    sandbox.run("calor record --remote hdc --js --app com.example.app -d 0.1");
    assert_eq!(threads(&sandbox), ["main (tid 11)", "worker 12 (tid 12)"]);
    assert_eq!(read(&sandbox, "calls").matches("fport rm").count(), 2);
}

#[test]
fn js_reaches_a_64_bit_app_through_ark_and_leaves_new_workers_free_to_run() {
    let sandbox = sandbox();
    // OpenHarmony 5.0, 5.1 and later versions each have a word of their own.
    for goodbye in ["layoutClose", "stopDebugger", "disconnect"] {
        let server = connect_server(PID, &[12, 13], goodbye);
        serve_as(&sandbox, &format!("ark:{PID}@connect"), server.port);
        serve_as(&sandbox, &format!("ark:{PID}@Debugger"), debugger(11, "").port);
        serve_as(&sandbox, &format!("ark:{PID}@12@Debugger"), debugger(12, "").port);
        // Worker 13 has ended since it was listed.
        serve_as(&sandbox, &format!("ark:{PID}@13@Debugger"), gone().port);
        sandbox.run(&format!("calor record --remote hdc --not_hdc_root --js -p {PID} -d 0.1"));
        assert!(!server.outcome.join().unwrap(), "{goodbye}");
        assert_eq!(threads(&sandbox), ["main (tid 11)", "worker 12 (tid 12)"]);
        assert!(sandbox.info()["notes"].to_string().contains("The profile of worker 13 is missing"));
    }
    assert_eq!(read(&sandbox, "calls").matches("fport rm").count(), 12);
}

#[test]
fn js_by_signal_reboots_once_and_only_when_allowed() {
    let sandbox = sandbox();
    let line = "calor record --remote hdc --js=signal --app com.example.app -d 0.3";
    assert_one_line_failure(&sandbox.output(line), "the device is left as it was");
    assert!(!read(&sandbox, "calls").contains("param set"));
    sandbox.run(&format!("echo y >answer && {line} --ability Main <answer"));
    let first = sandbox.stacks().total();
    assert_eq!(threads(&sandbox), ["main (tid 11)", "worker 12 (tid 12)"]);
    sandbox.run(line);
    assert!(
        sandbox.path(FILES).join("com.example.app_2.cpuprofile").exists()
            && sandbox.stacks().total() == first
    );
    assert_eq!(read(&sandbox, "boot_id"), "first\nagain\n");
}

#[test]
fn an_app_that_would_die_of_the_signal_is_not_sent_it() {
    let sandbox = sandbox();
    sandbox.run("echo 0x6505c >device/persist.ark.properties && true");
    let output = sandbox.output("calor record --remote hdc --js=signal --app com.example.app --ability Main");
    assert_one_line_failure(&output, "to catch signal 39");
    assert!(!read(&sandbox, "calls").contains("kill -39"));
}

#[test]
fn a_cold_start_is_recorded_and_the_setting_is_put_back() {
    let sandbox = sandbox();
    sandbox
        .run("calor record --remote hdc --js=cold-start --app com.example.app --ability Main --yes -d 0.3");
    assert_eq!(threads(&sandbox), ["main (tid 11)", "worker 12 (tid 12)"]);
    assert_eq!(
        ["persist.ark.properties", "persist.ark.arkbundlename"].map(|name| read(&sandbox, name)),
        ["0x105c \n", "com.example.app \n"]
    );
}
