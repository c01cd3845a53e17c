//! `report --waits`. In `waits lock`, three tellers wait in `deposit` and `audit` for a lock that `write_ledger` holds
//! while it sleeps, and the thread `parked` is idle.

use crate::sandbox::{Sandbox, assert_one_line_failure, skipped_unless, succeed};

const IDLE: &str = "Idle threads";

/// The rows and lines of the first group of a kind, and the number of such groups.
fn group<'a>(text: &'a str, kind: &str) -> (Vec<&'a str>, usize) {
    let is_first_row = |line: &str| line.get(..7).is_some_and(|share| share.ends_with('%'));
    let is_of_kind = |line: &str| is_first_row(line) && line.contains(&format!("s  {kind} "));
    let mut lines = text.lines().skip_while(|line| !is_of_kind(line));
    let first = lines.next().into_iter();
    let rows = first.chain(lines.take_while(|line| line.starts_with("       ") && !is_first_row(line)));
    (rows.collect(), text.lines().filter(|line| is_of_kind(line)).count())
}

fn assert_lock_is_explained(text: &str) {
    let rows = group(text, "lock").0;
    let has = |parts: &[&str]| rows.iter().any(|row| parts.iter().all(|part| row.contains(part)));
    assert!(has(&["deposit", "pthread_mutex_lock"]) && has(&["audit", "pthread_mutex_lock"]), "{text}");
    assert!(has(&["the lock at 0x", "teller ×3"]), "{text}");
}

#[test]
fn an_ordinary_user_gets_the_lock_and_its_users_with_either_engine() {
    let sandbox = Sandbox::with("waits");
    for engine in ["auto", "ptrace"] {
        let summary = sandbox.run(&format!("calor record --engine {engine} --offcpu ./waits lock")).1;
        assert_lock_is_explained(&summary);
        let first_heading = summary.lines().find(|line| line.contains("unction"));
        assert!(first_heading.is_some_and(|line| line.starts_with("Waiting")), "{summary}");
        let report = sandbox.read("report --waits");
        let (busy, idle) = report.split_once(IDLE).unwrap_or_else(|| panic!("{report}"));
        assert_lock_is_explained(busy);
        assert!(
            group(busy, "sleep").1 > 0 && !busy.contains("receive") && busy.contains("idle thread"),
            "{report}"
        );
        assert!(
            group(idle, "network or pipe").0.first().is_some_and(|row| row.contains("receive")),
            "{report}"
        );
        assert!(report.contains("as root"), "{report}");
    }
}

#[test]
fn root_gets_who_ended_each_wait_and_no_bystander_of_a_timer() {
    let sandbox = Sandbox::with("waits");
    if sandbox.lacks_tracepoints() {
        return;
    }
    let in_namespace = "unshare --pid --fork --mount-proc";
    let has_namespaces = sandbox.as_anyone(&format!("{in_namespace} true")).status().unwrap().success();
    for prefix in ["", in_namespace] {
        if !prefix.is_empty() && skipped_unless(has_namespaces, "root, and pid namespaces") {
            return;
        }
        succeed(&mut sandbox.as_anyone(&format!("{prefix} calor record --offcpu ./waits lock")));
        let report = sandbox.read("report --waits");
        assert_lock_is_explained(&report);
        let rows = group(&report, "lock").0;
        let waker =
            rows.iter().position(|row| row.contains("% ended by")).unwrap_or_else(|| panic!("{report}"));
        assert!(rows[waker].contains("ended by waits (tid "), "{report}");
        let stack = &rows[waker + 1..];
        assert!(stack[0].contains("pthread_mutex_unlock") && stack[1].contains("write_ledger"), "{report}");
        assert!(!sandbox.read("report --waits --focus ^nap$").contains("ended by"), "{report}");
    }
}

#[test]
fn a_profile_without_waits_says_so() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("stacks.folded"), "main;work 3\n").unwrap();
    assert_one_line_failure(&sandbox.output("calor report --waits stacks.folded"), "--offcpu");
}
