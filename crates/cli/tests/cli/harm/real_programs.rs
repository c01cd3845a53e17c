//! Real programs give the same output, status and files under each mode and engine as they do alone.

use super::write;
use crate::sandbox::{Sandbox, text, wait_until};

/// The profiles go beside the working folder, whose files are compared.
const MODES: [&str; 9] = [
    "calor record -o ../p --",
    "calor record -o ../p --engine ptrace --",
    "calor record -o ../p --offcpu --",
    "calor record -o ../p --delay-unwind --",
    "calor record -o ../p --heap --",
    "calor record -o ../folder --every 0.2 --",
    "calor record -o ../folder --every 0.2 --engine ptrace --",
    "calor hotspot -o ../hot --",
    "calor stat -o ../counts --",
];

/// What the command printed on both streams, its status, and the checksum of each file that it made. `mode` runs
/// `script`, which keeps the command's streams apart from Calor's.
fn observe(sandbox: &Sandbox, mode: &str) -> String {
    sandbox.run("rm -rf work ended printed && mkdir work");
    let output = sandbox.output(&format!("cd work && {mode} sh ../script"));
    let status = output.status.code();
    format!("{status:?}\n{}", results(sandbox))
}

fn results(sandbox: &Sandbox) -> String {
    sandbox.run("sh -c 'cat printed; find work -type f | sort | xargs -r cksum'").0
}

/// The same in the background, where the status is known only to the script.
fn observe_in_background(sandbox: &Sandbox, engine: &str) -> String {
    let name =
        format!("--name harm-{}", sandbox.path("").file_name().unwrap().to_string_lossy().replace('.', ""));
    sandbox.run("rm -rf work ended printed && mkdir work");
    let command =
        "sh -c 'until [ -e ../go ]; do sleep 0.02; done; sh ../script; echo $? >../ended; sleep 60'";
    sandbox.run(&format!(
        "cd work && calor record --control prepare {name} --engine {engine} -o ../p {command}"
    ));
    sandbox.run(&format!("calor record --control start {name} && touch go"));
    let status =
        || text(&std::fs::read(sandbox.path("ended")).unwrap_or_default()).trim().parse::<i32>().ok();
    wait_until("the command has ended", || status().is_some());
    sandbox.run(&format!("calor record --control stop {name} && rm go"));
    format!("{:?}\n{}", status(), results(sandbox))
}

/// `expected` is a part of what the command gives alone, to show that it did its work.
#[track_caller]
fn assert_unchanged(sandbox: &Sandbox, command: &str, expected: &str) {
    write(sandbox, "script", &format!("exec >../printed 2>&1\n{command}\n"));
    let alone = observe(sandbox, "");
    assert!(alone.contains(expected), "{alone}");
    for mode in MODES {
        assert_eq!(observe(sandbox, mode), alone, "{mode}");
    }
    for engine in ["auto", "ptrace"] {
        assert_eq!(observe_in_background(sandbox, engine), alone, "--control, --engine {engine}");
    }
}

#[test]
fn dd() {
    let command = "dd if=/dev/urandom of=x bs=1M count=20 status=noxfer; wc -c <x; rm x
        exec dd if=/dev/zero of=zeros bs=4M count=4 status=noxfer";
    assert_unchanged(&Sandbox::new(), command, "20+0 records out\n20971520\n");
}

#[test]
fn tar_through_a_pipe() {
    let sandbox = Sandbox::new();
    sandbox.setup("mkdir tree && for n in 1 2 3 4 5 6; do seq $n 300000 >tree/$n; done");
    assert_unchanged(
        &sandbox,
        "tar -C .. -b 2048 -cf - tree | gzip -1 | gzip -d | tar -xf -",
        " work/tree/6",
    );
}

#[test]
fn python_with_subprocesses() {
    let sandbox = Sandbox::new();
    let program = "import hashlib, os, signal, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
data = bytes(range(256)) * 20000
print(hashlib.sha1(subprocess.run(['cat'], input=data, capture_output=True).stdout).hexdigest())
print(subprocess.run('kill -TERM $$', shell=True).returncode)
with ProcessPoolExecutor(2) as pool:
    print(list(pool.map(sum, [range(n * 500000) for n in range(4)])))
print(os.write(os.open('out', os.O_WRONLY | os.O_CREAT), data), sorted(os.listdir('/proc/self/fd')))
try:
    os.wait()
except ChildProcessError:
    print('no children', signal.pthread_sigmask(signal.SIG_BLOCK, []))
sys.exit(3)";
    write(&sandbox, "program.py", program);
    assert_unchanged(&sandbox, "exec python3 ../program.py", "no children");
}

#[test]
fn node() {
    let sandbox = Sandbox::new();
    let program = "const { Worker } = require('worker_threads');
        Promise.resolve().then(() => console.log('promise'));
        process.nextTick(() => console.log('tick', require.main === module, Object.keys(require.cache).length));
        require('fs').writeFileSync('out', require('zlib').gzipSync(Buffer.alloc(5e6, 'abc')));
        console.log(require('child_process').execFileSync(process.execPath, ['-p', 'process.execArgv']) + '');
        new Worker('let sum = 0; for (let i = 0; i < 3e7; i++) sum += i; process.exit(sum % 7)', { eval: true })
            .on('exit', (status) => { console.log('worker', status); process.exitCode = 4; });";
    write(&sandbox, "program.any", program);
    assert_unchanged(&sandbox, "exec node ../program.any", "tick true 1\npromise\nworker");
}

#[test]
fn a_shell_with_job_control() {
    let sandbox = Sandbox::new();
    let program = "set -m
        state() { until jobs -l | grep -q \"$1\"; do sleep 0.02; done; echo $1; }
        sh -c 'kill -STOP $$; until [ -e continued ]; do :; done; exit 5' &
        state Stopped
        bg >/dev/null
        state Running
        touch continued; wait %1; echo $?
        sleep 60 &
        kill -TSTP %%; state Stopped
        kill -KILL %%; while kill -0 $!; do sleep 0.02; done
        yes | head -1; echo ${PIPESTATUS[@]}";
    write(&sandbox, "program.sh", program);
    // What bash says of its jobs has their ids, and comes at no fixed moment.
    assert_unchanged(
        &sandbox,
        "exec bash ../program.sh 2>/dev/null",
        "Stopped\nRunning\n5\nStopped\ny\n141 0\n",
    );
}

#[test]
fn a_sanitizer_build() {
    let sandbox = Sandbox::new();
    sandbox.cc("overflow.c", "overflow", "-fsanitize=address,undefined");
    assert_unchanged(&sandbox, "exec ../overflow 5", "Some(0)\n1\n");
}
