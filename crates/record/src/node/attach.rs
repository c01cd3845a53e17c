//! Loads the agent into a Node that is running, through its inspector.

use super::Agent;
use super::inspector::{self, listeners};
use crate::system::read_memory;
use crate::{RecordingWarning, proc};
use calor_binary::Elf;
use calor_perf_event::Task;
use calor_target::ProcessIdentity;
use nix::sys::signal::Signal;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

/// `node::Start`, which Node exports from its program or from libnode.
const NODE_START: &str = "_ZN4node5StartEiPPc";
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9229);

impl Agent {
    /// Returns what the user is to be told, or `None` if the process is not Node.
    pub fn attach(&self, pid: u32) -> Option<RecordingWarning> {
        // Taken first, so that SIGUSR1 can only reach the process that was found to be Node.
        let process = ProcessIdentity::of(pid)?;
        if !is_node(pid) {
            return None;
        }
        Some(match self.load_into(process) {
            Ok(opened) => RecordingWarning::NodeAgentLoaded { pid, opened },
            Err(cause) => RecordingWarning::NodeAgentFailed { pid, cause },
        })
    }

    /// Returns the address that was opened for it, if one was.
    fn load_into(&self, process: ProcessIdentity) -> Result<Option<SocketAddr>, String> {
        let pid = process.pid();
        let script = self.script();
        let network = |who: &str| fs::read_link(format!("/proc/{who}/ns/net")).ok();
        if network("self") != network(&pid.to_string()) {
            return Err("it is in another network namespace, so run Calor there".into());
        } else if !Path::new(&format!("/proc/{pid}/root{}", script.display())).exists() {
            return Err("it cannot see Calor's temporary folder, so set TMPDIR to one that it can".into());
        }
        let wanted = inspector_address(&options(pid))?;
        let load = format!("require({}).attach()", serde_json::Value::from(script.to_string_lossy()));
        if listeners(pid).contains(&wanted) {
            return inspector::run(wanted, &load).map(|()| None);
        } else if !catches(pid, Signal::SIGUSR1) {
            return Err("it was started with --disable-sigusr1, or has only just started".into());
        }
        inspector::open_for(process, wanted, &load).map(Some)
    }
}

/// What to say of a process that is attached to without its inspector, if it is a Node whose heap Calor may not read.
/// Yama allows perf events on more processes than it allows that.
pub(crate) fn plain_attach_notice(pid: u32) -> Option<RecordingWarning> {
    let has_own_log = options(pid).iter().any(|option| option.replace('_', "-").starts_with("--perf-"));
    if has_own_log || is_readable(pid) || !is_node(pid) {
        return None;
    }
    Some(RecordingWarning::NodeWithoutAgent { pid })
}

fn is_readable(pid: u32) -> bool {
    let task = Task { pid, tid: pid };
    let areas = proc::areas(task).unwrap_or_default();
    areas.iter().any(|area| read_memory(task, area.mapping.start, &mut [0]) == 1)
}

/// By its code, and not by its name, since SIGUSR1 ends most other programs.
fn is_node(pid: u32) -> bool {
    let areas = proc::areas(Task { pid, tid: pid }).unwrap_or_default();
    let paths = areas.iter().map(|area| String::from_utf8_lossy(area.mapping.file_path()));
    let library = paths
        .into_iter()
        .find(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with("libnode.so")));
    let files =
        library.map(|path| format!("/proc/{pid}/root{path}")).into_iter().chain([format!("/proc/{pid}/exe")]);
    files
        .into_iter()
        .any(|path| Elf::open(Path::new(&path)).is_ok_and(|elf| elf.exported_address(NODE_START).is_some()))
}

fn catches(pid: u32, signal: Signal) -> bool {
    let status = procfs::process::Process::new(pid as i32).and_then(|process| process.status());
    status.is_ok_and(|status| status.sigcgt >> (signal as i32 - 1) & 1 == 1)
}

/// The words of `NODE_OPTIONS`, and then those of the command line. `procfs` would fail on a word that is not UTF-8,
/// and would take the last of two values of a variable, where Node takes the first.
fn options(pid: u32) -> Vec<String> {
    let parts = |file| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split('\0').map(String::from).collect::<Vec<_>>()
    };
    let variable =
        parts("environ").into_iter().find_map(|entry| entry.strip_prefix("NODE_OPTIONS=").map(String::from));
    let words = variable.iter().flat_map(|value| value.split_whitespace()).map(|word| word.replace('"', ""));
    words.chain(parts("cmdline")).collect()
}

/// Where the inspector listens, or would.
fn inspector_address(options: &[String]) -> Result<SocketAddr, String> {
    let mut address = DEFAULT_ADDRESS;
    for (index, option) in options.iter().enumerate() {
        let (name, value) =
            option.split_once('=').map_or((&**option, None), |(name, value)| (name, Some(value)));
        let value = match &*name.replace('_', "-") {
            "--inspect-port" | "--debug-port" => value.or(options.get(index + 1).map(String::as_str)),
            "--inspect" | "--inspect-brk" | "--inspect-wait" => value,
            _ => None,
        };
        let Some(value) = value.map(|value| value.replace("localhost", "127.0.0.1")) else { continue };
        let by_port = value.parse().map(|port| SocketAddr::new(address.ip(), port)).ok();
        let by_host =
            || value.trim_matches(['[', ']']).parse().map(|host| SocketAddr::new(host, address.port())).ok();
        let given =
            by_port.or_else(|| value.parse().ok()).or_else(by_host).filter(|it| it.ip().is_loopback());
        address = given.ok_or(format!(
            "its inspector is set to listen on {value}, and Calor uses one only on loopback"
        ))?;
    }
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inspector_that_would_listen_beyond_loopback_is_not_opened() {
        let address =
            |line: &str| inspector_address(&line.split(' ').map(String::from).collect::<Vec<_>>()).ok();
        for (line, expected) in [
            ("node app.js", "127.0.0.1:9229"),
            ("node --inspect-port 0 app.js", "127.0.0.1:0"),
            ("--inspect=localhost:1 node --inspect_port=2", "127.0.0.1:2"),
            ("node --inspect=[::1]", "[::1]:9229"),
        ] {
            assert_eq!(address(line), expected.parse().ok(), "{line}");
        }
        for line in ["node --inspect-port=0.0.0.0:9229", "node --debug-port ::", "node --inspect=host.test:1"]
        {
            assert_eq!(address(line), None, "{line}");
        }
    }

    #[test]
    fn a_process_listens_where_it_has_bound() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(listeners(std::process::id()).contains(&socket.local_addr().unwrap()));
        assert!(!is_node(std::process::id()));
    }
}
