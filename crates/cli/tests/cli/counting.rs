//! `calor stat`, beside Linux perf.

use crate::flags::sandbox_with;
use crate::sandbox::{Sandbox, skipped_unless, succeed, text};

/// The fields of `calor stat -x, ARGUMENTS`.
pub fn rows(sandbox: &Sandbox, arguments: &str) -> Vec<Vec<String>> {
    fields(&sandbox.run(&format!("calor stat -x, {arguments}")).1)
}

fn fields(text: &str) -> Vec<Vec<String>> {
    text.lines().map(|line| line.split(',').map(String::from).collect()).collect()
}

pub fn value(field: &str) -> f64 {
    field.trim().parse().unwrap_or_else(|_| panic!("{field} is no number"))
}

/// True, after saying so, if Linux perf is not installed.
pub fn lacks_perf(sandbox: &Sandbox) -> bool {
    skipped_unless(sandbox.output("perf --version").status.success(), "Linux perf")
}

#[test]
fn page_faults_agree_with_perfs() {
    let Some(sandbox) = sandbox_with(&["faults"]).filter(|sandbox| !lacks_perf(sandbox)) else { return };
    for command in [Sandbox::sh, Sandbox::as_anyone] {
        let [ours, theirs] = ["calor", "perf"].map(|tool| {
            fields(
                &succeed(&mut command(
                    &sandbox,
                    &format!("{tool} stat -x, -e page-faults sh -c './faults 4000; ./faults 4000'"),
                ))
                .1,
            )
            .remove(0)
        });
        assert!(
            ours[2] == theirs[2] && (value(&ours[0]) / value(&theirs[0]) - 1.0).abs() < 0.02,
            "{ours:?} {theirs:?}"
        );
    }
}

#[test]
fn each_layout_has_the_shape_of_perfs() {
    let Some(sandbox) = sandbox_with(&["faults"]).filter(|sandbox| !lacks_perf(sandbox)) else { return };
    // What is left when the figures, and the spaces that pad them, are taken out.
    let shape = |text: &str| -> Vec<String> {
        let words = |line: &str| {
            line.replace(|c: char| c.is_ascii_digit(), "")
                .replace("K/", "/")
                .replace("M/", "/")
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
        };
        text.lines().map(words).collect()
    };
    for flags in
        ["", "-x,", "-x '\\t' -r 2", "-j", "-j -r 2", "-I 100000", "-I 100000 -x ';'", "-I 100000 -j"]
    {
        let events = "-e task-clock:u,page-faults:u,minor-faults:u";
        let [ours, theirs] = ["calor", "perf"]
            .map(|tool| sandbox.run(&format!("{tool} stat {flags} {events} ./faults 400")).1);
        assert_eq!(shape(&ours), shape(&theirs), "{flags}\n{ours}\n{theirs}");
    }
}

#[test]
fn the_command_keeps_its_output_and_its_status() {
    let sandbox = Sandbox::new();
    let output = sandbox.output("calor stat --detailed sh -c 'echo out; exit 3' -d");
    let said = text(&output.stderr);
    assert_eq!((text(&output.stdout), output.status.code()), ("out\n".into(), Some(3)));
    assert!(
        ["task-clock", "CPUs utilized", "branch-misses", "LLC-loads", "seconds time elapsed", "seconds user"]
            .iter()
            .all(|it| said.contains(it)),
        "{said}"
    );
    assert_eq!(sandbox.output("calor stat no-such-program").status.code(), Some(127));
    sandbox.run("calor stat -r 3 sh -c 'echo x >>runs; ulimit -n >>limits'");
    assert_eq!(sandbox.run("cat runs").0, "x\nx\nx\n");
    assert_eq!(sandbox.run("uniq limits").0, sandbox.run("sh -c 'ulimit -n'").0);
}

#[test]
fn a_file_gets_a_heading_for_each_run() {
    let sandbox = Sandbox::new();
    let headings = |flags: &str| {
        assert_eq!(sandbox.run(&format!("calor stat {flags} -x, -e task-clock true")).1, "");
        sandbox.run("cat counts").0.matches("# started on ").count()
    };
    assert_eq!([headings("-o counts"), headings("-o counts --append"), headings("-o counts")], [1, 2, 1]);
    let file = sandbox.run("cat counts").0;
    let lines: Vec<_> = file.lines().collect();
    assert!(
        lines[0].len() == "# started on Mon Aug 15 19:46:55 2011".len()
            && lines[1].is_empty()
            && lines[2].contains(",task-clock,"),
        "{file}"
    );
    assert!(
        sandbox.run("calor stat -o - -x, -e task-clock true").1.contains(",task-clock,")
            && !sandbox.path("-").exists()
    );
}

#[test]
fn an_ordinary_user_gets_the_true_number_of_context_switches() {
    let Some(sandbox) = sandbox_with(&["waits"]) else { return };
    for arguments in ["-e cs ./waits naps", "-e sw-context-switches:u sh -c './waits naps; true'"] {
        assert!((200.0..1000.0).contains(&value(&rows(&sandbox, arguments)[0][0])), "{arguments}");
    }
    let intervals = rows(&sandbox, "-I 50 -e cs ./waits naps");
    assert!(
        intervals.iter().filter_map(|row| row[1].parse::<f64>().ok()).sum::<f64>() >= 200.0,
        "{intervals:?}"
    );
    let by_cpu = rows(&sandbox, "-A -e cs,task-clock ./waits naps");
    assert!(by_cpu.iter().filter(|row| row[3] == "cs").any(|row| row[1] != "0"), "{by_cpu:?}");
}

#[test]
fn where_perf_events_are_refused_accounting_stands_in() {
    let sandbox = Sandbox::with("faults");
    sandbox.cc("without_perf.c", "without_perf", "");
    let rows = fields(
        &sandbox
            .run("./without_perf calor stat -x, -e task-clock,faults,cs,cycles,migrations ./faults 8000")
            .1,
    );
    assert!(
        value(&rows[0][0]) > 1.0
            && (8000.0..8400.0).contains(&value(&rows[1][0]))
            && value(&rows[2][0]) >= 0.0,
        "{rows:?}"
    );
    assert_eq!([&rows[3][0], &rows[4][0]], ["<not supported>", "<not counted>"]);
    assert!(sandbox.run("./without_perf calor stat true").1.contains("resource accounting"));
}

#[test]
fn notes_on_fields_and_json_go_where_no_program_reads_the_counts() {
    let sandbox = Sandbox::new();
    sandbox.cc("without_perf.c", "without_perf", "");
    for style in ["-x,", "-j", "-j -I 100000"] {
        let stat = format!("./without_perf calor stat {style} -e task-clock");
        let has_note = |text: &str| text.contains("resource accounting");
        assert!(has_note(&sandbox.run(&format!("{stat} -o counts true")).1), "{style}");
        assert!(!has_note(&sandbox.run("cat counts").0), "{style}");
        assert!(has_note(&sandbox.run(&format!("script -qec '{stat} true' /dev/null")).0), "{style}");
        assert_eq!(sandbox.run(&format!("{stat} true")).1.lines().count(), 1, "{style}");
    }
}
