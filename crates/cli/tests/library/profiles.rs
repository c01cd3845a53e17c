//! The resource profiler, async contexts and lite sampling.

use crate::sandbox::{Sandbox, assert_one_line_failure};
use crate::{assert_within_a_tenth, event, line, link_flags, run, weight, with_cases, with_library};

#[test]
fn a_heap_profile_has_the_leak_at_its_whole_stack_and_opens_everywhere() {
    let sandbox = with_cases();
    let path = run(&sandbox, "profile_heap");
    assert_eq!(sandbox.run(&format!("stat -c %a {path}")).0, "600\n");
    let leak = format!("main;profile_heap;{}leak", "nest;".repeat(51));
    let leaked = event(&sandbox, &path, "leaked-bytes");
    assert_within_a_tenth(&leaked, &leak, 2_000_000);
    assert_eq!(leaked.total(), weight(&leaked, &leak), "{leaked}");
    assert_within_a_tenth(&event(&sandbox, &path, "alloc-count"), &leak, 20_000);
    assert_eq!(weight(&event(&sandbox, &path, "alloc-bytes"), "profile_heap;borrow"), 1_000_000);
    assert_eq!(weight(&event(&sandbox, &path, "peak-bytes"), "profile_heap;borrow"), 100_000);
    for command in
        ["report --html -o page.html", "info", "dump", "export --format pprof -o pprof", "annotate leak"]
    {
        sandbox.run(&format!("calor {command} {path}"));
    }

    let narrow = event(&sandbox, &run(&sandbox, "profile_heap narrow"), "alloc-bytes");
    assert_eq!(narrow.0, [("[cut];profile_heap;borrow".into(), 1_000_000)]);
}

#[test]
fn descriptors_and_threads_are_counted_exactly_however_they_end() {
    let sandbox = with_cases();
    let counts = |path: &str, name: &str, kind: &str| {
        let stacks = event(&sandbox, path, name);
        ["leak", "borrow"].map(|verb| weight(&stacks, &format!("main;profile_{kind};{verb}_{kind}")))
    };
    let path = run(&sandbox, "profile_descriptors");
    let found = ["opened-fds", "peak-fds", "leaked-fds"].map(|name| counts(&path, name, "descriptors"));
    assert_eq!(found, [[6, 4], [6, 1], [6, 0]]);
    let path = run(&sandbox, "profile_threads");
    let found =
        ["started-threads", "peak-threads", "leaked-threads"].map(|name| counts(&path, name, "threads"));
    assert_eq!(found, [[3, 3], [3, 1], [3, 0]]);
}

#[test]
fn work_under_a_context_is_shown_beneath_the_stack_that_acquired_it() {
    let sandbox = with_cases();
    // glibc's own frames have names only where its debug file is installed.
    let shape = |stack: &str| {
        let ours = ["main", "submit", "[async]", "[cut]", "worker", "task", "chore"];
        stack.split(';').filter(|frame| ours.contains(frame)).collect::<Vec<_>>().join(";")
    };
    let under = |case: &str, name: &str, shapes: [&str; 2]| {
        let stacks = event(&sandbox, &run(&sandbox, case), name);
        (shapes.map(|expected| stacks.weight(|stack| shape(stack) == expected)), stacks)
    };
    let shapes = ["main;submit;[async];worker;submit;[async];worker;task", "worker;chore"];
    let ([task, chore], stacks) = under("profile_contexts cpu", "cpu-clock", shapes);
    assert!(task > 100_000_000 && chore > 50_000_000 && stacks.total() >= 900_000_000, "{stacks}");
    assert_eq!(stacks.under("task"), task, "{stacks}");
    let (found, stacks) = under("profile_contexts heap", "leaked-bytes", shapes);
    assert!(found.iter().all(|bytes| (1_600_000..2_400_000).contains(bytes)), "{stacks}");
    let (found, stacks) =
        under("profile_contexts short", "leaked-bytes", ["[cut];submit;[async];worker;task", shapes[1]]);
    assert!(found[0] > 1_600_000, "{stacks}");
}

#[test]
fn lite_sampling_gives_deep_trees_without_perf_events() {
    let sandbox = with_cases();
    sandbox.cc("without_perf.c", "without_perf", "");
    let text = sandbox.run(&format!("./without_perf {}", line("sampling"))).0;
    let [deep, asleep, ""] = text.split("\n\n").collect::<Vec<_>>()[..] else { panic!("{text:.2000}") };
    assert!(asleep.contains(", ThreadName: asleep, Cputime: ") && asleep.ends_with(", Count: 0"), "{asleep}");

    let (heading, tree) = deep.split_once('\n').unwrap();
    let figures =
        heading.split_once(", ThreadName: deep, Cputime: ").unwrap().1.split_once("ms, Count: ").unwrap();
    let [time, count] = [figures.0, figures.1].map(|it| it.parse::<u64>().unwrap());
    assert!(count >= 20 && count * 5 <= time * 11 / 10 + 20 && count * 5 >= time / 3, "{heading}");
    let mut under = std::collections::HashMap::<&str, Vec<(usize, u64)>>::new();
    for line in tree.lines() {
        let [count, level, "pc", pc, frame] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let level: usize = level[1..].parse().unwrap();
        assert!(line.len() - line.trim_start().len() == 2 * level && pc.len() == 16, "{line}");
        under
            .entry(frame.split(['(', '+']).nth(1).unwrap_or(""))
            .or_default()
            .push((level, count.parse().unwrap()));
    }
    let level = under["deep"][0].0;
    assert!(level <= 2 && under["heavy"][0].0 == level + 302, "{:?}", under["heavy"]);
    assert!(
        under["descend"].iter().filter(|it| it.0 == level + 301).map(|it| it.1).is_sorted_by(|a, b| a >= b)
    );
}

pub fn with_turmoil() -> Sandbox {
    let sandbox = with_library();
    sandbox.cc("turmoil.cpp", "turmoil", &link_flags());
    sandbox.cc("plugin.c", "plugin.so", "-shared -fPIC");
    sandbox
}

#[test]
fn nothing_deadlocks_while_threads_throw_dlopen_allocate_and_fork() {
    let sandbox = with_turmoil();
    let printed = sandbox.run("env CALOR_OUTPUT_DIR=out CALOR_NO_QUOTAS=1 ./turmoil ./plugin.so").0;
    assert_eq!(printed.lines().count(), 4);
    printed.lines().for_each(|path| _ = sandbox.run(&format!("calor info {path}")));

    sandbox.run("env CALOR_OUTPUT_DIR=out calor record --heap -- ./turmoil ./plugin.so outside");
    let stacks = event(&sandbox, "", "alloc-bytes");
    assert!(stacks.under("__cxa_allocate_exception") > 0 && stacks.under("[async]") > 0, "{stacks}");
    assert!(stacks.share_under("[cut]") < 0.01, "{stacks}");
}

#[test]
fn the_profiler_conflicts_with_a_recording_from_outside() {
    let sandbox = with_cases();
    sandbox.run(&format!("calor record --heap -- {}", line("profile_conflict")));
    assert_one_line_failure(&sandbox.output(&line("profile_conflict")), "11400400");
}
