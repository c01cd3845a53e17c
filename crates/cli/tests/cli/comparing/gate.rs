//! The status of `calor diff --fail-above`, and the runs that it accepts as evidence.

use super::{diff, significant, write};
use crate::sandbox::{Sandbox, assert_one_line_failure, text};
use calor_profile::{
    Event, Gap, NO_CPU, OFF_CPU, Profile, Sample, StackEnd, StackNode, Synthetic, Thread, Unit, Unsampled,
};
use std::fs::File;

const MS: u64 = 1_000_000;

/// Adds so many samples of one weight in `function`.
fn add(profile: &mut Profile, event: &str, function: &str, count: usize, weight: u64) {
    let unit = if event.ends_with("bytes") { Unit::Bytes } else { Unit::Nanoseconds };
    let event = profile.events.intern(Event::new(event, unit));
    let thread = profile.threads.intern(Thread { pid: 1, tid: 1, name: "app".into(), process: "app".into() });
    let frame = profile.named_synthetic_frame(Synthetic::Other, function);
    let stack = profile.stacks.intern(StackNode { caller: None, frame });
    let sample = Sample {
        time: MS,
        weight,
        event,
        thread,
        stack,
        cpu: NO_CPU,
        count: 1,
        joined: 0,
        fields: None,
        end: StackEnd::Root,
    };
    profile.samples.extend(vec![sample; count]);
    profile.run.duration_ns += count as u64 * weight;
}

/// A whole run of a command that computed for a second.
fn good_run() -> Profile {
    let mut profile = Profile::default();
    let run = &mut profile.run;
    (run.command, run.engine, run.exit_status, run.finished) =
        (vec!["app".into()], "perf".into(), Some(0), true);
    add(&mut profile, "cpu-clock", "compute", 1000, MS);
    profile
}

fn save(sandbox: &Sandbox, name: &str, change: impl FnOnce(&mut Profile)) {
    let mut profile = good_run();
    change(&mut profile);
    calor_store::Writer::new(File::create(sandbox.path(name)).unwrap()).unwrap().append(&profile).unwrap();
}

fn status(sandbox: &Sandbox, arguments: &str) -> i32 {
    sandbox.output(&format!("calor diff --fail-above 5 {arguments}")).status.code().unwrap()
}

fn write_regression(sandbox: &Sandbox, other_functions: usize) {
    let others: String = (0..other_functions).map(|number| format!("main;f{number} 1\n")).collect();
    for (run, weight) in [97_000, 100_000, 103_000].into_iter().enumerate() {
        write(sandbox, &format!("before/{run}"), &format!("main;hot {weight}\n{others}"));
        write(sandbox, &format!("after/{run}"), &format!("main;hot {}\n{others}", weight * 3 / 2));
    }
}

#[test]
fn thousands_of_functions_do_not_hide_a_regression() {
    let sandbox = Sandbox::new();
    for other_functions in [1, 2000] {
        write_regression(&sandbox, other_functions);
        assert_eq!((status(&sandbox, "before after"), status(&sandbox, "after before")), (1, 0));
        assert_eq!(significant(&diff(&sandbox, "before after")["functions"]), ["hot"]);
    }
}

#[test]
fn a_closed_pipe_does_not_change_the_status() {
    let sandbox = Sandbox::new();
    write_regression(&sandbox, 2000);
    for form in ["", "--json", "--markdown", "--svg", "--html"] {
        for (sides, expected) in [("before after", 1), ("after before", 0), ("before missing", 2)] {
            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            let output = sandbox
                .sh(&format!("calor diff --fail-above 5 {form} {sides}"))
                .stdout(writer)
                .output()
                .unwrap();
            assert_eq!(output.status.code(), Some(expected), "{form} {sides}");
            assert!(!text(&output.stderr).contains("pipe"), "{}", text(&output.stderr));
        }
    }
}

