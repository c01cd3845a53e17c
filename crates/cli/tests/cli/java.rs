//! Java's frames, on the oldest and the newest JDK that Calor knows, and on Debian's, which is between them.

use crate::sandbox::programs::{cached, hash_of_sources};
use crate::sandbox::{PROGRAMS, Running, Sandbox, Stacks, skipped_unless};

const DEBIANS: &str = "java";

fn javas() -> Vec<String> {
    let first = std::env::var("CALOR_RUNTIMES").ok();
    skipped_unless(first.is_some(), "CALOR_RUNTIMES to name a folder of new runtimes");
    let installed = |first: String| ["jdk11", "jdk25"].map(|jdk| format!("{first}/../../{jdk}/bin/java"));
    [DEBIANS.into()].into_iter().chain(first.into_iter().flat_map(installed)).collect()
}

/// A sandbox with the classes of `programs/java`.
fn java_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let classes = cached(("java", hash_of_sources(format!("{PROGRAMS}/java"))), |folder| {
        sandbox.setup(&format!("javac --release 11 -d '{}' \"$PROGRAMS\"/java/*.java", folder.display()));
    });
    sandbox.setup(&format!("cp '{}'/*.class .", classes.display()));
    sandbox
}

/// Every path of calls in `Chains.java`.
const CHAINS: [&str; 3] = [
    "Chains.main;Chains$A.run;Chains.a1;Chains.a2;Chains.a3",
    "Chains.main;Chains$B.run;Chains.b1;Chains.b2;Chains.b3",
    "Chains.main;Chains$C.run;Chains.c1;Chains.c2;Chains.c3",
];

#[track_caller]
pub fn assert_only_possible_chains(stacks: &Stacks, what: &str) {
    assert_chains_reach(stacks, what, ["Chains.b3", "Chains.c3"]);
}

/// The same, where these are the innermost methods that must have been sampled.
#[track_caller]
pub fn assert_chains_reach(stacks: &Stacks, what: &str, innermost: [&str; 2]) {
    let (mut whole, mut cut) = (0, 0);
    for (stack, weight) in &stacks.0 {
        let is_listed = |frame: &&str| CHAINS.iter().any(|chain| chain.split(';').any(|name| name == *frame));
        let own: Vec<_> = stack.split(';').filter(is_listed).collect();
        if own.is_empty() {
            continue;
        }
        let chains = CHAINS.map(|chain| chain.split(';').collect::<Vec<_>>());
        if stack.starts_with("[cut]") {
            assert!(
                chains.iter().any(|chain| chain.windows(own.len()).any(|it| it == own)),
                "{what}: {stack}"
            );
            cut += weight;
        } else {
            let is_possible = chains.iter().any(|chain| chain.starts_with(&own));
            assert!(is_possible && stack.contains(";JavaMain;"), "{what}: {stack}");
            whole += weight;
        }
    }
    assert!(whole >= 100 && whole >= 99 * cut, "{what}: {whole} whole and {cut} cut\n{stacks}");
    assert!(innermost.iter().all(|name| stacks.under(name) > 0), "{what}\n{stacks}");
}

#[test]
fn chains_that_alternate_give_no_impossible_stack_in_any_tier() {
    let sandbox = java_sandbox();
    for java in javas() {
        for tier in ["", "-Xint", "-XX:TieredStopAtLevel=1", "-XX:-Inline"] {
            let line = format!("{java} {tier} Chains 0.6");
            assert_only_possible_chains(&sandbox.record(&line), &line);
        }
    }
    let line = format!("--engine ptrace {DEBIANS} Chains 1");
    assert_only_possible_chains(&sandbox.record(&line), &line);
}

