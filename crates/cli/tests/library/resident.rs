//! `resident-bytes`: the memory that no hook sees, and an attach.

use crate::sandbox::{Running, Sandbox, Stacks, wait_until};
use crate::{event, weight};
use std::process::Stdio;

const MB: u64 = 1_000_000;

#[track_caller]
fn assert_within_a_fifth(found: u64, truth: u64, stacks: &Stacks) {
    assert!(found.abs_diff(truth) * 5 <= truth, "{found} is not {truth}\n{stacks}");
}

fn resident(sandbox: &Sandbox) -> Stacks {
    event(sandbox, "", "resident-bytes")
}

#[test]
fn the_peak_leaves_out_what_was_given_back_and_what_came_later_with_any_size_of_page() {
    let sandbox = Sandbox::new();
    if sandbox.lacks_perf_events() {
        return;
    }
    sandbox.cc("memory/pages.c", "pages", "-static");
    for size in ["ordinary", "huge"] {
        let said = sandbox.run(&format!("calor record --heap ./pages {size}")).1;
        let stacks = resident(&sandbox);
        assert_within_a_fifth(stacks.under("kept"), 20 * MB, &stacks);
        assert_within_a_fifth(stacks.under("spike"), 60 * MB, &stacks);
        assert!(stacks.under("given_back") + stacks.under("later") < MB, "{stacks}");
        assert!(said.contains("The allocations of pages are missing"), "{said}");
    }
}

#[test]
fn a_huge_page_right_after_a_burst_of_ordinary_ones_has_its_whole_stack() {
    let sandbox = Sandbox::new();
    if sandbox.lacks_perf_events() {
        return;
    }
    sandbox.cc("memory/burst.c", "burst", "");
    sandbox.run("calor record --heap ./burst");
    let stacks = resident(&sandbox);
    for path in ["main;first", "main;second"] {
        assert_within_a_fifth(weight(&stacks, path), 400 * 4096 + (2 << 20), &stacks);
    }
}

#[test]
fn rust_with_mimalloc_leads_with_resident_bytes_and_the_hooks_tables_show_what_they_missed() {
    let sandbox = Sandbox::new();
    if sandbox.lacks_perf_events() {
        return;
    }
    sandbox.setup("rustc -O \"$PROGRAMS/memory/pool.rs\" -o pool -C link-arg=-l:libmimalloc.so.2");
    let said = sandbox.run("calor record --heap ./pool").1;
    let stacks = resident(&sandbox);
    assert_within_a_fifth(stacks.under("leak"), 61_440_000, &stacks);
    assert_within_a_fifth(stacks.under("spike"), 40 * MB, &stacks);
    let first_table = said.lines().find(|line| line.contains("-bytes: "));
    assert!(first_table.is_some_and(|line| line.starts_with("resident-bytes")), "{said}");
    let peak = event(&sandbox, "", "peak-bytes");
    assert_within_a_fifth(peak.under("[unsampled: memory that no hook saw]"), 101 * MB, &peak);
}

#[test]
fn gos_heap_is_at_the_functions_that_filled_it() {
    let sandbox = Sandbox::new();
    if sandbox.lacks_perf_events() {
        return;
    }
    sandbox.go("memory/holder.go", "holder", "");
    sandbox.run("calor record --heap ./holder");
    let stacks = resident(&sandbox);
    assert_within_a_fifth(stacks.under("main.leak"), 61_440_000, &stacks);
    assert_within_a_fifth(stacks.under("main.spike"), 40 * MB, &stacks);
}

#[test]
fn with_cgo_the_hooks_see_what_c_leaks_and_not_what_go_maps() {
    let sandbox = Sandbox::new();
    sandbox.go("memory/with_c.go", "with_c", "");
    sandbox.run("calor record --heap ./with_c");
    let leaked = event(&sandbox, "", "leaked-bytes");
    let hooked = leaked.weight(|stack| !stack.contains("[unsampled"));
    assert!((5_000_000..5_100_000).contains(&hooked), "{leaked}");
}

/// From version 3.12 on, `-X perf` puts Python's functions on the stack.
#[test]
fn pythons_pools_are_at_the_functions_that_filled_them() {
    let sandbox = Sandbox::new();
    let Some(python) = crate::newer_python() else { return };
    if sandbox.lacks_perf_events() {
        return;
    }
    sandbox.setup("cp \"$PROGRAMS/memory/holder.py\" .");
    sandbox.run(&format!("calor record --heap {python} -X perf holder.py"));
    for stacks in [resident(&sandbox), event(&sandbox, "", "peak-bytes")] {
        let under = |name: &str| stacks.weight(|stack| stack.split(';').any(|frame| frame.contains(name)));
        assert_within_a_fifth(under("leak"), 64 * MB, &stacks);
        assert_within_a_fifth(under("spike"), 40 * MB, &stacks);
    }
}

#[test]
fn an_attach_shows_where_redis_grows_while_it_is_being_filled() {
    let sandbox = Sandbox::new();
    if sandbox.lacks_perf_events() {
        return;
    }
    // The program is the server unless it is called by another of its names.
    sandbox.setup("ln -s /usr/bin/redis-check-rdb redis-server");
    let server =
        Running::when_ready(&mut sandbox.sh("./redis-server --port 0 --unixsocket socket --save ''"));
    let ask = |words: &str| sandbox.output(&format!("redis-cli -s socket {words}"));
    wait_until("Redis listens", || ask("ping").status.success());
    let rss = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let kilobytes =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
        1024 * kilobytes.unwrap().parse::<u64>().unwrap()
    };

    let mut recorder = sandbox.sh(&format!("calor record --heap -p {}", server.pid()));
    let mut recorder = Running(recorder.stderr(Stdio::null()).spawn().unwrap());
    wait_until("the recording has begun", || sandbox.path("profile.calor").exists());
    let before = rss();
    sandbox.run("redis-benchmark -s socket -t set -n 40000 -r 100000000 -d 1000 -P 100 -c 1 -q");
    let growth = rss() - before;
    recorder.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(recorder.0.wait().unwrap().success());

    let stacks = resident(&sandbox);
    assert!(growth > 35 * MB, "{growth}");
    assert_within_a_fifth(stacks.under("readQueryFromClient"), growth, &stacks);
    assert_within_a_fifth(stacks.under("[unsampled: held before the recording]"), before, &stacks);
}
