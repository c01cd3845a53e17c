//! Files of other tools, with the figures that independent readers found in them.

use calor_perf_data::{LookupContext, Parts, dump, read};
use calor_profile::{Detail, Profile, Sample};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Write};
use std::path::PathBuf;

fn corpus() -> Option<PathBuf> {
    let folder = std::env::var_os("CALOR_CORPUS");
    if folder.is_none() {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        std::io::stderr().write_all(format!("SKIPPED {test}: it needs CALOR_CORPUS\n").as_bytes()).unwrap();
    }
    folder.map(Into::into)
}

fn open(file: &str) -> Profile {
    open_at(file, Detail::Samples)
}

fn open_at(file: &str, detail: Detail) -> Profile {
    read(std::fs::File::open(corpus().unwrap().join(file)).unwrap(), &LookupContext::default(), detail)
        .unwrap()
}

fn rows(table: &str) -> Vec<Vec<String>> {
    let text =
        corpus().map(|folder| std::fs::read_to_string(folder.join(table)).unwrap()).unwrap_or_default();
    let rows = text.lines().map(|line| line.split('\t').map(String::from).collect::<Vec<_>>());
    rows.filter(|row| row[0].ends_with(".data")).collect()
}

/// perf adds modifiers to a name, and has its own for cycles.
fn samples_of<'a>(profile: &'a Profile, event: &str) -> impl Iterator<Item = &'a Sample> {
    let plain = |name: &str| {
        let has_modifiers = |(_, letters): &(&str, &str)| letters.chars().all(|it| "ukpPHG".contains(it));
        name.rsplit_once(':')
            .filter(has_modifiers)
            .map_or(name, |(bare, _)| bare)
            .replace("cpu-cycles", "cycles")
    };
    let (id, _) = profile
        .events
        .iter()
        .find(|(_, it)| plain(&it.name) == plain(event))
        .unwrap_or_else(|| panic!("{event}: {:?}", profile.events));
    profile.samples.iter().filter(move |sample| sample.event == id)
}

fn own_weight(profile: &Profile, event: &str, wanted: impl Fn(&str, &str) -> bool) -> u64 {
    let is_wanted = |sample: &&Sample| {
        let function = &profile.functions[profile.leaf(sample.stack).unwrap()];
        wanted(profile.modules[function.module].name(), &function.name)
    };
    samples_of(profile, event).filter(is_wanted).map(|sample| sample.weight).sum()
}

#[test]
fn every_event_has_its_samples_and_its_weight() {
    for row in rows("expected.tsv") {
        let profile = open(&row[0]);
        let found = [
            samples_of(&profile, &row[1]).count() as u64,
            samples_of(&profile, &row[1]).map(|it| it.weight).sum(),
        ];
        assert_eq!(found.map(|number| number.to_string()), row[2..4], "{row:?}");
        assert!(profile.run.finished, "{row:?}");
    }
}

/// The figure is from a separate walk over the file's sample and switch records, in nanoseconds.
#[test]
fn simpleperfs_off_cpu_samples_weigh_the_time_until_the_thread_ran_again() {
    let Some(_) = corpus() else { return };
    let profile = open("perf-data/simpleperf-perf_with_trace_offcpu_v2.data");
    let weights: Vec<_> = samples_of(&profile, "off-cpu").map(|sample| sample.weight).collect();
    assert_eq!(weights.len(), 96);
    // Each wait is rounded to microseconds.
    assert!(weights.iter().sum::<u64>().abs_diff(361_082_277) < 96 * 1000, "{weights:?}");
}

#[test]
fn the_heaviest_modules_have_their_weight() {
    for row in rows("modules.tsv") {
        assert_eq!(
            own_weight(&open(&row[0]), &row[1], |module, _| module == row[2]).to_string(),
            row[3],
            "{row:?}"
        );
    }
}

#[test]
fn symbols_and_stacks_that_are_in_the_file_are_used() {
    let Some(_) = corpus() else { return };
    let profile = open("hiperf/report_test.data");
    for (function, weight) in [
        ("ld-musl-arm.so.1+0xa9594", 165_584),
        ("std::__h::condition_variable::__do_timed_wait(", 27_024),
        ("arm_copy_from_user", 26_152),
        ("__clock_gettime64", 26_152),
        ("ktime_get_ts64", 21_759),
        ("finish_task_switch", 4774),
    ] {
        assert_eq!(
            own_weight(&profile, "hw-cpu-cycles", |_, name| name.starts_with(function)),
            weight,
            "{function}"
        );
    }
    for (file, function) in [
        ("hiperf/dwarf.compress.data", "OHOS::MMI::UDSClient::ConnectTo()"),
        ("perf-data/simpleperf-perf_display_bitmaps.data", "android.os.Looper.loop"),
        (
            "perf-data/simpleperf-perf_with_trace_offcpu_v2.data",
            "android.view.ViewGroup.dispatchGetDisplayList",
        ),
        ("perf-data/simpleperf-perf_with_add_counter.data", "__libc_start_main"),
    ] {
        let profile = open(file);
        assert!(
            profile.samples.iter().any(|sample| profile.names(sample.stack).contains(&function)),
            "{file}"
        );
    }
    // Thirteen samples of up to 32 branches.
    assert!((300..=416).contains(&open("perf-data/branch-4.14.data").branches.len()));
}

#[test]
fn a_file_cut_anywhere_gives_an_error_or_says_that_it_is_not_whole() {
    let Some(folder) = corpus() else { return };
    for file in ["hiperf/report_test.data", "perf-data/branch-4.14.data", "perf-data/sleep.compressed2.data"]
    {
        let bytes = std::fs::read(folder.join(file)).unwrap();
        for len in (0..bytes.len() - 64).step_by(211) {
            let result = read(Cursor::new(&bytes[..len]), &LookupContext::default(), Detail::Samples);
            assert!(
                result.is_err() || result.is_ok_and(|it| it.account.notes[0].contains("not whole")),
                "{file} at {len}"
            );
        }
    }
}

#[test]
fn a_dump_has_a_record_for_each_sample() {
    for row in rows("expected.tsv")
        .into_iter()
        .filter(|row| row[0].starts_with("hiperf") || row[0].contains("compressed"))
    {
        let (file, mut text) = (std::fs::File::open(corpus().unwrap().join(&row[0])).unwrap(), Vec::new());
        dump(file, Parts { head: true, data: true, features: true }, &LookupContext::default(), &mut text)
            .unwrap();
        let text = String::from_utf8(text).unwrap();
        assert_eq!(text.matches("record sample: type 9").count().to_string(), row[2], "{row:?}");
        assert!(text.contains("magic: PERFILE2") && text.contains("feature 4:osrelease"), "{row:?}");
    }
}

#[test]
fn a_summary_has_the_stacks_of_the_samples() {
    let weights = |profile: Profile| {
        let mut weights = BTreeMap::<String, u64>::new();
        for row in &profile.samples {
            let (event, thread) = (&profile.events[row.event].name, &profile.threads[row.thread].name);
            *weights.entry(format!("{event} {thread} {:?}", profile.names(row.stack))).or_default() +=
                row.weight;
        }
        weights
    };
    let files: BTreeSet<_> = rows("expected.tsv").into_iter().map(|mut row| row.swap_remove(0)).collect();
    for file in files {
        assert!(weights(open_at(&file, Detail::Summary)) == weights(open(&file)), "{file}");
    }
}
