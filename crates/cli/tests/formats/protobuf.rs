//! pprof and hiperf's protobuf report, from bytes that are put together here by their specifications.

use crate::desk::{APP, Desk, total};
use calor_formats::hiperf::proto::{Record, Records};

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
    let desk = Desk::new();
    desk.put("heap", pprof(&[]));
    assert_eq!(desk.totals("heap"), [total("space/bytes", 2, 64), total("objects/count", 2, 3)]);
    assert_eq!(desk.folded("heap --event objects"), ["main;app+0x1234 1", "main;grow;malloc 2"]);
    assert_eq!(desk.rows("heap --sort tid,srcline")[0], "77,a.c:9,space/bytes,1,64");
    assert!(desk.run("calor report heap").contains("space/bytes: 2 samples, 64 bytes"));
    desk.put("heap", pprof(&numbers(&[(14, 1)])));
    assert_eq!(desk.totals("heap"), [total("objects/count", 2, 3), total("space/bytes", 2, 64)]);
}

#[test]
fn the_frames_that_pprof_says_to_drop_are_dropped() {
    let desk = Desk::new();
    desk.put("heap", pprof(&numbers(&[(7, 8)])));
    assert_eq!(desk.folded("heap"), ["main;grow 64"]);
    desk.put("heap", pprof(&numbers(&[(7, 8), (8, 8)])));
    assert_eq!(desk.folded("heap"), ["main;grow;malloc 64"]);
}

#[test]
fn a_pprof_profile_that_breaks_the_rules_is_refused() {
    let desk = Desk::new();
    for (more, cause) in [
        (message(2, &[(1, 99), (2, 1), (2, 1)]), "location 99"),
        (message(2, &[(1, 10), (2, 1)]), "1 values for 2 sample types"),
        (message(2, &[(1, 10), (2, 1), (2, u64::MAX)]), "negative"),
        (message(5, &[(1, 1), (2, 99)]), "string 99"),
        (vec![0x12, 0x7f, 0x08], "cut short"),
    ] {
        desk.put("heap", pprof(&more));
        desk.assert_fails("calor report heap", cause);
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
    let desk = Desk::new();
    desk.put("proto", &file);
    let stacks = ["io (tid 8);[no stack] 10", "io (tid 8);[unknown];app+0x10 20", "io (tid 8);main;parse 30"];
    assert_eq!(desk.folded("proto --event hw-cpu-cycles --threads"), stacks);
    assert_eq!(desk.json("calor info --json proto")["lost_samples"], 4);
    desk.put("proto", &file[..file.len() - 6]);
    let (cut, said) = desk.both("calor report --csv --sort pid proto");
    assert!(cut.ends_with("7,hw-cpu-cycles,3,60\n") && said.contains("cut short"), "{cut}{said}");
}

#[test]
fn report_proto_has_hiperfs_order_of_records() {
    let file = Desk::new().output(&format!("calor report --proto {APP}")).stdout;
    assert!(file.starts_with(b"HIPERF_PB_\x01\0") && file.ends_with(&[0; 4]));
    let letter = |record| match record {
        Ok(Record::Info(_)) => 'i',
        Ok(Record::File(_)) => 'f',
        Ok(Record::Thread(_)) => 't',
        Ok(Record::Sample(_)) => 's',
        Ok(Record::Statistic(totals)) if totals.count == Some(5) => 'z',
        other => panic!("{other:?}"),
    };
    assert_eq!(Records::new(&file[..]).unwrap().map(letter).collect::<String>(), "iffftssststsz");
}
