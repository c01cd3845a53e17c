//! Exports in the hands of their real consumers, and names that try to be more than text.
//! speedscope and the picture are opened by the browser tests.

use crate::fixtures::{APP, Fixtures, total};
use calor_profile::{Function, FunctionSource, Thread};
use serde_json::Value;

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1.calor");
const HOSTILE: [&str; 6] = [
    "#root",
    "a;b",
    "\x1b[2J\u{9b}c\nd 9",
    "</title><script>alert(1)</script>&",
    "=1+1",
    "');DROP TABLE samples;--",
];

/// A folder whose profile has one stack of hostile names, on a thread with another.
fn hostile() -> Fixtures {
    let fixtures = Fixtures::new();
    fixtures.put("plain", "0;1;2;3;4;5 3\n0;1;2;3;4 2\n");
    let mut profile = fixtures.load("plain");
    for (function, name) in std::mem::take(&mut profile.functions).values().zip(HOSTILE) {
        profile.functions.intern(Function { name: name.into(), ..function.clone() });
    }
    profile.threads = Default::default();
    profile.threads.intern(Thread {
        pid: 1,
        tid: 2,
        name: "# \x1b[1m 1.0: x:".into(),
        process: HOSTILE[2].into(),
    });
    profile.run.command = vec![HOSTILE[2].into(), HOSTILE[3].into()];
    fixtures.save("profile.calor", &[profile]);
    fixtures
}

#[test]
fn what_calor_writes_it_reads_back_with_the_same_stacks_and_weights() {
    let fixtures = Fixtures::new();
    for input in [APP, RECORDING] {
        let expected = fixtures.folded(input);
        for how in [
            "export --format folded",
            "export --format pprof",
            "export --format perf-script",
            "export --format speedscope",
            "export --format firefox",
            "report --proto",
        ] {
            fixtures.run(&format!("calor {how} {input} -o written --force"));
            assert_eq!(fixtures.folded("written"), expected, "{how}");
        }
    }
    // A .cpuprofile holds one thread.
    for (format, files) in [("chrome-trace", "written"), ("cpuprofile", "written*")] {
        fixtures.run(&format!("calor export --format {format} {APP} -o written --force"));
        assert_eq!(fixtures.folded(files), fixtures.folded(APP), "{format}");
        assert_eq!(fixtures.totals(files), [total("time", 4, 10_000_000)]);
    }
}

#[test]
fn functions_of_one_name_keep_their_sources() {
    let fixtures = Fixtures::new();
    fixtures.put("plain", "main;0 3000\nmain;1 2000\nmain;2 1000\n");
    let mut profile = fixtures.load("plain");
    let expected = [("a.py", 3), ("a.py", 9), ("b.py", 3)];
    for mut function in std::mem::take(&mut profile.functions).into_values() {
        if let Ok(number) = function.name.parse::<usize>() {
            let (file, line) = expected[number];
            function.name = "__init__".into();
            function.source = Some(FunctionSource { file: file.into(), line });
        }
        profile.functions.intern(function);
    }
    fixtures.save("profile.calor", &[profile]);
    for format in ["pprof", "firefox", "speedscope", "cpuprofile", "chrome-trace"] {
        fixtures.run(&format!("calor export --format {format} -o {format}"));
        let read = fixtures.load(format);
        let mut sources = Vec::new();
        for function in read.functions.values().filter(|function| &*function.name == "__init__") {
            sources.push(function.source.as_ref().map(|source| (&*source.file, source.line)));
        }
        sources.sort();
        assert_eq!(sources, expected.map(Some), "{format}");
    }
}

#[test]
fn formats_with_threads_and_times_keep_them() {
    let fixtures = Fixtures::new();
    let arguments = "--time 0.4,1.5 --processes --threads";
    for how in ["export --format perf-script", "export --format chrome-trace", "report --proto"] {
        fixtures.run(&format!("calor {how} {APP} -o written --force"));
        assert_eq!(
            fixtures.folded(&format!("written {arguments}")),
            fixtures.folded(&format!("{APP} {arguments}")),
            "{how}"
        );
    }
}

