use super::*;
use crate::example::{folded, profile};
use crate::{Digest, Key, TreeShape, rows};
use calor_profile::{Event, Marker, MarkerKind, OFF_CPU, Unit};

fn patterns(pattern: &str) -> Vec<Pattern> {
    vec![pattern.parse().unwrap()]
}

fn example() -> Profile {
    profile(&[
        "_start;main;demo::dedup||/src/main.rs:12;memcmp|/usr/lib/libc.so.6 60",
        "_start;main;demo::dedup||/src/main.rs:14 10",
        "_start;main;qsort|/usr/lib/libc.so.6;compare 20",
        "[cut];deflate|/usr/lib/libz.so.1 7",
        "_start;main;[waiting for a CPU] 3",
    ])
}

#[test]
fn one_profile_and_one_shape_serve_any_number_of_selections() {
    let profile = example();
    let shape = TreeShape::of(&profile);
    for (filter, weight) in [
        (Filter { focus: patterns("^libc"), ..Filter::default() }, 80),
        (Filter { ignore: patterns(r"^main\.rs$"), ..Filter::default() }, 30),
        (Filter { dsos: vec!["libz".into(), "libc.so.6".into()], ..Filter::default() }, 67),
        (Filter { funcs: vec!["dedup".into()], ..Filter::default() }, 10),
        (Filter::default(), 100),
    ] {
        let selection = filter.select(&profile).unwrap();
        assert_eq!(shape.weigh(selection.samples()).total, weight, "{filter:?}");
        assert_eq!(folded(&Selection::all(&filter.apply(example()).unwrap())), folded(&selection));
    }
}

#[test]
fn own_code_keeps_every_weight_and_calors_own_frames() {
    let (profile, filter) = (example(), Filter { own: true, ..Filter::default() });
    let selection = filter.select(&profile).unwrap();
    let expected = [
        "main;demo::dedup 60",
        "main;demo::dedup 10",
        "main;compare 20",
        "[cut];[no own code] 7",
        "main;[waiting for a CPU] 3",
    ];
    assert_eq!(folded(&selection), expected);
    assert_eq!(folded(&Selection::all(&filter.apply(example()).unwrap())), expected);
    let callees = (0..5).map(|index| selection.callee(index).map_or("", |it| &*profile.functions[it].name));
    assert_eq!(callees.collect::<Vec<_>>(), ["memcmp", "", "", "deflate", ""]);

    let digest = Digest::of(&profile);
    let own = digest.events[0].own_functions();
    let from_digest: Vec<_> = own.iter().map(|it| (&*it.function.name, it.function.weight)).collect();
    assert_eq!(from_digest, [("demo::dedup", 70), ("compare", 20)]);
    assert_eq!(digest.events[0].without_own_code(), 7);
    assert_eq!(
        (own[0].details.line().unwrap(), own[0].details.callee_cell()),
        ("main.rs:12".into(), "memcmp (85%)".into())
    );
    assert_eq!(rows(&selection, &[Key::Func])[0][0].self_weight, 70);
}

#[test]
fn a_root_drops_the_callers_and_a_collapse_the_callees() {
    let example = || profile(&["main;walk;visit;walk;leaf 5", "main;visit;walk 3", "main;other 2"]);
    let (walk, visit, none) = (patterns("^walk$"), patterns("^visit$"), Vec::new());
    for (root, collapse, hide, expected) in [
        (&walk, &none, &none, &["walk;visit;walk;leaf 5", "walk 3"][..]),
        (&none, &walk, &none, &["main;walk 5", "main;visit;walk 3", "main;other 2"]),
        // What is above the root collapses nothing, and a hidden frame still ends its stack.
        (&walk, &visit, &none, &["walk;visit 5", "walk 3"]),
        (&none, &visit, &visit, &["main;walk 5", "main 3", "main;other 2"]),
    ] {
        let filter = Filter {
            root: root.clone(),
            collapse: collapse.clone(),
            hide: hide.clone(),
            ..Filter::default()
        };
        assert_eq!(folded(&filter.select(&example()).unwrap()), expected, "{filter:?}");
        assert_eq!(folded(&Selection::all(&filter.apply(example()).unwrap())), expected, "{filter:?}");
    }
}

#[test]
fn a_pattern_says_what_own_code_is() {
    let profile = example();
    let selection = Filter { own_code: patterns("^lib[cz]"), ..Filter::default() }.select(&profile).unwrap();
    assert_eq!(folded(&selection)[..4], ["memcmp 60", "[no own code] 10", "qsort 20", "[cut];deflate 7"]);
}

#[test]
fn values_that_match_nothing_or_only_a_part_are_told() {
    let filter = Filter {
        comms: vec!["app".into(), "gone".into(), "app,gone".into()],
        pids: vec![1, 2],
        dsos: vec!["libc".into(), "libm".into()],
        funcs: vec!["main".into(), "dedup".into(), "absent".into()],
        hide: patterns("nowhere"),
        ..Filter::default()
    };
    let expected = [
        "no thread's name matches gone",
        "no process has the id 2",
        "no module matches libm",
        "no function matches absent",
        "dedup matches demo::dedup",
        "no function, source file or module matches nowhere",
    ];
    assert_eq!(filter.warnings(&example()).iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
}

#[test]
fn a_range_cuts_a_slice_and_its_marker() {
    let mut profile = profile(&["frame 1"]);
    let event = profile.events.intern(Event::new("slice-time", Unit::Nanoseconds));
    profile.samples[0] = Sample { event, time: 100, weight: 70, ..profile.samples[0] };
    let thread = profile.samples[0].thread;
    let slice =
        |time, duration| Marker { thread, name: "frame".into(), time, kind: MarkerKind::Slice { duration } };
    profile.markers = vec![slice(40, 70), slice(100, 70)];
    let kept = Filter { time: "110ns,160ns".parse().ok(), ..Filter::default() }.apply(profile).unwrap();
    assert_eq!(folded(&Selection::all(&kept)), ["frame 50"]);
    assert_eq!(kept.markers, [slice(110, 50)]);
}

#[test]
fn a_range_cuts_a_wait_and_the_note_counts_what_was_cut_off() {
    let mut profile = profile(&["run 100"]);
    let event = profile.events.intern(Event::new(OFF_CPU, Unit::Nanoseconds));
    profile.samples.push(Sample { event, time: 100, weight: 900, count: 1, ..profile.samples[0] });
    let filter = Filter { event: Some("wall".into()), time: "400ns,650ns".parse().ok(), ..Filter::default() };
    let selection = filter.select(&profile).unwrap();
    assert_eq!(folded(&selection), ["run 250"]);
    assert!(selection.account().notes[0].contains("1 of 101 samples of wall, with 25.0% of its weight"));
}
