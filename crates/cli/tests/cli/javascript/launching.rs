use super::{js_sandbox, newer, nodes, once_it_says, shares, through, toggle_twice};
use crate::sandbox::{PROGRAMS, Sandbox, is_root, succeed};
use serde_json::Value;

#[test]
fn script_addon_and_libc_are_one_whole_stack_on_the_main_thread_and_in_a_worker() {
    let sandbox = js_sandbox();
    sandbox.setup("mkdir -m 777 tmp");
    for node in nodes() {
        let before = sandbox.run("rm -f profile.calor && touch profile.calor && ls").0;
        sandbox.run(&format!("env TMPDIR=tmp calor record -f 2000 -- {node} mixed.cjs 3000"));
        assert_eq!(
            (sandbox.run("ls").0.replace("cache\n", ""), sandbox.run("ls -A tmp").0),
            (before.replace("cache\n", ""), String::new())
        );
        let stacks = sandbox.stacks();
        for (root, turn) in [("node::Start", "onMainThread"), ("node::worker::Worker::Run", "inWorker")] {
            assert!(
                through(&stacks, &[root, turn, "callAddon", "addon::work", "addon::crunch"]) > 50,
                "{node}\n{stacks}"
            );
            assert!(through(&stacks, &[root, turn, "compute"]) > 50, "{node}\n{stacks}");
        }
        let unnamed = stacks.under("[interpreted JS]") + stacks.under("[anonymous code]");
        assert!(
            unnamed * 100 < stacks.total() && sandbox.info()["complete_stacks"].as_f64() >= Some(0.99),
            "{node}: {unnamed}\n{}",
            sandbox.info()
        );
        assert!(
            through(&stacks, &["node::LoadEnvironment", "(anonymous) run_main_module"]) > 0,
            "{node}: the start is missing"
        );

        let categories = shares(&sandbox, "category", "");
        for (category, least) in [
            ("NAPI", 0.1),
            ("JIT", 0.05),
            ("GC", 0.0),
            ("BUILTIN", 0.0),
            ("RUNTIME", 0.0),
            ("AINT", 0.0),
            ("(program)", 0.0),
        ] {
            assert!(categories.get(category) > Some(&least), "{node}: {category} in {categories:?}");
        }
        let lines = sandbox.run("calor report --sort func,srcline --funcs compute").0;
        assert_eq!(
            lines.lines().filter(|line| line.contains(" compute ") && line.ends_with("/mixed.cjs:7")).count(),
            1,
            "{lines}"
        );
    }
    if is_root() {
        succeed(&mut sandbox.as_anyone("calor record -o root.calor node mixed.cjs 1000"));
        sandbox.setup("chmod a+r root.calor");
        assert!(through(&sandbox.folded("root.calor"), &["callAddon", "addon::draw", "vfs_read"]) > 0);
    }
}