#[test]
fn a_run_that_is_no_evidence_stops_the_gate_with_its_name() {
    type Spoil = fn(&mut Profile);
    let cases: [(Spoil, &str); 7] = [
        (|it| it.run.exit_status = Some(3), "status 3"),
        (|it| it.run.exit_status = Some(139), "signal 11"),
        (|it| it.run.exit_status = Some(127), "could not be found"),
        (|it| it.run.exit_status = None, "ended before its command"),
        (|it| it.account.lost_samples = 1000, "50.0% of its samples"),
        (|it| it.account.throttled_samples = 250, "20.0% of its samples"),
        (|it| it.run.engine = "ptrace".into(), "ptrace"),
    ];
    let sandbox = Sandbox::new();
    save(&sandbox, "good", |_| {});
    for (spoil, cause) in cases {
        save(&sandbox, "bad", |profile| {
            profile.samples.iter_mut().for_each(|sample| sample.weight /= 10);
            spoil(profile);
        });
        let output = sandbox.output("calor diff --fail-above 5 --before good --after good bad");
        assert_one_line_failure(&output, cause);
        assert!(
            output.status.code() == Some(2) && text(&output.stderr).contains("bad is no evidence"),
            "{cause}"
        );

        let found = diff(&sandbox, "good bad");
        assert!(
            found["total"]["verdict"] == "no evidence" && significant(&found["functions"]).is_empty(),
            "{found}"
        );
    }

    save(&sandbox, "unfinished", |profile| profile.run.finished = false);
    let output = sandbox.output("calor diff --fail-above 5 good unfinished");
    assert!(output.status.code() == Some(2) && text(&output.stderr).contains("unfinished is no evidence"));
}

#[test]
fn a_command_may_fail_alike_on_both_sides_but_not_crash() {
    let sandbox = Sandbox::new();
    for (exit_status, arguments, expected) in [
        (Some(1), "", 0),
        (Some(139), "", 2),
        (Some(139), "--work 1,1", 2),
        (Some(130), "", 2),
        (Some(130), "--work 1,1", 0),
        (None, "", 2),
        (None, "--work 1,1", 0),
    ] {
        save(&sandbox, "run", |profile| profile.run.exit_status = exit_status);
        assert_eq!(
            status(&sandbox, &format!("run run {arguments}")),
            expected,
            "{exit_status:?} {arguments}"
        );
    }
}

