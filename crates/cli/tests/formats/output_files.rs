//! What `-o` may replace, and who may read what it writes.

use crate::fixtures::{APP, Fixtures};

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1.calor");

/// Each command that writes a result, in each of its forms. `IN` stands for a profile.
const COMMANDS: [&str; 27] = [
    "report IN",
    "report IN --top-down --hide_count",
    "report IN --focus nothing_has_this_name",
    "report IN --csv",
    "report IN --json",
    "report IN --proto",
    "report IN --html --no-source",
    "report IN --diff IN",
    "diff IN IN",
    "diff IN IN --markdown",
    "diff IN IN --json",
    "diff IN IN --svg",
    "annotate IN",
    "dump IN",
    "dump -d IN",
    "dump -d IN.data",
    "dump -f IN.data",
    "export IN --format folded",
    "export IN --format svg",
    "export IN --format pprof",
    "export IN --format firefox",
    "export IN --format speedscope",
    "export IN --format cpuprofile --threads",
    "export IN --format chrome-trace",
    "export IN --format perf-script",
    "export IN --format perf-data",
    "export IN --format sqlite",
];

/// A folder with the profiles `one` and `two`, and each as perf.data.
fn fixtures() -> Fixtures {
    let fixtures = Fixtures::new();
    fixtures.run(&format!("cp {RECORDING} one; calor symbolize {APP} -o two"));
    fixtures.run("for name in one two; do calor export --format perf-data $name -o $name.data; done");
    fixtures
}

fn line(command: &str, input: &str) -> String {
    format!("calor {} -o out", command.replace("IN", input))
}

#[test]
fn a_result_replaces_the_last_one_of_its_kind_and_no_source_file() {
    const SOURCE: &str = "# Settings\nimport sys\n\nlimit = 10\n";
    let fixtures = fixtures();
    for command in COMMANDS {
        fixtures.put("out", SOURCE);
        let refused = fixtures.output(&line(command, "one"));
        let said = String::from_utf8_lossy(&refused.stderr);
        assert!(
            !refused.status.success() && said.contains("out is not") && said.contains("--force"),
            "{command}: {said}"
        );
        assert_eq!(fixtures.get("out"), SOURCE, "{command}");
        let [one, two] = ["one", "two"].map(|input| line(command, input));
        fixtures.run(&format!("{one} --force; rm -f out.old; {two}; {one}"));
    }
}

#[test]
fn a_report_replaces_no_profile_and_an_export_none_in_another_format() {
    let fixtures = fixtures();
    for (command, file) in [
        ("report one", "two"),
        ("report one", "app.folded"),
        ("report one --json", "speedscope.json"),
        ("export one --format folded", APP),
        ("export one --format cpuprofile", "v8.cpuprofile"),
    ] {
        fixtures.run(&format!("cp {file} before; calor {command} -o {file} && exit 1; cmp before {file}"));
    }
    fixtures.run("cp two before; calor export one --format perf-data -o two; cmp before two.old");
}

#[test]
fn a_result_is_no_more_public_than_its_profiles() {
    let fixtures = fixtures();
    fixtures.run("chmod 644 one; chmod 600 two; mkdir side; cp -p two side/");
    let mode = |line: &str| {
        fixtures.run(&format!("umask 022; rm -f out; {line} -o out; stat -c %a out")).trim().to_owned()
    };
    for command in ["report --html", "export --format pprof", "report"] {
        assert_eq!(mode(&format!("calor {command} one")), "644", "{command}");
        assert_eq!(mode(&format!("calor {command} two")), "600", "{command}");
    }
    for line in [
        "calor report one two",
        "calor diff --before one --after side",
        "calor report - <two",
        "cat one | calor report -",
        "calor report one -o out; calor report two",
        "calor report two -o out; calor report one",
    ] {
        assert_eq!(mode(line), "600", "{line}");
    }
}
