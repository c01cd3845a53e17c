//! A stored file of version 3, which every later release must open.
//!
//! It holds the recording of `version-2.calor`, with totals, an index, and one row of each kind that is new.

use calor_profile::{Detail, FunctionSource, Process, Profile};
use calor_store::Reader;
use std::collections::BTreeMap;
use std::fs::File;

fn open(version: u32) -> Reader {
    let path = format!("{}/../cli/tests/fixtures/version-{version}.calor", env!("CARGO_MANIFEST_DIR"));
    Reader::new(File::open(path).unwrap()).unwrap()
}

fn weights(profile: &Profile) -> BTreeMap<String, u64> {
    let mut weights = BTreeMap::new();
    for row in &profile.samples {
        let (event, thread) = (&profile.events[row.event].name, &profile.threads[row.thread].name);
        *weights.entry(format!("{event};{thread};{}", profile.names(row.stack).join(";"))).or_default() +=
            row.weight;
    }
    weights
}

#[test]
fn version_3_has_the_stacks_of_the_recording_by_its_totals_and_by_its_segments() {
    let recorded = open(2).read_all(Detail::Samples).unwrap();
    assert!(open(3).version() == 3 && open(3).has_index());
    for detail in [Detail::Summary, Detail::Samples] {
        let profile = open(3).read_all(detail).unwrap();
        assert_eq!(weights(&profile), weights(&recorded));
        assert_eq!((&profile.run, &profile.account), (&recorded.run, &recorded.account));
    }
    assert!(!open(3).read_range(0..1).unwrap().account.unread.is_empty());
}

#[test]
fn version_3_has_sources_processes_and_the_causes_of_waits() {
    let profile = open(3).read_all(Detail::Samples).unwrap();
    let main = profile.functions.values().find(|function| &*function.name == "main").unwrap();
    assert_eq!(main.source, Some(FunctionSource { file: "clocks.c".into(), line: 120 }));
    let process = Process {
        pid: 27628,
        start: Some(1_140_000_000_000),
        end: Some(1_141_000_000_000),
        parent: Some(27627),
        command: vec!["./clocks".into(), "phases".into()],
        title: Some("clocks: asleep".into()),
    };
    assert_eq!(profile.processes.iter().collect::<Vec<_>>(), [&process]);
    let [cause] = profile.wait_causes[..] else { panic!("{:?}", profile.wait_causes) };
    let wait =
        profile.samples.iter().find(|row| (row.thread, row.time) == (cause.thread, cause.time)).unwrap();
    assert_eq!(
        (cause.address, cause.waker.map(|waker| waker.stack)),
        (Some(0x7f00_0000_1040), Some(wait.stack))
    );
}
