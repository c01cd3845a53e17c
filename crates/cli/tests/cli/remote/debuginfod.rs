//! debuginfod as distributions and companies set it up, against a server on loopback.

use super::wait_for_file;
use crate::sandbox::{Running, Sandbox, wait_until};
use nix::sys::signal::Signal;
use std::fs;

/// A sandbox with the stripped program `split`, whose debug file is in the folder `store`. The program is linked with
/// the stripped library `idle.so`, which does nothing. Returns the path of a request for the program's file too.
fn sandbox() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.cc("plugin.c", "idle.so", "-shared -fPIC -DINNER=idle -s");
    sandbox.cc("split.c", "split", "-g -Wl,--no-as-needed ./idle.so");
    let build_id = sandbox.setup("readelf -n split | sed -n 's/.*Build ID: //p'");
    let path = format!("/buildid/{}/debuginfo", build_id.trim());
    sandbox.setup(&format!(
        "mkdir -p $(dirname store{path}) empty; objcopy --only-keep-debug split store{path}; strip split; chmod -R a+rX ."
    ));
    fs::write(sandbox.path("server.py"), include_str!("debuginfod_server.py")).unwrap();
    (sandbox, path)
}

/// Starts a server, and returns it with its host and port.
fn serve(sandbox: &Sandbox, arguments: &str) -> (Running, String) {
    let server = Running::when_ready(&mut sandbox.sh(&format!("/usr/bin/python3 -I server.py {arguments}")));
    (server, format!("127.0.0.1:{}", wait_for_file(sandbox, "port")))
}

fn requests(sandbox: &Sandbox) -> Vec<String> {
    fs::read_to_string(sandbox.path("requests")).unwrap_or_default().lines().map(Into::into).collect()
}

/// Records with these variables, and returns what Calor said.
fn record(sandbox: &Sandbox, variables: &str) -> String {
    sandbox.run(&format!("env {variables} calor record ./split 200")).1
}

fn is_named(sandbox: &Sandbox) -> bool {
    sandbox.stacks().under("sixty") > 0
}

#[test]
fn only_what_matters_is_fetched_after_the_summary_and_only_once() {
    let (sandbox, path) = sandbox();
    let (_server, host) = serve(&sandbox, "store");
    let variables = format!("DEBUGINFOD_URLS=http://{host}");
    let said =
        sandbox.run(&format!("env {variables} calor record --html page.html -o first.calor ./split 200")).1;
    let (before, after) =
        said.split_once("asking DEBUGINFOD_URLS for the debug files of split.").expect(&said);
    assert!(
        before.contains("split+0x") && after.contains("count_down") && !after.contains("split+0x"),
        "{said}"
    );
    assert!(sandbox.folded("first.calor").under("sixty") > 0);
    let written = |name| sandbox.path(name).metadata().unwrap().modified().unwrap();
    assert!(written("page.html") >= written("first.calor"));

    let said = record(&sandbox, &variables);
    assert!(said.contains("count_down") && !said.contains("DEBUGINFOD_URLS"), "{said}");
    assert_eq!(requests(&sandbox), [path]);
}

#[test]
fn a_miss_is_remembered_for_as_long_as_elfutils_would() {
    let (sandbox, _) = sandbox();
    let (_server, host) = serve(&sandbox, "empty");
    let variables = format!("DEBUGINFOD_URLS=http://{host}");
    assert!(record(&sandbox, &variables).contains("the servers have none"));
    assert!(!record(&sandbox, &variables).contains("asking"));
    assert_eq!(requests(&sandbox).len(), 1);
    sandbox.run("touch -d '11 minutes ago' cache/debuginfod_client/*/debuginfo");
    record(&sandbox, &variables);
    assert_eq!(requests(&sandbox).len(), 2);
}

#[test]
fn a_company_server_has_its_own_authority_and_wants_a_header() {
    let (sandbox, _) = sandbox();
    sandbox.setup(
        r"new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
          $new -subj /CN=ca -keyout ca.key -out ca.pem
          $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
          echo Bearer sesame >token; printf '\r\nsesame\r\n  Authorization: Bearer sesame \r\n' >headers; chmod a+r *",
    );
    let (_server, host) = serve(&sandbox, "store server.pem server.key");
    let variables = format!("DEBUGINFOD_URLS=https://{host}");
    assert!(record(&sandbox, &variables).contains("SSL_CERT_FILE names"));
    let variables = format!("{variables} SSL_CERT_FILE=ca.pem");
    assert!(record(&sandbox, &variables).contains("DEBUGINFOD_HEADERS_FILE names") && !is_named(&sandbox));
    let said = record(&sandbox, &format!("{variables} DEBUGINFOD_HEADERS_FILE=headers"));
    assert!(is_named(&sandbox) && said.contains("Line 2 of") && !said.contains("sesame"), "{said}");
}

#[test]
fn a_password_in_a_url_is_sent_without_its_escapes_and_a_login_page_is_refused() {
    let (sandbox, path) = sandbox();
    sandbox.setup(&format!(
        "echo Basic $(printf ann:p@ss | base64) >token; mkdir -p $(dirname store/proxy{path})
         echo '<html>' >store/proxy{path}; chmod -R a+rX ."
    ));
    let (_server, host) = serve(&sandbox, "store");
    let said = record(
        &sandbox,
        &format!("'DEBUGINFOD_URLS=http://ann:p%40ss@{host}/proxy http://ann:p%40ss@{host}'"),
    );
    assert!(
        is_named(&sandbox) && said.contains("is no whole ELF file") && !said.contains("p%40ss"),
        "{said}"
    );
}

#[test]
fn a_folder_serves_as_a_file_url_for_perf_data_too() {
    let (sandbox, _) = sandbox();
    sandbox.setup("mv store 'my store'");
    let urls = "DEBUGINFOD_URLS=\"file://$PWD/empty file://$PWD/my%20store/\"";
    sandbox.run(&format!("env {urls} calor record -o perf.data ./split 200"));
    assert!(sandbox.folded("perf.data").under("sixty") > 0);
}

#[test]
fn ctrl_c_skips_a_server_that_stalls_and_keeps_the_profile_and_the_status() {
    let (sandbox, _) = sandbox();
    let (_server, host) = serve(&sandbox, "store");
    sandbox.run("touch stall");
    let line =
        format!("env DEBUGINFOD_URLS=http://{host} calor record -- sh -c './split 200; exit 7' 2>said");
    let mut calor = Running(sandbox.sh(&line).spawn().unwrap());
    wait_until("the server is asked", || !requests(&sandbox).is_empty());
    assert!(fs::read_to_string(sandbox.path("said")).unwrap().contains("Next "));
    calor.signal(Signal::SIGINT);
    assert_eq!(calor.0.wait().unwrap().code(), Some(7));
    assert!(sandbox.stacks().total() > 0 && !is_named(&sandbox));

    sandbox.run(&format!("rm stall && env DEBUGINFOD_URLS=http://{host} calor symbolize"));
    assert!(is_named(&sandbox));
}