#[test]
fn an_export_has_a_file_for_each_thread_with_its_tags_and_their_totals() {
    let sandbox = js_sandbox();
    sandbox.record("-f 1000 node mixed.cjs 1000");
    sandbox.run("calor export --format cpuprofile -o out.cpuprofile");
    let names = sandbox.run("ls out*.cpuprofile").0;
    let files: Vec<Value> = names
        .lines()
        .map(|name| serde_json::from_slice(&std::fs::read(sandbox.path(name)).unwrap()).unwrap())
        .collect();
    let has = |file: &Value, name: &str| {
        file["nodes"].as_array().unwrap().iter().any(|node| node["callFrame"]["functionName"] == name)
    };
    assert!(
        names.starts_with("out.cpuprofile\n")
            && has(&files[0], "addon::crunch()(NAPI)")
            && has(&files[0], "compute(JIT)"),
        "{names}"
    );
    assert_eq!(files.iter().filter(|file| has(file, "addon::crunch()(NAPI)")).count(), 2);
    for file in &files {
        let totals = file
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| key.ends_with("Time") && !["startTime", "endTime"].contains(&&***key));
        assert_eq!(
            totals.map(|(_, time)| time.as_u64().unwrap()).sum::<u64>(),
            file["endTime"].as_u64().unwrap() - file["startTime"].as_u64().unwrap()
        );
    }
    let napi = |input: &str| {
        sandbox
            .run(&format!("calor report --csv --sort category {input}"))
            .0
            .lines()
            .find_map(|line| line.strip_prefix("NAPI,")?.rsplit(',').next()?.parse::<f64>().ok())
            .unwrap()
    };
    let stated: f64 = files.iter().map(|file| file["napiTime"].as_f64().unwrap() * 1e3).sum();
    assert!([napi("out*.cpuprofile"), stated].iter().all(|time| (time / napi("") - 1.0).abs() < 0.01));
    let query = "SELECT sum(weight) FROM samples JOIN stacks ON id = stack_id WHERE category = \"NAPI\"";
    assert_eq!(
        sandbox.run(&format!("calor export --format sqlite -o db && sqlite3 db '{query}'")).0.trim().parse(),
        Ok(napi(""))
    );
}

#[test]
fn shares_are_those_of_the_work_whichever_tier_runs_it_and_whatever_is_inlined() {
    let sandbox = js_sandbox();
    for node in nodes() {
        for (flags, rounds, category) in [("--jitless", 2000, "AINT"), ("", 100_000, "JIT")] {
            let stacks = sandbox.record(&format!("{node} {flags} shares.cjs {rounds}"));
            let all: u64 = ["sixty", "thirty", "ten"].iter().map(|name| stacks.under(name)).sum();
            for (name, share) in [("sixty", 0.6), ("thirty", 0.3), ("ten", 0.1)] {
                assert!(
                    (stacks.under(name) as f64 / all as f64 - share).abs() < 0.08,
                    "{node} {flags} {name}\n{stacks}"
                );
            }
            assert!(all * 10 > stacks.under("(anonymous) shares.cjs:1:1") * 9, "{node} {flags}\n{stacks}");
            assert!(shares(&sandbox, "category", "")[category] > 0.3, "{node} {flags}");
        }
    }
}

#[test]
fn every_inlined_function_shows_in_the_code_of_either_optimiser() {
    let sandbox = js_sandbox();
    let maglev = newer("node").map(|node| format!("{node} --no-turbofan"));
    for node in ["node --no-maglev".to_owned()].into_iter().chain(maglev) {
        let stacks = sandbox.record(&format!("{node} inlined.cjs"));
        let whole = stacks.weight(|stack| stack.contains(";outermost;middle;innermost"));
        assert!(whole * 2 > stacks.under("outermost"), "{node}\n{stacks}");
    }
}

#[test]
fn functions_of_one_name_are_a_row_each_also_on_one_line() {
    let sandbox = Sandbox::new();
    let class = |name| {
        format!(
            "class {name} {{ run() {{ for (const end = Date.now() + 200; Date.now() < end; ); }} }} new {name}().run();"
        )
    };
    std::fs::write(sandbox.path("app.js"), format!("{}\n{} {}", class("A"), class("B"), class("C"))).unwrap();
    sandbox.record("node app.js");
    let report = sandbox.run("calor report --limit-percent 0").0;
    for name in ["run [app.js:1]", "run [app.js:2]", "run app.js:2:"] {
        assert!(report.contains(name), "{name}\n{report}");
    }
}

