//! Builds C and C++ programs against `libohhidebug.so`, and opens what they write with `calor`. The tests of
//! `calor record --heap`, whose agent shares code with that library, are here too.
#![cfg(target_os = "linux")]

#[path = "../cli/sandbox.rs"]
#[allow(dead_code)]
mod sandbox;

mod allocators;
mod crashes;
mod headers;
mod heap;
mod heap_modes;
mod listeners;
mod profiles;
mod python;
mod resident;
mod traces;
mod values;

use sandbox::programs::{cached, hash_of_sources};
use sandbox::{PROGRAMS, Sandbox, Stacks};
use std::path::PathBuf;

const INCLUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../hidebug/include");

/// Cargo builds it beside this test.
fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libohhidebug.so")
}

fn link_flags() -> String {
    format!("-I'{INCLUDE}' -L. -lohhidebug -Wl,-rpath,'$ORIGIN'")
}

/// A sandbox with the library beside `calor`.
fn with_library() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.setup(&format!("cp '{}' .", library().display()));
    sandbox
}

/// The same, with `programs/hidebug` as `hidebug`. That is built once.
fn with_cases() -> Sandbox {
    let sandbox = with_library();
    let command = format!(
        "gcc -O2 -fno-builtin -pthread -Wall -Wextra -Werror \"$PROGRAMS\"/hidebug/*.c {}",
        link_flags()
    );
    let program = cached((&command, hash_of_sources(PROGRAMS), hash_of_sources(INCLUDE)), |path| {
        sandbox.setup(&format!("{command} -o '{}'", path.display()));
    });
    sandbox.setup(&format!("cp '{}' hidebug", program.display()));
    sandbox
}

/// The line that runs a case with its files in `out`. A busy machine must not trip the load guards.
fn line(case: &str) -> String {
    format!("env CALOR_OUTPUT_DIR=out CALOR_NO_QUOTAS=1 ./hidebug {case}")
}

/// Runs a case, which checks what it can itself, and returns what it printed.
fn run(sandbox: &Sandbox, case: &str) -> String {
    sandbox.run(&line(case)).0.trim().into()
}

fn run_with_quotas(case: &str) {
    with_cases().run(&line(case).replace("CALOR_NO_QUOTAS=1", ""));
}

/// Python 3.12 or later, which `scripts/test` installs in the folder that `CALOR_RUNTIMES` names.
fn newer_python() -> Option<String> {
    let python = std::env::var("CALOR_RUNTIMES").ok().map(|folder| format!("{folder}/python3"));
    python.filter(|python| std::path::Path::new(python).exists()).or_else(|| {
        sandbox::skipped_unless(false, "a newer Python in CALOR_RUNTIMES");
        None
    })
}

fn event(sandbox: &Sandbox, file: &str, name: &str) -> Stacks {
    sandbox.folded(&format!("--event {name} {file}"))
}

/// The weight of the stacks that reach the root and end in `path`.
fn weight(stacks: &Stacks, path: &str) -> u64 {
    stacks.weight(|stack| !stack.contains("[cut]") && stack.ends_with(&format!(";{path}")))
}

#[track_caller]
fn assert_within_a_tenth(stacks: &Stacks, path: &str, truth: u64) {
    let found = weight(stacks, path);
    assert!(found.abs_diff(truth) * 10 <= truth, "{path:.200} has {found}, not {truth}\n{stacks}");
}
