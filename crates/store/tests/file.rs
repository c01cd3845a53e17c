//! The file gives back what was put in, and whatever is done to it, never a panic or a false sample.

use calor_profile::*;
use calor_store::{Error, Writer, read};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Name, file and line.
type Place = (String, Option<String>, u32);
/// A sample with no ids: its numbers, its thread's name, and its frames from the root.
type Plain = ([u64; 5], String, Vec<(u64, Vec<Place>)>);

fn plain_sample() -> impl Strategy<Value = Plain> {
    let number = prop_oneof![0..4u64, (0..9u64).prop_map(|n| n * 1000), any::<u64>()];
    let name = prop_oneof!["[a-c]", "\\PC{0,12}"];
    let place = (name.clone(), proptest::option::of(name.clone()), any::<u32>());
    let numbers = (number.clone(), 0..1u64 << 40, 0..4u64, 0..3u64, 0..8u64).prop_map(<[u64; 5]>::from);
    (numbers, name, vec((number, vec(place, 1..3)), 1..5))
}

fn segment(samples: &[Plain]) -> Profile {
    let mut profile = Profile::default();
    profile.run.finished = true;
    let event = profile.events.intern(Event::new("cpu-clock", Unit::Nanoseconds));
    let module = profile.modules.intern(Module::bare(ModuleKind::Program, "/app"));
    for ([time, weight, cpu, joined, end], thread, frames) in samples.iter().cloned() {
        let mut stack = None;
        for (offset, places) in frames {
            let location = |(name, file, line): Place| Location {
                function: profile.functions.intern(Function {
                    module,
                    named: name.len() > 1,
                    name: name.into(),
                    source: None,
                }),
                file: file.map(|file| profile.files.intern(file.into())),
                line,
            };
            let frame =
                Frame { module, offset, locations: places.into_iter().map(location).collect(), tag: None };
            stack =
                Some(profile.stacks.intern(StackNode { caller: stack, frame: profile.frames.intern(frame) }));
        }
        let thread = profile.threads.intern(Thread { pid: 1, tid: 2, name: thread, process: "app".into() });
        let (stack, cpu, joined, end) = (stack.unwrap(), cpu as u32, joined as u16, StackEnd::from_code(end));
        profile.samples.push(Sample {
            time,
            weight,
            event,
            thread,
            stack,
            cpu,
            count: 1,
            joined,
            fields: None,
            end,
        });
    }
    profile
}

fn plain(profile: &Profile) -> Vec<Plain> {
    let place = |at: &Location| {
        (
            profile.functions[at.function].name.to_string(),
            at.file.map(|file| profile.files[file].to_string()),
            at.line,
        )
    };
    let sample = |sample: &Sample| {
        let frames = profile.walk(sample.stack).map(|id| &profile.frames[id]);
        let mut frames: Vec<_> =
            frames.map(|frame| (frame.offset, frame.locations.iter().map(place).collect())).collect();
        frames.reverse();
        let numbers =
            [sample.time, sample.weight, sample.cpu.into(), sample.joined.into(), sample.end as u64];
        (numbers, profile.threads[sample.thread].name.clone(), frames)
    };
    profile.samples.iter().map(sample).collect()
}

fn file_of(segments: &[Vec<Plain>]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for samples in segments {
        writer.append(&segment(samples)).unwrap();
    }
    writer.into_inner()
}

/// Where each segment ends.
fn ends(segments: &[Vec<Plain>]) -> Vec<usize> {
    (1..=segments.len()).map(|count| file_of(&segments[..count]).len()).collect()
}

/// A file around one payload, framed as `docs/file-format.md` says.
fn framed(payload: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(payload, 1).unwrap();
    let head =
        [&b"\x89CALSEG\n"[..], &(packed.len() as u32).to_le_bytes(), &crc32fast::hash(&packed).to_le_bytes()]
            .concat();
    [&b"\x89CALOR\r\n\x03\0\0\0"[..], &head, &crc32fast::hash(&head).to_le_bytes(), &packed].concat()
}

