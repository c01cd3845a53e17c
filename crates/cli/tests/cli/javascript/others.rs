//! Runtimes that write a perf map or a jitdump of their own.

use super::{js_lab, newer, through};
use crate::lab::{Lab, skipped_unless};

/// Records a command that leaves a perf map, and removes that.
fn record(lab: &Lab, command: &str) -> crate::lab::Stacks {
    let pid = lab.run(&format!("calor record sh -c 'echo $$; exec {command} >/dev/null'")).0;
    std::fs::remove_file(format!("/tmp/perf-{}.map", pid.trim())).ok();
    lab.stacks()
}

#[test]
fn java_is_named_from_the_map_that_it_writes_as_it_exits() {
    let lab = Lab::new();
    if skipped_unless(lab.output("javac -version").status.success(), "a JDK") {
        return;
    }
    lab.setup("javac -d . \"$PROGRAMS/Fib.java\"");
    let stacks = record(
        &lab,
        "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Fib",
    );
    let all = stacks.under("long Fib.fib(int)");
    assert!(
        all * 3 > stacks.total() && through(&stacks, &["JavaMain", "long Fib.fib(int)"]) * 10 > all * 9,
        "{stacks}"
    );
}

#[test]
fn python_functions_stand_under_their_callers() {
    let (lab, Some(python)) = (Lab::new(), newer("python3")) else { return };
    lab.setup("cp \"$PROGRAMS/nested.py\" .");
    let stacks = record(&lab, &format!("{python} -X perf nested.py"));
    let whole = through(&stacks, &["_start", "<module>", "outer", "inner"]);
    assert!(whole * 2 > stacks.total() && whole * 100 >= stacks.under("inner") * 95, "{stacks}");
    assert!(
        lab.run("calor report --sort func,srcfile")
            .0
            .lines()
            .any(|row| row.contains(" outer ") && row.ends_with("/nested.py"))
    );
}

#[test]
fn a_jitdump_or_a_perf_map_names_node_without_the_agent() {
    let lab = js_lab();
    for flags in ["--perf-prof --interpreted-frames-native-stack", "--perf-basic-prof"] {
        let stacks =
            record(&lab, &format!("env -u NODE_OPTIONS node {flags} --no-turbo-inlining shares.cjs 50000"));
        assert!(
            through(&stacks, &["node::Start", "round", "sixty"]) * 4 > stacks.total(),
            "{flags}\n{stacks}"
        );
    }
}
