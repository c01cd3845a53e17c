//! Runtimes that write a perf map or a jitdump of their own.

use super::{js_sandbox, newer, through};
use crate::sandbox::{Sandbox, skipped_unless};

/// Records a command that leaves a perf map, and removes that. The stacks are unwound after the process has ended, so
/// that no name can come from its memory.
fn record(sandbox: &Sandbox, command: &str) -> crate::sandbox::Stacks {
    let pid = sandbox
        .run(&format!("calor record --delay-unwind -f 500 sh -c 'echo $$; exec {command} >/dev/null'"))
        .0;
    std::fs::remove_file(format!("/tmp/perf-{}.map", pid.trim())).ok();
    sandbox.stacks()
}

#[test]
fn java_is_named_from_the_map_that_it_writes_as_it_exits() {
    let sandbox = Sandbox::new();
    if skipped_unless(sandbox.output("javac -version").status.success(), "a JDK") {
        return;
    }
    sandbox.setup("javac -d . \"$PROGRAMS/Fib.java\"");
    let stacks = record(
        &sandbox,
        "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Fib",
    );
    let all = stacks.under("long Fib.fib(int)");
    // Without the process's code, a method that is building its frame cannot be stepped over.
    let in_prologue = stacks.weight(|stack| stack == "[cut];long Fib.fib(int)");
    let whole = through(&stacks, &["JavaMain", "long Fib.fib(int)"]);
    assert!(whole * 3 > stacks.total() && whole * 10 > (all - in_prologue) * 9, "{stacks}");
}

#[test]
fn python_functions_stand_under_their_callers() {
    let (sandbox, Some(python)) = (Sandbox::new(), newer("python3")) else { return };
    sandbox.setup("cp \"$PROGRAMS/nested.py\" .");
    let stacks = record(&sandbox, &format!("{python} -X perf nested.py"));
    let whole = through(&stacks, &["_start", "<module>", "outer", "inner"]);
    assert!(whole * 2 > stacks.total() && whole * 100 >= stacks.under("inner") * 95, "{stacks}");
    assert!(
        sandbox
            .run("calor report --sort func,srcfile")
            .0
            .lines()
            .any(|row| row.contains(" outer ") && row.ends_with("/nested.py"))
    );
}

/// Such a log does not say what is inlined, so that time counts for the function that it is inlined in.
#[test]
fn a_jitdump_or_a_perf_map_names_node_without_the_agent() {
    let sandbox = js_sandbox();
    for flags in ["--perf-prof --interpreted-frames-native-stack", "--perf-basic-prof"] {
        let stacks = record(&sandbox, &format!("node {flags} inlined.cjs"));
        let script = through(&stacks, &["node::Start", "(anonymous) inlined.cjs:1:1"]);
        assert!(script * 2 > stacks.total() && stacks.under("outermost") > 0, "{flags}\n{stacks}");
        assert!(stacks.under("innermost") * 4 < script, "{flags}\n{stacks}");
    }
}
