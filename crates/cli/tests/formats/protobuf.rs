//! pprof and hiperf's protobuf report, from bytes that are put together here by their specifications.

use crate::fixtures::{APP, Fixtures, total};
use calor_formats::hiperf::proto::{RecordBody, Records};

fn varint(number: u64) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

/// Fields that are all numbers.
fn numbers(fields: &[(u64, u64)]) -> Vec<u8> {
    fields.iter().flat_map(|&(field, value)| [varint(field << 3), varint(value)].concat()).collect()
}

fn bytes(field: u64, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [varint(field << 3 | 2), varint(content.len() as u64), content].concat()
}

fn message(field: u64, fields: &[(u64, u64)]) -> Vec<u8> {
    bytes(field, &[&numbers(fields)])
}

/// Two sample types, an inlined function, an address with no name, and a thread in the labels.
fn pprof(more: &[u8]) -> Vec<u8> {
    let strings =
        ["", "objects", "count", "space", "bytes", "/bin/app", "main", "grow", "malloc", "a.c", "tid"];
    let parts = [
        message(1, &[(1, 1), (2, 2)]),
        message(1, &[(1, 3), (2, 4)]),
        bytes(2, &[&bytes(1, &[&[20, 10]]), &bytes(2, &[&[2, 64]]), &message(3, &[(1, 10), (3, 77)])]),
        message(2, &[(1, 30), (1, 10), (2, 1), (2, 0)]),
        message(3, &[(1, 5), (2, 0x40_0000), (3, 0x50_0000), (4, 0x1000), (5, 5)]),
        bytes(4, &[&numbers(&[(1, 10), (2, 5)]), &message(4, &[(1, 1), (2, 3)])]),
        bytes(
            4,
            &[&numbers(&[(1, 20), (2, 5)]), &message(4, &[(1, 3), (2, 9)]), &message(4, &[(1, 2), (2, 5)])],
        ),
        message(4, &[(1, 30), (2, 5), (3, 0x40_0234)]),
        message(5, &[(1, 1), (2, 6), (4, 9)]),
        message(5, &[(1, 2), (2, 7), (4, 9)]),
        message(5, &[(1, 3), (3, 8), (4, 9)]),
        strings.iter().flat_map(|text| bytes(6, &[text.as_bytes()])).collect(),
    ];
    [&parts.concat(), more].concat()
}

#[test]
fn each_sample_type_of_pprof_is_an_event_and_the_default_comes_first() {
    let fixtures = Fixtures::new();
    fixtures.put("heap", pprof(&[]));
    assert_eq!(fixtures.totals("heap"), [total("space/bytes", 2, 64), total("objects/count", 2, 3)]);
    assert_eq!(fixtures.folded("heap --event objects"), ["main;app+0x1234 1", "main;grow;malloc 2"]);
    assert_eq!(fixtures.rows("heap --sort tid,srcline")[0], "77,a.c:9,space/bytes,1,64");
    assert!(fixtures.run("calor report heap").contains("space/bytes: 2 samples, 64 bytes"));
    fixtures.put("heap", pprof(&numbers(&[(14, 1)])));
    assert_eq!(fixtures.totals("heap"), [total("objects/count", 2, 3), total("space/bytes", 2, 64)]);
}

#[test]
fn the_frames_that_pprof_says_to_drop_are_dropped() {
    let fixtures = Fixtures::new();
    fixtures.put("heap", pprof(&numbers(&[(7, 8)])));
    assert_eq!(fixtures.folded("heap"), ["main;grow 64"]);
    fixtures.put("heap", pprof(&numbers(&[(7, 8), (8, 8)])));
    assert_eq!(fixtures.folded("heap"), ["main;grow;malloc 64"]);
}

#[test]
fn a_pprof_profile_that_breaks_the_rules_is_refused() {
    let fixtures = Fixtures::new();
    for (more, cause) in [
        (message(2, &[(1, 99), (2, 1), (2, 1)]), "location 99"),
        (message(2, &[(1, 10), (2, 1)]), "1 values for 2 sample types"),
        (message(2, &[(1, 10), (2, 1), (2, u64::MAX)]), "negative"),
        (message(5, &[(1, 1), (2, 99)]), "string 99"),
        (vec![0x12, 0x7f, 0x08], "cut short"),
    ] {
        fixtures.put("heap", pprof(&more));
        fixtures.assert_fails("calor report heap", cause);
    }
}

