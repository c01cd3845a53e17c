//! `--since`, `--until`, `--label` and `--per-minute`.

use crate::sandbox::{Sandbox, assert_one_line_failure};
use crate::support::{self, NOON, SECOND, made_up, on_both};

const WHOLE: u64 = 321_000_000;

/// Release 1 on the hosts a and b from noon, and release 2 on c an hour later.
fn push_three(sandbox: &Sandbox, url: &str) {
    for (host, start, name, release) in
        [("a", NOON, "old", 1), ("b", NOON, "old", 1), ("c", NOON + 3600, "new", 2)]
    {
        sandbox.save(host, &made_up(host, start, name));
        sandbox.run(&format!("calor push {host} --to {url} --label release={release} --label service=shop"));
    }
}

#[test]
fn times_and_labels_select_whole_buckets() {
    let sandbox = Sandbox::new();
    on_both(|_, url| {
        push_three(&sandbox, url);
        for (selection, weight) in [
            (" --label release=1", 2 * WHOLE),
            (" --label host=a --label host=c", 2 * WHOLE),
            (" --label host=a --label host=c --label release=2", WHOLE),
            (" --until 2026-03-01T12:01Z", 2_000_000),
            (" --since 2026-03-01T12:01Z --until '2026-03-01 13:02+01:00'", 40_000_000),
            (" --since 2026-03-01T12:01:01Z", 600_000_000 + WHOLE),
            ("'?since=2026-03-01T13:00Z&label=release=2' --since 2020-01-01 --label release=1", WHOLE),
        ] {
            assert_eq!(sandbox.weight(&format!("{url}{selection}")), weight, "{selection}");
        }
        sandbox.assert_same(&format!("{url} --label release=1"), "a b");
        let part = sandbox.json(&format!("calor info --json {url} --label host=a --since 2026-03-01T12:01Z"));
        assert_eq!((&part["started_at"], &part["duration_ns"]), (&(NOON + 60).into(), &(95 * SECOND).into()));
        assert!(part["cpu_time_ns"].is_null());
        assert!(sandbox.run(&format!("calor info {url}")).0.contains("3 profiles of 3 hosts"));
        for (selection, cause) in [
            ("--label release=3", "the labels include release=1, release=2"),
            ("--until 2026-01-01", "the time buckets begin from 2026-03-0"),
            ("--since 1h --until 2h", "--since must be before --until"),
            ("--time 1,2", "use --since"),
            ("--pids 10", "use --comms"),
        ] {
            assert_one_line_failure(&sandbox.output(&format!("calor report {url} {selection}")), cause);
        }
    });
}

#[test]
fn diff_compares_two_selections_and_says_when_they_differ_in_size() {
    let (sandbox, Some(server)) = (Sandbox::new(), support::old()) else { return };
    let url = format!("clickhouse://{}/db", server.host());
    push_three(&sandbox, &url);
    let sides = format!("'{url}?label=release=1' '{url}?label=release=2'");
    let (from_server, said) =
        sandbox.run(&format!("calor diff --json {sides} --label host=a --label host=c"));
    assert!(!said.contains("--per-minute"), "{said}");
    // A selection is never cut short, which `--work` says of files. Each reason starts with its input's name.
    let without_names = |json: &str| {
        let mut found: serde_json::Value = serde_json::from_str(json).unwrap();
        for flaw in found["no_evidence"].as_array_mut().unwrap() {
            *flaw = flaw.as_str().unwrap().split_once(" is no evidence").unwrap().1.into();
        }
        found
    };
    assert_eq!(
        without_names(&from_server),
        without_names(&sandbox.run("calor diff --json --work 1,1 a c").0)
    );
    assert!(
        sandbox
            .run(&format!("calor diff {sides}"))
            .1
            .contains("310.00 s of recording are compared with 155.00 s")
    );
    let even = sandbox.json(&format!("calor diff --json --per-minute {sides}"));
    let minute = (WHOLE * 60 / 155) as f64;
    for side in ["before", "after"] {
        assert!((even["total"][side].as_f64().unwrap() - minute).abs() < 2.0, "{even}");
    }
    assert_one_line_failure(&sandbox.output(&format!("calor diff --per-minute a {url}")), "every input");
    for command in ["report a", "diff a c", "info a"] {
        assert_one_line_failure(
            &sandbox.output(&format!("calor {command} --since 1h")),
            "--since needs a clickhouse://",
        );
    }
}

#[test]
fn labels_and_names_stay_data() {
    let sandbox = Sandbox::new();
    let odd = ["it's", "back\\", "') OR 1=1 --", "a\tb\nc", "`\"%_{x:String}", "größe=@&?", "CHOSEN", ""];
    on_both(|_, url| {
        for (number, text) in odd.iter().enumerate() {
            sandbox.save("p", &made_up(text, NOON + number as u64, &format!("f{text}")));
            let push = format!("calor push p --to {url} --label \"$ODD\"");
            crate::sandbox::succeed(sandbox.sh(&push).env("ODD", format!("k'ey={text}")));
            std::fs::write(sandbox.path("label"), format!("k'ey={text}")).unwrap();
            let [got, wanted] = [format!("{url} --label \"$(cat label)\""), "p".into()].map(|input| {
                let mut stacks = sandbox.folded(&input).0;
                stacks.sort();
                stacks
            });
            assert_eq!(got, wanted);
        }
        assert_eq!(sandbox.weight(url), WHOLE * odd.len() as u64);
    });
}

#[test]
fn counts_pass_32_bits_and_weights_that_pass_64_are_refused() {
    let (sandbox, Some(server)) = (Sandbox::new(), support::old()) else { return };
    let url = format!("clickhouse://{}/db", server.host());
    for (host, weight) in [("a", 1 << 40), ("b", 1 << 40), ("c", 1 << 63), ("d", 1 << 63)] {
        let mut profile = made_up(host, NOON, "f");
        profile.samples = vec![calor_profile::Sample { count: u32::MAX, weight, ..profile.samples[0] }];
        sandbox.save(host, &profile);
    }
    sandbox.run(&format!("calor push a b --to {url}"));
    let event = &sandbox.json(&format!("calor info --json {url}"))["events"][0];
    assert_eq!((&event["samples"], &event["weight"]), (&8_589_934_590_u64.into(), &(1_u64 << 41).into()));
    sandbox.run(&format!("calor push c d --to {url}"));
    assert_one_line_failure(&sandbox.output(&format!("calor report {url}")), "more than 64 bits");
}
