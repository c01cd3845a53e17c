//! .cpuprofile files and Chrome traces.

use crate::fixtures::{Fixtures, total};
use serde_json::{Value, json};

const TOP: &str = "(anonymous) app.js:1:1";

/// The stacks of `v8.cpuprofile` after a change to it.
fn changed(fixtures: &Fixtures, change: impl FnOnce(&mut Value)) -> Vec<String> {
    write_changed(fixtures, change);
    fixtures.folded("changed").iter().map(|line| line.replace(TOP, "top")).collect()
}

fn write_changed(fixtures: &Fixtures, change: impl FnOnce(&mut Value)) {
    let mut profile = serde_json::from_str(&fixtures.get("v8.cpuprofile")).unwrap();
    change(&mut profile);
    fixtures.put("changed", profile.to_string());
}

fn remove(object: &mut Value, keys: &[&str]) {
    object.as_object_mut().unwrap().retain(|key, _| !keys.contains(&key.as_str()));
}

#[test]
fn a_sample_weighs_the_time_until_the_next() {
    let fixtures = Fixtures::new();
    assert_eq!(fixtures.folded("v8.cpuprofile"), [format!("{TOP};a 300000"), format!("{TOP};b 600000")]);
    assert_eq!(fixtures.rows("v8.cpuprofile --sort srcline")[0], "file:///srv/app.js:10,time,1,600000");
}

#[test]
fn a_nodes_samples_have_the_lines_that_it_has_counted() {
    let fixtures = Fixtures::new();
    write_changed(&fixtures, |it| {
        it["nodes"][2]["positionTicks"] = json!([{"line": 6, "ticks": 7}, {"line": 8, "ticks": 3}]);
        (it["samples"], it["timeDeltas"]) = (json!(vec![3; 10]), json!([&[0][..], &[100; 9]].concat()));
    });
    let rows = ["file:///srv/app.js:6,time,7,700000", "file:///srv/app.js:8,time,3,300000"];
    assert_eq!(fixtures.rows("changed --sort srcline"), rows);
}

#[test]
fn samples_out_of_order_are_sorted() {
    let stacks = changed(&Fixtures::new(), |it| it["timeDeltas"] = json!([500, -400, 700]));
    assert_eq!(stacks, ["top;a 500000", "top;b 400000"]);
}

#[test]
fn parent_links_and_a_debuggers_reply_give_the_same_tree() {
    let fixtures = Fixtures::new();
    let linked = changed(&fixtures, |it| {
        for (index, parent) in [(0, Value::Null), (1, json!(1)), (2, json!(7)), (3, json!(7))] {
            remove(&mut it["nodes"][index], &["children", "hitCount"]);
            it["nodes"][index]["parent"] = parent;
        }
    });
    assert_eq!(linked, ["top;a 300000", "top;b 600000"]);
    assert_eq!(changed(&fixtures, |it| *it = json!({ "id": 3, "result": { "profile": it } })), linked);
}

#[test]
fn without_samples_or_times_the_length_is_shared_out_evenly() {
    let fixtures = Fixtures::new();
    assert_eq!(
        changed(&fixtures, |it| remove(it, &["samples", "timeDeltas"])),
        ["top;a 666666", "top;b 333334"]
    );
    assert_eq!(changed(&fixtures, |it| remove(it, &["timeDeltas"])), ["top;a 666667", "top;b 333333"]);
    assert_eq!(changed(&fixtures, |it| remove(it, &["timeDeltas", "endTime"])), ["top;a 2", "top;b 1"]);
}

#[test]
fn two_functions_of_one_name_stay_apart() {
    let stacks = changed(&Fixtures::new(), |it| it["nodes"][3]["callFrame"]["functionName"] = "a".into());
    assert_eq!(stacks, ["top;a app.js:10:10 600000", "top;a app.js:5:10 300000"]);
}

#[test]
fn the_old_form_counts_lines_from_one_and_gives_its_last_sample_the_mean_length() {
    let rows = Fixtures::new().rows("old.cpuprofile --sort func,srcline");
    assert_eq!(rows, ["b,app.js:10,time,1,600000", "a,app.js:5,time,2,450000"]);
}

#[test]
fn the_old_form_nests_far_deeper_than_json_readers_usually_allow() {
    let fixtures = Fixtures::new();
    let open: String =
        (1..=5000).map(|id| format!("{{\"id\":{id},\"functionName\":\"f\",\"children\":[")).collect();
    fixtures.put("deep", format!("{{\"head\":{open}{},\"samples\":[5000]}}", "]}".repeat(5000)));
    assert_eq!(fixtures.folded("deep"), [["f"; 5000].join(";") + " 1"]);
}

#[test]
fn arkts_has_its_thread_its_own_line_numbers_and_quotes_that_it_does_not_escape() {
    let fixtures = Fixtures::new();
    let rows = [
        "4242,\"get \"\"x\"\"(NAPI)\",entry/Index.ets:14,time,1,1100000",
        "4242,draw,entry/Index.ets:12,time,1,500000",
        "4242,(program),,time,1,0",
    ];
    assert_eq!(fixtures.rows("arkts.cpuprofile --sort tid,func,srcline"), rows);
}

