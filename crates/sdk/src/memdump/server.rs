//! The thread that calls the listeners.

use super::{Action, MAX_TEXT, SOCKET, listeners, part};
use crate::{Error, folder, sys, usage};
use calor_profile::printable;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{Shutdown, getsockopt, shutdown, sockopt::PeerCredentials};
use nix::time::ClockId;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a client may keep the thread waiting.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Memory that hovers about its limit must not fill the disk with snapshots.
const MIN_SNAPSHOT_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct Handle(Arc<UnixListener>);

impl Drop for Handle {
    fn drop(&mut self) {
        // This wakes the thread, and also stops the copies that forked children have.
        shutdown(self.0.as_raw_fd(), Shutdown::Both).ok();
    }
}

pub(super) fn start() -> Result<Handle, Error> {
    // A child may keep a name in use long after its parent, so none is used twice.
    let name = format!("{SOCKET}-{}-{}", std::process::id(), sys::now(ClockId::CLOCK_MONOTONIC));
    let socket = Arc::new(UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?);
    socket.set_nonblocking(true)?;
    let handle = Handle(socket.clone());
    sys::spawn(c"calor-memdump", move || serve(&socket))?;
    Ok(handle)
}

fn serve(socket: &UnixListener) {
    let (mut pressure, mut last_check) = (Pressure::default(), Instant::now());
    loop {
        let mut events = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
        poll(&mut events, CHECK_INTERVAL.as_millis() as u16).ok();
        let events = events[0].revents().unwrap_or(PollFlags::POLLERR);
        if events.contains(PollFlags::POLLNVAL) {
            // The host has closed the descriptor, whose number must not be closed again.
            loop {
                std::thread::sleep(CHECK_INTERVAL);
                pressure.check();
            }
        } else if events.intersects(PollFlags::POLLHUP | PollFlags::POLLERR) {
            return;
        } else if events.contains(PollFlags::POLLIN) {
            match socket.accept() {
                Ok((client, _)) => _ = answer(&client),
                // There may be no descriptor to spare.
                Err(_) => std::thread::sleep(CHECK_INTERVAL / 10),
            }
        }
        if last_check.elapsed() >= CHECK_INTERVAL {
            pressure.check();
            last_check = Instant::now();
        }
    }
}

fn send(mut client: &UnixStream, kind: u8, name: &str, len: u64) -> io::Result<()> {
    client.write_all(
        &[&[kind][..], &(name.len() as u64).to_le_bytes(), &len.to_le_bytes(), name.as_bytes()].concat(),
    )
}

fn answer(mut client: &UnixStream) -> io::Result<()> {
    client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    let user = getsockopt(client, PeerCredentials)?.uid();
    if user != 0 && user != nix::unistd::geteuid().as_raw() {
        return send(client, part::REFUSED, "", 0);
    }
    let mut request = Vec::new();
    client.take(2 * MAX_TEXT as u64 + 3).read_to_end(&mut request)?;
    let parse = || {
        let (&action, rest) = request.split_first()?;
        let wanted = CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
        let action = *[Action::Nothing, Action::Collect, Action::Snapshot].get(usize::from(action))?;
        Some((action, wanted, CStr::from_bytes_with_nul(&rest[wanted.len() + 1..]).ok()?))
    };
    let (action, wanted, argument) = parse().ok_or(io::ErrorKind::InvalidData)?;
    for (name, listener) in listeners().filter(|(name, _)| wanted.is_empty() || wanted == name.as_bytes()) {
        // A file of its own lets a listener seek, and keeps a slow client from holding up the host's locks.
        let mut file = File::from(memfd_create(c"calor-memdump", MFdFlags::MFD_CLOEXEC)?);
        let kind = if call(|| listener(&file, action, argument)) { part::WRITTEN } else { part::FAILED };
        let len = file.metadata()?.len();
        file.rewind()?;
        send(client, kind, &name, len)?;
        io::copy(&mut file.take(len), &mut client)?;
    }
    send(client, part::END, "", 0)
}

/// One listener's panic does not cost the others their turn.
fn call(listener: impl FnOnce() -> bool) -> bool {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(listener)).unwrap_or(false)
}

/// When memory runs short the listeners are asked to free some, and if that does not help, for a snapshot.
#[derive(Default)]
struct Pressure {
    /// How many checks in a row have found it short.
    short_checks: u32,
    last_snapshot: Option<Instant>,
}

impl Pressure {
    fn check(&mut self) {
        let Some(cause) = usage::pressure() else {
            self.short_checks = 0;
            return;
        };
        self.short_checks = self.short_checks.saturating_add(1);
        if self.short_checks == 1 {
            dump(Action::Collect, cause).ok();
        } else if self.short_checks == 2
            && self.last_snapshot.is_none_or(|time| time.elapsed() > MIN_SNAPSHOT_INTERVAL)
        {
            self.last_snapshot = Some(Instant::now());
            dump(Action::Snapshot, cause).ok();
        }
    }
}

/// Each listener's snapshot gets a file, which stays unless it is empty.
fn dump(action: Action, cause: &str) -> io::Result<()> {
    let argument = CString::new(cause)?;
    for (name, listener) in listeners() {
        let name: String = printable(&name).replace('/', "_").chars().take(30).collect();
        let stem =
            format!("{}-{}-{}-{name}", folder::program_name(), std::process::id(), folder::timestamp());
        let create =
            || folder::subfolder("memdump").and_then(|folder| folder::create(&folder, &stem, "dump"));
        if action == Action::Snapshot
            && let Ok((file, path)) = create()
        {
            call(|| listener(&file, action, &argument));
            if file.metadata().is_ok_and(|it| it.len() == 0) {
                std::fs::remove_file(path).ok();
            }
        } else {
            let nowhere = File::options().write(true).open("/dev/null")?;
            call(|| listener(&nowhere, action, &argument));
        }
    }
    Ok(())
}
