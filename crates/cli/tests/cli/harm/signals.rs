use super::{MODES, read, write};
use crate::sandbox::{Running, Sandbox, assert_one_line_failure, skipped_unless, text, wait_until};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

#[test]
fn the_command_starts_with_the_callers_dispositions_mask_and_descriptors() {
    let sandbox = Sandbox::new();
    for caller in ["env --default-signal", "env --ignore-signal --block-signal=PIPE,USR2,TERM,RTMIN+2"] {
        let run = |mode: &str| {
            let stdout = sandbox.run(&format!("{caller} {mode} grep -E '^Sig(Blk|Ign)' /proc/self/status")).0;
            stdout.lines().filter(|line| line.starts_with("Sig")).collect::<Vec<_>>().join("\n")
        };
        for mode in MODES {
            assert_eq!(run(mode), run(""), "{caller} {mode}");
        }
        assert_eq!(run("calor stat -r 2 --"), [run(""), run("")].join("\n"));
    }
    for mode in MODES {
        assert_eq!(
            sandbox.output(&format!("{mode} test -e /proc/self/fd/0 <&-")).status.code(),
            Some(1),
            "{mode}"
        );
    }
}

#[test]
fn a_command_in_the_background_starts_with_them_too() {
    let sandbox = Sandbox::new();
    let name = format!("harm-signals-{}", std::process::id());
    sandbox.run("env --ignore-signal=PIPE cp /proc/self/status alone");
    sandbox.run(&format!(
        "env --ignore-signal=PIPE calor record --control prepare --name {name} cp /proc/self/status under"
    ));
    let ignored = |file: &str| {
        let status = text(&std::fs::read(sandbox.path(file)).unwrap_or_default());
        status.lines().find(|line| line.starts_with("SigIgn")).map(String::from)
    };
    wait_until("the command has run", || ignored("under").is_some());
    assert_eq!(ignored("under"), ignored("alone"));
}

#[test]
fn signals_that_a_service_handles_reach_it_as_often_as_they_are_sent() {
    let sandbox = Sandbox::new();
    let service = "for s in HUP QUIT INT ALRM; do trap \"echo $s >>heard\" $s; done
        echo ready; until [ -e stop ]; do sleep 0.05; done; exit 7";
    write(&sandbox, "service", service);
    for mode in MODES {
        // Ctrl-C and Ctrl-\ are hotspot's own keys.
        let signals = [Signal::SIGHUP, Signal::SIGALRM, Signal::SIGQUIT, Signal::SIGINT];
        let signals = &signals[..if mode.contains("hotspot") { 2 } else { 4 }];
        sandbox.setup("rm -f stop heard; touch heard; chmod 666 heard");
        let mut calor = Running::when_ready(
            sandbox.sh(&format!("env --default-signal {mode} sh service")).stderr(Stdio::null()),
        );
        let mut expected = String::new();
        for round in 0..2 {
            // Two requests to stop that come closer together than this count as one.
            std::thread::sleep(std::time::Duration::from_millis(600 * round));
            for &signal in signals {
                calor.signal(signal);
                expected += &format!("{}\n", &signal.as_str()[3..]);
                wait_until(&format!("{mode} passes {signal} on"), || {
                    text(&read(&sandbox, "heard")) == expected
                });
            }
        }
        sandbox.setup("touch stop");
        assert_eq!(calor.0.wait().unwrap().code(), Some(7), "{mode}");
    }
}

