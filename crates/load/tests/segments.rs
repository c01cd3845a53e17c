//! However a file is read, the filter keeps the same samples and says the same of them.

use calor_analysis::{Digest, Filter, Key, Row, Selection, quality_lines};
use calor_load::{Error, FlatProfile, Loaded, Query, for_each_segment, load, load_flat};
use calor_profile::{Detail, Profile};
use calor_store::{Thresholds, Writer};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Versions 2 and 3 hold one recording of three segments. Only version 3 has totals and an index.
fn fixture(version: u32) -> PathBuf {
    format!("{}/../cli/tests/fixtures/version-{version}.calor", env!("CARGO_MANIFEST_DIR")).into()
}

fn rows(profile: &Profile) -> Vec<String> {
    let row = |it: &calor_profile::Sample| {
        let (event, thread) = (&profile.events[it.event].name, profile.threads[it.thread].tid);
        format!("{event} {thread} {} {} {:?}", it.time, it.weight, profile.names(it.stack))
    };
    let mut rows: Vec<_> = profile.samples.iter().map(row).collect();
    rows.sort();
    rows
}

fn queries() -> Vec<Query> {
    let time = |text: &str| Some(text.parse().unwrap());
    let filters = [
        Filter::default(),
        Filter { focus: vec!["nanosleep".parse().unwrap()], ..Filter::default() },
        Filter { event: Some("off-cpu".into()), tids: vec![27628], ..Filter::default() },
        Filter { event: Some("wall".into()), ..Filter::default() },
        Filter { time: time(",0.2"), ..Filter::default() },
        Filter { time: time("1.1,"), event: Some("wall".into()), ..Filter::default() },
        Filter { time: time("99,"), ..Filter::default() },
    ];
    filters.map(|filter| Query { filter, ..Query::default() }).into()
}

fn said(loaded: &Loaded) -> String {
    format!("{:?} {:?} {}", loaded.profile.account, loaded.warnings, loaded.all_samples)
}

#[test]
fn an_index_and_reading_by_segments_change_no_result() {
    for query in queries() {
        let scanned = load(&[&fixture(2)], &query, Detail::Samples).unwrap();
        let indexed = load(&[&fixture(3)], &query, Detail::Samples).unwrap();
        assert_eq!(rows(&indexed.profile), rows(&scanned.profile), "{query:?}");
        assert_eq!(said(&indexed), said(&scanned));

        let mut in_segments = Vec::new();
        let outline =
            for_each_segment(&[&fixture(3)], &query, |segment| in_segments.extend(rows(&segment))).unwrap();
        in_segments.sort();
        assert_eq!(in_segments, rows(&scanned.profile), "{query:?}");
        assert_eq!(said(&outline), said(&scanned));
    }
}

#[test]
fn a_file_comes_a_segment_at_a_time() {
    let mut count = 0;
    for_each_segment(&[&fixture(3)], &Query::default(), |_| count += 1).unwrap();
    assert_eq!(count, 3);
}

#[test]
fn several_files_come_a_segment_at_a_time_and_give_their_sum() {
    let files = [fixture(3), fixture(2)];
    let inputs = files.each_ref().map(PathBuf::as_path);
    for (number, query) in queries().iter().enumerate() {
        let whole = load(&inputs, query, Detail::Samples).unwrap();
        let mut parts = Vec::new();
        let outline = for_each_segment(&inputs, query, |segment| parts.push(rows(&segment))).unwrap();
        assert!(number > 0 || parts.len() == 6, "{}", parts.len());
        let mut in_segments = parts.concat();
        in_segments.sort();
        assert_eq!(in_segments, rows(&whole.profile), "{query:?}");
        assert_eq!((said(&outline), &outline.profile.run), (said(&whole), &whole.profile.run));
    }
}

#[test]
fn inputs_that_cannot_be_read_are_named() {
    let error = |inputs: &[&Path]| load(inputs, &Query::default(), Detail::Summary).unwrap_err();
    assert_eq!(error(&[Path::new("/no/such/profile")]).to_string(), "cannot read /no/such/profile");
    assert!(matches!(error(&[Path::new("-"), Path::new("-")]), Error::RepeatedStdin));
    assert!(matches!(error(&[]), Error::NoInput));
}

#[test]
fn the_stored_totals_of_each_function_are_the_rows_of_the_whole_profile() {
    let plain = |profile: &Profile, events: Vec<Vec<Row>>| -> Vec<BTreeSet<_>> {
        let row = |row: &Row| {
            let [module, function] =
                [Key::Dso, Key::Func].map(|key| row.value(profile, key).map(String::from));
            (module, function, row.samples, row.self_weight, row.total)
        };
        events.iter().map(|rows| rows.iter().map(row).collect()).collect()
    };
    // The first has recursion, and is written with a block of totals for each segment.
    for (version, max_totals_memory) in [(1, 0), (2, usize::MAX)] {
        let whole = load(&[&fixture(version)], &Query::default(), Detail::Samples).unwrap().profile;
        let file = tempfile::NamedTempFile::new().unwrap();
        let thresholds = Thresholds { min_indexed_samples: 0, max_totals_memory, max_segment_rows: 100 };
        let mut writer = Writer::with_thresholds(file.as_file(), thresholds).unwrap();
        writer.append(&whole).unwrap();
        writer.finish().unwrap();

        let FlatProfile { loaded, rows } = load_flat(&[file.path()], &Query::default()).unwrap();
        let expected = calor_analysis::rows(&Selection::all(&whole), &[Key::Dso, Key::Func]);
        assert_eq!(plain(&loaded.profile, rows), plain(&whole, expected));
        assert_eq!(quality_lines(&Digest::of(&loaded.profile)), quality_lines(&Digest::of(&whole)));
        assert!(load_flat(&[file.path()], &queries()[1]).is_none());
    }
    assert!(load_flat(&[&fixture(2)], &Query::default()).is_none());
    assert!(load_flat(&[&fixture(3)], &Query::default()).is_some());
}
