//! The text of `perf script`.

use crate::desk::{APP, Desk, total};

#[test]
fn threads_inlined_frames_lines_and_the_machine_are_read() {
    let desk = Desk::new();
    let stacks = [
        "helper (pid 20);helper (tid 20);main;hash 4000000",
        "my app (pid 10);my app (tid 10);main;load(int, char);hash;mix 2000000",
        "my app (pid 10);my app (tid 10);main;walk;walk;hash 1000000",
        "my app (pid 10);pool 1 (tid 11);work;libc.so.6+0x27249;copy_page 3000000",
    ];
    assert_eq!(desk.folded(&format!("{APP} --processes --threads")), stacks);
    assert!(
        desk.rows(&format!("{APP} --sort dso,srcline"))
            .contains(&"/opt/my app,hash.c:2,cpu-clock,1,2000000".into())
    );
    let info = desk.json(&format!("calor info --json {APP}"));
    assert_eq!(
        [&info["engine"], &info["host"], &info["events"][0]["unit"]],
        ["perf-script", "box", "nanoseconds"]
    );
    assert_eq!(info["duration_ns"], 2_000_000_000);
    assert!(!desk.run(&format!("calor report --html {APP}")).contains(" Hz"));
}

#[test]
fn tracepoints_simpleperfs_fields_and_other_records_are_not_taken_for_frames() {
    let desk = Desk::new();
    let lines = [
        "      cc1  7 [001]  5.000001: raw_syscalls:sys_exit: NR 12 = 94",
        "      cc1  7 [001]  5.000002: PERF_RECORD_LOST lost 3",
        "      cc1  7 [001]  5.000003: raw_syscalls:sys_exit: add = 1",
        "RenderThread\t7/8 [001] 5.000004: 1 sched:sched_switch:",
        "\t      74aad30e2a wait (/system/lib64/libc.so)",
        "\ttracing data:",
        "\t\tface : 1",
    ];
    desk.put("text", lines.join("\n"));
    assert_eq!(
        desk.rows("text --sort comm,func"),
        ["cc1,[no stack],raw_syscalls:sys_exit,2,2", "RenderThread,wait,sched:sched_switch,1,1"]
    );
    assert_eq!(desk.json("calor info --json text")["lost_samples"], 3);
}

#[test]
fn frames_without_their_sample_are_refused() {
    let desk = Desk::new();
    desk.assert_fails(
        &format!("tail -n +10 {APP} | calor report -"),
        "line 8: the frames above belong to no sample",
    );
}

#[test]
fn every_choice_of_fields_gives_what_perf_report_does() {
    let desk = Desk::new();
    let record = "env -i $(command -v perf) record -q -o perf.data -e cpu-clock:u -c 2000000";
    if desk.lacks(&format!("{record} /bin/true"), "Linux perf, and perf events") {
        return;
    }
    desk.run("gcc -O2 -g -fno-omit-frame-pointer $PROGRAMS/split.c -o 'my app 2'");
    for chains in ["--sample-cpu", "--call-graph fp --user-callchains", "--call-graph dwarf,1024"] {
        desk.run(&format!("{record} {chains} -- './my app 2' 100"));
        let report = desk.run("perf report --stdio -n --no-children -g none --no-inline --sort sym");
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
            ("--show-task-events --show-mmap-events --show-round-events", "cpu-clock:u", 2_000_000),
            ("-F +srcline,+srccode", "cpu-clock:u", 2_000_000),
            ("-F -time,-dso", "cpu-clock:u", 2_000_000),
            ("-F -comm,-period", "cpu-clock:u", 1),
            ("-F tid,period,ip,sym", "samples", 2_000_000),
            ("-F comm,tid,ip,sym,dso", "samples", 1),
            ("-F ip,sym", "samples", 1),
        ] {
            desk.run(&format!("perf script --no-inline {flags} >text"));
            assert_eq!(desk.totals("text"), [total(event, all, all * period)], "{chains}: {flags}");
            assert_eq!(desk.totals("text --funcs sixty")[0].1, sixty, "{chains}: {flags}");
        }
        assert_eq!(desk.totals("<(perf script) --comms 'my app 2'")[0].1, all);
    }
}
