//! Forwards a port of this machine to the debugger of each thread of an ArkTS app.
//!
//! Before OpenHarmony 5.0, and in 32-bit apps since, each thread listens on an abstract socket. Otherwise hdc hands
//! the app one end of a socket pair, when a port is forwarded to an address that starts with `ark:`.

use crate::interrupts::wait_for;
use crate::{Hdc, Interrupts, Link, failure};
use calor_inspector::{Endpoint, list_arkts_workers};
use std::collections::BTreeSet;
use std::io;
use std::net::TcpListener;

const SOCKET_SUFFIX: &str = "PandaDebugger";
const HINT: &str = "only a debug build has one, and --js=signal needs none";

/// A port of this machine that leads to a thread's debugger, until this is dropped. One that leads to an `ark:`
/// address serves a single connection.
pub struct Forward<'a> {
    hdc: &'a Hdc,
    port: u16,
    far_end: String,
    /// The worker's id, or `None` for the main thread.
    pub worker: Option<u32>,
}

impl<'a> Forward<'a> {
    fn new(hdc: &'a Hdc, far_end: String, worker: Option<u32>) -> io::Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        // hdc may keep the rule although it reports a failure, so it is dropped in either case.
        let forward = Self { hdc, port, far_end, worker };
        hdc.expect(&["fport", &format!("tcp:{port}"), &forward.far_end], "Forwardport result:OK")?;
        Ok(forward)
    }

    /// Where to connect to.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::loopback(self.port)
    }
}

impl Drop for Forward<'_> {
    fn drop(&mut self) {
        self.hdc.call(&["fport", "rm", &format!("tcp:{}", self.port), &self.far_end]).ok();
    }
}

/// How an app's threads can be reached.
enum Access<'a> {
    /// Through the abstract sockets of these threads.
    Sockets(BTreeSet<Option<u32>>),
    /// Through `ark:` addresses. This port leads to the server that lists the threads.
    Ark(Forward<'a>),
}

/// Forwards a port to each thread of a process, the main thread first. An app that has just started gets a few
/// seconds to open its debugger.
pub fn forward_all<'a>(hdc: &'a Hdc, pid: u32, interrupts: &Interrupts) -> io::Result<Vec<Forward<'a>>> {
    let access = wait_for(&format!("the debugger of process {pid}; {HINT}"), 5, interrupts, || {
        let netstat = hdc.shell(&format!("netstat -anp | grep {SOCKET_SUFFIX}; true"))?;
        let threads = threads_with_sockets(&netstat, pid, &hdc.shell(&format!("ls /proc/{pid}/task; true"))?);
        if !threads.is_empty() {
            return Ok(Some(Access::Sockets(threads)));
        }
        // Any name but `Debugger` leads to that server.
        Ok(Some(Access::Ark(Forward::new(hdc, format!("ark:{pid}@app"), None)?)))
    })?;

    let mut forwards = Vec::new();
    match access {
        Access::Sockets(threads) => {
            for worker in threads {
                let id = worker.map(|id| id.to_string()).unwrap_or_default();
                forwards.push(Forward::new(hdc, format!("localabstract:{pid}{id}{SOCKET_SUFFIX}"), worker)?);
            }
        }
        Access::Ark(server) => {
            let Ok(workers) = list_arkts_workers(&server.endpoint()) else {
                return failure(format!("the debugger of process {pid} does not answer; {HINT}"));
            };
            forwards.push(Forward::new(hdc, format!("ark:{pid}@Debugger"), None)?);
            for id in workers {
                forwards.push(Forward::new(hdc, format!("ark:{pid}@{id}@Debugger"), Some(id))?);
            }
        }
    }
    Ok(forwards)
}

/// The threads of a process that have a socket in what `netstat -anp` printed; `None` is the main thread. A
/// worker's socket has the process id and then its own, so another process's can start with the same digits.
fn threads_with_sockets(netstat: &str, pid: u32, tids: &str) -> BTreeSet<Option<u32>> {
    let (pid, owner) = (pid.to_string(), format!("{pid}/"));
    let mut threads = BTreeSet::new();
    for line in netstat.lines() {
        let name = line.split_whitespace().last().unwrap_or_default().trim_start_matches('@');
        let Some(id) = name.strip_suffix(SOCKET_SUFFIX).and_then(|ids| ids.strip_prefix(&pid)) else {
            continue;
        };
        let is_its_own = line.split_whitespace().any(|column| column.starts_with(&owner))
            || tids.split_whitespace().any(|tid| tid == id);
        if id.is_empty() {
            threads.insert(None);
        } else if is_its_own && let Ok(id) = id.parse() {
            threads.insert(Some(id));
        }
    }
    threads
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_whose_id_starts_alike_keeps_its_sockets() {
        let netstat = "unix 2 [ ACC ] STREAM LISTENING 71 217/app @217230PandaDebugger
unix 2 [ ACC ] STREAM LISTENING 72 2172/other @2172PandaDebugger
unix 3 [ ] STREAM CONNECTED 73 217/app @217PandaDebugger
unix 2 [ ACC ] STREAM LISTENING 74 - @217PandaDebugger
unix 2 [ ACC ] STREAM LISTENING 75 - @217231PandaDebugger
unix 2 [ ACC ] STREAM LISTENING 76 - @21722180PandaDebugger";
        assert_eq!(
            super::threads_with_sockets(netstat, 217, "217\n231\n"),
            [None, Some(230), Some(231)].into()
        );
    }
}
