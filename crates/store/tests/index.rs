//! Totals and the index make reading quicker, and never change its result.

use calor_profile::*;
use calor_store::{Reader, Thresholds, Writer};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::{BTreeMap, BTreeSet};

const SECOND: u64 = 1_000_000_000;
const START: u64 = 5 * SECOND;

/// A sample, a wait or a gap, without ids.
#[derive(Clone, Debug)]
struct Row {
    is_wait: bool,
    is_gap: bool,
    thread: u32,
    cpu: u32,
    /// Microseconds into its segment's second.
    micros: u64,
    weight: u64,
    /// From the root. Each function has two addresses.
    addresses: Vec<u64>,
}

fn row() -> impl Strategy<Value = Row> {
    let kinds = (prop::bool::weighted(0.2), prop::bool::weighted(0.2));
    (kinds, 1..4u32, 0..2u32, 0..1_000_000u64, 1..2000u64, vec(0..6u64, 1..4)).prop_map(
        |((is_wait, is_gap), thread, cpu, micros, weight, addresses)| {
            let weight = if is_wait { weight * 1_000_000 } else { weight * 1000 };
            Row { is_wait: is_wait && !is_gap, is_gap, thread, cpu, micros, weight, addresses }
        },
    )
}

fn recording() -> impl Strategy<Value = Vec<Vec<Row>>> {
    vec(vec(row(), 0..12), 1..6)
}

fn thresholds() -> impl Strategy<Value = Thresholds> {
    (prop_oneof![Just(usize::MAX), 0..6000usize], 1..16usize).prop_map(
        |(max_totals_memory, max_segment_rows)| Thresholds {
            min_indexed_samples: 0,
            max_totals_memory,
            max_segment_rows,
        },
    )
}

fn segment(number: usize, rows: &[Row], is_last: bool) -> Profile {
    let mut profile = Profile::default();
    let second = START + number as u64 * SECOND;
    profile.run =
        Run { start_ns: START, duration_ns: second + SECOND - START, finished: is_last, ..Run::default() };
    profile.account.lost_samples = 1;
    profile.account.note(Note::worded(format!("Note {}.", number / 2)));
    profile.processes.add(Process { pid: 1, end: Some(second), ..Process::default() });
    let [running, waiting] =
        ["cpu-clock", OFF_CPU].map(|it| profile.events.intern(Event::new(it, Unit::Nanoseconds)));
    let module = profile.modules.intern(Module::bare(ModuleKind::Program, "/app"));
    for row in rows {
        let Row { weight, cpu, .. } = *row;
        let (time, event) = (second + row.micros * 1000, if row.is_wait { waiting } else { running });
        let thread = profile.threads.intern(Thread {
            pid: 1,
            tid: row.thread,
            name: format!("t{}", row.thread / 2),
            process: "p".into(),
        });
        if row.is_gap {
            let reason = Unsampled::System;
            profile.gaps.push(Gap {
                event,
                thread,
                reason,
                weight: weight % 900_000,
                from: time - SECOND,
                to: time,
                cpu,
            });
            continue;
        }
        let mut caller = None;
        for &offset in &row.addresses {
            let function = profile.functions.intern(Function::new(module, format!("f{}", offset / 2), true));
            let locations = Box::new([Location { function, file: None, line: offset as u32 }]);
            let frame = profile.frames.intern(Frame { module, offset, locations, tag: None });
            caller = Some(profile.stacks.intern(StackNode { caller, frame }));
        }
        let (stack, end) = (caller.unwrap(), StackEnd::Root);
        profile.samples.push(Sample {
            time,
            weight,
            event,
            thread,
            stack,
            cpu,
            count: 1,
            joined: 0,
            fields: None,
            end,
        });
    }
    profile
}

fn writer_of(recording: &[Vec<Row>], thresholds: Thresholds) -> Writer<Vec<u8>> {
    let mut writer = Writer::with_thresholds(Vec::new(), thresholds).unwrap();
    for (number, rows) in recording.iter().enumerate() {
        writer.append(&segment(number, rows, number + 1 == recording.len())).unwrap();
    }
    writer
}

/// The count and the weight for each event, name of a thread and stack of names.
type Sums = BTreeMap<(String, String, String), (u64, u64)>;

fn sums<'a>(profile: &Profile, rows: impl IntoIterator<Item = &'a Sample>) -> Sums {
    let mut sums = Sums::new();
    for row in rows {
        let event = profile.events[row.event].name.clone();
        let sum = sums
            .entry((event, profile.threads[row.thread].name.clone(), profile.names(row.stack).join(";")))
            .or_default();
        *sum = (sum.0 + u64::from(row.count), sum.1 + row.weight);
    }
    sums
}

/// What was put in, added up without the file.
fn expected(recording: &[Vec<Row>]) -> Sums {
    let mut all = Profile::default();
    for (number, rows) in recording.iter().enumerate() {
        all.absorb(&segment(number, rows, false));
    }
    all.show_gaps(Detail::Samples);
    sums(&all, &all.samples)
}