#[test]
fn code_that_is_moved_or_replaced_is_named_as_it_was_at_the_time() {
    let sandbox = js_sandbox();
    let without_agent = nodes().last().map(|node| format!("--no-node-agent {node}"));
    for node in nodes().chain(without_agent) {
        let runs = sandbox.run(&format!("calor record {node} --expose-gc --stress-compaction churn.cjs")).0;
        let runs: Vec<Vec<u64>> =
            runs.lines().map(|line| line.split(' ').map(|it| it.parse().unwrap()).collect()).collect();
        let profile = calor_store::read(std::fs::File::open(sandbox.path("profile.calor")).unwrap()).unwrap();
        let (mut right, mut wrong) = (0, 0);
        for sample in &profile.samples {
            for number in profile
                .names(sample.stack)
                .iter()
                .filter_map(|name| name.strip_prefix("inner")?.parse::<usize>().ok())
            {
                *if (runs[number][1] - 1000..=runs[number][2]).contains(&sample.time) {
                    &mut right
                } else {
                    &mut wrong
                } += 1;
            }
        }
        assert!(right > 300 && wrong == 0, "{node}: {right} right, {wrong} wrong");
    }
}

#[test]
fn node_is_found_behind_npm_and_as_a_child_of_node() {
    let sandbox = js_sandbox();
    std::fs::write(sandbox.path("package.json"), r#"{"scripts": {"start": "node parent.cjs"}}"#).unwrap();
    std::fs::write(sandbox.path("parent.cjs"), "require('child_process').fork('shares.cjs', ['20000'])")
        .unwrap();
    std::fs::write(sandbox.path("own.cjs"), "console.log('preloaded')").unwrap();
    let line =
        "env HOME=. NODE_OPTIONS='-r ./own.cjs' npm_config_update_notifier=false calor record npm start";
    assert_eq!(sandbox.run(line).0.matches("preloaded").count(), 3);
    assert!(sandbox.stacks().under("sixty") > 50, "{}", sandbox.stacks());

    assert!(sandbox.record("--no-node-agent node --jitless shares.cjs 1000").under("sixty") > 50);
    // Once the process has ended, its heap cannot give the names either.
    let (_, said) = sandbox.run("calor record --delay-unwind node --jitless shares.cjs 1000");
    assert!(
        sandbox.stacks().under("sixty") == 0
            && said.contains("in [interpreted JS]: Calor could not read that Node's memory"),
        "{said}"
    );
}

#[test]
fn a_process_that_outlives_the_recording_can_still_start_node() {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir -m 777 tmp && mkfifo -m 666 go");
    sandbox.run("env TMPDIR=tmp calor record sh -c '(read word <go; node -p 6*7 >answer) >/dev/null 2>&1 &'");
    sandbox.setup("echo >go");
    super::wait_for_words(&sandbox, "answer", "42", 1);
}

#[test]
fn a_minified_bundle_is_shown_as_the_typescript_that_it_came_from() {
    let sandbox = Sandbox::new();
    let esbuild = format!("{PROGRAMS}/../crates/viewer/web/node_modules/.bin/esbuild");
    if crate::sandbox::skipped_unless(std::path::Path::new(&esbuild).exists(), "the viewer's npm packages") {
        return;
    }
    let spin = "let sum: number = 0; for (let step = 0; step < 1e8; step++) sum = (sum * 31 + step) | 0; return sum;";
    sandbox.setup("mkdir 'my src'");
    std::fs::write(sandbox.path("my src/work.ts"), format!("// é𝄞\nexport function declared() {{ {spin} }}\n\nexport const arrow = () => {{ {spin} }};\nexport class Shape {{\n  method() {{ {spin} }}\n}}\n")).unwrap();
    std::fs::write(sandbox.path("my src/main.ts"), "import { declared, arrow, Shape } from './work';\nconsole.log('é𝄞', declared(), arrow(), new Shape().method());").unwrap();
    for (output, flags) in
        [("out/app.cjs", "--sourcemap"), ("out/app.mjs", "--sourcemap=inline --format=esm --charset=utf8")]
    {
        sandbox.setup(&format!(
            "'{esbuild}' 'my src/main.ts' --bundle --minify --log-level=error {flags} --outfile={output}"
        ));
        sandbox.record(&format!("node {output}"));
        let report = sandbox.run("calor report --sort func,srcline --limit-percent 2").0;
        for (name, line) in [("declared", 2), ("arrow", 4), ("method", 6)] {
            let place = format!("{}:{line}", sandbox.path("my src/work.ts").display());
            assert!(
                report.lines().any(|row| row.contains(&format!(" {name} ")) && row.ends_with(&place)),
                "{output} {name}\n{report}"
            );
        }
    }
    sandbox.setup("echo '{' >out/app.cjs.map");
    assert!(sandbox.run("calor record node out/app.cjs").1.contains("The source map of "));
}

#[test]
fn waiting_for_events_is_idle_and_not_program() {
    let sandbox = Sandbox::new();
    sandbox.record("--offcpu node -e 'setTimeout(() => {}, 2000)'");
    let categories = shares(&sandbox, "category", "--event wall --focus node::Start");
    assert!(categories["(idle)"] > 0.4 && categories["(program)"] < categories["(idle)"], "{categories:?}");
}

#[test]
fn each_pair_of_signals_gives_the_next_profile() {
    let sandbox = js_sandbox();
    for (flags, signal) in [("--toggle-signal SIGUSR2", "USR2"), ("--engine ptrace --toggle-signal 39", "39")]
    {
        sandbox.setup("rm -f profile*");
        let mut calor =
            once_it_says(&sandbox, &format!("calor record {flags} node mixed.cjs 100000"), "said", "ready.");
        for stacks in toggle_twice(&sandbox, &calor, signal) {
            assert!(stacks.under("onMainThread") > 5 && stacks.under("inWorker") > 5, "{flags}\n{stacks}");
        }
        calor.signal(nix::sys::signal::SIGTERM);
        calor.0.wait().unwrap();
        assert_eq!(sandbox.run("ls profile*").0, "profile_1.calor\nprofile_2.calor\n");
        let [first, second] = [1, 2].map(|number| {
            serde_json::from_str::<Value>(
                &sandbox.run(&format!("calor info --json profile_{number}.calor")).0,
            )
            .unwrap()
        });
        let end = first["start_ns"].as_u64().unwrap() + first["duration_ns"].as_u64().unwrap();
        assert!(first["finished"] == true && second["start_ns"].as_u64() > Some(end), "{first}{second}");
    }
    assert!(
        crate::sandbox::text(&sandbox.output("calor record --toggle-signal KILL true").stderr)
            .contains("give USR1, USR2")
    );
}

#[test]
fn code_can_profile_itself_on_the_main_thread_and_in_a_worker() {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir node_modules && cp -r \"$PROGRAMS/../npm\" node_modules/calor-profiler");
    let program = r#"
        import assert from "node:assert";
        import { Worker, isMainThread } from "node:worker_threads";
        import { startJsCpuProfiling, stopJsCpuProfiling } from "calor-profiler";
        function spin() { for (const end = Date.now() + 300; Date.now() < end; ); }
        function before() { spin(); }
        function during() { spin(); }
        before();
        assert.throws(stopJsCpuProfiling, /not being profiled/);
        assert.throws(() => startJsCpuProfiling("no/such/folder"), /ENOENT/);
        startJsCpuProfiling(isMainThread ? "main" : "worker");
        assert.throws(() => startJsCpuProfiling("again"), /already/);
        during();
        assert.match(stopJsCpuProfiling(), /^\/.*\.cpuprofile$/);
        if (isMainThread) new Worker(import.meta.filename);"#;
    std::fs::write(sandbox.path("app.mjs"), program).unwrap();
    for node in nodes() {
        sandbox.run(&format!("rm -f *.cpuprofile && {node} app.mjs"));
        for stacks in ["main", "worker"].map(|name| sandbox.folded(&format!("{name}.cpuprofile"))) {
            assert!(stacks.under("during") > 100_000_000 && stacks.under("before") == 0, "{node}\n{stacks}");
        }
    }
}
