use super::{wait_for_end, wait_for_file};
use crate::sandbox::{Running, Sandbox, assert_one_line_failure, skipped_unless, text, wait_until};
use nix::sys::signal::Signal;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

const SSHD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/openssh/usr/sbin/sshd");

/// An sshd of the sandbox's user, whose home is `far`. Only the user's ssh configuration knows the host `box`.
struct Server {
    sandbox: Sandbox,
    port: u16,
    _sshd: Running,
}

impl Server {
    fn start() -> Option<Self> {
        if skipped_unless(std::path::Path::new(SSHD).exists(), "the sshd that scripts/test unpacks") {
            return None;
        }
        let (sandbox, port) =
            (Sandbox::with("split"), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
        sandbox.setup(&format!("cp {SSHD} sshd"));
        std::fs::write(sandbox.path("setup.sh"), include_str!("sshd.sh")).unwrap();
        sandbox.run(&format!("sh setup.sh {port}"));
        let _sshd = Running(sandbox.sh("sh serve.sh").spawn().unwrap());
        wait_until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Some(Self { sandbox, port, _sshd })
    }

    fn assert_tidy(&self) {
        assert_eq!(self.sandbox.run("ls far/tmp").0, "");
    }

    /// A recording in a process group of its own, as at a terminal, and the far command's id.
    fn start_recording(&self, flags: &str) -> (Running, String) {
        let line =
            format!("calor record --remote ssh://box {flags} -- sh -c 'echo $$ >pid; exec ./split 100000'");
        let near = Running(
            self.sandbox
                .sh(&line)
                .process_group(0)
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let pid = wait_for_file(&self.sandbox, "far/pid");
        wait_until("there are samples", || {
            self.sandbox
                .output("sh -c 'calor report far/tmp/*/profile.calor | grep -q sixty'")
                .status
                .success()
        });
        (near, pid)
    }
}

fn last_words(near: &mut Running) -> String {
    let mut said = String::new();
    near.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    said
}

#[test]
fn stripped_programs_over_there_get_their_names_from_builds_here() {
    let Some(server) = Server::start() else { return };
    let sandbox = &server.sandbox;
    sandbox.setup("mkdir -p build/deep stale");
    sandbox.cc("split.c", "build/deep/renamed", "-g");
    sandbox.cc("split.c", "stale/split", "-g -O1");
    sandbox.run("strip -o far/split build/deep/renamed");
    let said = sandbox.run("calor record --remote ssh://box --html page.html -- ./split 700").1;
    assert!(said.contains("into profile.calor") && said.matches("recorded").count() == 1, "{said}");
    assert!(
        sandbox.path("page.html").exists()
            && sandbox.stacks().total() > 100
            && sandbox.stacks().under("sixty") == 0
    );
    server.assert_tidy();

    let listed = sandbox.run("calor symbols -l stale build --remote ssh://box").0;
    assert!(
        listed.contains("/far/split: from build/deep/renamed\n")
            && listed.contains("libc.so.6: from the other machine\n"),
        "{listed}"
    );
    sandbox.setup("rm -r build far/split");
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
    assert!(sandbox.run("calor annotate sixty").0.contains("split.c"));
}

#[test]
fn lib_names_the_profile_as_it_arrives() {
    let Some(server) = Server::start() else { return };
    server.sandbox.run("mkdir build && mv split build && strip far/split");
    server
        .sandbox
        .record("--remote ssh://box -lib build ./split 700")
        .assert_exact("main;round_of_work;sixty");
}

#[test]
fn a_file_that_was_rebuilt_over_there_is_not_taken_and_a_debug_file_serves_alone() {
    let Some(server) = Server::start() else { return };
    let sandbox = &server.sandbox;
    sandbox.run("mkdir debug && objcopy --only-keep-debug split debug/x && strip far/split");
    sandbox.run("calor record --remote ssh://box ./split 700");
    sandbox.run("cp /bin/true far/split");
    assert!(
        sandbox
            .run("calor symbols --remote ssh://box")
            .0
            .contains("/far/split: missing: the file there is another build")
    );
    assert_eq!(sandbox.run("find binary_cache -name split").0, "");
    assert!(sandbox.run("calor symbols -l debug").0.contains("/far/split: no code; debug file from debug/x"));
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
}

#[test]
fn calor_is_uploaded_once_where_it_is_not_installed() {
    let Some(server) = Server::start() else { return };
    let sandbox = &server.sandbox;
    sandbox.run("rm far/.local/bin/calor");
    let line = format!("calor list sw --remote ssh://tester@127.0.0.1:{}", server.port);
    assert!(sandbox.run(&line).0.contains("Supported events for software"));
    let uploads = || sandbox.run("find far/.cache/calor/bin -type f -printf '%i %f\\n'").0;
    let first = uploads();
    sandbox.run(&line);
    assert!(first.lines().count() == 1 && first.ends_with(" calor\n") && uploads() == first, "{first}");
    assert_one_line_failure(
        &sandbox.output(&format!("{line} --upload /bin/true")),
        "/bin/true does not run there",
    );
    // This is how a build for a newer system looks to the loader.
    sandbox.run("sed 's/GLIBC_2\\.[3-9][0-9]/GLIBC_2.99/g' /bin/true >newer");
    assert_one_line_failure(
        &sandbox.output(&format!("{line} --upload newer")),
        "newer needs glibc 2.99, and that machine has glibc 2.",
    );
}

#[test]
fn arguments_and_the_status_arrive_unchanged() {
    let Some(server) = Server::start() else { return };
    let words = ["a b", "it's", "\"$HOME\"", "`id`;*", "", "-o", "line\nbreak", "é\\"];
    let quoted = shlex::try_join(words).unwrap();
    let line = format!(
        r#"calor record --remote ssh://box -o 'my $p.calor' -- sh -c 'printf "[%s]" "$@"; exit 255' sh {quoted}"#
    );
    let output = server.sandbox.output(&line);
    assert!(text(&output.stdout).ends_with(&words.map(|word| format!("[{word}]")).concat()), "{output:?}");
    assert!(output.status.code() == Some(255) && server.sandbox.path("my $p.calor").exists(), "{output:?}");
    let missing = server.sandbox.output("calor record --remote ssh://box ./absent");
    assert_one_line_failure(&missing, "command not found");
    assert!(missing.status.code() == Some(127) && !server.sandbox.path("profile.calor").exists());
    server.assert_tidy();
}

#[test]
fn memory_is_recorded_over_there() {
    let Some(server) = Server::start() else { return };
    server.sandbox.cc("memory/grower.c", "far/grower", "");
    server.sandbox.run("calor record --remote ssh://box --heap -- sh -c 'echo | ./grower'");
    let leaked = server.sandbox.run("calor export --format folded --event leaked-bytes").0;
    assert!(leaked.contains(";main;grow 3000000\n"), "{leaked}");
    server.assert_tidy();
}

#[test]
fn counts_come_back_on_standard_error_or_in_a_file() {
    let Some(server) = Server::start() else { return };
    let sandbox = &server.sandbox;
    if sandbox.lacks_perf_events() {
        return;
    }
    let said = sandbox.run("calor stat --remote ssh://box -x, -e task-clock -e page-faults ./split 100").1;
    assert!(said.contains(",msec,task-clock") && said.contains(",page-faults"), "{said}");
    for _ in 0..2 {
        sandbox.run("calor stat --remote ssh://box -o counts --append --detailed --detailed true");
    }
    assert_eq!(sandbox.run("grep -c dTLB-loads counts").0, "2\n");
}

#[test]
fn ctrl_c_stops_the_far_recorder_and_the_profile_still_comes() {
    let Some(server) = Server::start() else { return };
    let (mut near, pid) = server.start_recording("");
    nix::sys::signal::killpg(nix::unistd::Pid::from_raw(near.0.id() as i32), Signal::SIGINT).unwrap();
    let said = last_words(&mut near);
    assert!(said.contains("into profile.calor"), "{said}");
    server.sandbox.stacks().assert_exact("main;round_of_work;sixty");
    wait_for_end(&pid);
    server.assert_tidy();
}

#[test]
fn a_second_ctrl_c_ends_a_command_that_goes_on_after_the_first() {
    let Some(server) = Server::start() else { return };
    let script = "trap 'echo >heard' INT; echo $$ >pid; while :; do sleep 0.05; done";
    std::fs::write(server.sandbox.path("far/stubborn"), script).unwrap();
    let mut near =
        Running(server.sandbox.sh("calor record -q --remote ssh://box sh stubborn").spawn().unwrap());
    wait_for_file(&server.sandbox, "far/pid");
    near.signal(Signal::SIGINT);
    wait_until("the command hears it", || server.sandbox.path("far/heard").exists());
    // Two that come closer together than this count as one.
    std::thread::sleep(std::time::Duration::from_millis(600));
    near.signal(Signal::SIGINT);
    assert_eq!(near.0.wait().unwrap().code(), Some(128 + Signal::SIGTERM as i32));
    assert_eq!(server.sandbox.info()["finished"], true);
}

#[test]
fn what_arrives_is_private_has_no_credentials_and_keeps_the_profile_before_it() {
    let Some(server) = Server::start() else { return };
    let sandbox = &server.sandbox;
    for word in ["first", "--password=hunter2"] {
        sandbox.run(&format!("umask 0 && calor record --remote ssh://box --html page -- true {word}"));
    }
    assert_eq!(sandbox.run("stat -c %a profile.calor profile.calor.old page").0, "600\n600\n600\n");
    for (file, word) in [("profile.calor.old", "first"), ("profile.calor", "--password=***")] {
        let stored = calor_store::read(std::fs::File::open(sandbox.path(file)).unwrap()).unwrap();
        assert_eq!(stored.run.command, ["true", word]);
    }
}

#[test]
fn a_connection_that_falls_silent_ends_the_work_and_says_where_the_data_is() {
    let Some(server) = Server::start() else { return };
    let (mut near, pid) = server.start_recording("--patience 4");
    near.signal(Signal::SIGSTOP);
    wait_for_end(&pid);
    near.signal(Signal::SIGCONT);
    let said = last_words(&mut near);
    assert!(said.contains("the connection broke") && !near.0.wait().unwrap().success(), "{said}");
    server
        .sandbox
        .folded(&format!("--weight samples {}", said.trim().rsplit(' ').next().unwrap()))
        .assert_exact("main;round_of_work;sixty");
}

#[test]
fn a_near_end_that_is_killed_leaves_nothing_running() {
    let Some(server) = Server::start() else { return };
    let (near, pid) = server.start_recording("--patience 3600");
    drop(near);
    wait_for_end(&pid);
}

#[test]
fn a_recorder_over_there_takes_orders_from_any_folder_here() {
    let Some(server) = Server::start() else { return };
    let (sandbox, name) = (&server.sandbox, format!("--name far{}", server.port));
    let busy = Running(sandbox.sh("./split 100000").spawn().unwrap());
    sandbox.run(&format!("calor record --remote ssh://box --control prepare {name} -p {}", busy.pid()));
    let order =
        |word| sandbox.output(&format!("cd far && calor record --remote ssh://box --control {word} {name}"));
    assert!(text(&order("start").stdout).ends_with("start sampling success.\n"));
    wait_until("there are samples", || {
        sandbox.output("sh -c 'calor report far/tmp/*/profile.calor | grep -q sixty'").status.success()
    });
    assert!(order("pause").status.success() && order("stop").status.success());
    sandbox.stacks().assert_exact("main;round_of_work;sixty");
    server.assert_tidy();
    assert_one_line_failure(&order("stop"), "has prepared nothing named");
}

#[test]
fn a_host_that_refuses_and_flags_that_do_not_apply_get_one_line() {
    let Some(server) = Server::start() else { return };
    let Server { sandbox, _sshd: sshd, .. } = server;
    drop(sshd);
    for (arguments, cause) in [
        ("record --remote ssh://box true", "Connection refused"),
        ("record --remote ssh://box -o absent/x true", "cannot write absent/x"),
        ("record --remote ssh://box --every 1 true", "--every cannot go with --remote"),
        ("record --remote ssh://box --js --app x", "--js needs --remote hdc"),
        ("stat --remote ssh://box --not_hdc_root true", "needs --remote hdc"),
        ("record --lib . true", "--lib needs --remote"),
    ] {
        assert_one_line_failure(&sandbox.output(&format!("calor {arguments}")), cause);
    }
}