#[test]
fn arkts_keeps_its_tags_and_its_own_totals_through_an_export() {
    let fixtures = Fixtures::new();
    let rows = ["NAPI,time,1,1100000", "AOT,time,1,500000", "(program),time,1,0"];
    assert_eq!(fixtures.rows("arkts.cpuprofile --sort category"), rows);
    // With the VM's tags off, only the totals tell the tiers apart.
    fixtures.put("untagged", fixtures.get("arkts.cpuprofile").replace("draw(AOT)", "draw"));
    assert!(fixtures.run("calor report untagged").contains("the file's own totals: AOT 500"));
    for (input, name) in [("arkts.cpuprofile", "draw(AOT)"), ("untagged", "draw")] {
        let text = fixtures.run(&format!("calor export --format cpuprofile {input}"));
        let file: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(
            ["tid", "aotTime", "napiTime", "gcTime"].map(|key| file[key].as_u64().unwrap()),
            [4242, 500, 1100, 0]
        );
        assert!(text.contains(&format!("\"{name}\"")), "{text}");
    }
}

#[test]
fn a_traces_chunks_are_joined_in_order_on_the_thread_that_was_profiled() {
    let fixtures = Fixtures::new();
    let main = "Renderer (pid 5);CrRendererMain (tid 6)";
    let stacks =
        ["Renderer (pid 5);(tid 7);worker 40000", &format!("{main};a 600000"), &format!("{main};a;b 300000")];
    assert_eq!(fixtures.folded("trace.json --processes --threads"), stacks);

    let text = fixtures.get("trace.json");
    let events = &text[text.find('[').unwrap()..text.rfind("\n]").unwrap()];
    fixtures.put("unclosed", format!("{events},\n"));
    assert_eq!(fixtures.totals("unclosed"), [total("time", 4, 940_000)]);
    fixtures.put("cut", &events[..events.len() - 9]);
    fixtures.assert_fails("calor report cut", "cut short");
    fixtures.put("plain", r#"[{"name": "Task", "ph": "X", "ts": 1, "dur": 2}]"#);
    fixtures.assert_fails("calor report plain", "no CPU profile");
}

#[test]
fn profiles_that_overlap_on_one_thread_are_said_to_count_time_twice() {
    let fixtures = Fixtures::new();
    fixtures
        .put("twice", fixtures.get("trace.json").replace("\"tid\": 7", "\"tid\": 6").replace("1050", "1500"));
    let is_said = |file| fixtures.run(&format!("calor info {file}")).contains("counted once for each");
    assert_eq!((is_said("trace.json"), is_said("twice")), (false, true));
}

#[test]
fn a_profile_that_contradicts_itself_is_refused() {
    let fixtures = Fixtures::new();
    for (place, value, cause) in [
        ("/samples/1", json!(8), "node 8, which it does not have"),
        ("/nodes/3/id", json!(3), "node 3, which it has twice"),
        ("/timeDeltas", json!([1]), "3 samples but only 1 times"),
        ("/nodes/1/children", json!([3, 90, 7]), "in a circle"),
        ("/samples", json!("many"), "expected an array"),
    ] {
        write_changed(&fixtures, |it| *it.pointer_mut(place).unwrap() = value);
        fixtures.assert_fails("calor report changed", cause);
    }
}

#[test]
fn samples_whose_nodes_a_trace_has_lost_are_marked_as_cut() {
    let node = |id: u32, parent: u32, name: &str| json!({ "id": id, "parent": parent, "callFrame": { "functionName": name } });
    // The buffer has wrapped: the start of the profile is gone, and so are the nodes 1 to 3.
    let profile = json!({ "nodes": [node(4, 3, "parse"), node(5, 4, "lex")], "samples": [5, 2, 4, 5] });
    let data = json!({ "cpuProfile": profile, "timeDeltas": [0, 10, 20, 30] });
    let fixtures = Fixtures::new();
    fixtures.put(
        "wrapped",
        json!([{ "name": "ProfileChunk", "pid": 1, "tid": 2, "ts": 7, "args": { "data": data } }])
            .to_string(),
    );
    assert_eq!(fixtures.folded("wrapped"), ["[cut] 20000", "[cut];parse 30000", "[cut];parse;lex 30000"]);
    assert!(fixtures.run("calor info wrapped").contains("cut: the file lacks their outer frames"));
}

#[test]
fn a_heap_profile_has_the_bytes_of_its_tree_and_counts_the_samples_behind_them() {
    let fixtures = Fixtures::new();
    assert_eq!(fixtures.folded("v8.heapprofile"), [format!("{TOP} 1024"), format!("{TOP};grow 8192")]);
    assert!(fixtures.run("calor report v8.heapprofile").contains("heap: 3 samples, "));
    assert_eq!(fixtures.rows("v8.heapprofile --sort srcline")[0], "file:///srv/app.js:5,heap,2,8192");
}

#[test]
fn nodes_own_heap_profile_gives_the_sum_of_its_tree() {
    let fixtures = Fixtures::new();
    if fixtures.lacks("node --version", "Node") {
        return;
    }
    fixtures.put(
        "keep.js",
        "globalThis.kept = [];\nfunction fill() { while (kept.length < 50000) kept.push({}); }\nfill();",
    );
    fixtures.run("node --heap-prof --heap-prof-interval 4096 --heap-prof-name made keep.js");
    let file: Value = serde_json::from_str(&fixtures.get("made")).unwrap();
    let (mut pending, mut all, mut in_fill) = (vec![&file["head"]], 0, 0);
    while let Some(node) = pending.pop() {
        let bytes = node["selfSize"].as_u64().unwrap();
        all += bytes;
        in_fill += if node["callFrame"]["functionName"] == "fill" { bytes } else { 0 };
        pending.extend(node["children"].as_array().unwrap());
    }
    assert!(in_fill > 0);
    assert_eq!((fixtures.totals("made")[0].2, fixtures.totals("made --funcs fill")[0].2), (all, in_fill));
}
