use super::{command_of, lab_for_all_modes, mode, read, write};
use crate::lab::{Lab, Running, assert_one_line_failure, skipped_unless, text};
use std::process::Stdio;

#[test]
fn recording_twice_keeps_the_first_profile() {
    let lab = lab_for_all_modes();
    for (arguments, file) in [
        ("record", "profile.calor"),
        ("record --heap -o heap", "heap"),
        ("record -z -o x.data", "x.data"),
        ("record --delay-unwind -o late", "late"),
        ("record --disable-unwind -o raw", "raw"),
        ("hotspot -o hot", "hot.calor"),
        ("hotspot --package", "hotspot.tar"),
    ] {
        for number in 1..=3 {
            lab.run(&format!("calor {arguments} -- true {number}"));
        }
        assert_eq!([command_of(&lab, &format!("{file}.old")), command_of(&lab, file)], ["true 2", "true 3"]);
    }
    assert_eq!(lab.run("ls -A").0.lines().filter(|name| name.starts_with('.')).count(), 0);
}

#[test]
fn a_flight_recorder_keeps_the_output_before_and_spares_other_files() {
    let lab = Lab::new();
    let order =
        |words: &str| format!("calor record --name harm-flight-{} --control {words}", std::process::id());
    write(&lab, "s.py", "mine");
    lab.run(&order("prepare --backtrack sleep 60"));
    lab.run(&order("output"));
    let first = read(&lab, "profile.calor");
    lab.run(&order("output"));
    let (refused, spared) = (lab.output(&order("output -o s.py")), read(&lab, "s.py"));
    lab.run(&order("output -o s.py --force"));
    lab.run(&order("stop"));
    assert_one_line_failure(&refused, "s.py is not a profile");
    assert_eq!((&*spared, &*command_of(&lab, "s.py")), (&b"mine"[..], "sleep 60"));
    assert_eq!((read(&lab, "profile.calor.old"), mode(&lab, "profile.calor")), (first, 0o600));
}

#[test]
fn a_file_of_another_kind_is_refused_before_the_command_starts() {
    let lab = lab_for_all_modes();
    let name = format!("--name harm-files-{}", std::process::id());
    for (arguments, file) in [
        ("record -o s.py", "s.py"),
        ("record --html in.c", "in.c"),
        ("record --heap -o s.py", "s.py"),
        ("record --heap --html index.html", "index.html"),
        ("record --toggle-signal USR2 -o s.py", "s_1.py"),
        (&format!("record --control prepare {name} -o s.py"), "s.py"),
        (&format!("record --control prepare {name} --backtrack -o s.py"), "s.py"),
        ("record --remote ssh://host.invalid -o s.py", "s.py"),
        ("record --logpath s.py", "s.py"),
        ("stat -o s.py", "s.py"),
        ("hotspot -o notes", "notes.txt"),
        ("hotspot --package -o backup", "backup.tar"),
    ] {
        write(&lab, file, "<!doctype html> mine");
        assert_one_line_failure(
            &lab.output(&format!("calor {arguments} -- touch ran")),
            &format!("{file} is not"),
        );
        assert_eq!((&*text(&read(&lab, file)), lab.path("ran").exists()), ("<!doctype html> mine", false));
    }
    assert_one_line_failure(
        &lab.output("calor record --inspect 127.0.0.1:0 -o s.py"),
        "s.py is not a profile",
    );
    assert!(!lab.path("profile.calor").exists() && !lab.path("notes.calor").exists());
    lab.run("calor record true");
    assert_one_line_failure(&lab.output("calor symbolize -o s.py"), "s.py is not a profile");
    assert_eq!(read(&lab, "s.py"), b"<!doctype html> mine");
}

#[test]
fn empty_files_and_calors_own_are_replaced_and_others_with_force() {
    let lab = Lab::new();
    lab.run("touch empty && echo mine >s.py && echo mine >in.c && echo mine >counts");
    lab.run("calor record --force -o s.py --html in.c true");
    assert_eq!((command_of(&lab, "s.py"), text(&read(&lab, "s.py.old"))), ("true".into(), "mine\n".into()));
    lab.run("calor stat --force -o counts true");
    lab.run("calor record -o empty --html in.c --logpath log true again");
    lab.run("calor stat -o counts --logpath log true again");
    assert_eq!((&*command_of(&lab, "empty"), lab.path("empty.old").exists()), ("true again", false));
    assert!(text(&read(&lab, "counts")).contains("'true again'"));
}

