//! Recorders that push while their servers come and go.

use crate::kit;
use crate::lab::{Lab, Running, assert_one_line_failure, wait_until};
use crate::recording::files;
use crate::server::Server;
use nix::sys::signal::Signal;

#[test]
fn two_shards_give_exactly_what_three_recorders_wrote_although_one_is_killed_midway() {
    if kit::lacks_clickhouse() {
        return;
    }
    let (lab, mut shards) = (Lab::with("split"), Server::pair());
    let hosts = shards.each_ref().map(Server::host);
    let program = Running(lab.sh("./split 600000").spawn().unwrap());
    let folders = ["a", "b", "c"];
    let recorders = [0, 1, 0].into_iter().zip(folders).map(|(first, name)| {
        let url = format!("clickhouse://{},{}/db?cluster=pair", hosts[first], hosts[1 - first]);
        let line = format!(
            "calor record -p {} --every 0.5 -o {name} --push '{url}' --label host={name}",
            program.pid()
        );
        Running(lab.sh(&format!("{line} 2>{name}.log")).spawn().unwrap())
    });
    let recorders: Vec<_> = recorders.collect();
    let log = |name: &str| std::fs::read_to_string(lab.path(&format!("{name}.log"))).unwrap_or_default();
    let waiting = |name: &str| files(&lab, name, ".unsent").len();
    let closed = |name: &str| files(&lab, name, ".calor").len();
    wait_until("each has pushed", || folders.iter().all(|name| closed(name) > waiting(name) + 2));

    shards[1].kill();
    wait_until("profiles wait", || {
        folders.iter().all(|name| waiting(name) > 3 && log(name).contains("cannot push"))
    });
    // Half of the figures would be worse than none.
    assert_one_line_failure(&lab.output(&format!("calor report clickhouse://{}/db", hosts[0])), "says");
    let before = folders.map(closed);
    shards[1].start();
    let has_caught_up = |(name, before): (&&str, usize)| closed(name) > waiting(name) + before;
    wait_until("they have caught up", || folders.iter().zip(before).all(has_caught_up));
    // Reading goes on beside pushing.
    let notes = lab.json(&format!("calor info --json clickhouse://{}/db", hosts[1]))["notes"].to_string();
    assert!(notes.contains("3 hosts") && !notes.contains("The server has"), "{notes}");
    recorders.iter().for_each(|recorder| recorder.signal(Signal::SIGTERM));
    recorders.into_iter().for_each(|mut recorder| assert!(recorder.0.wait().unwrap().success()));
    drop(program);

    assert_eq!(folders.map(waiting), [0; 3], "{:?}", folders.map(log));
    assert!(lab.run(&format!("calor push a/* b/* --to clickhouse://{}/db", hosts[0])).1.contains("already"));
    for (host, shard) in hosts.iter().zip(&shards) {
        lab.assert_same(&format!("clickhouse://{host}/db"), "a/* b/* c/*");
        assert!(shard.number("SELECT count() FROM db.calor_samples_local") > 0);
    }
    lab.assert_same(&format!("clickhouse://{}/db --label host=b", hosts[0]), "b/*");
}

#[test]
fn profiles_that_wait_outlive_their_recorder_and_keep_their_labels() {
    let (lab, Some(mut server)) = (Lab::with("split"), kit::old()) else { return };
    let url = format!("clickhouse://{}/db", server.host());
    let record =
        |options: &str| lab.run(&format!("calor record --every 0.2 --push {url} {options} ./split 500")).1;
    server.kill();
    let said = record("--label release=1");
    assert!(said.matches("cannot push").count() == 1 && said.contains("not sent"), "{said}");
    lab.run("cp -r profiles first");
    record("--label release=0 -o by-hand");
    assert!(record("-o small --folder-limit 5K").contains("is deleted, and was never sent"));
    lab.setup("echo damaged >profiles/20200101T000000.000Z.calor; echo [] >profiles/.20200101T000000.000Z.calor.unsent");

    server.start();
    let said = record("--label release=2");
    assert!(
        said.matches("cannot read").count() == 1 && said.contains("1 profile in profiles not sent"),
        "{said}"
    );
    lab.setup("rm profiles/20200101T*");
    lab.assert_same(&format!("{url} --label release=1"), "first/*");
    lab.assert_same(&url, "profiles/*");
    lab.run(&format!("calor push by-hand/* --to {url}"));
    lab.assert_same(&format!("{url} --label release=0"), "by-hand/*");
}
