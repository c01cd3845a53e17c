//! perf.data from Linux perf and for it, and `calor dump`.

use crate::counting::lacks_perf;
use crate::flags::sandbox_with;
use crate::sandbox::{
    Running, Sandbox, assert_one_line_failure, is_root, skipped_unless, succeed, wait_until,
};
use nix::sys::signal::Signal;
use std::os::unix::fs::PermissionsExt;

/// Without `:u`, perf's call chains fail for an ordinary user.
const PERF: &str = "perf record -N -q -F 999 -e cpu-clock:u --user-callchains";

fn sandbox_with_perf(programs: &[&str]) -> Option<Sandbox> {
    sandbox_with(programs).filter(|sandbox| !lacks_perf(sandbox))
}

/// The number of samples and their weight, as perf finds them.
fn perfs_totals(sandbox: &Sandbox, file: &str) -> [u64; 2] {
    let text = sandbox.run(&format!("perf script -f -i {file} -G -F period")).0;
    [text.lines().count() as u64, text.lines().map(|period| period.trim().parse::<u64>().unwrap()).sum()]
}

#[test]
fn perfs_stack_copies_are_unwound_in_every_form_of_its_file() {
    let Some(sandbox) = sandbox_with_perf(&["split"]) else { return };
    for (flags, redirection) in [
        ("-o perf.data", ""),
        ("-z -o perf.data", ""),
        ("-o -", ">perf.data"),
        ("-z -o -", ">perf.data"),
        ("--buildid-mmap -o perf.data", ""),
    ] {
        sandbox.setup("rm -f perf.data");
        sandbox.run(&format!("{PERF} --call-graph dwarf {flags} ./split 300 {redirection}"));
        sandbox.stacks().assert_exact("main;round_of_work;sixty");
        assert_eq!(
            [sandbox.stacks().total(), sandbox.folded("").total()],
            perfs_totals(&sandbox, "perf.data"),
            "{flags}"
        );
        assert_eq!(sandbox.info()["events"][0]["name"], "cpu-clock:u");
    }
    let from_file = sandbox.run("calor export --format folded").0;
    assert_eq!(sandbox.run("gzip <perf.data | calor export --format folded -").0, from_file);
}

