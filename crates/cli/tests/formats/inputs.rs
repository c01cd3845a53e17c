//! What holds for every format, and folded stacks.

use crate::fixtures::{APP, Fixtures, total};
use serde_json::Value;

const TEXTS: [&str; 12] = [
    APP,
    "app.folded",
    "app.ftrace",
    "app.dtrace",
    "app.bpftrace",
    "v8.cpuprofile",
    "v8.heapprofile",
    "arkts.cpuprofile",
    "trace.json",
    "speedscope.json",
    "gecko.json",
    "processed.json",
];

#[test]
fn a_slice_weighs_the_time_in_which_it_was_innermost() {
    assert_eq!(Fixtures::new().folded("app.ftrace"), ["load größe 7000000", "load größe;parse 3000000"]);
}

#[test]
fn folded_stacks_are_counts_of_samples() {
    let fixtures = Fixtures::new();
    assert_eq!(fixtures.totals("app.folded"), [total("samples", 14, 14)]);
    let stacks = [
        "main;load(int, char);größe 2",
        "main;walk 2",
        "main;walk;walk;hash 9",
        "operator new(unsigned long) 1",
    ];
    assert_eq!(fixtures.folded("app.folded"), stacks);
}

#[test]
fn folded_stacks_in_columns_or_with_colons_are_not_taken_for_perf_script() {
    let fixtures = Fixtures::new();
    fixtures.put("columns", "main                    12\nidle                    30\n");
    assert_eq!(fixtures.folded("columns"), ["idle 30", "main 12"]);
    fixtures.put("colons", "worker 7 task: read;parse 5\n");
    assert_eq!(fixtures.folded("colons"), ["worker 7 task: read;parse 5"]);
}

#[test]
fn folded_numbers_that_are_no_counts_keep_their_proportions() {
    let fixtures = Fixtures::new();
    fixtures.put("decimals", "a 1.5\nb 0.25\nc 2.0\n");
    assert_eq!(fixtures.folded("decimals"), ["a 150", "b 25", "c 200"]);
    assert!(fixtures.run("calor info decimals").contains("100 times what the file says"));
    fixtures.put("large", "a 5000000000\nb 1\n");
    assert_eq!(fixtures.totals("large"), [total("samples", 2, 5_000_000_001)]);
    fixtures.put("difference", "a;b 1 2\na;c 3 4\n");
    assert!(fixtures.run("calor info difference").contains("Only the last is read"));
}

#[test]
fn text_gives_the_same_however_it_was_saved() {
    let fixtures = Fixtures::new();
    for name in TEXTS {
        let (text, expected) = (fixtures.get(name), fixtures.folded(&format!("{name} --threads")));
        let wide =
            |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
        let variants: [Vec<u8>; 8] = [
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            format!("\u{feff}{text}").into(),
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
            format!("\n\n{}", text.replace('\n', " \n\n")).into(),
            text.replace('\t', "    ").into(),
            text.trim_end().into(),
        ];
        for (number, variant) in variants.iter().enumerate() {
            fixtures.put("variant", variant);
            assert_eq!(fixtures.folded("variant --threads"), expected, "{name}, variant {number}");
        }
    }
}

#[test]
fn comments_are_passed_over_and_one_that_could_be_a_stack_is_mentioned() {
    let fixtures = Fixtures::new();
    fixtures.put("commented", "# recorded in 2026\na;b 1\n#a;c 7\n");
    let (stacks, said) = fixtures.both("calor export --format folded commented");
    assert_eq!(stacks, "a;b 1\n");
    assert!(said.contains("Line 3 starts with #") && !said.contains("Line 1"), "{said}");
}

#[test]
fn a_folded_line_that_ends_before_its_count_is_left_out_with_a_note() {
    let fixtures = Fixtures::new();
    fixtures.put("cut", "a;b 2\na;c 1\na;lon");
    let (stacks, said) = fixtures.both("calor export --format folded cut");
    assert_eq!(stacks, "a;b 2\na;c 1\n");
    assert!(said.contains("ends in the middle of line 3"), "{said}");
}

#[test]
fn whole_numbers_in_json_may_have_a_point_or_quotes() {
    fn respell(value: &mut Value, spelling: fn(f64) -> Value) {
        match value {
            Value::Number(number) => *value = spelling(number.as_f64().unwrap()),
            Value::Array(items) => {
                for item in items {
                    respell(item, spelling);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    respell(field, spelling);
                }
            }
            _ => {}
        }
    }
    let fixtures = Fixtures::new();
    for name in ["v8.cpuprofile", "v8.heapprofile", "speedscope.json", "gecko.json", "processed.json"] {
        for spelling in [Value::from, |number: f64| number.to_string().into()] {
            let mut value = serde_json::from_str(&fixtures.get(name)).unwrap();
            respell(&mut value, spelling);
            fixtures.put("respelt", value.to_string());
            assert_eq!(
                fixtures.folded("respelt --threads"),
                fixtures.folded(&format!("{name} --threads")),
                "{name}"
            );
        }
    }
}

