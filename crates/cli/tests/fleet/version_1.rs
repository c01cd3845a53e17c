//! What was stored under schema version 1 must read back in every later release.
//!
//! `fixtures/version_1.sql` is a dump of one push of [`made_up`], with its expiry put off. It never changes.

use crate::support::{NOON, SECOND, made_up, on_both};
use calor_fleet::{Access, DatabaseUrl, PushBatch, PushOutcome, Pusher, UnixTime, fetch};
use calor_profile::{Detail, Profile};

/// Each sample as a line, with the number of its frames and its three innermost functions.
fn lines(profile: &Profile) -> Vec<String> {
    let line = |sample: &calor_profile::Sample| {
        let (names, leaf) =
            (profile.names(sample.stack), &profile.frames[profile.stacks[sample.stack].frame]);
        let place = leaf.locations.last().unwrap();
        format!(
            "{} {} {} {} {}:{} {:#x} {}:{} {} {:?}",
            profile.events[sample.event].name,
            profile.threads[sample.thread].name,
            sample.count,
            sample.weight,
            profile.walk(sample.stack).count(),
            names[names.len().saturating_sub(3)..].join(";"),
            profile.modules[leaf.module].address_of(leaf.offset).unwrap_or(0),
            place.file.map_or("", |file| &profile.files[file]),
            place.line,
            profile.stack_category(sample.stack).label(),
            sample.end,
        )
    };
    let mut lines: Vec<_> = profile.samples.iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn stored_data_reads_back_and_is_recognised_when_it_is_pushed_again() {
    on_both(|server, url| {
        for statement in include_str!("fixtures/version_1.sql").split_terminator(";\n") {
            server.sql(statement);
        }
        let address: DatabaseUrl = format!("{url}?label=release=1").parse().unwrap();
        let access = Access::from_environment().unwrap();
        let profile = fetch(&address, &access, Detail::Totals).unwrap().profile;
        assert_eq!(
            lines(&profile),
            [
                "cpu-clock pool 1 100000000 72:walk;walk;shop+0x1050 0x401050 src/shop+0x1050.c:80 GC Root",
                "cpu-clock pool 2 20000000 2:main;parse;inlined 0x401030 src/inlined.c:48 application Root",
                "cpu-clock shop 0 50000000 2:[unsampled: system time];shop 0x0 :0 unsampled Root",
                "cpu-clock shop 1 150000000 2:shop+0x1050;copy 0x0 :0 GC BadAddress",
                "cpu-clock shop 1 400000 2:main;parse;inlined 0x401030 src/inlined.c:48 application Root",
                "cpu-clock shop 1 600000 2:main;parse;inlined 0x401040 src/inlined.c:64 application Root",
                "page-faults pool 1 7 1:main 0x401010 src/main.c:16 application Root",
            ]
        );
        let original = made_up("a", NOON, "parse");
        assert_eq!(
            (&profile.account, &profile.events, profile.branches.len()),
            (&original.account, &original.events, 1)
        );
        assert_eq!(profile.run, calor_profile::Run { start_ns: 0, ..original.run.clone() });
        let by_function = fetch(&address, &access, Detail::Functions).unwrap();
        assert!(
            lines(&by_function.profile)
                .contains(&"cpu-clock shop 2 1000000 2:main;parse;inlined 0x0 :0 application Root".into())
        );
        assert_eq!(by_function.recorded.as_nanos() as u64, 155 * SECOND);

        // The ids of profiles and of entries are a part of the format.
        let entries = || {
            "names modules frames stacks series"
                .split(' ')
                .map(|it| server.number(&format!("SELECT count() FROM db.calor_{it}")))
                .sum::<u64>()
        };
        let (before, mut outcomes) = (entries(), Vec::new());
        let batches =
            [original, made_up("b", NOON, "parse")].map(|it| ((), PushBatch::new(&it, &[], UnixTime(0))));
        Pusher::connect(&address, &access)
            .unwrap()
            .push(batches.into_iter(), 30, |(), it| outcomes.push(it))
            .unwrap();
        assert_eq!(
            (outcomes, entries()),
            (vec![PushOutcome::Known, PushOutcome::Stored { samples: 7 }], before)
        );
    });
}
