//! Threads against their own CPU clocks.

use super::{by_tid, open, record_as_root};
use crate::sandbox::{Running, Sandbox, is_root, skipped_unless};
use calor_profile::{NO_CPU, Role, Unsampled};
use std::collections::HashMap;

/// Asserts that each thread of `programs/clocks.c`, and all threads of each role, have their share within 3 points.
#[track_caller]
fn assert_shares(sandbox: &Sandbox, printed: &str, context: &str) {
    let stacks = sandbox.folded("--threads");
    let weights = by_tid(&stacks);
    let lines: Vec<Vec<&str>> = printed.lines().map(|line| line.split(' ').collect()).collect();
    let (all, threads) = lines.split_last().unwrap();
    let (mut errors, mut unprinted) = (HashMap::<&str, f64>::new(), 1.0);
    for thread in threads {
        let truth = thread[2].parse::<f64>().unwrap() / all[2].parse::<f64>().unwrap();
        let share = *weights.get(&thread[1].parse().unwrap()).unwrap_or(&0) as f64 / stacks.total() as f64;
        unprinted -= truth;
        for key in &thread[..2] {
            *errors.entry(key).or_default() += share - truth;
        }
    }
    // A job runs on after it has printed its clock, so the jobs' true time is all that the other threads leave. Perf
    // events end before an exit does, and the profile has the rest of all exits in one entry.
    let exits = stacks.under("[unsampled: exiting or privileged]") as f64 / stacks.total() as f64;
    errors.entry("job").and_modify(|error| *error += exits - unprinted);
    errors.retain(|_, error| error.abs() > 0.03);
    assert!(errors.is_empty(), "{context}: {errors:?}\n{stacks}");
}

#[test]
fn threads_and_processes_of_one_name_have_the_shares_of_their_own_clocks() {
    let sandbox = Sandbox::with("clocks");
    for case in ["threads", "backends", "spawner"] {
        for engine in ["auto", "ptrace"] {
            let line = format!("calor record --engine {engine} ./clocks {case}");
            assert_shares(&sandbox, &sandbox.run(&line).0, &line);
        }
    }
}

#[test]
fn root_gets_the_same_shares() {
    if skipped_unless(is_root(), "root") {
        return;
    }
    let sandbox = Sandbox::with("clocks");
    for case in ["backends", "spawner"] {
        assert_shares(&sandbox, &record_as_root(&sandbox, &format!("calor record ./clocks {case}")), case);
    }
}

#[test]
fn every_process_of_a_build_has_its_time_even_without_a_sample() {
    let sandbox = Sandbox::with("clocks");
    let printed = sandbox.run("calor record -f 100 ./clocks build").0;
    let weights = by_tid(&sandbox.folded("--threads"));
    for job in printed.lines().filter_map(|line| line.strip_prefix("job ")) {
        let (tid, ns) = job.split_once(' ').unwrap();
        let weight = weights.get(&tid.parse().unwrap()).copied().unwrap_or(0);
        assert!(weight > ns.parse::<u64>().unwrap() / 2, "{weight} for {job}");
    }
}

#[test]
fn on_a_kernel_that_writes_no_totals_ended_threads_have_their_own_time() {
    let sandbox = Sandbox::with("clocks");
    for case in ["threads", "backends", "build"] {
        // Calor goes by the kernel's release.
        let line = format!("setarch --uname-2.6 calor record ./clocks {case}");
        assert_shares(&sandbox, &sandbox.run(&line).0, &line);
    }
}

#[test]
fn without_perf_events_brief_processes_have_their_own_time() {
    let sandbox = Sandbox::with("clocks");
    let printed = sandbox.run("calor record --engine ptrace ./clocks build").0;
    assert_shares(&sandbox, &printed, "build");
}

#[test]
fn a_single_thread_is_recorded_with_the_threads_that_it_starts() {
    let sandbox = Sandbox::with("threads");
    let program = Running::when_ready(&mut sandbox.sh("./threads churn"));
    for engine in ["auto", "ptrace"] {
        sandbox.run(&format!("calor record --engine {engine} -d 0.5 -t {}", program.pid()));
        // It starts eight threads of 300 µs for each 3 ms of its own.
        let stacks = sandbox.folded("--threads");
        let share = stacks.weight(|stack| stack.starts_with("brief (tid")) as f64 / stacks.total() as f64;
        assert!((share - 0.44).abs() < 0.1, "{engine}: {share}\n{stacks}");
    }
}

