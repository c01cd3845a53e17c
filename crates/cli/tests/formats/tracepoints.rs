//! A tracepoint's fields, from the kernel or another tool's file to Calor's exports.

use crate::corpus::corpus;
use crate::fixtures::Fixtures;
use calor_formats::tracepoint::FieldPrinter;
use calor_profile::{Fields, Profile, Tracepoint};
use std::sync::Arc;

const FORMAT: &str = include_str!("fixtures/app.format");
const PRINTED: &str = "owner=ann    priority=-5 path=/a b flags=READ|SYNC+ state=OLD port=0x01bb size=7";

/// A hit of `app.format`.
fn hit(path: &str) -> Vec<u8> {
    let place = 36 | (path.len() as u32 + 1) << 16;
    let parts: [&[u8]; 8] = [
        &700u64.to_le_bytes(),
        b"ann\0\0\0\0\0",
        &(-5i32).to_le_bytes(),
        &place.to_le_bytes(),
        &0x315u64.to_le_bytes(),
        &[2, 0, 0xbb, 1],
        path.as_bytes(),
        &[0],
    ];
    parts.concat()
}

fn with_statement(statement: &str) -> String {
    format!("{}print fmt: {statement}\n", FORMAT.split("print fmt:").next().unwrap())
}

/// A profile of one sample, at `second`.
fn profile(fixtures: &Fixtures, second: u32, format: &str, path: &str) -> Profile {
    fixtures.put("text", format!("app 7/7 [000] {second}.000000: 1 app:job_start:\n\t 10 main (/app)\n\n"));
    let mut profile = fixtures.load("text");
    let tracepoint = Arc::new(Tracepoint { system: "app".into(), format: format.into() });
    profile.samples[0].fields =
        Some(profile.fields.intern(Fields::Raw { tracepoint, bytes: hit(path).into() }));
    profile
}

/// What follows the event's name on each of the lines that a command prints for it.
fn fields(fixtures: &Fixtures, event: &str, command: &str) -> Vec<String> {
    let text = fixtures.run(command);
    text.lines().filter_map(|line| Some(line.split_once(&format!("{event}:"))?.1.trim().into())).collect()
}

fn exported(fixtures: &Fixtures, event: &str, input: &str) -> Vec<String> {
    fields(fixtures, event, &format!("calor export --format perf-script {input}"))
}

fn by_perf(fixtures: &Fixtures, event: &str, input: &str) -> Vec<String> {
    fields(fixtures, event, &format!("perf script -f -F trace:event,trace -i {input}"))
}

