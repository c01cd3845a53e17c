use super::{assert_looks_seldom, cpus, family, sandbox_with, unique_app, waiting_for_app};
use crate::guest::guest;
use crate::sandbox::{Sandbox, Stacks, skipped_unless};

/// Which of the two threads and the child of `programs/family.c` have a real share of the samples.
fn seen(stacks: &Stacks) -> [bool; 3] {
    ["in_alpha", "in_beta", "in_child"].map(|function| stacks.under(function) > 5)
}

/// Whether neither samples nor unsampled time stand under these threads' names, and the CPU time is that of the rest.
fn has_no_time_of(sandbox: &Sandbox, threads: &[&str]) -> bool {
    let (rows, weights) = (sandbox.run("calor report --sort comm --csv").0, sandbox.folded(""));
    let cpu_time = sandbox.info()["cpu_time_ns"].as_f64().unwrap();
    threads.iter().all(|name| !rows.contains(name))
        && (0.6..1.4).contains(&(cpu_time / weights.total() as f64))
}

/// `-p`, `-t`, `-d`
#[test]
fn a_process_a_thread_or_a_family_is_recorded_for_the_time_given() {
    let Some(sandbox) = sandbox_with(&["family"]) else { return };
    let (process, [alpha, _]) = family(&sandbox, "family");
    for engine in ["perf", "ptrace"] {
        let record = |target: String| seen(&sandbox.record(&format!("--engine {engine} -d 0.6 {target}")));
        assert_eq!(record(format!("-p {}", process.pid())), [true, true, false], "{engine}");
        assert!(sandbox.run("calor info").0.contains("left out (1)"));
        assert_eq!(record(format!("-p {} --children", process.pid())), [true, true, true], "{engine}");
        assert!(!sandbox.run("calor info").0.contains("left out"));
        assert_eq!(record(format!("-t {alpha}")), [true, false, false], "{engine}");
        assert!((0.6e9..5e9).contains(&sandbox.info()["duration_ns"].as_f64().unwrap()));
    }
}

/// `--no-inherit`
#[test]
fn without_inheritance_threads_are_followed_and_processes_are_not() {
    let Some(sandbox) = sandbox_with(&["family"]) else { return };
    for engine in ["perf", "ptrace"] {
        assert_eq!(seen(&sandbox.record(&format!("--engine {engine} ./family 200"))), [true; 3]);
        assert_eq!(
            seen(&sandbox.record(&format!("--engine {engine} --no-inherit ./family 200"))),
            [true, true, false]
        );
        assert!(has_no_time_of(&sandbox, &["kid"]), "{}", sandbox.folded(""));
    }
}

/// `--exclude-tid`, `--exclude-thread`
#[test]
fn an_excluded_thread_has_neither_samples_nor_time() {
    let Some(sandbox) = sandbox_with(&["family"]) else { return };
    assert_eq!(seen(&sandbox.record("--exclude-thread beta,kid ./family 300")), [true, false, false]);
    assert!(has_no_time_of(&sandbox, &["beta", "kid"]), "{}", sandbox.folded(""));
    let (process, [alpha, _]) = family(&sandbox, "family");
    assert_eq!(
        seen(&sandbox.record(&format!("-p {} -d 0.5 --exclude-tid {alpha}", process.pid()))),
        [false, true, false]
    );
    assert!(has_no_time_of(&sandbox, &["alpha"]), "{}", sandbox.folded(""));
}

/// `--app`, `--chkms`, `--restart`
#[test]
fn an_app_is_waited_for_and_a_restart_passes_over_the_one_that_runs() {
    let Some(sandbox) = sandbox_with(&["family"]) else { return };
    let app = unique_app(&sandbox);
    let mut calor = waiting_for_app(&sandbox, &format!("record --app {app} --chkms 200 -d 0.5"));
    assert_looks_seldom(&calor);
    let (old, _) = family(&sandbox, &app);
    assert!(calor.0.wait().unwrap().success());
    assert!(
        sandbox.info()["pids"].as_array().unwrap().contains(&old.0.id().into())
            && sandbox.stacks().under("in_alpha") > 0
    );

    sandbox.setup("rm said");
    let mut calor = waiting_for_app(&sandbox, &format!("record --app {app} --restart -d 0.5"));
    let (new, _) = family(&sandbox, &app);
    assert!(calor.0.wait().unwrap().success());
    let pids = sandbox.info()["pids"].as_array().unwrap().clone();
    assert!(pids.contains(&new.0.id().into()) && !pids.contains(&old.0.id().into()), "{pids:?}");
}

/// `-c`
#[test]
fn only_the_chosen_cpus_are_sampled_and_accounted_for() {
    let (Some(sandbox), (first, other)) = (sandbox_with(&["split"]), cpus()) else { return };
    if skipped_unless(other.is_some(), "two CPUs") {
        return;
    }
    let record = |cpu| sandbox.run(&format!("taskset -c {first} calor record -c {cpu} ./split 200"));
    record(first);
    assert!(sandbox.stacks().under("sixty") > 50);
    record(other.unwrap());
    assert!(sandbox.folded("").total() < 20_000_000, "{}", sandbox.folded(""));
}

/// `-a`, `--exclude-hiperf`, `--exclude-process`
#[test]
fn the_whole_system_is_recorded_less_what_is_excluded() {
    let Some(guest) = guest() else { return };
    let sampled = |name| ["phases", "recursion", "calor"].map(|process| guest.samples_of(name, process) > 0);
    assert_eq!(
        (sampled("all"), sampled("all-but")),
        ([true; 3], [true, false, false]),
        "{}",
        guest.stacks("all")
    );
    assert!(
        guest.stacks("all").weight(|stack| stack.contains(";_start;") && stack.contains(";main;first")) > 10
    );
    assert_eq!(guest.info("all")["system_wide"], true);
    assert!(guest.said("one-cpu-dump").contains("  cpu 1\n") && guest.info("one-cpu")["cpus"][0] == 1);
    assert!(
        guest
            .said("one-cpu-dump")
            .split("record ")
            .all(|record| !record.starts_with("sample") || record.contains("  cpu 1\n"))
    );
    assert!(guest.said("all-user").contains("root or kernel.perf_event_paranoid"));
}