#[test]
fn a_thread_that_keeps_starting_short_threads_keeps_its_samples() {
    let sandbox = Sandbox::with("clocks");
    if sandbox.lacks_perf_events() {
        return;
    }
    // On one CPU the parent always hands over to its child, and it works for less than a period before each.
    let printed = sandbox.run("calor record -f 200 taskset -c 0 ./clocks slow-spawner").0;
    assert_shares(&sandbox, &printed, "on one CPU");
    let stacks = sandbox.folded("");
    assert!(stacks.share_under("prepare") > 0.4, "{stacks}");
}

#[test]
fn system_time_is_at_the_time_that_it_was_spent_and_on_no_cpu() {
    let sandbox = Sandbox::with("clocks");
    let printed = sandbox.run("calor record ./clocks phases").0;
    let info = sandbox.info();
    if sandbox.lacks_user_only_sampling() {
        return;
    }
    let start = info["start_ns"].as_u64().unwrap();
    let [entered, left] =
        [0, 1].map(|at| printed.split_whitespace().nth(at).unwrap().parse::<u64>().unwrap());
    let system = |range: String| sandbox.folded(&range).under("[unsampled: system time]");
    let (inside, all) =
        (system(format!("--time {}ns,{}ns", entered - start, left - start)), system(String::new()));
    assert!(inside > 115_000_000 && inside as f64 > 0.7 * all as f64, "{inside} of {all}");

    // One thread cannot use more than 50 ms in 50 ms. A sample and a row stand for a little time before them.
    let profile = open(&sandbox, "profile.calor");
    let mut weights = HashMap::<u64, u64>::new();
    for row in &profile.samples {
        assert!(row.count > 0 || row.cpu == NO_CPU);
        if profile.unsampled(row) == Some(Unsampled::System) || row.count > 0 && row.weight < 1_000_000 {
            *weights.entry(row.time / 50_000_000).or_default() += row.weight;
        }
    }
    assert!(weights.values().all(|&weight| weight < 55_000_000), "{weights:?}");
    assert!(sandbox.run("calor info").0.contains("For the stacks of the system time, record as root"));
}

#[test]
fn running_and_waiting_add_up_to_a_threads_life() {
    let sandbox = Sandbox::with("waits");
    // It switches 6,000 times, and the scheduler charges it for the ends of its waits too.
    for engine in ["auto", "ptrace"] {
        sandbox.run(&format!("calor record --engine {engine} --offcpu ./waits brief"));
        assert_lives_add_up(&sandbox);
    }
    record_as_root(&sandbox, "calor record --offcpu ./waits brief");
    assert_lives_add_up(&sandbox);
}

#[track_caller]
fn assert_lives_add_up(sandbox: &Sandbox) {
    let profile = open(sandbox, "profile.calor");
    let mut lives = HashMap::<u32, (u64, u64, u64)>::new();
    for row in &profile.samples {
        let is_wait = profile.events[row.event].role == Role::Wait;
        let (first, last, sum) = lives.entry(profile.threads[row.thread].tid).or_insert((u64::MAX, 0, 0));
        *first = row.time.min(*first);
        *last = (row.time + if is_wait { row.weight } else { 0 }).max(*last);
        *sum += row.weight;
    }
    lives.remove(&0);
    assert_eq!(lives.len(), 2);
    for (first, last, sum) in lives.into_values() {
        assert!((sum as f64 / (last - first) as f64 - 1.0).abs() < 0.02, "{sum} ns in {}", last - first);
    }
}

/// The sampler gets no more of a CPU than each of them does: about ten turns in a recording, so their yield varies much.
#[test]
fn hundreds_of_busy_threads_have_samples_without_perf_events() {
    let sandbox = Sandbox::with("crowd");
    let samples = [(); 2].map(|()| sandbox.record("--engine ptrace ./crowd 500 16000").under("worker"));
    assert!(samples[0] + samples[1] >= 20, "{samples:?}");
}