#[test]
fn a_signal_to_the_whole_job_reaches_the_command_once() {
    let sandbox = Sandbox::new();
    let service = "import os, signal, sys
wanted = [signal.SIGHUP, signal.SIGTERM, signal.SIGWINCH]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
if sys.argv[1] == 'apart':
    os.setpgid(0, 0)
print('ready', flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGWINCH:
    with open('heard', 'a') as file:
        print(signal.Signals(number).name, file=file)";
    write(&sandbox, "service.py", service);
    // Ctrl-C and its like are for hotspot itself.
    for mode in MODES.into_iter().filter(|mode| !mode.contains("hotspot")) {
        // A command that leaves the group would have led it without Calor, and been sent its signals.
        for place in ["within", "apart"] {
            sandbox.setup("rm -f heard; touch heard; chmod 666 heard");
            let mut command = sandbox.sh(&format!("env --default-signal {mode} python3 service.py {place}"));
            let mut calor = Running::when_ready(command.process_group(0).stderr(Stdio::null()));
            let (group, mut expected) = (Pid::from_raw(calor.0.id() as i32), String::new());
            for (signal, is_for_group) in
                [(Signal::SIGHUP, true), (Signal::SIGHUP, false), (Signal::SIGTERM, true)]
            {
                // While Calor is stopped, a second copy cannot merge with the first.
                calor.signal(Signal::SIGSTOP);
                wait_until("Calor has stopped", || status_of(&calor).contains("State:\tT"));
                if is_for_group {
                    killpg(group, signal).unwrap();
                } else {
                    calor.signal(signal);
                }
                expected += &format!("{signal}\n");
                let is_heard = || text(&read(&sandbox, "heard")) == expected;
                if is_for_group && place == "within" && !mode.contains("ptrace") {
                    wait_until(&format!("{mode}: the command hears {signal}"), is_heard);
                }
                calor.signal(Signal::SIGCONT);
                wait_until(&format!("{mode}: {signal} is heard {place}"), is_heard);
                wait_until("Calor has read it", || status_of(&calor).contains("ShdPnd:\t0000000000000000"));
            }
            calor.signal(Signal::SIGWINCH);
            assert!(calor.0.wait().unwrap().success(), "{mode} {place}");
            assert_eq!(text(&read(&sandbox, "heard")), expected, "{mode} {place}");
        }
    }
}

fn status_of(process: &Running) -> String {
    std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap()
}

#[test]
fn a_signal_from_the_command_to_its_parent_does_not_come_back() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("calor record sh -c 'kill -USR1 $PPID; sleep 0.3; echo alive'").0, "alive\n");
}

#[test]
fn an_error_leaves_no_command_running() {
    let sandbox = Sandbox::new();
    if skipped_unless(sandbox.output("unshare -c true").status.success(), "a user namespace") {
        return;
    }
    // Calor's last threads start after the launch, so the last limit to fail does so with the command running.
    // In a namespace of its own the limit counts only these processes.
    let first_to_suffice = (1..30).find(|limit| {
        let mut command = sandbox.sh(&format!("unshare -c prlimit --nproc={limit} calor record -d 0.1 cat"));
        let mut calor = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut input = calor.stdin.take().unwrap();
        let status = calor.wait().unwrap().code();
        assert!(input.write_all(b"x").is_err(), "with a limit of {limit} the command still reads");
        assert!([Some(0), Some(1)].contains(&status), "{limit}: {status:?}");
        status == Some(0)
    });
    assert!(first_to_suffice > Some(3), "{first_to_suffice:?}");
}

#[test]
fn a_file_that_cannot_be_made_is_known_before_the_launch() {
    let sandbox = Sandbox::new();
    // The file can be written, but a raw recording needs a new one.
    sandbox.run("mkdir closed && touch closed/out && chmod 555 closed");
    let output = sandbox.output("calor record --disable-unwind -o closed/out touch ran");
    sandbox.run("chmod 755 closed");
    assert_one_line_failure(&output, "cannot write closed/out");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn the_folder_of_a_killed_recorder_goes_with_the_next_recording() {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir -m 777 tmp tmp/calor-mine");
    let folders = || sandbox.path("tmp").read_dir().unwrap().count() - 1;
    for mode in ["calor record --", "calor record --heap --", "calor hotspot --"] {
        let line = format!("env TMPDIR=tmp {mode} sh -c 'echo $$ >pid; echo ready; exec cat'");
        let mut calor = Running::when_ready(sandbox.sh(&line).stdin(Stdio::piped()));
        let in_use = folders();
        sandbox.run("env TMPDIR=tmp calor record -o other.calor sh -c :");
        assert!(in_use > 0 && folders() == in_use, "{mode}");
        calor.0.kill().unwrap();
        drop(calor);
        let status = format!("/proc/{}/status", text(&read(&sandbox, "pid")).trim());
        wait_until("the command has ended", || {
            !std::fs::read_to_string(&status).is_ok_and(|it| it.contains("VmSize"))
        });
        sandbox.run("env TMPDIR=tmp calor record true");
        assert_eq!(folders(), 0, "{mode}");
    }
}
