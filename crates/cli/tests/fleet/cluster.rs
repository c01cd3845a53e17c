//! Recorders that push while their servers come and go.

use crate::recording::files;
use crate::sandbox::{Running, Sandbox, assert_one_line_failure, wait_until};
use crate::server::Server;
use crate::support;
use nix::sys::signal::Signal;

#[test]
fn two_shards_give_exactly_what_three_recorders_wrote_although_one_is_killed_midway() {
    if support::lacks_clickhouse() {
        return;
    }
    let (sandbox, mut shards) = (Sandbox::with("split"), Server::pair());
    let hosts = shards.each_ref().map(Server::host);
    let program = Running(sandbox.sh("./split 600000").spawn().unwrap());
    let folders = ["a", "b", "c"];
    let recorders = [0, 1, 0].into_iter().zip(folders).map(|(first, name)| {
        let url = format!("clickhouse://{},{}/db?cluster=pair", hosts[first], hosts[1 - first]);
        let line = format!(
            "calor record -p {} --every 0.5 -o {name} --push '{url}' --label host={name}",
            program.pid()
        );
        Running(sandbox.sh(&format!("{line} 2>{name}.log")).spawn().unwrap())
    });
    let recorders: Vec<_> = recorders.collect();
    let log = |name: &str| std::fs::read_to_string(sandbox.path(&format!("{name}.log"))).unwrap_or_default();
    let waiting = |name: &str| files(&sandbox, name, ".unsent").len();
    let closed = |name: &str| files(&sandbox, name, ".calor").len();
    wait_until("each has pushed", || folders.iter().all(|name| closed(name) > waiting(name) + 2));

    shards[1].kill();
    wait_until("profiles wait", || {
        folders.iter().all(|name| waiting(name) > 3 && log(name).contains("cannot push"))
    });
    // Half of the figures would be worse than none.
    assert_one_line_failure(&sandbox.output(&format!("calor report clickhouse://{}/db", hosts[0])), "says");
    let before = folders.map(closed);
    shards[1].start();
    let has_caught_up = |(name, before): (&&str, usize)| closed(name) > waiting(name) + before;
    wait_until("they have caught up", || folders.iter().zip(before).all(has_caught_up));
    // Reading goes on beside pushing.
    let notes = sandbox.json(&format!("calor info --json clickhouse://{}/db", hosts[1]))["notes"].to_string();
    assert!(notes.contains("3 hosts") && !notes.contains("The server has"), "{notes}");
    for recorder in &recorders {
        recorder.signal(Signal::SIGTERM);
    }
    for mut recorder in recorders {
        assert!(recorder.0.wait().unwrap().success());
    }
    drop(program);

    assert_eq!(folders.map(waiting), [0; 3], "{:?}", folders.map(log));
    assert!(
        sandbox.run(&format!("calor push a/* b/* --to clickhouse://{}/db", hosts[0])).1.contains("already")
    );
    for (host, shard) in hosts.iter().zip(&shards) {
        sandbox.assert_same(&format!("clickhouse://{host}/db"), "a/* b/* c/*");
        assert!(shard.number("SELECT count() FROM db.calor_samples_local") > 0);
    }
    sandbox.assert_same(&format!("clickhouse://{}/db --label host=b", hosts[0]), "b/*");
}

#[test]
fn names_that_come_after_a_push_reach_the_server_and_count_once() {
    let (sandbox, Some(server)) = (Sandbox::new(), support::old()) else { return };
    if sandbox.lacks_perf_events() {
        return;
    }
    let url = format!("clickhouse://{}/db", server.host());
    sandbox.cc("late_map.c", "late", "-O1");
    sandbox.run(&format!("calor record --every 0.4 --push {url} --label release=1 ./late"));
    sandbox.setup("rm \"$(cat map)\"");
    assert!(sandbox.folded("--weight samples profiles/*").share_under("generated") > 0.9);
    assert!(server.number("SELECT count() - uniqExact(id) FROM db.calor_profiles") > 0);
    sandbox.assert_same(&format!("{url} --label release=1"), "profiles/*");
}

#[test]
fn profiles_that_wait_outlive_their_recorder_and_keep_their_labels() {
    let (sandbox, Some(mut server)) = (Sandbox::with("split"), support::old()) else { return };
    let url = format!("clickhouse://{}/db", server.host());
    let record = |options: &str| {
        sandbox.run(&format!("calor record --every 0.2 --push {url} {options} ./split 500")).1
    };
    server.kill();
    let said = record("--label release=1");
    assert!(said.matches("cannot push").count() == 1 && said.contains("not sent"), "{said}");
    sandbox.run("cp -r profiles first");
    record("--label release=0 -o by-hand");
    assert!(record("-o small --folder-limit 5K").contains("is deleted, and was never sent"));
    sandbox.setup("echo damaged >profiles/20200101T000000.000Z.calor; echo [] >profiles/.20200101T000000.000Z.calor.unsent");

    server.start();
    let said = record("--label release=2");
    assert!(
        said.matches("cannot read").count() == 1 && said.contains("1 profile in profiles not sent"),
        "{said}"
    );
    sandbox.setup("rm profiles/20200101T*");
    sandbox.assert_same(&format!("{url} --label release=1"), "first/*");
    sandbox.assert_same(&url, "profiles/*");
    sandbox.run(&format!("calor push by-hand/* --to {url}"));
    sandbox.assert_same(&format!("{url} --label release=0"), "by-hand/*");
}
