use super::{js_sandbox, nodes, said, through};
use crate::sandbox::{Running, Sandbox, wait_until};

/// Each has a port of its own, so that nobody else's inspector is in the way.
fn start(sandbox: &Sandbox, node: &str, arguments: &str) -> Running {
    Running::when_ready(&mut sandbox.sh(&format!("{node} --inspect-port=0 {arguments} 2>node-said")))
}

fn descriptors(sandbox: &Sandbox, process: &Running, kind: &str) -> usize {
    // `ls` fails if a descriptor is closed while it lists them.
    let listing = sandbox.output(&format!("ls -l /proc/{}/fd/", process.pid())).stdout;
    assert!(!listing.is_empty());
    String::from_utf8_lossy(&listing).matches(kind).count()
}

#[test]
fn a_running_node_gets_names_and_is_left_as_it_was() {
    let sandbox = js_sandbox();
    for node in nodes() {
        let mut process = start(&sandbox, &node, "mixed.cjs 200000");
        for _ in 0..2 {
            let (_, told) =
                sandbox.run(&format!("calor record --node-inspector -d 1.5 -p {}", process.pid()));
            assert!(told.contains("opened on 127.0.0.1:") && told.contains("closed again"), "{node}: {told}");
            let stacks = sandbox.stacks();
            for turn in ["onMainThread", "inWorker"] {
                assert!(through(&stacks, &[turn, "addon::crunch"]) > 50, "{node}: {told}\n{stacks}");
            }
            assert!(
                (stacks.under("[anonymous code]") + stacks.under("[interpreted JS]")) * 20 < stacks.total(),
                "{node}\n{stacks}"
            );
            assert_eq!(descriptors(&sandbox, &process, "socket:"), 0);
            wait_until("the agents have stopped", || descriptors(&sandbox, &process, "calor-") == 0);
        }
        assert!(process.0.try_wait().unwrap().is_none(), "{}", said(&sandbox, "node-said"));
    }
}

#[test]
fn a_busy_loop_and_a_worker_that_starts_later_get_names_too() {
    let sandbox = js_sandbox();
    let script = "const { Worker } = require('worker_threads'); console.log('ready');
        function busy() { while (!require('fs').existsSync('go')) for (let i = 0; i < 1e7; i++); }
        busy();
        new Worker('function late() { for (let i = 0; i < 1e9; i++); } late()', { eval: true });";
    std::fs::write(sandbox.path("busy.cjs"), script).unwrap();
    for node in nodes() {
        sandbox.setup("rm -f go profile.calor");
        let mut process = start(&sandbox, &node, "busy.cjs");
        let mut calor = super::once_it_says(
            &sandbox,
            &format!("calor record --node-inspector -p {}", process.pid()),
            "said",
            "closed again",
        );
        sandbox.wait_for_samples();
        sandbox.setup("touch go");
        assert!(process.0.wait().unwrap().success() && calor.0.wait().unwrap().success());
        assert!(
            sandbox.stacks().under("busy") > 50 && sandbox.stacks().under("late") > 50,
            "{node}\n{}",
            sandbox.stacks()
        );
    }
}

#[test]
fn an_inspector_is_not_opened_beyond_loopback_or_in_what_is_not_node() {
    let sandbox = js_sandbox();
    let process = start(&sandbox, "node", "--inspect-port=0.0.0.0:0 mixed.cjs 200000");
    let (_, told) = sandbox.run(&format!("calor record --node-inspector -d 0.2 -p {}", process.pid()));
    assert!(told.contains("only on loopback") && said(&sandbox, "node-said").is_empty(), "{told}");

    sandbox.setup("cp /bin/sh node");
    let mut impostor = Running::when_ready(
        &mut sandbox.sh("./node -c 'trap \"exit 1\" USR1; echo ready; while :; do :; done'"),
    );
    assert!(
        !sandbox
            .run(&format!("calor record --node-inspector -d 0.2 -p {}", impostor.pid()))
            .1
            .contains("Node")
    );
    assert!(impostor.0.try_wait().unwrap().is_none());
}
