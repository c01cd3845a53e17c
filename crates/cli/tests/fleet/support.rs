//! Servers to test against, made-up profiles, and the comparison of a server with files.

use crate::sandbox::{Sandbox, skipped_unless};
use crate::server::{self, Server, free_port};
use calor_profile::{
    Category, Event, Frame, Function, LoadSegment, Location, Module, ModuleKind, Profile, Run, Sample,
    StackEnd, StackNode, Thread, Unit, Unsampled,
};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

const CHDB_PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/chdb/bin/python");
const CHDB_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fleet/chdb_server.py");

/// 2026-03-01T12:00Z
pub const NOON: u64 = 1_772_366_400;
pub const SECOND: u64 = 1_000_000_000;

pub fn lacks_clickhouse() -> bool {
    skipped_unless(server::binary().is_some(), "clickhouse-server, which scripts/test unpacks")
}

/// Debian's ClickHouse.
pub fn old() -> Option<Server> {
    (!lacks_clickhouse()).then(|| Server::with(free_port(), ""))
}

/// A current one.
pub fn current() -> Option<Server> {
    let is_there = Path::new(CHDB_PYTHON).exists();
    (!skipped_unless(is_there, "chdb, which scripts/test installs")).then(|| {
        let (mut command, port) = (Command::new(CHDB_PYTHON), free_port());
        command.args([CHDB_SERVER, &port.to_string()]);
        Server::of(command, port, tempfile::tempdir().unwrap())
    })
}

/// Runs a test on each of them, with the URL of the database `db`.
pub fn on_both(test: impl Fn(&Server, &str)) {
    for server in [old, current].into_iter().filter_map(|start| start()) {
        println!("ClickHouse {}", server.sql("SELECT version()"));
        test(&server, &format!("clickhouse://{}/db", server.host()));
    }
}

