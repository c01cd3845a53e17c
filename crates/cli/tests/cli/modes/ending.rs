//! Every mode gets the names that come only after the recording.

use super::Recorder;
use crate::sandbox::{Running, Sandbox};
use std::time::Duration;

#[test]
fn a_map_that_is_written_at_exit_names_the_earlier_segments_and_profiles() {
    let sandbox = Sandbox::new();
    if sandbox.lacks_perf_events() {
        return;
    }
    sandbox.cc("late_map.c", "late", "-O1");
    for (mode, files) in [
        ("hotspot -o hot", "hot.calor"),
        ("record --every 0.4", "profiles/*"),
        ("record --backtrack --toggle-signal USR2", "profile_1.calor"),
    ] {
        let printed = sandbox.run(&format!("calor {mode} ./late")).0;
        sandbox.setup("rm \"$(cat map)\"");
        let stacks = sandbox.folded(&format!("--weight samples {files}"));
        assert!(stacks.share_under("generated") > 0.9, "{mode}\n{stacks}");
        assert_eq!(printed.contains("generated"), mode.starts_with("hotspot"), "{printed}");
    }
}

/// A sandbox with the stripped program `split`, and the words that run Calor with a server that has its debug file.
fn with_debug_file() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.cc("split.c", "unstripped", "-g");
    sandbox.setup(
        "folder=store/buildid/$(readelf -n unstripped | sed -n 's/.*Build ID: //p'); mkdir -p $folder
         objcopy --only-keep-debug unstripped $folder/debuginfo; strip unstripped -o split; chmod -R a+rX .",
    );
    let calor = format!("env DEBUGINFOD_URLS=file://{} calor", sandbox.path("store").display());
    (sandbox, calor)
}

#[test]
fn hotspot_reports_with_the_servers_debug_files() {
    let (sandbox, calor) = with_debug_file();
    let printed = sandbox.run(&format!("{calor} hotspot -f 1000 ./split 200")).0;
    assert!(printed.contains("sixty") && sandbox.stacks().under("sixty") > 0, "{printed}");
}

#[test]
fn every_profile_of_a_folder_gets_the_debug_file_that_was_asked_for_once() {
    let (sandbox, calor) = with_debug_file();
    let said = sandbox.run(&format!("{calor} record --every 0.3 --engine ptrace ./split 1000")).1;
    let stacks = sandbox.folded("profiles/*");
    assert!(
        stacks.under("sixty") > 0 && stacks.weight(|stack| stack.contains("split+0x")) == 0,
        "{said}{stacks}"
    );
    assert_eq!(said.matches("debug files of split").count(), 1, "{said}");
}

#[test]
fn toggled_profiles_and_windows_get_them_too() {
    for flags in ["-d 0.3", "--backtrack"] {
        let (sandbox, calor) = with_debug_file();
        let program = Running(sandbox.sh("./split 60000").spawn().unwrap());
        std::thread::sleep(Duration::from_millis(100));
        let recorder = Recorder::ready(
            &sandbox,
            &format!("{calor} record --toggle-signal USR2 {flags} -p {}", program.pid()),
        );
        for number in 1..=2 {
            std::thread::sleep(Duration::from_millis(200));
            recorder.trigger();
            recorder.wait_for("with the debug files", 1);
            recorder.wait_for(&format!("into profile_{number}.calor"), 1);
            assert!(sandbox.folded(&format!("profile_{number}.calor")).under("sixty") > 0, "{flags}");
        }
        recorder.stop();
    }
}
