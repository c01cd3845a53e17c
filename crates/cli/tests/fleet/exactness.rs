//! What is pushed comes back exactly, once, and whole or not at all.

use crate::sandbox::{Running, Sandbox, assert_one_line_failure, text};
use crate::support::{self, NOON, made_up, on_both};
use calor_fleet::{Access, fetch};
use calor_profile::{Account, Detail, FunctionSource};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/fixtures");

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.save("a.calor", &made_up("a", NOON, "parse"));
    sandbox.save("b.calor", &made_up("bb", NOON + 3600, "parse"));
    sandbox
}

#[test]
fn the_server_gives_the_figures_of_the_files_and_stores_each_stack_and_name_once() {
    let sandbox = sandbox();
    on_both(|server, url| {
        let entries = || {
            ["names", "frames", "stacks"]
                .map(|it| server.number(&format!("SELECT count() FROM db.calor_{it}")))
        };
        assert!(
            sandbox
                .run(&format!("calor push a.calor --to {url}"))
                .1
                .contains("pushed 1 profile with 7 samples")
        );
        sandbox.assert_same(url, "a.calor");
        assert_eq!(sandbox.json(&format!("calor info --json {url}"))["duration_ns"], 155 * support::SECOND);
        let before = entries();
        sandbox.run(&format!("calor push - --to {url} <b.calor"));
        assert_eq!(entries(), before);
        sandbox.assert_same(url, "a.calor b.calor");
        assert_eq!(sandbox.weight(url), 2 * 321_000_000);
        assert_eq!(sandbox.folded(&format!("--branch {url}")).0, [("main;parse;inlined".into(), 2)]);
        for format in
            "svg pprof firefox speedscope cpuprofile chrome-trace perf-script perf-data sqlite".split(' ')
        {
            sandbox.run(&format!("calor export --format {format} -o {format} {url}"));
        }
        assert_eq!(sandbox.folded("pprof").total(), 2 * 321_000_000);
        assert!(sandbox.run(&format!("calor report --html {url}")).0.contains("<html"));
    });
}

#[test]
fn a_push_sends_the_first_command_and_no_childs_arguments_or_title() {
    let (sandbox, Some(server)) = (Sandbox::new(), support::old()) else { return };
    let mut profile = made_up("a", NOON, "parse");
    let pid = profile.threads[profile.samples[0].thread].pid;
    let (command, title) =
        (vec!["mail".into(), "--to=private-argument".into()], Some("private-title".into()));
    profile.processes.add(calor_profile::Process {
        pid,
        parent: Some(1),
        command,
        title,
        ..Default::default()
    });
    sandbox.save("a.calor", &profile);
    assert!(sandbox.run("calor dump a.calor").0.contains("private-argument"));
    sandbox.run(&format!("calor push a.calor --to clickhouse://{}/db", server.host()));
    let tables = server.sql("SHOW TABLES FROM db");
    let stored: String =
        tables.lines().map(|table| server.sql(&format!("SELECT * FROM db.{table}"))).collect();
    assert!(
        stored.contains("--port 80") && stored.contains("parse") && !stored.contains("private"),
        "{stored}"
    );
}

#[test]
fn a_current_server_gives_the_same_through_distributed_tables() {
    let (sandbox, Some(server)) = (sandbox(), support::current()) else { return };
    let url = format!("clickhouse://{}/db", server.host());
    sandbox.run(&format!("calor push a.calor b.calor a.calor --to '{url}?cluster=alone'"));
    assert_eq!(server.sql("SELECT engine FROM system.tables WHERE name = 'calor_samples'"), "Distributed");
    sandbox.assert_same(&url, "a.calor b.calor");
}

#[test]
fn other_tools_files_are_pushed_once_whenever_they_were_copied() {
    let (sandbox, Some(server)) = (sandbox(), support::old()) else { return };
    sandbox
        .setup(&format!("cp {FIXTURES}/app.perf-script script && printf 'a;b 3\\na 5000000000\\n' >folded"));
    for format in ["pprof", "cpuprofile", "perf-data"] {
        sandbox.run(&format!("calor export --format {format} -o {format} a.calor"));
    }
    for file in ["script", "folded", "pprof", "cpuprofile", "perf-data"] {
        let url = format!("clickhouse://{}/{file}", server.host());
        sandbox.run(&format!("calor push {file} --to {url}"));
        sandbox.setup(&format!("gzip -k {file} && touch -d 2020-01-01 {file}.gz"));
        assert!(
            sandbox.run(&format!("calor push {file}.gz --to {url}")).1.contains("had 1 profile already"),
            "{file}"
        );
        sandbox.assert_same(&url, file);
    }
    let url = format!("clickhouse://{}/db", server.host());
    let output = sandbox.output(&format!("calor push a.calor nothing b.calor --to {url}"));
    assert!(!output.status.success() && text(&output.stderr).contains("1 of 3 files could not be read"));
    sandbox.assert_same(&url, "a.calor b.calor");
}

