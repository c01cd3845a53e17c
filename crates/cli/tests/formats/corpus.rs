//! Public profiles from other tools, against the figures of independent readers.

use crate::fixtures::Fixtures;
use crate::sandbox::skipped_unless;

/// The folder of the corpus, or `None` after saying that it is missing.
pub fn corpus() -> Option<String> {
    let folder = std::env::var("CALOR_CORPUS").ok();
    skipped_unless(folder.is_some(), "CALOR_CORPUS to name the folder of public profiles");
    folder
}

#[test]
fn every_file_that_is_not_perf_data_gives_its_expected_figures() {
    let Some(folder) = corpus() else { return };
    let fixtures = Fixtures::new();
    let table = std::fs::read_to_string(format!("{folder}/expected.tsv")).unwrap();
    let rows = table.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
    let rows: Vec<_> = rows.filter(|row| !row[0].ends_with(".data")).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let [file, event, samples, weight, ..] = row[..] else { panic!("{row:?}") };
        let totals = fixtures.totals(&format!("'{folder}/{file}'"));
        let found = totals.iter().find(|(name, ..)| event.is_empty() || name == event).unwrap();
        assert!(samples.is_empty() || found.1.to_string() == samples, "{file} {event}: {found:?}");
        assert!(weight.is_empty() || found.2.to_string() == weight, "{file} {event}: {found:?}");
        // The rows of the report add up to the same.
        let rows = fixtures.rows(&format!("'{folder}/{file}' --event '{}'", found.0));
        let sum = |column| {
            rows.iter().map(|row| row.rsplit(',').nth(column).unwrap().parse::<u64>().unwrap()).sum()
        };
        assert_eq!((sum(1), sum(0)), (found.1, found.2), "{file} {event}");
    }
}

#[test]
fn hiperfs_own_protobuf_report_has_the_samples_that_it_says() {
    let Some(folder) = corpus() else { return };
    let info = Fixtures::new().json(&format!("calor info --json '{folder}/hiperf/proto_test'"));
    assert_eq!(
        (&info["events"][0]["name"], &info["events"][0]["samples"]),
        (&"hw-cpu-cycles".into(), &21_900.into())
    );
    assert_eq!((&info["threads"], &info["finished"]), (&2.into(), &true.into()));
}