#[test]
fn waits_do_not_stand_in_for_events_that_differ() {
    let sandbox = Sandbox::new();
    save(&sandbox, "clock", |profile| add(profile, OFF_CPU, "sleep", 1, MS));
    save(&sandbox, "other", |profile| {
        (profile.events, profile.samples) = Default::default();
        add(profile, "cpu-clock:u", "compute", 1000, MS);
        add(profile, OFF_CPU, "sleep", 1, MS);
    });
    let output = sandbox.output("calor diff --fail-above 5 clock other");
    assert_one_line_failure(&output, "other has cpu-clock:u");
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn waits_are_measured_and_wall_time_is_gated() {
    let sandbox = Sandbox::new();
    save(&sandbox, "short", |profile| add(profile, OFF_CPU, "nap", 6, 100 * MS));
    save(&sandbox, "long", |profile| add(profile, OFF_CPU, "nap", 6, 200 * MS));
    let found = diff(&sandbox, "long short --event off-cpu");
    assert!(found["total"]["verdict"] == "faster" && significant(&found["functions"]) == ["nap"], "{found}");
    assert_eq!(significant(&diff(&sandbox, "long short")["waits"]["functions"]), ["nap"]);

    save(&sandbox, "plain", |profile| add(profile, OFF_CPU, "read", 1, MS));
    save(&sandbox, "sleeps", |profile| add(profile, OFF_CPU, "sleep", 1, 1000 * MS));
    let found = diff(&sandbox, "plain sleeps");
    assert!(found["total"]["change"] == 0.0 && found["wall_time"]["change"] == 999e6, "{found}");
    assert_eq!((status(&sandbox, "plain sleeps"), status(&sandbox, "sleeps plain")), (1, 0));
    assert_eq!(status(&sandbox, "plain sleeps --focus compute"), 0);

    // The same delay is the machine's doing if it was spent waiting for a CPU.
    save(&sandbox, "crowded", |profile| add(profile, OFF_CPU, "[waiting for a CPU]", 250, 4 * MS));
    assert_eq!(status(&sandbox, "plain crowded"), 0);
}

#[test]
fn one_large_block_is_no_mere_sample() {
    let sandbox = Sandbox::new();
    for (name, megabytes) in [("a", 100), ("b", 130)] {
        save(&sandbox, name, |profile| add(profile, "alloc-bytes", "load", 1, megabytes << 20));
    }
    assert_eq!(status(&sandbox, "a b --event alloc-bytes"), 1);
}

#[test]
fn heavier_samples_give_wider_margins() {
    let sandbox = Sandbox::new();
    let margin = |count: usize| {
        for name in ["1", "2", "3"] {
            save(&sandbox, name, |profile| {
                add(profile, "cpu-clock", "other", count, 1000 * MS / count as u64)
            });
        }
        let found = diff(&sandbox, "--before 1 2 3 --after 1 2 3");
        let other = found["functions"].as_array().unwrap().iter().find(|it| it["name"] == "other").unwrap();
        other["interval"][1].as_f64().unwrap()
    };
    // A hundredth of the samples has ten times the error.
    let ratio = margin(100) / margin(10_000);
    assert!((9.0..11.0).contains(&ratio), "{ratio}");
}

#[test]
fn time_that_no_sample_saw_counts() {
    let sandbox = Sandbox::new();
    save(&sandbox, "plain", |_| {});
    save(&sandbox, "system", |profile| {
        let Sample { event, thread, .. } = profile.samples[0];
        let (reason, weight) = (Unsampled::System, 2000 * MS);
        profile.gaps.push(Gap { event, thread, reason, weight, from: 0, to: 3000 * MS, cpu: NO_CPU });
    });
    let found = diff(&sandbox, "plain system");
    assert!(found["total"]["change"] == 2e9 && found["functions"][0]["change"] == 2e9, "{found}");
    assert_eq!(significant(&found["functions"]), [Unsampled::System.label()]);
    assert_eq!((status(&sandbox, "plain system"), status(&sandbox, "--html plain system")), (1, 1));
}

#[test]
fn sides_that_did_not_take_turns_get_a_margin_for_drift() {
    let sandbox = Sandbox::new();
    for second in 1..=6 {
        save(&sandbox, &second.to_string(), |profile| {
            profile.run.started_at = second;
            add(profile, "cpu-clock", "compute", 100 * (second as usize % 3), MS);
        });
    }
    // Both pairs of sides have the same weights.
    let [in_turn, apart] = ["--before 1 3 5 --after 2 4 6", "--before 1 2 3 --after 4 5 6"];
    let margin = |sides| diff(&sandbox, sides)["total"]["interval"][1].as_f64().unwrap();
    assert!((1.3..1.5).contains(&(margin(apart) / margin(in_turn))), "{} {}", margin(apart), margin(in_turn));
    let says_so = |sides| sandbox.run(&format!("calor diff {sides}")).0.contains("did not take turns");
    assert!(says_so(apart) && !says_so(in_turn));
}

#[test]
fn of_the_callers_that_changed_alike_the_programs_own_come_first() {
    let sandbox = Sandbox::new();
    let frames = "\tffffffff81000010 leaf ([kernel.kallsyms])\n\tffffffff81000020 system_call ([kernel.kallsyms])\n\
                  \t7f0000000030 fwrite (/usr/lib/libc.so.6)\n\t400040 save (/app)\n\t400050 main (/app)\n\n";
    for (side, samples) in [("before", 100), ("after", 1000)] {
        write(&sandbox, side, &format!("app 1/1 1.0: 1000000 cpu-clock:\n{frames}").repeat(samples));
    }
    let found = diff(&sandbox, "before after");
    assert_eq!(significant(&found["with_callees"]), ["save", "main", "system_call", "fwrite"]);
}

#[test]
fn losses_are_weighed_against_the_whole_run_and_not_what_a_filter_keeps() {
    let sandbox = Sandbox::new();
    save(&sandbox, "run", |profile| {
        add(profile, "cpu-clock", "rare", 10, MS);
        profile.account.lost_samples = 20;
    });
    assert_eq!(status(&sandbox, "run run --focus rare"), 0);
}

#[test]
fn a_little_time_that_is_left_over_in_one_run_is_no_change() {
    let sandbox = Sandbox::new();
    save(&sandbox, "plain", |_| {});
    for (weight, expected) in [(40 * MS, vec![]), (400 * MS, vec![Unsampled::Unfollowed.label()])] {
        save(&sandbox, "left-over", |profile| {
            let (Sample { event, thread, .. }, reason) = (profile.samples[0], Unsampled::Unfollowed);
            profile.gaps.push(Gap { event, thread, reason, weight, from: 0, to: 1000 * MS, cpu: NO_CPU });
        });
        assert_eq!(significant(&diff(&sandbox, "plain left-over")["functions"]), expected);
    }
}

#[test]
fn a_run_that_is_given_twice_counts_once() {
    let sandbox = Sandbox::new();
    for (name, start, extra) in [("a", 1, 0), ("copy-of-a", 1, 0), ("b", 2, 300)] {
        save(&sandbox, name, |profile| {
            (profile.run.started_at, profile.run.start_ns) = (start, start * MS);
            add(profile, "cpu-clock", "compute", extra, MS);
        });
    }
    write(&sandbox, "c/1", "main 10000\n");
    write(&sandbox, "d/1", "main 13000\n");
    sandbox.setup("ln -s 1 d/latest");
    for sides in ["--before a copy-of-a --after b b", "--before c c/1 --after d"] {
        let found = diff(&sandbox, sides);
        assert!(found["runs"]["before"] == 1 && found["runs"]["after"] == 1, "{found}");
        assert_eq!(found["total"]["verdict"], "cannot tell", "{found}");
    }
}

#[test]
fn a_filter_that_keeps_nothing_of_either_side_does_not_pass_the_gate() {
    let sandbox = Sandbox::new();
    save(&sandbox, "plain", |_| {});
    save(&sandbox, "more", |profile| add(profile, "cpu-clock", "added", 500, MS));
    assert_eq!(status(&sandbox, "plain more --focus misspelt"), 2);
    assert_eq!(
        (status(&sandbox, "plain more --focus added"), status(&sandbox, "more plain --focus added")),
        (1, 0)
    );
}

#[test]
fn a_file_with_a_damaged_middle_or_a_cut_line_is_no_evidence_even_after_conversion() {
    let sandbox = Sandbox::new();
    let mut writer = calor_store::Writer::new(File::create(sandbox.path("whole")).unwrap()).unwrap();
    for _ in 0..3 {
        writer.append(&good_run()).unwrap();
    }
    let mut bytes = std::fs::read(sandbox.path("whole")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    std::fs::write(sandbox.path("damaged"), bytes).unwrap();
    sandbox.run("calor export damaged --format perf-data -o converted");
    write(&sandbox, "stacks", "main;a 500\nmain;b 500\n");
    write(&sandbox, "cut", "main;a 500\nmain;");
    write(&sandbox, "no-line-end", "main;a 500\nmain;b 500");

    assert_eq!((status(&sandbox, "whole whole"), status(&sandbox, "stacks no-line-end")), (0, 0));
    for (good, bad) in [("whole", "damaged"), ("whole", "converted"), ("stacks", "cut")] {
        let output = sandbox.output(&format!("calor diff --fail-above 5 {good} {bad}"));
        let said = text(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{said}");
        assert!(said.contains(&format!("{bad} is no evidence: its file is damaged")), "{said}");
    }
}

#[test]
fn a_warning_that_many_runs_have_is_said_once() {
    let sandbox = Sandbox::new();
    for number in 1..=4 {
        save(&sandbox, &number.to_string(), |profile| {
            profile.run.survivors = 1;
            profile.account.note(calor_profile::Note::worded(format!("Process {number} was odd.")));
        });
    }
    let sides = "--before 1 2 --after 3 4";
    let said = sandbox.run(&format!("calor diff {sides} --ignore misspelt")).1;
    let lines: Vec<_> = said.lines().collect();
    assert_eq!(lines.len(), 3, "{said}");
    assert!(
        lines[0].ends_with("1 (and 3 more runs): Process 1 was odd.")
            && lines[1].ends_with("matches misspelt"),
        "{said}"
    );
    assert!(lines[2].contains("outlived its command") && lines[2].ends_with("(and 3 more runs)"), "{said}");
    assert_eq!((status(&sandbox, sides), status(&sandbox, &format!("{sides} --work 1,1"))), (2, 0));
}

#[test]
fn a_run_without_its_children_is_no_evidence_and_a_status_that_all_share_is_in_the_table() {
    let sandbox = crate::sandbox::Sandbox::new();
    for (file, flag) in [("a", ""), ("b", ""), ("alone", "--no-inherit")] {
        // On a crowded machine the default rate is lowered, which adds a warning.
        sandbox.output(&format!(
            "calor record -f 4048 {flag} -o {file}.calor sh -c 'seq 300000 >/dev/null; exit 3'"
        ));
    }
    let output = sandbox.output("calor diff a.calor alone.calor --fail-above 5");
    crate::sandbox::assert_one_line_failure(&output, "without its command's children");
    let table = sandbox.run("calor diff a.calor b.calor --markdown").0;
    assert!(table.contains("Every run exited with status 3"), "{table}");
}