#[test]
fn half_a_surrogate_pair_is_no_reason_to_refuse_json() {
    let fixtures = Fixtures::new();
    for (name, function) in [
        ("v8.cpuprofile", "a"),
        ("trace.json", "a"),
        ("v8.heapprofile", "grow"),
        ("speedscope.json", "hash"),
        ("gecko.json", "Reflow"),
        ("processed.json", "mix"),
    ] {
        let expected = fixtures.folded(name).join("\n");
        let text = fixtures.get(name).replace(&format!("\"{function}\""), &format!("\"{function}\\ud83d\""));
        // Every object gets a key with the other half.
        let text = text.replace("{\"", "{\"\\ude00\": 0, \"");
        fixtures.put("halves", text);
        let found = fixtures.folded("halves").join("\n");
        assert!(found.contains(&format!("{function}\u{fffd}")), "{name}: {found}");
        assert_eq!(found.replace('\u{fffd}', ""), expected, "{name}");
    }
}

#[test]
fn a_line_that_cannot_be_read_is_named() {
    let fixtures = Fixtures::new();
    for (name, number) in [
        ("app.folded", 1),
        ("app.folded", 3),
        (APP, 1),
        (APP, 9),
        (APP, 17),
        ("app.dtrace", 7),
        ("app.bpftrace", 6),
    ] {
        let text = fixtures.get(name);
        let mut lines: Vec<_> = text.lines().collect();
        lines.insert(number - 1, "Warning: something else");
        fixtures.put("bad", lines.join("\r\n"));
        fixtures.assert_fails("calor report bad", &format!("line {number}: "));
    }
}

#[test]
fn every_format_is_told_by_content_gzipped_or_not_from_a_file_or_a_pipe() {
    let fixtures = Fixtures::new();
    fixtures.run(&format!(
        "calor report --proto {APP} >proto; calor export --format pprof {APP} | gzip -d >pprof"
    ));
    fixtures.run(&format!("calor symbolize {APP} -o calor"));
    for name in TEXTS.into_iter().chain(["proto", "pprof", "calor"]) {
        let expected = fixtures.run(&format!("calor report --csv {name}"));
        assert!(expected.lines().count() > 2, "{name}: {expected}");
        fixtures.run(&format!("gzip <{name} >misnamed.svg"));
        for line in ["calor report --csv misnamed.svg", "gzip <misnamed.svg | calor report --csv -i -"] {
            assert_eq!(fixtures.run(line), expected, "{name}");
        }
        fixtures.assert_fails("head -c -9 misnamed.svg | calor report -", "gzip is cut short");
    }
}

#[test]
fn perf_data_is_known_by_its_magic_in_either_byte_order_and_inside_gzip() {
    let gzipped = Fixtures::new().output("printf 'PERFILE2h\\0\\0\\0' | gzip").stdout;
    for bytes in [&b"PERFILE2h\0\0\0"[..], b"2ELIFREP\0\0\0\0", &gzipped] {
        let opened = calor_formats::open(bytes).unwrap();
        assert_eq!(opened.format, calor_formats::InputFormat::PerfData);
        assert_eq!(std::io::read_to_string(opened.stream).unwrap().len(), 12);
    }
}

#[test]
fn the_default_input_is_profile_calor_and_else_perf_data() {
    let fixtures = Fixtures::new();
    fixtures.assert_fails("calor report", "cannot read profile.calor");
    fixtures.put("perf.data", "second 1\n");
    assert_eq!(fixtures.folded(""), ["second 1"]);
    fixtures.put("profile.calor", "first 1\n");
    assert_eq!(fixtures.folded(""), ["first 1"]);
}

#[test]
fn inputs_are_merged_and_their_events_kept_apart() {
    let fixtures = Fixtures::new();
    let merged = [total("cpu-clock", 8, 20_000_000), total("page-faults", 2, 10), total("samples", 14, 14)];
    assert_eq!(fixtures.totals(&format!("-i {APP} -i - app.folded <{APP}")), merged);
    assert_eq!(fixtures.rows(&format!("{APP} {APP} --sort func"))[0], "hash,cpu-clock,4,10000000");
    fixtures.assert_fails("calor report - -", "only once");
    fixtures.assert_fails(&format!("calor report {APP} app.folded -o app.folded"), "the profile itself");
    fixtures.put("heavy", format!("a {}\n", u64::MAX));
    fixtures.assert_fails("calor report heavy heavy", "64 bits");
}

