//! `calor doctor` must agree with what then happens.

use crate::guest::guest;
use crate::sandbox::Sandbox;

fn answer<'a>(said: &'a str, topic: &str) -> &'a str {
    let line = said.lines().find_map(|line| line.strip_prefix(topic));
    line.and_then(|rest| rest.split_whitespace().next()).unwrap_or_else(|| panic!("{topic} in {said}"))
}

#[test]
fn the_answers_are_those_that_a_recording_gets() {
    let sandbox = Sandbox::with("split");
    if sandbox.lacks_perf_events() {
        return;
    }
    let said = sandbox.run("calor doctor").0;
    sandbox.record("./split 100");
    let info = sandbox.info();
    assert_eq!(answer(&said, "perf events"), "yes");
    assert_eq!(answer(&said, "kernel stacks") == "yes", info["kernel_frames"] == true);
    let counts_cycles = !sandbox.run("calor stat -x, -e cycles true").1.starts_with("<not");
    assert_eq!(answer(&said, "counters") == "yes", counts_cycles);
}

#[test]
fn what_is_refused_comes_with_a_command() {
    let sandbox = Sandbox::with("without_perf");
    let said = sandbox.run("./without_perf calor doctor").0;
    assert!(
        answer(&said, "perf events") == "no" && said.lines().nth(1).unwrap().trim().starts_with("$ "),
        "{said}"
    );
}

#[test]
fn its_commands_allow_what_they_promise() {
    let Some(guest) = guest() else { return };
    let (before, after) = (guest.said("doctor"), guest.said("doctor-cured"));
    for topic in ["kernel stacks", "kernel names", "whole system", "tracepoints", "locked memory"] {
        assert_eq!([answer(before, topic), answer(after, topic)], ["no", "yes"], "{before}\n{after}");
    }
    assert_eq!(answer(before, "counters"), "yes");
}
