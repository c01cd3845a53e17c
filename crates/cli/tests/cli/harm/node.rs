use super::{read, write};
use crate::javascript::nodes;
use crate::sandbox::{Running, Sandbox, skipped_unless, text, wait_until};

const BUSY: &str =
    "function busy() { let sum = 0; for (let i = 0; i < 3e8; i++) sum ^= i; return sum; } busy();";

fn sockets(process: &Running) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().flatten();
    descriptors
        .filter(|it| it.path().read_link().is_ok_and(|to| to.to_string_lossy().starts_with("socket:")))
        .count()
}

#[test]
fn no_process_finds_anything_of_calors_in_its_environment() {
    let sandbox = Sandbox::new();
    write(
        &sandbox,
        "show.js",
        "console.log(process.env, process.execArgv); console.log(require('child_process').execSync('env') + '')",
    );
    for node in nodes() {
        let script = format!("export -p; tr -s '\\0' '\\n' </proc/$$/environ; bash -c env; {node} show.js");
        write(&sandbox, "script", &script);
        for caller in ["env", "env LD_PRELOAD=libm.so.6 NODE_OPTIONS=--no-warnings"] {
            let alone = sandbox.run(&format!("{caller} sh script")).0;
            for flags in ["", "--node-agent-everywhere"] {
                assert_eq!(sandbox.run(&format!("{caller} calor record {flags} sh script")).0, alone);
            }
        }
    }
}

#[test]
fn node_starts_under_its_permission_model_and_with_options_from_a_file() {
    let sandbox = Sandbox::new();
    write(&sandbox, "app.js", "console.log(process.title)");
    write(&sandbox, "options.env", "NODE_OPTIONS=--title=mine");
    for node in nodes() {
        let flag = if sandbox.run(&format!("{node} --help")).0.contains(" --permission") {
            ""
        } else {
            "experimental-"
        };
        let permission = format!("--{flag}permission --allow-fs-read={}", sandbox.path("app.js").display());
        for command in [
            format!("{node} {permission} app.js"),
            format!("sh -c '{node} {permission} app.js; true'"),
            format!("env NODE_OPTIONS='{permission}' {node} app.js"),
            format!("{node} --env-file=options.env app.js"),
        ] {
            assert_eq!(
                sandbox.run(&format!("calor record -- {command}")).0,
                sandbox.run(&command).0,
                "{command}"
            );
        }
    }
}

#[test]
fn node_starts_in_a_sandbox_with_its_own_temporary_folder() {
    let sandbox = Sandbox::new();
    if skipped_unless(sandbox.as_anyone("unshare -rm true").status().unwrap().success(), "a mount namespace")
    {
        return;
    }
    sandbox.setup("mkdir tmp");
    for flags in ["", "--node-agent-everywhere"] {
        let confined = "unshare -rm sh -c 'mount -t tmpfs none tmp; node -p 6*7 2>&1'";
        let output = sandbox
            .as_anyone(&format!("env TMPDIR=tmp calor record {flags} -- sh -c \"{confined}\""))
            .output();
        assert_eq!(text(&output.unwrap().stdout), "42\n");
    }
}

#[test]
fn a_daemon_starts_node_and_workers_after_the_recording() {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir -m 777 tmp");
    let daemon = "const fs = require('fs');
        fs.writeFileSync('up', '');
        const timer = setInterval(() => {
            if (!fs.existsSync('go')) return;
            clearInterval(timer);
            console.log(require('child_process').execSync('node -p 1+1 2>&1') + '');
            new (require('worker_threads').Worker)('console.log(\"worker\")', { eval: true });
        }, 20);";
    write(&sandbox, "daemon.js", daemon);
    write(
        &sandbox,
        "start",
        "(node daemon.js; node -p 3; echo end) >said 2>&1 & until [ -e up ]; do sleep 0.05; done",
    );
    sandbox.run("env TMPDIR=tmp calor record sh start");
    sandbox.run("env TMPDIR=tmp calor record sh -c :");
    sandbox.setup("touch go");
    wait_until("the daemon has ended", || text(&read(&sandbox, "said")).contains("end"));
    assert_eq!(text(&read(&sandbox, "said")), "2\n\nworker\n3\nend\n");
    wait_until("a later recording has removed the folder", || {
        sandbox.run("env TMPDIR=tmp calor record sh -c :");
        sandbox.path("tmp").read_dir().unwrap().count() == 0
    });
}

#[test]
fn the_agent_gets_behind_launchers_and_on_request_behind_anything() {
    let sandbox = Sandbox::new();
    let script = format!("{BUSY} console.log(require('fs').readFileSync('/proc/self/maps', 'utf8'));");
    write(&sandbox, "busy.js", &script);
    write(&sandbox, "tool", &format!("#!/usr/bin/env node\n{script}"));
    write(&sandbox, "Makefile", "all:\n\ttimeout 100 ./tool\n");
    write(
        &sandbox,
        "pool.js",
        "new (require('worker_threads').Worker)('./busy.js', { execArgv: [], env: {} })",
    );
    for (arguments, has_agent) in [
        ("bash -c 'true; make'", true),
        ("node pool.js", true),
        ("node --preserve-symlinks busy.js", true),
        ("perl -e 'exec qw(node busy.js)'", false),
        ("--node-agent-everywhere perl -e 'exec qw(node busy.js)'", true),
    ] {
        let maps = sandbox.run(&format!("calor record {arguments}")).0;
        assert_eq!(maps.contains("/agent.node"), has_agent, "{arguments}");
        assert!(sandbox.stacks().under("busy") > 0, "{arguments}\n{}", sandbox.stacks());
    }
}

