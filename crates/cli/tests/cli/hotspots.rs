//! `calor hotspot`

use crate::annotating::share_at;
use crate::flags::sandbox_with;
use crate::guest::guest;
use crate::sandbox::{
    Running, Sandbox, assert_one_line_failure, is_root, skipped_unless, succeed, wait_until,
};
use nix::sys::signal::Signal;
use std::collections::BTreeMap;

/// By the report's name, each function's weight.
fn tables(text: &str) -> BTreeMap<String, BTreeMap<String, u64>> {
    let table = |part: &str| {
        let mut rows = BTreeMap::new();
        for line in
            part.lines().skip(5).take_while(|line| !line.starts_with(['─']) && !line.starts_with("  and "))
        {
            let cells: Vec<_> = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
            *rows.entry(cells[0].to_owned()).or_default() +=
                cells[1].replace(',', "").parse::<u64>().unwrap();
        }
        (part.split(' ').next().unwrap().to_owned(), rows)
    };
    text.split("Hotspot Summary Report-").skip(1).map(table).collect()
}

fn assert_parts_add_up(text: &str) {
    let mut parts = tables(text);
    let (all, mut sum) = (parts.remove("ALL").unwrap(), BTreeMap::new());
    for (function, weight) in parts.into_values().flatten() {
        *sum.entry(function).or_default() += weight;
    }
    assert_eq!(all, sum, "{text}");
}

#[test]
fn the_table_has_the_true_shares_and_the_path_leads_to_the_hottest() {
    let sandbox = Sandbox::with("split");
    let text = sandbox.run("calor hotspot -t 2 ./split 1500").0;
    let rows = &tables(&text)["ALL"];
    assert!(rows.len() == 2 && (rows["sixty"] as f64 / rows["thirty"] as f64 - 2.0).abs() < 0.7, "{text}");
    let path: Vec<_> = text
        .split_once("heaviest call path:")
        .unwrap()
        .1
        .lines()
        .filter_map(|line| line.split_once("%  "))
        .map(|(_, name)| name)
        .collect();
    assert_eq!(path[path.len() - 2..], ["round_of_work", "sixty"], "{text}");
    sandbox.run("calor record -o recorded.calor ./split 10");
    let recorded: serde_json::Value =
        serde_json::from_str(&sandbox.run("calor info --json recorded.calor").0).unwrap();
    let info = sandbox.info();
    let rate =
        if info["events"][0]["name"] == "cpu-clock" { recorded["frequency"].as_u64() } else { Some(1012) };
    assert_eq!(info["frequency"].as_u64(), rate);
    assert!(
        !text.contains("/split  ")
            && sandbox.run("calor hotspot --long-name -f 1000 ./split 100").0.contains("/split  ")
    );
}

#[test]
fn each_interval_is_reported_as_it_ends_and_they_add_up() {
    let sandbox = Sandbox::with("phases");
    let process = Running::when_ready(&mut sandbox.sh("./phases"));
    let mut calor = Running(
        sandbox.sh(&format!("calor hotspot -i 1 -o run -p {} >out 2>said", process.pid())).spawn().unwrap(),
    );
    let printed =
        |name: &str| std::fs::read_to_string(sandbox.path("out")).is_ok_and(|text| text.contains(name));
    wait_until("the first report is there", || printed("Report-1"));
    process.signal(Signal::SIGUSR1);
    wait_until("the next function is in one", || printed("second"));
    calor.signal(Signal::SIGINT);
    assert!(calor.0.wait().unwrap().success());
    let text = sandbox.run("cat out").0;
    assert_parts_add_up(&text);
    assert!(
        !tables(&text)["1"].contains_key("second")
            && text == sandbox.run("cat run.txt").0
            && sandbox.folded("run.calor").under("first") > 0
    );

    let text = sandbox.run(&format!("calor hotspot -d 2 -i 1 -p {}", process.pid())).0;
    assert_eq!(tables(&text).keys().collect::<Vec<_>>(), ["1", "2", "ALL"]);
    assert_one_line_failure(&sandbox.output("calor hotspot -d 2 -i 3 true"), "-i");
}

#[test]
fn an_interrupt_analyses_and_a_quit_cancels_whatever_the_workload_does() {
    for (signal, is_analysed) in [(Signal::SIGINT, true), (Signal::SIGQUIT, false)] {
        let sandbox = Sandbox::new();
        let mut calor = Running(
            sandbox
                .sh("calor hotspot -g sh -c 'trap \"\" INT QUIT; touch ran; while :; do :; done' >out 2>said")
                .spawn()
                .unwrap(),
        );
        wait_until("the workload runs", || sandbox.path("ran").exists());
        calor.signal(signal);
        assert_eq!(calor.0.wait().unwrap().success(), is_analysed);
        assert_eq!(
            [
                sandbox.run("cat out").0.contains("Report-ALL"),
                sandbox.path("profile.calor").exists(),
                sandbox.run("ls").0.contains("Flamegraph")
            ],
            [is_analysed; 3]
        );
    }
}

#[test]
fn a_delay_a_range_and_a_log_level_have_their_effects() {
    let Some(sandbox) = sandbox_with(&["split", "phases", "threads"]) else { return };
    let rows = &tables(
        &sandbox.run("calor hotspot -D 1.5 sh -c './split 100; sleep 2; ./threads workers'").0,
    )["ALL"];
    assert!(rows.contains_key("steady") && !rows.contains_key("sixty"), "{rows:?}");
    let said = [0, 1, 2, 3].map(|level| sandbox.run(&format!("calor hotspot -l {level} -c 0-8000 true")).1);
    let has = |mark: &str| said.each_ref().map(|said| said.contains(mark));
    assert_eq!(
        [has("Record]"), has("wrote"), has("are dropped")],
        [[true, false, false, false], [true, true, false, false], [true, true, true, false]]
    );
    if skipped_unless(is_root(), "root") {
        return;
    }
    for (range, expected) in [("user", [true, false]), ("kernel", [false, true]), ("all", [true, true])] {
        let text = succeed(
            &mut sandbox.as_anyone(&format!("calor hotspot -f 1000 -o root -r {range} ./threads system")),
        )
        .0;
        assert_eq!(
            [tables(&text)["ALL"].contains_key("steady"), text.contains("  [kernel]  ")],
            expected,
            "{text}"
        );
    }
}

