//! No stack has a caller that was not there, and nearly all are whole.

use super::Way;
use crate::sandbox::{Sandbox, Stacks};

/// Asserts that each stack through the last function of a route has the route's callers, or is cut after some of
/// them. Returns the share of those stacks that are whole.
#[track_caller]
fn share_whole(stacks: &Stacks, routes: &[&str]) -> f64 {
    let (mut whole, mut all) = (0, 0);
    for route in routes {
        let leaf = route.rsplit(';').next().unwrap();
        for (stack, weight) in &stacks.0 {
            let frames: Vec<_> = stack.split(';').collect();
            let Some(end) = frames.iter().position(|&frame| frame == leaf) else { continue };
            if frames[0] == "[cut]" {
                let start = frames.iter().position(|&frame| frame == "main").unwrap_or(1);
                let shown = frames[start..=end].join(";");
                assert!(format!(";{route}").ends_with(&format!(";{shown}")), "{stack} for {route}");
            } else {
                assert!(frames[0] == "_start" && stack.contains(&format!(";{route}")), "{stack} for {route}");
                whole += weight;
            }
            all += weight;
        }
    }
    assert!(all > 0, "{stacks}");
    whole as f64 / all as f64
}

#[test]
fn generated_programs_have_no_wrong_stack_on_a_cpu_or_off_it() {
    let sandbox = Sandbox::new();
    let ways = Way::all(&sandbox);
    let (mut whole, mut all) = (vec![0.0; ways.len()], vec![0.0; ways.len()]);
    for seed in 0..6 {
        sandbox.cc("known_stacks.c", "known", &format!("-DSEED={seed}"));
        for (position, way) in ways.iter().enumerate() {
            let routes = way.run(&sandbox, "--offcpu ./known 700");
            let routes: Vec<_> = routes.lines().collect();
            share_whole(&sandbox.folded("--event wall"), &routes);
            let running = sandbox.folded("--event cpu-clock");
            // The first few milliseconds are cut, which is more of a program that mostly sleeps.
            let share = share_whole(&running, &routes);
            assert!(share > 0.9, "seed {seed}, {way:?}\n{running}");
            whole[position] += share * running.total() as f64;
            all[position] += running.total() as f64;
        }
    }
    for (position, way) in ways.iter().enumerate() {
        assert!(whole[position] > 0.97 * all[position], "{way:?}: {}", whole[position] / all[position]);
    }
}

#[test]
fn callers_that_take_turns_every_50_us_above_a_deep_recursion_are_whole_and_even() {
    let sandbox = Sandbox::with("turns");
    let routes = ["a", "b"].map(|it| format!("main;caller_{it};{}leaf_{it}", "descend;".repeat(500)));
    for way in Way::all(&sandbox) {
        let stacks = way.three_runs(&sandbox, "./turns 50 2000");
        assert!(share_whole(&stacks, &[&routes[0], &routes[1]]) > 0.97, "{way:?}\n{stacks}");
        let share = stacks.under("leaf_a") as f64 / (stacks.under("leaf_a") + stacks.under("leaf_b")) as f64;
        assert!((share - 0.5).abs() < 0.1, "{way:?}\n{stacks}");
    }
}

#[test]
fn time_with_signals_blocked_stays_with_the_function_that_spent_it() {
    let sandbox = Sandbox::with("unaware");
    for way in Way::all(&sandbox) {
        let stacks = way.three_runs(&sandbox, "./unaware masking");
        let work_of = |caller| stacks.weight(|it| it.contains(&format!(";main;deep;masking;{caller};work")));
        let share = work_of("masked") as f64 / (work_of("masked") + work_of("unmasked")) as f64;
        assert!((share - 0.5).abs() < 0.1, "{way:?}\n{stacks}");
        assert!(stacks.share_under("sigprocmask") < 0.02, "{way:?}\n{stacks}");
    }
}

#[test]
fn without_perf_events_a_server_is_not_sampled_where_it_merely_waits_for_a_cpu() {
    let sandbox = Sandbox::with("ping_pong");
    sandbox.cc("without_perf.c", "without_perf", "");
    let truth: f64 = Way::WithoutPerf.run(&sandbox, "./ping_pong").trim().parse().unwrap();
    let stacks = sandbox.folded("");
    let share = stacks.under("work") as f64 / stacks.under("serve") as f64;
    assert!((share - truth).abs() < 0.12, "{share} for {truth}\n{stacks}");
}

