//! Off-CPU recordings as hiperf and simpleperf lay them out, with waits of known lengths.

use calor_perf_data::{LookupContext, read};
use calor_profile::{Detail, OFF_CPU, Profile, Unit};
use std::collections::BTreeMap;
use std::io::Cursor;

const MS: u64 = 1_000_000;
/// IDENTIFIER, IP, TID, TIME and PERIOD.
const SAMPLE_TYPE: u64 = 0x10107;
/// The ids of the two events.
const CLOCK: u64 = 1;
const SWITCH: u64 = 2;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, words: &[u64]) -> Vec<u8> {
    const USER_MODE: u64 = 2;
    [bytes(&[kind | USER_MODE << 32 | (8 + 8 * words.len() as u64) << 48]), bytes(words)].concat()
}

fn sample(event: u64, tid: u64, ms: u64) -> Vec<u8> {
    record(9, &[event, 0x1000, tid << 32 | tid, ms * MS, if event == CLOCK { MS } else { 1 }])
}

/// A file with the events cpu-clock and sched:sched_switch, and one more feature beside their names.
fn file(records: &[Vec<u8>], has_trailers: bool, (bit, content): (usize, &[u8])) -> Vec<u8> {
    let attr = |kind: u64, id_at| {
        bytes(&[kind | 64 << 32, 0, 1, SAMPLE_TYPE, 0, u64::from(has_trailers) << 18, 0, 0, id_at, 8])
    };
    let mut names = bytes(&[2]);
    for name in ["cpu-clock\0", "sched:sched_switch\0"] {
        names.extend(bytes(&[(name.len() as u64) << 32]).into_iter().chain(name.bytes()));
    }
    let (data, mut bits) = (records.concat(), [1 << 12, 0, 0, 0]);
    bits[bit / 64] |= 1 << (bit % 64);
    let (data_len, names_len) = (data.len() as u64, names.len() as u64);
    let names_at = 280 + data_len + 32;
    [
        b"PERFILE2".to_vec(),
        bytes(&[104, 80, 120, 160, 280, data_len, 0, 0]),
        bytes(&bits),
        bytes(&[CLOCK, SWITCH]),
        attr(1, 104),
        attr(2, 112),
        data,
        bytes(&[names_at, names_len, names_at + names_len, content.len() as u64]),
        names,
        content.to_vec(),
    ]
    .concat()
}

/// The profile, and the milliseconds that each thread waited.
fn waits(file: &[u8], detail: Detail) -> (Profile, Vec<(u32, u64)>) {
    let profile = read(Cursor::new(file), &LookupContext::default(), detail).unwrap();
    let mut by_thread = BTreeMap::new();
    for sample in &profile.samples {
        let event = &profile.events[sample.event];
        if event.name == OFF_CPU && event.unit == Unit::Nanoseconds {
            *by_thread.entry(profile.threads[sample.thread].tid).or_default() += sample.weight;
        }
    }
    (profile, by_thread.into_iter().map(|(tid, ns): (u32, u64)| (tid, ns / MS)).collect())
}

#[test]
fn hiperfs_waits_last_until_the_next_sample_the_exit_or_the_end() {
    let exit = |tid: u64, ms: u64| record(4, &[tid << 32 | tid, tid << 32 | tid, ms * MS]);
    let records = [
        sample(SWITCH, 7, 10),
        sample(SWITCH, 8, 20),
        sample(SWITCH, 0, 25),
        // The rings of the CPUs are written one after another, so times can go back.
        sample(SWITCH, 7, 50),
        sample(CLOCK, 7, 40),
        exit(8, 70),
        sample(SWITCH, 8, 71),
        sample(SWITCH, 9, 100),
        sample(CLOCK, 7, 250),
        sample(CLOCK, 7, 300),
    ];
    for detail in [Detail::Samples, Detail::Totals] {
        let (profile, waits) = waits(&file(&records, false, (195, &bytes(&[1]))), detail);
        assert_eq!(waits, [(7, 30 + 200), (8, 50), (9, 200)]);
        assert!(profile.account.notes.iter().any(|note| note.contains("next sample")));
    }
    // Without hiperf's mark, the tracepoint is one like any other.
    assert_eq!(waits(&file(&records, false, (194, &bytes(&[0]))), Detail::Samples).1, []);
}

#[test]
fn simpleperfs_waits_last_until_the_thread_gets_a_cpu() {
    let switch_in = |tid: u64, ms: u64| record(14, &[tid << 32 | tid, ms * MS, CLOCK]);
    let records = [
        sample(SWITCH, 7, 10),
        switch_in(7, 25),
        sample(SWITCH, 7, 30),
        switch_in(7, 130),
        sample(CLOCK, 7, 140),
    ];
    let (profile, waits) = waits(&file(&records, true, (129, b"trace_offcpu\0true\0")), Detail::Totals);
    assert_eq!(waits, [(7, 15 + 100)]);
    assert!(profile.account.notes.iter().all(|note| !note.contains("next sample")));
}