#[test]
fn the_members_of_a_group_have_the_weights_that_perf_gives_them() {
    let Some(sandbox) = sandbox_with_perf(&["faults"]) else { return };
    sandbox.run("perf record -N -q -o perf.data -F 999 -e '{cpu-clock:u,page-faults:u}:S' ./faults 20000");
    let weights: u64 = sandbox.info()["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["weight"].as_u64().unwrap())
        .sum();
    assert_eq!(weights, perfs_totals(&sandbox, "perf.data")[1]);
    assert!((sandbox.folded("--event page-faults:u").share_under("most") - 0.75).abs() < 0.1);
}

#[test]
fn tracepoints_and_kernel_frames_have_their_names() {
    let Some(sandbox) = sandbox_with_perf(&["waits"]).filter(|_| !skipped_unless(is_root(), "root")) else {
        return;
    };
    // perf mounts tracefs if it is not, which here no one else is to see.
    let record =
        "unshare -m perf record -N -q -e sched:sched_switch --call-graph dwarf -o - ./waits naps >piped.data";
    if skipped_unless(sandbox.as_anyone(record).output().unwrap().status.success(), "tracefs") {
        return;
    }
    let folded =
        succeed(&mut sandbox.as_anyone("calor export --format folded --event sched:sched_switch piped.data"))
            .0;
    assert!(
        crate::sandbox::Stacks::parse(&folded)
            .weight(|stack| stack.contains(";main;nap;") && stack.contains(";do_nanosleep;"))
            >= 150,
        "{folded}"
    );
}

#[test]
fn a_binary_that_has_been_rebuilt_lends_no_names() {
    let Some(sandbox) = sandbox_with_perf(&["split"]) else { return };
    sandbox.run(&format!("{PERF} -o perf.data ./split 100"));
    sandbox.run(&format!("{PERF} -B -o bare.data ./split 100"));
    assert!(sandbox.folded("bare.data").under("sixty") > 0);
    sandbox.setup("mkdir kept && cp split kept/ && sleep 0.1");
    sandbox.cc("split.c", "split", "-O1");
    assert_eq!(
        [sandbox.folded("perf.data").under("sixty"), sandbox.folded("bare.data").under("sixty")],
        [0, 0]
    );
    assert!(sandbox.folded("--symbol-dir kept perf.data").share_under("sixty") > 0.4);
}

#[test]
fn the_file_of_a_perf_that_was_killed_gives_its_samples() {
    let Some(sandbox) = sandbox_with_perf(&["split"]) else { return };
    let perf =
        Running(sandbox.sh(&format!("{PERF} -o perf.data --call-graph dwarf ./split 1500")).spawn().unwrap());
    wait_until("samples are on disk", || {
        sandbox.path("perf.data").metadata().is_ok_and(|file| file.len() > 2_000_000)
    });
    perf.signal(Signal::SIGKILL);
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
    assert!(sandbox.info()["finished"] == false && sandbox.run("calor report").0.contains("killed"));
}

#[test]
fn perf_reads_an_export_with_the_same_totals_and_calor_reads_it_back_whole() {
    let Some(sandbox) = sandbox_with_perf(&["split"]) else { return };
    let samples = sandbox.record("-e cpu-clock sh -c './split 200; ./split 100'");
    sandbox.run("calor export --format perf-data -o out.data");
    assert_eq!(
        perfs_totals(&sandbox, "out.data"),
        [samples.total(), sandbox.folded("").weight(|stack| !stack.starts_with("[unsampled"))]
    );
    let script = sandbox.run("perf script -i out.data --no-inline -F comm,ip,sym").0;
    let is_right = |sample: &&str| {
        sample.starts_with("split")
            && sample.split_once(" sixty\n").is_some_and(|(_, callers)| callers.contains(" main\n"))
    };
    assert_eq!(script.split("\n\n").filter(is_right).count() as u64, samples.under("sixty"));
    assert_eq!(sandbox.folded("out.data").0, sandbox.folded("").0);

    sandbox.run("calor record -o direct.data ./split 100");
    assert_eq!(
        perfs_totals(&sandbox, "direct.data")[0],
        sandbox.folded("--weight samples direct.data").total()
    );
    sandbox.run("printf 'a;b 3\\na;c 4\\n' | calor export --format perf-data - >folded.data");
    assert_eq!(perfs_totals(&sandbox, "folded.data")[1], 7);
}

#[test]
fn dump_prints_the_parts_that_are_asked_for() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    sandbox.run("calor record --disable-unwind -o raw.data ./split 100");
    sandbox.run("calor record ./split 100");
    for (file, marks) in [
        ("raw.data", ["event_attr: cpu-clock", ": sixty@", "feature 4:osrelease"]),
        ("profile.calor", ["attr 1:", ": sixty@", "module: "]),
    ] {
        let marks = marks.map(|mark| mark.trim_end_matches("cpu-clock"));
        for (flags, expected) in [
            ("", [true; 3]),
            ("--head", [true, false, false]),
            ("-d", [false, true, false]),
            ("-d -f", [false, true, true]),
        ] {
            let text = sandbox.run(&format!("calor dump -i {file} {flags}")).0;
            assert_eq!(marks.map(|mark| text.contains(mark)), expected, "{file} {flags}");
        }
        sandbox.run(&format!("calor dump {file} -o text"));
        assert_eq!(
            sandbox.run("cat text").0.matches("record sample:").count() as u64,
            sandbox.folded(&format!("--weight samples {file}")).total()
        );
    }
    sandbox.setup("mkdir symbols && mv split symbols/");
    assert!(
        !sandbox.run("calor dump raw.data").0.contains(": sixty@")
            && sandbox.run("calor dump raw.data --sympath symbols").0.contains(": sixty@")
    );
    assert!(sandbox.run("calor dump --elf symbols/split").0.contains("]  sixty\n"));
    sandbox.run("calor report --proto -o perf.proto");
    assert!(sandbox.run("calor dump --proto perf.proto").0.contains("  function_name: sixty\n"));
    assert_one_line_failure(&sandbox.output("calor dump --proto raw.data"), "report --proto");
    assert_one_line_failure(&sandbox.output("calor dump --elf raw.data"), "raw.data");
}

#[test]
fn dump_exports_one_samples_bytes_for_their_owner_alone() {
    let Some(sandbox) = sandbox_with(&["split"]) else { return };
    sandbox.run("calor record --disable-unwind -o raw.data ./split 100");
    sandbox.run("calor dump raw.data --export 0");
    let files = sandbox.run("ls hiperf_*").0;
    assert!(
        ["sample_record_0_", "user_data_0.dump", "user_regs_0.dump"]
            .iter()
            .zip(files.lines())
            .filter(|(part, file)| file.contains(*part))
            .count()
            == 3,
        "{files}"
    );
    assert!(
        files
            .lines()
            .all(|file| sandbox.path(file).metadata().unwrap().permissions().mode() & 0o777 == 0o600)
    );
    assert_one_line_failure(&sandbox.output("calor dump raw.data --export 999999"), "--export 999999");
}
