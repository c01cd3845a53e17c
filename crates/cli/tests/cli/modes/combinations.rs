//! Flags that say when profiles begin and end, with each other and with the flags for what is shown.

use super::{Recorder, files_in, info};
use crate::sandbox::{Running, Sandbox, skipped_unless, text, wait_until};
use nix::sys::signal::Signal;
use std::time::Duration;

/// A sandbox, and in it a program that is busy in `first` until SIGUSR1, and then in `second`.
fn phases() -> (Sandbox, Running) {
    let sandbox = Sandbox::with("phases");
    let program = Running::when_ready(&mut sandbox.sh("./phases"));
    (sandbox, program)
}

/// Returns when the program has had the CPU time to leave the function that it was in.
fn next_phase(program: &Running) {
    let cpu_ns = || -> u64 {
        let figures = std::fs::read_to_string(format!("/proc/{}/schedstat", program.pid())).unwrap();
        figures.split(' ').next().unwrap().parse().unwrap()
    };
    program.signal(Signal::SIGUSR1);
    let before = cpu_ns();
    wait_until("the program has gone on", || cpu_ns() > before + 20_000_000);
}

/// Whether `first` and `second` are in a profile.
fn has_phases(sandbox: &Sandbox, files: &str) -> [bool; 2] {
    let stacks = sandbox.folded(files);
    ["first", "second"].map(|name| stacks.under(name) > 0)
}

#[test]
fn each_signal_gives_a_profile_of_the_duration_with_its_page_and_its_report() {
    let (sandbox, program) = phases();
    let flags = "--toggle-signal USR2 -d 300ms --html page.html --report -z -o run.data";
    let recorder = Recorder::ready(&sandbox, &format!("calor record {flags} -p {}", program.pid()));
    for number in 1..=2 {
        recorder.trigger();
        recorder.wait_for(&format!("into run_{number}.data"), 1);
        next_phase(&program);
    }
    recorder.stop();
    assert_eq!(
        [has_phases(&sandbox, "run_1.data"), has_phases(&sandbox, "run_2.data")],
        [[true, false], [false, true]]
    );
    assert!(info(&sandbox, "run_2.data")["duration_ns"].as_u64() >= Some(300_000_000));
    assert!(sandbox.setup("gunzip <run_2.data | head -c 8") == "PERFILE2");
    assert_eq!(sandbox.setup("grep -l '<title>Calor' page*"), "page_1.html\npage_2.html\n");
    let printed = sandbox.setup("cat printed");
    assert!(printed.contains("first") && printed.contains("second"), "{printed}");
}

#[test]
fn a_size_limit_ends_a_toggled_profile_and_not_the_recording() {
    let (sandbox, program) = phases();
    let line = format!("calor record --toggle-signal USR2 --data-limit 1K -p {}", program.pid());
    let recorder = Recorder::ready(&sandbox, &line);
    for number in 1..=2 {
        recorder.trigger();
        recorder.wait_for(&format!("into profile_{number}.calor"), 1);
    }
    recorder.stop();
    assert!(sandbox.path("profile_2.calor").metadata().unwrap().len() >= 1024);
}

#[test]
fn a_signal_saves_the_flight_recorders_window() {
    let (sandbox, program) = phases();
    let line = format!("calor record --backtrack --toggle-signal USR2 --html page.html -p {}", program.pid());
    let recorder = Recorder::ready(&sandbox, &line);
    for number in 1..=2 {
        std::thread::sleep(Duration::from_millis(300));
        recorder.trigger();
        recorder.wait_for(&format!("into profile_{number}.calor"), 1);
        next_phase(&program);
    }
    recorder.stop();
    assert_eq!(sandbox.setup("ls p*_*"), "page_1.html\npage_2.html\nprofile_1.calor\nprofile_2.calor\n");
    assert_eq!(
        [1, 2].map(|number| has_phases(&sandbox, &format!("profile_{number}.calor"))),
        [[true, false], [true, true]]
    );
}

#[test]
fn the_order_to_a_flight_recorder_prints_the_summary_and_the_report() {
    let (sandbox, program) = phases();
    let control = format!("calor record --name modes-window-{} --control", program.pid());
    sandbox.run(&format!("{control} prepare --backtrack --report --html page.html -p {}", program.pid()));
    std::thread::sleep(Duration::from_millis(300));
    let (printed, said) = sandbox.run(&format!("{control} output"));
    assert!(printed.contains("first") && printed.ends_with("output sampling success.\n"), "{printed}");
    assert!(
        said.contains("into profile.calor") && sandbox.path("page.html").metadata().unwrap().len() > 0,
        "{said}"
    );
    sandbox.run(&format!("{control} stop"));
}

