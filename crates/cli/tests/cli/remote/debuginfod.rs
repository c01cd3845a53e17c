//! debuginfod as distributions and companies set it up, against a server on loopback.

use super::wait_for_file;
use crate::lab::{Lab, Running, wait_until};
use nix::sys::signal::Signal;
use std::fs;

/// A lab with the stripped program `split`, whose debug file is in the folder `store`. The program is linked with
/// the stripped library `idle.so`, which does nothing. Returns the path of a request for the program's file too.
fn lab() -> (Lab, String) {
    let lab = Lab::new();
    lab.cc("plugin.c", "idle.so", "-shared -fPIC -DINNER=idle -s");
    lab.cc("split.c", "split", "-g -Wl,--no-as-needed ./idle.so");
    let build_id = lab.setup("readelf -n split | sed -n 's/.*Build ID: //p'");
    let path = format!("/buildid/{}/debuginfo", build_id.trim());
    lab.setup(&format!(
        "mkdir -p $(dirname store{path}) empty; objcopy --only-keep-debug split store{path}; strip split; chmod -R a+rX ."
    ));
    fs::write(lab.path("server.py"), include_str!("debuginfod_server.py")).unwrap();
    (lab, path)
}

/// Starts a server, and returns it with its host and port.
fn serve(lab: &Lab, arguments: &str) -> (Running, String) {
    let server = Running::when_ready(&mut lab.sh(&format!("/usr/bin/python3 -I server.py {arguments}")));
    (server, format!("127.0.0.1:{}", wait_for_file(lab, "port")))
}

fn requests(lab: &Lab) -> Vec<String> {
    fs::read_to_string(lab.path("requests")).unwrap_or_default().lines().map(Into::into).collect()
}

/// Records with these variables, and returns what Calor said.
fn record(lab: &Lab, variables: &str) -> String {
    lab.run(&format!("env {variables} calor record ./split 200")).1
}

fn is_named(lab: &Lab) -> bool {
    lab.stacks().under("sixty") > 0
}

#[test]
fn only_what_matters_is_fetched_after_the_summary_and_only_once() {
    let (lab, path) = lab();
    let (_server, host) = serve(&lab, "store");
    let variables = format!("DEBUGINFOD_URLS=http://{host}");
    let said =
        lab.run(&format!("env {variables} calor record --html page.html -o first.calor ./split 200")).1;
    let (before, after) =
        said.split_once("asking DEBUGINFOD_URLS for the debug files of split.").expect(&said);
    assert!(
        before.contains("split+0x") && after.contains("count_down") && !after.contains("split+0x"),
        "{said}"
    );
    assert!(lab.folded("first.calor").under("sixty") > 0);
    let written = |name| lab.path(name).metadata().unwrap().modified().unwrap();
    assert!(written("page.html") >= written("first.calor"));

    let said = record(&lab, &variables);
    assert!(said.contains("count_down") && !said.contains("DEBUGINFOD_URLS"), "{said}");
    assert_eq!(requests(&lab), [path]);
}

#[test]
fn a_miss_is_remembered_for_as_long_as_elfutils_would() {
    let (lab, _) = lab();
    let (_server, host) = serve(&lab, "empty");
    let variables = format!("DEBUGINFOD_URLS=http://{host}");
    assert!(record(&lab, &variables).contains("the servers have none"));
    assert!(!record(&lab, &variables).contains("asking"));
    assert_eq!(requests(&lab).len(), 1);
    lab.run("touch -d '11 minutes ago' cache/debuginfod_client/*/debuginfo");
    record(&lab, &variables);
    assert_eq!(requests(&lab).len(), 2);
}

#[test]
fn a_company_server_has_its_own_authority_and_wants_a_header() {
    let (lab, _) = lab();
    lab.setup(
        r"new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
          $new -subj /CN=ca -keyout ca.key -out ca.pem
          $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
          echo Bearer sesame >token; printf '\r\nsesame\r\n  Authorization: Bearer sesame \r\n' >headers; chmod a+r *",
    );
    let (_server, host) = serve(&lab, "store server.pem server.key");
    let variables = format!("DEBUGINFOD_URLS=https://{host}");
    assert!(record(&lab, &variables).contains("SSL_CERT_FILE names"));
    let variables = format!("{variables} SSL_CERT_FILE=ca.pem");
    assert!(record(&lab, &variables).contains("DEBUGINFOD_HEADERS_FILE names") && !is_named(&lab));
    let said = record(&lab, &format!("{variables} DEBUGINFOD_HEADERS_FILE=headers"));
    assert!(is_named(&lab) && said.contains("Line 2 of") && !said.contains("sesame"), "{said}");
}

#[test]
fn a_password_in_a_url_is_sent_without_its_escapes_and_a_login_page_is_refused() {
    let (lab, path) = lab();
    lab.setup(&format!(
        "echo Basic $(printf ann:p@ss | base64) >token; mkdir -p $(dirname store/proxy{path})
         echo '<html>' >store/proxy{path}; chmod -R a+rX ."
    ));
    let (_server, host) = serve(&lab, "store");
    let said =
        record(&lab, &format!("'DEBUGINFOD_URLS=http://ann:p%40ss@{host}/proxy http://ann:p%40ss@{host}'"));
    assert!(is_named(&lab) && said.contains("is no whole ELF file") && !said.contains("p%40ss"), "{said}");
}

#[test]
fn a_folder_serves_as_a_file_url_for_perf_data_too() {
    let (lab, _) = lab();
    lab.setup("mv store 'my store'");
    let urls = "DEBUGINFOD_URLS=\"file://$PWD/empty file://$PWD/my%20store/\"";
    lab.run(&format!("env {urls} calor record -o perf.data ./split 200"));
    assert!(lab.folded("perf.data").under("sixty") > 0);
}

#[test]
fn ctrl_c_skips_a_server_that_stalls_and_keeps_the_profile_and_the_status() {
    let (lab, _) = lab();
    let (_server, host) = serve(&lab, "store");
    lab.run("touch stall");
    let line =
        format!("env DEBUGINFOD_URLS=http://{host} calor record -- sh -c './split 200; exit 7' 2>said");
    let mut calor = Running(lab.sh(&line).spawn().unwrap());
    wait_until("the server is asked", || !requests(&lab).is_empty());
    assert!(fs::read_to_string(lab.path("said")).unwrap().contains("Next "));
    calor.signal(Signal::SIGINT);
    assert_eq!(calor.0.wait().unwrap().code(), Some(7));
    assert!(lab.stacks().total() > 0 && !is_named(&lab));

    lab.run(&format!("rm stall && env DEBUGINFOD_URLS=http://{host} calor symbolize"));
    assert!(is_named(&lab));
}
