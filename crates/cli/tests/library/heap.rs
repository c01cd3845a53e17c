//! `calor record --heap`

use crate::sandbox::{Running, Sandbox, assert_one_line_failure, text};
use crate::{assert_within_a_tenth, event, weight};

fn with_leaks(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cc("leaks.c", "leaks", flags);
    sandbox
}

fn nested(leaf: &str) -> String {
    format!("main;{}{leaf}", "nest;".repeat(41))
}

/// A tenth is over 6 standard errors of each of these figures.
#[test]
fn a_known_leak_and_a_known_peak_are_at_their_stacks_within_a_tenth() {
    let sandbox = with_leaks("-no-pie -fno-pie");
    sandbox.run("calor record --heap --heap-interval 4096 --html page.html -- ./leaks");
    let [bytes, count, peak, leaked] =
        ["alloc-bytes", "alloc-count", "peak-bytes", "leaked-bytes"].map(|name| event(&sandbox, "", name));
    assert_within_a_tenth(&leaked, &nested("leak"), 20_000_000);
    assert_within_a_tenth(&bytes, &nested("churn"), 60_000_000);
    assert_within_a_tenth(&count, &nested("leak"), 200_000);
    assert_within_a_tenth(&peak, "main;spike", 30_000_000);
    assert_eq!([leaked.under("churn"), leaked.under("spike"), peak.under("leak")], [0; 3]);
    assert_eq!([&bytes, &leaked].map(|it| weight(it, "main;others")), [5_000_000, 4_000_000]);
    assert!(sandbox.path("page.html").metadata().unwrap().len() > 0);
}

#[test]
fn the_interval_that_adapts_itself_brings_no_bias() {
    let sandbox = with_leaks("-Wl,-z,now");
    sandbox.run("calor record --heap -- sh -c './leaks; ./leaks; ./leaks'");
    assert_within_a_tenth(&event(&sandbox, "", "leaked-bytes"), &nested("leak"), 60_000_000);
    assert_within_a_tenth(&event(&sandbox, "", "alloc-count"), &nested("churn"), 600_000);
}

#[test]
fn a_profile_outlives_a_kill_and_follows_fork_and_exec() {
    let sandbox = with_leaks("");
    let leaked = |ending: &str, status| {
        let output =
            sandbox.output(&format!("calor record --heap --heap-interval 100000 -- ./leaks {ending}"));
        assert_eq!(output.status.code(), Some(status), "{}", text(&output.stderr));
        assert_eq!(weight(&event(&sandbox, "", "alloc-bytes"), "main;others"), 5_000_000);
        let stacks = event(&sandbox, "", "leaked-bytes");
        ["main;others", "main;in_child"].map(|path| weight(&stacks, path))
    };
    assert_eq!(leaked("kill", 137), [4_000_000, 0]);
    assert_eq!(leaked("fork", 0), [4_000_000, 3_000_000]);
    assert_eq!(leaked("exec", 0), [0, 0]);
}

#[test]
fn a_signal_or_a_duration_ends_the_command_and_leaves_the_profile() {
    let sandbox = with_leaks("");
    let mut recorder = Running::when_ready(
        &mut sandbox.sh("calor record --heap --heap-interval 100000 ./leaks wait 2>said"),
    );
    recorder.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(recorder.0.wait().unwrap().code(), Some(143));
    assert_eq!(weight(&event(&sandbox, "", "leaked-bytes"), "main;others"), 4_000_000);
    assert!(sandbox.run("calor record --heap -d 1 ./leaks wait").1.contains("has been terminated"));
    assert!(
        event(&sandbox, "", "leaked-bytes").total() == 0 && event(&sandbox, "", "live-bytes").total() > 0
    );
}

#[test]
fn what_the_constructors_of_libraries_allocate_is_there() {
    let sandbox = Sandbox::new();
    sandbox.setup(
        "echo '#include <stdlib.h>
        void *kept; __attribute__((constructor)) void early(void) { kept = malloc(777); }' > early.c
        gcc -shared -fPIC early.c -o libearly.so
        echo 'extern void *kept; int main(void) { return !kept; }' > main.c
        gcc main.c -o main -L. -learly -Wl,-rpath,'$ORIGIN'",
    );
    sandbox.run("calor record --heap -- ./main");
    assert_eq!(weight(&event(&sandbox, "", "leaked-bytes"), "early"), 777);
}

#[test]
fn a_forked_child_does_not_count_its_parents_memory_and_a_cleared_environment_is_followed() {
    let sandbox = with_leaks("");
    for engine in ["auto", "ptrace"] {
        let said = sandbox.run(&format!("calor record --heap --engine {engine} env -i ./leaks fork")).1;
        let leaked = event(&sandbox, "", "leaked-bytes");
        assert_eq!(
            ["main;others", "main;in_child"].map(|path| weight(&leaked, path)),
            [4_000_000, 3_000_000]
        );
        assert!(!said.contains("are missing"), "{said}");
    }
    assert_eq!(sandbox.run("calor record --heap env -i A=1 /usr/bin/env").0, "A=1\n");
    let seen = sandbox.run("calor record --heap env -u LD_PRELOAD /usr/bin/env");
    assert!(!seen.0.contains("LD_PRELOAD") && !seen.1.contains("are missing"), "{seen:?}");
}

#[test]
fn each_mistake_names_its_cure() {
    let sandbox = Sandbox::new();
    let fails = |line: &str, cause| assert_one_line_failure(&sandbox.output(line), cause);
    fails("calor record --heap", "needs a command or -p");
    fails("calor record --heap -a", "give it a command, or -p");
    fails("calor record --heap-interval 9 true", "--heap-interval needs --heap");
    fails("calor record --heap -s fp true", "-s needs -e or -f");
    fails("calor record --heap --delay-unwind true", "only the CPU's samples");
    fails("calor record --heap -o perf.data true", "writes a .calor file");
    fails("calor record --heap ./missing", "missing");
    assert!(!sandbox.path("profile.calor").exists());
}