#[test]
fn a_folder_is_filled_from_start_to_stop_in_the_background() {
    let (sandbox, program) = phases();
    let control = format!("calor record --name modes-folder-{} --control", program.pid());
    sandbox.run(&format!(
        "{control} prepare --every 0.2 --engine ptrace --html latest.html -p {}",
        program.pid()
    ));
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(files_in(&sandbox, "profiles"), [""; 0]);
    next_phase(&program);
    sandbox.run(&format!("{control} start"));
    wait_until("a page is written meanwhile", || sandbox.path("latest.html").metadata().unwrap().len() > 0);
    wait_until("there are three profiles", || files_in(&sandbox, "profiles").len() >= 3);
    let said = sandbox.run(&format!("{control} stop")).1;
    let files = files_in(&sandbox, "profiles");
    assert!(said.contains(&format!("recorded {} profiles", files.len())), "{said}");
    assert!(said.matches("Next ").count() == 1 && said.contains("into profiles\n"), "{said}");
    let taken = |printed: &str| printed.lines().find(|line| line.starts_with("Samples")).map(String::from);
    assert_eq!(taken(&said).unwrap(), taken(&sandbox.run("calor info profiles/*.calor").0).unwrap());
    assert_eq!(has_phases(&sandbox, "profiles/*"), [false, true]);
}

#[test]
fn signals_switch_a_continuous_recording_on_and_off() {
    let (sandbox, program) = phases();
    let line = format!(
        "calor record --every 0.2 --engine ptrace --toggle-signal USR2 -d 0.5 -v -p {}",
        program.pid()
    );
    let recorder = Recorder::ready(&sandbox, &line);
    let mut stretches: Vec<Vec<String>> = Vec::new();
    for _ in 0..2 {
        recorder.trigger();
        let total = |files: &[String]| -> u64 {
            let closed = files.iter().filter(|file| file.ends_with(".calor"));
            closed.map(|file| info(&sandbox, file)["duration_ns"].as_u64().unwrap()).sum()
        };
        let earlier = stretches.concat().len();
        wait_until("-d has passed", || total(&files_in(&sandbox, "profiles")[earlier..]) >= 500_000_000);
        stretches.push(files_in(&sandbox, "profiles").split_off(earlier));
        next_phase(&program);
    }
    recorder.stop();
    assert!(stretches.iter().all(|files| files.len() >= 2), "{stretches:?}");
    assert_eq!(has_phases(&sandbox, &stretches[0].join(" ")), [true, false]);
    assert_eq!(has_phases(&sandbox, &stretches[1].join(" ")), [false, true]);
}

#[test]
fn a_size_limit_closes_a_folders_profile_early() {
    let (sandbox, program) = phases();
    let line = format!(
        "calor record --every 1h --engine ptrace -f 1000 --data-limit 1K -p {} 2>said",
        program.pid()
    );
    let _recorder = Running(sandbox.sh(&line).spawn().unwrap());
    wait_until("one is closed, and the next begun", || {
        sandbox.path("profiles").exists() && files_in(&sandbox, "profiles").len() >= 2
    });
}

#[test]
fn a_command_beside_an_attach_says_for_how_long() {
    let (sandbox, program) = phases();
    for command in ["record", "hotspot -f 1000"] {
        let output =
            sandbox.output(&format!("calor {command} -p {} sh -c 'sleep 0.3; exit 5'", program.pid()));
        assert_eq!((output.status.code(), has_phases(&sandbox, "")), (Some(5), [true, false]), "{command}");
    }
}

#[test]
fn a_commands_child_is_left_out_by_its_name() {
    let sandbox = Sandbox::with("split");
    sandbox.setup("cp split other");
    sandbox
        .run("calor record --exclude-process other --exclude-thread nobody sh -c './split 100; ./other 100'");
    let report = sandbox.read("report --sort comm");
    assert!(report.contains("split") && !report.lines().any(|row| row.ends_with(" other")), "{report}");
}

#[test]
fn a_full_disk_is_named_and_leaves_no_empty_raw_file() {
    let sandbox = Sandbox::new();
    if skipped_unless(sandbox.as_anyone("unshare -rm true").status().unwrap().success(), "a mount namespace")
        || sandbox.lacks_perf_events()
    {
        return;
    }
    let script = "mkdir small; mount -t tmpfs -o size=4k none small; cat /dev/zero >small/filler 2>/dev/null
        calor record --delay-unwind -o small/p true; echo $?; ls -A small";
    std::fs::write(sandbox.path("script"), script).unwrap();
    let output = sandbox.as_anyone("unshare -rm sh script").output().unwrap();
    let said = text(&output.stderr);
    assert!(said.contains("cannot write small/p.tmp"), "{said}");
    assert_eq!(text(&output.stdout), "1\nfiller\n");
}