fn read(file: &[u8], detail: Detail) -> Profile {
    Reader::new(file).unwrap().read_all(detail).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn the_totals_are_those_of_a_scan(recording in recording(), thresholds in thresholds()) {
        let finished = writer_of(&recording, thresholds).finish().unwrap();
        let killed = writer_of(&recording, thresholds).into_inner();
        prop_assert!(Reader::new(&finished[..]).unwrap().has_index() && !Reader::new(&killed[..]).unwrap().has_index());
        let (stored, scanned) = (read(&finished, Detail::Summary), read(&killed, Detail::Summary));
        prop_assert!(stored.samples.iter().all(|row| row.time == 0 || row.count == 0), "the totals were not used");
        prop_assert_eq!(sums(&stored, &stored.samples), expected(&recording));
        prop_assert_eq!(sums(&scanned, &scanned.samples), expected(&recording));
        let sampled = |profile: &Profile| -> BTreeSet<u32> {
            profile.samples.iter().filter(|row| row.count > 0).map(|row| profile.threads[row.thread].tid).collect()
        };
        let expected_tids = recording.iter().flatten().filter(|row| !row.is_gap).map(|row| row.thread).collect();
        prop_assert_eq!([&sampled(&stored), &sampled(&scanned)], [&expected_tids; 2]);
        prop_assert_eq!(
            (stored.run, stored.account, stored.events, stored.processes),
            (scanned.run, scanned.account, scanned.events, scanned.processes)
        );
        prop_assert_eq!(read(&finished, Detail::Samples), read(&killed, Detail::Samples));
    }

    #[test]
    fn a_range_has_all_that_reaches_into_it_and_the_totals_of_the_rest(recording in recording(), thresholds in thresholds(), start in 0..6 * SECOND, length in 1..2 * SECOND) {
        let file = writer_of(&recording, thresholds).finish().unwrap();
        let whole = read(&file, Detail::Samples);
        let mut part = Reader::new(&file[..]).unwrap().read_range(start..start + length).unwrap();
        let within = |profile: &Profile| {
            let reaches = |row: &&Sample| {
                let duration = if profile.events[row.event].role == Role::Wait { row.weight } else { 0 };
                row.time.saturating_sub(START) < start + length && (row.time + duration).saturating_sub(START) >= start
            };
            sums(profile, profile.samples.iter().filter(reaches))
        };
        prop_assert_eq!(within(&part), within(&whole));
        let weight = |profile: &Profile| profile.samples.iter().map(|row| row.weight).sum::<u64>();
        let unread: u64 = std::mem::take(&mut part.account.unread).iter().map(|it| it.weight).sum();
        prop_assert_eq!(weight(&part) + unread, weight(&whole));
        prop_assert_eq!((part.run, part.account, part.events, part.processes), (whole.run, whole.account, whole.events, whole.processes));
    }

    #[test]
    fn damage_anywhere_is_noticed_and_the_totals_are_not_used(recording in recording(), thresholds in thresholds(), at: prop::sample::Index, flip in 1..=255u8) {
        let mut file = writer_of(&recording, thresholds).finish().unwrap();
        let at = 12 + at.index(file.len() - 12);
        file[at] ^= flip;
        let reader = Reader::new(&file[..]).unwrap();
        if let Ok(coarse) = reader.clone().read_all(Detail::Summary) {
            let fine = read(&file, Detail::Samples);
            prop_assert_eq!(sums(&coarse, &coarse.samples), sums(&fine, &fine.samples));
            prop_assert!(coarse.account.notes.iter().any(|note| note.contains("damaged")));
            prop_assert!(coarse.account.damaged || sums(&coarse, &coarse.samples) == expected(&recording));
        }
        prop_assert!(!reader.has_index());
    }
}

fn one_row_a_second(seconds: usize) -> Vec<Vec<Row>> {
    let row =
        Row { is_wait: false, is_gap: false, thread: 1, cpu: 0, micros: 7, weight: 10, addresses: vec![0] };
    vec![vec![row]; seconds]
}

fn indexed(recording: &[Vec<Row>]) -> Vec<u8> {
    writer_of(recording, Thresholds { min_indexed_samples: 0, ..Thresholds::default() }).finish().unwrap()
}

#[test]
fn segments_outside_a_range_are_not_read() {
    let part =
        Reader::new(&indexed(&one_row_a_second(5))[..]).unwrap().read_range(SECOND..3 * SECOND).unwrap();
    assert_eq!(part.samples.iter().map(|row| (row.time - START) / SECOND).collect::<Vec<_>>(), [1, 2]);
    let event = Event::new("cpu-clock", Unit::Nanoseconds);
    assert_eq!(part.account.unread, [Unread { event, samples: 3, weight: 30 }]);
}

#[test]
fn an_index_does_not_vouch_for_a_file_that_has_gained_or_lost_whole_segments() {
    let (file, one_segment) =
        (indexed(&one_row_a_second(3)), writer_of(&one_row_a_second(1), Thresholds::default()));
    let second_segment = 13 + memchr::memmem::find(&file[13..], b"\x89CALSEG\n").unwrap();
    let shorter = [&file[..12], &file[second_segment..]].concat();
    let longer = [&one_segment.into_inner()[..], &file[12..]].concat();
    let count = |file: &[u8]| read(file, Detail::Summary).samples.iter().map(|row| row.count).sum::<u32>();
    assert_eq!([count(&shorter), count(&file), count(&longer)], [2, 3, 4]);
}

#[test]
fn a_small_file_gets_no_index_and_a_large_profile_several_segments() {
    let small = writer_of(&one_row_a_second(3), Thresholds::default()).finish().unwrap();
    assert!(!Reader::new(&small[..]).unwrap().has_index());

    let mut large = segment(0, &one_row_a_second(1)[0], true);
    large.samples = vec![large.samples[0]; 300_000];
    let reader = Reader::new(&calor_store::write(Vec::new(), &large).unwrap()[..]).unwrap();
    let mut segments = Vec::new();
    reader.clone().for_each_segment(|segment| segments.push((segment.samples.len(), segment.run.finished)));
    assert_eq!(segments, [(150_000, false), (150_000, true)]);
    assert!(reader.has_index() && reader.read_all(Detail::Samples).unwrap() == large);
}
