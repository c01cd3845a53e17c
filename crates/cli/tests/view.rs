//! `calor view` as a server. The browser tests in `crates/viewer/web` look at what it serves.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(120);

/// A folder with two profiles, and a stand-in for the browser's launcher that notes its argument.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("one"), "main;first 3\nmain;dropped 1\n").unwrap();
    fs::write(folder.path().join("two"), "main;second 5\n").unwrap();
    let launcher = folder.path().join("xdg-open");
    fs::write(&launcher, "#!/bin/sh\necho \"$1\" >opened\n").unwrap();
    fs::set_permissions(launcher, fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

fn calor(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_calor"));
    command.args(line.split(' ')).current_dir(folder).env_clear().env("PATH", folder).stdin(Stdio::null());
    command
}

struct Viewer {
    child: Child,
    url: String,
    host: String,
    secret: String,
}

impl Viewer {
    fn start(folder: &Path, arguments: &str) -> Self {
        let mut command = calor(folder, &format!("view {arguments}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let ["http:", "", host, secret, ""] = url.split('/').collect::<Vec<_>>()[..] else { panic!("{url}") };
        Self { child, host: host.into(), secret: secret.into(), url }
    }

    /// The status and the whole answer.
    fn ask(&self, method: &str, path: &str, headers: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        write!(stream, "{method} {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer.split(' ').nth(1).unwrap().parse().unwrap(), answer)
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.ask("GET", &format!("/{}/{path}", self.secret), &format!("Host: {}\r\n", self.host))
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
fn it_serves_its_files_merged_and_filtered_and_opens_the_browser() {
    let folder = folder();
    let viewer = Viewer::start(folder.path(), "one two --ignore dropped");
    let (status, page) = viewer.get("");
    assert_eq!(status, 200);
    assert_eq!(
        ["first", "second", "dropped"].map(|name| page.contains(&format!("\"{name}\""))),
        [true, true, false]
    );
    let start = Instant::now();
    while fs::read_to_string(folder.path().join("opened")).ok() != Some(format!("{}\n", viewer.url)) {
        assert!(start.elapsed() < TIMEOUT, "the browser was not opened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn it_listens_on_loopback_under_a_new_secret_each_time() {
    let folder = folder();
    let [viewer, other] = [(); 2].map(|()| Viewer::start(folder.path(), "--no-open one"));
    assert!(viewer.secret.len() == 32 && viewer.secret != other.secret);
    let port: u16 = viewer.host.strip_prefix("127.0.0.1:").unwrap().parse().unwrap();
    // The kernel's own list, in which 0A is the state of listening.
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(sockets.contains(&format!("0100007F:{port:04X} 00000000:0000 0A")), "{sockets}");

    let host = format!("Host: {}\r\n", viewer.host);
    let shorter = format!("/{}/", &viewer.secret[..31]);
    for path in ["/", "//", "/listing/0/0", &shorter, &format!("/{}/", other.secret)] {
        let (status, answer) = viewer.ask("GET", path, &host);
        assert!(status == 404 && !answer.contains(&viewer.secret), "{path}: {answer}");
    }
    assert_eq!(viewer.ask("POST", &format!("/{}/", viewer.secret), &host).0, 405);
    assert!(!folder.path().join("opened").exists());
}

#[test]
fn it_answers_only_to_the_names_of_loopback() {
    let folder = folder();
    let viewer = Viewer::start(folder.path(), "--no-open one");
    let status = |headers: &str| viewer.ask("GET", &format!("/{}/", viewer.secret), headers).0;
    for host in ["localhost:9000", "LOCALHOST", "[::1]:80", "127.0.0.1"] {
        assert_eq!(status(&format!("Host: {host}\r\n")), 200, "{host}");
    }
    for host in [
        "site.invalid",
        "localhost.site.invalid:80",
        "127.0.0.1:80@site.invalid",
        "",
        "localhost\r\nHost: site.invalid",
    ] {
        assert_eq!(status(&format!("Host: {host}\r\n")), 403, "{host}");
    }
    assert_eq!(status(""), 403);
}

#[test]
fn a_request_names_a_function_and_never_a_file() {
    let folder = folder();
    let viewer = Viewer::start(folder.path(), "--no-open one");
    let _idle = TcpStream::connect(&viewer.host).unwrap();
    for path in ["one", "../one", "listing/0/../../one", "listing/0/3", "listing/1/0", "listing/0/-1"] {
        assert_eq!(viewer.get(path).0, 404, "{path}");
    }
    let (status, listing) = viewer.get("listing/0/2");
    assert!(status == 200 && listing.contains("No instructions"), "{listing}");
}

#[test]
fn a_mistake_gets_its_cause_and_no_address() {
    let folder = folder();
    let viewer = Viewer::start(folder.path(), "--no-open one");
    let taken = format!("view one --port {}", viewer.host.rsplit(':').next().unwrap());
    for (line, cause) in [
        (&*taken, "cannot listen on port"),
        ("view missing", "cannot read missing"),
        ("view one --diff missing", "cannot read missing"),
        ("view one --time 1,2", "--time needs the time of each sample"),
        ("view one --src-dir missing", "no such folder"),
        ("report one --no-source", "--html"),
        ("report one --csv --no-source", "--no-source"),
        ("diff one two --json --src-dir .", "--src-dir"),
    ] {
        let output = calor(folder.path(), line).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && output.stdout.is_empty() && said.contains(cause),
            "{line}: {said}"
        );
    }
}

#[test]
fn a_request_that_is_too_long_or_not_http_is_refused_and_the_next_is_served() {
    let folder = folder();
    let viewer = Viewer::start(folder.path(), "--no-open one");
    let (page, host) = (format!("/{}/", viewer.secret), format!("Host: {}\r\n", viewer.host));
    assert_eq!(viewer.ask("GET", &page, &format!("{host}Cookie: {}\r\n", "a".repeat(70_000))).0, 431);
    assert_eq!(viewer.ask("GET", &page, &format!("{host}{}", "A: b\r\n".repeat(101))).0, 431);
    assert_eq!(viewer.ask("GET", &page, &format!("{host}no colon\r\n")).0, 400);

    let (status, head) = viewer.ask("HEAD", &page, &host);
    assert!(status == 200 && head.ends_with("\r\n\r\n"), "{head}");
    for header in ["Cache-Control: no-store", "X-Frame-Options: DENY", "Referrer-Policy: no-referrer"] {
        assert!(head.lines().any(|line| line == header), "{head}");
    }
    // What follows a request on its connection is never taken for another.
    let (_, answer) = viewer.ask("HEAD", &page, &format!("{host}\r\nGET {page} HTTP/1.1\r\n{host}"));
    assert_eq!(answer, head);
}
