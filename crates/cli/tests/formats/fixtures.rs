//! A folder with the fixtures in it, where lines of shell run with `calor` on the path.
//!
//! `app.perf-script` holds these samples, root first:
//!
//! | Time | Thread | CPU | Event | Weight | Stack |
//! |---|---|---|---|---|---|
//! | 0 s | my app 10/10 | 0 | cpu-clock | 1 ms | main, walk, walk, hash |
//! | 0.5 s | my app 10/10 | 1 | cpu-clock | 2 ms | main, load, hash, mix (inlined) |
//! | 0.75 s | my app 10/10 | 1 | page-faults | 5 | main, load |
//! | 1 s | pool 1 10/11 | 1 | cpu-clock | 3 ms | work, libc without a name, copy_page |
//! | 2 s | helper 20/20 | 0 | cpu-clock | 4 ms | main, hash |

use crate::sandbox::{CALOR, assert_one_line_failure, skipped_unless, succeed};
use calor_profile::Profile;
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

pub const APP: &str = "app.perf-script";
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/fixtures");

pub struct Fixtures(tempfile::TempDir);

impl Fixtures {
    pub fn new() -> Self {
        let fixtures = Self(tempfile::tempdir().unwrap());
        for fixture in fs::read_dir(FIXTURES).unwrap().map(Result::unwrap) {
            fs::copy(fixture.path(), fixtures.0.path().join(fixture.file_name())).unwrap();
        }
        fixtures
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    pub fn get(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The profile that Calor reads from a file.
    pub fn load(&self, name: &str) -> Profile {
        let opened = calor_formats::open(fs::File::open(self.0.path().join(name)).unwrap()).unwrap();
        opened.read(calor_profile::Detail::Samples).unwrap()
    }

    /// Writes a `.calor` file with a segment for each profile.
    pub fn save(&self, name: &str, segments: &[Profile]) {
        let mut writer = calor_store::Writer::new(Vec::new()).unwrap();
        for segment in segments {
            writer.append(segment).unwrap();
        }
        self.put(name, writer.into_inner());
    }

    fn command(&self, line: &str) -> Command {
        let path =
            format!("{}:{}", Path::new(CALOR).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-e", "-o", "pipefail", "-c", line]).current_dir(self.0.path()).stdin(Stdio::null());
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.0.path())
            .env("PROGRAMS", crate::sandbox::PROGRAMS);
        command
    }

    pub fn output(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Standard output and standard error of a line that must succeed.
    pub fn both(&self, line: &str) -> (String, String) {
        succeed(&mut self.command(line))
    }

    pub fn run(&self, line: &str) -> String {
        self.both(line).0
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line)).unwrap()
    }

    #[track_caller]
    pub fn assert_fails(&self, line: &str, cause: &str) {
        assert_one_line_failure(&self.output(line), cause);
    }

    /// The sorted lines of `calor export --format folded ARGUMENTS`.
    pub fn folded(&self, arguments: &str) -> Vec<String> {
        let text = self.run(&format!("calor export --format folded {arguments}"));
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.sort();
        lines
    }

    /// The lines of `calor report --csv ARGUMENTS` under its header.
    pub fn rows(&self, arguments: &str) -> Vec<String> {
        self.run(&format!("calor report --csv {arguments}")).lines().skip(1).map(String::from).collect()
    }

    /// Each event's name, samples and weight.
    pub fn totals(&self, arguments: &str) -> Vec<(String, u64, u64)> {
        let info = self.json(&format!("calor info --json {arguments}"));
        let event = |it: &Value| {
            total(
                it["name"].as_str().unwrap(),
                it["samples"].as_u64().unwrap(),
                it["weight"].as_u64().unwrap(),
            )
        };
        info["events"].as_array().unwrap().iter().map(event).collect()
    }

    /// True, after saying so, if a line that a test needs does not work here.
    pub fn lacks(&self, line: &str, need: &str) -> bool {
        skipped_unless(self.output(line).status.success(), need)
    }
}

pub fn total(event: &str, samples: u64, weight: u64) -> (String, u64, u64) {
    (event.into(), samples, weight)
}
