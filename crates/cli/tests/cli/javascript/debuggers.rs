use super::{js_sandbox, nodes, once_it_says, said, shares, toggle_twice};
use crate::sandbox::{Running, Sandbox, assert_one_line_failure, skipped_unless, wait_until};
use serde_json::json;

/// Starts a program that prints the URL of its debugger, and returns that and its `HOST:PORT`.
fn with_debugger(sandbox: &Sandbox, line: &str) -> (Running, String, String) {
    let process = once_it_says(sandbox, line, "log", "ws://");
    let log = said(sandbox, "log");
    let url = log[log.find("ws://").unwrap()..].lines().next().unwrap();
    (process, url.into(), url.split('/').nth(2).unwrap().into())
}

#[test]
fn node_is_profiled_from_its_first_line_to_its_end_with_its_worker() {
    let sandbox = js_sandbox();
    for node in nodes() {
        let (mut process, _, place) =
            with_debugger(&sandbox, &format!("{node} --inspect-brk=0 mixed.cjs 1500"));
        sandbox.run(&format!("calor record --inspect {place}"));
        assert!(process.0.wait().unwrap().success());
        let [main, worker] =
            ["main", "'worker 1'"].map(|name| sandbox.folded(&format!("--weight samples --comms {name}")));
        assert!(main.under("onMainThread") > 50 && main.under("inWorker") == 0, "{node}\n{main}");
        assert!(
            worker.under("inWorker") > 50 && sandbox.info()["notes"] == json!([]),
            "{node}\n{worker}\n{}",
            sandbox.info()
        );
        assert!(shares(&sandbox, "category", "")["JS"] > 0.05);
    }
}

#[test]
fn a_running_node_is_profiled_for_a_time_or_between_signals() {
    let sandbox = js_sandbox();
    let (mut process, url, _) = with_debugger(&sandbox, "node --inspect=0 mixed.cjs 200000");
    sandbox.run(&format!("calor record --inspect {url} -d 2 -f 500 --html page.html"));
    assert!(
        sandbox.stacks().under("onMainThread") > 20
            && sandbox.stacks().under("inWorker") > 20
            && sandbox.path("page.html").exists(),
        "{}",
        sandbox.stacks()
    );

    let mut calor = once_it_says(
        &sandbox,
        &format!("calor record --inspect {url} --toggle-signal USR1"),
        "said",
        "ready.",
    );
    for stacks in toggle_twice(&sandbox, &calor, "USR1") {
        assert!(stacks.under("onMainThread") > 5 && stacks.under("inWorker") > 5, "{stacks}");
    }
    calor.signal(nix::sys::signal::SIGINT);
    assert!(calor.0.wait().unwrap().success() && process.0.try_wait().unwrap().is_none());

    let line = format!("env --default-signal=HUP calor record --inspect {url} -o hung.calor");
    let mut calor = once_it_says(&sandbox, &line, "said", "recording");
    calor.signal(nix::sys::signal::SIGHUP);
    // Like those of `timeout`, two signals at once are one request.
    calor.signal(nix::sys::signal::SIGTERM);
    assert!(calor.0.wait().unwrap().success(), "{}", said(&sandbox, "said"));
    sandbox.run("calor info hung.calor");

    assert_one_line_failure(
        &sandbox.output(&format!("calor record --inspect {url} --offcpu")),
        "--offcpu cannot go with --inspect",
    );
    let output = sandbox
        .output(&format!("calor record --inspect {url} -d 0.2 -o sent --push clickhouse://127.0.0.1:0/db"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && errors.contains("into sent") && errors.contains("127.0.0.1:0"),
        "{errors}"
    );
    let mut calor =
        once_it_says(&sandbox, &format!("calor record --inspect {url} -o killed.calor"), "said", "recording");
    drop(process);
    assert!(
        !calor.0.wait().unwrap().success()
            && said(&sandbox, "said").contains("The profile of main is missing")
    );
    assert!(!sandbox.path("killed.calor").exists());
}

#[test]
fn a_page_of_chromium_is_profiled_with_its_worker() {
    let sandbox = Sandbox::new();
    if skipped_unless(sandbox.output("chromium --version").status.success(), "chromium") {
        return;
    }
    let spin = |name| {
        format!(
            "function {name}() {{ for (let i = 0; i < 2e7; i++); }} setInterval({name}, 5); console.log('{name} runs');"
        )
    };
    let page = format!(
        "<script>new Worker(URL.createObjectURL(new Blob([`{}`]))); {}</script>",
        spin("inWorker"),
        spin("onPage")
    );
    std::fs::write(sandbox.path("page.html"), page).unwrap();
    let flags = "--headless --no-sandbox --js-flags=--no-use-osr --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --enable-logging=stderr --user-data-dir=data --remote-debugging-port=0";
    let (mut browser, _, place) = with_debugger(&sandbox, &format!("env HOME=. chromium {flags} page.html"));
    super::wait_for_words(&sandbox, "log", " runs", 2);
    let stacks = sandbox.record(&format!("--inspect {place} -d 3"));
    browser.signal(nix::sys::signal::SIGTERM);
    wait_until("it has ended", || browser.0.try_wait().unwrap().is_some());
    assert!(stacks.under("onPage") > 20 && stacks.under("inWorker") > 20, "{stacks}");
}
