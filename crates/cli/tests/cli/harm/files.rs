use super::{command_of, mode, read, write};
use crate::sandbox::{Running, Sandbox, assert_one_line_failure, skipped_unless, text};
use std::process::Stdio;

#[test]
fn recording_twice_keeps_the_first_profile() {
    let sandbox = Sandbox::new();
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
            sandbox.run(&format!("calor {arguments} -- true {number}"));
        }
        assert_eq!(
            [command_of(&sandbox, &format!("{file}.old")), command_of(&sandbox, file)],
            ["true 2", "true 3"]
        );
    }
    assert_eq!(sandbox.run("ls -A").0.lines().filter(|name| name.starts_with('.')).count(), 0);
}

#[test]
fn a_flight_recorder_keeps_the_output_before_and_spares_other_files() {
    let sandbox = Sandbox::new();
    let order =
        |words: &str| format!("calor record --name harm-flight-{} --control {words}", std::process::id());
    write(&sandbox, "s.py", "mine");
    sandbox.run(&order("prepare --backtrack sleep 60"));
    sandbox.run(&order("output"));
    let first = read(&sandbox, "profile.calor");
    sandbox.run(&order("output"));
    let (refused, spared) = (sandbox.output(&order("output -o s.py")), read(&sandbox, "s.py"));
    sandbox.run(&order("output -o s.py --force"));
    sandbox.run(&order("stop"));
    assert_one_line_failure(&refused, "s.py is not a profile");
    assert_eq!((&*spared, &*command_of(&sandbox, "s.py")), (&b"mine"[..], "sleep 60"));
    assert_eq!((read(&sandbox, "profile.calor.old"), mode(&sandbox, "profile.calor")), (first, 0o600));
}

#[test]
fn a_file_of_another_kind_is_refused_before_the_command_starts() {
    let sandbox = Sandbox::new();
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
        write(&sandbox, file, "<!doctype html> mine");
        assert_one_line_failure(
            &sandbox.output(&format!("calor {arguments} -- touch ran")),
            &format!("{file} is not"),
        );
        assert_eq!(
            (&*text(&read(&sandbox, file)), sandbox.path("ran").exists()),
            ("<!doctype html> mine", false)
        );
    }
    assert_one_line_failure(
        &sandbox.output("calor record --inspect 127.0.0.1:0 -o s.py"),
        "s.py is not a profile",
    );
    assert!(!sandbox.path("profile.calor").exists() && !sandbox.path("notes.calor").exists());
    sandbox.run("calor record true");
    assert_one_line_failure(&sandbox.output("calor symbolize -o s.py"), "s.py is not a profile");
    assert_eq!(read(&sandbox, "s.py"), b"<!doctype html> mine");
}

#[test]
fn empty_files_and_calors_own_are_replaced_and_others_with_force() {
    let sandbox = Sandbox::new();
    sandbox.run("touch empty && echo mine >s.py && echo mine >in.c && echo mine >counts");
    sandbox.run("calor record --force -o s.py --html in.c true");
    assert_eq!(
        (command_of(&sandbox, "s.py"), text(&read(&sandbox, "s.py.old"))),
        ("true".into(), "mine\n".into())
    );
    sandbox.run("calor stat --force -o counts true");
    sandbox.run("calor record -o empty --html in.c --logpath log true again");
    sandbox.run("calor stat -o counts --logpath log true again");
    assert_eq!((&*command_of(&sandbox, "empty"), sandbox.path("empty.old").exists()), ("true again", false));
    assert!(text(&read(&sandbox, "counts")).contains("'true again'"));
}

#[test]
fn pipes_and_devices_take_a_recording() {
    let sandbox = Sandbox::new();
    sandbox.run("mkfifo fifo");
    for mode in ["", "--heap"] {
        sandbox.run(&format!("sh -c 'cat fifo >copy & calor record {mode} -o fifo true || exit; wait'"));
        assert_eq!(command_of(&sandbox, "copy"), "true");
        sandbox.run(&format!("calor record {mode} -o /dev/null true"));
    }
    sandbox.run("calor record -o /dev/stdout true >redirected");
    assert_eq!(command_of(&sandbox, "redirected"), "true");
}

#[test]
fn no_command_overwrites_its_input() {
    let sandbox = Sandbox::new();
    sandbox.run("calor record true");
    sandbox.run("ln profile.calor link");
    let profile = read(&sandbox, "profile.calor");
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
            &sandbox.output(line),
            if line.contains("record") { "profile.calor" } else { "" },
        );
        assert_eq!(read(&sandbox, "link"), profile, "{line}");
        assert_eq!(read(&sandbox, "profile.calor"), profile, "{line}");
    }
}

