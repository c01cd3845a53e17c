//! Captures, and the reader of ftrace's text.

use crate::sandbox::{Sandbox, assert_one_line_failure};
use crate::{run, with_cases};
use calor_profile::{MarkerKind, Profile};

fn read(bytes: &[u8]) -> Profile {
    calor_formats::open(bytes).unwrap().read(calor_formats::Detail::Samples).unwrap()
}

#[test]
fn a_capture_opens_in_the_reading_commands_with_its_markers() {
    let sandbox = with_cases();
    let path = run(&sandbox, "trace");
    let profile = read(&std::fs::read(&path).unwrap());
    let names: Vec<_> = profile.markers.iter().map(|marker| &*marker.name).collect();
    assert_eq!(names, ["outer", "fetch", "in|ner\\n", "", "queue"]);
    assert!(matches!(profile.markers[1].kind, MarkerKind::Async { duration: 30_000_000.., task: 7 }));
    assert_eq!(profile.markers[4].kind, MarkerKind::Counter { value: -5_000_000_000 });
    assert!(profile.account.notes.is_empty(), "{:?}", profile.account.notes);

    assert!(sandbox.folded(&path).weight(|stack| stack == "outer;in|ner\\n") >= 30_000_000);
    for command in
        ["report", "report --html -o page.html", "info", "export --format pprof -o pprof", "symbolize -o own"]
    {
        sandbox.run(&format!("calor {command} {path}"));
    }
    sandbox.run(&format!("calor diff {path} {path}"));
    assert_eq!(read(&std::fs::read(sandbox.path("own")).unwrap()).markers, profile.markers);
}

/// As atrace and older releases of hitrace write them, after a capture that began and ended within slices.
const FOREIGN: &str = "TRACE:
# tracer: nop
      Render-Th-1-12    (-----) [000] d..2 10.000000: tracing_mark_write: E|10
      Render-Th-1-12    [001] 10.000100: tracing_mark_write: B|10|draw
           <idle>-0     (-----) [000] d..2 10.000150: sched_switch: prev_comm=swapper
      Render-Th-1-12    (   10) [001] ...1 10.000200: tracing_mark_write: B|10|H:text layout|M38|size=3
             main-10    (   10) [001] ...1 10.000250: tracing_mark_write: C|10|H:free pages 42
      Render-Th-1-12    (   10) [001] ...1 10.000500: tracing_mark_write: E
             main-10    (   10) [001] ...1 10.000600: tracing_mark_write: S|10|load|-3
             main-10    (   10) [001] ...1 10.001000: tracing_mark_write: F|10|load|-3
";

#[test]
fn slices_weigh_their_own_time_and_what_does_not_pair_up_is_said() {
    let windows = FOREIGN.replace('\n', "\r\n");
    for text in [FOREIGN, &windows] {
        let profile = read(text.as_bytes());
        let markers =
            profile.markers.iter().map(|it| (&*it.name, &*profile.threads[it.thread].name, it.kind));
        let expected = [
            ("draw", "Render-Th-1", MarkerKind::Slice { duration: 900_000 }),
            ("text layout", "Render-Th-1", MarkerKind::Slice { duration: 300_000 }),
            ("free pages", "main", MarkerKind::Counter { value: 42 }),
            ("load", "main", MarkerKind::Async { duration: 400_000, task: -3 }),
        ];
        assert_eq!(markers.collect::<Vec<_>>(), expected);
        let samples: Vec<_> =
            profile.samples.iter().map(|it| (profile.names(it.stack).len(), it.weight)).collect();
        assert_eq!(samples, [(1, 100_000), (2, 300_000), (1, 500_000)]);
        assert_eq!(profile.account.notes.len(), 3, "{:?}", profile.account.notes);
    }
}

#[test]
fn a_bad_line_is_named_unless_it_is_a_last_one_that_was_cut_short() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("bad"), FOREIGN.replace("S|10|load|-3", "S|10|load")).unwrap();
    assert_one_line_failure(&sandbox.output("calor report bad"), "line 9: the marker has no whole number");
    for len in FOREIGN.find("nop").unwrap()..FOREIGN.len() {
        assert!(read(&FOREIGN.as_bytes()[..len]).markers.len() <= 4);
    }
}
