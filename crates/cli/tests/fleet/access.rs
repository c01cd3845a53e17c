//! TLS, credentials, and servers that are not as expected.

use crate::sandbox::{Sandbox, assert_one_line_failure, succeed, text};
use crate::server::{PASSWORD, Server, free_port};
use crate::support::{self, NOON, made_up};

/// A sandbox with a profile, and a server that also has TLS, at the port that is returned.
fn with_tls() -> (Sandbox, Server, u16) {
    let (sandbox, port) = (Sandbox::new(), free_port());
    sandbox.save("a", &made_up("a", NOON, "f"));
    sandbox.setup(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
         for name in ca other; do $new -subj /CN=$name -keyout $name.key -out $name.pem; done
         $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
           -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    );
    let [certificate, key] =
        ["server.pem", "server.key"].map(|name| sandbox.path(name).display().to_string());
    let tls = format!(
        "<https_port>{port}</https_port><openSSL><server><certificateFile>{certificate}</certificateFile>
         <privateKeyFile>{key}</privateKeyFile><verificationMode>none</verificationMode></server></openSSL>"
    );
    (sandbox, Server::with(free_port(), &tls), port)
}

#[test]
fn tls_works_with_a_trusted_certificate_and_no_other() {
    if support::lacks_clickhouse() {
        return;
    }
    let (sandbox, server, port) = with_tls();
    let url = format!("clickhouses://127.0.0.1:{port}/db");
    let push = |trusted: &str| format!("env CALOR_CLICKHOUSE_CA_FILE={trusted} calor push a --to {url}");
    for (trusted, cause) in
        [("", "is not trusted"), ("other.pem", "is not trusted"), ("a", "CA_FILE"), ("/dev/null", "no PEM")]
    {
        assert_one_line_failure(&sandbox.output(&push(trusted)), cause);
    }
    assert_eq!(server.number("SELECT count() FROM system.databases WHERE name = 'db'"), 0);
    sandbox.run(&push("ca.pem"));
    for variable in ["CALOR_CLICKHOUSE_CA_FILE", "SSL_CERT_FILE"] {
        let read = format!("env {variable}=ca.pem calor info --json {url}");
        assert_eq!(sandbox.json(&read)["events"][0]["weight"], 321_000_000);
    }
}

#[test]
fn credentials_come_from_the_environment_or_a_file_and_go_nowhere_else() {
    let (sandbox, Some(server)) = (Sandbox::with("split"), support::old()) else { return };
    sandbox.save("a", &made_up("a", NOON, "f"));
    let url = format!("clickhouse://{}/db", server.host());
    let as_user = |user: &str, password: &str, line: &str| {
        let mut command = sandbox.sh(line);
        command.env("CALOR_CLICKHOUSE_USER", user).env("CALOR_CLICKHOUSE_PASSWORD", password);
        command
    };
    for (user, password) in [("writer", ""), ("writer", "wrong"), ("nobody", PASSWORD)] {
        let output = as_user(user, password, &format!("calor push a --to {url}")).output().unwrap();
        assert_one_line_failure(&output, "refused the user or the password");
    }
    let line =
        format!("calor record --much --dumpoptions --every 1 --push {url} -- sh -c './split 200; env'");
    let (environment, log) = succeed(&mut as_user("writer", PASSWORD, &line));
    assert!(environment.contains("PATH=") && log.contains("Stored"), "{log}");
    let stored = server.sql("SELECT * FROM db.calor_profiles")
        + &sandbox.run("find profiles -name '*.calor' -exec calor dump {} ';'").0;
    assert!([environment, log, stored].iter().all(|text| !text.contains("sésame")));

    let line = format!("calor record --push {url} -- env");
    let (environment, said) = succeed(&mut as_user("writer", PASSWORD, &line));
    assert!(said.contains("pushed 1 profile") && !environment.contains("sésame"), "{said}");

    std::fs::write(sandbox.path("secret"), format!("{PASSWORD}\r\n")).unwrap();
    let from_file =
        |line: &str| as_user("reader", "", &format!("env CALOR_CLICKHOUSE_PASSWORD_FILE=secret {line}"));
    assert!(succeed(&mut from_file(&format!("calor report {url}"))).0.contains("sixty"));
    assert_one_line_failure(&from_file(&format!("calor push a --to {url}")).output().unwrap(), "readonly");

    let url = format!("clickhouse://writer:sésame@{}/db", server.host());
    for command in [
        "push a --to",
        "report --dumpoptions",
        "diff a",
        "dump",
        "record --every 1 -p $$ --dumpoptions --push",
    ] {
        let output = sandbox.output(&format!("calor --much {command} {url}"));
        assert!(
            !output.status.success() && !text(&output.stderr).contains("sésame"),
            "{}",
            text(&output.stderr)
        );
    }
}

#[test]
fn a_server_that_is_not_as_expected_is_named_with_the_cause() {
    if support::lacks_clickhouse() {
        return;
    }
    let (sandbox, native_port) = (Sandbox::new(), free_port());
    let mut server = Server::with(native_port, "");
    sandbox.save("a", &made_up("a", NOON, "f"));
    let host = server.host();
    let fails = |line: String, cause: &str| assert_one_line_failure(&sandbox.output(&line), cause);
    fails(format!("calor report clickhouse://{host}/db"), "`calor push` creates its tables");
    fails(format!("calor push a --to clickhouse://127.0.0.1:{native_port}/db"), "HTTP");
    fails(format!("calor push a --to 'clickhouse://{host}/db?cluster=none'"), "has no cluster none");
    fails(format!("calor push a --to clickhouse://{host},{host}/db"), "?cluster=NAME");
    fails(format!("calor push a --to 'clickhouse://{host}/db?label=a=b'"), "for reading");
    sandbox.run(&format!("calor push a --to clickhouse://{host}/db"));
    fails(format!("calor push a --to 'clickhouse://{host}/db?cluster=pair'"), "are for a single server");
    server.sql("INSERT INTO db.calor_schema (version) VALUES (2)");
    for command in ["push a --to", "report"] {
        fails(format!("calor {command} clickhouse://{host}/db"), "schema version 2 is not known");
    }
    server.kill();
    fails(format!("calor report clickhouse://{host}/db"), &format!("no answer from {host}"));
}
