//! The text of `perf script`.

use crate::fixtures::{APP, Fixtures, total};

#[test]
fn threads_inlined_frames_lines_and_the_machine_are_read() {
    let fixtures = Fixtures::new();
    let stacks = [
        "helper (pid 20);helper (tid 20);main;hash 4000000",
        "my app (pid 10);my app (tid 10);main;load(int, char);hash;mix 2000000",
        "my app (pid 10);my app (tid 10);main;walk;walk;hash 1000000",
        "my app (pid 10);pool 1 (tid 11);work;libc.so.6+0x27249;copy_page 3000000",
    ];
    assert_eq!(fixtures.folded(&format!("{APP} --processes --threads")), stacks);
    assert!(
        fixtures
            .rows(&format!("{APP} --sort dso,srcline"))
            .contains(&"/opt/my app,hash.c:2,cpu-clock,1,2000000".into())
    );
    let info = fixtures.json(&format!("calor info --json {APP}"));
    assert_eq!(
        [&info["engine"], &info["host"], &info["events"][0]["unit"]],
        ["perf-script", "box", "nanoseconds"]
    );
    assert_eq!(info["duration_ns"], 2_000_000_000);
    assert!(!fixtures.run(&format!("calor report --html {APP}")).contains(" Hz"));
}

#[test]
fn tracepoints_simpleperfs_fields_and_other_records_are_not_taken_for_frames() {
    let fixtures = Fixtures::new();
    let lines = [
        "      cc1  7 [001]  5.000001: raw_syscalls:sys_exit: NR 12 = 94",
        "      cc1  7 [001]  5.000002: PERF_RECORD_LOST lost 3",
        "      cc1  7 [001]  5.000003: raw_syscalls:sys_exit: add = 1",
        "RenderThread\t7/8 [001] 5.000004: 1 sched:sched_switch:",
        "\t      74aad30e2a wait (/system/lib64/libc.so)",
        "\ttracing data:",
        "\t\tface : 1",
    ];
    fixtures.put("text", lines.join("\n"));
    assert_eq!(
        fixtures.rows("text --sort comm,func"),
        ["cc1,[no stack],raw_syscalls:sys_exit,2,2", "RenderThread,wait,sched:sched_switch,1,1"]
    );
    assert_eq!(fixtures.json("calor info --json text")["lost_samples"], 3);
}

#[test]
fn frames_without_their_sample_are_refused() {
    let fixtures = Fixtures::new();
    fixtures.assert_fails(
        &format!("tail -n +10 {APP} | calor report -"),
        "line 8: the frames above belong to no sample",
    );
}

#[test]
fn every_choice_of_fields_gives_what_perf_report_does() {
    let fixtures = Fixtures::new();
    let record = "env -i $(command -v perf) record -q -o perf.data -e cpu-clock:u -c 2000000";
    if fixtures.lacks(&format!("{record} /bin/true"), "Linux perf, and perf events") {
        return;
    }
    fixtures.run("gcc -O2 -g -fno-omit-frame-pointer $PROGRAMS/split.c -o 'my app 2'");
    for chains in ["--sample-cpu", "--call-graph fp --user-callchains", "--call-graph dwarf,1024"] {
        fixtures.run(&format!("{record} {chains} -- './my app 2' 100"));
        let report = fixtures.run("perf report --stdio -n --no-children -g none --no-inline --sort sym");
        let rows = report
            .lines()
            .filter(|line| line.contains("[.]"))
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        let rows: Vec<_> = rows.map(|row| (row[3], row[1].parse::<u64>().unwrap())).collect();
        let all: u64 = rows.iter().map(|row| row.1).sum();
        let sixty = rows.iter().find(|row| row.0 == "sixty").unwrap().1;
        for (flags, event, period) in [
            ("", "cpu-clock:u", 2_000_000),
            ("--header -I --ns -F +pid,+misc", "cpu-clock:u", 2_000_000),
            ("-G -F +insn,+insnlen", "cpu-clock:u", 2_000_000),
            ("--show-task-events --show-mmap-events", "cpu-clock:u", 2_000_000),
            ("-F +srcline,+srccode", "cpu-clock:u", 2_000_000),
            ("-F -time,-dso", "cpu-clock:u", 2_000_000),
            ("-F -comm,-period", "cpu-clock:u", 1),
            ("-F tid,period,ip,sym", "samples", 2_000_000),
            ("-F comm,tid,ip,sym,dso", "samples", 1),
            ("-F ip,sym", "samples", 1),
        ] {
            fixtures.run(&format!("perf script --no-inline {flags} >text"));
            assert_eq!(fixtures.totals("text"), [total(event, all, all * period)], "{chains}: {flags}");
            assert_eq!(fixtures.totals("text --funcs sixty")[0].1, sixty, "{chains}: {flags}");
        }
        // With this flag perf does not sort its CPUs' records, and so itself leaves some samples without names.
        fixtures.run("perf script --no-inline --show-round-events >text");
        assert_eq!(fixtures.totals("text"), [total("cpu-clock:u", all, all * 2_000_000)], "{chains}");
        assert_eq!(fixtures.totals("<(perf script) --comms 'my app 2'")[0].1, all);
    }
}