#[test]
fn go_tool_pprof_finds_the_same_totals() {
    let fixtures = Fixtures::new();
    if fixtures.lacks("go version", "Go") {
        return;
    }
    let top = |flags: &str| {
        let text = fixtures.run(&format!("go tool pprof -top -nodefraction=0 {flags} out.pb.gz"));
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let has = |lines: &[String], start: &str, end: &str| {
        lines.iter().any(|it| it.starts_with(start) && it.ends_with(end))
    };
    fixtures.run(&format!("calor export --format pprof {APP} -o out.pb.gz"));
    let lines = top("");
    assert!(has(&lines, "Showing", "100% of 10ms total"), "{lines:#?}");
    assert!(
        has(&lines, "5ms 50.00%", "7ms 70.00% hash") && has(&lines, "2ms", "2ms 20.00% mix (inline)"),
        "{lines:#?}"
    );
    assert!(has(&top("-sample_index=page-faults"), "5 100%", "load(int, char)"));
    assert!(has(&top("-tagfocus=thread=helper"), "Showing nodes accounting for 4ms", "total"));

    fixtures.run(&format!("calor export --format pprof {RECORDING} -o out.pb.gz"));
    let (_, samples, weight) = fixtures.totals(RECORDING)[0];
    assert!(has(&top("-unit=ns"), "Showing", &format!("100% of {weight}ns total")));
    assert!(has(&top("-sample_index=samples"), "Showing", &format!("100% of {samples} total")));
}

#[test]
fn sqlite3_finds_the_same_totals_and_the_names_as_they_are() {
    let fixtures = hostile();
    if fixtures.lacks("sqlite3 -version", "sqlite3") {
        return;
    }
    fixtures.run(&format!(
        "calor export --format sqlite {APP} >app.db; calor export --format sqlite -o hostile.db"
    ));
    let ask = |query: &str| fixtures.run(&format!("sqlite3 app.db \"{query}\""));
    assert_eq!(ask("PRAGMA integrity_check; PRAGMA foreign_key_check"), "ok\n");
    let totals =
        "SELECT name, unit, sum(count), sum(weight) FROM samples JOIN events ON id = event_id GROUP BY id";
    assert_eq!(ask(totals), "cpu-clock|nanoseconds|4|10000000\npage-faults|count|1|5\n");
    assert_eq!(
        ask("SELECT module, samples, weight FROM self_weights WHERE function = 'hash'"),
        "/opt/my app|2|5000000\n"
    );
    let inclusive =
        "SELECT function, weight FROM total_weights WHERE function IN ('hash', 'walk') ORDER BY 1";
    assert_eq!(ask(inclusive), "hash|7000000\nwalk|1000000\n");
    assert_eq!(
        ask("SELECT value FROM run WHERE key = 'host'; SELECT max(time_ns) FROM samples"),
        "box\n102000000000\n"
    );
    let names = fixtures.json("sqlite3 hostile.db 'SELECT json_group_array(name) FROM functions'");
    assert_eq!(names, serde_json::json!(HOSTILE));
}

/// Follows the tables as the Firefox Profiler does, from a sample to its function.
#[test]
fn firefox_has_each_threads_samples_with_exact_weights() {
    let profile = Fixtures::new().json(&format!("calor export --format firefox {APP}"));
    let mut samples = Vec::new();
    for thread in profile["threads"].as_array().unwrap() {
        let cell = |table: &str, column: &str, row: &Value| {
            thread[table][column][row.as_u64().unwrap() as usize].clone()
        };
        assert_eq!(thread["samples"]["weightType"], "tracing-ms");
        for row in (0..thread["samples"]["length"].as_u64().unwrap()).map(Value::from) {
            let frame = cell("stackTable", "frame", &cell("samples", "stack", &row));
            let name = cell("funcTable", "name", &cell("frameTable", "func", &frame));
            let name = &thread["stringArray"][name.as_u64().unwrap() as usize];
            samples.push(
                format!("{} {name} {}", thread["name"], cell("samples", "weight", &row)).replace('"', ""),
            );
        }
    }
    assert_eq!(samples, ["my app hash 1.0", "my app mix 2.0", "pool 1 copy_page 3.0", "helper hash 4.0"]);
}

#[test]
fn a_traces_slices_lie_at_the_times_of_their_samples() {
    let trace = Fixtures::new().json(&format!("calor export --format chrome-trace {APP}"));
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let slices = events.filter(|it| it["ph"] == "X" && it["name"] == "main");
    let slices: Vec<_> = slices.map(|it| format!("{} {} {}", it["tid"], it["ts"], it["dur"])).collect();
    assert_eq!(slices, ["10 100000000 1000", "10 100500000 2000", "20 102000000 4000"]);
}

#[test]
fn a_cpuprofile_of_counts_has_that_many_samples_and_hits() {
    let (text, said) = Fixtures::new().both("calor export --format cpuprofile app.folded");
    let profile: Value = serde_json::from_str(&text).unwrap();
    let hash =
        profile["nodes"].as_array().unwrap().iter().find(|it| it["callFrame"]["functionName"] == "hash");
    assert_eq!((profile["samples"].as_array().unwrap().len(), &hash.unwrap()["hitCount"]), (14, &9.into()));
    assert!(said.contains("1 µs"), "{said}");
}

#[test]
fn no_name_reaches_a_terminal_as_an_escape_sequence() {
    let fixtures = hostile();
    let reports = [
        "",
        "-s --sort comm",
        "--top-down",
        "--bottom-up",
        "--callers =1+1",
        "--csv --sort comm,func",
        "--json",
    ];
    let exports = ["folded", "svg", "firefox", "speedscope", "cpuprofile", "chrome-trace", "perf-script"];
    let reports = reports.map(|flags| format!("report {flags}")).into_iter();
    let exports = exports.map(|format| format!("export --threads --processes --format {format}"));
    for arguments in reports.chain(exports).chain(["info".into(), "info --json".into()]) {
        let text = fixtures.run(&format!("calor {arguments} 2>&1"));
        assert!(text.contains("\\u") && !text.contains(['\x1b', '\u{9b}']), "{arguments}: {text:?}");
    }
}

#[test]
fn markup_and_formulas_stay_text() {
    let fixtures = hostile();
    let picture = fixtures.run("calor export --format svg");
    assert!(!picture.contains("<script") && picture.contains("&lt;script&gt;alert(1)&lt;/script&gt;&amp;"));
    assert_eq!(fixtures.rows("--sort func"), ["');DROP TABLE samples;--,samples,3,3", "'=1+1,samples,2,2"]);
}

#[test]
fn a_semicolon_survives_a_round_trip_as_one_frame() {
    let fixtures = hostile();
    for format in ["folded", "perf-script", "pprof", "cpuprofile"] {
        fixtures.run(&format!("calor export --format {format} -o written --force"));
        let profile = fixtures.load("written");
        let deepest =
            profile.samples.iter().map(|sample| profile.names(sample.stack)).max_by_key(Vec::len).unwrap();
        assert_eq!((&deepest[..2], &deepest[3..]), (&HOSTILE[..2], &HOSTILE[3..]), "{format}");
    }
}
