//! Asks another process's listeners.

use super::{Action, MAX_TEXT, SOCKET, part};
use crate::sys::{parse_proc, read_text};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use procfs::process::Status;
use std::io::{self, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

/// What one listener wrote.
#[derive(Debug)]
pub struct Dump {
    /// The listener's name.
    pub name: String,
    /// What it returned.
    pub succeeded: bool,
    /// What it wrote.
    pub bytes: Vec<u8>,
}

/// Anyone can take any name for a socket, so the kernel is asked who is listening.
fn connect(pid: u32) -> io::Result<UnixStream> {
    let status: Status = parse_proc(&format!("/proc/{pid}/status"))
        .map_err(|_| io::Error::other("there is no such process"))?;
    let own_pid = status.nspid.and_then(|all| Some(*all.last()? as u32));
    // Any user's socket may have a line break in its name, which would make a parser refuse the whole list.
    let (prefix, sockets) = (format!("{SOCKET}-{}-", own_pid.unwrap_or(pid)), read_text("/proc/net/unix")?);
    let names = sockets.lines().filter_map(|line| line.split_once(" @")).map(|(_, name)| name);
    let open = |name| UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok();
    let mut streams = names.filter(|name| name.starts_with(&prefix)).filter_map(open);
    streams.find(|it| getsockopt(it, PeerCredentials).is_ok_and(|peer| peer.pid() as u32 == pid)).ok_or_else(
        || io::Error::other("it has registered no dump listener, or is in another network namespace"),
    )
}

/// Calls the listeners of process `pid`, or only the one that is `wanted`, and waits up to `timeout` for each.
pub fn request(
    pid: u32,
    action: Action,
    wanted: &str,
    argument: &str,
    timeout: Duration,
) -> io::Result<Vec<Dump>> {
    if [wanted, argument].iter().any(|text| text.len() > MAX_TEXT || text.contains('\0')) {
        return Err(io::Error::other(format!("a name or an argument has at most {MAX_TEXT} bytes")));
    }
    let mut stream = connect(pid)?;
    stream.set_read_timeout(Some(timeout))?;
    // A refusal comes at once, and can be read even if this finds the socket closed.
    stream.write_all(&[&[action as u8], wanted.as_bytes(), &[0], argument.as_bytes(), &[0]].concat()).ok();
    stream.shutdown(std::net::Shutdown::Write).ok();
    let read = |len: u64| {
        let mut bytes = Vec::new();
        match (&stream).take(len).read_to_end(&mut bytes) {
            Ok(count) if count as u64 == len => Ok(bytes),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                Err(io::Error::other(format!("it did not answer within {} s", timeout.as_secs())))
            }
            _ => Err(io::Error::other("it ended or hung up before it had answered")),
        }
    };
    let mut dumps = Vec::new();
    loop {
        let head = read(17)?;
        let [name, len] = [0, 1].map(|index| u64::from_le_bytes(head[1..].as_chunks().0[index]));
        match head[0] {
            part::END => return Ok(dumps),
            part::REFUSED => return Err(io::Error::other("only its own user or root may ask it")),
            kind => dumps.push(Dump {
                name: String::from_utf8_lossy(&read(name)?).into(),
                succeeded: kind == part::WRITTEN,
                bytes: read(len)?,
            }),
        }
    }
}
