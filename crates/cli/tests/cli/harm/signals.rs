use super::{MODES, lab_for_all_modes, read, write};
use crate::lab::{Lab, Running, text, wait_until};
use nix::sys::signal::Signal;
use std::process::Stdio;

#[test]
fn the_command_starts_with_the_callers_dispositions_mask_and_descriptors() {
    let lab = lab_for_all_modes();
    for caller in ["env --default-signal", "env --ignore-signal --block-signal=PIPE,USR2,TERM,RTMIN+2"] {
        let run = |mode: &str| {
            let stdout = lab.run(&format!("{caller} {mode} grep -E '^Sig(Blk|Ign)' /proc/self/status")).0;
            stdout.lines().filter(|line| line.starts_with("Sig")).collect::<Vec<_>>().join("\n")
        };
        for mode in MODES {
            assert_eq!(run(mode), run(""), "{caller} {mode}");
        }
        assert_eq!(run("calor stat -r 2 --"), [run(""), run("")].join("\n"));
    }
    for mode in MODES {
        assert_eq!(
            lab.output(&format!("{mode} test -e /proc/self/fd/0 <&-")).status.code(),
            Some(1),
            "{mode}"
        );
    }
}

#[test]
fn a_command_in_the_background_starts_with_them_too() {
    let lab = Lab::new();
    let name = format!("harm-signals-{}", std::process::id());
    lab.run("env --ignore-signal=PIPE cp /proc/self/status alone");
    lab.run(&format!(
        "env --ignore-signal=PIPE calor record --control prepare --name {name} cp /proc/self/status under"
    ));
    let ignored = |file: &str| {
        let status = text(&std::fs::read(lab.path(file)).unwrap_or_default());
        status.lines().find(|line| line.starts_with("SigIgn")).map(String::from)
    };
    wait_until("the command has run", || ignored("under").is_some());
    assert_eq!(ignored("under"), ignored("alone"));
}

#[test]
fn signals_that_a_service_handles_reach_it_as_often_as_they_are_sent() {
    let lab = lab_for_all_modes();
    let service = "for s in HUP QUIT INT ALRM; do trap \"echo $s >>heard\" $s; done
        echo ready; until [ -e stop ]; do sleep 0.05; done; exit 7";
    write(&lab, "service", service);
    for mode in MODES {
        // Ctrl-C and Ctrl-\ are hotspot's own keys.
        let signals = [Signal::SIGHUP, Signal::SIGALRM, Signal::SIGQUIT, Signal::SIGINT];
        let signals = &signals[..if mode.contains("hotspot") { 2 } else { 4 }];
        lab.setup("rm -f stop heard; touch heard; chmod 666 heard");
        let mut calor = Running::when_ready(
            lab.sh(&format!("env --default-signal {mode} sh service")).stderr(Stdio::null()),
        );
        let mut expected = String::new();
        for round in 0..2 {
            // Two requests to stop that come closer together than this count as one.
            std::thread::sleep(std::time::Duration::from_millis(600 * round));
            for &signal in signals {
                calor.signal(signal);
                expected += &format!("{}\n", &signal.as_str()[3..]);
                wait_until(&format!("{mode} passes {signal} on"), || text(&read(&lab, "heard")) == expected);
            }
        }
        lab.setup("touch stop");
        assert_eq!(calor.0.wait().unwrap().code(), Some(7), "{mode}");
    }
}

#[test]
fn a_signal_from_the_command_to_its_parent_does_not_come_back() {
    let lab = Lab::new();
    assert_eq!(lab.run("calor record sh -c 'kill -USR1 $PPID; sleep 0.3; echo alive'").0, "alive\n");
}

#[test]
fn an_error_leaves_no_command_running() {
    let lab = Lab::new();
    // The file can be written, but a raw recording needs a new one, which is made after the launch.
    lab.run("mkdir closed && touch closed/out && chmod 555 closed");
    let output = lab.output("calor record --disable-unwind -o closed/out sh -c 'sleep 20; echo went on'");
    assert_eq!((output.status.code(), &*text(&output.stdout)), (Some(1), ""), "{}", text(&output.stderr));
    lab.run("chmod 755 closed");
}

#[test]
fn the_folder_of_a_killed_recorder_goes_with_the_next_recording() {
    let lab = lab_for_all_modes();
    lab.setup("mkdir -m 777 tmp tmp/calor-mine");
    let folders = || lab.path("tmp").read_dir().unwrap().count() - 1;
    for mode in ["calor record --", "calor record --heap --", "calor hotspot --"] {
        let line = format!("env TMPDIR=tmp {mode} sh -c 'echo $$ >pid; echo ready; exec cat'");
        let mut calor = Running::when_ready(lab.sh(&line).stdin(Stdio::piped()));
        let in_use = folders();
        lab.run("env TMPDIR=tmp calor record -o other.calor sh -c :");
        assert!(in_use > 0 && folders() == in_use, "{mode}");
        calor.0.kill().unwrap();
        drop(calor);
        let status = format!("/proc/{}/status", text(&read(&lab, "pid")).trim());
        wait_until("the command has ended", || {
            !std::fs::read_to_string(&status).is_ok_and(|it| it.contains("VmSize"))
        });
        lab.run("env TMPDIR=tmp calor record sh -c :");
        assert_eq!(folders(), 0, "{mode}");
    }
}
