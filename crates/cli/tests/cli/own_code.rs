//! The answer in the user's own code: the summaries, `--own`, and `annotate` by a part of a name.

use crate::annotating::share_at;
use crate::sandbox::Sandbox;

/// The first row of the table that has this heading.
fn first_row<'a>(text: &'a str, heading: &str) -> &'a str {
    let mut lines = text.lines().skip_while(|line| !line.contains(heading));
    lines.nth(1).unwrap_or_else(|| panic!("no table with {heading} in {text}"))
}

#[test]
fn a_rust_function_comes_first_and_not_what_was_inlined_into_it() {
    let sandbox = Sandbox::new();
    sandbox.setup(r#"rustc -O -g "$PROGRAMS/dedup.rs" -o demo --crate-name demo && rustc -O "$PROGRAMS/dedup.rs" -o bare -C strip=debuginfo"#);
    let summary = sandbox.run("calor record ./demo").1;
    let row = first_row(&summary, "Own function");
    assert!(
        row.contains("demo::dedup") && row.contains("dedup.rs:8") && row.contains("contains"),
        "{summary}"
    );
    assert!(
        share_at(row, "dedup") > 80.0 && summary.find("Own function") < summary.find("Self  Module"),
        "{summary}"
    );
    assert!(!first_row(&summary, "Self  Module").contains("demo::dedup"), "{summary}");

    let report = sandbox.run("calor report --own").0;
    assert!(first_row(&report, "Mostly calling").contains("dedup.rs:8"), "{report}");
    let csv = sandbox.run("calor report --own --csv --sort func").0;
    assert!(first_row(&csv, "func,").starts_with("demo::dedup,"), "{csv}");
    let folded = sandbox.run("calor export --format folded --own").0;
    assert!(folded.contains("demo::main;demo::dedup ") && !folded.contains("core::"), "{folded}");
    let by_total = sandbox.run("calor report --own --order total").0;
    assert!(share_at(first_row(&by_total, "Total").split_once('%').unwrap().1, "demo") > 80.0, "{by_total}");
    let listing = sandbox.run("calor annotate dedup --source").0;
    assert!(listing.starts_with("demo::dedup in") && share_at(&listing, "seen.contains") > 80.0, "{listing}");

    let summary = sandbox.run("calor record ./bare").1;
    assert!(summary.contains("CARGO_PROFILE_RELEASE_DEBUG"), "{summary}");
}

#[test]
fn a_cpp_function_with_no_self_time_has_its_line_and_its_calls() {
    let sandbox = Sandbox::new();
    sandbox.cc("lookup.cpp", "lookup", "-g");
    let report = sandbox.run("calor hotspot -f 1000 ./lookup").0;
    let row = first_row(&report, "Own function");
    assert!(
        row.contains("price_of") && row.contains("lookup.cpp:") && share_at(row, "price_of") > 80.0,
        "{report}"
    );
    let path = report.split_once("heaviest call path:").unwrap().1;
    assert!(
        path.contains("  price_of") && !path.contains("__libc_start") && !path.contains("threads"),
        "{report}"
    );

    let listing = sandbox.run("calor annotate --source --top 1").0;
    assert!(listing.starts_with("price_of") && listing.contains("is in its calls"), "{listing}");
    assert!(share_at(&listing, "Prices copy = prices") > 30.0 && listing.contains("% in std::"), "{listing}");
}

/// A package with a busy function, and a script of the user's that calls it.
fn with_scripts() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.setup(
        "mkdir -p node_modules/tool
        echo 'function crunch() {
          let sum = 0; // the body
          for (let step = 0; step < 3e8; step++) sum += step % 7;
          return sum;
        }
        if (require.main === module) crunch(); else module.exports = crunch;' >node_modules/tool/index.js
        echo 'const tool = require(\"tool\");
        function report() { return tool() + 1; }
        report();' >app.js",
    );
    sandbox
}

#[test]
fn a_package_is_a_dependency_unless_it_is_the_program() {
    let sandbox = with_scripts();
    let summary = sandbox.run("calor record node app.js").1;
    let row = first_row(&summary, "Own function");
    assert!(row.contains("report") && row.contains("app.js:2") && row.contains("crunch"), "{summary}");
    let csv = sandbox.run("calor report --csv --sort func --own-code node_modules/tool").0;
    assert!(first_row(&csv, "func,").starts_with("crunch,"), "{csv}");

    let summary = sandbox.run("calor record node node_modules/tool/index.js").1;
    assert!(first_row(&summary, "Own function").contains("crunch  "), "{summary}");
}

#[test]
fn a_script_is_shown_for_this_users_own_recording_and_for_no_other() {
    let sandbox = with_scripts();
    sandbox.run("calor record node node_modules/tool/index.js");
    let listing = sandbox.run("calor annotate --top 1").0;
    assert!(listing.starts_with("crunch in") && listing.contains("// the body"), "{listing}");

    // The same recording as if it had been made a minute before the file came here, or on another machine.
    type Change = fn(&mut calor_profile::Run);
    let earlier: Change = |run| {
        (run.started_at, run.start_ns) = (run.started_at - 60, run.start_ns.saturating_sub(60_000_000_000))
    };
    for change in [earlier, |run| run.host += "-other", |run| run.start_ns += 1_000_000_000_000] {
        let mut profile = calor_load::read(
            &sandbox.path("profile.calor"),
            &Default::default(),
            calor_profile::Detail::Samples,
        )
        .unwrap();
        change(&mut profile.run);
        calor_store::write(std::fs::File::create(sandbox.path("sent")).unwrap(), &profile).unwrap();
        let listing =
            sandbox.run("rm -f received && cp sent received && calor annotate crunch -i received").0;
        assert!(listing.contains("--src-dir") && !listing.contains("// the body"), "{listing}");
    }
}
