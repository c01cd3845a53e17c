//! Hosts that fail, replicas that differ, and user profiles that would lose writes.

use crate::sandbox::{Sandbox, assert_one_line_failure};
use crate::server::Server;
use crate::support::{self, NOON, made_up};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

const UNAVAILABLE: (u16, &str) = (503, "<html><body><h1>503 Service Unavailable</h1></body></html>");
const OVERLOADED: (u16, &str) = (500, "Code: 202. DB::Exception: Too many simultaneous queries.");

/// A proxy on loopback in front of a server, which gives its own answer to the requests that contain `trigger`.
/// Returns its host and port.
fn proxy(server: &Server, trigger: &'static str, (status, page): (u16, &'static str)) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
    let host = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut reader = BufReader::new(&client);
            let lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head: Vec<_> = lines.collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut request = format!("{}\r\nConnection: close\r\n\r\n", head.join("\r\n")).into_bytes();
            reader.take(length.parse().unwrap()).read_to_end(&mut request).unwrap();
            if String::from_utf8_lossy(&request).contains(trigger) {
                let head =
                    format!("HTTP/1.1 {status} No\r\nContent-Length: {}\r\nConnection: close", page.len());
                write!(client, "{head}\r\n\r\n{page}").unwrap();
            } else {
                let mut upstream = TcpStream::connect(("127.0.0.1", port)).unwrap();
                upstream.write_all(&request).unwrap();
                std::io::copy(&mut upstream, &mut client).unwrap();
            }
        }
    });
    host
}

#[test]
fn the_next_host_takes_over_after_a_servers_error_or_a_proxys() {
    if support::lacks_clickhouse() {
        return;
    }
    let (sandbox, shards) = (Sandbox::new(), Server::pair());
    let [first, second] = shards.each_ref().map(Server::host);
    sandbox.save("start", &made_up("start", NOON, "f"));
    sandbox.run(&format!("calor push start --to 'clickhouse://{first},{second}/db?cluster=pair'"));
    // The last two fail only halfway through a push or a query.
    for (host, trigger, answer) in [
        ("a", "POST", UNAVAILABLE),
        ("b", "POST", OVERLOADED),
        ("c", "calor_samples", UNAVAILABLE),
        ("d", "calor_samples", OVERLOADED),
    ] {
        let url = format!("'clickhouse://{},{second}/db?cluster=pair'", proxy(&shards[0], trigger, answer));
        sandbox.save(host, &made_up(host, NOON, "f"));
        sandbox.run(&format!("calor push {host} --to {url}"));
        assert_eq!(sandbox.weight(&format!("{url} --label host={host}")), sandbox.weight(host));
    }
    sandbox.assert_same(&format!("clickhouse://{first}/db"), "start a b c d");
    let alone = proxy(&shards[0], "POST", UNAVAILABLE);
    assert_one_line_failure(&sandbox.output(&format!("calor report clickhouse://{alone}/db")), "503");
}

#[test]
fn what_was_pushed_can_be_read_from_every_replica() {
    if support::lacks_clickhouse() {
        return;
    }
    let (sandbox, replicas) = (Sandbox::new(), Server::replicas());
    let [first, second] = replicas.each_ref().map(Server::host);
    sandbox.save("a", &made_up("a", NOON, "f"));
    let push = format!("calor push a --to 'clickhouse://{first},{second}/db?cluster=mirror'");
    sandbox.run(&push);
    // This is what is left of inserts that reached the first replica, and failed on the second.
    for table in ["names", "profiles"] {
        replicas[1].sql(&format!("TRUNCATE TABLE db.calor_{table}_local"));
    }
    sandbox.run(&push);
    for host in [&first, &second] {
        sandbox.assert_same(&format!("clickhouse://{host}/db"), "a");
    }
    assert!(sandbox.run(&push).1.contains("already"));

    let push = format!("calor push a --to 'clickhouse://{first},{second}/other?cluster=internal'");
    assert_one_line_failure(&sandbox.output(&push), "internal_replication");
}

#[test]
fn writes_are_read_back_whatever_the_users_profile_says() {
    let (sandbox, Some(server)) = (Sandbox::new(), support::current()) else { return };
    let url = format!("clickhouse://{}/db", server.host());
    for (host, statement) in
        [("a", "SET async_insert = 1, wait_for_async_insert = 0"), ("b", "SYSTEM STOP FETCHES")]
    {
        server.sql(statement);
        sandbox.save(host, &made_up(host, NOON, "f"));
        sandbox.run(&format!("calor push {host} --to {url}"));
        assert_eq!(sandbox.weight(&format!("{url} --label host={host}")), sandbox.weight(host));
    }
    let push = format!("calor push a --to 'clickhouse://{}/other?cluster=internal'", server.host());
    assert_one_line_failure(&sandbox.output(&push), "define a cluster of the same servers");
}