fn payload_of(samples: Vec<Plain>) -> Vec<u8> {
    zstd::decode_all(&file_of(&[samples])[32..]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn segments_come_back_as_they_were_written(segments in vec(vec(plain_sample(), 0..8), 1..4)) {
        let profile = read(&file_of(&segments)[..]).unwrap();
        prop_assert_eq!(plain(&profile), segments.concat());
        prop_assert!(profile.account.notes.is_empty());
    }

    #[test]
    fn a_truncated_file_has_its_whole_segments(segments in vec(vec(plain_sample(), 1..4), 1..4), cut: prop::sample::Index) {
        let file = file_of(&segments);
        let length = cut.index(file.len());
        let whole = ends(&segments).iter().filter(|&&end| end <= length).count();
        match read(&file[..length]) {
            Ok(profile) => prop_assert_eq!(plain(&profile), segments[..whole].concat()),
            Err(_) => prop_assert_eq!(whole, 0),
        }
    }

    #[test]
    fn a_damaged_segment_costs_only_itself(mut segments in vec(vec(plain_sample(), 1..4), 2..4), at: prop::sample::Index, flip in 1..=255u8, lose: bool) {
        let mut file = file_of(&segments);
        let at = 12 + at.index(file.len() - 12);
        let damaged = ends(&segments).iter().filter(|&&end| end <= at).count();
        if lose { file.remove(at); } else { file[at] ^= flip; }
        segments.remove(damaged);
        let profile = read(&file[..]).unwrap();
        prop_assert_eq!(plain(&profile), segments.concat());
        prop_assert!(profile.account.notes[0].contains("damaged"));
    }

    #[test]
    fn a_payload_that_lies_gives_an_error_or_a_sound_profile(samples in vec(plain_sample(), 1..6), edits in vec(any::<(prop::sample::Index, u8)>(), 30)) {
        let original = payload_of(samples);
        for (at, byte) in edits {
            let mut payload = original.clone();
            *at.get_mut(&mut payload) = byte;
            if let Ok(profile) = read(&framed(&payload)[..]) {
                prop_assert!(plain(&profile).iter().all(|(_, _, frames)| !frames.is_empty()));
            }
        }
    }
}

fn one_sample(weight: u64) -> Vec<Plain> {
    vec![([1, weight, 0, 0, 0], "t".into(), vec![(0, vec![("f".into(), None, 0)])])]
}

#[test]
fn unknown_chunks_are_skipped() {
    let payload = [&[0xe8, 0x07, 3, 1, 2, 3][..], &payload_of(one_sample(5))].concat();
    assert_eq!(plain(&read(&framed(&payload)[..]).unwrap()), one_sample(5));
}

#[test]
fn a_huge_count_asks_for_no_memory() {
    // The chunk of sample times, claiming 2^62 of them.
    let claim = [13, 9, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x40];
    assert!(matches!(
        read(&framed(&[&payload_of(one_sample(5))[..], &claim].concat())[..]),
        Err(Error::NothingWhole)
    ));
}

#[test]
fn weights_that_overflow_are_refused() {
    assert!(matches!(read(&file_of(&[one_sample(u64::MAX), one_sample(1)])[..]), Err(Error::Overflow)));
}

#[test]
fn tags_and_markers_come_back_at_every_detail() {
    let frames = (0..3).map(|offset| (offset, vec![("same".into(), None, 0)])).collect();
    let mut profile = segment(&[([0, 1, 0, 0, 0], "main".into(), frames)]);
    let tags = [Some(Category::Interpreted), None, Some(Category::Jit)];
    let frames = profile.frames.values().zip(tags).map(|(frame, tag)| Frame { tag, ..frame.clone() });
    profile.set_frames(frames.collect());
    let kinds = [
        MarkerKind::Slice { duration: 5 },
        MarkerKind::Async { duration: u64::MAX, task: -1 },
        MarkerKind::Counter { value: i64::MIN },
    ];
    let thread = profile.samples[0].thread;
    profile.markers = kinds.map(|kind| Marker { thread, name: "é".into(), time: 7, kind }).into();
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.append(&profile).unwrap();
    let file = writer.into_inner();
    for detail in [Detail::Summary, Detail::Functions, Detail::Totals, Detail::Samples] {
        let back = calor_store::Reader::new(&file[..]).unwrap().read_all(detail).unwrap();
        let found: Vec<_> = back.walk(back.samples[0].stack).map(|frame| back.frames[frame].tag).collect();
        assert_eq!(found, [tags[2], tags[1], tags[0]]);
        assert_eq!(back.markers, profile.markers);
    }
}

#[test]
fn gaps_come_back_in_their_table_and_are_shown_at_every_detail() {
    let mut profile = segment(&one_sample(5));
    let Sample { event, thread, .. } = profile.samples[0];
    let gap = Gap {
        event,
        thread,
        reason: Unsampled::System,
        weight: 900_000,
        from: 9_000_000,
        to: 12_000_000,
        cpu: NO_CPU,
    };
    profile.gaps =
        vec![gap, Gap { reason: Unsampled::Short, weight: 7, from: 3000, to: 3000, cpu: 1, ..gap }];
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.append(&profile).unwrap();
    let file = writer.into_inner();

    let mut back = Profile::default();
    assert!(calor_store::Reader::new(&file[..]).unwrap().append_next(&mut back));
    assert_eq!((back.gaps, back.samples), (profile.gaps, profile.samples));
    for detail in [Detail::Summary, Detail::Functions, Detail::Totals, Detail::Samples] {
        let shown = calor_store::Reader::new(&file[..]).unwrap().read_all(detail).unwrap();
        let weight = |reason| -> u64 {
            shown.samples.iter().filter(|row| shown.unsampled(row) == reason).map(|row| row.weight).sum()
        };
        assert_eq!([None, Some(Unsampled::System), Some(Unsampled::Short)].map(weight), [5, 900_000, 7]);
    }
}

#[test]
fn the_unsampled_rows_of_version_1_become_gaps_over_the_whole_run_and_its_joins_get_a_note() {
    let mut profile = segment(&one_sample(5));
    (profile.run.start_ns, profile.run.duration_ns) = (1000, 8000);
    profile.samples[0].joined = 1;
    let stack = profile.unsampled_stack(Unsampled::System, "t");
    let row = Sample { time: 9000, weight: 40, stack, cpu: 0, count: 0, joined: 0, ..profile.samples[0] };
    profile.samples.push(row);
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.append(&profile).unwrap();
    let mut file = writer.into_inner();
    file[8] = 1;

    let mut back = Profile::default();
    assert!(calor_store::Reader::new(&file[..]).unwrap().append_next(&mut back));
    let Sample { event, thread, .. } = row;
    assert_eq!(
        back.gaps,
        [Gap { event, thread, reason: Unsampled::System, weight: 40, from: 1000, to: 9000, cpu: NO_CPU }]
    );
    assert_eq!(back.samples, profile.samples[..1]);
    assert!(back.account.notes[0].contains("inferred"));
}

#[test]
fn no_note_is_dropped() {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for numbers in [0..150, 100..300] {
        let mut profile = segment(&[]);
        for number in numbers {
            profile.account.note(Note::worded(format!("Note {number}.")));
        }
        writer.append(&profile).unwrap();
    }
    let expected: Vec<_> = (0..300).map(|number| format!("Note {number}.")).collect();
    assert_eq!(
        read(&writer.into_inner()[..])
            .unwrap()
            .account
            .notes
            .iter()
            .map(|note| note.text.clone())
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn sources_processes_wait_causes_and_notes_come_back() {
    let mut profile = segment(&one_sample(5));
    let Sample { thread, stack, .. } = profile.samples[0];
    let source = Some(FunctionSource { file: "a.c".into(), line: 12 });
    let functions = profile.functions.values().map(|it| Function { source: source.clone(), ..it.clone() });
    profile.functions = Table::from_distinct(functions.collect());
    profile.account.notes.push(Note { text: "No names.".into(), unnamed_module: Some("/app".into()) });
    let started = Process { pid: 9, start: Some(4), ..Process::default() };
    let launched = Process { parent: Some(1), command: vec!["cc".into(), "é.c".into()], ..started.clone() };
    profile.processes.add(launched.clone());
    profile.processes.add(Process { pid: 1, title: Some("make: idle".into()), ..Process::default() });
    let (kind, waker) = (Some(calor_profile::WaitKind::Lock), Some(Waker { thread, stack }));
    let cause = WaitCause { thread, time: 1, kind, address: Some(u64::MAX), waker };
    profile.wait_causes = vec![cause, WaitCause { time: 0, kind: None, address: None, waker: None, ..cause }];
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.append(&profile).unwrap();
    assert_eq!(read(&calor_store::write(Vec::new(), &profile).unwrap()[..]).unwrap(), profile);

    // In a second segment the same thread and stack have other ids.
    let mut later =
        segment(&[vec![([2, 1, 0, 0, 0], "u".into(), vec![(1, vec![("g".into(), None, 0)])])]].concat());
    let Sample { thread, stack, .. } = later.samples[0];
    later.wait_causes = vec![WaitCause { thread, waker: Some(Waker { thread, stack }), ..cause }];
    later.processes.add(Process { end: Some(8), ..started });
    writer.append(&later).unwrap();
    let both = read(&writer.finish().unwrap()[..]).unwrap();
    let waker = both.wait_causes[2].waker.unwrap();
    assert_eq!((&*both.threads[waker.thread].name, both.names(waker.stack)), ("u", vec!["g"]));
    assert_eq!(both.processes.iter().last(), Some(&Process { end: Some(8), ..launched }));
}

#[test]
fn only_the_last_segments_provisional_rows_count() {
    let weights = |provisional: &[u64]| {
        let mut writer = Writer::new(Vec::new()).unwrap();
        for &weight in provisional {
            let mut profile = segment(&one_sample(1));
            if weight > 0 {
                profile.provisional.push(Sample { weight, ..profile.samples[0] });
            }
            writer.append(&profile).unwrap();
        }
        let reader = calor_store::Reader::new(&writer.finish().unwrap()[..]).unwrap();
        let weight = |profile: Profile| profile.samples.iter().map(|row| row.weight).sum::<u64>();
        let mut in_segments = 0;
        reader.clone().for_each_segment(|segment| in_segments += weight(segment));
        let at = |detail| weight(reader.clone().read_all(detail).unwrap());
        [in_segments, at(Detail::Samples), at(Detail::Functions)]
    };
    assert_eq!(weights(&[100, 200]), [202; 3]);
    assert_eq!(weights(&[100, 0]), [2; 3]);
}

#[test]
fn an_old_note_that_begins_or_ends_with_a_modules_path_is_about_that_module() {
    let mut profile = segment(&one_sample(5));
    profile.modules.intern(Module::bare(ModuleKind::Library, "/my libs/a.so"));
    let notes =
        ["/app was replaced.", "x was refused: not /my libs/a.so.", "/app2 is gone.", "Of /app nothing."];
    profile.account.notes = notes.map(Note::worded).into();
    let mut file = calor_store::write(Vec::new(), &profile).unwrap();
    let mut modules_in = |version| {
        file[8] = version;
        let notes = read(&file[..]).unwrap().account.notes;
        notes.into_iter().map(|note| note.unnamed_module.unwrap_or_default()).collect::<Vec<_>>()
    };
    assert_eq!(modules_in(2), ["/app", "/my libs/a.so", "", ""]);
    assert_eq!(modules_in(3), [""; 4]);
}