#[test]
fn frames_are_read_however_they_are_indented() {
    let fixtures = Fixtures::new();
    let frames = [
        "a1 [unknown] (/lib/x.so)",
        "4005d0 JS:draw /app.js:12 (/tmp/perf-7.map)",
        "dead\tmain() (/bin/cc1)",
    ];
    for header in [
        "cc1\t7 [000] 10.000000:\t\t1000 task-clock:u:",
        "\tcc1 7 10.0: 1000 task-clock:u:",
        "cc1 7 [000]       1000 task-clock:u:",
    ] {
        for indent in ["\t", "\t      ", "\t\t", "        ", "    ", "  ", " ", ""] {
            let chain: String = frames.iter().map(|frame| format!("{indent}{frame}\n")).collect();
            fixtures.put("text", format!("{header}\n{}\n", chain.repeat(2)).repeat(2));
            let stack = "main();JS:draw /app.js:12;x.so+0xa1";
            assert_eq!(fixtures.folded("text"), [format!("{stack};{stack} 2000")], "{header:?} {indent:?}");
        }
    }
}

#[test]
fn a_frame_that_is_only_an_address_is_called_by_it() {
    let fixtures = Fixtures::new();
    for indent in ["\t            ", "    ", ""] {
        fixtures.put("text", format!("app 100 10.000000: \n{indent}2447\n{indent}1601\n{indent}ab\n\n"));
        assert_eq!(fixtures.folded("text"), ["0xab;0x1601;0x2447 1"], "{indent:?}");
    }
}

/// Whatever is left of a name must not pass for a function, a module or an event.
#[test]
fn text_that_ends_within_a_line_gets_a_note_and_no_false_names() {
    let first = "app 7 1.000000: 5 cpu-clock:u: \n\t 11a0 parse(char*)+0x8 (/bin/app)\n\t 11b0 main+0x8 (/bin/app)\n\n";
    let text = first.repeat(2);
    for length in first.len()..text.len() {
        let part = &text[..length];
        let profile =
            calor_formats::open(part.as_bytes()).unwrap().read(calor_profile::Detail::Samples).unwrap();
        let is_within_line = !part.ends_with('\n') && !part.ends_with("app)");
        assert_eq!(
            profile.account.notes.iter().any(|note| note.contains("middle of line")),
            is_within_line,
            "{part}"
        );
        assert_eq!(profile.events.len(), 1, "{part}");
        assert_eq!(profile.names(profile.samples[0].stack), ["main", "parse(char*)"]);
        if let Some(last) = profile.samples.get(1).filter(|_| is_within_line) {
            let names = profile.names(last.stack);
            assert!(
                last.end.is_cut() && (names == ["[cut]"] || names == ["[cut]", "parse(char*)"]),
                "{part}"
            );
        }
    }
}