#[test]
fn hiperfs_report_is_read_whatever_the_order_of_its_files_and_even_if_cut_short() {
    let named = |name| message(3, &[(1, 0x10), (2, 0), (3, name)]);
    let sample = |weight, frames: &[u8]| {
        bytes(1, &[&numbers(&[(1, 5000), (2, 8)]), frames, &numbers(&[(4, weight), (5, 1)])])
    };
    let records = [
        bytes(5, &[&bytes(1, &[b"sw-page-faults"]), &bytes(1, &[b"hw-cpu-cycles"]), &bytes(2, &[b"./app"])]),
        bytes(4, &[&numbers(&[(1, 8), (2, 7)]), &bytes(3, &[b"io"])]),
        bytes(4, &[&numbers(&[(1, 9), (2, 7)]), &bytes(3, &[b"cut \xe6\xb8"])]),
        sample(30, &[named(1), named(0)].concat()),
        sample(20, &[named(u64::MAX), message(3, &[(1, 0x99)])].concat()),
        sample(10, &[]),
        bytes(
            3,
            &[&numbers(&[(1, 0)]), &bytes(2, &[b"/bin/app"]), &bytes(3, &[b"main"]), &bytes(3, &[b"parse"])],
        ),
        message(2, &[(1, 3), (2, 4)]),
    ];
    let framed =
        records.iter().flat_map(|record| [&(record.len() as u32).to_le_bytes()[..], record].concat());
    let file: Vec<_> = b"HIPERF_PB_\x01\0".iter().copied().chain(framed).chain([0; 4]).collect();
    let fixtures = Fixtures::new();
    fixtures.put("proto", &file);
    let stacks = ["io (tid 8);[no stack] 10", "io (tid 8);[unknown];app+0x10 20", "io (tid 8);main;parse 30"];
    assert_eq!(fixtures.folded("proto --event hw-cpu-cycles --threads"), stacks);
    assert_eq!(fixtures.json("calor info --json proto")["lost_samples"], 4);
    fixtures.put("proto", &file[..file.len() - 6]);
    let (cut, said) = fixtures.both("calor report --csv --sort pid proto");
    assert!(cut.ends_with("7,hw-cpu-cycles,3,60\n") && said.contains("cut short"), "{cut}{said}");
}

#[test]
fn report_proto_has_hiperfs_order_of_records() {
    let file = Fixtures::new().output(&format!("calor report --proto {APP}")).stdout;
    assert!(file.starts_with(b"HIPERF_PB_\x01\0") && file.ends_with(&[0; 4]));
    let letter = |record| match record {
        Ok(RecordBody::Info(_)) => 'i',
        Ok(RecordBody::File(_)) => 'f',
        Ok(RecordBody::Thread(_)) => 't',
        Ok(RecordBody::Sample(_)) => 's',
        Ok(RecordBody::Statistic(totals)) if totals.count == Some(5) => 'z',
        other => panic!("{other:?}"),
    };
    assert_eq!(Records::new(&file[..]).unwrap().map(letter).collect::<String>(), "iffftssststsz");
}

/// A profile with these sample types, and one record that has these values and no stack.
fn one_record(types: &[(&str, &str, u64)]) -> Vec<u8> {
    let mut file = bytes(6, &[]);
    for (&(name, unit, _), first) in types.iter().zip((1..).step_by(2)) {
        file.extend(
            [
                message(1, &[(1, first), (2, first + 1)]),
                bytes(6, &[name.as_bytes()]),
                bytes(6, &[unit.as_bytes()]),
            ]
            .concat(),
        );
    }
    file.extend(message(2, &types.iter().map(|&(.., value)| (2, value)).collect::<Vec<_>>()));
    file
}

#[test]
fn a_pprof_record_is_as_many_samples_as_it_says() {
    let fixtures = Fixtures::new();
    fixtures.put("go", one_record(&[("samples", "count", 30), ("cpu", "nanoseconds", 300)]));
    assert_eq!(fixtures.totals("go"), [total("cpu/nanoseconds", 30, 300), total("samples/count", 30, 30)]);
    let types =
        [("a_samples", "samples", 2), ("a", "count", 20), ("b_sample", "count", 3), ("b_event", "count", 30)];
    fixtures.put("converted", one_record(&types));
    assert_eq!(
        fixtures.totals("converted").iter().map(|it| (it.1, it.2)).collect::<Vec<_>>(),
        [(3, 30), (2, 2), (2, 20), (3, 3)]
    );
    assert_eq!(fixtures.totals(&format!("<(calor export --format pprof {APP} --event cpu-clock)"))[0].1, 4);
}

#[test]
fn pprofs_units_of_time_and_memory_are_converted() {
    let fixtures = Fixtures::new();
    for (unit, event, weight) in [
        ("microseconds", "wall/nanoseconds", 7000),
        ("Milliseconds", "wall/nanoseconds", 7_000_000),
        ("ms", "wall/nanoseconds", 7_000_000),
        ("seconds", "wall/nanoseconds", 7_000_000_000),
        ("kilobytes", "wall/bytes", 7168),
        ("samples", "wall/samples", 7),
    ] {
        fixtures.put("units", one_record(&[("wall", unit, 7)]));
        assert_eq!(fixtures.totals("units"), [total(event, 1, weight)], "{unit}");
    }
    fixtures.put("units", one_record(&[("wall", "milliseconds", 1500)]));
    assert_eq!(fixtures.json("calor info --json units")["events"][0]["unit"], "nanoseconds");
}

#[test]
fn diff_sees_a_change_between_two_go_profiles() {
    let fixtures = Fixtures::new();
    for (name, samples) in [("before", 1000), ("after", 2000)] {
        fixtures.put(
            name,
            one_record(&[("samples", "count", samples), ("cpu", "nanoseconds", samples * 10_000_000)]),
        );
    }
    let status = |line| fixtures.output(line).status.code();
    assert_eq!(status("calor diff --fail-above 5 before before"), Some(0));
    assert_eq!(status("calor diff --fail-above 5 before after"), Some(1));
}