#[test]
fn a_temporary_file_never_has_the_name_of_one_of_the_users() {
    let sandbox = Sandbox::new();
    write(&sandbox, "profile.calor.tmp", "mine");
    sandbox.run("calor record --delay-unwind true");
    assert_eq!(sandbox.run("sh -c 'ls profile*; cat *.tmp'").0, "profile.calor\nprofile.calor.tmp\nmine");
}

#[test]
fn a_path_that_is_being_recorded_to_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("calor record -o other true");
    for first in ["record", "record --heap", "hotspot"] {
        let line = format!("calor {first} -- sh -c 'echo ready; cat'");
        let mut calor = Running::when_ready(sandbox.sh(&line).stdin(Stdio::piped()).stderr(Stdio::null()));
        for second in [
            "record --force touch ran",
            "record --heap touch ran",
            "hotspot touch ran",
            "symbolize other -o profile.calor",
            "report other -o profile.calor",
        ] {
            assert_one_line_failure(
                &sandbox.output(&format!("calor {second}")),
                "another recording is writing",
            );
        }
        drop(calor.0.stdin.take());
        assert!(calor.0.wait().unwrap().success() && !sandbox.path("ran").exists());
        assert_eq!(command_of(&sandbox, "profile.calor"), "sh -c echo ready; cat");
    }
}

#[test]
fn a_prepared_recorder_leaves_the_old_file_alone_until_it_is_started() {
    let sandbox = Sandbox::new();
    let name = format!("--name harm-prepare-{}", std::process::id());
    for (verb, file) in [("record", "profile.calor"), ("record --disable-unwind", "raw"), ("stat", "counts")]
    {
        sandbox.run(&format!("calor {verb} -o {file} true"));
        let (old, control) = (read(&sandbox, file), verb.split(' ').next().unwrap());
        for is_started in [false, true] {
            sandbox.run(&format!("calor {verb} --control prepare {name} -o {file} sleep 60"));
            let prepared = read(&sandbox, file);
            if is_started {
                sandbox.run(&format!("calor {control} --control start {name}"));
            }
            sandbox.run(&format!("calor {control} --control stop {name}"));
            assert_eq!((prepared == old, read(&sandbox, file) == old), (true, !is_started), "{verb}");
        }
    }
    assert_eq!(command_of(&sandbox, "profile.calor.old"), "true");
}

#[test]
fn a_full_disk_costs_neither_the_old_profile_nor_the_new_one() {
    let sandbox = Sandbox::new();
    if skipped_unless(sandbox.as_anyone("unshare -rm true").status().unwrap().success(), "a mount namespace")
    {
        return;
    }
    let script = "mkdir small tmp; mount -t tmpfs -o size=64k none small; export TMPDIR=tmp
        calor record -o small/p.calor true old; cat /dev/zero >small/filler
        calor record --heap -o small/p.calor ls -d . 2>said; echo $?
        calor hotspot -o small/p true new 2>>said; echo $?
        cp small/p.calor after; chmod -R a+rX after tmp";
    write(&sandbox, "script", script);
    assert_eq!(text(&sandbox.as_anyone("unshare -rm sh script").output().unwrap().stdout), ".\n1\n1\n");
    let said = text(&read(&sandbox, "said"));
    let rescued =
        said.split("The recording is in ").skip(1).map(|rest| rest.split(" instead").next().unwrap());
    let commands: Vec<_> =
        ["after"].into_iter().chain(rescued).map(|file| command_of(&sandbox, file)).collect();
    assert_eq!(commands, ["true old", "ls -d .", "true new"], "{said}");
}

#[test]
fn an_older_profile_that_the_command_reads_is_not_pushed_out() {
    let sandbox = Sandbox::new();
    sandbox.run("calor record true && calor record true");
    let old = std::fs::read(sandbox.path("profile.calor.old")).unwrap();
    let output = sandbox.output("calor record -- calor info profile.calor.old");
    crate::sandbox::assert_one_line_failure(&output, "profile.calor.old is an input of the command");
    assert_eq!(std::fs::read(sandbox.path("profile.calor.old")).unwrap(), old);
}

#[test]
fn a_background_recorder_is_not_given_a_stream_that_it_cannot_reach() {
    let output = Sandbox::new().output("calor record --control output -o /dev/stdout");
    crate::sandbox::assert_one_line_failure(&output, "give -o a file or a named pipe");
}