#[test]
fn a_plain_attach_sends_no_signal_and_opens_no_port() {
    let sandbox = Sandbox::new();
    for handler in ["process.on('SIGUSR1', () => process.exit(3));", ""] {
        write(
            &sandbox,
            "service.js",
            &format!("{handler} console.log('ready'); setInterval(() => {{}}, 10)"),
        );
        let mut process = Running::when_ready(&mut sandbox.sh("node --inspect-port=0 service.js 2>said"));
        let told = sandbox.run(&format!("calor record -d 0.5 -p {}", process.pid())).1;
        sandbox.run(&format!("calor hotspot -d 0.2 -p {}", process.pid()));
        assert!(!told.contains("no names"), "{told}");
        assert_eq!(
            (process.0.try_wait().unwrap(), sockets(&process), read(&sandbox, "said")),
            (None, 0, Vec::new())
        );
    }
}

#[test]
fn an_inspector_that_opens_after_calor_has_gone_is_closed() {
    let sandbox = Sandbox::new();
    let script = "console.log('ready');
        require('child_process').execSync('until [ -e go ]; do sleep 0.05; done', { stdio: 'ignore' });
        setInterval(() => {}, 10);";
    write(&sandbox, "blocked.js", script);
    let process = Running::when_ready(&mut sandbox.sh("node --inspect-port=0 blocked.js 2>said"));
    let told = sandbox.run(&format!("calor record --node-inspector -d 0.1 -p {}", process.pid())).1;
    assert!(told.contains("has not answered"), "{told}");
    sandbox.setup("touch go");
    wait_until("the inspector has opened", || text(&read(&sandbox, "said")).contains("Debugger listening"));
    wait_until("the inspector is closed", || sockets(&process) == 0);
}

#[test]
fn workers_start_after_the_program_has_emptied_its_temporary_folder() {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir -m 777 tmp");
    write(&sandbox, "worker.js", "console.log('worker')");
    let script = "const { Worker } = require('worker_threads');
        new Worker('./worker.js').on('exit', () => {
            require('child_process').execSync('rm -r tmp/calor-*');
            new Worker('./worker.js');
            new Worker('new (require(\"worker_threads\").Worker)(\"./worker.js\")', { eval: true });
        });";
    write(&sandbox, "cleaner.js", script);
    for node in nodes() {
        for options in ["", "--preserve-symlinks"] {
            let said = sandbox.run(&format!("env TMPDIR=tmp calor record {node} {options} cleaner.js")).0;
            assert_eq!(said, "worker\n".repeat(3), "{node} {options}");
        }
    }
}

#[test]
fn nodes_test_runner_gives_its_children_no_option_of_calors_and_they_have_names() {
    let sandbox = Sandbox::new();
    let save_options = "require('fs').writeFileSync('options', process.execArgv.toSorted().join(' '));";
    write(&sandbox, "busy.test.js", &format!("{save_options} {BUSY}"));
    for node in nodes() {
        sandbox.run(&format!("{node} --test busy.test.js"));
        let alone = text(&read(&sandbox, "options"));
        let stacks = sandbox.record(&format!("{node} --test busy.test.js"));
        assert_eq!(text(&read(&sandbox, "options")), alone);
        assert!(stacks.under("busy") > 0, "{node}\n{stacks}");
    }
}

/// The hook deletes the folder after Node has resolved the agent's script, and before it reads it.
#[test]
fn a_worker_starts_although_the_temporary_folder_is_deleted_meanwhile() {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir -m 777 tmp");
    sandbox.cc("js/delete_on_readlink.c", "hook.so", "-shared -fPIC");
    write(&sandbox, "worker.js", "console.log('worker')");
    write(&sandbox, "app.js", "new (require('worker_threads').Worker)('./worker.js')");
    for node in nodes() {
        let line = format!("env TMPDIR=tmp LD_PRELOAD=./hook.so calor record {node} app.js");
        assert_eq!(sandbox.run(&line).0, "deleted\nworker\n", "{node}");
    }
}

#[test]
fn a_program_that_resolves_its_descriptors_still_reads_nothing_from_dev_null() {
    let sandbox = Sandbox::new();
    let script = "const fs = require('fs');
        for (const name of fs.readdirSync('/proc/self/fd')) {
            try { fs.readlinkSync(`/proc/self/fd/${name}`); } catch {}
            process.stdout.write(fs.readFileSync('/dev/null'));
        }";
    write(&sandbox, "app.js", script);
    for node in nodes() {
        assert_eq!(sandbox.run(&format!("calor record {node} app.js")).0, "", "{node}");
    }
}