#[test]
fn pipes_and_devices_take_a_recording() {
    let lab = lab_for_all_modes();
    lab.run("mkfifo fifo");
    for mode in ["", "--heap"] {
        lab.run(&format!("sh -c 'cat fifo >copy & calor record {mode} -o fifo true || exit; wait'"));
        assert_eq!(command_of(&lab, "copy"), "true");
        lab.run(&format!("calor record {mode} -o /dev/null true"));
    }
    lab.run("calor record -o /dev/stdout true >redirected");
    assert_eq!(command_of(&lab, "redirected"), "true");
}

#[test]
fn no_command_overwrites_its_input() {
    let lab = Lab::new();
    lab.run("calor record true");
    lab.run("ln profile.calor link");
    let profile = read(&lab, "profile.calor");
    for line in [
        "calor report -o link",
        "calor report --html -i - -o link <profile.calor",
        "calor export --format folded -i - -o profile.calor <link",
        "calor dump -o link",
        "calor diff profile.calor profile.calor -o link",
        "calor report --logpath link",
        "calor record --force cat link",
        "calor record cat <link",
        "calor stat --append -o link cat profile.calor",
    ] {
        assert_one_line_failure(
            &lab.output(line),
            if line.contains("record") { "profile.calor" } else { "" },
        );
        assert_eq!(read(&lab, "link"), profile, "{line}");
        assert_eq!(read(&lab, "profile.calor"), profile, "{line}");
    }
}

#[test]
fn a_temporary_file_never_has_the_name_of_one_of_the_users() {
    let lab = Lab::new();
    write(&lab, "profile.calor.tmp", "mine");
    lab.run("calor record --delay-unwind true");
    assert_eq!(lab.run("sh -c 'ls profile*; cat *.tmp'").0, "profile.calor\nprofile.calor.tmp\nmine");
}

#[test]
fn a_path_that_is_being_recorded_to_is_refused() {
    let lab = lab_for_all_modes();
    lab.run("calor record -o other true");
    for first in ["record", "record --heap", "hotspot"] {
        let line = format!("calor {first} -- sh -c 'echo ready; cat'");
        let mut calor = Running::when_ready(lab.sh(&line).stdin(Stdio::piped()).stderr(Stdio::null()));
        for second in [
            "record --force touch ran",
            "record --heap touch ran",
            "hotspot touch ran",
            "symbolize other -o profile.calor",
            "report other -o profile.calor",
        ] {
            assert_one_line_failure(&lab.output(&format!("calor {second}")), "another recording is writing");
        }
        drop(calor.0.stdin.take());
        assert!(calor.0.wait().unwrap().success() && !lab.path("ran").exists());
        assert_eq!(command_of(&lab, "profile.calor"), "sh -c echo ready; cat");
    }
}

#[test]
fn a_prepared_recorder_leaves_the_old_file_alone_until_it_is_started() {
    let lab = Lab::new();
    let name = format!("--name harm-prepare-{}", std::process::id());
    for (verb, file) in [("record", "profile.calor"), ("record --disable-unwind", "raw"), ("stat", "counts")]
    {
        lab.run(&format!("calor {verb} -o {file} true"));
        let (old, control) = (read(&lab, file), verb.split(' ').next().unwrap());
        for is_started in [false, true] {
            lab.run(&format!("calor {verb} --control prepare {name} -o {file} sleep 60"));
            let prepared = read(&lab, file);
            if is_started {
                lab.run(&format!("calor {control} --control start {name}"));
            }
            lab.run(&format!("calor {control} --control stop {name}"));
            assert_eq!((prepared == old, read(&lab, file) == old), (true, !is_started), "{verb}");
        }
    }
    assert_eq!(command_of(&lab, "profile.calor.old"), "true");
}

#[test]
fn a_full_disk_costs_neither_the_old_profile_nor_the_new_one() {
    let lab = lab_for_all_modes();
    if skipped_unless(lab.as_anyone("unshare -rm true").status().unwrap().success(), "a mount namespace") {
        return;
    }
    let script = "mkdir small tmp; mount -t tmpfs -o size=64k none small; export TMPDIR=tmp
        calor record -o small/p.calor true old; cat /dev/zero >small/filler
        calor record --heap -o small/p.calor ls -d . 2>said; echo $?
        calor hotspot -o small/p true new 2>>said; echo $?
        cp small/p.calor after; chmod -R a+rX after tmp";
    write(&lab, "script", script);
    assert_eq!(text(&lab.as_anyone("unshare -rm sh script").output().unwrap().stdout), ".\n1\n1\n");
    let said = text(&read(&lab, "said"));
    let rescued =
        said.split("The recording is in ").skip(1).map(|rest| rest.split(" instead").next().unwrap());
    let commands: Vec<_> = ["after"].into_iter().chain(rescued).map(|file| command_of(&lab, file)).collect();
    assert_eq!(commands, ["true old", "ls -d .", "true new"], "{said}");
}