#[test]
fn inlined_methods_have_their_shares_their_lines_and_the_compilers_a_category() {
    let sandbox = java_sandbox();
    for java in javas() {
        let stacks = sandbox.record(&format!("{java} Split 1.5"));
        let [heavy, light] = ["heavy", "light"].map(|name| {
            stacks.weight(|stack| stack.contains(&format!("Split.main;Split.{name};Split.spin")))
        });
        let share = heavy as f64 / (heavy + light) as f64;
        assert!((0.72..=0.78).contains(&share) && 2 * (heavy + light) > stacks.total(), "{java}\n{stacks}");
        let lines = sandbox.read("report --sort srcline --funcs Split.spin");
        assert!(lines.lines().find(|row| row.contains('%')).unwrap().ends_with("Split.java:6"), "{lines}");
        let categories = sandbox.read("report --sort category");
        for category in [" compiled", " compiler"] {
            assert!(categories.lines().any(|line| line.ends_with(category)), "{java}\n{categories}");
        }
    }
}

#[test]
fn c_code_has_its_java_callers_and_a_callback_its_c_callers() {
    let sandbox = java_sandbox();
    let include = "$(dirname \"$(readlink -f \"$(command -v javac)\")\")/../include";
    sandbox.cc("java/native.c", "libnative.so", &format!("-shared -fPIC -I{include} -I{include}/linux"));
    for java in javas() {
        let stacks = sandbox.record(&format!("{java} Native 0.6"));
        let path = "Native.main;Native.outer;Native.inC;Java_Native_inC;";
        for inner in ["spin_in_c", "Native.calledBack"] {
            let has_inner = |stack: &str| stack.split(';').any(|frame| frame == inner);
            let right = stacks.weight(|stack| has_inner(stack) && stack.contains(path));
            let cut = stacks
                .weight(|stack| has_inner(stack) && stack.starts_with("[cut]") && !stack.contains(path));
            assert_eq!(right + cut, stacks.under(inner), "{java} {inner}\n{stacks}");
            assert!(right >= 20 && right >= 99 * cut, "{java} {inner}: {cut} cut\n{stacks}");
        }
    }
}

#[test]
fn the_heap_that_java_only_reserves_is_no_leak() {
    let sandbox = java_sandbox();
    sandbox.run("calor record --heap java -Xms1g Split 0");
    let peak = sandbox.folded("--event peak-bytes");
    assert!((1..200_000_000).contains(&peak.total()), "{peak}");
}

#[test]
fn an_attach_names_what_runs_and_what_waits() {
    let sandbox = java_sandbox();
    for java in javas() {
        let process = Running::when_ready(&mut sandbox.sh(&format!("{java} Split 600")));
        sandbox.run(&format!("calor record --offcpu -d 0.7 -p {}", process.pid()));
        let running = sandbox.folded("--event cpu-clock");
        assert!(running.share_under("Split.main") > 0.5, "{java}\n{running}");
        let waits = sandbox.folded("--event off-cpu --thread ^sleeper$");
        let napping = waits.weight(|stack| stack.contains(";Split.nap;java.lang.Thread.sleep"));
        assert!(2 * napping > waits.total(), "{java}\n{waits}");
    }
}

#[test]
fn a_class_never_gets_the_names_of_an_unloaded_one_whose_addresses_it_has() {
    let sandbox = java_sandbox();
    for java in javas() {
        for options in ["", "-Xint", "-Xint -XX:-UsePerfData"] {
            let stacks = sandbox.record(&format!("{java} {options} Unloading"));
            let mut named = 0;
            for (stack, weight) in &stacks.0 {
                let number_after =
                    |start: &str, digits| stack.split_once(start)?.1[..digits].parse::<u32>().ok();
                let Some(class) = number_after("Unloading$Plugin", 4) else { continue };
                assert!(
                    number_after("Unloading.through", 1).is_none_or(|it| it == class % 3),
                    "{java}: {stack}"
                );
                assert!(number_after(".work", 4).is_none_or(|it| it == class), "{java}: {stack}");
                named += weight;
            }
            assert!(named >= 20, "{java} {options}\n{stacks}");
        }
    }
}
