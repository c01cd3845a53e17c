//! A folder in which to build programs and record them. Everything there runs as an ordinary user, with
//! next to no environment.

// Other test targets include this file by its path, from where its modules would not be found without theirs.
#[path = "sandbox/kernel.rs"]
pub mod kernel;
#[path = "sandbox/programs.rs"]
pub mod programs;
#[path = "sandbox/stacks.rs"]
pub mod stacks;

pub use stacks::Stacks;

use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

const NOBODY: u32 = 65534;
pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../programs");
pub const CALOR: &str = env!("CARGO_BIN_EXE_calor");

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// True, after saying so past the test harness, if a test cannot run here. In CI that fails the run, unless
/// `scripts/expected-skips` lists the need. `possible` must not depend on Calor.
pub fn skipped_unless(possible: bool, need: &str) -> bool {
    if !possible {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        std::io::stderr().write_all(format!("SKIPPED {test}: it needs {need}\n").as_bytes()).unwrap();
    }
    !possible
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Returns what a command that must succeed printed, on both streams.
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{:.2000}\n{}",
        output.status,
        text(&output.stdout),
        text(&output.stderr)
    );
    (text(&output.stdout), text(&output.stderr))
}

#[track_caller]
pub fn assert_one_line_failure(output: &Output, cause: &str) {
    let said = text(&output.stderr);
    assert!(output.status.code().is_some_and(|code| code != 0), "{}: {said}", output.status);
    assert!(said.lines().count() == 1 && said.contains(cause), "expected {cause:?} in: {said}");
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A process that is killed when the test ends.
pub struct Running(pub Child);

impl Running {
    /// Starts a command, and waits for its first line.
    pub fn when_ready(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{command:?} ended early");
        Self(child)
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        // An ordinary user may not be able to reach the build folder.
        if fs::hard_link(CALOR, sandbox.path("calor")).is_err() {
            // A copy made in this process could still be open for writing in another test's fork when it is run.
            succeed(Command::new("cp").arg(CALOR).arg(sandbox.path("calor")));
        }
        sandbox
    }

    /// A sandbox with `programs/NAME.c` built as `NAME`.
    pub fn with(name: &str) -> Self {
        let sandbox = Self::new();
        sandbox.cc(&format!("{name}.c"), name, "");
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a line of shell as the user who runs the tests, to set things up.
    pub fn setup(&self, script: &str) -> String {
        succeed(Command::new("sh").args(["-ec", script]).env("PROGRAMS", PROGRAMS).current_dir(self.path("")))
            .0
    }

    /// A line of shell that becomes its last command. `calor` is on the path.
    pub fn as_anyone(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        let (before, last) = line.rsplit_once(" && ").unwrap_or((":", line));
        command.args(["-c", &format!("{before} && exec {last}")]).current_dir(self.path("")).env_clear();
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command
            .env("PATH", format!("{}:/usr/bin:/bin:/usr/sbin", self.path("").display()))
            .stdin(Stdio::null());
        command
    }

    /// The same, as an ordinary user.
    pub fn sh(&self, line: &str) -> Command {
        let mut command = self.as_anyone(line);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Standard output and standard error of a line that must succeed.
    pub fn run(&self, line: &str) -> (String, String) {
        succeed(&mut self.sh(line))
    }

    pub fn output(&self, line: &str) -> Output {
        self.sh(line).output().unwrap()
    }

    /// Runs `calor record ARGUMENTS`, and returns the stacks by samples.
    pub fn record(&self, arguments: &str) -> Stacks {
        self.run(&format!("calor record {arguments}"));
        self.stacks()
    }

    /// The output of a reading command. Root runs it if the profile is root's, since only its owner may read one.
    pub fn read(&self, arguments: &str) -> String {
        let line = format!("calor {arguments}");
        let is_roots = self.path("profile.calor").metadata().is_ok_and(|file| file.uid() == 0);
        succeed(&mut if is_roots { self.as_anyone(&line) } else { self.sh(&line) }).0
    }

    pub fn stacks(&self) -> Stacks {
        self.folded("--weight samples")
    }

    pub fn folded(&self, arguments: &str) -> Stacks {
        Stacks::parse(&self.read(&format!("export --format folded {arguments}")))
    }

    pub fn info(&self) -> Value {
        serde_json::from_str(&self.read("info --json")).unwrap()
    }

    /// Waits until the recording in progress has written some samples.
    pub fn wait_for_samples(&self) {
        wait_until("samples are on disk", || {
            let info = serde_json::from_slice::<Value>(&self.output("calor info --json").stdout);
            info.is_ok_and(|info| info["events"][0]["samples"].as_u64() > Some(100))
        });
    }
}