#[test]
fn a_package_is_opened_without_binaries_or_sources_and_without_a_trace() {
    let sandbox = Sandbox::new();
    sandbox.setup(r#"mkdir -m 777 out && mkdir src && cp "$PROGRAMS/lines.c" "$PROGRAMS/spin.h" src/ && gcc -O2 -g src/lines.c -o lines && mv src moved"#);
    let text =
        sandbox.run("calor hotspot -f 1000 -g --dwarf --package -s moved -o out/run ./lines 500 100 0").0;
    assert!(share_at(&text, "/* three */") > 50.0 && text.contains("↑"), "{text}");
    assert!(
        sandbox.run("cat out/callstack-*.log").0.contains(";main;uneven ")
            && sandbox.run("cat out/Flamegraph-*.html").0.contains("uneven")
    );
    sandbox.setup("rm -r lines moved out/*.log out/*.html");
    let before = sandbox.run("find . -type f").0;
    assert!(before.contains("out/run.tar") && !before.contains(".calor"));
    let listing = sandbox.run("calor annotate uneven -i out/run.tar").0;
    assert!(share_at(&listing, "/* three */") > 50.0 && text.contains(&listing), "{listing}");
    assert!(
        sandbox.run("calor report out/run.tar").0.contains("uneven")
            && sandbox.run("gzip <out/run.tar | calor report --html -").0.contains("uneven")
    );
    assert_eq!(sandbox.run("find . -type f").0, before);
    let query = "SELECT function FROM self_weights ORDER BY weight DESC LIMIT 1";
    assert_eq!(sandbox.run(&format!("tar xf out/run.tar && sqlite3 profile.db '{query}'")).0, "uneven\n");

    // Entries are never files, wherever their names point.
    sandbox.run("echo x >escape && tar cPf odd.tar manifest.json profile.calor code sources --transform 's,escape,../escape,' escape");
    assert!(sandbox.run("calor report odd.tar").0.contains("uneven") && !sandbox.path("../escape").exists());
    assert_one_line_failure(
        &sandbox.output("tar cf other.tar escape && calor report other.tar"),
        "no manifest.json",
    );
    assert_one_line_failure(&sandbox.output("head -c 2000 out/run.tar | calor report -"), "cut short");
    assert_one_line_failure(
        &sandbox.output(
            "echo '{\"version\":9}' >manifest.json && tar cf new.tar manifest.json && calor report new.tar",
        ),
        "upgrade",
    );
}

#[test]
fn a_package_of_version_1_opens_whole() {
    let (sandbox, fixtures) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"));
    sandbox.setup(&format!("cp '{fixtures}/package-1.tar.gz' ."));
    let listing = sandbox.run("calor annotate uneven package-1.tar.gz").0;
    assert!((share_at(&listing, "/* three */") - 75.0).abs() < 8.0 && listing.contains("↑ L"), "{listing}");
}

#[test]
fn each_finding_comes_with_its_cost_and_not_without() {
    let Some(sandbox) = sandbox_with(&["costs"]) else { return };
    let cases = [
        ("allocator", "Time in the allocator", "from allocating"),
        ("copying", "Time in copying", "from copying"),
        ("faults", "Time in page faults", "fault"),
        ("locks", "Time on locks", "from locking"),
        ("calls", "Many small system calls", "from reading"),
        ("thread", "One thread does all the work", "of thread"),
    ];
    // What an ordinary user sees of the kernel differs only for these.
    let as_root = cases.iter().filter(|(case, ..)| is_root() && ["faults", "calls"].contains(case));
    for (&(case, title, evidence), is_root) in
        cases.iter().map(|case| (case, false)).chain(as_root.map(|case| (case, true)))
    {
        let [with, without] = ["", "without"].map(|word| {
            let line = format!("calor hotspot -f 1000 -o {is_root} ./costs {word} {case}");
            succeed(&mut if is_root { sandbox.as_anyone(&line) } else { sandbox.sh(&line) }).0
        });
        assert!(
            with.lines().any(|line| line.contains(title) && line.contains(evidence))
                && with.contains("Try: "),
            "{with}"
        );
        assert!(!without.contains(title), "{without}");
    }
}

#[test]
fn the_manuals_example_works_and_arm_code_is_annotated() {
    let Some(guest) = guest() else { return };
    let text = guest.said("hotspot");
    assert_eq!(tables(text).keys().collect::<Vec<_>>(), ["1", "2", "3", "ALL"], "{text}");
    assert_parts_add_up(text);
    assert!(
        text.contains("Cycles(%)")
            && text.contains("126 of the 128 CPUs")
            && tables(text)["ALL"].contains_key("first"),
        "{text}"
    );
    let files = guest.said("hotspot-files");
    assert!(
        ["hotspot_cpu.tar", "callstack-", "Flamegraph-"].iter().all(|name| files.contains(name)),
        "{files}"
    );
    let listing = guest.said("annotate");
    assert!(
        listing.contains("(aarch64)")
            && listing.lines().any(|line| line.contains(" b.") && line.contains("↑ L")),
        "{listing}"
    );
}