#[test]
fn a_recording_counts_once_when_it_is_pushed_by_many_at_once_or_renamed_or_after_it_has_grown() {
    let sandbox = sandbox();
    let mut start = made_up("a", NOON, "parse");
    start.samples.truncate(3);
    sandbox.save("start.calor", &start);
    sandbox.save("renamed.calor", &made_up("a", NOON, "better_name"));
    on_both(|server, url| {
        let push =
            |_| Running(sandbox.sh(&format!("calor push start.calor --to {url} 2>>log")).spawn().unwrap());
        for mut pusher in Vec::from_iter((0..4).map(push)) {
            assert!(pusher.0.wait().unwrap().success(), "{}", sandbox.setup("cat log"));
        }
        // Whether or not those overlapped, this is what two that do leave.
        let copy = |table: &str| {
            let columns =
                format!("SELECT name FROM system.columns WHERE table = 'calor_{table}' AND name != 'batch'");
            let columns = server.sql(&columns).replace('\n', ", ");
            server.sql(&format!(
                "INSERT INTO db.calor_{table} (batch, {columns}) SELECT bitXor(batch, 1), {columns} FROM db.calor_{table}"
            ));
        };
        copy("samples");
        copy("profiles");
        sandbox.assert_same(url, "start.calor");
        assert!(sandbox.run(&format!("calor push a.calor --to {url}")).1.contains("pushed 1 profile"));
        let said =
            sandbox.run(&format!("calor push a.calor start.calor renamed.calor --label k=v --to {url}")).1;
        assert!(said.contains("had 3 profiles already"), "{said}");
        sandbox.assert_same(url, "a.calor");
    });
}

/// Passes on the requests that come to `listener`, and hangs up on the insert of number `fatal`: after half
/// of its rows, or with `is_delivered` when the server has taken them. Tells whether that one had the receipts.
fn break_off(listener: &TcpListener, port: u16, fatal: usize, is_delivered: bool) -> bool {
    let mut inserts = 0;
    loop {
        let mut client = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> =
            (&mut client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap()];
        client.read_exact(&mut body).unwrap();
        inserts += usize::from(head[0].contains("INSERT"));
        let is_fatal = inserts == fatal;
        body.truncate(if is_fatal && !is_delivered { body.len() / 2 } else { body.len() });
        let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        server
            .write_all(&[head.join("\r\n").as_bytes(), b"\r\nConnection: close\r\n\r\n", &body].concat())
            .unwrap();
        server.shutdown(std::net::Shutdown::Write).unwrap();
        let mut answer = Vec::new();
        server.read_to_end(&mut answer).ok();
        if is_fatal {
            return head[0].contains("calor_profiles");
        }
        client.get_mut().write_all(&answer).unwrap();
    }
}

#[test]
fn a_push_that_breaks_off_at_any_insert_leaves_all_or_nothing_and_its_retry_counts_once() {
    let (sandbox, Some(server)) = (sandbox(), support::old()) else { return };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (proxy, port) = (listener.local_addr().unwrap(), server.port);
    // The version, five kinds of entries, the samples and the receipt.
    for (fatal, is_delivered) in (1..=8).map(|fatal| (fatal, false)).chain([(7, true), (8, true)]) {
        let database = format!("db_{fatal}_{is_delivered}");
        let url = format!("clickhouse://{}/{database}", server.host());
        let listener = listener.try_clone().unwrap();
        let proxy_thread = std::thread::spawn(move || break_off(&listener, port, fatal, is_delivered));
        assert_one_line_failure(
            &sandbox.output(&format!("calor push a.calor --to clickhouse://{proxy}/{database}")),
            "no answer",
        );
        assert_eq!(proxy_thread.join().unwrap(), fatal == 8);
        match (fatal, is_delivered) {
            (8, true) => assert_eq!(sandbox.weight(&url), 321_000_000),
            _ => assert_one_line_failure(&sandbox.output(&format!("calor report {url}")), "no profile"),
        }
        sandbox.run(&format!("calor push a.calor --to {url}"));
        assert_eq!(sandbox.folded(&url).total(), 321_000_000);
        assert_eq!(sandbox.folded(&url).under("[missing]"), 0);
    }
}