#[test]
fn each_sample_keeps_its_fields_through_segments_filters_and_merges() {
    let fixtures = Fixtures::new();
    let other_kernel = with_statement(r#""%s", __get_str(path)"#);
    fixtures.save("one.calor", &[profile(&fixtures, 1, FORMAT, "/a b"), profile(&fixtures, 3, FORMAT, "/c")]);
    fixtures.save("other.calor", &[profile(&fixtures, 5, &other_kernel, "/d")]);
    let all = [PRINTED, &PRINTED.replace("/a b", "/c"), "/d"].map(String::from);
    assert_eq!(exported(&fixtures, "app:job_start", "one.calor other.calor"), all);
    assert_eq!(exported(&fixtures, "app:job_start", "one.calor --hide main --threads"), all[..2]);

    fixtures.run("calor export --format perf-data -o both.data one.calor other.calor");
    assert_eq!(exported(&fixtures, "app:job_start", "both.data"), all);
    if !fixtures.lacks("perf --version", "perf") {
        assert_eq!(by_perf(&fixtures, "app:job_start", "both.data"), all);
    }
}

#[test]
fn the_fields_of_perf_script_text_are_written_back() {
    let fixtures = Fixtures::new();
    let lines = [
        "cc1 7 [001] 5.000001: app:open: path=/PERF_RECORD_LOST mode=3",
        "cc1 7 [001] 5.000002: app:open: fd=4 ffffffff81000010 do_open+0x10 ([kernel.kallsyms])",
        "cc1 7 [001] 5.000003: app:open: NR 2 (1, 2)",
        "\t 10 main (/app)\n",
    ];
    fixtures.put("text", lines.join("\n"));
    let expected = ["path=/PERF_RECORD_LOST mode=3", "fd=4", "NR 2 (1, 2)"];
    assert_eq!(exported(&fixtures, "app:open", "text"), expected);
    fixtures
        .run("calor symbolize text -o text.calor && calor export --format perf-script -o again text.calor");
    assert_eq!(exported(&fixtures, "app:open", "again"), expected);
    assert_eq!(fixtures.folded("again"), ["[no stack] 1", "do_open 1", "main 1"]);
}

#[test]
fn a_field_cannot_add_lines_to_the_text() {
    let fixtures = Fixtures::new();
    fixtures.save("one.calor", &[profile(&fixtures, 1, FORMAT, "x\n\t 20 forged (/app)\x1b[2J")]);
    fixtures.run("calor export --format perf-script -o text one.calor");
    assert!(fixtures.get("text").contains(r"path=x\n\t 20 forged (/app)\u{1b}[2J flags="));
    assert_eq!(fixtures.folded("text"), ["main 1"]);
}

#[test]
fn fields_are_listed_by_name_when_their_statement_cannot_be_followed() {
    let list = "owner=ann priority=-5 path=/a flags=789 ports=0x0200bb01";
    for statement in [
        r#""%lu", jiffies - REC->flags"#.into(),
        r#""%pU", REC->ports"#.into(),
        r#""%d %d", REC->priority"#.into(),
        r#""%d", REC->priority / 0"#.into(),
        r#""%d", REC->ports[2]"#.into(),
        format!(r#""%d", {}1{}"#, "(".repeat(20_000), ")".repeat(20_000)),
        format!(r#""%d", {}1"#, "1?1:".repeat(10_000)),
        format!(r#""%d", REC->priority{}"#, "+1".repeat(20_000)),
    ] {
        assert_eq!(FieldPrinter::new(&with_statement(&statement)).print(&hit("/a")), list);
    }
    assert_eq!(FieldPrinter::new(FORMAT).print(&hit("/a")[..20]), "owner=ann priority=-5");
}

#[test]
fn a_recordings_fields_are_the_kernels_in_every_kind_of_file() {
    const EVENT: &str = "sched:sched_process_exec";
    let fixtures = Fixtures::new();
    // perf mounts tracefs if it is not, which here no one else is to see.
    let perf = format!("unshare -m perf record -N -q -e {EVENT}");
    let command = "-- sh -c 'exec /bin/true'";
    if fixtures.lacks(&format!("{perf} /bin/true"), "root, perf and tracepoints") {
        return;
    }
    let calor = format!("calor record -q -e {EVENT}");
    for record in [
        format!("{calor} -o recorded {command}"),
        format!("{calor} --disable-unwind -o recorded {command}"),
        format!("{perf} -o recorded {command}"),
        format!("{perf} -g -o - {command} >recorded"),
    ] {
        fixtures.run(&format!(
            "rm -f recorded; {record}; calor export --format perf-data -o export.data recorded"
        ));
        let ours = exported(&fixtures, EVENT, "recorded");
        assert!(ours.last().unwrap().starts_with("filename=/bin/true pid="), "{record}: {ours:?}");
        assert_eq!(by_perf(&fixtures, EVENT, "export.data"), ours, "{record}");
        if record.contains("--disable-unwind") {
            assert_eq!(by_perf(&fixtures, EVENT, "recorded"), ours);
        }
    }
}

#[test]
fn a_user_who_may_not_have_the_fields_records_without_them_and_is_told() {
    let fixtures = Fixtures::new();
    // An ordinary user who can read tracefs.
    let as_user = "unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing; exec \"$@\"' - \
                   setpriv --reuid 65534 --inh-caps +dac_read_search --ambient-caps +dac_read_search";
    let setting = "grep -qx '[012]' /proc/sys/kernel/perf_event_paranoid";
    let can_list = format!("{setting} && {as_user} ls /sys/kernel/tracing/events/syscalls");
    if fixtures.lacks(&can_list, "root, tracepoints, and perf events for all users") {
        return;
    }
    let record =
        |event| fixtures.both(&format!("chmod 777 .; {as_user} calor record -e {event} -- /bin/true")).1;
    assert!(record("sched:sched_process_exec:u").contains("without their fields"));
    // The kernel gives anyone the fields of their own system calls.
    assert!(!record("syscalls:sys_enter_close:u").contains("without their fields"));
    assert!(exported(&fixtures, "syscalls:sys_enter_close:u", "")[0].starts_with("fd: 0x"));
}

#[test]
fn perf_names_the_kernel_frames_of_an_export_which_does_not_say_where_they_are() {
    let fixtures = Fixtures::new();
    if crate::sandbox::kernel::lacks_tracepoints() || fixtures.lacks("perf --version", "perf") {
        return;
    }
    fixtures.run("calor record -q -e sched:sched_process_exec -- /bin/true");
    fixtures.run("calor export --format perf-data -o export.data");
    let in_kernel = |text: &str| -> Vec<(String, String)> {
        let frames = text.lines().filter(|line| line.starts_with('\t') && line.contains("([kernel"));
        let words = frames.map(|line| line.split_whitespace().collect::<Vec<_>>());
        words.map(|words| (words[0].into(), words[1].into())).collect()
    };
    let (_, ours): (Vec<_>, Vec<_>) =
        in_kernel(&fixtures.run("calor export --format perf-script")).into_iter().unzip();
    let (addresses, perfs): (Vec<_>, Vec<_>) =
        in_kernel(&fixtures.run("perf script -i export.data -F ip,sym,dso")).into_iter().unzip();
    assert!(ours.len() > 2, "{ours:?}");
    assert_eq!(perfs, ours);
    assert!(addresses.iter().all(|address| address.starts_with("ffff0100")), "{addresses:?}");
}

#[test]
fn simpleperfs_fields_are_read() {
    let Some(folder) = corpus() else { return };
    let fixtures = Fixtures::new();
    let file = format!("'{folder}/perf-data/simpleperf-perf_with_tracepoint_event_dynamic_field.data'");
    let found = exported(&fixtures, "kprobes:myopen", &file);
    assert_eq!(found.len(), 10);
    assert_eq!(found[6], r#"(1150) name="/proc/modules" dfd=-100"#);
}