/// A recording of 150 s on `host`, whose samples weigh 1, 20 and 300 ms in its three minutes. Its first two
/// minutes have the function `name`.
pub fn made_up(host: &str, started_at: u64, name: &str) -> Profile {
    let run = Run {
        command: vec!["./shop".into(), "--port 80".into()],
        host: host.into(),
        kernel: "6.1.0".into(),
        arch: "x86_64".into(),
        engine: "perf".into(),
        frequency: 99,
        kernel_frames: true,
        started_at,
        start_ns: (started_at - NOON + 5) * SECOND,
        duration_ns: 155 * SECOND,
        finished: true,
        ..Run::default()
    };
    let mut profile = Profile { run, ..Profile::default() };
    let account = &mut profile.account;
    (account.lost_samples, account.lost_records, account.throttled_samples) = (2, 3, 5);
    (account.cpu_time_ns, account.notes) = (Some(SECOND), vec![calor_profile::Note::worded("A note.")]);
    let segments = vec![LoadSegment { offset: 0x1000, size: 0x1000, address: 0x401000 }];
    let shop =
        Module { kind: ModuleKind::Program, path: "/opt/shop".into(), build_id: "c0ffee".into(), segments };
    let mut frame = |module: &Module, offset: u64, names: &[&str], tag| {
        let module = profile.modules.intern(module.clone());
        let location = |name: &&str| Location {
            function: profile.functions.intern(Function::new(module, *name, !name.contains('+'))),
            file: (offset >> 32 == 0).then(|| profile.files.intern(format!("src/{name}.c").into())),
            line: offset as u32 % 256,
        };
        let locations = names.iter().map(location).collect();
        profile.frames.intern(Frame { module, offset, locations, tag })
    };
    let (main, walk) = (frame(&shop, 0x1010, &["main"], None), frame(&shop, 0x1020, &["walk"], None));
    let [here, there] = [0x1030, 0x1040].map(|offset| frame(&shop, offset, &[name, "inlined"], None));
    let collect = frame(&shop, 0x1050, &["shop+0x1050"], Some(Category::Gc));
    // Each host has its kernel at another address.
    let copy =
        frame(&Module::bare(ModuleKind::Kernel, "[kernel]"), (host.len() as u64 + 1) << 40, &["copy"], None);

    let events = [("cpu-clock", Unit::Nanoseconds), ("page-faults", Unit::Count), ("unused", Unit::Bytes)];
    let [clock, faults, _] = events.map(|(name, unit)| profile.events.intern(Event::new(name, unit)));
    let threads = [(10, "shop"), (11, "pool"), (12, "pool")].map(|(tid, name)| {
        profile.threads.intern(Thread { pid: 10, tid, name: name.into(), process: "shop".into() })
    });
    let deep = [vec![main], vec![walk; 70], vec![collect]].concat();
    for (second, event, thread, weight, frames, end) in [
        (0, clock, 0, 400_000, vec![main, here], StackEnd::Root),
        (59, clock, 0, 600_000, vec![main, there], StackEnd::Root),
        (60, clock, 1, 12_000_000, vec![main, here], StackEnd::Root),
        (61, clock, 2, 8_000_000, vec![main, here], StackEnd::Root),
        (62, faults, 1, 7, vec![main], StackEnd::Root),
        (120, clock, 1, 100_000_000, deep, StackEnd::Root),
        (154, clock, 0, 150_000_000, vec![collect, copy], StackEnd::BadAddress),
    ] {
        let callee = |caller, frame| Some(profile.stacks.intern(StackNode { caller, frame }));
        let stack = frames.into_iter().fold(None, callee).unwrap();
        let (time, thread) = (profile.run.start_ns + second * SECOND, threads[thread]);
        let joined = (second == 120).into();
        profile.samples.push(Sample {
            time,
            weight,
            event,
            thread,
            stack,
            cpu: 0,
            count: 1,
            joined,
            fields: None,
            end,
        });
    }
    let stack = profile.unsampled_stack(Unsampled::System, "shop");
    profile.samples.push(Sample {
        stack,
        count: 0,
        weight: 50_000_000,
        end: StackEnd::Root,
        ..profile.samples[6]
    });
    profile.branches.push(Sample { weight: 1, end: StackEnd::LeafOnly, ..profile.samples[0] });
    profile
}

impl Sandbox {
    pub fn save(&self, name: &str, profile: &Profile) {
        let mut writer = calor_store::Writer::new(Vec::new()).unwrap();
        writer.append(profile).unwrap();
        std::fs::write(self.path(name), writer.into_inner()).unwrap();
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line).0).unwrap()
    }

    /// The weight of the first event.
    pub fn weight(&self, input: &str) -> u64 {
        self.json(&format!("calor info --json {input}"))["events"][0]["weight"].as_u64().unwrap()
    }

    /// Asserts that a server gives what some files give together.
    #[track_caller]
    pub fn assert_same(&self, url: &str, files: &str) {
        for command in [
            "export --format folded",
            "export --format folded --weight samples --focus .",
            "report --csv --limit-percent 0 --sort comm,dso,func",
            "report --csv --limit-percent 0 --sort srcline",
            "report --csv --limit-percent 0 --sort category",
        ] {
            let [got, wanted] = [url, files].map(|input| {
                let mut lines: Vec<_> =
                    self.run(&format!("calor {command} {input}")).0.lines().map(String::from).collect();
                lines.sort();
                lines
            });
            assert_eq!(got, wanted, "{command}");
        }
        let [got, wanted] = [url, files].map(|input| self.json(&format!("calor info --json {input}")));
        let keys = "events command host kernel arch engine frequency kernel_frames finished cpu_time_ns lost_samples \
                    lost_records throttled_samples complete_stacks joined_stacks cut_stacks cpu_time_covered";
        for key in keys.split(' ') {
            assert_eq!(got.get(key).unwrap(), &wanted[key], "{key}");
        }
        assert!(!got["notes"].to_string().contains("The server has"), "{}", got["notes"]);
    }
}