#[test]
fn rows_that_the_server_has_lost_are_told_of() {
    let (sandbox, Some(server)) = (sandbox(), support::old()) else { return };
    let url = format!("clickhouse://{}/db", server.host());
    sandbox.run(&format!("calor push a.calor --to {url}"));
    server.sql("TRUNCATE TABLE db.calor_frames");
    let (folded, said) = sandbox.run(&format!("calor export --format folded {url}"));
    assert!(folded.starts_with("[missing]") && said.contains("lost some stacks or names"), "{folded}{said}");
    sandbox.run(&format!("calor push b.calor --to {url}"));
    sandbox.assert_same(&url, "a.calor b.calor");
    server.sql("TRUNCATE TABLE db.calor_samples");
    assert!(
        sandbox.run(&format!("calor export --format folded {url}")).1.contains("so the totals are wrong")
    );
}

#[test]
fn what_has_expired_is_not_read_and_is_dropped() {
    let sandbox = sandbox();
    on_both(|server, url| {
        sandbox.run(&format!("calor push a.calor --retention 3 --to {url}"));
        let days = |table| server.number(&format!("SELECT min(expires) - today() FROM db.calor_{table}"));
        // Midnight may have passed.
        assert!((3..=4).contains(&days("samples")) && days("stacks") >= days("samples"));
        for table in ["samples", "profiles"] {
            let columns = format!(
                "SELECT name FROM system.columns WHERE table = 'calor_{table}' AND name != 'expires'"
            );
            let columns = server.sql(&columns).replace('\n', ", ");
            let day = server.sql(&format!("SELECT toYYYYMMDD(min(expires)) FROM db.calor_{table}"));
            server.sql(&format!(
                "INSERT INTO db.calor_{table} (expires, {columns}) SELECT today() - 2, {columns} FROM db.calor_{table}"
            ));
            server.sql(&format!("ALTER TABLE db.calor_{table} DROP PARTITION ID '{day}'"));
        }
        assert_one_line_failure(&sandbox.output(&format!("calor report {url}")), "the database is empty");
        sandbox.run(&format!("calor push b.calor --to {url}"));
        if server.sql("SELECT version()").split('.').next() != Some("18") {
            // A TTL takes effect with the next merge.
            server.sql("OPTIMIZE TABLE db.calor_samples FINAL");
        }
        assert_eq!(server.number("SELECT count() FROM db.calor_samples WHERE expires < today()"), 0);
        sandbox.assert_same(url, "b.calor");
    });
}

#[test]
fn a_damaged_file_is_no_evidence_after_a_push_either() {
    let sandbox = Sandbox::new();
    for (name, damaged) in [("a", false), ("damaged", true)] {
        let mut profile = made_up(name, NOON, "parse");
        profile.account = Account { damaged, ..Account::default() };
        sandbox.save(&format!("{name}.calor"), &profile);
    }
    on_both(|_, url| {
        sandbox.run(&format!("calor push a.calor --label release=1 --to {url}"));
        sandbox.run(&format!("calor push damaged.calor --label release=2 --to {url}"));
        let gate = |after| {
            format!("calor diff --fail-above 5 '{url}?label=release=1' '{url}?label=release={after}'")
        };
        sandbox.run(&gate(1));
        let refused = sandbox.output(&gate(2));
        let said = text(&refused.stderr);
        assert!(
            refused.status.code() == Some(2)
                && said.contains("release=2 is no evidence: its file is damaged"),
            "{said}"
        );
    });
}

#[test]
fn functions_of_one_name_stay_apart() {
    let sandbox = Sandbox::new();
    let mut profile = made_up("a", NOON, "parse");
    for function in std::mem::take(&mut profile.functions).values() {
        let mut function = function.clone();
        if ["walk", "parse"].contains(&&*function.name) {
            function.source = Some(FunctionSource { file: format!("{}.c", function.name).into(), line: 7 });
            function.name = "init".into();
        }
        profile.functions.intern(function);
    }
    sandbox.save("a.calor", &profile);
    on_both(|_, url| {
        sandbox.run(&format!("calor push a.calor --to {url}"));
        sandbox.assert_same(url, "a.calor");
        for detail in [Detail::Functions, Detail::Totals] {
            let fetched = fetch(&url.parse().unwrap(), &Access::from_environment().unwrap(), detail).unwrap();
            let mut sources = Vec::new();
            for function in fetched.profile.functions.values() {
                sources.extend(function.source.iter().map(|it| (&*function.name, &*it.file, it.line)));
            }
            sources.sort();
            assert_eq!(sources, [("init", "parse.c", 7), ("init", "walk.c", 7)]);
        }
    });
}
