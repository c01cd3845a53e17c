use crate::sandbox::{Sandbox, text};

/// Runs a line whose standard output, and with `both` its standard error too, is a pipe that no one reads.
fn into_closed_pipe(sandbox: &Sandbox, line: &str, both: bool) -> (Option<i32>, String) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = sandbox.sh(line);
    if both {
        command.stderr(writer.try_clone().unwrap());
    }
    let output = command.stdout(writer).output().unwrap();
    (output.status.code(), text(&output.stderr))
}

#[test]
fn a_closed_pipe_is_quiet_and_leaves_the_commands_status() {
    let sandbox = Sandbox::new();
    for mode in ["record --report", "record --heap --report", "hotspot", "stat", "stat -I 10"] {
        for both in [false, true] {
            let (status, said) =
                into_closed_pipe(&sandbox, &format!("calor {mode} -- sh -c 'sleep 0.05; exit 7'"), both);
            assert!(status == Some(7) && !said.contains("pipe"), "{mode}: {status:?} {said}");
        }
    }
}

#[test]
fn a_closed_pipe_does_not_cut_short_the_gathering_of_binaries() {
    let sandbox = Sandbox::with("split");
    sandbox.record("./split 100");
    let cached = || sandbox.run("sh -c 'find binary_cache -type f | sort; rm -r binary_cache'").0;
    sandbox.run("calor symbols");
    let all = cached();
    assert_eq!(into_closed_pipe(&sandbox, "calor symbols", false).0, Some(0));
    assert!(all.lines().count() > 1 && cached() == all, "{all}");
}

#[test]
fn a_recording_into_a_pipe_that_closes_is_a_failure() {
    let sandbox = Sandbox::new();
    sandbox.run("mkfifo fifo && mkdir tmp");
    for mode in ["", "--heap"] {
        let command = "sh -c \"until [ -e closed ]; do :; done\"";
        let line = format!(
            "rm -f closed; (: <fifo; touch closed) & TMPDIR=tmp calor record {mode} -o fifo {command}"
        );
        let output = sandbox.output(&format!("sh -c '{line}'"));
        assert!(
            output.status.code() == Some(1) && text(&output.stderr).contains("cannot write fifo"),
            "{mode}"
        );
    }
}

#[test]
fn orders_to_a_background_recorder_keep_their_status_behind_a_closed_pipe() {
    let sandbox = Sandbox::new();
    for (verb, options, file) in [("record", "--report", "profile.calor"), ("stat", "", "perf_stat.txt")] {
        for both in [false, true] {
            for (order, expected) in [
                (format!("prepare {options} no-such-program"), 127),
                (format!("prepare {options} /etc/passwd"), 126),
                (format!("prepare {options} sleep 20"), 0),
                ("prepare true".into(), 1),
                ("start".into(), 0),
                ("stop".into(), 0),
                ("stop".into(), 1),
            ] {
                let line = format!("calor {verb} --name pipe-{} --control {order}", std::process::id());
                let (status, said) = into_closed_pipe(&sandbox, &line, both);
                assert!(status == Some(expected) && !said.contains("Broken"), "{line}: {status:?} {said}");
            }
            sandbox.run(&format!("test -s {file} && rm {file}"));
        }
    }
}
