//! speedscope's own files.

use crate::fixtures::{APP, Fixtures, total};
use serde_json::{Value, json};

fn write_changed(fixtures: &Fixtures, place: &str, value: Value) {
    let mut file: Value = serde_json::from_str(&fixtures.get("speedscope.json")).unwrap();
    *file.pointer_mut(place).unwrap() = value;
    fixtures.put("changed", file.to_string());
}

#[test]
fn a_sampled_profile_has_its_thread_and_one_function_for_all_its_lines() {
    let fixtures = Fixtures::new();
    assert_eq!(
        fixtures.folded("speedscope.json --tids 11"),
        ["[no stack] 10000000", "main 10000000", "main;hash 20000000"]
    );
    let mut rows = fixtures.rows("speedscope.json --funcs hash --sort pid,comm,srcline");
    rows.sort();
    assert_eq!(rows, ["10,pool 1,/srv/app.py:4,time,1,10000000", "10,pool 1,/srv/app.py:5,time,1,10000000"]);
}

#[test]
fn an_evented_profile_weighs_the_time_in_which_a_frame_was_innermost() {
    let stacks =
        ["draw app.js:1:10 2500000", "draw app.js:1:10;draw app.js:8:3 2500000", "draw app.js:8:3 2000000"];
    assert_eq!(Fixtures::new().folded("speedscope.json --comms page"), stacks);
}

#[test]
fn each_unit_is_an_event_and_numbers_without_one_are_counts_if_they_can_be() {
    let fixtures = Fixtures::new();
    let sampled =
        |unit, weights| json!({ "type": "sampled", "unit": unit, "samples": [[0], [1]], "weights": weights });
    for (unit, weights, expected) in [
        ("none", json!([3, 4]), total("samples", 7, 7)),
        ("none", json!([0.25, 4]), total("samples", 2, 425)),
        ("bytes", json!([3, 4]), total("bytes", 2, 7)),
    ] {
        write_changed(&fixtures, "/profiles/0", sampled(unit, weights));
        assert_eq!(fixtures.totals("changed"), [expected, total("time", 4, 7_000_000)]);
    }
}

#[test]
fn an_export_comes_back_with_its_event_and_its_periods() {
    let fixtures = Fixtures::new();
    for format in ["speedscope", "firefox"] {
        fixtures.run("rm -f written");
        for expected in fixtures.totals(APP) {
            fixtures.run(&format!("calor export --format {format} --event {} {APP} -o written", expected.0));
            assert_eq!(fixtures.totals("written"), [expected], "{format}");
        }
        fixtures.run(&format!("calor export --format {format} {APP} -o written"));
        assert_eq!(
            fixtures.folded("written --threads"),
            fixtures.folded(&format!("{APP} --threads")),
            "{format}"
        );
    }
}

#[test]
fn a_speedscope_file_that_breaks_the_rules_is_refused() {
    let fixtures = Fixtures::new();
    for (place, value, cause) in [
        ("/profiles/0/samples/0/1", json!(5), "frame 5, which it does not have"),
        ("/profiles/0/weights", json!([1]), "4 samples but 1 weights"),
        ("/profiles/0/weights/0", json!(-1), "negative"),
        ("/profiles/0/weights/0", json!(1e300), "64 bits"),
        ("/profiles/0/unit", json!("weeks"), "no unit \"weeks\""),
        ("/profiles/1/events/2/frame", json!(3), "close frame 3 at 104"),
        ("/profiles/1/events/2/at", json!(101), "back in time"),
        ("/profiles/1/events/5/type", json!("O"), "never close frame 4"),
        ("/shared", json!({}), "missing field `frames`"),
    ] {
        write_changed(&fixtures, place, value);
        fixtures.assert_fails("calor report changed", cause);
    }
}