#[test]
fn input_past_a_limit_is_refused() {
    let fixtures = Fixtures::new();
    fixtures.put("deep", "f;".repeat(65_537) + " 1\n");
    fixtures.assert_fails("calor report deep", "line 1: over the limit of 65,536 frames in a stack");
    let frames = |frame: &str| frame.repeat(65_537);
    let prefixes: Vec<_> = (-1..65_536).collect();
    for text in [
        frames("    app`f+0x1\n") + "  1\n",
        format!("@[\n{}]: 1\n", frames("    f+1\n")),
        format!(
            r#"{{"shared": {{"frames": [{{"name": "f"}}]}},
                "profiles": [{{"type": "sampled", "samples": [[{}0]], "weights": [1]}}]}}"#,
            frames("0,")
        ),
        format!(
            r#"{{"meta": {{}}, "threads": [{{"stringArray": ["f"], "funcTable": {{"name": [0]}},
                "frameTable": {{"func": [0]}}, "stackTable": {{"frame": {:?}, "prefix": {prefixes:?}}}}}]}}"#,
            [0; 65_537]
        ),
    ] {
        fixtures.put("deep", text);
        fixtures.assert_fails("calor report deep", "over the limit of 65,536 frames in a stack");
    }
    fixtures.put("long", "a 1\n".repeat(9) + &"f".repeat(65 << 20));
    fixtures.assert_fails("calor report long", "line 10: over the limit of 67,108,864 bytes in a line");
    fixtures.put("nested", format!("{{\"head\":{}", "{\"children\":[".repeat(70_000)));
    fixtures.assert_fails("calor report nested", "levels of nesting");
    fixtures.assert_fails("gzip <app.folded | gzip | gzip | gzip | calor report -", "3 layers of gzip");
    fixtures.run("gzip <app.folded >bomb; printf '%1000000s\\n' '' | gzip >part; for i in {1..400}; do cat part; done >>bomb");
    fixtures.assert_fails("calor report bomb", "400 times its size");
}

#[test]
fn the_deepest_stack_that_is_allowed_goes_through_every_report_and_export() {
    let fixtures = Fixtures::new();
    fixtures.put("deep", "f;g;".repeat(32_768) + " 1\n");
    for flag in ["-s", "--top-down", "--bottom-up", "--callers f --callees f", "--json", "--proto", "--html"]
    {
        assert!(fixtures.output(&format!("calor report deep {flag}")).stdout.len() > 65_536, "{flag}");
    }
    for format in ["folded", "pprof", "cpuprofile", "perf-script", "speedscope", "firefox"] {
        let back =
            fixtures.run(&format!("calor export deep --format {format} | calor export - --format folded"));
        assert_eq!(back.matches(';').count(), 65_535, "{format}");
    }
}

#[test]
fn what_is_no_profile_is_said_to_be_none() {
    let fixtures = Fixtures::new();
    for (content, cause) in [
        (&b"Dear reader,\nthis is a letter\nof no more than\nlines, 4\n"[..], "not a Calor profile"),
        (b"{\"name\": \"a package\"}", "JSON, but not a Calor profile"),
        (b"# only this\n", "nothing but comments"),
        (b"a\0;\0b\0 \x001\0", "UTF-16 without a byte-order mark"),
    ] {
        fixtures.put("other", content);
        fixtures.assert_fails("calor report other", cause);
    }
}

#[test]
fn symbolize_leaves_another_tools_file_alone() {
    let fixtures = Fixtures::new();
    fixtures.assert_fails(&format!("calor symbolize {APP}"), "give -o a name");
    fixtures.run(&format!("calor symbolize {APP} -o new.calor"));
    assert_eq!(fixtures.folded("new.calor --threads"), fixtures.folded(&format!("{APP} --threads")));
}

/// A file this long is read in parts, and without its addresses.
#[test]
fn a_long_file_gives_the_same_report_whatever_detail_is_read() {
    let fixtures = Fixtures::new();
    let name = |number: u64| format!("f{:x}", number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let segment = |segment: u64| {
        let line = |it: u64| format!("main;{};{} {}\n", name(it % 7), name(segment * 2000 + it), it % 5 + 1);
        fixtures.put("part", (0..4000).map(line).collect::<String>());
        fixtures.load("part")
    };
    fixtures.save("long.calor", &(0..16).map(segment).collect::<Vec<_>>());
    assert!(fixtures.run("stat -c %s long.calor").trim().parse::<u64>().unwrap() > 512 << 10);
    assert_eq!(fixtures.totals("long.calor"), [total("samples", 192_000, 192_000)]);
    assert_eq!(fixtures.folded("long.calor"), fixtures.folded("long.calor --ignore '^$'"));
    fixtures.run("printf damage | dd of=long.calor bs=1 seek=500000 conv=notrunc");
    assert_eq!(fixtures.totals("long.calor"), [total("samples", 180_000, 180_000)]);
    assert!(fixtures.run("calor info long.calor").contains("bytes are damaged"));
}
