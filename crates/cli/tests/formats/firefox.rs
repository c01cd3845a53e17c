//! The two formats of the Firefox Profiler. The browser tests open Calor's export in that profiler's own code.

use crate::fixtures::{Fixtures, total};
use serde_json::{Value, json};

fn write_changed(fixtures: &Fixtures, name: &str, place: &str, value: Value) {
    let mut file: Value = serde_json::from_str(&fixtures.get(name)).unwrap();
    *file.pointer_mut(place).unwrap() = value;
    fixtures.put("changed", file.to_string());
}

#[test]
fn a_gecko_profile_has_its_child_processes_and_each_kind_of_frame() {
    let fixtures = Fixtures::new();
    let (parent, child) = ("Parent (pid 5);GeckoMain (tid 5)", "Web Content (pid 6);DOM Worker (tid 7)");
    let stacks = [
        format!("{parent};main;libxul.so+0x1234 1"),
        format!("{parent};main;wait 2"),
        format!("{child};(anonymous) app.js:1:1;draw 1"),
        format!("{child};(anonymous) app.js:1:1;draw;Reflow 1"),
    ];
    assert_eq!(fixtures.folded("gecko.json --processes --threads"), stacks);
    let rows = fixtures.rows("gecko.json --sort func,srcline,category");
    for row in [
        "wait,poll.c:29,(idle),samples,2,2",
        "draw,http://localhost:8000/app.js:14,JS,samples,1,1",
        "Reflow,,other,samples,1,1",
    ] {
        assert!(rows.contains(&row.into()), "{rows:?}");
    }
    // The child started a second after its parent, and counts its times from there.
    assert_eq!(fixtures.json("calor info --json gecko.json")["duration_ns"], 1_000_500_000);
    fixtures.put(
        "devtools",
        format!(r#"{{"frames": [], "profile": {}, "version": 2}}"#, fixtures.get("gecko.json")),
    );
    assert_eq!(fixtures.folded("devtools --processes --threads"), stacks);
}

#[test]
fn a_processed_profile_has_weights_inlined_functions_and_allocations() {
    let fixtures = Fixtures::new();
    assert_eq!(
        fixtures.totals("processed.json"),
        [total("samples", 8, 8), total("native-allocations", 1, 64)]
    );
    let stacks = [
        "my app (tid 10);main;hash;mix 2",
        "my app (tid 10);main;libc.so.6+0x27249 4",
        "pool 1 (tid 11);[no stack] 1",
        "pool 1 (tid 11);draw 1",
    ];
    assert_eq!(fixtures.folded("processed.json --threads"), stacks);
    let rows = fixtures.rows("processed.json --sort dso,srcline");
    for row in ["/opt/my app,hash.c:2,samples,2,2", "/srv/app.js,/srv/app.js:12,samples,1,1"] {
        assert!(rows.contains(&row.into()), "{rows:?}");
    }
    let profile = fixtures.load("processed.json");
    assert_eq!(profile.run.duration_ns, 999_000_000);
    assert!(profile.frames.values().any(|frame| frame.locations.len() == 2));
}

#[test]
fn an_older_processed_profile_has_its_tables_in_each_thread() {
    let thread = json!({
        "name": "app", "pid": 10, "tid": 10,
        "libs": [{ "name": "app", "path": "/bin/app" }],
        "stringArray": ["main", "hash", "mix", "hash.c"],
        "resourceTable": { "lib": [0], "name": [0] },
        "funcTable": { "name": [0, 1, 2], "resource": [-1, 0, 0], "fileName": [null, 3, 3] },
        "frameTable": { "func": [0, 1, 2], "address": [-1, 8, 8], "inlineDepth": [0, 0, 1], "line": [null, 9, 2] },
        "stackTable": { "frame": [0, 1, 2], "prefix": [null, 0, 1] },
        "samples": { "stack": [2, 2], "time": [1, 2], "weight": [0.5, 0.25], "weightType": "tracing-ms" },
    });
    let fixtures = Fixtures::new();
    fixtures
        .put("old", json!({ "meta": { "preprocessedProfileVersion": 40 }, "threads": [thread] }).to_string());
    assert_eq!(fixtures.folded("old"), ["main;hash;mix 750000"]);
    assert_eq!(fixtures.rows("old --sort dso,srcline"), ["/bin/app,hash.c:2,time,2,750000"]);
}

#[test]
fn a_version_from_the_future_is_noted() {
    let fixtures = Fixtures::new();
    write_changed(&fixtures, "processed.json", "/meta/preprocessedProfileVersion", json!(900));
    let is_noted = |name| fixtures.run(&format!("calor info {name}")).contains("newest that Calor knows");
    assert_eq!((is_noted("processed.json"), is_noted("changed")), (false, true));
}

#[test]
fn a_firefox_profile_that_breaks_the_rules_is_refused() {
    let fixtures = Fixtures::new();
    for (name, place, value, cause) in [
        ("processed.json", "/threads/0/samples/stack/0", json!(5), "stack 5, which it does not have"),
        ("processed.json", "/threads/0/samples/weight/0", json!(-1), "negative"),
        ("processed.json", "/threads/0/samples/weight", json!([1]), "the weight of sample 1"),
        ("processed.json", "/shared/stackTable/prefixOffset/1", json!(2), "before its caller"),
        ("processed.json", "/shared/stackTable/prefixOffset", Value::Null, "lacks their callers"),
        ("processed.json", "/shared/funcTable/name/0", json!(99), "string 99"),
        ("gecko.json", "/threads/0/stackTable/data/1/0", json!(1), "before its caller"),
        ("gecko.json", "/threads/0/stackTable/data/1/1", json!(9), "frame 9"),
        ("gecko.json", "/threads/0/samples/schema", json!({}), "no column \"stack\""),
        ("gecko.json", "/meta/version", json!(3), "too old"),
    ] {
        write_changed(&fixtures, name, place, value);
        fixtures.assert_fails("calor report changed", cause);
    }
}
