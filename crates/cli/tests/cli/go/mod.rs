//! Go programs, built by the oldest and the newest Go that Calor knows.

mod untimed;

use crate::sandbox::programs::{cached, hash_of_sources};
use crate::sandbox::{PROGRAMS, Sandbox, Stacks, skipped_unless};

const MAIN: &str = "runtime.goexit;runtime.main;main.main";
const ENGINES: [&str; 2] = ["", "--engine ptrace"];

/// Debian's Go 1.19, and the newest.
fn toolchains() -> Vec<String> {
    let first = std::env::var("CALOR_RUNTIMES").ok();
    skipped_unless(first.is_some(), "CALOR_RUNTIMES to name a folder of new runtimes");
    ["go".into()].into_iter().chain(first.map(|first| format!("{first}/../../go/bin/go"))).collect()
}

/// Builds `programs/go/NAME.go` as `program`.
fn build(sandbox: &Sandbox, go: &str, name: &str, flags: &str) {
    let sources = format!("{PROGRAMS}/go");
    let program = cached((go, name, flags, hash_of_sources(&sources)), |output| {
        let (cache, output) = (concat!(env!("CARGO_TARGET_TMPDIR"), "/programs/go"), output.display());
        sandbox.setup(&format!(
            "GOCACHE='{cache}' CGO_ENABLED=1 CC=gcc {go} build {flags} -o '{output}' \"$PROGRAMS/go/{name}.go\""
        ));
    });
    sandbox.setup(&format!("cp --remove-destination '{}' program", program.display()));
}

fn build_stripped(sandbox: &Sandbox, go: &str) {
    build(sandbox, go, "stacks", "-ldflags='-s -w'");
}

fn claim_unknown_version(sandbox: &Sandbox) {
    sandbox.setup("LC_ALL=C sed -i 's/go1\\.[0-9][0-9]/go1.99/g' program");
}

/// Asserts that each stack with `inner` in it is cut or starts with `path`, and that `min_share` of them do the latter.
#[track_caller]
fn assert_callers(stacks: &Stacks, inner: &str, path: &str, min_share: f64) {
    let has_inner = |stack: &str| stack.split(';').any(|frame| frame == inner);
    let right =
        stacks.weight(|stack| has_inner(stack) && format!("{stack};").starts_with(&format!("{path};")));
    let cut = stacks.weight(|stack| has_inner(stack) && stack.starts_with("[cut]"));
    assert_eq!(right + cut, stacks.weight(has_inner), "some of {inner} is not under {path}\n{stacks}");
    assert!(
        right >= 5 && right as f64 >= min_share * (right + cut) as f64,
        "{right} and {cut} cut\n{stacks}"
    );
}

#[test]
fn a_stripped_program_has_its_names_its_inlined_calls_and_its_lines() {
    let sandbox = Sandbox::new();
    for go in toolchains() {
        build_stripped(&sandbox, &go);
        let stacks = sandbox.record("./program split 300");
        assert_callers(&stacks, "main.three", &format!("{MAIN};main.three"), 0.97);
        let inlined_in = |caller| stacks.weight(|stack| stack.contains(&format!("{caller};main.mix")));
        assert!(
            inlined_in("main.three") > 2 * inlined_in("main.one") && inlined_in("main.one") > 0,
            "{stacks}"
        );
        let listing = sandbox.read("annotate main.three");
        assert!(listing.contains("inlined from main.mix, stacks.go:21"), "{go}\n{listing}");
    }
}

#[test]
fn work_on_the_system_stack_has_its_goroutines_callers_and_the_collector_its_category() {
    let sandbox = Sandbox::new();
    for go in toolchains() {
        build_stripped(&sandbox, &go);
        // With perf events, no thread has to be stopped for this.
        for options in ["--disable-callstack-expand", "--engine ptrace"] {
            let stacks = sandbox.record(&format!("{options} ./program system 700"));
            assert_callers(&stacks, "main.readClock", &format!("{MAIN};main.readClock"), 0.0);
            assert_callers(&stacks, "runtime.gcAssistAlloc1", &format!("{MAIN};main.allocate"), 0.0);
            let is_crossed = |stack: &str| {
                stack.starts_with("runtime.goexit;")
                    && stack
                        .contains(";runtime.gcBgMarkWorker;runtime.systemstack;runtime.gcBgMarkWorker.func")
            };
            assert!(stacks.weight(is_crossed) > 0, "{go} {options}\n{stacks}");
            // A stop copies no second stack until the recorder has seen that the process is Go.
            let later = sandbox.folded("--weight samples --time 0.2,");
            assert!(later.total() > 20 && later.share_under("[cut]") < 0.03, "{go} {options}\n{later}");
            let categories = sandbox.read("report --sort category");
            assert!(categories.lines().any(|line| line.ends_with(" GC")), "{go} {options}\n{categories}");
        }
    }
}

#[test]
fn growing_a_stack_counts_for_the_goroutine_that_needs_it() {
    let sandbox = Sandbox::new();
    for go in toolchains() {
        build_stripped(&sandbox, &go);
        for engine in ENGINES {
            let stacks = sandbox.record(&format!("{engine} ./program grow 300"));
            let is_growing = |stack: &str| stack.contains(";runtime.newstack;runtime.copystack");
            let right = stacks.weight(|stack| {
                let callers = stack.split_once(";runtime.morestack").map(|(callers, _)| callers);
                is_growing(stack) && callers.is_some_and(|it| it.starts_with("runtime.goexit;"))
            });
            let cut = stacks.weight(|stack| is_growing(stack) && stack.starts_with("[cut]"));
            assert_eq!(right + cut, stacks.weight(is_growing), "{go} {engine}\n{stacks}");
            let in_grow =
                stacks.weight(|stack| is_growing(stack) && stack.contains(";main.grow;main.descend;"));
            assert!(in_grow > cut, "{go} {engine}\n{stacks}");
        }
    }
}

#[test]
fn c_code_has_its_go_callers_and_a_callback_its_c_callers() {
    let sandbox = Sandbox::new();
    let into_c = |caller, function| {
        format!("{MAIN};main.{caller};main._Cfunc_{function};runtime.cgocall;runtime.asmcgocall")
    };
    for go in toolchains() {
        build(&sandbox, &go, "calls_c", "-buildmode=pie");
        for engine in ENGINES {
            let stacks = sandbox.record(&format!("{engine} ./program forth 200"));
            for (caller, function) in [("left", "c_left"), ("right", "c_right")] {
                assert_callers(&stacks, function, &into_c(caller, function), 0.9);
            }
            let stacks = sandbox.record(&format!("{engine} ./program back 250"));
            let path =
                into_c("outward", "c_calls_back") + ";c_calls_back;calledBack;crosscall2;runtime.cgocallback";
            assert_callers(&stacks, "main.calledBack", &path, 0.5);
        }
    }
}

#[test]
fn an_unknown_version_gets_native_stacks_and_one_note() {
    let sandbox = Sandbox::new();
    build(&sandbox, "go", "stacks", "");
    claim_unknown_version(&sandbox);
    let stacks = sandbox.record("./program split 100");
    assert!(stacks.under("main.three") > 0, "{stacks}");
    let info = sandbox.read("info");
    assert_eq!(info.matches("was built with go1.99").count(), 1, "{info}");
}