#[test]
fn without_perf_events_the_start_of_a_brief_turn_weighs_as_much_as_its_end() {
    let sandbox = Sandbox::new();
    sandbox.cc("brief_turns.c", "brief_turns", "-falign-functions=64");
    // In one recording, chance alone moves the difference by more than two points.
    let files = ["1.calor", "2.calor", "3.calor"];
    for file in files {
        sandbox.run(&format!("calor record --engine ptrace -f 3000 -o {file} ./brief_turns"));
    }
    let stacks = sandbox.folded(&files.join(" "));
    let [first, middle, last] = ["first", "middle", "last"].map(|name| stacks.under(name) as f64);
    assert!(((last - first) / (first + middle + last)).abs() < 0.07, "{stacks}");
    assert!(stacks.share_under("serve") > 0.5, "{stacks}");
}

#[test]
fn without_perf_events_a_sample_early_in_a_turn_does_not_hide_the_rest_of_it() {
    let sandbox = Sandbox::with("calling_turns");
    sandbox.run("calor record --engine ptrace -f 3000 ./calling_turns");
    let stacks = sandbox.folded("");
    let [first, middle, last] = ["first", "middle", "last"].map(|name| stacks.under(name) as f64);
    assert!(((last - first) / (first + middle + last)).abs() < 0.1, "{stacks}");
}

#[test]
fn without_perf_events_long_calls_on_the_samplers_own_cpu_have_their_share() {
    let sandbox = Sandbox::with("unaware");
    sandbox.cc("without_perf.c", "without_perf", "");
    let cpu = nix::sched::sched_getcpu().unwrap();
    let truth = sandbox.run(&format!("taskset -c {cpu} ./without_perf calor record ./unaware copying")).0;
    let (truth, stacks) = (truth.trim().parse::<f64>().unwrap(), sandbox.folded(""));
    let share = stacks.weight(|stack| stack.contains("pread")) as f64 / stacks.under("copying") as f64;
    assert!((share - truth).abs() < 0.1, "{share} for {truth}\n{stacks}");
}

#[test]
fn without_perf_events_a_call_that_a_stop_cuts_short_keeps_the_time_that_finishes_it() {
    let sandbox = Sandbox::with("unaware");
    let truth = sandbox.run("calor record --engine ptrace ./unaware generating").0;
    let (truth, stacks) = (truth.trim().parse::<f64>().unwrap(), sandbox.folded(""));
    let share = stacks.under("generate") as f64 / stacks.under("generating") as f64;
    assert!((share - truth).abs() < 0.1, "{share} for {truth}\n{stacks}");
}

#[test]
fn without_perf_events_a_frequent_call_draws_no_more_than_it_gets_from_perf_events() {
    let sandbox = Sandbox::with("unaware");
    if sandbox.lacks_perf_events() {
        return;
    }
    let outside_loop = |engine| {
        sandbox.record(&format!("--engine {engine} ./unaware calling"));
        // By time, since an ordinary user's perf events count a call's time in the kernel but have no samples there.
        let stacks = sandbox.folded("--weight period");
        1.0 - stacks.weight(|stack| stack.contains(";calling") && !stack.contains("getppid")) as f64
            / stacks.weight(|_| true) as f64
    };
    let (perf, ptrace) = (outside_loop("perf"), outside_loop("ptrace"));
    assert!(ptrace < perf + 0.03, "{ptrace} for {perf}");
}

#[test]
fn a_raw_recording_has_only_the_kernels_copy_and_is_cut_where_that_ends() {
    let sandbox = Sandbox::with("recursion");
    if sandbox.lacks_perf_events() {
        return;
    }
    let route = format!("main;{}leaf", "descend;".repeat(100));
    for flag in ["--disable-unwind", "--disable-callstack-expand"] {
        let stacks = sandbox.record(&format!("-f 500 {flag} ./recursion 100 1000 300"));
        assert_eq!(share_whole(&stacks, &[&route]), 0.0, "{flag}");
    }
}

#[test]
fn a_long_wait_below_a_deep_stack_is_whole() {
    let sandbox = Sandbox::with("unaware");
    for way in Way::all(&sandbox) {
        way.run(&sandbox, "--offcpu ./unaware timing");
        sandbox.folded("--event off-cpu").assert_exact("main;deep;timing;epoll_wait");
    }
}

#[test]
fn small_buffers_lower_the_default_rate_and_keep_the_whole_copy() {
    let sandbox = Sandbox::with("recursion");
    if sandbox.lacks_perf_events() {
        return;
    }
    let stacks = sandbox.record("-m 128 --disable-callstack-expand ./recursion 50 1000 300");
    stacks.assert_exact(&format!("main;{}leaf", "descend;".repeat(50)));
    assert_eq!(sandbox.info()["frequency"], 1012);
}
